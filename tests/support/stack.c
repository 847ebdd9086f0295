#include "stack.h"

#include <check.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifndef __has_feature
#define __has_feature(name) 0
#endif
#if !defined(__OPTIMIZE__) || defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__) ||     \
    __has_feature(address_sanitizer) || __has_feature(thread_sanitizer) ||                         \
    __has_feature(undefined_behavior_sanitizer)
enum { HAS_TRUE_FRAMES = 0 };
#else
enum { HAS_TRUE_FRAMES = 1 };
#endif

enum { STACK_BYTES = 2 << 20, STACK_ALIGNMENT = 1 << 16, PAINT = 0xC5 };

typedef struct measured_call {
    void (*call)(void *);
    void *argument;
    uintptr_t top;
} measured_call;

static void *run_measured(void *argument) {
    measured_call *measured = argument;
    measured->top = (uintptr_t)__builtin_frame_address(0);
    measured->call(measured->argument);
    return NULL;
}

size_t ql_stack_used(void (*call)(void *), void *argument) {
    unsigned char *stack = aligned_alloc(STACK_ALIGNMENT, STACK_BYTES);
    ck_assert_ptr_nonnull(stack);
    memset(stack, PAINT, STACK_BYTES);
    measured_call measured = {call, argument, 0};
    pthread_attr_t attributes;
    pthread_t thread;
    ck_assert(pthread_attr_init(&attributes) == 0 &&
              pthread_attr_setstack(&attributes, stack, STACK_BYTES) == 0 &&
              pthread_create(&thread, &attributes, run_measured, &measured) == 0 &&
              pthread_join(thread, NULL) == 0);
    pthread_attr_destroy(&attributes);

    size_t untouched = 0;
    while (HAS_TRUE_FRAMES && stack[untouched] == PAINT) untouched++;
    const size_t used = measured.top - (uintptr_t)(stack + untouched);
    free(stack);
    return used;
}

void ql_expect_small_stack(const char *what, void (*call)(void *), void *argument) {
    static int has_said;
    const size_t used = ql_stack_used(call, argument);
    if (getenv("QLOOM_TEST_STACKS")) fprintf(stderr, "%6zu bytes: %.150s\n", used, what);
    if (HAS_TRUE_FRAMES)
        ck_assert_msg(used <= QL_STACK_LIMIT, "%zu bytes of stack: %.300s", used, what);
    else if (!has_said++)
        fputs("SKIPPED: this build's stack is NOT measured; use an optimized one\n", stderr);
}
