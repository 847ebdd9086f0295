/* A buffer type that holds weights repacked. */
#ifndef QG_WEIGHTS_H
#define QG_WEIGHTS_H

#include "types.h"

extern struct ggml_backend_buffer_type qg_buffer_type;

/* Whether any of its buffers holds a model. */
bool qg_has_weights(void);

static inline bool qg_is_repacked(const struct ggml_tensor *tensor) {
    return tensor && tensor->buffer && tensor->buffer->buft == &qg_buffer_type;
}

bool qg_can_repack(const struct ggml_tensor *tensor);

/* Matrix 0 of a repacked tensor. The others follow it, `data_size` apart. */
qloom_weights qg_first_matrix(const struct ggml_tensor *tensor);

/* A repacked tensor, or a view of one, as its file has it. The copy lasts as long as the buffer. */
char *qg_stored_bytes(const struct ggml_tensor *tensor);

#endif
