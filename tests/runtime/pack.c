/* A kernel pack with no kernels, which is stale until a test fills in its driver. */
#include "abi/table.h"

ql_table qloom_pack = {.isa = "portable"};
