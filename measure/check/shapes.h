/* Shapes that try a format's tails, axes and tiles. */
#ifndef QL_CHECK_SHAPES_H
#define QL_CHECK_SHAPES_H

#include "format/format.h"
#include "measure/check/random.h"

enum { QL_MAX_SHAPES = 32 };

/* Shapes of more elements than this are meant to cross the driver's tiles. */
enum { QL_SMALL_SHAPE = 8192 };

/* Writes shapes that the format accepts, beginning with a tiny one, and returns how many. */
size_t ql_check_shapes(const ql_format *format, ql_random random, qloom_shape *shapes);

int64_t ql_element_count(const qloom_shape *shape);

#endif
