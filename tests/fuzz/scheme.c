#include <stdlib.h>
#include <string.h>

#include "fuzz.h"
#include "scheme/program.h"

static void compile(const qloom_scheme *scheme) {
    ql_program program;
    ql_compile(ql_scheme_of(scheme), QLOOM_BF16, &program);
    REQUIRE(program.count > 0 && program.count <= QL_MAX_NODES);
    for (int i = 0; i < program.count; i++)
        REQUIRE(program.node[i].a < i && program.node[i].b < i && program.node[i].c < i);
    REQUIRE(program.code >= 0 && program.decode >= 0 && program.result[QLOOM_FAKE_QUANT] >= 0);
}

static void measure(const qloom_scheme *scheme) {
    static const qloom_shape shapes[] = {
        {0, {0}}, {2, {0, 7}}, {2, {256, 768}}, {3, {3, 5, 7}}, {2, {1 << 26, 1 << 26}}};
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++) {
        qloom_sizes sizes = {.size = sizeof sizes};
        qloom_error error = {""};
        if (qloom_get_sizes(scheme, QLOOM_F32, &shapes[i], 0, &sizes, &error) != QLOOM_OK)
            require_message(&error);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *text = strndup((const char *)data, size);
    qloom_scheme scheme;
    qloom_error error = {""};
    if (qloom_scheme_parse(&scheme, text, &error) == QLOOM_OK) {
        require_round_trip(&scheme);
        compile(&scheme);
        measure(&scheme);
    } else {
        require_message(&error);
    }
    free(text);
    return 0;
}
