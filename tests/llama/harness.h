/* Runs a graph with qloom, and on plain ggml with the same weights in f32, and compares them. */
#ifndef HARNESS_H
#define HARNESS_H

#include "ggml-backend.h"
#include "ggml.h"
#include "suite.h"

typedef struct ggml_tensor tensor;

extern struct ggml_context *ctx;

/* These hold the same random values in both runs. */
tensor *weights(enum ggml_type type, int64_t k, int64_t n, int64_t ne2, int64_t ne3);
tensor *cache(enum ggml_type type, int64_t ne0, int64_t ne1, int64_t ne2, int64_t ne3);
tensor *floats(int64_t ne0, int64_t ne1, int64_t ne2, int64_t ne3);

/* For the caller to fill in. */
tensor *blank(enum ggml_type type, int64_t ne0, int64_t ne1, int64_t ne2, int64_t ne3);
int random_below(int limit);

/* IQ1, IQ2 and IQ3 do. */
bool has_grid(enum ggml_type type);

/* Marks a tensor as one to compare. */
void output(tensor *result);

typedef void builder(int variant);

/* On several numbers of threads, each output's relative error must be within the tolerance, and
 * qloom's account of the graph must contain `report`. */
void check_graph(builder *build, int variant, double tolerance, const char *report);

/* Runs it with qloom alone. */
enum ggml_status run_graph(builder *build, int variant);
const char *what_qloom_said(void);

ggml_backend_buffer_type_t qloom_buffer_type(void);

void add_product_tests(Suite *suite);
void add_float_tests(Suite *suite);

#endif
