/* Finds a knob's best value from measurements that are noisy. */
#ifndef QL_TUNE_SEARCH_H
#define QL_TUNE_SEARCH_H

/* Times one run with the knob at `value`, where 0 is its default. */
typedef double ql_time_value(void *context, int value);

/* Of `values`, which end with 0, one that surely beats the default, with its speedup; or 0. */
int ql_best_value(const int *values, ql_time_value *seconds, void *context, double *speedup);

#endif
