/* A parallel-for on plain threads, which neither clashes with the OpenMP runtime that torch
 * brings nor hangs in a forked child. */
#ifndef QL_PYTHON_POOL_H
#define QL_PYTHON_POOL_H

#include <stdbool.h>

#include "qloom.h"

/* Fills in a parallel-for of at most `workers` threads, the caller's among them, and returns it;
 * or NULL for one thread. While the pool serves another call, the caller works alone. */
const qloom_parallel *ql_pool_parallel(qloom_parallel *parallel, size_t workers);

/* ---- openmp.c ---- */

/* Finds the OpenMP runtime of a library that is already loaded. False if it has none. */
bool ql_adopt_openmp(const char *library);

/* The same parallel-for on that runtime's threads; on the pool's if none was adopted. */
const qloom_parallel *ql_openmp_parallel(qloom_parallel *parallel, size_t workers);

#endif
