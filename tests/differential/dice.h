/* Choices that a fuzzer's input makes, a byte each. When it runs out, its hash seeds the rest. */
#ifndef QL_DICE_H
#define QL_DICE_H

#include "base/hash.h"
#include "measure/check/random.h"

typedef struct ql_dice {
    const uint8_t *bytes;
    size_t left;
    ql_random random;
} ql_dice;

static inline ql_dice ql_dice_of(const uint8_t *bytes, size_t size) {
    return (ql_dice){bytes, size, {ql_hash(QL_HASH_START, bytes, size)}};
}

/* From 0 to sides - 1, for at most 256 sides. */
static inline int ql_roll(ql_dice *dice, int sides) {
    if (dice->left == 0) return (int)ql_random_below(&dice->random, (size_t)sides);
    dice->left--;
    return *dice->bytes++ % sides;
}

static inline bool ql_rarely(ql_dice *dice, int odds) {
    return ql_roll(dice, odds) == odds - 1;
}

#define QL_ROLL_FOR(dice, array) ((array)[ql_roll(dice, (int)QL_COUNT_OF(array))])

#endif
