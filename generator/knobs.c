#include "generator/knobs.h"

#include <string.h>

#define KNOB(op, name) #name, #op "_" #name, offsetof(ql_tuning, op##_##name)

enum { TENSORS = 1 << QL_IN_CACHE | 1 << QL_IN_MEMORY };

/* Stored profiles hold these values, so none may be taken away. */
const ql_knob ql_knobs[] = {
    {KNOB(quantize, slab), QLOOM_QUANTIZE, TENSORS, {1024, 2048, 4096, 8192}, false},
    {KNOB(quantize, ahead), QLOOM_QUANTIZE, 1 << QL_IN_MEMORY, {1, 2, 4}, false},
    {KNOB(quantize, unroll), QLOOM_QUANTIZE, 1 << QL_IN_CACHE, {2, 4}, true},
    {KNOB(dequantize, stream), QLOOM_DEQUANTIZE, 1 << QL_IN_MEMORY, {32}, true},
    {KNOB(dequantize, slab), QLOOM_DEQUANTIZE, TENSORS, {1024, 2048, 4096, 8192}, false},
    {KNOB(matmul, streams), QLOOM_MATMUL, 1 << QL_ONE_TOKEN, {1, 2, 4, 8}, false},
    {KNOB(matmul, ahead), QLOOM_MATMUL, 1 << QL_ONE_TOKEN, {256, 512, 1024, 2048, 4096}, false},
    {KNOB(matmul, tokens), QLOOM_MATMUL, 1 << QL_MANY_TOKENS, {2, 4}, false},
    {KNOB(matmul, cache), QLOOM_MATMUL, 1 << QL_MANY_TOKENS, {96, 192, 384, 768}, false},
    {KNOB(matmul, spread), QLOOM_MATMUL, 1 << QL_NOT_REPACKED, {256, 512, 1024, 2048}, false},
    {0},
};

const char *ql_case_name(ql_case which) {
    static const char *const names[QL_CASES] = {"in cache", "in memory", "for one token",
                                                "for many tokens", "not repacked"};
    return names[which];
}

int ql_knob_value(const ql_tuning *tuning, const ql_knob *knob) {
    int value = 0;
    memcpy(&value, (const char *)tuning + knob->offset, sizeof value);
    return value;
}

void ql_turn_knob(ql_tuning *tuning, const ql_knob *knob, int value) {
    memcpy((char *)tuning + knob->offset, &value, sizeof value);
}
