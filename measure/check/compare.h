/* Compares what a kernel left in a trial's buffers with what the interpreter did. */
#ifndef QL_CHECK_COMPARE_H
#define QL_CHECK_COMPARE_H

#include "measure/check/trial.h"

/* Bit for bit, except that all NaNs are alike and gradient sums may round differently. On a
 * difference, says where it is and gives both values. */
qloom_status ql_compare_trial(const ql_trial *trial, ql_pool *pool, qloom_error *difference);

typedef struct ql_index_text {
    char text[QLOOM_MAX_RANK * 24];
} ql_index_text;

/* Such as "[3, 67]". */
ql_index_text ql_index_text_of(int rank, const int64_t *index);

#endif
