/* What `qloom tune` may choose for a kernel. None of it changes a result or a layout. */
#ifndef QL_TUNING_H
#define QL_TUNING_H

/* Zero stands for the default, which is the ISA's or beside the code that reads the member. */
typedef struct ql_tuning {
    int quantize_slab, dequantize_slab; /* elements */
    int quantize_ahead;                 /* tiles between the one in hand and the one prefetched */

    int matmul_streams; /* panels that are read side by side for few tokens */
    int matmul_ahead;   /* bytes between the codes in hand and those prefetched */
    int matmul_tokens;  /* the most that a codelet takes at once */
    int matmul_cache;   /* KiB of tokens that the weights stream past */
    int matmul_spread;  /* columns of stored weights that become a panel at once */
} ql_tuning;

static inline int ql_tuned(int chosen, int fallback) {
    return chosen ? chosen : fallback;
}

#endif
