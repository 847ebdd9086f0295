/* The operations that qloom serves. */
#ifndef QG_OPERATIONS_H
#define QG_OPERATIONS_H

#include "schedule.h"

/* ---- MUL_MAT and MUL_MAT_ID on repacked weights ---- */

bool qg_is_product(const struct ggml_tensor *node);

/* Moves products that read the same activations next to each other, before memory is assigned. */
void qg_gather_products(struct ggml_cgraph *graph);

qg_planner qg_plan_products;

/* ---- GET_ROWS on a repacked embedding ---- */

bool qg_is_embedding(const struct ggml_tensor *node);

qg_planner qg_plan_lookup;

/* ---- Float arithmetic, compiled for each vector width of x86-64 ---- */

qg_planner qg_plan_attention_avx2, qg_plan_attention_avx512;
qg_planner qg_plan_rows_avx2, qg_plan_rows_avx512;

#endif
