/* A GGUF's keys in the file that is made from it. */
#ifndef QL_GGUF_KEYS_H
#define QL_GGUF_KEYS_H

#include "models/containers/tensor_file.h"

/* Tells llama.cpp which type or mix the file has; with QL_NO_ID, it will look. */
void ql_gguf_declare_type(ql_tensor_file *file, int file_type);

/* Sets the version of ggml's blocks, which a file with any must state. */
void ql_gguf_declare_quantized(ql_tensor_file *file);

/* Adds to the metadata, as JSON, the keys that are not plain text: arrays such as a vocabulary. */
void ql_gguf_keep_arrays(ql_tensor_file *file);

#endif
