-- The C types of codelets: their parameters, and the locals that a template finds defined.
-- The locals are copies, since every store through a char pointer would reload the originals.
local driver = require "driver"
local list = require "dsl.list"

local given = { "const unsigned", "given", "blocks->given_mask" }
local book = { "const ql_codebook", "book", "*blocks->book" }

--- Copies of a struct's members, from lists of a type and names. "a=b" calls member b a.
local function copies(parameters, struct, ...)
    local shape = { parameters = parameters }
    for _, members in ipairs { ... } do
        for name, member in members[2]:gmatch("([%w_]+)=?([%w_%[%]]*)") do
            shape[#shape + 1] = { members[1], name, struct .. "->" .. (member == "" and name or member) }
        end
    end
    return shape
end

local function numbered(array, count)
    return table.concat(list.of(count, function(i) return ("%s%d=%s[%d]"):format(array, i, array, i) end), " ")
end

local FIELDS = numbered("field", driver.PANEL_FIELDS)

local shapes = {
    ql_derivation = { parameters = "UNUSED ql_blocks *blocks, size_t count", given, book },
    ql_search = {
        parameters = "ql_blocks *blocks, size_t block, UNUSED const float *elements, UNUSED const float *weights",
        given, book,
    },
    ql_vector_encoder = { parameters = "const float *values, const float *weights, size_t count, int32_t *codes" },
    ql_gatherer = { parameters = "const char *start, ptrdiff_t stride, float *columns" },
    ql_widener = { parameters = "const char *in, char *out, size_t count" },
    ql_rounder = { parameters = "const char *in, size_t blocks, char *out, float *rests, char *marks" },
    ql_layer_out = { parameters = "const int16_t *levels, const float *scales, size_t records, char *out" },
    ql_stacker = { parameters = "const char *token0, size_t units, size_t place, char *stack" },
    ql_hook = { parameters = "char *saved" },
    ql_codelet = copies("UNUSED ql_blocks *blocks, const ql_tile *tile", "tile",
        { "const char *const", "in_rows=in grad_rows=grad" }, { "char *const", "out_rows=out" },
        { "const ptrdiff_t", "in_stride out_stride ahead" }, { "const size_t", "rows cols first pitch" }),
    ql_multiplier = copies("const ql_strip *strip", "strip",
        { "const char *const", "first_codes=codes " .. FIELDS .. " " .. numbered("token", driver.MOST_TOKENS) },
        { "const ptrdiff_t", "panel_stride panel_size ahead" }, { "const size_t", "first units panels stacks" },
        { "char *const", "expanded" }, { "const bool", "into_l1" }),
    ql_spreader = copies("const ql_spreading *spreading", "spreading",
        { "const char *const", "rows" }, { "const ptrdiff_t", "stride ahead" }, { "const size_t", "tiles" },
        { "char *const", "first_codes=codes " .. FIELDS }, { "const ql_codebook *const", "book" }),
    ql_finisher = copies("const ql_panel_totals *output", "output",
        { "const float *const", "totals" }, { "char *const *const", "rows" }, { "const char *const", "bias" },
        { "const size_t", "tokens panels apart offset" }, { "const bool", "accumulate clamp" },
        { "const float", "low high" }),
}

local slots = {
    { "stat", driver.STAT_SLOTS }, { "coef", driver.COEF_SLOTS },
    { "field", driver.STORED_FIELDS }, { "given", driver.GIVEN_FIELDS },
}
for _, shape in ipairs { shapes.ql_derivation, shapes.ql_search, shapes.ql_codelet } do
    for _, array in ipairs(slots) do
        for i = 0, array[2] - 1 do
            table.insert(shape, { "char *const", array[1] .. i, ("(char *)blocks->%s[%d]"):format(array[1], i) })
        end
    end
end
table.insert(shapes.ql_codelet, given)
table.insert(shapes.ql_codelet, book)
table.insert(shapes.ql_codelet, { "const char *const", "group_of", "blocks->group_of" })
table.insert(shapes.ql_codelet, { "const size_t", "group_count", "blocks->group_count" })
table.insert(shapes.ql_multiplier, { "char *const", "first_totals", "(char *)strip->totals" })
table.insert(shapes.ql_multiplier, { "const ql_codebook", "book", "*strip->book" })

return shapes
