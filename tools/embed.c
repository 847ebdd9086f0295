/* Turns files into a C table (see runtime/base/embedded.h), and lists them in a depfile.
 *
 *     embed OUTPUT DEPFILE ROOT SYMBOL PATH... [-- PATH...]
 *
 * A directory stands for every file below it, in the same order on every machine. SYMBOL_digest is
 * a hash of the files after `--`, which are not embedded. */
#include <dirent.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/hash.h"
#include "depfile.h"

enum { MAX_PATH_LENGTH = 4096, BYTES_PER_LINE = 16 };

typedef struct embedder {
    FILE *table, *depfile;
    const char *root;
    uint64_t digest;
    bool digest_only;
} embedder;

static _Noreturn void die(const char *path) {
    perror(path);
    exit(EXIT_FAILURE);
}

static FILE *open_file(const char *path, const char *mode) {
    FILE *file = fopen(path, mode);
    if (!file) die(path);
    return file;
}

static void close_file(FILE *file, const char *path) {
    if (ferror(file) || fclose(file) != 0) die(path);
}

static void join(char joined[MAX_PATH_LENGTH], const char *directory, const char *name) {
    if (snprintf(joined, MAX_PATH_LENGTH, "%s/%s", directory, name) >= MAX_PATH_LENGTH) die(name);
}

static void write_entry(FILE *table, const char *name, const unsigned char *bytes, size_t size) {
    fprintf(table, "    {\"%s\", \"", name);
    for (size_t i = 0; i < size; i++) {
        if (i % BYTES_PER_LINE == 0) fputs("\"\n     \"", table);
        fprintf(table, "\\%03o", bytes[i]);
    }
    fprintf(table, "\", %zu},\n", size);
}

static void embed_file(embedder *out, const char *name, const char *path, size_t size) {
    FILE *file = open_file(path, "rb");
    unsigned char *bytes = malloc(size + 1);
    if (!bytes || fread(bytes, 1, size, file) != size) die(path);
    close_file(file, path);
    if (out->digest_only)
        out->digest = ql_hash(ql_hash_text(out->digest, name), bytes, size);
    else
        write_entry(out->table, name, bytes, size);
    free(bytes);
}

/* Leaves out hidden files, editors' backups and build files. */
static int is_content(const struct dirent *entry) {
    const char *name = entry->d_name;
    return name[0] != '.' && name[strlen(name) - 1] != '~' && strcmp(name, "meson.build") != 0;
}

static void embed(embedder *out, const char *name) {
    char path[MAX_PATH_LENGTH];
    struct stat status;
    join(path, out->root, name);
    ql_depfile_path(out->depfile, path, " "); /* a directory too: it changes when a file is added */
    if (stat(path, &status) != 0) die(path);
    if (!S_ISDIR(status.st_mode)) {
        embed_file(out, name, path, (size_t)status.st_size);
        return;
    }

    struct dirent **entries;
    const int count = scandir(path, &entries, is_content, alphasort);
    if (count < 0) die(path);
    for (int i = 0; i < count; i++) {
        char child[MAX_PATH_LENGTH];
        join(child, name, entries[i]->d_name);
        embed(out, child);
        free(entries[i]);
    }
    free(entries);
}

int main(int argc, char **argv) {
    if (argc < 6) {
        fputs("usage: embed OUTPUT DEPFILE ROOT SYMBOL PATH... [-- PATH...]\n", stderr);
        return 2;
    }
    const char *symbol = argv[4];
    embedder out = {open_file(argv[1], "w"), open_file(argv[2], "w"), argv[3], QL_HASH_START,
                    false};
    ql_depfile_path(out.depfile, argv[1], ": ");
    fprintf(out.table, "#include \"base/embedded.h\"\n\nconst ql_embedded %s[] = {\n", symbol);
    for (int i = 5; i < argc; i++) {
        if (strcmp(argv[i], "--") == 0)
            out.digest_only = true;
        else
            embed(&out, argv[i]);
    }
    fputs("    {NULL, NULL, 0},\n};\n", out.table);
    fprintf(out.table, "const unsigned long long %s_digest = 0x%" PRIx64 "u;\n", symbol,
            out.digest);
    fputc('\n', out.depfile);
    close_file(out.table, argv[1]);
    close_file(out.depfile, argv[2]);
    return EXIT_SUCCESS;
}
