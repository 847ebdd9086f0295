/* A tensor file seen as weights, each either plain or quantized. This is where the quantized file
 * format of docs/files.md lives, and where GGUF's types become schemes. */
#ifndef QL_MODEL_H
#define QL_MODEL_H

#include "models/containers/tensor_file.h"

/* Version 2 adds transposed weights and placeholders. A file that has neither says 1. */
enum { QL_FORMAT_VERSION = 2, QL_MAX_FILE_SCHEMES = 256 };

/* A weight's arrays are numbered by qloom_field, with its data last. */
enum { QL_DATA = QLOOM_MAX_FIELDS, QL_PARTS };

typedef struct ql_file_scheme {
    qloom_scheme scheme;
    char *text; /* canonical */
} ql_file_scheme;

typedef struct ql_weight {
    const char *name; /* borrowed */
    qloom_shape shape;
    const ql_dtype *dtype;           /* if quantized: of the floats that it came from */
    const ql_file_scheme *scheme;    /* NULL if plain */
    const ql_tensor *part[QL_PARTS]; /* NULL where nothing is stored */
    bool transposed; /* the float model has it with the last two axes of `shape` exchanged */
} ql_weight;

typedef struct ql_model {
    ql_tensor_file file; /* its metadata is the user's alone, until the model is created */
    bool is_versioned;   /* it says, or will say, that it is a quantized file */
    /* Each quantized weight will leave an empty tensor of its name, on which transformers without
     * qloom fails. A missing one it would fill with random numbers. */
    bool has_placeholders;
    ql_weight *weights;
    size_t count;
    ql_file_scheme *schemes[QL_MAX_FILE_SCHEMES];
    size_t scheme_count;
    json_t *scheme_positions; /* text: index in `schemes` */
    json_t *table;            /* as read; name: shape, type and scheme of a quantized weight */

    /* Only of a model that was opened. Each is NULL where there is none. */
    char *folder;           /* if a folder was named */
    json_t *config;         /* config.json as the float model has it: see checkpoints/config.h */
    const char *type;       /* its model_type, or a GGUF's architecture */
    const char *checkpoint; /* the kind, such as "gptq", if another library quantized it */
    ql_tensor_file decoded; /* the float tensors that stand for that library's weights */
} ql_model;

/* These mirror the ql_file functions, but a folder can be opened too. A model must be closed even
 * if it failed to open. */
bool ql_model_open(ql_model *model, const char *path, qloom_error *error);
void ql_model_start(ql_model *model, const char *path);
bool ql_model_create(ql_model *model, qloom_error *error);
void ql_model_close(ql_model *model);

/* Adds a weight, and the tensors that will hold it in place of its parts. `ggml` is its scheme's
 * type if it goes quantized into a GGUF, and otherwise NULL. */
bool ql_model_add(ql_model *model, ql_weight weight, const ql_dtype *ggml, qloom_error *error);

/* Parses a scheme for a weight, once for each text, and fixes its `input` to the weight's type if
 * decoding needs that. The model owns the result; NULL on failure. */
const ql_file_scheme *ql_model_scheme(ql_model *model, const char *text, const ql_weight *weight,
                                      qloom_error *error);

/* The arrays that a quantized weight of `shape` is stored as; the rest are not `present`. */
bool ql_weight_arrays(const ql_weight *weight, const qloom_shape *shape,
                      qloom_array arrays[QL_PARTS], qloom_error *error);

/* Returns a string to free. */
char *ql_canonical_text(const qloom_scheme *scheme);

/* "data", or the field's name. */
const char *ql_part_name(int part);

int64_t ql_stored_bytes(const ql_weight *weight);

/* ---- Shared with model_read.c ---- */

#define QL_VERSION_KEY "qloom.version"
#define QL_TABLE_KEY "qloom.tensors"

void ql_model_append(ql_model *model, const ql_weight *weight);

#endif
