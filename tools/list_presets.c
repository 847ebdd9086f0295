/* Prints the runtime's table of presets (see runtime/scheme/settings.h), from every catalog in
 * presets/. The test suite sees to it that each of them parses. */
#include <stdio.h>
#include <stdlib.h>

#include "base/embedded.h"
#include "generator/entry.h"

/* As a C string, with each run of blanks as one space. */
static void print_string(ql_span text) {
    putchar('"');
    for (ql_skip_blanks(&text); text.at != text.end;) {
        printf("\\%03o", (unsigned char)*text.at++);
        const char *next = text.at;
        ql_skip_blanks(&text);
        if (text.at != next) putchar(' ');
    }
    putchar('"');
}

static bool print_presets(const ql_embedded *file) {
    ql_span rest = ql_span_of(file->text), entry;
    while (ql_take_entry(&rest, &entry)) {
        const ql_span name = ql_take_word(&entry);
        if (ql_is_blank(name) || !ql_take(&entry, "=")) {
            fprintf(stderr, "%s:%d: expected NAME = SCHEME\n", file->path,
                    ql_line_of(file->text, name.at));
            return false;
        }
        printf("    {\"%s\", ", ql_lowered(name).text);
        print_string(entry);
        puts("},");
    }
    return true;
}

int main(void) {
    puts("#include \"scheme/settings.h\"\n\nconst ql_preset ql_presets[] = {");
    for (const ql_embedded *file = ql_preset_files; file->path; file++)
        if (!print_presets(file)) return EXIT_FAILURE;
    puts("    {NULL, NULL},\n};");
    return fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
