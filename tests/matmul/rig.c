#include "rig.h"

#include "../runtime/common.h"
#include "../support/engines.h"
#include "generator/on_demand.h"

float *ql_rig_floats(ql_rig *rig, int64_t count, float value) {
    float *floats = ql_pool_take(&rig->pool, (size_t)count * sizeof *floats);
    for (int64_t i = 0; i < count; i++) floats[i] = value;
    return floats;
}

void ql_rig_look_up(ql_rig *rig, const char *activations) {
    qloom_matmul_options *options = &rig->options;
    if (activations) ql_test_parse(&rig->activations, activations);
    options->activations = activations ? &rig->activations : NULL;
    ck_assert_msg(ql_ensure_matmul(&rig->scheme, options->activations, options->isa, &error) ==
                      QL_ENSURED,
                  "%s", error.message);
    SUCCEEDS(qloom_matmul_lookup(&rig->kernel, &rig->scheme, options, &error));
    qloom_matmul_info info = {.size = sizeof info};
    ck_assert_int_eq(qloom_get_matmul_info(&rig->kernel, &info, NULL), QLOOM_OK);
    ck_assert_str_eq(info.isa, options->isa);
    rig->call.scratch_size = qloom_matmul_scratch_size(&rig->kernel, &rig->call, 1);
    rig->call.scratch = ql_pool_take(&rig->pool, rig->call.scratch_size);
}

void ql_rig_quantize(ql_rig *rig, const float *floats, const float *scales) {
    qloom_weights *w = &rig->w;
    qloom_call call = {.size = sizeof call, .shape = {2, {w->n, w->k}}, .in = floats};
    qloom_sizes sizes = {.size = sizeof sizes};
    SUCCEEDS(qloom_get_sizes(&rig->scheme, QLOOM_F32, &call.shape, 0, &sizes, &error));
    w->data = call.out = ql_pool_take(&rig->pool, sizes.data.bytes);
    w->data_size = sizes.data.bytes;
    for (int field = 0; field < QLOOM_MAX_FIELDS; field++)
        if (sizes.field[field].present && !sizes.field[field].is_inline)
            w->field[field] = call.field[field] =
                ql_pool_take(&rig->pool, sizes.field[field].bytes);
    const qloom_shape *grid = &sizes.field[QLOOM_SCALE].grid;
    call.given[QLOOM_SCALE] =
        (qloom_given){scales, QLOOM_F32, (size_t)(grid->extent[0] * grid->extent[1])};
    ql_test_run(0, &rig->scheme, QLOOM_QUANTIZE, QLOOM_F32, &call);
}

void ql_rig_open(ql_rig *rig, int engine, const char *scheme, int64_t m, int64_t n, int64_t k) {
    *rig = (ql_rig){.engine = engine,
                    .options = {.size = sizeof rig->options, .isa = ql_engine_name(engine)},
                    .w = {.size = sizeof rig->w, .n = n, .k = k}};
    ql_test_parse(&rig->scheme, scheme);
    rig->floats = ql_rig_floats(rig, m * k, 1);
    rig->c = ql_rig_floats(rig, m * n, QL_UNTOUCHED);
    rig->a = (qloom_activations){.size = sizeof rig->a, .m = m, .k = k, .data = rig->floats};
    rig->call = (qloom_matmul_call){
        .size = sizeof rig->call, .w = &rig->w, .a = &rig->a, .m = m, .c = rig->c};
    ql_rig_quantize(rig, ql_rig_floats(rig, n * k, 0), NULL);
    ql_rig_look_up(rig, NULL);
}

void ql_rig_repack(ql_rig *rig) {
    qloom_weights *w = &rig->w;
    rig->options.repacked = 1;
    ql_rig_look_up(rig, NULL);
    const size_t size = qloom_repacked_size(&rig->kernel, w->n, w->k);
    void *repacked = ql_pool_take(&rig->pool, size);
    SUCCEEDS(qloom_repack(&rig->kernel, w, 0, w->n, repacked, size, &error));
    *w = (qloom_weights){sizeof *w, w->n, w->k, repacked, .data_size = size};
}

void ql_rig_prepare(ql_rig *rig) {
    const size_t size = qloom_prepared_size(&rig->kernel, rig->a.m, rig->a.k);
    void *prepared = ql_pool_take(&rig->pool, size);
    SUCCEEDS(qloom_prepare(&rig->kernel, &rig->a, 0, rig->a.m, prepared, size, &error));
    rig->call.a = NULL;
    rig->call.prepared = prepared;
    rig->call.prepared_size = size;
}
