/* FNV-1a: tells cache entries apart and notices damage. It is no defence against forgery, which is
 * what the cache's permissions are for. */
#ifndef QL_HASH_H
#define QL_HASH_H

#include <stdint.h>
#include <string.h>

#define QL_HASH_START UINT64_C(0xcbf29ce484222325)

static inline uint64_t ql_hash(uint64_t hash, const void *data, size_t size) {
    const unsigned char *bytes = data;
    for (size_t i = 0; i < size; i++) hash = (hash ^ bytes[i]) * UINT64_C(0x100000001b3);
    return hash;
}

/* With the terminator, so that "ab", "c" differs from "a", "bc". */
static inline uint64_t ql_hash_text(uint64_t hash, const char *text) {
    return ql_hash(hash, text, strlen(text) + 1);
}

#endif
