/* WASI cannot jump. The checker would only do so for lack of memory, where system.c aborts. */
#ifndef QL_EMULATED_SETJMP_H
#define QL_EMULATED_SETJMP_H

typedef char jmp_buf[1];
#define setjmp(place) 0

#endif
