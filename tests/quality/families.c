#include "families.h"

#include <math.h>

#include "measure/check/random.h"

/* The shortest blocks have 16 elements, and the commonest 32. */
enum { RUN = 32 };

/* Draws element i, which `run` seeds alike for all of its run. */
typedef double distribution(ql_random *random, ql_random run, int i);

static double bell(ql_random *random) {
    double sum = -6;
    for (int term = 0; term < 12; term++) sum += ql_random_unit(random);
    return sum;
}

#define DISTRIBUTION(name, value)                                                                  \
    static double name(ql_random *random, ql_random run, int i) {                                  \
        (void)random, (void)run, (void)i;                                                          \
        return value;                                                                              \
    }

DISTRIBUTION(normal, bell(random))
DISTRIBUTION(folded, fabs(bell(random)))
DISTRIBUTION(ramp, i % 256 / 255.0 * (1 + (i >> 8) / 8.0))
DISTRIBUTION(heavy, bell(random) / sqrt(ql_random_unit(random) + 1e-4))
DISTRIBUTION(sparse, ql_one_in(random, 20) ? bell(random) : 0)
DISTRIBUTION(steps, bell(&run))
DISTRIBUTION(shifts, bell(random) + 4 * bell(&run))
DISTRIBUTION(sizes, bell(random) * exp(2 * bell(&run)))
DISTRIBUTION(gaps, ql_one_in(&run, 2) ? bell(random) : 0)

static const struct {
    const char *name;
    distribution *draw;
    double factor, term;
} families[] = {
    {"normal", normal, 0.02, 0},
    {"positive", folded, 1, 0},
    {"negative", folded, -1, 0},
    {"ramp", ramp, 1, 1},
    {"near 1", normal, 0.01, 1},
    {"around 1", normal, 0.05, 1},
    {"around -1", normal, 0.05, -1},
    {"offset", normal, 1, 2},
    {"heavy-tailed", heavy, 0.02, 0},
    {"sparse", sparse, 1, 0},
    {"constant", normal, 0, 0.7},
    {"constant below 0", normal, 0, -3},
    {"constant by block", steps, 1, 0},
    {"shifted by block", shifts, 1, 0},
    {"scaled by block", sizes, 0.01, 0},
    {"zero by block", gaps, 1, 0},
    {"small", normal, 1e-3, 0},
    {"tiny", normal, 1e-5, 0},
    {"faint", normal, 1e-6, 0},
    {"vanishing", normal, 1e-20, 0},
    {"huge", normal, 1e4, 0},
    {"vast", normal, 1e30, 0},
};

const char *ql_draw_family(int index, float x[QL_SAMPLE]) {
    if (index == (int)QL_COUNT_OF(families)) return NULL;
    ql_random random = {(uint64_t)index};
    for (int i = 0; i < QL_SAMPLE; i++) {
        const ql_random run = ql_random_fork((ql_random){(uint64_t)index}, (uint64_t)(i / RUN));
        const double value = families[index].draw(&random, run, i);
        x[i] = (float)(value * families[index].factor + families[index].term);
    }
    return families[index].name;
}
