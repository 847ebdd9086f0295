/* Sharded safetensors: an index whose "weight_map" names the file that holds each tensor. */
#include <stdlib.h>
#include <string.h>

#include "models/containers/containers.h"
#include "models/containers/folder.h"
#include "models/memory.h"

/* An index from a stranger must not pull in files from elsewhere on the disk. */
static bool stays_inside(const char *shard) {
    return shard[0] != '/' && strncmp(shard, "../", 3) != 0 && !strstr(shard, "/../");
}

static bool read_shard(ql_tensor_file *file, const char *shard, qloom_error *error) {
    char *path = ql_beside(file->path, shard);
    ql_disk_file *disk = ql_disk_open(path, error);
    free(path);
    if (!disk) return false;
    disk->next = file->disk->next;
    file->disk->next = disk;

    ql_container container;
    ql_header_reader *read = ql_recognize(disk, &container, error);
    if (read && read != ql_read_safetensors)
        return QL_FILE_FAULT(error, disk->path, "is listed as a shard, but is not safetensors");
    return read && read(file, disk, error);
}

/* An index still lists the weights of shards that were quantized one by one. */
static bool holds(const ql_tensor_file *file, const char *name) {
    char *data = ql_format_text("%s.data", name);
    const bool found = ql_file_find(file, name) || ql_file_find(file, data);
    free(data);
    return found;
}

static bool read_map(ql_tensor_file *file, json_t *map, json_t *opened, qloom_error *error) {
    if (!json_is_object(map))
        return QL_FILE_FAULT(error, file->path,
                             "is JSON with no \"weight_map\"; name the weights, or their "
                             ".safetensors.index.json");
    const char *name;
    json_t *value;
    json_object_foreach(map, name, value) {
        const char *shard = ql_json_text(map, name);
        if (!shard || !stays_inside(shard))
            return QL_TENSOR_FAULT(error, file->path, name,
                                   "its shard must be a file in the directory of the index");
        if (!json_object_get(opened, shard) && !read_shard(file, shard, error)) return false;
        json_object_set_new(opened, shard, json_true());
        if (!holds(file, name))
            return QL_TENSOR_FAULT(error, file->path, name, "its shard %s does not hold it",
                                   ql_printable(shard).text);
    }
    return true;
}

bool ql_read_shards(ql_tensor_file *file, const ql_disk_file *disk, qloom_error *error) {
    json_t *index = ql_read_json(disk, 0, (uint64_t)disk->size, error);
    if (!index) return false;
    json_t *opened = json_object();
    const bool ok = read_map(file, json_object_get(index, "weight_map"), opened, error);
    json_decref(opened);
    json_decref(index);
    return ok;
}
