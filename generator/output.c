/* What the templates returned, on its way to disk. */
#include <stdlib.h>
#include <string.h>

#include "disk.h"
#include "generate.h"

static bool is_up_to_date(const char *path, const ql_output_file *file) {
    size_t size;
    char *old = ql_slurp(path, &size);
    const bool same = old && size == file->size && memcmp(old, file->text, size) == 0;
    free(old);
    return same;
}

bool ql_output_write(const ql_output *output, const char *directory, qloom_error *error) {
    if (!ql_make_directories(directory, 0777, error)) return false;
    for (size_t i = 0; i < output->count; i++) {
        const ql_output_file *file = &output->files[i];
        ql_path path;
        if (!ql_format_path(&path, error, "%s/%s", directory, file->name)) return false;
        if (is_up_to_date(path.text, file)) continue;
        if (!ql_replace_file(path.text, file->text, file->size, 0666, error)) return false;
    }
    return true;
}

void ql_output_free(ql_output *output) {
    for (size_t i = 0; i < output->count; i++) {
        free(output->files[i].name);
        free(output->files[i].text);
    }
    free(output->files);
    *output = (ql_output){0};
}
