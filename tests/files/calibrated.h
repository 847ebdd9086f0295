/* A model of a few matrices, and the statistics of a made-up text. */
#ifndef QL_TEST_FILES_CALIBRATED_H
#define QL_TEST_FILES_CALIBRATED_H

#include "fixture.h"

enum { LAYER_INPUTS = 256, LAYER_EXPERTS = 4 };

/* Layer i is blk.i.up.weight, and is twice as sensitive as the one before. One alone has more rows
 * than feedback takes at once. */
void put_calibrated(const char *model, const char *statistics, int layers);

/* Layer 0 is a stack of experts, with one covariance or one each. */
void put_calibrated_experts(const char *model, const char *statistics, bool are_pooled);

/* The mean squared error of a layer's outputs on that text, once it is quantized. */
double output_error(const char *quantized, int layer);

#endif
