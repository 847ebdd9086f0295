/* What the templates are told: a request as Lua tables. A struct keeps its members' names, an
 * enumerator becomes its lower-case name, and what is absent is nil. */
#include <lauxlib.h>

#include "abi/codelet.h"
#include "abi/product.h"
#include "base/cpu.h"
#include "generator/host.h"
#include "generator/profile.h"
#include "scheme/program.h"

/* Each sets one member of the table on top of the stack from the struct's member of that name. */
#define INTEGER(from, member) set_integer(lua, #member, (from)->member)
#define BOOLEAN(from, member) set_boolean(lua, #member, (from)->member)
#define NAMED(from, member, names) set_string(lua, #member, (names)[(from)->member])
#define TYPE(from, member) set_string(lua, #member, qloom_type_name((from)->member))

static const char *const modes[] = {
    [QL_MODE_LIBRARY] = "library", [QL_MODE_PACK] = "pack", [QL_MODE_STANDALONE] = "standalone"};
static const char *const contents[] = {
    [QL_HOLDS_FLOATS] = "floats", [QL_HOLDS_CODES] = "codes", [QL_HOLDS_DATA] = "data"};
static const char *const blockings[] = {
    [QL_BLOCK_TENSOR] = "tensor", [QL_BLOCK_RUN] = "run",         [QL_BLOCK_TILE] = "tile",
    [QL_BLOCK_TOKEN] = "token",   [QL_BLOCK_CHANNEL] = "channel", [QL_BLOCK_MAP] = "map"};
static const char *const placements[] = {
    [QL_ARRAY] = "array", [QL_PACKED] = "packed", [QL_INLINE] = "inline"};
static const char *const elements[] = {[QL_ELEMENT_INT] = "int",
                                       [QL_ELEMENT_SIGN] = "sign",
                                       [QL_ELEMENT_MINIFLOAT] = "minifloat",
                                       [QL_ELEMENT_TABLE] = "table",
                                       [QL_ELEMENT_APOT] = "apot"};
static const char *const stores[] = {[QL_STORE_DENSE] = "dense",
                                     [QL_STORE_NATIVE] = "native",
                                     [QL_STORE_SLICES] = "slices",
                                     [QL_STORE_GRID] = "grid",
                                     [QL_STORE_TERNARY] = "ternary"};
static const char *const zeros[] = {[QL_ZERO_NONE] = "none",
                                    [QL_ZERO_INT] = "int",
                                    [QL_ZERO_FLOAT] = "float",
                                    [QL_ZERO_BIAS] = "bias"};
static const char *const value_types[] = {
    [QL_VALUE_F32] = "f32", [QL_VALUE_F64] = "f64", [QL_VALUE_BOOL] = "bool"};
static const char *const scopes[] = {[QL_SCOPE_CONSTANT] = "constant",
                                     [QL_SCOPE_BLOCK] = "block",
                                     [QL_SCOPE_TRIAL] = "trial",
                                     [QL_SCOPE_ELEMENT] = "element"};
#define OPERATOR_NAME(NAME, name, operands) #name,
static const char *const operators[] = {QL_OPERATORS(OPERATOR_NAME)};

/* NULL leaves it nil. */
static void set_string(lua_State *lua, const char *key, const char *value) {
    lua_pushstring(lua, value);
    lua_setfield(lua, -2, key);
}

static void set_integer(lua_State *lua, const char *key, lua_Integer value) {
    lua_pushinteger(lua, value);
    lua_setfield(lua, -2, key);
}

static void set_boolean(lua_State *lua, const char *key, bool value) {
    lua_pushboolean(lua, value);
    lua_setfield(lua, -2, key);
}

/* Moves the value on top to the end of the list beneath it. */
static void append(lua_State *lua) {
    lua_rawseti(lua, -2, (lua_Integer)lua_rawlen(lua, -2) + 1);
}

static void set_integers(lua_State *lua, const char *key, const int *values, int count) {
    lua_createtable(lua, count, 0);
    for (int i = 0; i < count; i++) {
        lua_pushinteger(lua, values[i]);
        append(lua);
    }
    lua_setfield(lua, -2, key);
}

/* ---- The driver ---- */

#define CONSTANT(name) set_integer(lua, #name, QL_##name)

int ql_open_driver(lua_State *lua) {
    lua_newtable(lua);
    CONSTANT(SLAB_BLOCKS);
    CONSTANT(STAT_SLOTS);
    CONSTANT(COEF_SLOTS);
    CONSTANT(STAGES);
    CONSTANT(EDGE_BYTES);
    CONSTANT(STORED_FIELDS);
    CONSTANT(GIVEN_FIELDS);
    CONSTANT(GRADIENT_SLOT);
    CONSTANT(LONGEST_RUN);
    CONSTANT(BAND_ROWS);
    CONSTANT(FLAT);
    CONSTANT(GRID_REACH);
    CONSTANT(COLUMNS_A_STEP);
    CONSTANT(CACHE_LINE);
    CONSTANT(PANEL_FIELDS);
    CONSTANT(MOST_TILE_BYTES);
    CONSTANT(MOST_TOKENS);
    CONSTANT(FEW_TOKENS);
    CONSTANT(CODES_A_BYTE_FETCHED);
    CONSTANT(KEPT_TILE);
    CONSTANT(BYTE_REACH);
    CONSTANT(WORD_REACH);

    lua_newtable(lua);
    for (qloom_field f = 0; qloom_field_name(f); f++) set_integer(lua, qloom_field_name(f), f);
    lua_setfield(lua, -2, "field_number");
    lua_newtable(lua);
    for (qloom_op op = 0; qloom_op_name(op); op++) set_integer(lua, qloom_op_name(op), op);
    lua_setfield(lua, -2, "op_number");
    lua_newtable(lua);
    for (qloom_op op = 0; qloom_op_name(op); op++) {
        if (!ql_is_tensor_op(op)) continue;
        lua_newtable(lua);
        set_string(lua, "name", ql_operations[op].name);
        set_string(lua, "reads", contents[ql_operations[op].in]);
        set_string(lua, "writes", contents[ql_operations[op].out]);
        BOOLEAN(&ql_operations[op], is_gradient);
        append(lua);
    }
    lua_setfield(lua, -2, "operations");
    return 1;
}

/* ---- Formats ---- */

static void set_fields(lua_State *lua, const ql_field_format *fields) {
    lua_newtable(lua);
    for (qloom_field f = 0; qloom_field_name(f); f++) {
        if (fields[f].placement == QL_ABSENT) continue;
        lua_newtable(lua);
        NAMED(&fields[f], placement, placements);
        TYPE(&fields[f], type);
        INTEGER(&fields[f], bits);
        INTEGER(&fields[f], shared_by);
        BOOLEAN(&fields[f], per_tensor);
        INTEGER(&fields[f], offset);
        BOOLEAN(&fields[f], carries);
        BOOLEAN(&fields[f], reordered);
        if (fields[f].reordered) set_integers(lua, "place", fields[f].place, QL_MAX_UNIT_BITS);
        lua_setfield(lua, -2, qloom_field_name(f));
    }
    lua_setfield(lua, -2, "field");
}

static void set_vectors(lua_State *lua, const ql_vectors *vectors) {
    lua_newtable(lua);
    INTEGER(vectors, length);
    INTEGER(vectors, entry_bits);
    INTEGER(vectors, run);
    INTEGER(vectors, sign_bits);
    lua_setfield(lua, -2, "vectors");
}

static void set_format(lua_State *lua, const ql_format *format) {
    lua_newtable(lua);
    TYPE(format, code_type);
    INTEGER(format, bits);
    INTEGER(format, table_size);
    BOOLEAN(format, is_ternary);
    if (format->vectors.length) set_vectors(lua, &format->vectors);
    NAMED(format, blocking, blockings);
    INTEGER(format, block);
    INTEGER(format, block_rows);
    INTEGER(format, axis);
    INTEGER(format, last_axis);
    INTEGER(format, pack_axis);
    INTEGER(format, record_codes);
    INTEGER(format, record_bytes);
    INTEGER(format, unit_bytes);
    BOOLEAN(format, whole_records);
    BOOLEAN(format, refuse_tail);
    BOOLEAN(format, refuse_empty);
    BOOLEAN(format, whole_blocks);
    INTEGER(format, min_rank);
    BOOLEAN(format, weighs);
    INTEGER(format, mismatch);
    set_fields(lua, format->field);
    lua_setfield(lua, -2, "format");
}

/* ---- Programs. `nodes` is where their list is on the stack. ---- */

/* QL_NO_NODE becomes index 0, which is nil. */
static void push_reference(lua_State *lua, int nodes, int node) {
    lua_rawgeti(lua, nodes, node + 1);
}

static void set_reference(lua_State *lua, int nodes, const char *key, int node) {
    push_reference(lua, nodes, node);
    lua_setfield(lua, -2, key);
}

static const char *index_name(const ql_node *node) {
    switch (node->op) {
    case QL_OP_FIELD:
    case QL_OP_GIVEN:
    case QL_OP_IF_GIVEN: return qloom_field_name(node->index);
    case QL_OP_ROUND: return qloom_type_name(node->index);
    default: return NULL;
    }
}

static void push_node(lua_State *lua, int nodes, const ql_node *node, int id, const char *name) {
    const int operands[] = {node->a, node->b, node->c};
    lua_newtable(lua);
    for (int i = 0; i < 3 && operands[i] != QL_NO_NODE; i++) {
        push_reference(lua, nodes, operands[i]);
        append(lua);
    }
    set_integer(lua, "id", id);
    NAMED(node, op, operators);
    NAMED(node, type, value_types);
    NAMED(node, scope, scopes);
    set_string(lua, "index", index_name(node));
    if (*name) set_string(lua, "name", name);
    if (node->op == QL_OP_CONSTANT) {
        lua_pushnumber(lua, node->value);
        lua_setfield(lua, -2, "value");
    }
}

#define ROOT(member) set_reference(lua, nodes, #member, program->member)

static void set_program(lua_State *lua, const ql_program *program, const ql_node_names *names) {
    lua_createtable(lua, program->count, 0);
    const int nodes = lua_gettop(lua);
    for (int i = 0; i < program->count; i++) {
        push_node(lua, nodes, &program->node[i], i + 1, names->text[program->node[i].name]);
        append(lua);
    }

    lua_newtable(lua);
    ROOT(code);
    ROOT(decode);
    ROOT(min_grad);
    ROOT(max_grad);
    lua_newtable(lua);
    for (qloom_op op = 0; qloom_op_name(op); op++)
        set_reference(lua, nodes, qloom_op_name(op), program->result[op]);
    lua_setfield(lua, -2, "result");
    lua_newtable(lua);
    for (qloom_field f = QLOOM_SCALE; f <= QLOOM_ZERO; f++) {
        lua_pushnumber(lua, program->cap[f]);
        lua_setfield(lua, -2, qloom_field_name(f));
    }
    lua_setfield(lua, -2, "cap");
    lua_newtable(lua);
    for (qloom_field f = 0; qloom_field_name(f); f++)
        set_reference(lua, nodes, qloom_field_name(f), program->field[f]);
    lua_setfield(lua, -2, "field");
    lua_insert(lua, nodes);
    lua_setfield(lua, -2, "nodes");
    lua_setfield(lua, -2, "program");
}

/* ---- Schemes ---- */

static void append_variant(lua_State *lua, const ql_scheme *scheme, qloom_type type,
                           qloom_type input, bool decode_only) {
    ql_format format;
    ql_program program;
    ql_node_names names = {0};
    ql_bind(scheme, input, &format);
    ql_compile_named(scheme, input, &program, &names);

    lua_newtable(lua);
    set_string(lua, "type", qloom_type_name(type));
    set_string(lua, "input", qloom_type_name(input));
    set_boolean(lua, "decode_only", decode_only);
    set_format(lua, &format);
    set_program(lua, &program, &names);
    append(lua);
}

/* One for each float type. Where decoding depends on the type that was quantized, there is one more
 * for decoding each other type's data to it. */
static void set_variants(lua_State *lua, const ql_scheme *scheme, unsigned types) {
    const bool fixed = scheme->input >= 0;
    lua_newtable(lua);
    for (qloom_type type = QLOOM_F32; type <= QLOOM_BF16; type++) {
        if (!(types >> type & 1)) continue;
        append_variant(lua, scheme, type, fixed ? (qloom_type)scheme->input : type, false);
        if (fixed || !scheme->decode_uses_input) continue;
        for (qloom_type input = QLOOM_F32; input <= QLOOM_BF16; input++)
            if (input != type) append_variant(lua, scheme, type, input, true);
    }
    lua_setfield(lua, -2, "variants");
}

static void set_slices(lua_State *lua, const ql_slice *slices, int count) {
    lua_createtable(lua, count, 0);
    for (const ql_slice *slice = slices; slice < slices + count; slice++) {
        lua_newtable(lua);
        set_string(lua, "target", ql_target_name(slice->target));
        INTEGER(slice, first);
        INTEGER(slice, from);
        INTEGER(slice, width);
        INTEGER(slice, base);
        INTEGER(slice, digits);
        set_integers(lua, "radix", slice->radix, slice->digits);
        set_integers(lua, "stride", slice->stride, slice->digits);
        append(lua);
    }
    lua_setfield(lua, -2, "slices");
}

static void set_levels(lua_State *lua, const qloom_scheme *scheme) {
    const size_t count = qloom_scheme_levels(scheme, NULL, 0);
    if (count == 0) return;
    float *levels = lua_newuserdatauv(lua, count * sizeof *levels, 0);
    qloom_scheme_levels(scheme, levels, count);
    lua_createtable(lua, (int)count, 0);
    for (size_t i = 0; i < count; i++) {
        lua_pushnumber(lua, levels[i]);
        append(lua);
    }
    lua_setfield(lua, -3, "levels");
    lua_pop(lua, 1);
}

static void set_grid(lua_State *lua, const ql_grid *grid) {
    lua_newtable(lua);
    set_string(lua, "name", grid->name);
    INTEGER(grid, level_count);
    lua_createtable(lua, grid->entry_count, 0);
    for (int i = 0; i < grid->entry_count; i++) {
        lua_pushinteger(lua, grid->entries[i]);
        append(lua);
    }
    lua_setfield(lua, -2, "entries");
    lua_setfield(lua, -2, "grid");
}

static void set_grouping(lua_State *lua, const ql_format *format) {
    const ql_grouping grouping = ql_grouping_of(format);
    lua_newtable(lua);
    INTEGER(&grouping, group);
    INTEGER(&grouping, block);
    INTEGER(&grouping, padded_block);
    INTEGER(&grouping, span);
    INTEGER(&grouping, rounding_block);
    INTEGER(&grouping, default_activation_block);
    lua_setfield(lua, -2, "grouping");
}

static void push_scheme(lua_State *lua, const ql_named_scheme *named, unsigned types) {
    const ql_scheme *scheme = ql_scheme_of(named->scheme);
    char text[QLOOM_MAX_SCHEME_TEXT];
    lua_newtable(lua);
    set_string(lua, "name", named->name);
    qloom_scheme_text(named->scheme, text, sizeof text);
    set_string(lua, "text", text);
    ql_scheme_key(scheme, text, sizeof text);
    set_string(lua, "key", text);

    set_format(lua, &scheme->format);
    set_grouping(lua, &scheme->format);
    set_boolean(lua, "code_is_unit", ql_code_is_unit(&scheme->format));
    NAMED(scheme, element, elements);
    BOOLEAN(scheme, is_signed);
    INTEGER(scheme, lo);
    INTEGER(scheme, hi);
    INTEGER(scheme, offset);
    INTEGER(scheme, exponent_bits);
    INTEGER(scheme, mantissa_bits);
    INTEGER(scheme, apot_bits);
    INTEGER(scheme, apot_term_bits);
    INTEGER(scheme, level_count);
    if (scheme->element == QL_ELEMENT_TABLE || scheme->element == QL_ELEMENT_APOT)
        set_levels(lua, named->scheme);
    if (scheme->grid) set_grid(lua, ql_grid_of(scheme));
    NAMED(scheme, zero, zeros);
    NAMED(scheme, store, stores);
    INTEGER(scheme, summed_codes);
    INTEGER(scheme, slice_count);
    set_slices(lua, scheme->slices, scheme->slice_count);
    BOOLEAN(scheme, decode_uses_input);
    if (scheme->input >= 0) TYPE(scheme, input);
    set_string(lua, "formulas", scheme->formulas);
    set_variants(lua, scheme, types);
}

/* request.parse(text): a scheme that the templates need themselves, in every float type. */
static int parse_scheme(lua_State *lua) {
    qloom_scheme scheme;
    qloom_error error;
    const ql_named_scheme named = {.name = luaL_checkstring(lua, 1), .scheme = &scheme};
    if (qloom_scheme_parse(&scheme, named.name, &error) != QLOOM_OK)
        return luaL_error(lua, "%s", error.message);
    push_scheme(lua, &named, QL_ALL_TYPES);
    return 1;
}

/* ---- Tuning ---- */

/* For each float type, the members of its ql_tuning that are not 0. */
static void set_tunings(lua_State *lua, const ql_profile *profile, const qloom_scheme *scheme) {
    const uint64_t id = ql_scheme_id(scheme);
    lua_newtable(lua);
    for (qloom_type type = QLOOM_F32; type <= QLOOM_BF16; type++) {
        lua_newtable(lua);
        for (int k = 0; k < QL_KNOBS; k++) {
            const ql_profile_line *line =
                ql_profile_find(profile, (ql_kernel_id){ql_knobs[k].op, type, id});
            if (line && line->value[k] && ql_knobs[k].member)
                set_integer(lua, ql_knobs[k].member, line->value[k]);
        }
        lua_setfield(lua, -2, qloom_type_name(type));
    }
    lua_setfield(lua, -2, "tunings");
}

void ql_push_request(lua_State *lua, const ql_request *request) {
    const bool multiplies = request->ops & QL_MATMUL_OPS;
    const unsigned ops = request->ops | (multiplies ? QL_MATMUL_OPS : 0);
    const unsigned types = request->types | (multiplies ? 1U << QLOOM_F32 : 0);
    lua_newtable(lua);
    lua_pushcfunction(lua, parse_scheme);
    lua_setfield(lua, -2, "parse");
    set_string(lua, "isa", request->isa);
    BOOLEAN(request, stands_in);
    NAMED(request, mode, modes);
    INTEGER(request, shards);
    set_string(lua, "prefix", request->prefix ? request->prefix : "kernels");

    lua_newtable(lua);
    for (const ql_isa *isa = ql_isas; request->profile && isa->name; isa++) {
        lua_pushboolean(lua, ql_profile_suits(request->profile, isa->name));
        lua_setfield(lua, -2, isa->name);
    }
    lua_setfield(lua, -2, "is_tuned");

    lua_newtable(lua);
    for (const char *const *isa = request->fallbacks; isa && *isa; isa++) {
        lua_pushstring(lua, *isa);
        append(lua);
    }
    lua_setfield(lua, -2, "fallbacks");

    lua_newtable(lua);
    for (qloom_op op = 0; qloom_op_name(op); op++) {
        if (!(ops >> op & 1)) continue;
        lua_pushstring(lua, qloom_op_name(op));
        append(lua);
    }
    lua_setfield(lua, -2, "ops");

    lua_newtable(lua);
    for (size_t i = 0; i < request->count; i++) {
        push_scheme(lua, &request->schemes[i], types);
        if (request->profile) set_tunings(lua, request->profile, request->schemes[i].scheme);
        append(lua);
    }
    lua_setfield(lua, -2, "schemes");
}
