#include "measure/tune/variants.h"

#include <string.h>

#include "api/matmul/matmul.h"
#include "api/registry.h"
#include "generator/knobs.h"

bool ql_find_original(ql_original *original) {
    const qloom_lookup_options options = {.size = sizeof options, .isa = original->isa};
    ql_kernel kernel;
    if (ql_find_kernel(&kernel, ql_scheme_of(original->scheme), original->op, original->type,
                       &options, NULL))
        return false;
    original->codelets = kernel.codelets;
    return kernel.codelets && strcmp(kernel.isa, original->isa) == 0 &&
           (original->op != QLOOM_MATMUL || kernel.codelets->panels);
}

#define SAME(member) (memcmp(&a->member, &b->member, sizeof a->member) == 0)

/* Derivations are left out: they run once for a block, and no knob changes them. */
static bool same_loops(const ql_sweep *a, const ql_sweep *b) {
    return a->blocks == b->blocks && a->rows == b->rows && a->lanes == b->lanes;
}

bool ql_run_alike(const ql_original *one, const ql_original *other) {
    const ql_format *format = &ql_scheme_of(one->scheme)->format;
    const ql_format *other_format = &ql_scheme_of(other->scheme)->format;
    if (one->op != other->op || format->blocking != other_format->blocking ||
        format->block != other_format->block || format->axis != other_format->axis ||
        format->pack_axis != other_format->pack_axis)
        return false;
    const ql_codelets *a = one->codelets;
    const ql_codelets *b = other->codelets;
    if (one->op == QLOOM_MATMUL) return a->panels == b->panels;
    if (one->op == QLOOM_DEQUANTIZE)
        return same_loops(&a->decode, &b->decode) && SAME(unpack) &&
               a->decode_records == b->decode_records;
    return same_loops(&a->stage[0], &b->stage[0]) && same_loops(&a->encode, &b->encode) &&
           SAME(search) && SAME(pack);
}

/* The codelets for one value of a compiled knob are in an entry that is named after the knob, and
 * that serves no operation. See templates/ops/variants.lua. */
typedef struct wanted_entry {
    const ql_original *original;
    const ql_knob *knob;
    int value;
    char key[QLOOM_MAX_SCHEME_TEXT];
} wanted_entry;

static const ql_codelets *find_in(const ql_table *table, const wanted_entry *wanted) {
    if (strcmp(table->isa, wanted->original->isa) != 0) return NULL;
    for (size_t i = 0; i < table->count; i++) {
        const ql_entry *entry = &table->entries[i];
        if (entry->ops == 0 && entry->type == wanted->original->type &&
            strcmp(entry->name, wanted->knob->member) == 0 &&
            ql_knob_value(&entry->codelets->tuning, wanted->knob) == wanted->value &&
            strcmp(entry->key, wanted->key) == 0)
            return entry->codelets;
    }
    return NULL;
}

static const ql_codelets *find_compiled(const ql_original *original, const ql_knob *knob,
                                        int value) {
    wanted_entry wanted = {original, knob, value, ""};
    ql_scheme_key(ql_scheme_of(original->scheme), wanted.key, sizeof wanted.key);
    const ql_codelets *found = NULL;
    for (size_t i = 0; !found && ql_builtin_tables[i]; i++)
        found = find_in(ql_builtin_tables[i], &wanted);
    for (size_t i = 0; !found && ql_pack_at(i); i++) found = find_in(ql_pack_at(i), &wanted);
    return found;
}

static void take_loops(ql_sweep *to, const ql_sweep *from) {
    *to = (ql_sweep){to->derive, from->blocks, from->rows, from->lanes};
}

static void take_compiled(ql_codelets *to, const ql_codelets *from, qloom_op op) {
    if (op == QLOOM_QUANTIZE) {
        take_loops(&to->encode, &from->encode);
        to->encode_records = from->encode_records;
    } else {
        take_loops(&to->decode, &from->decode);
        to->decode_records = from->decode_records;
    }
}

bool ql_make_variant(const ql_original *original, const ql_tuning *tuning, ql_codelets *variant) {
    *variant = *original->codelets;
    variant->tuning = *tuning;
    for (const ql_knob *knob = ql_knobs; knob->name; knob++) {
        if (knob->op != original->op || !knob->is_compiled) continue;
        /* The original may have been built from a profile, so even the default is replaced. */
        const int value = ql_knob_value(tuning, knob);
        const ql_codelets *plain = find_compiled(original, knob, 0);
        const ql_codelets *chosen = find_compiled(original, knob, value);
        if (!plain || !chosen) return value == 0;
        if (value && same_loops(&chosen->encode, &plain->encode) &&
            same_loops(&chosen->decode, &plain->decode))
            return false;
        take_compiled(variant, chosen, knob->op);
    }
    return true;
}

void ql_splice_kernel(qloom_kernel *kernel, const ql_codelets *codelets) {
    ql_kernel opened;
    memcpy(&opened, kernel, sizeof opened);
    opened.codelets = codelets;
    memcpy(kernel, &opened, sizeof opened);
}

void ql_splice_matmul(qloom_matmul_kernel *kernel, const ql_codelets *codelets) {
    ql_matmul opened;
    memcpy(&opened, kernel, sizeof opened);
    opened.product.codelets = codelets;
    memcpy(kernel, &opened, sizeof opened);
}
