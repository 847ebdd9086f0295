/* What the templates returned, on its way to disk. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "generator/disk.h"
#include "generator/generate.h"

static bool is_up_to_date(const char *path, const ql_output_file *file) {
    size_t size;
    char *old = ql_slurp(path, &size);
    const bool same = old && size == file->size && memcmp(old, file->text, size) == 0;
    free(old);
    return same;
}

static bool write_changed(const ql_output *output, const char *directory, qloom_error *error) {
    ql_replacement *changed = calloc(output->count + 1, sizeof *changed);
    bool ok = changed || QL_FAILED(error, "out of memory");
    size_t count = 0;
    for (size_t i = 0; ok && i < output->count; i++) {
        const ql_output_file *file = &output->files[i];
        changed[count] = (ql_replacement){.data = file->text, .size = file->size};
        ok = ql_format_path(&changed[count].path, error, "%s/%s", directory, file->name);
        count += ok && !is_up_to_date(changed[count].path.text, file);
    }
    ok = ok && ql_replace_files(changed, count, 0666, error);
    free(changed);
    return ok;
}

bool ql_output_write(const ql_output *output, const char *directory, qloom_error *error) {
    const bool is_new = access(directory, F_OK) != 0;
    if (ql_make_directories(directory, 0777, error) && write_changed(output, directory, error))
        return true;
    if (is_new) rmdir(directory);
    return false;
}

void ql_output_free(ql_output *output) {
    for (size_t i = 0; i < output->count; i++) {
        free(output->files[i].name);
        free(output->files[i].text);
    }
    free(output->files);
    *output = (ql_output){0};
}
