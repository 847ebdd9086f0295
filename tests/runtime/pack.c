/* A kernel pack with no kernels. The build makes faulty ones from it too. */
#include "driver/table.h"

#ifndef AGE
#define AGE 0
#endif

const ql_table qloom_pack = {.version = QL_TABLE_VERSION - AGE, .isa = "portable"};
