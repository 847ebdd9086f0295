/* qloom: generated quantization kernels.
 *
 * Parse a scheme, look up a kernel once, and run it on as many tensors as you like. The library
 * never allocates, starts threads, prints or aborts, and every function is thread-safe. Results
 * do not depend on a thread's floating-point mode, and a call needs at most 64 KB of stack.
 *
 * Later releases only add: functions, values at the end of an enumeration, and members at the end
 * of a struct that starts with `size`. Zero such a struct first, as an initializer does. */
#ifndef QLOOM_H
#define QLOOM_H

#include <stddef.h>
#include <stdint.h>

#define QLOOM_VERSION_MAJOR 0
#define QLOOM_VERSION_MINOR 1

#ifndef QLOOM_API
#if defined(_WIN32) && defined(QLOOM_BUILDING)
#define QLOOM_API __declspec(dllexport)
#elif defined(__GNUC__) && !defined(_WIN32)
#define QLOOM_API __attribute__((visibility("default")))
#else
#define QLOOM_API
#endif
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Errors ---- */

typedef enum qloom_status {
    QLOOM_OK,
    QLOOM_BAD_SCHEME,   /* the text does not parse, or its keys mean nothing together */
    QLOOM_BAD_SHAPE,    /* the scheme does not fit the tensor */
    QLOOM_BAD_ARGUMENT, /* a missing buffer, short scratch, a parameter out of range */
    QLOOM_NO_KERNEL,    /* nothing generated matches, and the interpreter was forbidden */
    QLOOM_BAD_PACK,     /* a kernel pack could not be loaded */
    QLOOM_WRONG_RESULT, /* the self-test failed */
    QLOOM_BAD_FILE      /* see qloom_file.h: it is missing, damaged or of an unknown kind */
} qloom_status;

/* Filled in when a function fails. Wherever one is taken, NULL will do. */
typedef struct qloom_error {
    char message[512];
} qloom_error;

/* The version of the library that is running, as "MAJOR.MINOR.PATCH". */
QLOOM_API const char *qloom_version(void);

/* ---- Types, operations and parameters ---- */

/* Tensors are F32, F16 or BF16. The other types hold codes and parameters. */
typedef enum qloom_type {
    QLOOM_F32,
    QLOOM_F16,
    QLOOM_BF16,
    QLOOM_F64,
    QLOOM_E4M3,
    QLOOM_E8M0,
    QLOOM_I8,
    QLOOM_U8,
    QLOOM_I16,
    QLOOM_U16,
    QLOOM_I32,
    QLOOM_I64
} qloom_type;

typedef enum qloom_op {
    QLOOM_CALIBRATE,       /* in: floats.                  Writes the fields. */
    QLOOM_QUANTIZE,        /* in: floats, out: data.       Writes the fields. */
    QLOOM_DEQUANTIZE,      /* in: data,   out: floats.     Reads the fields that are not inline. */
    QLOOM_PACK,            /* in: codes,  out: data.       Reads the inline fields. */
    QLOOM_UNPACK,          /* in: data,   out: codes.      Writes the inline fields. */
    QLOOM_FAKE_QUANT,      /* in: floats, out: floats.     Writes the fields. */
    QLOOM_FAKE_QUANT_GRAD, /* in, grad: floats, out: the input's gradient. */
    /* These three are generated together, and called through qloom_matmul.h. */
    QLOOM_REPACK,
    QLOOM_PREPARE,
    QLOOM_MATMUL
} qloom_op;

/* A parameter. Unless noted it has one value a block, in row-major order. */
typedef enum qloom_field {
    QLOOM_SCALE,
    QLOOM_ZERO, /* the zero point, or the bias */
    QLOOM_MIN,  /* given with QLOOM_MAX in place of the statistics; never stored */
    QLOOM_MAX,
    QLOOM_GROUP_INDEX, /* block=map: an int32 for each index along the axis */
    QLOOM_TABLE,       /* element=table: a float for each code */
    QLOOM_SCALE_SCALE, /* the scale of a nested scale: one for each group of blocks */
    QLOOM_ZERO_SCALE,  /* the scale of a nested bias */
    QLOOM_SUM,         /* sum=TYPE: the block's sum, which some activation formats store */
    /* Optional weights for a scale search: a float for each index along the axis. It is never
     * stored, so qloom_sizes has it as not present, with only a type and shape. */
    QLOOM_IMPORTANCE
} qloom_field;

enum { QLOOM_MAX_RANK = 8, QLOOM_MAX_FIELDS = 16, QLOOM_MAX_SCHEME_TEXT = 8192 };

/* The names that scheme text, files and the command use; NULL past the last value. */
QLOOM_API const char *qloom_type_name(qloom_type type);
QLOOM_API const char *qloom_op_name(qloom_op op);
QLOOM_API const char *qloom_field_name(qloom_field field);

/* ---- Schemes ---- */

/* A parsed scheme. It holds no pointers, so it may be copied. */
typedef struct qloom_scheme {
    uint64_t opaque[2048];
} qloom_scheme;

/* Parses text such as "bits=4,block=32" or "ggml.q4_0". */
QLOOM_API qloom_status qloom_scheme_parse(qloom_scheme *scheme, const char *text,
                                          qloom_error *error);

/* Writes the canonical text, which names no preset and parses back to the same scheme. Returns
 * its length, as snprintf does; QLOOM_MAX_SCHEME_TEXT bytes always suffice. */
QLOOM_API size_t qloom_scheme_text(const qloom_scheme *scheme, char *text, size_t capacity);

/* The name of a built-in preset; NULL past the last. */
QLOOM_API const char *qloom_preset_name(size_t index);

/* Writes the level of each of the first `capacity` codes, and returns the number of codes. Signed
 * codes are listed by bit pattern. With element=table the levels are given at run time: 0. */
QLOOM_API size_t qloom_scheme_levels(const qloom_scheme *scheme, float *levels, size_t capacity);

/* ---- Sizes ---- */

typedef struct qloom_shape {
    int rank;
    int64_t extent[QLOOM_MAX_RANK];
} qloom_shape;

/* One of the arrays that make up a quantized tensor. */
typedef struct qloom_array {
    size_t bytes;      /* 0 if the scheme has no such array */
    qloom_type type;   /* of the items that `shape` counts; QLOOM_U8 if they are packed */
    qloom_shape shape; /* as stored */
    qloom_shape grid;  /* of the values that it holds; differs from `shape` if they are packed */
    int present;
    int packed;    /* values share bytes */
    int is_inline; /* kept inside the data; an array is needed only to pack or to look at it */
} qloom_array;

typedef struct qloom_sizes {
    size_t size;       /* set to sizeof(qloom_sizes) */
    qloom_array data;  /* bytes: the last extent counts bytes, whatever the store unit */
    qloom_array codes; /* one to a byte (two above 8 bits), sign-extended if signed */
    qloom_array field[QLOOM_MAX_FIELDS];
} qloom_sizes;

/* Describes what a tensor of that shape and float type is stored as. `groups` is the number of
 * groups with block=map, and otherwise ignored. */
QLOOM_API qloom_status qloom_get_sizes(const qloom_scheme *scheme, qloom_type type,
                                       const qloom_shape *shape, int64_t groups, qloom_sizes *sizes,
                                       qloom_error *error);

/* ---- Kernels ---- */

/* A scheme, an operation and a float type, resolved to code. It borrows the scheme. */
typedef struct qloom_kernel {
    uint64_t opaque[16];
} qloom_kernel;

typedef struct qloom_lookup_options {
    size_t size;        /* set to sizeof(qloom_lookup_options) */
    const char *isa;    /* the highest ISA to use, or "interpreter"; NULL: QLOOM_ISA, or the best */
    int no_interpreter; /* fail with QLOOM_NO_KERNEL instead of falling back */
} qloom_lookup_options;

/* Finds the fastest kernel that this CPU runs. `options` may be NULL. */
QLOOM_API qloom_status qloom_lookup(qloom_kernel *kernel, const qloom_scheme *scheme, qloom_op op,
                                    qloom_type type, const qloom_lookup_options *options,
                                    qloom_error *error);

/* The name of the kernel's ISA, or "interpreter". */
QLOOM_API const char *qloom_kernel_isa(const qloom_kernel *kernel);

/* The ISAs that this CPU runs, best first; NULL past the last. */
QLOOM_API const char *qloom_cpu_isa(size_t index);

/* Adds a kernel pack, a shared object built from `qloom gen --pack`, to the lookup table. */
QLOOM_API qloom_status qloom_load_pack(const char *path, qloom_error *error);

/* Checks the kernel against the interpreter on a small tensor. */
QLOOM_API qloom_status qloom_self_test(const qloom_kernel *kernel, qloom_error *error);

/* ---- Calls ---- */

/* A parameter to use instead of deriving it. */
typedef struct qloom_given {
    const void *values; /* NULL if not given */
    qloom_type type;    /* QLOOM_F32, QLOOM_F64, QLOOM_I32 or QLOOM_I64 */
    size_t count;       /* one for each block, or 1 for all of them */
} qloom_given;

/* What a call can notice as it runs. None of these fails it or changes what it writes. */
typedef enum qloom_finding {
    QLOOM_READ_NAN = 1 << 0, /* among the floats of `in` */
    QLOOM_READ_INFINITY = 1 << 1,
    QLOOM_WROTE_NAN = 1 << 2, /* among the floats of `out` */
    QLOOM_WROTE_INFINITY = 1 << 3,
    /* The parameter, or its outer scale, did not fit: it is not finite, or it stopped at the most
     * that its type or its recipe allows. Input that is not finite can cause these too, and so
     * does a given min or max that is NaN. */
    QLOOM_UNFIT_SCALE = 1 << 4,
    QLOOM_UNFIT_ZERO = 1 << 5,
    QLOOM_UNFIT_SUM = 1 << 6
} qloom_finding;

/* Start from zero and fill in what the operation needs. No buffer has to be aligned, and only
 * fake-quant and its gradient may work in place. */
typedef struct qloom_call {
    size_t size; /* set to sizeof(qloom_call) */
    qloom_shape shape;
    const void *in;
    void *out;
    /* Bytes between neighbours on each axis; NULL if dense. The last axis is always dense. */
    const int64_t *in_strides;
    const int64_t *out_strides;
    /* Stored parameters, as qloom_get_sizes describes them. One that the call writes may be NULL,
     * unless quantize would lose it. Group index, table and importance are always read. */
    void *field[QLOOM_MAX_FIELDS];
    qloom_given given[QLOOM_MAX_FIELDS];
    int64_t groups;   /* block=map */
    const void *grad; /* laid out like `in` */
    float *min_grad;  /* one for each block, or NULL */
    float *max_grad;
    void *scratch; /* at least qloom_plan.scratch_size bytes, shared by all workers */
    size_t scratch_size;
    /* NULL, or where to set the bit of each qloom_finding. No bit is cleared, so start from 0.
     * Threads and ranges may share it. */
    uint32_t *findings;
} qloom_call;

/* The host's parallel-for: `run` calls task(argument, i, worker) once for every i below `count`,
 * with worker below `workers` and never the same on two threads at once, and waits for them. */
typedef void qloom_task(void *argument, size_t index, size_t worker);
typedef struct qloom_parallel {
    size_t size; /* set to sizeof(qloom_parallel) */
    void (*run)(void *context, qloom_task *task, void *argument, size_t count);
    void *context;
    size_t workers;
} qloom_parallel;

/* Runs a call, on the calling thread if `parallel` is NULL. On failure nothing is written. */
QLOOM_API qloom_status qloom_run(const qloom_kernel *kernel, const qloom_call *call,
                                 const qloom_parallel *parallel, qloom_error *error);

enum { QLOOM_MAX_PASSES = 8, QLOOM_STACK_SCRATCH = 8192 };

/* How a call divides. Passes run in order; the granules of one pass run in any order, at once. */
typedef struct qloom_plan {
    size_t size;         /* set to sizeof(qloom_plan) */
    size_t scratch_size; /* qloom_run needs none if this is at most QLOOM_STACK_SCRATCH */
    size_t passes;
    size_t granules[QLOOM_MAX_PASSES];
} qloom_plan;

/* Checks a call, all but its scratch, and plans it. */
QLOOM_API qloom_status qloom_get_plan(const qloom_kernel *kernel, const qloom_call *call,
                                      qloom_plan *plan, qloom_error *error);

/* Runs granules [begin, end) of one pass of a call that qloom_get_plan accepted, for hosts that
 * schedule their own threads. */
QLOOM_API qloom_status qloom_run_range(const qloom_kernel *kernel, const qloom_call *call,
                                       size_t pass, size_t begin, size_t end, qloom_error *error);

#ifdef __cplusplus
}
#endif
#endif
