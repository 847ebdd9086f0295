#include "generator/profile.h"

#include <stdlib.h>
#include <string.h>

#include "fuzz.h"

static void require_rewritable(const ql_profile *profile) {
    char *text;
    size_t size;
    FILE *stream = open_memstream(&text, &size);
    ql_profile_write(profile, stream);
    fclose(stream);

    ql_profile again = {0};
    REQUIRE(ql_profile_parse(&again, text, size, "again", NULL) == QLOOM_OK);
    REQUIRE(strcmp(again.isa, profile->isa) == 0 && again.count == profile->count);
    for (size_t i = 0; i < profile->count; i++) {
        const ql_profile_line *line = ql_profile_find(&again, profile->lines[i].kernel);
        REQUIRE(line && memcmp(line->value, profile->lines[i].value, sizeof line->value) == 0);
    }
    ql_profile_free(&again);
    free(text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    ql_profile profile = {0};
    qloom_error error = {""};
    if (ql_profile_parse(&profile, (const char *)data, size, "input", &error) == QLOOM_OK)
        require_rewritable(&profile);
    else
        require_message(&error);
    ql_profile_free(&profile);
    return 0;
}
