/* Checkpoints that other libraries quantized. Each of their weights becomes a float tensor that is
 * decoded as it is read, under the name and shape that the float model has. */
#ifndef QL_CHECKPOINT_H
#define QL_CHECKPOINT_H

#include "models/model.h"

/* Reads the config of a model whose file is open. If it is such a checkpoint, fills
 * `model->decoded`, and adds the names of the stored tensors that those replace to `claimed`. */
bool ql_read_checkpoint(ql_model *model, json_t *claimed, qloom_error *error);

/* Gives the decoded weights a float type, unless that is NULL, and compiles their kernels. After a
 * failure they are decoded all the same, by the interpreter. */
bool ql_prepare_decoders(ql_model *model, const ql_dtype *dtype, const char *isa,
                         qloom_error *error);

#endif
