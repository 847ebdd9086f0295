/* The Lua host, driven by small templates of the tests' own. */
#include "generator/host.h"

#include <inttypes.h>
#include <sys/stat.h>

#include "../support/process.h"
#include "api/registry.h"

static qloom_error error;
static ql_output output;

/* Runs `body` as main.generate, with the request as `r` and its only scheme as `s`. */
static bool run_template(const char *scheme_text, const char *body) {
    char main[2048];
    snprintf(main, sizeof main, "return {generate = function(r) local s = r.schemes[1]\n%s\nend}",
             body);
    const char module[] = "local M = {}\nfunction M.fail()\n  error('boom')\nend\nreturn M";
    const ql_embedded files[] = {
        {"templates/main.lua", main, strlen(main)},
        {"templates/isa/toy.lua", module, strlen(module)},
        {"include/toy.h", "int toy;", 8},
        {0},
    };
    qloom_scheme scheme;
    ck_assert_msg(qloom_scheme_parse(&scheme, scheme_text, &error) == QLOOM_OK, "%s",
                  error.message);
    const ql_request request = {
        .schemes = &(ql_named_scheme){"mine", &scheme},
        .count = 1,
        .isa = "toy",
        .ops = 1 << QLOOM_QUANTIZE | 1 << QLOOM_FAKE_QUANT,
        .types = 1 << QLOOM_F32 | 1 << QLOOM_BF16,
        .mode = QL_MODE_PACK,
        .shards = 3,
    };
    return ql_run_templates(files, &request, &output, &error);
}

static const struct {
    const char *scheme, *expressions, *values;
} views[] = {
    {"bits=4", "r.isa, r.mode, r.shards, r.prefix, table.concat(r.ops, '+'), s.name",
     "toy pack 3 kernels quantize+fake-quant mine"},
    {"bits=4", "r.source('include/toy.h'), io, os, dofile, loadfile, package.loadlib",
     "int toy; nil nil nil nil nil"},
    {"bits=3,block=48", "s.element, s.is_signed, s.lo, s.hi, s.zero, s.store, s.levels, s.input",
     "int true -3 3 none dense nil nil"},
    {"bits=3,block=48,scale=f16",
     "f.code_type, f.blocking, f.block, f.record_codes, f.record_bytes, f.field.scale.type, "
     "f.field.scale.placement, f.field.zero",
     "i8 run 48 8 3 f16 array nil"},
    {"bits=4,block=32",
     "p.code.op, p.code.scope, p.code.type, p.nodes[p.code.id] == p.code, "
     "p.code[1].id < p.code.id, #p.code, p.field.scale.scope, p.field.zero",
     "saturate element f32 true true 2 block nil"},
    {"bits=4,block=32,scale=f16,signed=false,store=(bytes=18;codes=4@2(2:4,16:8);scale=16@0)",
     "#s.slices, codes.base, codes.width, codes.radix[2], codes.stride[2], f.field.scale.placement",
     "2 16 4 16 8 inline"},
    {"element=table(-1:0.5:0:2)", "#s.levels, s.levels[1], s.levels[2]", "4 -1.0 0.5"},
    {"bits=8", "variants", "f32<f32 bf16<bf16"},
    {"bits=8,scale=input", "variants", "f32<f32 f32<f16! f32<bf16! bf16<bf16 bf16<f32! bf16<f16!"},
    {"bits=8,scale=input,input=f16", "variants, f.field.scale.type", "f32<f16 bf16<f16 f16"},
};

START_TEST(templates_see_the_request) {
    char body[1536];
    snprintf(body, sizeof body,
             "local f, p, variants, codes = s.variants[1].format, s.variants[1].program, {}\n"
             "for _, slice in ipairs(s.slices) do if slice.target == 'codes' then codes = slice "
             "end end\n"
             "for i, v in ipairs(s.variants) do\n"
             "  variants[i] = v.type .. '<' .. v.input .. (v.decode_only and '!' or '')\n"
             "end\n"
             "variants = table.concat(variants, ' ')\n"
             "local values = table.pack(%s)\n"
             "for i = 1, values.n do values[i] = tostring(values[i]) end\n"
             "return {{name = 'view', text = table.concat(values, ' ')}}",
             views[_i].expressions);
    ck_assert_msg(run_template(views[_i].scheme, body), "%s", error.message);
    ck_assert_uint_eq(output.count, 1);
    ck_assert_str_eq(output.files[0].text, views[_i].values);
}
END_TEST

static const struct {
    const char *body, *message;
} failures[] = {
    {"require('isa.toy').fail()", "templates/isa/toy.lua:3: boom"},
    {"require('isa.toy').fail()", "at templates/main.lua:2"},
    {"require('isa.absent')", "no file templates/isa/absent.lua"},
    {"r.source('absent.h')", "absent.h is not embedded"},
    {"local = 1", "templates/main.lua:2:"},
    {"return nil, 'cannot do that'", "cannot do that"},
    {"return", "no list of files"},
    {"return {{name = 'a', text = ''}, {name = 'b'}}", "a file with no text"},
};

START_TEST(failures_name_their_cause) {
    ck_assert(!run_template("bits=4", failures[_i].body));
    ql_assert_contains(error.message, failures[_i].message);
    ck_assert_uint_eq(output.count, 0);
}
END_TEST

static ino_t inode_of(const char *path) {
    struct stat status;
    ck_assert_int_eq(stat(path, &status), 0);
    return status.st_ino;
}

START_TEST(only_changed_files_are_rewritten) {
    const char *body = "return {{name = 'same', text = 'x'}, {name = 'other', text = s.text}}";
    ck_assert(run_template("bits=4", body) && ql_output_write(&output, "a/b", &error));
    const ino_t same = inode_of("a/b/same"), other = inode_of("a/b/other");
    ck_assert(run_template("bits=5", body) && ql_output_write(&output, "a/b", &error));
    ck_assert(inode_of("a/b/same") == same);
    ck_assert(inode_of("a/b/other") != other);
    ck_assert_uint_eq(ql_count_paths("a/b/*"), 2);
}
END_TEST

static const struct {
    const char *path;
    bool outdates_packs;
} edits[] = {
    {"runtime/abi/codelet.h", true},
    {"runtime/product/product.c", true},
    {"include/qloom.h", true},
    {"runtime/api/observer.c", false},
};

/* Generates a pack's table as a qloom would that had another last byte in one file. */
START_TEST(a_pack_is_marked_with_its_driver) {
    static ql_embedded files[1024];
    static char edited[1 << 16];
    for (size_t i = 0; ql_generator_files[i].path; i++) files[i] = ql_generator_files[i];
    ql_embedded *file = files + (ql_find_embedded(files, edits[_i].path) - files);
    snprintf(edited, sizeof edited, "%.*s ", (int)file->size - 1, file->text);
    file->text = edited;

    const ql_request request = {.isa = "portable", .mode = QL_MODE_PACK};
    ck_assert_msg(ql_run_templates(files, &request, &output, &error), "%s", error.message);
    char ours[32];
    snprintf(ours, sizeof ours, "0x%" PRIx64 ",", ql_own_driver());
    ck_assert_int_eq(!strstr(output.files[0].text, ours), edits[_i].outdates_packs);
}
END_TEST

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("host");
    TCase *tests = ql_test_case(suite, "host");
    ql_add_sandbox(tests);
    tcase_add_loop_test(tests, templates_see_the_request, 0, sizeof views / sizeof *views);
    tcase_add_loop_test(tests, failures_name_their_cause, 0, sizeof failures / sizeof *failures);
    tcase_add_test(tests, only_changed_files_are_rewritten);
    tcase_add_loop_test(tests, a_pack_is_marked_with_its_driver, 0, sizeof edits / sizeof *edits);
    return suite;
}
