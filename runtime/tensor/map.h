/* block=map, whose groups lie scattered along an axis. One pass sorts that axis by group, the next
 * works through the grid of blocks and leaves a table of their coefficients, and the last sweeps
 * the elements in their own order, with that table in place of the slots. */
#ifndef QL_MAP_H
#define QL_MAP_H

#include "tensor/worker.h"

/* At the start of the scratch. */
typedef struct ql_map_scratch {
    int32_t *members; /* the axis's indexes, by group and then in order */
    int32_t *starts;  /* of each group among those, and then their end */
    char *rest;       /* aligned */
} ql_map_scratch;

QL_INTERNAL ql_map_scratch ql_map_scratch_of(const ql_job *job);

/* The bytes before `rest`, at most. */
QL_INTERNAL size_t ql_sorted_map_size(const ql_job *job);
QL_INTERNAL size_t ql_coef_table_size(const ql_codelets *codelets, const ql_job *job);

QL_INTERNAL void ql_sort_map(const ql_job *job);

/* These take a slab of the grid. */
QL_INTERNAL void ql_count_members(const ql_worker *worker, char *slot);
QL_INTERNAL void ql_reduce_groups(ql_worker *worker, const ql_sweep *sweep);
QL_INTERNAL void ql_store_coefs(const ql_worker *worker);

/* These are for the sweep. `at` is the tile's place in the tensor. */
QL_INTERNAL void ql_use_coef_table(ql_worker *worker);
QL_INTERNAL void ql_transform_mapped(ql_worker *worker, ql_tile tile, ql_items size,
                                     const int64_t *at);

#endif
