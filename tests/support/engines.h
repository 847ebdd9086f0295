/* The engines that a test can run on: the interpreter, then each ISA that this machine runs, or in
 * one of ./dev's turns the best and one other. Loop over them with tcase_add_loop_test. */
#ifndef QL_TEST_ENGINES_H
#define QL_TEST_ENGINES_H

#include "qloom.h"

int ql_engine_count(void);
const char *ql_engine_name(int engine);

/* Fails the test unless the text parses. Its recipe need not suit its decoding. */
void ql_test_parse(qloom_scheme *scheme, const char *text);

/* Compiles the schemes for every engine, in one pack each, for the types whose bits are set. Call
 * it from an unchecked fixture to spare each test a run of the compiler. */
void ql_test_compile(const char *const *texts, size_t count, unsigned types);

/* The kernel of exactly that engine, compiled now if need be. It borrows the scheme. */
qloom_kernel ql_test_kernel(int engine, const qloom_scheme *scheme, qloom_op op, qloom_type type);

/* Fails the test unless the call succeeds. */
void ql_test_run(int engine, const qloom_scheme *scheme, qloom_op op, qloom_type type,
                 const qloom_call *call);

/* Puts this thread in the mode that many engines run in. */
static inline void ql_test_flush_to_zero(void) {
#if defined(__x86_64__)
    __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);
#elif defined(__aarch64__)
    __asm__ volatile("msr fpcr, %0" : : "r"((uint64_t)1 << 24));
#endif
}

#endif
