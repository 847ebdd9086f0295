/* Each operation, as what it does to one block. */
#include "interpreter/interpreter.h"

#include <math.h>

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

static void note(const ql_job *job, qloom_finding finding) {
    if (job->call.findings) ql_report_findings(job, finding);
}

static void note_float(const ql_job *job, const void *item, qloom_finding nan,
                       qloom_finding infinity) {
    const double value = job->call.findings ? ql_item(job->type, item, 0) : 0;
    if (!isfinite(value)) note(job, isnan(value) ? nan : infinity);
}

static void note_input(const ql_job *job, const ql_block *block) {
    ql_point point;
    QL_EACH_ELEMENT(block, &point) {
        const int64_t offset = ql_point_offset(job->geometry.rank, &point, job->in_stride);
        note_float(job, (const char *)job->call.in + offset, QLOOM_READ_NAN, QLOOM_READ_INFINITY);
    }
}

static void note_parameter(const ql_evaluator *evaluator, qloom_field field, double value) {
    const ql_job *job = evaluator->storage->job;
    const qloom_type type = job->format->field[field].type;
    if (type >= QLOOM_I8 || ql_is_nested(evaluator->storage->scheme, field)) return;
    const bool is_scale = field == QLOOM_SCALE || field == QLOOM_SCALE_SCALE;
    double cap =
        field == QLOOM_SUM ? 0 : evaluator->program.cap[is_scale ? QLOOM_SCALE : QLOOM_ZERO];
    if (cap == 0 || job->given >> field & 1) cap = ql_largest(type);
    if (fabs(value) < cap) return;
    note(job, is_scale             ? QLOOM_UNFIT_SCALE
              : field == QLOOM_SUM ? QLOOM_UNFIT_SUM
                                   : QLOOM_UNFIT_ZERO);
}

static void store_fields(ql_evaluator *evaluator, const ql_block *block) {
    const ql_job *job = evaluator->storage->job;
    for (qloom_field field = 0; (int)field < QLOOM_MAX_FIELDS; field++) {
        if (!is_derived(evaluator, field)) continue;
        double value = ql_evaluate(evaluator, evaluator->program.field[field]);
        note_parameter(evaluator, field, value);
        uint64_t bits = ql_number_bits(job->format->field[field].type, value);
        if (job->op == QLOOM_QUANTIZE && is_inline(job, field))
            ql_write_inline(evaluator->storage, field, block, bits);
        if (!job->call.field[field]) continue;
        if (block->index == 0) ql_clear_field(job, field);
        ql_write_field(job, field, block->index, bits);
    }
}

static void write_codes(ql_evaluator *evaluator, const ql_block *block) {
    unsigned pending = 0;
    ql_point point;
    QL_EACH_ELEMENT(block, &point) {
        ql_enter_element(evaluator, &point);
        int64_t code = (int64_t)ql_evaluate(evaluator, evaluator->program.code);
        ql_write_code(evaluator->storage, &point, (uint64_t)code, &pending);
    }
}

static void write_floats(ql_evaluator *evaluator, const ql_block *block, int node) {
    const ql_job *job = evaluator->storage->job;
    ql_point point;
    QL_EACH_ELEMENT(block, &point) {
        ql_enter_element(evaluator, &point);
        void *item = output_at(job, &point);
        ql_set_item(job->type, item, 0, ql_evaluate(evaluator, node));
        note_float(job, item, QLOOM_WROTE_NAN, QLOOM_WROTE_INFINITY);
    }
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

/* The elements come last, since they may overwrite what the rest reads. */
static void run_block(ql_evaluator *evaluator, const ql_block *block) {
    const ql_job *job = evaluator->storage->job;
    const ql_operation *operation = &ql_operations[job->op];
    const ql_program *program = &evaluator->program;
    if (operation->in == QL_HOLDS_FLOATS && job->call.findings) note_input(job, block);
    if (ql_op_stores_fields(job->op)) store_fields(evaluator, block);
    if (operation->is_gradient) {
        write_sum(evaluator, block, program->min_grad, job->call.min_grad);
        write_sum(evaluator, block, program->max_grad, job->call.max_grad);
    }
    if (operation->out == QL_HOLDS_DATA) write_codes(evaluator, block);
    if (operation->out == QL_HOLDS_FLOATS)
        write_floats(evaluator, block,
                     operation->formula ? program->result[job->op] : program->decode);
}

/* Packing moves bits and needs no formulas, nor the map or table that they would read. */

static void pack(const ql_storage *storage, const ql_region *tensor) {
    const ql_job *job = storage->job;
    unsigned pending = 0;
    ql_point point = tensor->begin;
    do {
        int64_t offset = ql_point_offset(tensor->rank, &point, job->in_stride);
        const char *code = (const char *)job->call.in + offset;
        ql_write_code(storage, &point, ql_item_bits(job->format->code_type, code, 0), &pending);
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
    const ql_job *job = storage->job;
    ql_evaluator evaluator;
    ql_start_evaluator(&evaluator, storage);
    for (int64_t index = 0; index < ql_group_count(job); index++) {
        ql_group group = ql_group_at(job, index);
        if (ql_op_calibrates(job->op)) ql_enter_group(&evaluator, &group);
        for (int64_t i = 0; i < group.count; i++) {
            ql_block block = ql_block_at(job, group.first + i * group.step);
            ql_enter_block(&evaluator, &block);
            run_block(&evaluator, &block);
        }
    }
}

void ql_interpret(const ql_scheme *scheme, const ql_job *job) {
    if (job->geometry.elements == 0) return;
    if (job->findings) ql_report_findings(job, job->findings);
    ql_storage storage = ql_storage_of(scheme, job);
    const bool writes_data = ql_operations[job->op].out == QL_HOLDS_DATA;
    if (writes_data) ql_clear_data(&storage);
    if (ql_op_moves_codes(job->op))
        move_bits(&storage);
    else
        run_formulas(&storage);
    if (writes_data) ql_write_code_sums(&storage);
}
