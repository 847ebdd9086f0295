/* FP8 and compressed-tensors: a matrix of codes as the float model has it, and a grid of scales. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/counts.h"
#include "models/checkpoints/encoded.h"
#include "models/containers/span.h"

/* Returned by value, so that a call can be an argument of printf. */
typedef struct keys {
    char text[96];
} keys;

/* The `block` and `scale` that the scales' shape and type show. `tile` is the config's list of a
 * block's rows and columns, or NULL. */
static keys scale_keys(ql_encoded *weight, const json_t *tile) {
    const ql_tensor *scale = weight->part[QLOOM_SCALE];
    const int64_t rows = ql_extent(&weight->shape, -2), columns = ql_extent(&weight->shape, -1);
    const int fewer_axes = scale->elements == 1 ? 2 : weight->shape.rank - scale->shape.rank;
    int64_t height = fewer_axes == 1 ? 1 : rows, width = columns;
    if (fewer_axes <= 0) {
        const int64_t down = ql_extent(&scale->shape, -2), across = ql_extent(&scale->shape, -1);
        const int64_t tall = json_integer_value(json_array_get(tile, 0));
        height = ql_block_length(rows, down, tall);
        width = ql_block_length(columns, across,
                                height == tall ? json_integer_value(json_array_get(tile, 1)) : 0);
    }
    const bool is_one = height >= rows && width >= columns;
    weight->block_rows = is_one ? 1 : height;
    char block[48];
    if (is_one)
        strcpy(block, "tensor");
    else if (height == 1 && width >= columns)
        strcpy(block, "token");
    else if (height == 1)
        snprintf(block, sizeof block, "%" PRId64, width);
    else
        snprintf(block, sizeof block, "%" PRId64 "x%" PRId64, height, width);
    keys made;
    snprintf(made.text, sizeof made.text, "block=%s,scale=%s", block, ql_scale_type(scale));
    return made;
}

static const char *fp8_element(const ql_tensor *codes) {
    return ql_has_dtype(codes, "F8_E4M3") ? "e4m3" : ql_has_dtype(codes, "F8_E5M2") ? "e5m2" : NULL;
}

/* The float model has no use for the parameters of a layer's activations. */
static void drop_activations(const ql_checkpoint *checkpoint, const ql_tensor *codes,
                             const char *ending) {
    static const char *const others[] = {
        ".input_scale",  ".input_zero_point",  ".input_global_scale",  ".input_scale_ub",
        ".output_scale", ".output_zero_point", ".output_global_scale", ".activation_scale"};
    for (size_t i = 0; i < sizeof others / sizeof *others; i++)
        ql_claim(checkpoint, codes, ending, others[i]);
    ql_claim(checkpoint, codes, "", "_activation_scale");
}

/* Nor for those of attention's cache. */
static void drop_if_of_cache(const ql_checkpoint *checkpoint, const ql_tensor *tensor) {
    static const char *const endings[] = {".q_scale",     ".k_scale",      ".v_scale",
                                          ".kv_scale",    ".q_zero_point", ".k_zero_point",
                                          ".v_zero_point"};
    for (size_t i = 0; i < sizeof endings / sizeof *endings; i++)
        if (ql_name_ends(tensor, endings[i]) && ql_extent(&tensor->shape, -1) == 1)
            ql_claim(checkpoint, tensor, "", "");
}

/* ---- FP8 ---- */

bool ql_read_fp8(const ql_checkpoint *checkpoint, const ql_tensor *codes) {
    drop_if_of_cache(checkpoint, codes);
    const char *element = fp8_element(codes);
    const bool is_fp4 = ql_has_dtype(codes, "I8"); /* some models' experts, two to a byte */
    if (!element && !is_fp4) return true;
    const ql_tensor *scale = ql_claim(checkpoint, codes, "", "_scale");
    if (!scale) scale = ql_claim(checkpoint, codes, ".weight", ".scale");
    if (!scale && is_fp4 && !ql_sibling(checkpoint, codes, "", "_scale_inv")) return true;
    if (!scale) scale = ql_claim_needed(checkpoint, codes, "", "_scale_inv");
    if (!scale) return false;
    drop_activations(checkpoint, codes, ".weight");

    ql_encoded weight = {.part = {[QL_DATA] = codes, [QLOOM_SCALE] = scale}, .shape = codes->shape};
    if (is_fp4 && codes->shape.rank > 0) weight.shape.extent[codes->shape.rank - 1] *= 2;
    const json_t *tile = is_fp4 ? NULL : json_object_get(checkpoint->settings, "weight_block_size");
    const keys scales = scale_keys(&weight, tile);
    return ql_add_encoded(checkpoint, &weight, "", "", "element=%s,%s", is_fp4 ? "e2m1" : element,
                          scales.text);
}

/* ggml's type is bare codes. llama.cpp multiplies by a tensor beside them, if there is one. */
bool ql_read_ggml_fp8(const ql_checkpoint *checkpoint, const ql_tensor *codes) {
    if (!fp8_element(codes) || codes->shape.rank < 2) return true;
    drop_activations(checkpoint, codes, ".weight");
    const ql_encoded weight = {
        .part =
            {[QL_DATA] = codes, [QLOOM_SCALE] = ql_claim(checkpoint, codes, ".weight", ".scale")},
        .shape = codes->shape,
        .block_rows = 1};
    return ql_add_encoded(checkpoint, &weight, "", "", "element=e4m3");
}

/* ---- compressed-tensors ----
 *
 * Its groups of settings pick layers by regular expressions and by Python classes, which a file
 * does not show. So a layer's own tensors say which of them it follows. */

static const char PACKED[] = ".weight_packed", WEIGHT[] = ".weight";

/* A setting of the weights in the group at `position`, from 0; or NULL. */
static const json_t *group_setting(const ql_checkpoint *checkpoint, size_t position,
                                   const char *key) {
    const char *name;
    json_t *group;
    json_object_foreach(json_object_get(checkpoint->settings, "config_groups"), name, group) {
        if (position-- == 0) return json_object_get(json_object_get(group, "weights"), key);
    }
    return NULL;
}

static size_t count_groups(const ql_checkpoint *checkpoint) {
    return json_object_size(json_object_get(checkpoint->settings, "config_groups"));
}

/* Older releases store zero points of 0, and group indices of -1, where there are none. */
static const ql_tensor *unless_all(const ql_tensor *tensor, unsigned char byte) {
    unsigned char *bytes = tensor ? ql_read_bytes(tensor, 0, tensor->bytes, NULL, NULL) : NULL;
    int64_t i = 0;
    while (bytes && i < tensor->bytes && bytes[i] == byte) i++;
    free(bytes);
    return tensor && i < tensor->bytes ? tensor : NULL;
}

static bool find_parts(const ql_checkpoint *checkpoint, const char *ending, ql_encoded *weight) {
    const ql_tensor *codes = weight->part[QL_DATA];
    const ql_tensor *zero = ql_claim(checkpoint, codes, ending, ".weight_zero_point");
    weight->part[QLOOM_ZERO] = zero && ql_has_dtype(zero, "I32") ? zero : unless_all(zero, 0);
    weight->part[QLOOM_GROUP_INDEX] =
        unless_all(ql_claim(checkpoint, codes, ending, ".weight_g_idx"), 0xFF);
    weight->part[QLOOM_SCALE_SCALE] = ql_claim(checkpoint, codes, ending, ".weight_global_scale");
    weight->part[QLOOM_SCALE] = ql_claim_needed(checkpoint, codes, ending, ".weight_scale");
    return weight->part[QLOOM_SCALE] != NULL;
}

static keys compressed_keys(const ql_checkpoint *checkpoint, ql_encoded *weight) {
    const json_t *tile = NULL;
    for (size_t i = 0; i < count_groups(checkpoint) && !json_is_array(tile); i++)
        tile = group_setting(checkpoint, i, "block_structure");
    keys made = scale_keys(weight, tile);
    if (!weight->part[QLOOM_GROUP_INDEX]) return made;

    const ql_tensor *scale = weight->part[QLOOM_SCALE];
    weight->groups = ql_extent(&scale->shape, -1);
    snprintf(made.text, sizeof made.text, "block=map,scale=%s", ql_scale_type(scale));
    return made;
}

static bool read_unpacked(const ql_checkpoint *checkpoint, ql_encoded *weight) {
    const char *element = fp8_element(weight->part[QL_DATA]);
    const keys scales = compressed_keys(checkpoint, weight);
    return ql_add_encoded(checkpoint, weight, "", "", "element=%s,%s%s", element ? element : "int",
                          scales.text, weight->part[QLOOM_ZERO] ? ",zero=int(i8)" : "");
}

/* MXFP4; or NVFP4, whose outer scale is stored as its reciprocal. */
static bool read_fp4(const ql_checkpoint *checkpoint, ql_encoded *weight) {
    if (weight->shape.rank > 0) weight->shape.extent[weight->shape.rank - 1] *= 2;
    const keys scales = scale_keys(weight, NULL);
    if (!weight->part[QLOOM_SCALE_SCALE] && !fp8_element(weight->part[QLOOM_SCALE]))
        return ql_add_encoded(checkpoint, weight, PACKED, WEIGHT, "element=e2m1,%s", scales.text);
    return ql_claim_needed(checkpoint, weight->part[QL_DATA], PACKED, ".weight_global_scale") &&
           ql_add_encoded(checkpoint, weight, PACKED, WEIGHT,
                          "element=e2m1,%s,scale=(element=e4m3),decode=(level*(scale/scale_scale)),"
                          "recipe=(scale_scale=highest*scale_highest/shared(amax);"
                          "scale=amax/highest*scale_scale;q=x/(stored(scale)/scale_scale))",
                          scales.text);
}

static bool read_shape(const ql_checkpoint *checkpoint, const ql_tensor *codes,
                       qloom_shape *shape) {
    const ql_tensor *stated = ql_claim_needed(checkpoint, codes, PACKED, ".weight_shape");
    if (!stated) return false;
    const bool is_wide = ql_has_dtype(stated, "I64");
    if ((!is_wide && !ql_has_dtype(stated, "I32")) || stated->elements != codes->shape.rank)
        return QL_REFUSE(checkpoint, stated, "is not an integer for each axis of the weight");
    void *extents = ql_read_bytes(stated, 0, stated->bytes, NULL, checkpoint->error);
    if (!extents) return false;
    for (int axis = 0; axis < shape->rank; axis++)
        shape->extent[axis] = is_wide ? ((int64_t *)extents)[axis] : ((int32_t *)extents)[axis];
    free(extents);
    int64_t elements;
    return ql_count_elements(shape, &elements) ||
           QL_REFUSE(checkpoint, stated, "is negative or impossibly large");
}

/* In older releases a code never ran on into the next word; `in_word` is 0 if codes do. */
static int64_t words_for(int64_t count, int bits, int in_word) {
    return in_word ? ql_ceil_div(count, in_word) : ql_ceil_div(count * bits, 32);
}

static bool find_packing(const ql_checkpoint *checkpoint, const ql_encoded *weight, int *bits,
                         int *in_word) {
    const ql_tensor *codes = weight->part[QL_DATA];
    const int64_t columns = ql_extent(&weight->shape, -1), words = ql_extent(&codes->shape, -1);
    for (size_t i = 0; i < count_groups(checkpoint); i++) {
        const json_int_t stated = json_integer_value(group_setting(checkpoint, i, "num_bits"));
        if (stated < 2 || stated > 8 || stated == *bits) continue;
        const int width = (int)stated;
        const int whole = words_for(columns, width, 0) == words ? 0 : 32 / width;
        if (words_for(columns, width, whole) != words) continue;
        if (*bits)
            return QL_REFUSE(checkpoint, codes, "its shape fits both %d and %d bits", *bits, width);
        *bits = width;
        *in_word = whole;
    }
    return *bits || QL_REFUSE(checkpoint, codes, "its shape %s fits no num_bits of the config",
                              ql_shape_label(&codes->shape).text);
}

static bool read_packed(const ql_checkpoint *checkpoint, ql_encoded *weight) {
    int bits = 0, in_word = 0;
    if (!read_shape(checkpoint, weight->part[QL_DATA], &weight->shape) ||
        !find_packing(checkpoint, weight, &bits, &in_word))
        return false;

    const ql_tensor *zero = weight->part[QLOOM_ZERO], *scale = weight->part[QLOOM_SCALE];
    if (zero && ql_has_dtype(zero, "I32")) {
        qloom_shape wanted = scale->shape;
        if (wanted.rank >= 2)
            wanted.extent[wanted.rank - 2] =
                words_for(ql_extent(&weight->shape, -2), bits, in_word);
        if (wanted.rank < 2 || ql_extent(&scale->shape, -2) != ql_extent(&weight->shape, -2) ||
            !ql_is_shaped(zero, &wanted))
            return QL_REFUSE(checkpoint, zero, "is not shaped %s", ql_shape_label(&wanted).text);
        weight->zero_bits = bits;
        weight->zeros_in_word = in_word;
    }
    char store[64] = "u32";
    if (in_word)
        snprintf(store, sizeof store, "(bytes=4;unit=u32;codes=%d@0(%d:%d))", bits, in_word, bits);
    const char *zero_key = !zero ? "none" : weight->zero_bits ? "int(u8)" : "int(i8)";
    const keys scales = compressed_keys(checkpoint, weight);
    return ql_add_encoded(checkpoint, weight, PACKED, WEIGHT,
                          "bits=%d,signed=false,offset=%d,store=%s,%s,zero=%s", bits,
                          weight->zero_bits ? 0 : 1 << (bits - 1), store, scales.text, zero_key);
}

bool ql_read_compressed(const ql_checkpoint *checkpoint, const ql_tensor *codes) {
    drop_if_of_cache(checkpoint, codes);
    const bool is_packed = ql_name_ends(codes, PACKED);
    const char *ending = is_packed ? PACKED : WEIGHT;
    if (!ql_name_ends(codes, ending)) return true;
    drop_activations(checkpoint, codes, ending);
    const bool is_coded = is_packed || fp8_element(codes) || ql_has_dtype(codes, "I8");
    if (!is_coded && !(ql_is_float(codes->dtype) && ql_sibling(checkpoint, codes, "", "_scale")))
        return true;

    ql_encoded weight = {.part[QL_DATA] = codes, .shape = codes->shape};
    if (!find_parts(checkpoint, ending, &weight)) return false;
    if (!is_coded) return true; /* saved uncompressed, so these are the floats already */
    if (!is_packed) return read_unpacked(checkpoint, &weight);
    return (ql_has_dtype(codes, "U8") ? read_fp4 : read_packed)(checkpoint, &weight);
}
