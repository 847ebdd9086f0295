/* Each operation, as what it does to one block. */
#include "interpreter/interpreter.h"

#include "interpreter/evaluate.h"
#include "interpreter/numbers.h"

static void *output_at(const ql_job *job, const ql_point *point) {
    return (char *)job->call.out + ql_point_offset(job->geometry.rank, point, job->out_stride);
}

static bool is_inline(const ql_job *job, qloom_field field) {
    return job->format->field[field].placement == QL_INLINE;
}

static bool is_derived(const ql_evaluator *evaluator, qloom_field field) {
    return evaluator->storage->job->format->field[field].placement != QL_ABSENT &&
           evaluator->program.field[field] != QL_NO_NODE;
}

static void calibrate(ql_evaluator *evaluator, const ql_block *block) {
    const ql_job *job = evaluator->storage->job;
    for (qloom_field field = 0; (int)field < QLOOM_MAX_FIELDS; field++) {
        if (!is_derived(evaluator, field)) continue;
        double value = ql_evaluate(evaluator, evaluator->program.field[field]);
        uint64_t bits = ql_number_bits(job->format->field[field].type, value);
        if (job->op == QLOOM_QUANTIZE && is_inline(job, field))
            ql_write_inline(evaluator->storage, field, block, bits);
        if (!job->call.field[field]) continue;
        if (block->index == 0) ql_clear_field(job, field);
        ql_write_field(job, field, block->index, bits);
    }
}

static void quantize(ql_evaluator *evaluator, const ql_block *block) {
    calibrate(evaluator, block);
    ql_point point;
    QL_EACH_ELEMENT(block, &point) {
        ql_enter_element(evaluator, &point);
        int64_t code = (int64_t)ql_evaluate(evaluator, evaluator->program.code);
        ql_write_code(evaluator->storage, &point, (uint64_t)code);
    }
}

static void write_floats(ql_evaluator *evaluator, const ql_block *block, int node) {
    const ql_job *job = evaluator->storage->job;
    ql_point point;
    QL_EACH_ELEMENT(block, &point) {
        ql_enter_element(evaluator, &point);
        ql_set_item(job->type, output_at(job, &point), 0, ql_evaluate(evaluator, node));
    }
}

static void dequantize(ql_evaluator *evaluator, const ql_block *block) {
    write_floats(evaluator, block, evaluator->program.decode);
}

static void fake_quant(ql_evaluator *evaluator, const ql_block *block) {
    calibrate(evaluator, block);
    write_floats(evaluator, block, evaluator->program.fake_quant);
}

static void write_sum(ql_evaluator *evaluator, const ql_block *block, int term, float *sums) {
    if (!sums) return;
    double sum = 0;
    ql_point point;
    QL_EACH_ELEMENT(block, &point) {
        ql_enter_element(evaluator, &point);
        if (term != QL_NO_NODE) sum += ql_evaluate(evaluator, term);
    }
    ql_set_item(QLOOM_F32, sums, block->index, sum);
}

/* The sums come first, since the input's gradient may overwrite what they read. */
static void fake_quant_grad(ql_evaluator *evaluator, const ql_block *block) {
    const qloom_call *call = &evaluator->storage->job->call;
    write_sum(evaluator, block, evaluator->program.min_grad, call->min_grad);
    write_sum(evaluator, block, evaluator->program.max_grad, call->max_grad);
    write_floats(evaluator, block, evaluator->program.input_grad);
}

/* Packing moves bits and needs no formulas, nor the map or table that they would read. */

static void pack(const ql_storage *storage, const ql_region *tensor) {
    const ql_job *job = storage->job;
    ql_point point = tensor->begin;
    do {
        int64_t offset = ql_point_offset(tensor->rank, &point, job->in_stride);
        const char *code = (const char *)job->call.in + offset;
        ql_write_code(storage, &point, ql_item_bits(job->format->code_type, code, 0));
    } while (ql_next_point(tensor, &point));
}

static void unpack(const ql_storage *storage, const ql_region *tensor) {
    const ql_job *job = storage->job;
    ql_point point = tensor->begin;
    do {
        uint64_t code = ql_read_code(storage, &point);
        ql_set_item_bits(job->format->code_type, output_at(job, &point), 0, code);
    } while (ql_next_point(tensor, &point));
}

static void move_inline_field(const ql_storage *storage, qloom_field field) {
    const ql_job *job = storage->job;
    for (int64_t index = 0; index < job->geometry.blocks; index++) {
        ql_block block = ql_block_at(job, index);
        if (job->op == QLOOM_PACK)
            ql_write_inline(storage, field, &block, ql_read_field(job, field, index));
        else
            ql_write_field(job, field, index, ql_read_inline(storage, field, &block));
    }
}

static void move_bits(const ql_storage *storage) {
    const ql_job *job = storage->job;
    ql_region tensor = {.rank = job->geometry.rank};
    for (int axis = 0; axis < tensor.rank; axis++) tensor.end.on[axis] = job->geometry.extent[axis];
    (job->op == QLOOM_PACK ? pack : unpack)(storage, &tensor);
    for (qloom_field field = 0; (int)field < QLOOM_MAX_FIELDS; field++)
        if (is_inline(job, field) && job->call.field[field]) move_inline_field(storage, field);
}

static void run_formulas(const ql_storage *storage) {
    static void (*const operations[])(ql_evaluator *, const ql_block *) = {
        [QLOOM_CALIBRATE] = calibrate,
        [QLOOM_QUANTIZE] = quantize,
        [QLOOM_DEQUANTIZE] = dequantize,
        [QLOOM_FAKE_QUANT] = fake_quant,
        [QLOOM_FAKE_QUANT_GRAD] = fake_quant_grad};
    const ql_job *job = storage->job;
    ql_evaluator evaluator;
    ql_start_evaluator(&evaluator, storage);
    for (int64_t index = 0; index < ql_group_count(job); index++) {
        ql_group group = ql_group_at(job, index);
        if (job->op != QLOOM_DEQUANTIZE) ql_enter_group(&evaluator, &group);
        for (int64_t i = 0; i < group.count; i++) {
            ql_block block = ql_block_at(job, group.first + i * group.step);
            ql_enter_block(&evaluator, &block);
            operations[job->op](&evaluator, &block);
        }
    }
}

void ql_interpret(const ql_scheme *scheme, const ql_job *job) {
    if (job->geometry.elements == 0) return;
    ql_storage storage = ql_storage_of(scheme, job);
    if (job->op == QLOOM_QUANTIZE || job->op == QLOOM_PACK) ql_clear_data(&storage);
    if (job->op == QLOOM_PACK || job->op == QLOOM_UNPACK)
        move_bits(&storage);
    else
        run_formulas(&storage);
    if (job->op == QLOOM_QUANTIZE || job->op == QLOOM_PACK) ql_write_code_sums(&storage);
}
