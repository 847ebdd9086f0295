/* GET_ROWS on a repacked token embedding. A loader keeps a tied embedding once only if the same
 * buffer type serves both this and the output's product. */
#include "operations.h"
#include "weights.h"

typedef struct lookup {
    qg_step step;
    struct ggml_tensor *node;
    const qg_matmul *matmul;
    qloom_weights table;
} lookup;

static bool is_lookup(const struct ggml_tensor *node) {
    if (node->op != GGML_OP_GET_ROWS) return false;
    const struct ggml_tensor *table = node->src[0], *tokens = node->src[1];
    return qg_is_repacked(table) && table->ne[2] * table->ne[3] == 1 &&
           ggml_is_contiguous(tokens) && node->type == GGML_TYPE_F32 && qg_can_repack(table);
}

/* Other tables are never tied, and some are far too large to load. */
bool qg_is_embedding(const struct ggml_tensor *node) {
    const struct ggml_tensor *table = node->src[0];
    return is_lookup(node) && strcmp(table->name, "token_embd.weight") == 0 &&
           !qloom_unpack_repacked(&qg_matmul_of(table->type)->kernel, NULL, NULL, NULL, NULL);
}

static void run_lookup(qg_worker *worker) {
    const lookup *self = (const lookup *)worker->step;
    const int32_t *tokens = self->node->src[1]->data;
    float *rows = self->node->data;
    qloom_error error;
    while (qg_claim(worker, self->node->ne[1], 1))
        if (qloom_gather_repacked_rows(&self->matmul->kernel, &self->table, tokens + worker->begin,
                                       worker->end - worker->begin,
                                       rows + worker->begin * self->table.k, 0, &error))
            qg_fail(worker, error.message);
}

int qg_plan_lookup(qg_schedule *schedule, struct ggml_tensor *const *nodes, int count) {
    (void)count;
    if (!is_lookup(nodes[0])) return 0;
    const struct ggml_tensor *table = nodes[0]->src[0];
    const lookup self = {
        {.run = run_lookup}, nodes[0], qg_matmul_of(table->type), qg_first_matrix(table)};
    qg_add_step(schedule, &self.step, sizeof self);
    return 1;
}
