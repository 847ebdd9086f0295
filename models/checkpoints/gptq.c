/* GPTQ and AWQ: qweight, scales and qzeros, of a matrix shaped [inputs, outputs]. */
#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "models/checkpoints/encoded.h"
#include "models/containers/span.h"
#include "models/memory.h"

static const char CODES[] = ".qweight", WEIGHT[] = ".weight";

/* Whether the float model has it as [inputs, outputs] too, as GPT-2 does. */
static bool stays_in_by_out(const ql_model *model, const ql_tensor *codes) {
    static const char *const globs[] = {
#define ROLE(...)
#define IN_BY_OUT(...) __VA_ARGS__,
#include "models/plan/roles.def"
    };
    char *name = ql_format_text("%s/%.*s%s", model->type ? model->type : "",
                                (int)(strlen(codes->name) - strlen(CODES)), codes->name, WEIGHT);
    bool found = false;
    for (size_t i = 0; i < sizeof globs / sizeof *globs; i++)
        found |= fnmatch(globs[i], name, 0) == 0;
    free(name);
    return found;
}

static bool find_parts(const ql_checkpoint *checkpoint, const ql_tensor *codes,
                       ql_encoded *weight) {
    *weight = (ql_encoded){.part[QL_DATA] = codes,
                           .transposed = !stays_in_by_out(checkpoint->model, codes)};
    if (!ql_has_dtype(codes, "I32") || codes->shape.rank != 2)
        return QL_REFUSE(checkpoint, codes, "is %s %s, but qloom reads only matrices of I32",
                         codes->dtype->name, ql_shape_label(&codes->shape).text);
    weight->part[QLOOM_SCALE] = ql_claim_needed(checkpoint, codes, CODES, ".scales");
    if (!weight->part[QLOOM_SCALE]) return false;
    weight->part[QLOOM_ZERO] = ql_claim_needed(checkpoint, codes, CODES, ".qzeros");
    return weight->part[QLOOM_ZERO] != NULL;
}

static int64_t group_length(const ql_checkpoint *checkpoint, const ql_encoded *weight) {
    const json_t *stated = json_object_get(checkpoint->settings, "group_size");
    return ql_block_length(weight->shape.extent[0],
                           ql_extent(&weight->part[QLOOM_SCALE]->shape, -2),
                           json_integer_value(stated));
}

bool ql_read_awq(const ql_checkpoint *checkpoint, const ql_tensor *codes) {
    ql_encoded weight;
    if (!ql_name_ends(codes, CODES)) return true;
    if (!find_parts(checkpoint, codes, &weight)) return false;
    weight.shape = (qloom_shape){2, {codes->shape.extent[0], 8 * codes->shape.extent[1]}};
    return ql_add_encoded(checkpoint, &weight, CODES, WEIGHT, "awq,block=%" PRId64 ",scale=%s",
                          group_length(checkpoint, &weight),
                          ql_scale_type(weight.part[QLOOM_SCALE]));
}

/* Without act-order, the index is plain blocks, which decode faster. */
static bool is_in_blocks(const ql_tensor *index, int64_t length) {
    int32_t *groups = length > 0 && ql_has_dtype(index, "I32")
                          ? ql_read_bytes(index, 0, index->bytes, NULL, NULL)
                          : NULL;
    int64_t i = 0;
    while (groups && i < index->elements && groups[i] == i / length) i++;
    free(groups);
    return i == index->elements;
}

/* Version 2 stores zero points as they are. */
static bool is_version_2(const json_t *settings) {
    const char *format = ql_json_text(settings, "checkpoint_format");
    if (!format) format = ql_json_text(settings, "format");
    return format && strcasecmp(format, "gptq_v2") == 0;
}

bool ql_read_gptq(const ql_checkpoint *checkpoint, const ql_tensor *codes) {
    ql_encoded weight;
    if (!ql_name_ends(codes, CODES)) return true;
    if (!find_parts(checkpoint, codes, &weight)) return false;

    /* A layer may depart from the config, so its own shapes decide. */
    const int64_t outputs = codes->shape.extent[1];
    const int64_t bits =
        outputs ? 32 * ql_extent(&weight.part[QLOOM_ZERO]->shape, -1) / outputs : 0;
    if (bits != 2 && bits != 3 && bits != 4 && bits != 8)
        return QL_REFUSE(checkpoint, codes,
                         "has %" PRId64 " bits, but qloom reads GPTQ of 2, 3, 4 and 8", bits);
    const ql_tensor *index = ql_claim(checkpoint, codes, CODES, ".g_idx");
    const int64_t inputs = index ? index->elements : 32 * codes->shape.extent[0] / bits;
    weight.shape = (qloom_shape){2, {inputs, outputs}};

    const int64_t length = group_length(checkpoint, &weight);
    char block[24] = "map";
    if (index && !is_in_blocks(index, length)) {
        weight.part[QLOOM_GROUP_INDEX] = index;
        weight.groups = ql_extent(&weight.part[QLOOM_SCALE]->shape, -2);
    } else {
        snprintf(block, sizeof block, "%" PRId64, length);
    }
    return ql_add_encoded(checkpoint, &weight, CODES, WEIGHT, "gptq,bits=%d,block=%s,scale=%s%s",
                          (int)bits, block, ql_scale_type(weight.part[QLOOM_SCALE]),
                          is_version_2(checkpoint->settings) ? ",zero_offset=0" : "");
}
