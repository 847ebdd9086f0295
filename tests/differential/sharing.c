/* A codelet is written once for each key. If a key leaves out something that the text depends on,
 * a scheme gets another's code, but only when the two are built together. */
#include "../support/suite.h"
#include "batch.h"
#include "generator/host.h"
#include "generator/on_demand.h"

/* Stands in for main.lua, and writes every codelet afresh. Variables' names do not count. */
static const char audit[] =
    "local Unit, code = require 'emit.unit', require 'dsl.code'\n"
    "local codelet, fresh, shared = Unit.codelet, code.fresh, 0\n"
    "function code.fresh() return fresh('v') end\n"
    "function Unit:codelet(asked)\n"
    "    local key = asked.name .. ' ' .. asked.key\n"
    "    local before = self.by_key[key]\n"
    "    self.by_key[key] = nil\n"
    "    local name = codelet(self, asked)\n"
    "    assert(name == (before or name), 'two codelets have the key ' .. key)\n"
    "    shared = shared + (before and 1 or 0)\n"
    "    return name\n"
    "end\n"
    "return { generate = function(request)\n"
    "    local files = require('audited').generate(request)\n"
    "    assert(shared > 0, 'nothing was shared')\n"
    "    return files\n"
    "end }\n";

static const ql_embedded *audited_files(void) {
    static ql_embedded files[1024] = {{"templates/main.lua", audit, sizeof audit - 1}};
    for (size_t i = 0; ql_generator_files[i].path; i++) {
        ck_assert_uint_lt(i + 2, QL_COUNT_OF(files));
        files[i + 1] = ql_generator_files[i];
        if (strcmp(files[i + 1].path, files[0].path) == 0)
            files[i + 1].path = "templates/audited.lua";
    }
    return files;
}

/* Only schemes that are nearly alike have equal keys. */
START_TEST(equal_keys_give_equal_codelets) {
    enum { FAMILY = 12 };
    static ql_batch batch;
    ql_dice dice = {.random = {(uint64_t)_i}};
    ql_draw_families(&batch, FAMILY, "$tame_decode", "$change", &dice);
    ql_named_scheme schemes[QL_BATCH_SCHEMES];
    for (size_t i = 0; i < QL_BATCH_SCHEMES; i++)
        schemes[i] = (ql_named_scheme){"drawn", &batch.schemes[i]};

    const ql_request request = {schemes, QL_BATCH_SCHEMES, ql_usable_isa(0), QL_ALL_OPS,
                                .types = 1 << QLOOM_F32};
    ql_output output;
    qloom_error error;
    ck_assert_msg(ql_run_templates(audited_files(), &request, &output, &error), "%s",
                  error.message);
}
END_TEST

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("sharing");
    tcase_add_loop_test(ql_test_case(suite, "keys"), equal_keys_give_equal_codelets, 0,
                        ql_test_is_full() ? 16 : 2);
    return suite;
}
