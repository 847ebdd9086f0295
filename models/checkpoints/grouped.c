/* MLX and gpt-oss: codes packed along each row, in groups of a stated length. */
#include <inttypes.h>
#include <string.h>

#include "models/checkpoints/encoded.h"

/* A layer may have settings of its own, under its name. */
static const json_t *mlx_settings(const ql_checkpoint *checkpoint, const ql_tensor *codes) {
    const json_t *own = json_object_getn(checkpoint->settings, codes->name,
                                         strlen(codes->name) - strlen(".weight"));
    return json_is_object(own) ? own : checkpoint->settings;
}

bool ql_read_mlx(const ql_checkpoint *checkpoint, const ql_tensor *codes) {
    static const struct {
        const char *name, *scheme, *scale;
    } modes[] = {{"affine", "mlx.affine", NULL},
                 {"mxfp4", "element=e2m1", "e8m0"},
                 {"mxfp8", "element=e4m3", "e8m0"},
                 {"nvfp4", "element=e2m1", "e4m3"},
                 {0}};
    if (!ql_name_ends(codes, ".weight") || !ql_has_dtype(codes, "U32") || codes->shape.rank == 0)
        return true;
    const json_t *settings = mlx_settings(checkpoint, codes);
    const char *name = ql_json_text(settings, "mode");
    size_t mode = 0;
    while (name && modes[mode].name && strcmp(modes[mode].name, name) != 0) mode++;
    if (name && !modes[mode].name)
        return QL_REFUSE(checkpoint, codes, "has MLX's mode '%s', which qloom cannot read",
                         ql_printable(name).text);
    const json_int_t bits = json_integer_value(json_object_get(settings, "bits"));
    if (bits < 2 || bits > 8)
        return QL_REFUSE(checkpoint, codes, "its config needs bits, from 2 to 8");

    const ql_tensor *scale = ql_claim_needed(checkpoint, codes, ".weight", ".scales");
    const ql_tensor *bias =
        scale && mode == 0 ? ql_claim_needed(checkpoint, codes, ".weight", ".biases") : NULL;
    if (!scale || (mode == 0 && !bias)) return false;
    ql_encoded weight = {.part = {[QL_DATA] = codes, [QLOOM_SCALE] = scale, [QLOOM_ZERO] = bias},
                         .shape = codes->shape,
                         .block_rows = 1};
    weight.shape.extent[codes->shape.rank - 1] = 32 * ql_extent(&codes->shape, -1) / bits;
    char width[16] = "";
    if (mode == 0) snprintf(width, sizeof width, ",bits=%d", (int)bits);
    return ql_add_encoded(checkpoint, &weight, "", "", "%s%s,block=%" PRId64 ",scale=%s",
                          modes[mode].scheme, width,
                          (int64_t)json_integer_value(json_object_get(settings, "group_size")),
                          mode == 0 ? ql_scale_type(scale) : modes[mode].scale);
}

/* [experts, outputs, blocks, 16 bytes], of which the float model has [experts, inputs, outputs]. */
bool ql_read_mxfp4(const ql_checkpoint *checkpoint, const ql_tensor *codes) {
    if (!ql_name_ends(codes, "_blocks") || !ql_has_dtype(codes, "U8") || codes->shape.rank < 2)
        return true;
    const ql_tensor *scale = ql_claim_needed(checkpoint, codes, "_blocks", "_scales");
    ql_encoded weight = {.part = {[QL_DATA] = codes, [QLOOM_SCALE] = scale},
                         .shape = codes->shape,
                         .transposed = true};
    weight.shape.extent[--weight.shape.rank - 1] *= 32;
    return scale && ql_add_encoded(checkpoint, &weight, "_blocks", "", "mx.fp4");
}
