#include "cells.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "measure/check/random.h"

ql_cell *ql_add_cell(ql_cells *list, const char *scheme, qloom_type type) {
    bool is_full = (list->count & (list->count - 1)) == 0; /* it doubles at each power of two */
    if (is_full) {
        ql_cell *grown = realloc(list->cells, (2 * list->count + 1) * sizeof *grown);
        if (!grown) abort();
        list->cells = grown;
    }
    ql_cell *cell = &list->cells[list->count++];
    *cell = (ql_cell){.type = type};
    snprintf(cell->scheme, sizeof cell->scheme, "%s", scheme);
    return cell;
}

bool ql_is_scheme(const char *text) {
    qloom_scheme scheme;
    return qloom_scheme_parse(&scheme, text, NULL) == QLOOM_OK;
}

static void add_in_every_type(ql_cells *list, const char *scheme) {
    for (qloom_type type = QLOOM_F32; type <= QLOOM_BF16; type++) ql_add_cell(list, scheme, type);
}

void ql_add_presets(ql_cells *list) {
    for (size_t i = 0; qloom_preset_name(i); i++) add_in_every_type(list, qloom_preset_name(i));
}

void ql_add_stores(ql_cells *list) {
    static const char *const schemes[] = {
        /* High nibble first; words with shuffled nibbles; gaps between codes. */
        "element=nf4,block=64,axis=flat,store=(bytes=1;codes=4@0.4(2:-4))",
        ("bits=4,signed=false,block=16,zero=int,axis=0,pack_axis=-1,"
         "store=(bytes=4;unit=u32;codes=4@0(4:4,2:16))"),
        "bits=3,block=10,scale=f16,store=(bytes=4;unit=u32;codes=3@0(10:3))",
        /* Two slices and a scale at the end; runs of codes; several blocks to a record. */
        "bits=6,block=32,scale=bf16,store=(bytes=26;codes=4@0(2:4,16:8)+2@16(4:2,8:8);scale=16@24)",
        "bits=4,block=16,store=(bytes=12;codes=4@8(8:4)|4@0(2:4,4:8);scale=32@4)",
        "element=e2m1,block=16,scale=e4m3,store=(bytes=36;codes=4@4(4:64,2:4,8:8);scale=8@0(4:8))",
        /* Inline fields on a strided axis, an inline zero point, and one field of two inline. */
        ("bits=8,signed=false,block=8,zero=bias,scale=f16,axis=0,"
         "store=(bytes=12;codes=8@4(8:8);scale=16@0;bias=16@2)"),
        ("bits=4,signed=false,block=32,zero=int(u8),scale=e8m0,"
         "store=(bytes=18;codes=4@2(32:4);scale=8@0;zero=8@1)"),
        "bits=2,block=64,zero=float,store=(bytes=20;codes=2@4(4:2,16:8);scale=32@0)",
        /* Base 3: consecutive codes in a byte; short bytes in words, down a strided axis. */
        "element=table(-1:0:2),block=10,store=(bytes=2;base=3;codes=8@0(2:8,5:0))",
        ("bits=2,signed=false,range=0:2,offset=1,block=21,scale=f16,axis=0,"
         "store=(bytes=8;unit=u32;base=3;codes=8@0(5:0,3:8)|8@3(2:0,3:8);scale=16@6)"),
        /* Zero points with an offset, and out of order: along their blocks' axis, and flat. */
        "bits=3,block=8,zero=int,zero_offset=3",
        "bits=2,block=16,zero=int,store=u32,zero_order=1:3:5:7:9:11:13:15:14:12:10:8:6:4:2:0",
        "bits=4,block=4,zero=int,pack_axis=flat,zero_offset=-1,zero_order=1:0",
        "bits=5,block=12,store=block",
        /* Grids in other records; odd scales, and an outer one in pieces, without a grid. */
        ("element=grid(iq3_xxs,shift=0.5:16),block=64,store=(bytes=75;entries=8@1(64:8);"
         "signs=1@65(16:1);scale=16@67(4:16)),scale=bf16"),
        "element=grid(iq2_xs,signs=even),block=8,scale=e4m3,search=2",
        "element=grid(iq1,shift=0.25:16),block=64,scale=(bits=4,block=3)",
        ("bits=4,block=8,search=2,scale=(bits=3,signed=false,levels=odd,block=2,scale=f16),store=("
         "bytes=43;codes=4@0(64:4);scale=3@32(8:3);scale_scale=8@35(4:8)+8@39(4:8))"),
        "element=nf4,levels=int8,block=32",
        /* Wide codes with an inline scale, whose rows fill a tile before they fill a slab. */
        "bits=16,block=96,scale=f16,store=(bytes=194;codes=16@0(96:16);scale=16@192)",
        /* A code and its scale in one unit, down the columns. */
        "bits=2,block=1,axis=0,scale=f16,store=(bytes=4;unit=u32;codes=2@0;scale=16@1)",
        /* Products that are one bit too long to fuse. */
        "bits=14,signed=false,block=32,scale=f16,zero=bias",
        "bits=13,offset=8000,block=32,scale=f16,zero=bias",
        /* The same reduction of a term that cannot be -0, and then of one that can. */
        "block=32,recipe=(scale = min(x + abs(ext * 0)))",
        "block=32,recipe=(scale = min(x + ext * -0))",
    };
    for (size_t i = 0; i < QL_COUNT_OF(schemes); i++) add_in_every_type(list, schemes[i]);

    static const char *const in_one_type[] = {
        /* Nested scales: packed, in bytes and inline; along, down and flat; for the whole tensor.
         */
        "bits=4,block=5,zero=int,axis=0,scale=(bits=5,block=3)",
        "bits=7,block=32,zero=int,scale=(bits=8,signed=false,offset=200,block=2)",
        "bits=8,range=full,block=64,axis=0,scale=(bits=8,block=8,scale=bf16)",
        "bits=1,block=8,scale=(bits=5,signed=false,offset=3,block=48,scale=f16)",
        "element=table(-9:-5:-2:0:1:3:6:11),block=16,zero=bias,scale=(bits=4,block=8)",
        "bits=3,block=1,zero=bias,scale=(bits=7,signed=false,offset=9,block=256,scale=bf16)",
        "bits=8,block=8,axis=1,scale=(bits=4,block=4,store=native),zero=bias(element=e4m3,block=4)",
        "bits=1,block=24,axis=flat,scale=(bits=3,signed=false,block=7,scale=f16)",
        ("bits=4,block=4,axis=0,scale=(bits=3,block=2,scale=f16),"
         "store=(bytes=14;codes=4@6(16:4);scale=2@0(4:2)+1@1.3(4:1);scale_scale=16@2(2:16))"),
        "bits=4,block=32,axis=0,search=3,scale=(bits=6,signed=false),zero=bias(bits=4)",
        /* No scale. */
        "bits=5,signed=false,scale=none,pack_axis=0",
        "element=e5m2,scale=none",
        "element=f16,scale=none,store=u32,pack_axis=0",
        /* Sums: in an array, and in records that run down the columns. */
        "bits=5,block=token,sum=bf16",
        ("signed=false,block=6,axis=0,sum=f16,"
         "store=(bytes=22;codes=8@0(12:8);sum=16@12(2:16);code_sums=16@16(3:16))"),
        /* Searches. */
        "bits=4,block=7,zero=int,scale=f16,search=4",
        "bits=3,block=20,axis=0,zero=float,pack_axis=flat,search=2",
        "element=e2m1,block=32,scale=e8m0,search=3",
        "element=table,bits=3,block=256,zero=bias,search=2",
        "bits=1,block=16,scale=e4m3,search=1",
        ("block=12,recipe=(mean = sum(x) / 12; t = trial(3) * f64(0.25); top = max(abs(x - mean));"
         " scale = best(sum(f32(abs(x - top * t))), top + t) / sum(w))"),
    };
    for (size_t i = 0; i < QL_COUNT_OF(in_one_type); i++)
        ql_add_cell(list, in_one_type[i], (qloom_type)(i % (QLOOM_BF16 + 1)));
}

/* ---- The products ---- */

enum { VARIANTS = 8 };

typedef struct place {
    int bits;
    const char *block, *store;
} place;

/* The three bits of `variant` choose the sign, the range and the zero point. */
static bool add_variant(ql_cells *list, place at, size_t variant, ql_random *random) {
    static const char *const scales[] = {"f32", "f16", "bf16"};
    const char *scale = QL_PICK(random, scales);
    qloom_type type = (qloom_type)ql_random_between(random, QLOOM_F32, QLOOM_BF16);
    for (int strided = 0; strided < 2; strided++) {
        /* A channel's axis is the one that its block does not run along. */
        bool first_axis = strcmp(at.block, "channel") == 0 ? !strided : strided;
        char text[sizeof list->cells->scheme];
        snprintf(text, sizeof text,
                 "bits=%d,signed=%s,range=%s,zero=%s,block=%s,store=%s,scale=%s,axis=%d", at.bits,
                 variant & 1 ? "true" : "false", variant & 2 ? "narrow" : "full",
                 variant & 4 ? "int" : "none", at.block, at.store, scale, first_axis ? 0 : -1);
        if (!ql_is_scheme(text)) return false;
        ql_cell *cell = ql_add_cell(list, text, type);
        cell->block = at.block;
        cell->strided = strided;
    }
    return true;
}

static void add_place(ql_cells *list, place at, bool whole, ql_random *random) {
    size_t order[VARIANTS];
    ql_shuffle(random, order, VARIANTS);
    for (size_t i = 0; i < VARIANTS; i++)
        if (add_variant(list, at, order[i], random) && !whole) return;
}

void ql_add_product(ql_cells *list, bool whole, uint64_t seed) {
    static const char *const blocks[] = {"tensor", "token", "channel", "8",
                                         "16",     "32",    "48",      "128"};
    static const char *const stores[] = {"native", "u8", "u32"};
    ql_random random = {seed};
    for (int bits = 1; bits <= 8; bits++)
        for (size_t block = 0; block < QL_COUNT_OF(blocks); block++)
            for (size_t store = 0; store < QL_COUNT_OF(stores); store++)
                add_place(list, (place){bits, blocks[block], stores[store]}, whole, &random);
}
