/* The matrix test for a machine that has only the runtime. tests/emulated/run drives it.
 *
 *     runner list TYPE SEED FRACTION                        that type's share of the schemes
 *     runner check TYPE SEED THINNING OPS ISA [PACK] <LIST  diffs them against the interpreter
 *     runner multiply SCHEME STORED REPACKED ISA PACK       see repacked.h
 *
 * OPS is names between commas. A line of results has `ok` or `not ok`, the ISA, a digest of
 * quantized bytes or 0, the type and the scheme. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "../matrix/cells.h"
#include "base/cpu.h"
#include "base/hash.h"
#include "generator/generate.h"
#include "measure/check/check.h"
#include "measure/check/shapes.h"
#include "measure/check/trial.h"
#include "repacked.h"
#include "scheme/scheme.h"

/* ---- Through the linker's --wrap, a pack compiled with SIMDe loads on any CPU ---- */

static const char *pretended_isa = "";

bool really_runs(const ql_isa *isa) __asm__("__real_ql_isa_runs");
bool seems_to_run(const ql_isa *isa) __asm__("__wrap_ql_isa_runs");

bool seems_to_run(const ql_isa *isa) {
    return strcmp(isa->name, pretended_isa) == 0 || really_runs(isa);
}

static bool load_pack(const char *path, const char *isa) {
    qloom_error error;
    if (getenv("QLOOM_THROUGH_SIMDE")) pretended_isa = isa;
    if (qloom_load_pack(path, &error) == QLOOM_OK) return true;
    printf("%s\n", error.message);
    return false;
}

/* ---- Listing ---- */

static int list_schemes(qloom_type type, uint64_t seed, double fraction) {
    for (size_t i = 0; qloom_preset_name(i); i++)
        if ((i + seed) % (QLOOM_BF16 + 1) == type) puts(qloom_preset_name(i));

    ql_cells list = {0};
    ql_add_stores(&list);
    ql_add_product(&list, true, seed);
    ql_add_pairs(&list, seed);
    ql_random random = {seed};
    for (size_t i = 0; i < list.count; i++)
        if (ql_random_unit(&random) < fraction && list.cells[i].type == type)
            puts(list.cells[i].scheme);
    free(list.cells);
    return EXIT_SUCCESS;
}

/* ---- Checking ---- */

/* Of all that quantizing the checker's hostile samples writes, which no machine may change. */
static qloom_status digest_quantized(const ql_check_request *request, ql_pool *pool,
                                     uint64_t *digest, qloom_error *error) {
    const qloom_lookup_options options = {sizeof options, request->isas[0], true};
    qloom_kernel kernel;
    ql_subject subject;
    qloom_scheme scheme = *request->scheme;
    ql_trust_recipe(&scheme); /* as the checker does */
    QL_TRY(qloom_lookup(&kernel, &scheme, QLOOM_QUANTIZE, request->type, &options, error));
    QL_TRY(ql_open_subject(&subject, &scheme, request->type, error));

    const ql_random root = {request->seed};
    qloom_shape shapes[QL_MAX_SHAPES];
    const size_t count = ql_check_shapes(&subject.format, root, shapes);
    for (size_t i = 0; i < count; i++) {
        if (ql_element_count(&shapes[i]) > QL_SMALL_SHAPE) continue;
        ql_sample sample;
        ql_trial trial;
        pool->used = 0;
        QL_TRY(
            ql_draw_sample(&sample, &subject, &shapes[i], 0, ql_random_fork(root, i), pool, error));
        ql_set_up_trial(&trial, &sample, QLOOM_QUANTIZE, root, pool);
        qloom_plan plan = {.size = sizeof plan};
        QL_TRY(qloom_get_plan(&kernel, &trial.call, &plan, error));
        trial.call.scratch = ql_pool_take(pool, plan.scratch_size);
        trial.call.scratch_size = plan.scratch_size;
        QL_TRY(qloom_run(&kernel, &trial.call, NULL, error));
        for (const ql_buffer *buffer = trial.buffers; buffer < trial.buffers + trial.count;
             buffer++)
            *digest = ql_hash(*digest, buffer->live, buffer->span);
    }
    return QLOOM_OK;
}

static bool check_scheme(ql_check_request request, const char *text) {
    qloom_scheme scheme;
    qloom_error error;
    ql_check_tally tally = {0};
    ql_pool pool = {0};
    uint64_t digest = 0;
    request.scheme = &scheme;
    request.name = text;
    request.seed = ql_hash_text(request.seed, text);
    const bool quantizes = request.ops >> QLOOM_QUANTIZE & 1;
    const bool passed =
        qloom_scheme_parse(&scheme, text, &error) == QLOOM_OK &&
        ql_check(&request, &tally, &error) == QLOOM_OK &&
        (!quantizes || digest_quantized(&request, &pool, &digest, &error) == QLOOM_OK);
    ql_pool_close(&pool);
    const char *verdict = !passed ? "not ok" : tally.calls ? "ok" : "SKIPPED";
    printf("%s %s %" PRIx64 " %s %s\n", verdict, request.isas[0], digest,
           qloom_type_name(request.type), text);
    if (!passed) printf("    %s\n", error.message);
    fflush(stdout);
    return passed;
}

/* 0, which the checker refuses, if a name is unknown. */
static unsigned ops_named(char *names) {
    unsigned ops = 0;
    for (const char *name = strtok(names, ","); name; name = strtok(NULL, ",")) {
        qloom_op op = 0;
        while (qloom_op_name(op) && strcmp(qloom_op_name(op), name) != 0) op++;
        if (!qloom_op_name(op)) return 0;
        ops |= 1U << op;
    }
    return ops & QL_MATMUL_OPS ? ops | QL_MATMUL_OPS : ops;
}

static int check_schemes(qloom_type type, uint64_t seed, char *const *arguments) {
    const char *isa = strcmp(arguments[2], "native") == 0 ? qloom_cpu_isa(0) : arguments[2];
    const char *pack = arguments[3];
    const ql_check_request request = {
        .type = type,
        .ops = ops_named(arguments[1]),
        .isas = &isa,
        .isa_count = 1,
        .seed = seed,
        .thinning = (int)strtol(arguments[0], NULL, 10),
    };
    if (pack && !load_pack(pack, isa)) return EXIT_FAILURE;
    bool passed = true;
    char line[sizeof(ql_cell)];
    while (fgets(line, sizeof line, stdin)) {
        line[strcspn(line, "\n")] = '\0';
        if (*line != '#') passed &= check_scheme(request, line);
    }
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}

int main(int argc, char **argv) {
    if (argc == 7 && strcmp(argv[1], "multiply") == 0)
        return !load_pack(argv[6], argv[5]) ||
               !ql_multiplies_alike(argv[2], argv[3], argv[4], argv[5]);
    for (qloom_type type = QLOOM_F32; argc >= 5 && type <= QLOOM_BF16; type++) {
        if (strcmp(argv[2], qloom_type_name(type)) != 0) continue;
        const uint64_t seed = strtoull(argv[3], NULL, 10);
        if (strcmp(argv[1], "list") == 0) return list_schemes(type, seed, strtod(argv[4], NULL));
        if (strcmp(argv[1], "check") == 0 && argc >= 7) return check_schemes(type, seed, argv + 4);
    }
    fputs("usage: runner list TYPE SEED FRACTION\n"
          "       runner check TYPE SEED THINNING OP,... ISA [PACK] <LIST\n"
          "       runner multiply SCHEME STORED REPACKED ISA PACK\n",
          stderr);
    return 2;
}
