/* Writes a model's folder: all but its weights, which are an ordinary output inside it. */
#ifndef QL_FOLDER_WRITE_H
#define QL_FOLDER_WRITE_H

#include "models/model.h"

#define QL_FOLDER_WEIGHTS "model.safetensors"

/* Whether `path` leads to a file that the model was read from. */
bool ql_is_part_of(const ql_model *model, const char *path);

/* Whether the model, written to `path`, is a folder: it was one, and no extension says otherwise.
 */
bool ql_becomes_folder(const ql_model *model, const char *path);

typedef struct ql_folder {
    const char *path;      /* absent, or empty */
    bool is_quantized;     /* which its config then says */
    const ql_dtype *dtype; /* for its config to state, or NULL */
    json_t *left_out;      /* a list that gets the names of the files which are not copied */
} ql_folder;

/* Gives the folder the model's config, tokenizer and other files. All that it makes is removed at
 * exit, unless the weights are committed. */
bool ql_furnish_folder(const ql_folder *folder, const ql_model *model, qloom_error *error);

#endif
