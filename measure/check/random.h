/* A small seeded generator (SplitMix64) that gives the same numbers everywhere. */
#ifndef QL_CHECK_RANDOM_H
#define QL_CHECK_RANDOM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct ql_random {
    uint64_t state;
} ql_random;

static inline uint64_t ql_random_bits(ql_random *random) {
    uint64_t z = random->state += UINT64_C(0x9E3779B97F4A7C15);
    z = (z ^ z >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
    z = (z ^ z >> 27) * UINT64_C(0x94D049BB133111EB);
    return z ^ z >> 31;
}

/* An unrelated sequence for each label, so that leaving one job out does not change the others. */
static inline ql_random ql_random_fork(ql_random parent, uint64_t label) {
    ql_random child = {ql_random_bits(&parent) ^ label};
    return (ql_random){ql_random_bits(&child)};
}

/* From 0 to limit - 1, for a limit of at most 2^32. */
static inline size_t ql_random_below(ql_random *random, size_t limit) {
    return (size_t)((ql_random_bits(random) >> 32) * limit >> 32);
}

/* Both ends included. */
static inline int ql_random_between(ql_random *random, int least, int greatest) {
    return least + (int)ql_random_below(random, (size_t)greatest - (size_t)least + 1);
}

static inline bool ql_one_in(ql_random *random, size_t odds) {
    return ql_random_below(random, odds) == 0;
}

/* In [0, 1). */
static inline double ql_random_unit(ql_random *random) {
    return (double)(ql_random_bits(random) >> 11) * 0x1p-53;
}

static inline void ql_shuffle(ql_random *random, size_t *order, size_t count) {
    for (size_t i = 0; i < count; i++) {
        size_t other = ql_random_below(random, i + 1);
        order[i] = other == i ? i : order[other];
        order[other] = i;
    }
}

#define QL_COUNT_OF(array) (sizeof(array) / sizeof *(array))
#define QL_PICK(random, array) ((array)[ql_random_below(random, QL_COUNT_OF(array))])

#endif
