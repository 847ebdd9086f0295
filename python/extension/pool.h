/* A parallel-for on plain threads, which neither clashes with the OpenMP runtime that torch
 * brings nor hangs in a forked child. */
#ifndef QL_PYTHON_POOL_H
#define QL_PYTHON_POOL_H

#include "qloom.h"

/* Fills in a parallel-for of at most `workers` threads, the caller's among them, and returns it;
 * or NULL for one thread. While the pool serves another call, the caller works alone. */
const qloom_parallel *ql_pool_parallel(qloom_parallel *parallel, size_t workers);

#endif
