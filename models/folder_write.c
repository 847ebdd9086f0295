#include "models/folder_write.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/counts.h"
#include "generator/disk.h"
#include "models/checkpoints/config.h"
#include "models/containers/aside.h"
#include "models/containers/folder.h"
#include "models/memory.h"
#include "scheme/text.h"

#define CONFIG "config.json"

bool ql_is_part_of(const ql_model *model, const char *path) {
    char *config = ql_beside(model->file.path, CONFIG);
    const bool is_config = ql_is_same_file(config, path);
    free(config);
    return is_config || ql_disk_is(model->file.disk, path);
}

bool ql_becomes_folder(const ql_model *model, const char *path) {
    static const char *const extensions[] = {".safetensors", ".gguf", ".npy"};
    const char *extension = strrchr(path, '.');
    for (int i = 0; extension && i < QL_COUNT(extensions); i++)
        if (strcasecmp(extension, extensions[i]) == 0) return false;
    return model->folder && model->file.container == QL_SAFETENSORS;
}

/* ---- What is copied ---- */

/* Weights in any form, and what says how they were quantized. */
static bool is_outdated(const char *name) {
    static const char *const globs[] = {
        "*.safetensors", "*.index.json", "*model*.bin", "*.pt",
        "*.pth",         "*.ckpt",       "*.gguf",      "*.h5",
        "*.msgpack",     "*.ot",         "*.onnx",      "*.onnx[._]data",
        "*.tflite",      "*.mlmodel",    "*.npz",       "*quant*_config.json",
        "recipe.yaml"};
    for (int i = 0; i < QL_COUNT(globs); i++)
        if (fnmatch(globs[i], name, 0) == 0) return true;
    return false;
}

static int is_visible(const struct dirent *entry) {
    return entry->d_name[0] != '.';
}

static bool is_directory(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

typedef bool visitor(const char *directory, const char *name, void *context, qloom_error *error);

/* Stops at the first visit that is false. */
static bool visit_all(const char *directory, visitor *visit, void *context, qloom_error *error) {
    struct dirent **entries;
    const int count = scandir(directory, &entries, is_visible, alphasort);
    if (count < 0) return QL_FILE_FAULT(error, directory, "cannot list it: %s", strerror(errno));
    bool ok = true;
    for (int i = 0; i < count; i++) {
        ok = ok && visit(directory, entries[i]->d_name, context, error);
        free(entries[i]);
    }
    free((void *)entries);
    return ok;
}

static bool is_companion(const char *directory, const char *name, void *context,
                         qloom_error *error) {
    (void)context;
    ql_path path;
    return ql_format_path(&path, error, "%s/%s", directory, name) && !is_outdated(name) &&
           !is_directory(path.text);
}

/* ---- Making ---- */

static bool make_directory(const char *path, qloom_error *error) {
    if (mkdir(path, 0777) != 0)
        return QL_FILE_FAULT(error, path, "cannot create it: %s", strerror(errno));
    ql_aside_claim(path);
    return true;
}

/* The file has the bytes of `source`, or with NULL those of `text`. */
static bool make_file(const char *path, const ql_disk_file *source, const char *text,
                      qloom_error *error) {
    const ql_disk_file file = {
        (char *)path, .descriptor = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)};
    if (file.descriptor < 0)
        return QL_FILE_FAULT(error, path, "cannot create it: %s", strerror(errno));
    ql_aside_claim(path);
    bool ok = source || ql_disk_write(&file, 0, text, strlen(text), error);
    char piece[1 << 14];
    for (int64_t at = 0; ok && source && at < source->size; at += (int64_t)sizeof piece) {
        const size_t count = (size_t)ql_min((int64_t)sizeof piece, source->size - at);
        ok = ql_disk_read(source, at, piece, count, error) &&
             ql_disk_write(&file, at, piece, count, error);
    }
    if (ok && fsync(file.descriptor) != 0)
        ok = QL_FILE_FAULT(error, path, "cannot write it: %s", strerror(errno));
    close(file.descriptor);
    return ok;
}

static bool copy_file(const char *directory, const char *name, void *destination,
                      qloom_error *error) {
    ql_path from, to;
    if (!ql_format_path(&from, error, "%s/%s", directory, name) ||
        !ql_format_path(&to, error, "%s/%s", (const char *)destination, name))
        return false;
    ql_disk_file *source = ql_disk_open(from.text, error);
    const bool ok = source && make_file(to.text, source, NULL, error);
    ql_disk_close(source);
    return ok;
}

typedef struct furnishing {
    const ql_folder *folder;
    const ql_model *model;
} furnishing;

/* A subfolder, such as one of chat templates, goes whole or not at all. */
static bool copy_entry(const char *directory, const char *name, void *context, qloom_error *error) {
    const furnishing *job = context;
    ql_path from, to;
    if (!ql_format_path(&from, error, "%s/%s", directory, name) ||
        !ql_format_path(&to, error, "%s/%s", job->folder->path, name))
        return false;
    if (ql_is_part_of(job->model, from.text) || ql_is_same_file(from.text, job->folder->path))
        return true;
    if (is_companion(directory, name, NULL, error))
        return copy_file(directory, name, (void *)job->folder->path, error);
    if (visit_all(from.text, is_companion, NULL, NULL))
        return make_directory(to.text, error) && visit_all(from.text, copy_file, to.text, error);
    json_array_append_new(job->folder->left_out, json_string(ql_printable(name).text));
    return true;
}

static bool write_config(const ql_folder *folder, const json_t *original, qloom_error *error) {
    json_t *config = json_deep_copy(original);
    if (folder->is_quantized)
        json_object_set_new(config, "quantization_config",
                            json_pack("{s:s}", "quant_method", "qloom"));
    if (folder->dtype) {
        static const char *const names[] = {[QLOOM_F32] = "float32",
                                            [QLOOM_F16] = "float16",
                                            [QLOOM_BF16] = "bfloat16",
                                            [QLOOM_F64] = "float64"};
        const char *name = names[folder->dtype->type];
        json_object_update_existing_new(
            config, json_pack("{s:s, s:s}", "dtype", name, "torch_dtype", name));
    }
    char *text = ql_config_text(config), *path = ql_format_text("%s/" CONFIG, folder->path);
    const bool ok = make_file(path, NULL, text, error);
    free(path);
    free(text);
    json_decref(config);
    return ok;
}

static bool is_in_the_way(const char *directory, const char *name, void *context,
                          qloom_error *error) {
    (void)context;
    return QL_FILE_FAULT(error, directory,
                         "already holds %s; remove the folder, or choose a new or empty one",
                         ql_printable(name).text);
}

bool ql_furnish_folder(const ql_folder *folder, const ql_model *model, qloom_error *error) {
    ql_path target;
    if (!ql_follow_links(folder->path, &target, error)) return false;
    const bool is_ready = is_directory(target.text)
                              ? visit_all(folder->path, is_in_the_way, NULL, error)
                              : make_directory(target.text, error);
    return is_ready && (!model->config || write_config(folder, model->config, error)) &&
           visit_all(model->folder, copy_entry, &(furnishing){folder, model}, error);
}
