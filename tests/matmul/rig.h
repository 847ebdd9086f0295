/* One small product with all its buffers, for a test to adjust and run. Tests run in processes of
 * their own, so nothing is freed. */
#ifndef QL_TEST_MATMUL_RIG_H
#define QL_TEST_MATMUL_RIG_H

#include "measure/check/guard.h"
#include "qloom_matmul.h"

typedef struct ql_rig {
    int engine;
    qloom_scheme scheme, activations;
    qloom_matmul_options options;
    qloom_matmul_kernel kernel;
    qloom_weights w;
    qloom_activations a;
    qloom_matmul_call call;
    float *floats, *c; /* A, all ones at first, and C, all QL_UNTOUCHED */
    ql_pool pool;
} ql_rig;

enum { QL_UNTOUCHED = -77 };

/* Every buffer ends at a guard page. The weights are all zero. */
void ql_rig_open(ql_rig *rig, int engine, const char *scheme, int64_t m, int64_t n, int64_t k);

/* Quantizes [N, K] floats into the weights. `scales`, one for each block, may be NULL. */
void ql_rig_quantize(ql_rig *rig, const float *floats, const float *scales);

/* Looks the kernel up again, for the rig's options and these activations, which may be NULL. */
void ql_rig_look_up(ql_rig *rig, const char *activations);

/* Replaces the stored weights, and the kernel. */
void ql_rig_repack(ql_rig *rig);

/* Replaces call.a with call.prepared. */
void ql_rig_prepare(ql_rig *rig);

float *ql_rig_floats(ql_rig *rig, int64_t count, float value);

#endif
