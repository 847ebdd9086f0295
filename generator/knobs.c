#include "generator/knobs.h"

#define SETS(name) .member = #name, .offset = offsetof(ql_tuning, name)

/* Stored profiles hold these values, and their checksums this order, so both may only grow. */
const ql_knob ql_knobs[QL_KNOBS] = {
    {QLOOM_QUANTIZE, "slab", {1024, 2048, 4096, 8192}, SETS(quantize_slab)},
    {QLOOM_QUANTIZE, "ahead", {1, 2, 4}, SETS(quantize_ahead), QL_ON_TENSOR},
    {QLOOM_QUANTIZE, "unroll", .values = {2, 4}},
    {QLOOM_DEQUANTIZE, "stream", .values = {32}},
    {QLOOM_DEQUANTIZE, "slab", {1024, 2048, 4096, 8192}, SETS(dequantize_slab), QL_ON_TENSOR},
    {QLOOM_MATMUL, "streams", {1, 2, 4, 8}, SETS(matmul_streams), QL_ON_REPACKED},
    {QLOOM_MATMUL, "ahead", {256, 512, 1024, 2048, 4096}, SETS(matmul_ahead), QL_ON_REPACKED},
    {QLOOM_MATMUL, "tokens", {2, 4}, SETS(matmul_tokens)},
    {QLOOM_MATMUL, "cache", {96, 192, 384, 768}, SETS(matmul_cache)},
    {QLOOM_MATMUL, "spread", {256, 512, 1024, 2048}, SETS(matmul_spread), QL_ON_STORED},
};
