/* The parts of the driver that only some schemes need. A bundle sets these for its own schemes
 * (templates/emit/switches.lua), and its compiler then drops what they guard. */
#ifndef QL_SWITCHES_H
#define QL_SWITCHES_H

#ifndef QL_BUNDLE
enum {
    QL_WITH_TABLES = 1,      /* levels given at run time */
    QL_WITH_PACKED = 1,      /* fields of QL_PACKED */
    QL_WITH_SEARCH = 1,      /* search codelets */
    QL_WITH_GRIDS = 1,       /* element=grid(...) */
    QL_WITH_NESTED = 1,      /* outer scales */
    QL_WITH_INDEXED = 1,     /* block=map, or pack_axis=flat */
    QL_WITH_LONG_BLOCKS = 1, /* above QL_LONGEST_RUN */
    QL_WITH_SPACED = 1,      /* blocks that are not whole steps of a panel */
    QL_WITH_LOOSE_CODES = 1, /* weights that are unpacked on their way into a panel */
    QL_WITH_UNPACKING = 1,   /* qloom_unpack_repacked, which no bundle has */
    QL_WITH_SPANS = 1,       /* weights whose scales last for several groups */
    QL_WITH_STACKS = 1,      /* products of stacked tokens, which only some ISAs have */
    QL_WITH_GATHERING = 1,   /* qloom_activations.columns; likewise */
    QL_WITH_LANES = 1,       /* the `lanes` codelets, for blocks side by side in columns */
    QL_WITH_ACROSS = 1       /* the `across` packers, for a pack_axis that is not the last */
};
#endif

#endif
