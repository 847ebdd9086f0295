/* qloom computes in IEEE 754's default mode, whatever its caller's: rounding to nearest, subnormals
 * kept, no traps. Each public function that computes, and each task that it hands to another
 * thread, starts with QL_DEFAULT_FLOAT_MODE(). */
#ifndef QL_FLOAT_MODE_H
#define QL_FLOAT_MODE_H

#include <stdint.h>

/* The CPU's control bits, arranged so that the default mode is 0. */
typedef uint32_t ql_float_mode;

static inline ql_float_mode ql_get_float_mode(void) {
    uintptr_t bits = 0;
#if defined(__SSE__)
    uint32_t sse = 0;
    uint16_t x87 = 0; /* where the C library looks to round printf and strtod */
    __asm__ volatile("stmxcsr %0\n\tfnstcw %1" : "=m"(sse), "=m"(x87));
    bits = ((sse & 0xFFC0) ^ 0x1F80) | (x87 & 0x0C00U) << 16;
#elif defined(__aarch64__)
    __asm__ volatile("mrs %0, fpcr" : "=r"(bits));
#elif defined(__ARM_FP)
    __asm__ volatile("vmrs %0, fpscr" : "=r"(bits));
    bits &= 0x07C89F00;
#elif defined(__riscv_flen)
    __asm__ volatile("frrm %0" : "=r"(bits));
#endif
    return (ql_float_mode)bits;
}

static inline void ql_set_float_mode(ql_float_mode mode) {
#if defined(__SSE__)
    uint32_t sse = 0;
    uint16_t x87 = 0;
    __asm__ volatile("stmxcsr %0\n\tfnstcw %1" : "=m"(sse), "=m"(x87));
    sse = (sse & ~0xFFC0U) | ((mode & 0xFFC0) ^ 0x1F80);
    x87 = (uint16_t)((x87 & ~0x0C00U) | mode >> 16);
    __asm__ volatile("ldmxcsr %0\n\tfldcw %1" : : "m"(sse), "m"(x87) : "memory");
#elif defined(__aarch64__)
    __asm__ volatile("msr fpcr, %0" : : "r"((uintptr_t)mode) : "memory");
#elif defined(__ARM_FP)
    __asm__ volatile("vmsr fpscr, %0" : : "r"(mode) : "memory");
#elif defined(__riscv_flen)
    __asm__ volatile("fsrm %0" : : "r"((uintptr_t)mode) : "memory");
#else
    (void)mode;
#endif
}

static inline ql_float_mode ql_enter_float_mode(void) {
    const ql_float_mode callers = ql_get_float_mode();
    if (callers) ql_set_float_mode(0);
    return callers;
}

static inline void ql_leave_float_mode(const ql_float_mode *callers) {
    if (*callers) ql_set_float_mode(*callers);
}

/* From here until the enclosing block is left, by any way. */
#define QL_DEFAULT_FLOAT_MODE()                                                                    \
    __attribute__((cleanup(ql_leave_float_mode), unused)) const ql_float_mode ql_callers_mode =    \
        ql_enter_float_mode()

#endif
