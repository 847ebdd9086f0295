/* Seeded families of data, on which quantizers go wrong in different ways. */
#ifndef QL_TEST_FAMILIES_H
#define QL_TEST_FAMILIES_H

enum { QL_SAMPLE = 4096 };

/* Fills x with a family's sample, and returns its name; NULL past the last. */
const char *ql_draw_family(int index, float x[QL_SAMPLE]);

#endif
