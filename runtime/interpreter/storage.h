/* Where the bits of every code and field live. Values come and go as bits, sign-extended if their
 * type is signed. Writing only sets bits, so clear first. */
#ifndef QL_INTERPRETER_STORAGE_H
#define QL_INTERPRETER_STORAGE_H

#include "interpreter/block.h"
#include "scheme/scheme.h"

/* A job's data: its input for dequantize and unpack, its output for quantize and pack. */
typedef struct ql_storage {
    const ql_scheme *scheme;
    const ql_job *job;
    uint8_t *data;
    const int64_t *stride;
} ql_storage;

ql_storage ql_storage_of(const ql_scheme *scheme, const ql_job *job);

void ql_clear_data(const ql_storage *storage);

uint64_t ql_read_code(const ql_storage *storage, const ql_point *point);
/* A grid's codes come in order, and wait in `pending` until they make an entry. */
void ql_write_code(const ql_storage *storage, const ql_point *point, uint64_t bits,
                   unsigned *pending);

/* Once every code is written: the sums that records keep of them, if any. */
void ql_write_code_sums(const ql_storage *storage);

/* A field inside the data. */
uint64_t ql_read_inline(const ql_storage *storage, qloom_field field, const ql_block *block);
void ql_write_inline(const ql_storage *storage, qloom_field field, const ql_block *block,
                     uint64_t bits);

/* A field in the call's own array for it, packed or not. */
void ql_clear_field(const ql_job *job, qloom_field field);
uint64_t ql_read_field(const ql_job *job, qloom_field field, int64_t block);
void ql_write_field(const ql_job *job, qloom_field field, int64_t block, uint64_t bits);

#endif
