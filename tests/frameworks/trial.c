#include "trial.h"

#include <string.h>

#include "interpreter/numbers.h"
#include "support/engines.h"

/* A trial, parsed and laid out. */
typedef struct rig {
    qloom_scheme scheme;
    qloom_type type;
    qloom_sizes sizes;
    qloom_call call;
    size_t count;
} rig;

/* Memory that a call writes, and the member of the call that points to it. */
typedef struct output {
    void **pointer;
    size_t bytes;
} output;

enum { OUTPUTS = 3 };

#define SUCCEED(status) ck_assert_msg((status) == QLOOM_OK, "%s", error.message)

static void *store(qloom_type type, ql_values values) {
    if (!values.at) return NULL;
    void *array = ql_test_memory(values.count * ql_type_size(type));
    for (size_t i = 0; i < values.count; i++) ql_set_item(type, array, (int64_t)i, values.at[i]);
    return array;
}

static ql_values load(qloom_type type, const void *array, size_t count) {
    ql_values values = ql_zeros(array ? count : 0);
    for (size_t i = 0; i < values.count; i++) values.at[i] = ql_item(type, array, (int64_t)i);
    return values;
}

static ql_values load_array(const qloom_array *array, const void *items) {
    ck_assert(!array->packed);
    return load(array->type, items, ql_elements(array->shape));
}

static qloom_given give(ql_values values) {
    return (qloom_given){values.at, QLOOM_F64, values.count};
}

static qloom_status lay_out(rig *rig, ql_trial trial, qloom_error *error) {
    qloom_shape shape = trial.shape.rank ? trial.shape : QL_SHAPE((int64_t)trial.x.count);
    rig->type = trial.type;
    rig->count = ql_elements(shape);
    if (trial.x.at) ck_assert_uint_eq(trial.x.count, rig->count);
    rig->sizes = (qloom_sizes){.size = sizeof rig->sizes};
    rig->call = (qloom_call){
        .size = sizeof rig->call,
        .shape = shape,
        .in = store(trial.type, trial.x),
        .field[QLOOM_GROUP_INDEX] = store(QLOOM_I32, trial.group_index),
        .given = {[QLOOM_SCALE] = give(trial.scale),
                  [QLOOM_ZERO] = give(trial.zero),
                  [QLOOM_MIN] = give(trial.min),
                  [QLOOM_MAX] = give(trial.max)},
        .groups = trial.groups,
    };
    qloom_status status = qloom_scheme_parse(&rig->scheme, trial.scheme, error);
    if (status != QLOOM_OK) return status;
    return qloom_get_sizes(&rig->scheme, trial.type, &shape, trial.groups, &rig->sizes, error);
}

static rig *set_up(ql_trial trial) {
    rig *rig = ql_test_memory(sizeof *rig);
    qloom_error error;
    SUCCEED(lay_out(rig, trial, &error));
    return rig;
}

/* Runs into fresh, dirty outputs. */
static void run_on(int engine, rig *rig, qloom_op op, const output outputs[OUTPUTS]) {
    for (const output *each = outputs; each < outputs + OUTPUTS; each++)
        if (each->bytes) *each->pointer = memset(ql_test_memory(each->bytes), 0xA5, each->bytes);
    ql_test_run(engine, &rig->scheme, op, rig->type, &rig->call);
}

static void run_everywhere(rig *rig, qloom_op op, const output outputs[OUTPUTS]) {
    const void *expected[OUTPUTS];
    for (int engine = 0; engine < ql_engine_count(); engine++) {
        run_on(engine, rig, op, outputs);
        for (int i = 0; i < OUTPUTS; i++) {
            if (outputs[i].bytes == 0) continue;
            if (engine == 0) expected[i] = *outputs[i].pointer;
            ck_assert_msg(memcmp(*outputs[i].pointer, expected[i], outputs[i].bytes) == 0,
                          "%s on %s: output %d differs from the interpreter's", qloom_op_name(op),
                          ql_engine_name(engine), i);
        }
    }
}

static output floats_out(rig *rig) {
    return (output){&rig->call.out, rig->count * ql_type_size(rig->type)};
}

static output field_out(rig *rig, qloom_field field) {
    return (output){&rig->call.field[field], rig->sizes.field[field].bytes};
}

static ql_values run_to_floats(rig *rig, qloom_op op) {
    run_everywhere(rig, op, (output[OUTPUTS]){floats_out(rig)});
    return load(rig->type, rig->call.out, rig->count);
}

/* Reads back the data that the last call wrote. */
static ql_outcome read_back(rig *rig) {
    qloom_call *call = &rig->call;
    ql_outcome outcome = {
        .sizes = rig->sizes,
        .data = call->out,
        .stored_scale = call->field[QLOOM_SCALE],
        .scale = load_array(&rig->sizes.field[QLOOM_SCALE], call->field[QLOOM_SCALE]),
        .zero = load_array(&rig->sizes.field[QLOOM_ZERO], call->field[QLOOM_ZERO]),
    };
    memset(call->given, 0, sizeof call->given);
    call->in = outcome.data;
    run_everywhere(rig, QLOOM_UNPACK, (output[OUTPUTS]){{&call->out, rig->sizes.codes.bytes}});
    outcome.codes = load_array(&rig->sizes.codes, call->out);
    if (outcome.stored_scale) outcome.decoded = run_to_floats(rig, QLOOM_DEQUANTIZE);
    return outcome;
}

ql_outcome ql_try_quantize(ql_trial trial) {
    rig *rig = set_up(trial);
    output data = {&rig->call.out, rig->sizes.data.bytes};
    run_everywhere(
        rig, QLOOM_QUANTIZE,
        (output[OUTPUTS]){data, field_out(rig, QLOOM_SCALE), field_out(rig, QLOOM_ZERO)});
    return read_back(rig);
}

ql_outcome ql_try_codes(ql_trial trial) {
    rig *rig = set_up(trial);
    qloom_call *call = &rig->call;
    memset(call->given, 0, sizeof call->given);
    call->in = store(rig->sizes.codes.type, trial.x);
    run_everywhere(rig, QLOOM_PACK, (output[OUTPUTS]){{&call->out, rig->sizes.data.bytes}});
    call->field[QLOOM_SCALE] = store(rig->sizes.field[QLOOM_SCALE].type, trial.scale);
    call->field[QLOOM_ZERO] = store(rig->sizes.field[QLOOM_ZERO].type, trial.zero);
    return read_back(rig);
}

ql_values ql_try_fake_quant(ql_trial trial) {
    return run_to_floats(set_up(trial), QLOOM_FAKE_QUANT);
}

ql_gradients ql_try_gradients(ql_trial trial, ql_values grad) {
    rig *rig = set_up(trial);
    qloom_call *call = &rig->call;
    size_t blocks = trial.min.count, bytes = blocks * sizeof(float);
    call->grad = store(trial.type, grad);
    run_everywhere(rig, QLOOM_FAKE_QUANT_GRAD,
                   (output[OUTPUTS]){floats_out(rig),
                                     {(void **)&call->min_grad, bytes},
                                     {(void **)&call->max_grad, bytes}});
    return (ql_gradients){load(trial.type, call->out, rig->count),
                          load(QLOOM_F32, call->min_grad, blocks),
                          load(QLOOM_F32, call->max_grad, blocks)};
}

static void observe_on(int engine, const rig *rig, const qloom_observer *observer) {
    qloom_kernel kernel = ql_test_kernel(engine, &rig->scheme, QLOOM_CALIBRATE, rig->type);
    qloom_error error;
    SUCCEED(qloom_observe(observer, &kernel, &rig->call, NULL, &error));
}

void ql_try_observe(qloom_observer *observer, ql_values x) {
    rig *rig = set_up((ql_trial){.scheme = "observer.range", .x = x});
    size_t bytes = qloom_observer_floats(observer) * sizeof(float);
    qloom_error error;
    if (!observer->state) {
        observer->state = ql_test_memory(bytes);
        SUCCEED(qloom_observer_reset(observer, &error));
    }
    const void *before = memcpy(ql_test_memory(bytes), observer->state, bytes);
    observe_on(0, rig, observer);
    for (int engine = 1; engine < ql_engine_count(); engine++) {
        qloom_observer twin = *observer;
        twin.state = memcpy(ql_test_memory(bytes), before, bytes);
        observe_on(engine, rig, &twin);
        ck_assert_mem_eq(twin.state, observer->state, bytes);
    }
}

void ql_assert_refused(ql_trial trial, qloom_status status, const char *words) {
    rig *rig = ql_test_memory(sizeof *rig);
    qloom_error error;
    qloom_status result = lay_out(rig, trial, &error);
    if (result == QLOOM_OK) {
        output outputs[] = {floats_out(rig), field_out(rig, QLOOM_SCALE),
                            field_out(rig, QLOOM_ZERO)};
        for (int i = 0; i < OUTPUTS; i++) *outputs[i].pointer = ql_test_memory(outputs[i].bytes);
        qloom_kernel kernel = ql_test_kernel(0, &rig->scheme, QLOOM_QUANTIZE, rig->type);
        result = qloom_run(&kernel, &rig->call, NULL, &error);
    }
    ck_assert_int_eq(result, status);
    ck_assert_msg(strstr(error.message, words), "no '%s' in: %s", words, error.message);
}
