/* qloom's kernels for ggml's types. Each is found at first use, and is NULL if there is none. */
#ifndef QG_TYPES_H
#define QG_TYPES_H

#include "host.h"
#include "qloom_matmul.h"

/* Products are cut at multiples of this many rows of the weights. */
enum { QG_GRANULE = 32 };

typedef struct qg_matmul {
    qloom_matmul_kernel kernel; /* for repacked weights */
    qloom_matmul_info info;
} qg_matmul;

const qg_matmul *qg_matmul_of(enum ggml_type type);
const qloom_kernel *qg_dequantizer_of(enum ggml_type type);

/* For a type that has either. */
const qloom_scheme *qg_scheme_of(enum ggml_type type);

#endif
