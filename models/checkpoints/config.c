/* Python writes Infinity and NaN bare, which is not JSON. While a config is in memory each is a
 * string that starts with a NUL. */
#include "models/checkpoints/config.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "models/containers/folder.h"
#include "models/memory.h"

#define MARK "\"\\u0000"
#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

/* The length of the Infinity, -Infinity or NaN at `text`, or 0. */
static int nonfinite_length(const char *text) {
    static const char *const words[] = {"Infinity", "-Infinity", "NaN"};
    for (size_t i = 0; i < sizeof words / sizeof *words; i++)
        if (strncmp(text, words[i], strlen(words[i])) == 0) return (int)strlen(words[i]);
    return 0;
}

/* Of a string, or of any other one character. */
static size_t token_length(const char *text) {
    if (*text != '"') return 1;
    size_t length = 1;
    while (text[length] && text[length] != '"')
        length += text[length] == '\\' && text[length + 1] ? 2 : 1;
    return length + (text[length] == '"');
}

/* Marks the bare words and bares the marked ones, so it is its own inverse. Frees `text`. */
static char *toggle_marks(char *text, const char *start, const char *ending) {
    char *result;
    size_t size;
    FILE *out = ql_need(open_memstream(&result, &size));
    for (const char *at = start; *at;) {
        const int bare = nonfinite_length(at);
        const size_t length = bare ? (size_t)bare : token_length(at), mark = strlen(MARK);
        const int marked = strncmp(at, MARK, mark) == 0 ? nonfinite_length(at + mark) : 0;
        if (bare)
            fprintf(out, MARK "%.*s\"", bare, at);
        else if (marked && length == mark + (size_t)marked + 1)
            fprintf(out, "%.*s", marked, at + mark);
        else
            fwrite(at, 1, length, out);
        at += length;
    }
    fputs(ending, out);
    free(text);
    if (ferror(out) | fclose(out)) ql_out_of_memory();
    return ql_need(result);
}

static json_t *parse(const ql_disk_file *disk, qloom_error *error) {
    char *text = ql_disk_read_header(disk, 0, (uint64_t)disk->size, error);
    if (!text) return NULL;
    if ((int64_t)strlen(text) != disk->size) {
        ql_describe_fault(error, disk->path, NULL, "holds NUL bytes; save it as UTF-8");
        free(text);
        return NULL;
    }
    const size_t mark = strlen(BYTE_ORDER_MARK);
    text = toggle_marks(text, strncmp(text, BYTE_ORDER_MARK, mark) ? text : text + mark, "");
    json_error_t fault;
    json_t *root = json_loads(text, JSON_ALLOW_NUL, &fault);
    free(text);
    if (json_is_object(root)) return root;
    ql_describe_fault(error, disk->path, NULL, "damaged JSON in line %d: %s", root ? 1 : fault.line,
                      root ? "not an object" : fault.text);
    json_decref(root);
    return NULL;
}

bool ql_read_config(const char *path, const char *name, json_t **config, qloom_error *error) {
    char *its_path = ql_beside(path, name);
    struct stat status;
    const bool is_absent = lstat(its_path, &status) != 0 && errno == ENOENT;
    ql_disk_file *disk = is_absent ? NULL : ql_disk_open(its_path, error);
    free(its_path);
    *config = disk ? parse(disk, error) : NULL;
    ql_disk_close(disk);
    return is_absent || *config;
}

char *ql_config_text(const json_t *config) {
    char *text = ql_need(json_dumps(config, JSON_INDENT(2)));
    return toggle_marks(text, text, "\n");
}
