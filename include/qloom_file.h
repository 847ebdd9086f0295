/* Reads the tensors of a GGUF, safetensors or .npy file, or of a model's folder.
 *
 * This is a library of its own, qloom-file, because unlike the runtime it allocates and needs
 * jansson. If memory runs out for anything but a tensor's arrays, it ends the process. Any number
 * of threads may use an open file at once. */
#ifndef QLOOM_FILE_H
#define QLOOM_FILE_H

#include "qloom.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct qloom_file qloom_file;

/* Reads the headers. Any part of a split GGUF stands for all. On failure, *file is NULL. */
QLOOM_API qloom_status qloom_file_open(qloom_file **file, const char *path, qloom_error *error);

/* The names, metadata and schemes that it gave out go with it. NULL will do. */
QLOOM_API void qloom_file_close(qloom_file *file);

/* The name of a tensor; NULL past the last. */
QLOOM_API const char *qloom_file_name(const qloom_file *file, size_t index);

/* A value of the metadata, as text; NULL if there is none, or it is one of GGUF's arrays. */
QLOOM_API const char *qloom_file_metadata(const qloom_file *file, const char *key);

/* A weight that another library quantized, as GPTQ does, is decoded, and so has no scheme. */
typedef struct qloom_file_tensor {
    size_t size;                /* set to sizeof(qloom_file_tensor) */
    const qloom_scheme *scheme; /* NULL if `data` is a dense array of `type` */
    qloom_type type;            /* with a scheme: of the floats that were quantized */
    qloom_shape shape;          /* the outermost axis first, in GGUF too */
    int transposed;             /* the float model has the last two axes exchanged */

    /* The arrays that qloom_call and qloom_weights take, aligned to 64 bytes. */
    void *data;
    size_t data_size;
    void *field[QLOOM_MAX_FIELDS];
} qloom_file_tensor;

/* Fills in all but the arrays, which it sets to NULL. */
QLOOM_API qloom_status qloom_file_describe(const qloom_file *file, const char *name,
                                           qloom_file_tensor *tensor, qloom_error *error);

/* The same, and reads the arrays into memory, which stays until the tensor is released. */
QLOOM_API qloom_status qloom_file_read(const qloom_file *file, const char *name,
                                       qloom_file_tensor *tensor, qloom_error *error);
QLOOM_API void qloom_file_release(qloom_file_tensor *tensor);

#ifdef __cplusplus
}
#endif
#endif
