/* A split GGUF: files named STEM-00001-of-00003.gguf and so on, of which the first has the keys. */
#include <stdlib.h>
#include <string.h>

#include "models/containers/containers.h"
#include "models/memory.h"

#define ENDING "-%05ld-of-%05ld.gguf"
static const char NUMBER[] = "split.no", PARTS[] = "split.count", TENSORS[] = "split.tensors.count";

/* Or -1. */
static long number_at(const ql_tensor_file *file, const char *key) {
    const char *text = json_string_value(json_object_get(file->metadata, key));
    return text ? strtol(text, NULL, 10) : -1;
}

static bool take_tensors(ql_tensor_file *whole, ql_tensor_file *part, qloom_error *error) {
    for (size_t i = 0; i < part->count; i++) {
        ql_tensor *from = part->tensors[i];
        ql_tensor *to = ql_file_add(whole, from->name, from->dtype, &from->shape, error);
        if (!to) return false;
        to->home = from->home;
        to->offset = from->offset;
        to->own_dtype = from->own_dtype;
        from->own_dtype = NULL;
    }
    return true;
}

static bool read_part(ql_tensor_file *whole, const char *path, long number, long count,
                      qloom_error *error) {
    qloom_error cause;
    ql_disk_file *disk = ql_disk_open(path, &cause);
    if (!disk)
        return QL_FILE_FAULT(error, whole->path, "needs part %ld of %ld: %s", number + 1, count,
                             cause.message);
    disk->next = whole->disk;
    whole->disk = disk;

    ql_tensor_file part;
    ql_file_start(&part, path);
    ql_header_reader *read = ql_recognize(disk, &part.container, error);
    bool ok = read && (read != ql_read_gguf || ql_read_gguf_part(&part, disk, error));
    if (ok && (number_at(&part, NUMBER) != number || number_at(&part, PARTS) != count))
        ok = QL_FILE_FAULT(error, path, "is named as part %ld of %ld of a GGUF, but is not that",
                           number + 1, count);
    if (ok && number == 0) {
        json_object_update(whole->metadata, part.metadata);
        json_object_update(whole->gguf_keys, part.gguf_keys);
    }
    ok = ok && take_tensors(whole, &part, error);
    ql_file_close(&part);
    return ok;
}

static bool read_parts(ql_tensor_file *whole, long named, long count, qloom_error *error) {
    char ending[64];
    const int stem =
        (int)strlen(whole->path) - snprintf(ending, sizeof ending, ENDING, named, count);
    if (stem < 0 || strcmp(whole->path + stem, ending) != 0)
        return QL_FILE_FAULT(error, whole->path,
                             "is part %ld of %ld of a split GGUF; its name must end in %s, and the "
                             "other parts lie beside it",
                             named, count, ending);
    bool ok = true;
    for (long number = 0; ok && number < count; number++) {
        char *path = ql_format_text("%.*s" ENDING, stem, whole->path, number + 1, count);
        ok = read_part(whole, path, number, count, error);
        free(path);
    }
    const long stated = number_at(whole, TENSORS);
    if (ok && stated >= 0 && (size_t)stated != whole->count)
        return QL_FILE_FAULT(error, whole->path, "its parts hold %zu tensors, but should hold %ld",
                             whole->count, stated);
    const char *const keys[] = {NUMBER, PARTS, TENSORS};
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++) {
        json_object_del(whole->metadata, keys[i]);
        json_object_del(whole->gguf_keys, keys[i]);
    }
    return ok;
}

bool ql_read_gguf(ql_tensor_file *file, const ql_disk_file *disk, qloom_error *error) {
    if (!ql_read_gguf_part(file, disk, error)) return false;
    const long number = number_at(file, NUMBER), count = number_at(file, PARTS);
    if (count < 2) return true;
    if (number < 0 || number >= count)
        return QL_FILE_FAULT(error, file->path, "damaged: its %s is not below its %s", NUMBER,
                             PARTS);
    ql_tensor_file named = *file;
    ql_file_start(file, named.path);
    file->container = QL_GGUF;
    ql_file_close(&named);
    return read_parts(file, number + 1, count, error);
}
