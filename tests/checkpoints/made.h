/* Checkpoints made from arrays. */
#ifndef QL_TEST_CHECKPOINTS_MADE_H
#define QL_TEST_CHECKPOINTS_MADE_H

#include "../files/fixture.h"

typedef struct stored {
    const char *name; /* NULL ends a list */
    const char *dtype;
    qloom_shape shape;
    const void *values; /* NULL for zeros */
} stored;

/* Adds the tensors to a file that was started, then writes and closes it. */
void finish_file(ql_tensor_file *file, const stored *tensors);
void put_stored(const char *path, const stored *tensors);

/* In `json`, ' stands for ". */
void put_json(const char *path, const char *json);

/* Writes m/model.safetensors, and m/config.json with that quantization_config unless it is NULL. */
void put_checkpoint(const char *settings, const stored *tensors);

#endif
