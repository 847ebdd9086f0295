/* Files made byte by byte in a directory of their own, and a way to run the real command. */
#ifndef QL_TEST_FILES_FIXTURE_H
#define QL_TEST_FILES_FIXTURE_H

#include "../support/process.h"
#include "models/model.h"

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define SHAPE(...)                                                                                 \
    ((qloom_shape){(int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), {__VA_ARGS__}})

/* Its tests each run in an empty working directory. */
TCase *case_in_directory(Suite *suite, const char *name);

/* Spares the commands that follow any compiling. */
void interpret(void);

/* In the working directory: hidden ones too, but not the cache. */
int count_files(void);

void put_file(const char *path, const void *bytes, size_t count);

/* In `json`, ' stands for ". With NULL as `data`, the bytes are zeros. */
void put_safetensors(const char *path, const char *json, const void *data, size_t bytes);
void put_npy(const char *path, int version, const char *dict, const void *data, size_t bytes);

typedef struct sample {
    const char *name; /* NULL ends a list */
    const char *dtype;
    qloom_shape shape;
} sample;

/* Writes tensors of finite values that depend only on their size, with metadata format=pt. */
void put_samples(const char *path, const sample *samples);

/* These return memory to free. */
char *get_file(const char *path, size_t *count);
void *get_tensor(const ql_tensor *tensor);

/* Valid until the next but one is opened. */
const ql_model *open_model(const char *path);
const ql_weight *weight_named(const ql_model *model, const char *name);

void assert_same_bytes(const ql_tensor *tensor, const void *expected, size_t bytes);
void assert_same_tensors(const ql_tensor *left, const ql_tensor *right);
void assert_refused(const char *path, const char *cause);

/* Holds two weights to one call of the interpreter on the whole tensor. */
void assert_converted(const ql_weight *from, const ql_weight *to);

/* Runs the command, asserts its exit status, and yields its standard error. */
#define QLOOM(status, ...) messages_of(QL_QLOOM(__VA_ARGS__), status)
const char *messages_of(ql_outcome outcome, int status);

#endif
