/* Folders of a model, as Hugging Face lays them out. Each function returns a string to free. */
#ifndef QL_FOLDER_H
#define QL_FOLDER_H

#include "models/message.h"

/* The path of `name` in the folder that holds `path`. Links are not resolved, since the hub's cache
 * keeps what they lead to elsewhere. */
char *ql_beside(const char *path, const char *name);

/* The file to open for a folder's weights; or NULL. */
char *ql_find_weights(const char *folder, qloom_error *error);

#endif
