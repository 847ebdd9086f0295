/* config.json and its like, as Python writes them. */
#ifndef QL_CONFIG_H
#define QL_CONFIG_H

#include "models/containers/tensor_file.h"

/* Reads the object in the file `name` beside `path`. With no such file, `*config` is NULL. */
bool ql_read_config(const char *path, const char *name, json_t **config, qloom_error *error);

/* The file's text for a config that was read so, as a string to free. */
char *ql_config_text(const json_t *config);

#endif
