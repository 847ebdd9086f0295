/* What the templates returned, on its way to disk. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "generator/disk.h"
#include "generator/generate.h"

static bool is_marked(const char *text) {
    static const char bom[] = "\xEF\xBB\xBF";
    if (strncmp(text, bom, strlen(bom)) == 0) text += strlen(bom);
    return strncmp(text, QL_GENERATED_MARK, strlen(QL_GENERATED_MARK)) == 0;
}

/* Adds the file to `changed`, unless it is up to date. */
static bool add_change(const ql_output_file *file, const char *directory, ql_replacement *changed,
                       size_t *count, qloom_error *error) {
    ql_replacement *change = &changed[*count];
    ql_path path;
    *change = (ql_replacement){.data = file->text, .size = file->size};
    if (!ql_format_path(&path, error, "%s/%s", directory, file->name) ||
        !ql_follow_links(path.text, &change->path, error))
        return false;

    size_t size;
    char *old = ql_slurp(path.text, &size);
    const bool is_ours = old ? size == 0 || is_marked(old) : access(path.text, F_OK) != 0;
    *count += !old || size != file->size || memcmp(old, file->text, size) != 0;
    free(old);
    return is_ours || !is_marked(file->text) ||
           QL_FAILED(error, "%s is not a file that qloom wrote; move it, or write elsewhere",
                     path.text);
}

static bool write_changed(const ql_output *output, const char *directory, qloom_error *error) {
    ql_replacement *changed = calloc(output->count + 1, sizeof *changed);
    bool ok = changed || QL_FAILED(error, "out of memory");
    size_t count = 0;
    for (size_t i = 0; ok && i < output->count; i++)
        ok = add_change(&output->files[i], directory, changed, &count, error);
    ok = ok && ql_replace_files(changed, count, 0666, error);
    free(changed);
    return ok;
}

bool ql_output_write(const ql_output *output, const char *directory, qloom_error *error) {
    ql_path target;
    if (!ql_follow_links(directory, &target, error)) return false;
    const bool is_new = access(target.text, F_OK) != 0;
    if (ql_make_directories(target.text, 0777, error) && write_changed(output, directory, error))
        return true;
    if (is_new) rmdir(target.text);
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
