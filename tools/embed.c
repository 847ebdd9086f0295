/* Turns files into a C table (see runtime/embedded.h), and lists them in a depfile.
 *
 *     embed OUTPUT DEPFILE ROOT SYMBOL PATH...
 *
 * A directory stands for every file below it, in the same order on every machine. */
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { MAX_PATH_LENGTH = 4096, BYTES_PER_LINE = 16 };

typedef struct embedder {
    FILE *table, *depfile;
    const char *root;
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

static void write_make_path(FILE *depfile, const char *path) {
    for (; *path; path++) {
        if (*path == ' ' || *path == '#') fputc('\\', depfile);
        if (*path == '$') fputc('$', depfile);
        fputc(*path, depfile);
    }
}

static void embed_file(FILE *table, const char *name, const char *path) {
    FILE *file = open_file(path, "rb");
    size_t size = 0;
    fprintf(table, "    {\"%s\", \"", name);
    for (int byte; (byte = fgetc(file)) != EOF; size++) {
        if (size % BYTES_PER_LINE == 0) fputs("\"\n     \"", table);
        fprintf(table, "\\%03o", byte);
    }
    fprintf(table, "\", %zu},\n", size);
    close_file(file, path);
}

/* Leaves out hidden files, editors' backups and build files. */
static int is_content(const struct dirent *entry) {
    const char *name = entry->d_name;
    return name[0] != '.' && name[strlen(name) - 1] != '~' && strcmp(name, "meson.build") != 0;
}

static void embed(const embedder *out, const char *name) {
    char path[MAX_PATH_LENGTH];
    struct stat status;
    join(path, out->root, name);
    fputc(' ', out->depfile);
    write_make_path(out->depfile, path); /* a directory too: it changes when a file is added */
    if (stat(path, &status) != 0) return;
    if (!S_ISDIR(status.st_mode)) {
        embed_file(out->table, name, path);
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
        fputs("usage: embed OUTPUT DEPFILE ROOT SYMBOL PATH...\n", stderr);
        return 2;
    }
    const embedder out = {open_file(argv[1], "w"), open_file(argv[2], "w"), argv[3]};
    write_make_path(out.depfile, argv[1]);
    fputc(':', out.depfile);
    fprintf(out.table, "#include \"embedded.h\"\n\nconst ql_embedded %s[] = {\n", argv[4]);
    for (int i = 5; i < argc; i++) embed(&out, argv[i]);
    fputs("    {NULL, NULL, 0},\n};\n", out.table);
    fputc('\n', out.depfile);
    close_file(out.table, argv[1]);
    close_file(out.depfile, argv[2]);
    return EXIT_SUCCESS;
}
