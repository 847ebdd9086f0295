/* .npy: magic, version, a length, a Python dict that describes one array, then its bytes. */
#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "models/containers/containers.h"
#include "models/memory.h"

enum { MAGIC_BYTES = sizeof QL_NPY_MAGIC - 1, LENGTH_AT = MAGIC_BYTES + 2, ALIGNMENT = 64 };

typedef struct description {
    char descr[16];
    bool fortran_order;
    qloom_shape shape;
    const char *fault; /* if more is known than that the dict does not parse */
} description;

/* Skips spaces, and then `token` if it is next. */
static bool take(const char **at, const char *token) {
    *at += strspn(*at, " \t\r\n");
    if (strncmp(*at, token, strlen(token)) != 0) return false;
    *at += strlen(token);
    return true;
}

static bool parse_string(const char **at, char *out, size_t capacity) {
    if (!take(at, "'") && !take(at, "\"")) return false;
    const char *end = strchr(*at, (*at)[-1]);
    if (!end || (size_t)(end - *at) >= capacity) return false;
    snprintf(out, capacity, "%.*s", (int)(end - *at), *at);
    *at = end + 1;
    return true;
}

static bool parse_descr(const char **at, description *array) {
    if (take(at, "[")) array->fault = "it is a structured array; save one field at a time";
    return !array->fault && parse_string(at, array->descr, sizeof array->descr);
}

static bool parse_order(const char **at, description *array) {
    array->fortran_order = take(at, "True");
    return array->fortran_order || take(at, "False");
}

static bool parse_shape(const char **at, description *array) {
    qloom_shape *shape = &array->shape;
    if (!take(at, "(")) return false;
    for (shape->rank = 0; !take(at, ")");) {
        if (shape->rank == QLOOM_MAX_RANK) array->fault = QL_RANK_FAULT;
        if (array->fault || !isdigit((unsigned char)**at)) return false;
        char *end;
        shape->extent[shape->rank++] = strtoll(*at, &end, 10);
        *at = end + (*end == 'L'); /* Python 2 wrote long integers so */
        if (!take(at, ",")) return take(at, ")");
    }
    return true;
}

static bool parse_dict(const char *at, description *array) {
    static const struct {
        const char *key;
        bool (*parse)(const char **, description *);
    } entries[] = {{"descr", parse_descr}, {"fortran_order", parse_order}, {"shape", parse_shape}};
    enum { ENTRIES = sizeof entries / sizeof *entries };

    if (!take(&at, "{")) return false;
    unsigned seen = 0;
    while (!take(&at, "}")) {
        char key[16];
        if (!parse_string(&at, key, sizeof key) || !take(&at, ":")) return false;
        size_t i = 0;
        while (i < ENTRIES && strcmp(entries[i].key, key) != 0) i++;
        if (i == ENTRIES || !entries[i].parse(&at, array)) return false;
        seen |= 1U << i;
        if (!take(&at, ",") && *at != '}') return false;
    }
    return seen == (1U << ENTRIES) - 1;
}

/* Returns where the data starts, or 0. */
static int64_t read_description(const ql_disk_file *disk, description *array, qloom_error *error) {
    unsigned char prefix[LENGTH_AT + 4];
    if (!ql_disk_read(disk, 0, prefix, sizeof prefix, error)) return 0;
    const int major = prefix[MAGIC_BYTES], minor = prefix[MAGIC_BYTES + 1];
    if (major < 1 || major > 3)
        return QL_FILE_FAULT(error, disk->path, "is .npy version %d.%d; qloom reads 1 to 3", major,
                             minor);
    const int width = major == 1 ? 2 : 4;
    const uint64_t length = ql_get_integer(prefix + LENGTH_AT, (size_t)width);
    char *text = ql_disk_read_header(disk, LENGTH_AT + width, length, error);
    if (!text) return 0;
    const bool parsed = parse_dict(text, array);
    free(text);
    if (parsed) return LENGTH_AT + width + (int64_t)length;
    return QL_FILE_FAULT(error, disk->path, "%s",
                         array->fault ? array->fault
                                      : "damaged: its header is not a dict of descr, "
                                        "fortran_order and shape");
}

static const ql_dtype *find_dtype(const char *descr, const char *path, qloom_error *error) {
    const char *kind = descr + (*descr && strchr("<>|=", *descr));
    char *end = NULL;
    const ql_dtype *dtype = *kind ? ql_dtype_of_npy(*kind, strtol(kind + 1, &end, 10)) : NULL;
    if (dtype && *end == '\0') return dtype;

    const char *advice = "is not one that qloom reads; save it as float16, float32 or float64";
    if (*kind == 'O') advice = "means pickled objects, which qloom never loads; save plain floats";
    if (*kind == 'V')
        advice = "does not say what the bytes are (NumPy saves bfloat16 so); save it as "
                 "safetensors, or as float32";
    ql_describe_fault(error, path, NULL, "its dtype '%s' %s", descr, advice);
    return NULL;
}

static char *stem_of(const char *path) {
    const char *slash = strrchr(path, '/');
    const char *base = slash ? slash + 1 : path;
    const char *dot = strrchr(base, '.');
    return ql_format_text("%.*s", (int)(dot && dot > base ? (size_t)(dot - base) : strlen(base)),
                          base);
}

bool ql_read_npy(ql_tensor_file *file, const ql_disk_file *disk, qloom_error *error) {
    description array = {0};
    const int64_t start = read_description(disk, &array, error);
    const ql_dtype *dtype = start ? find_dtype(array.descr, disk->path, error) : NULL;
    if (!dtype) return false;

    char *name = stem_of(disk->path);
    ql_tensor *tensor = ql_file_add(file, name, dtype, &array.shape, error);
    free(name);
    if (!tensor || !ql_place_tensor(tensor, disk, start, 0, error)) return false;
    tensor->big_endian = array.descr[0] == '>';
    tensor->column_major = array.fortran_order && array.shape.rank > 1;
    if (start + tensor->bytes == disk->size) return true;
    return QL_TENSOR_FAULT(error, disk->path, tensor->name,
                           "%" PRId64 " bytes follow it: the header is wrong, or several arrays "
                           "were saved to one file",
                           disk->size - start - tensor->bytes);
}

bool ql_write_npy(ql_tensor_file *file, FILE *header, int64_t *size, qloom_error *error) {
    if (file->count != 1)
        return QL_FILE_FAULT(error, file->path,
                             ".npy holds one tensor, not %zu; write .safetensors, or pick one "
                             "with --only NAME",
                             file->count);
    ql_tensor *tensor = file->tensors[0];
    const ql_dtype *dtype = tensor->dtype;
    if (!dtype->npy_kind)
        return QL_TENSOR_FAULT(error, file->path, tensor->name,
                               ".npy has no type for %s; write .safetensors", dtype->name);

    const ql_label list = ql_shape_label(&tensor->shape);
    char *dict = ql_format_text("{'descr': '%c%c%d', 'fortran_order': False, 'shape': (%.*s%s), }",
                                dtype->item_bytes == 1 ? '|' : '<', dtype->npy_kind,
                                dtype->item_bytes, (int)strlen(list.text) - 2, list.text + 1,
                                tensor->shape.rank == 1 ? "," : "");
    const int dict_at = LENGTH_AT + 2;
    tensor->offset = ql_round_up(dict_at + (int64_t)strlen(dict) + 1, ALIGNMENT);
    const int length = (int)tensor->offset - dict_at;
    fputs(QL_NPY_MAGIC, header);
    ql_put_integer(header, 1, 2); /* version 1.0 */
    ql_put_integer(header, (uint64_t)length, 2);
    fprintf(header, "%-*s\n", length - 1, dict);
    free(dict);
    *size = tensor->offset + tensor->bytes;
    return true;
}
