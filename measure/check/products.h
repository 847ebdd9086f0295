/* The part of a check that concerns matmul. */
#ifndef QL_CHECK_PRODUCTS_H
#define QL_CHECK_PRODUCTS_H

#include "measure/check/check.h"
#include "measure/check/guard.h"

/* A scheme with block=map, or with axes that no matrix has, passes without adding to the tally's
 * products. Any other must multiply. */
qloom_status ql_check_products(const ql_check_request *request, ql_pool *pool,
                               ql_check_tally *tally, qloom_error *error);

#endif
