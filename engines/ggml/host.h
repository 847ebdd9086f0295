/* The ggml that this library finds itself loaded beside. */
#ifndef QG_HOST_H
#define QG_HOST_H

#include "ggml-backend-impl.h"
#include "ggml-impl.h"

/* Every function of ggml that is called. They are weak, so that the library also loads into a
 * program with another ggml or none, as it does when a shell exports LD_PRELOAD. */
#define QG_EACH_IMPORT(X)                                                                          \
    X(ggml_abort)                                                                                  \
    X(ggml_are_same_shape)                                                                         \
    X(ggml_backend_buffer_init)                                                                    \
    X(ggml_backend_dev_by_type)                                                                    \
    X(ggml_backend_load_all)                                                                       \
    X(ggml_backend_reg_count)                                                                      \
    X(ggml_blck_size)                                                                              \
    X(ggml_commit)                                                                                 \
    X(ggml_is_contiguous)                                                                          \
    X(ggml_is_empty)                                                                               \
    X(ggml_nbytes)                                                                                 \
    X(ggml_nrows)                                                                                  \
    X(ggml_op_name)                                                                                \
    X(ggml_tensor_overhead)                                                                        \
    X(ggml_type_name)                                                                              \
    X(ggml_type_size)                                                                              \
    X(ggml_version)

#define QG_WEAK(name) extern __typeof__(name)(name) __attribute__((weak));
QG_EACH_IMPORT(QG_WEAK)

/* ggml's CPU device. NULL if the program has no ggml, or, with a message, has another one. */
ggml_backend_dev_t qg_find_cpu(void);

/* One line on stderr. ggml's log will not do, since most tools mute it. */
void qg_say(const char *format, ...) __attribute__((format(printf, 1, 2)));

bool qg_is_verbose(void);

static inline int64_t qg_ceil_div(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

static inline size_t qg_whole_lines(size_t bytes) {
    return GGML_PAD(bytes, 64);
}

#endif
