#include "models/containers/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "models/memory.h"

char *ql_beside(const char *path, const char *name) {
    const char *slash = strrchr(path, '/');
    return ql_format_text("%.*s%s", slash ? (int)(slash + 1 - path) : 0, path, name);
}

/* Best first. The first pattern that matches anything decides. */
static const struct {
    const char *glob, *fault;
} patterns[] = {
    {"model.safetensors", NULL},
    {"model.safetensors.index.json", NULL},
    {"*.safetensors.index.json", NULL},
    {"*-of-[0-9]*.safetensors", "is a shard, but the folder has no .safetensors.index.json"},
    {"adapter_model.safetensors", "is an adapter, not a model; merge it into its base model"},
    {"*.safetensors", NULL},
    {"*.gguf", NULL},
    {"pytorch_model*.bin", "is a pickle, which qloom never loads; save the model as safetensors"},
};

/* Whether two names differ only in the number of a part, as in "m-00002-of-00003.gguf". */
static bool are_parts(const char *a, const char *b) {
    const size_t length = strlen(a), tail = strlen("00002-of-00003.gguf");
    return length == strlen(b) && length > tail && fnmatch("*-of-?????.gguf", a, 0) == 0 &&
           strncmp(a, b, length - tail) == 0;
}

static const char *choose(const char *folder, struct dirent **entries, int count,
                          qloom_error *error) {
    for (size_t rank = 0; rank < sizeof patterns / sizeof *patterns; rank++) {
        const char *found = NULL, *fault = patterns[rank].fault;
        for (int i = 0; i < count && !(found && fault); i++) {
            const char *name = entries[i]->d_name;
            if (fnmatch(patterns[rank].glob, name, FNM_PERIOD) != 0) continue;
            if (found && !are_parts(found, name)) {
                ql_describe_fault(error, folder, NULL, "holds both %s and %s; name one",
                                  ql_printable(found).text, ql_printable(name).text);
                return NULL;
            }
            found = name;
        }
        if (!found) continue;
        if (!fault) return found;
        ql_describe_fault(error, folder, NULL, "%s %s", ql_printable(found).text, fault);
        return NULL;
    }
    ql_describe_fault(error, folder, NULL, "is a directory with no .safetensors or .gguf file");
    return NULL;
}

char *ql_find_weights(const char *folder, qloom_error *error) {
    struct dirent **entries;
    const int count = scandir(folder, &entries, NULL, alphasort);
    if (count < 0) {
        ql_describe_fault(error, folder, NULL, "cannot list it: %s", strerror(errno));
        return NULL;
    }
    const char *name = choose(folder, entries, count, error);
    const char *separator = folder[strlen(folder) - 1] == '/' ? "" : "/";
    char *path = name ? ql_format_text("%s%s%s", folder, separator, name) : NULL;
    for (int i = 0; i < count; i++) free(entries[i]);
    free((void *)entries);
    return path;
}
