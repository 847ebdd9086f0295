/* qloom repack: writes a file's quantized matrices in the layout that one ISA's matmul reads. */
#include <stdlib.h>
#include <string.h>

#include "api/matmul/matmul.h"
#include "base/cpu.h"
#include "cli/cli.h"
#include "generator/disk.h"
#include "generator/on_demand.h"
#include "models/containers/span.h"
#include "models/folder_write.h"
#include "models/memory.h"
#include "models/message.h"
#include "models/model.h"

typedef struct repacked_matrix {
    const ql_weight *source;
    const ql_tensor *repacked;
    qloom_matmul_kernel kernel;
    int64_t n, k;
} repacked_matrix;

typedef struct repacking {
    const char *isa;
    qloom_parallel parallel;
    ql_model input;
    ql_tensor_file output;
    repacked_matrix *matrices; /* one for each tensor of the output */
    json_t *table;
    qloom_error error;
} repacking;

/* Blocks must run along K, which decides whether the stored matrix is [N, K] or [K, N]. */
static bool orient(repacked_matrix *m, bool *transposed, qloom_error *why_not) {
    const qloom_shape *shape = &m->source->shape;
    if (shape->rank != 2) return QL_FAILED(why_not, "it is not a matrix");
    const qloom_scheme *scheme = &m->source->scheme->scheme;
    *transposed = ql_check_weight_format(&ql_scheme_of(scheme)->format, false, NULL) != QLOOM_OK;
    m->n = shape->extent[*transposed];
    m->k = shape->extent[!*transposed];
    const qloom_matmul_options options = {
        .size = sizeof options, .isa = QL_INTERPRETER, .repacked = true, .transposed = *transposed};
    return qloom_matmul_lookup(&m->kernel, scheme, &options, why_not) == QLOOM_OK;
}

static bool plan_matrix(repacking *self, const ql_weight *source) {
    repacked_matrix m = {.source = source};
    bool transposed = false;
    qloom_error why_not;
    if (!orient(&m, &transposed, &why_not)) {
        ql_warn("leaving out '%s': %s", ql_printable(source->name).text, why_not.message);
        return true;
    }
    if (!ql_repack_as(&m.kernel, &source->scheme->scheme, self->isa, &self->error)) return false;

    const int64_t bytes = (int64_t)qloom_repacked_size(&m.kernel, m.n, m.k);
    const qloom_shape shape = {1, {ql_ceil_div(bytes, QL_CACHE_LINE) * QL_CACHE_LINE}};
    const size_t index = self->output.count;
    m.repacked =
        ql_file_add(&self->output, source->name, ql_dtype_of(QLOOM_U8), &shape, &self->error);
    if (!m.repacked) return false;
    self->matrices = ql_grow(self->matrices, index, sizeof m);
    self->matrices[index] = m;
    json_object_set_new(self->table, source->name,
                        json_pack("{s:I, s:I, s:b, s:s}", "n", (json_int_t)m.n, "k",
                                  (json_int_t)m.k, "transposed", transposed, "scheme",
                                  source->scheme->text));
    return true;
}

static bool plan(repacking *self, const char *path) {
    if (!ql_model_open(&self->input, path, &self->error)) return false;
    if (ql_is_part_of(&self->input, self->output.path))
        return QL_FILE_FAULT(&self->error, path, "is the output too; choose another");
    for (size_t i = 0; i < self->input.count; i++)
        if (self->input.weights[i].scheme && !plan_matrix(self, &self->input.weights[i]))
            return false;
    if (self->output.count == 0)
        return QL_FILE_FAULT(&self->error, path,
                             "has no quantized matrix to repack; run `qloom quantize` first");

    char *table = ql_need(json_dumps(self->table, JSON_COMPACT));
    json_object_set_new(self->output.metadata, "qloom.repacked", json_string(table));
    json_object_set_new(self->output.metadata, "qloom.isa", json_string(self->isa));
    free(table);
    self->output.starts_at_cache_line = true;
    return ql_file_create(&self->output, &self->error);
}

static bool repack_matrix(repacking *self, const repacked_matrix *m) {
    const ql_tensor *const *stored = m->source->part;
    void *parts[QL_PARTS] = {0};
    bool ok = true;
    for (int part = 0; ok && part < QL_PARTS; part++) {
        if (!stored[part]) continue;
        parts[part] = ql_allocate((size_t)stored[part]->bytes);
        const ql_tensor_span whole = {.tensor = stored[part], .bytes = stored[part]->bytes};
        ok = ql_read_span(&whole, parts[part], &self->parallel, &self->error);
    }
    qloom_weights w = {.size = sizeof w, .n = m->n, .k = m->k, .data = parts[QL_DATA]};
    w.data_size = (size_t)stored[QL_DATA]->bytes;
    memcpy(w.field, parts, sizeof w.field);

    const ql_tensor_span whole = {.tensor = m->repacked, .bytes = m->repacked->bytes};
    void *repacked = ql_need(calloc(1, (size_t)whole.bytes));
    ok = ok &&
         qloom_repack(&m->kernel, &w, 0, m->n, repacked, (size_t)whole.bytes, &self->error) ==
             QLOOM_OK &&
         ql_write_span(&whole, repacked, &self->parallel, &self->error);
    free(repacked);
    for (int part = 0; part < QL_PARTS; part++) free(parts[part]);
    return ok;
}

static bool repack_file(repacking *self, const char *path) {
    if (!plan(self, path)) return false;
    for (size_t i = 0; i < self->output.count; i++)
        if (!repack_matrix(self, &self->matrices[i])) return false;
    if (!ql_file_commit(&self->output, &self->error)) return false;
    fprintf(stderr, "wrote %s: %zu of %zu tensors, for %s\n", ql_printable(self->output.path).text,
            self->output.count, self->input.count, self->isa);
    return true;
}

static int run(const ql_arguments *arguments) {
    const char *path = ql_value(arguments, "output", "");
    const char *name = ql_value(arguments, "isa", "native");
    const ql_isa *isa = ql_find_isa(name);
    if (!*path || strcmp(path, "-") == 0)
        return ql_bad_usage(arguments, "name the output with -o FILE");
    if (!isa) return ql_bad_usage(arguments, "unknown ISA '%s'; `qloom list` names them", name);

    repacking self = {.isa = isa->name, .parallel = ql_openmp(0), .table = json_object()};
    ql_file_start(&self.output, path);
    int status = QL_EXIT_OK;
    if (self.output.container != QL_SAFETENSORS)
        status = ql_bad_usage(arguments, "the output must be a .safetensors file");
    else if (!repack_file(&self, arguments->operands[0]))
        status = ql_complain("%s", self.error.message);
    ql_file_close(&self.output);
    ql_model_close(&self.input);
    json_decref(self.table);
    free(self.matrices);
    return status;
}

static const ql_command_option options[] = {
    {"output", 'o', "FILE", "the .safetensors to write"},
    {"isa", 0, "ISA", "the instruction set that will multiply, on any CPU (default: native)"},
    {0},
};

const ql_command ql_repack_command = {
    .name = "repack",
    .synopsis = "IN -o OUT [--isa ISA]",
    .summary = "lay quantized matrices out for a target's matmul",
    .description = "Writes each quantized matrix as qloom_repack would on the target, so that a\n"
                   "device can map the file. Other tensors are left out. It needs a compiler.\n\n"
                   "  qloom repack model-4bit.safetensors --isa neon-dotprod -o arm.safetensors\n",
    .options = options,
    .min_operands = 1,
    .max_operands = 1,
    .run = run,
};
