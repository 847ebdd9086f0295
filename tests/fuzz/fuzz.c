#include "fuzz.h"

#include <stdlib.h>
#include <string.h>

void broken(const char *condition, const char *file, int line) {
    fprintf(stderr, "%s:%d: this does not hold: %s\n", file, line, condition);
    abort();
}

void require_message(const qloom_error *error) {
    REQUIRE(error->message[0] != '\0');
    for (const char *at = error->message; *at; at++)
        REQUIRE(*at == '\n' || ((unsigned char)*at >= ' ' && *at != 0x7F));
}

void require_round_trip(const qloom_scheme *scheme) {
    char text[QLOOM_MAX_SCHEME_TEXT];
    REQUIRE(qloom_scheme_text(scheme, text, sizeof text) < sizeof text);
    qloom_scheme again;
    qloom_error error = {""};
    const bool same = qloom_scheme_parse(&again, text, &error) == QLOOM_OK &&
                      memcmp(scheme, &again, sizeof again) == 0;
    if (!same) fprintf(stderr, "%s\n%s\n", text, error.message);
    REQUIRE(same);
}

FILE *start_file(const char *name) {
    remove(name); /* truncating would make some file systems flush */
    FILE *file = fopen(name, "wb");
    REQUIRE(file);
    return file;
}

void save_file(const char *name, const void *data, size_t size) {
    FILE *file = start_file(name);
    REQUIRE(fwrite(data, 1, size, file) == size && fclose(file) == 0);
}
