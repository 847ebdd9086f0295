/* Variants of a kernel: copies of its codelets with another tuning. */
#ifndef QL_VARIANTS_H
#define QL_VARIANTS_H

#include "abi/codelet.h"
#include "qloom_matmul.h"

/* One generated kernel. */
typedef struct ql_original {
    const qloom_scheme *scheme;
    qloom_op op;
    qloom_type type;
    const char *isa;
    const ql_codelets *codelets;
} ql_original;

/* Fills in the codelets; false if there are none on exactly that ISA. */
bool ql_find_original(ql_original *original);

/* Whether they run the same codelets on blocks of the same shape, and so tune alike. */
bool ql_run_alike(const ql_original *one, const ql_original *other);

/* False if the tuning needs codelets that were not generated, or that the ISA has no use for. */
bool ql_make_variant(const ql_original *original, const ql_tuning *tuning, ql_codelets *variant);

/* These make a kernel borrow other codelets. */
void ql_splice_kernel(qloom_kernel *kernel, const ql_codelets *codelets);
void ql_splice_matmul(qloom_matmul_kernel *kernel, const ql_codelets *codelets);

#endif
