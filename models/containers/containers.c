#include "models/containers/containers.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "models/memory.h"

bool ql_place_tensor(ql_tensor *tensor, const ql_disk_file *disk, int64_t start, uint64_t offset,
                     qloom_error *error) {
    const uint64_t room = start < disk->size ? (uint64_t)(disk->size - start) : 0;
    if (offset > room || (uint64_t)tensor->bytes > room - offset)
        return QL_TENSOR_FAULT(error, disk->path, tensor->name,
                               "the file is truncated: it ends after %" PRIu64
                               " of this tensor's %" PRId64 " bytes",
                               offset > room ? 0 : room - offset, tensor->bytes);
    tensor->home = disk;
    tensor->offset = start + (int64_t)offset;
    return true;
}

json_t *ql_read_json(const ql_disk_file *disk, int64_t offset, uint64_t count, qloom_error *error) {
    char *text = ql_disk_read_header(disk, offset, count, error);
    if (!text) return NULL;
    json_error_t fault;
    json_t *root = json_loadb(text, count, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &fault);
    free(text);
    if (json_is_object(root)) return root;
    ql_describe_fault(error, disk->path, NULL, "damaged JSON at byte %" PRId64 ": %s",
                      offset + (root ? 0 : fault.position), root ? "not an object" : fault.text);
    json_decref(root);
    return NULL;
}

const char *ql_json_text(const json_t *object, const char *key) {
    const json_t *value = json_object_get(object, key);
    const char *text = json_string_value(value);
    return text && strlen(text) == json_string_length(value) ? text : NULL;
}

void ql_object_start(ql_object_text *object) {
    object->stream = ql_need(open_memstream(&object->text, &object->length));
    fputc('{', object->stream);
}

void ql_object_add(ql_object_text *object, const char *key, json_t *value) {
    json_t *member = json_pack("{s:o}", key, value);
    char *text = ql_need(json_dumps(member, JSON_COMPACT | JSON_EMBED));
    if (fprintf(object->stream, "%s%s", ftell(object->stream) > 1 ? "," : "", text) < 0)
        ql_out_of_memory();
    free(text);
    json_decref(member);
}

char *ql_object_finish(ql_object_text *object) {
    if (fputc('}', object->stream) == EOF || fclose(object->stream) != 0) ql_out_of_memory();
    return ql_need(object->text);
}

const char *ql_shape_from_json(const json_t *list, qloom_shape *shape) {
    if (!json_is_array(list)) return "its shape is missing, or not a list";
    if (json_array_size(list) > QLOOM_MAX_RANK) return QL_RANK_FAULT;
    *shape = (qloom_shape){.rank = (int)json_array_size(list)};
    for (int axis = 0; axis < shape->rank; axis++) {
        const json_t *extent = json_array_get(list, (size_t)axis);
        if (!json_is_integer(extent)) return "its shape holds something other than integers";
        shape->extent[axis] = json_integer_value(extent);
    }
    return NULL;
}

json_t *ql_shape_to_json(const qloom_shape *shape) {
    json_t *list = json_array();
    for (int axis = 0; axis < shape->rank; axis++)
        json_array_append_new(list, json_integer(shape->extent[axis]));
    return list;
}

uint64_t ql_get_integer(const void *bytes, size_t width) {
    uint64_t value = 0;
    while (width-- > 0) value = value << 8 | ((const unsigned char *)bytes)[width];
    return value;
}

void ql_put_integer(FILE *out, uint64_t value, size_t width) {
    for (; width > 0; width--, value >>= 8) fputc((int)(value & 0xFF), out);
}
