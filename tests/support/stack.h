/* Measures the stack that a call takes. */
#ifndef QL_TEST_STACK_H
#define QL_TEST_STACK_H

#include <stddef.h>

/* The most that any call of the library may take, as qloom.h promises. */
enum { QL_STACK_LIMIT = 64 * 1024 };

/* Runs `call` on a thread of its own, and returns the bytes of stack that it touched. */
size_t ql_stack_used(void (*call)(void *), void *argument);

/* Fails the test if that is over the limit. Sanitized and unoptimized builds, whose frames are
 * larger, only run the call, and say so. */
void ql_expect_small_stack(const char *what, void (*call)(void *), void *argument);

#endif
