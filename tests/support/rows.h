/* Shorthand for the rows of a table of known answers. */
#ifndef QL_TEST_ROWS_H
#define QL_TEST_ROWS_H

#include "answers.h"

#define SCALE(list) .given[QLOOM_SCALE] = (list)
#define ZERO(list) .given[QLOOM_ZERO] = (list)
#define RANGE(min, max) .given[QLOOM_MIN] = (min), .given[QLOOM_MAX] = (max)
#define SHAPE(rank, ...) .shape = {rank, {__VA_ARGS__}}

#endif
