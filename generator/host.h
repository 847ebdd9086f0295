/* The Lua that templates run in: no files, no clock, no environment. */
#ifndef QL_HOST_H
#define QL_HOST_H

#include <lua.h>

#include "base/embedded.h"
#include "generator/generate.h"

/* The templates, and the sources that they paste into self-contained output. The digest also covers
 * the code that decides what the templates are told. */
extern const ql_embedded ql_generator_files[];
extern const unsigned long long ql_generator_files_digest;

/* ql_generate, with `files` in place of ql_generator_files. */
bool ql_run_templates(const ql_embedded *files, const ql_request *request, ql_output *output,
                      qloom_error *error);

const ql_embedded *ql_find_embedded(const ql_embedded *files, const char *path);

/* Opens the module "driver": the sizes in abi/codelet.h, and the API's numbers by name. */
int ql_open_driver(lua_State *lua);

/* Pushes the request as a table. May raise a Lua error. */
void ql_push_request(lua_State *lua, const ql_request *request);

#endif
