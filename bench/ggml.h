/* The little of ggml's interface that the benchmarks need, and that its forks share. */
#ifndef QL_BENCH_GGML_H
#define QL_BENCH_GGML_H

#include "bench.h"

typedef void ql_ggml_row(const void *in, void *out, int64_t elements);

typedef struct ql_ggml_arena {
    size_t size;
    void *memory;
    bool no_alloc;
} ql_ggml_arena;

/* Contexts, tensors, graphs, buffers and back ends are all opaque, as forks lay them out
 * differently. The last argument of quantize_chunk is ik_llama.cpp's; others ignore it. */
#define QL_GGML_FUNCTIONS(X)                                                                       \
    X(void *, init, ql_ggml_arena)                                                                 \
    X(void, free, void *)                                                                          \
    X(int, cpu_has_avx2, void)                                                                     \
    X(const char *, type_name, int)                                                                \
    X(int64_t, blck_size, int)                                                                     \
    X(size_t, row_size, int, int64_t)                                                              \
    X(size_t, quantize_chunk, int, const float *, void *, int64_t, int64_t, int64_t, void *,       \
      void *)                                                                                      \
    X(void, quantize_init, int)                                                                    \
    X(void *, new_tensor_2d, void *, int, int64_t, int64_t)                                        \
    X(void *, mul_mat, void *, void *, void *)                                                     \
    X(void *, get_data, void *)                                                                    \
    X(void *, new_graph, void *)                                                                   \
    X(void, build_forward_expand, void *, void *)                                                  \
    X(void *, backend_cpu_init, void)                                                              \
    X(void, backend_cpu_set_n_threads, void *, int)                                                \
    X(void *, backend_cpu_buffer_type, void)                                                       \
    X(void *, backend_alloc_ctx_tensors_from_buft, void *, void *)                                 \
    X(void, backend_tensor_set, void *, const void *, size_t, size_t)                              \
    X(int, backend_graph_compute, void *, void *)                                                  \
    X(bool, backend_supports_op, void *, void *)                                                   \
    X(void, backend_buffer_free, void *)

typedef struct ql_ggml {
    void *library, *backend;
    void *repack_buffer_type; /* NULL in forks that have row-interleaved types instead */
    void *tile_buffer_type;   /* NULL without AMX */
#define QL_MEMBER(result, name, ...) result (*name)(__VA_ARGS__);
    QL_GGML_FUNCTIONS(QL_MEMBER)
#undef QL_MEMBER
} ql_ggml;

enum { QL_GGML_BUILDS = 2 };

/* The compilers that bench/peers builds with. */
extern const char *const ql_ggml_compilers[QL_GGML_BUILDS];

/* Loads a library as ql_open_library does. Refuses one that leaves this CPU's AVX2 unused. */
ql_ggml ql_ggml_open(const char *directory, const char *file);

/* Loads the default native build of one of ql_ggml_compilers. */
ql_ggml ql_ggml_open_pinned(const char *peers, const char *compiler);

/* The number of a type such as "q4_0" or "q4_0_r8"; -1 if the library has none of that name. */
int ql_ggml_type(const ql_ggml *ggml, const char *name);

/* The function named by `prefix`, a type in lower case and `suffix`; or NULL. */
ql_ggml_row *ql_ggml_row_function(void *library, const char *prefix, const char *type,
                                  const char *suffix);

#endif
