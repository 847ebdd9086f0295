/* llama-imatrix's first format: a count of entries, each with a name, a count of calls, and floats.
 * All counts and lengths are 32 bits wide. */
#include <stdlib.h>

#include "models/containers/containers.h"
#include "models/memory.h"
#include "models/statistics/statistics.h"

enum { MOST_ENTRIES = 1 << 20, LONGEST_NAME = 1024 };

/* It has no magic. Where safetensors has the top half of a length, it has the first name's. */
bool ql_is_legacy_imatrix(const ql_disk_file *disk) {
    char start[8];
    if (!ql_disk_read(disk, 0, start, sizeof start, NULL)) return false;
    const uint64_t entries = ql_get_integer(start, 4), length = ql_get_integer(start + 4, 4);
    return entries > 0 && entries <= MOST_ENTRIES && length > 0 && length <= LONGEST_NAME;
}

static bool take(const ql_disk_file *disk, int64_t *at, void *bytes, size_t count,
                 qloom_error *error) {
    const int64_t first = *at;
    *at += (int64_t)count;
    return *at <= disk->size ? ql_disk_read(disk, first, bytes, count, error)
                             : QL_FILE_FAULT(error, disk->path, "is a truncated imatrix");
}

static bool take_entry(ql_tensor_file *file, int64_t *at, qloom_error *error) {
    char counts[8], name[LONGEST_NAME + 1] = "";
    if (!take(file->disk, at, counts, 4, error)) return false;
    const uint64_t length = ql_get_integer(counts, 4);
    if (length > LONGEST_NAME) return QL_FILE_FAULT(error, file->path, "is a damaged imatrix");
    if (!take(file->disk, at, name, length, error) || !take(file->disk, at, counts, 8, error))
        return false;

    const qloom_shape shape = {1, {(int64_t)ql_get_integer(counts + 4, 4)}};
    char *whole = ql_format_text("%s" QL_SQUARES, name);
    ql_tensor *tensor = ql_file_add(file, whole, ql_dtype_of(QLOOM_F32), &shape, error);
    free(whole);
    if (!tensor || !ql_place_tensor(tensor, file->disk, *at, 0, error)) return false;
    *at += tensor->bytes;
    return true;
}

bool ql_read_legacy_imatrix(ql_tensor_file *file, qloom_error *error) {
    char count[4];
    int64_t at = 0;
    file->container = QL_GGUF; /* whatever it is called, its tensors have names */
    if (!take(file->disk, &at, count, sizeof count, error)) return false;
    for (uint64_t left = ql_get_integer(count, 4); left > 0; left--)
        if (!take_entry(file, &at, error)) return false;
    return true;
}
