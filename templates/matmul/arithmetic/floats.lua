-- Weights and activations meet as floats. One token meets them as they are decoded, and each block's
-- factor once, after its sum. Many meet the weights that dequantize gives, in a buffer.
local affine = require "matmul.affine"
local bf16 = require "matmul.stacks.bf16"
local code = require "dsl.code"
local columns = require "matmul.columns"
local driver = require "driver"
local graph = require "formula.graph"
local list = require "dsl.list"
local lower = require "formula.lower"
local panel = require "matmul.panel"
local simd = require "dsl.simd"
local stacking = require "matmul.stacks.stacking"
local tokens = require "matmul.tokens"
local types = require "dsl.types"
local value = require "dsl.value"

local float = {}

local TOKEN_LAYOUT = 1 -- has no codelet to be named after
local PREFETCHED_AT_ONCE = 2 * driver.CACHE_LINE

local function write_columns(p, each_column)
    panel.each_unit(p, 0, false, function()
        columns.each_half(function()
            local own_unit = code.item("expanded", 4 * p.rows * p.unit, "unit")
            code.define("char *const", "out", code.item(own_unit, simd.bytes, "half"))
            each_column(function(column, items) items:store(code.plus("out", 4 * p.rows * column)) end)
        end)
    end)
end

local function activation(address)
    return value.splat(simd.register("f32"), ("SCALAR(float, %s)"):format(address))
end

--- The node's value for every code, a code to a lane; nil unless a register can serve as such a table.
local function tabulate(scheme, p, node, block)
    local codes = 1 << p.planes[1].width
    if not simd.pick_lanes or #p.planes > 1 or p.is_ternary or codes > simd.lanes then return nil end
    if not list.all(graph.under { node }, function(operand) return operand.op ~= "field" end) then return nil end
    local every_code = list.of(simd.lanes, function(lane) return lane % codes - p.flip end)
    return columns.element(scheme, node, value.lanes(simd.register("i32"), every_code), block)
end

--- The bits above a code are left in, since picking lanes ignores them.
local function column_from_table(p, levels, column)
    local address, at = columns.place(p.planes[1], column)
    return simd.pick_lanes(levels, value.load(simd.register("u32"), address) >> at)
end

--- Asks for the lines ahead that fall to one column of a half. All at once, they would leave memory
--- idle for the rest of the unit.
local function prefetch_share(p, column)
    local start, size = panel.share(p)
    local share = size // panel.HALVES
    local function asked_before(own)
        return -(-share * own // p.unit // PREFETCHED_AT_ONCE) * PREFETCHED_AT_ONCE
    end
    local first, limit = asked_before(column), math.min(share, asked_before(column + 1))
    if first < limit then panel.prefetch_codes(code.plus(code.item(start, share, "half"), first), limit - first) end
end

local function add_product(sum, w, x)
    return sum and simd.multiply_add(w, x, sum) or w * x
end

--- A group's products, a column at a time.
local function sum_columns(p, first, weights_of)
    local sums = {}
    for column = first, first + p.group - 1 do
        prefetch_share(p, column)
        local x, chain = activation(code.plus("token0 + at", 4 * column)), column % panel.STEP + 1
        sums[chain] = add_product(sums[chain], weights_of(column), x):let("sum")
    end
    return list.fold(sums, function(a, b) return a + b end)
end

--- Puts the unit's activations at `paired`, in the order of columns.as_f16: of bytes, 0 and 2 and then 1 and 3.
local function pair_activations(p, format)
    local own = code.item("token0", 4 * p.unit, "unit")
    if format.wide then return code.define("const char *const", "paired", own) end
    local type = types.vector("f32", math.min(simd.lanes, p.unit & -p.unit))
    code.line("_Alignas(64) char paired[%d];", 4 * p.unit)
    for at = 0, 4 * p.unit - 1, type.bytes do
        local x = value.load(type, code.plus(own, at))
        value.shuffle(x, x, type.lanes, function(lane) return lane & ~3 | lane >> 1 & 1 | lane << 1 & 2 end)
            :store(code.plus("paired", at))
    end
    code.line("ESCAPE(paired);")
end

--- A group's products, for codes that convert as f16. A register of those has two columns of half as many
--- rows, and the sums stay so until the end.
local function sum_pairs(p, first, format)
    local sums, converted = { {}, {} }, nil
    for column = first, first + p.group - 1, 2 do
        prefetch_share(p, column)
        prefetch_share(p, column + 1)
        local address, at = columns.place(p.planes[1], column)
        if at == 0 then converted = columns.as_f16(format, value.load(simd.register("u16"), address)) end
        local pair = ("SCALAR(uint64_t, %s)"):format(code.plus("paired", 4 * column))
        local x, chain = value.splat(simd.register("u64"), pair):as("f32"):let("x"), column // 2 % 2 + 1
        for i, halves in ipairs(converted[at // 16 + 1]:halves()) do
            sums[i][chain] = add_product(sums[i][chain], simd.from_f16(halves), x):var("sum")
            sums[i][chain]:pin()
        end
    end
    local even, odd = simd.unzip(sums[1][1] + sums[1][2], sums[2][1] + sums[2][2])
    return (even + odd) * format.f16_factor
end

local function write_fused(scheme, variant, p)
    local level, factor = affine.factors(variant.program.decode)
    local levels = tabulate(scheme, p, level, columns.block(scheme, p, 0))
    local format = level.op == "level" and columns.convertible(scheme)

    --- Adds the token's products with the unit to `total`, for the rows of `half`.
    local function add_unit(total)
        local loaded = {}
        for first = 0, p.unit - 1, p.group do
            local block = columns.block(scheme, p, first // p.group)
            local sum = format and sum_pairs(p, first, format) or sum_columns(p, first, function(column)
                return levels and column_from_table(p, levels, column)
                    or columns.element(scheme, level, columns.codes(p, column, loaded), block)
            end)
            total = (factor and simd.multiply_add(sum, block:value(factor), total) or total + sum):let("total")
        end
        return total
    end

    code.loop("unit", "units", 1, function()
        if format then pair_activations(p, format) end
        panel.each_panel(true, function()
            panel.enter_unit(p, 4 * p.unit)
            panel.prefetch_fields(p)
            columns.each_half(function()
                local address = code.item(code.item("first_totals", 4 * p.rows, "stream"), simd.bytes, "half")
                add_unit(value.load(simd.register("f32"), address)):store(address)
            end)
        end)
    end)
end

--- Decoding waits for memory and multiplying does not, so this fetches the codes that are decoded next:
--- `fetched` bytes for each step.
local function write_decoded(p, count, fetched)
    local type = simd.register("f32")
    local function total_at(t, h) return code.plus("first_totals", 4 * (t * p.rows + h * simd.lanes)) end
    local sums = list.of(count, function()
        return list.of(panel.HALVES, function() return value.splat(type, 0):var("sum") end)
    end)
    code.loop("column", "units", panel.STEP, function()
        for line = 0, fetched - 1, driver.CACHE_LINE do
            code.prefetch(code.plus(code.item("first_codes", fetched // panel.STEP, "column"), line), "ahead")
        end
        for column = 0, panel.STEP - 1 do
            local weights = list.of(panel.HALVES, function(h)
                local address = code.item("first_codes", 4 * p.rows, "column")
                return value.load(type, code.plus(address, 4 * p.rows * column + h * simd.bytes)):let("w")
            end)
            for t, own in ipairs(sums) do
                local x = activation(code.plus(("token%d + 4 * column"):format(t - 1), 4 * column)):let("x")
                for h, sum in ipairs(own) do
                    sum:set(simd.multiply_add(weights[h], x, sum))
                    sum:pin()
                end
            end
            code.line("KEEP_ORDER();")
        end
    end)
    for t, own in ipairs(sums) do
        for h, sum in ipairs(own) do (value.load(type, total_at(t - 1, h - 1)) + sum):store(total_at(t - 1, h - 1)) end
    end
end

--- The members of a ql_arithmetic.
---@param unit Unit
---@param scheme Scheme
---@param variant Variant
---@param p Panel
---@return table
function float.codelets(unit, scheme, variant, p)
    local key = table.concat({
        panel.signature(p), panel.field_signature(p), lower.signature(scheme, { variant.program.decode }, {}),
    }, "; ")
    local function codelet(name, own_key, about, write)
        return unit:codelet { shape = "ql_multiplier", name = name, key = own_key, about = about, write = write }
    end
    local decoded, fetched = {}, p.unit_bytes * panel.STEP // p.unit // 16 * 16
    for _, count in ipairs(simd.float_tokens) do
        decoded[("[%d]"):format(count)] = codelet(("multiply_decoded_%dx%d"):format(count, p.rows), fetched,
            ("%d x %d rows of floats."):format(count, p.rows), function() write_decoded(p, count, fetched) end)
    end
    local fused = codelet("multiply_floats_1x" .. p.rows, key, ("1 x %s, as floats."):format(panel.signature(p)),
        function() write_fused(scheme, variant, p) end)
    local decode = codelet("decode_panel", key, ("Decodes %s."):format(panel.signature(p)),
        function() write_columns(p, function(use) columns.decode(scheme, p, variant.program.decode, use) end) end)
    local stacked = simd.stacked_bf16 and bf16.suits(p)
        and require("matmul.stacks." .. simd.stacked_bf16)(scheme, variant.program.decode, p)
    return {
        operand = "QL_OPERAND_FLOATS", by_tokens = { ["[1]"] = fused },
        stacking = stacked and stacking.describe(unit, stacked, key),
        tokens = { layout = TOKEN_LAYOUT, cell = 1, cell_bytes = 4, multiple = tokens.multiple(p, 1) },
        expanded = { expand = decode, by_tokens = decoded, unit = 1, unit_bytes = 4 * p.rows },
    }
end

--- The codelet that puts codes where decoding would put weights.
---@param unit Unit
---@param p Panel
---@return string
function float.read_codes(unit, p)
    local function each_column(use)
        local loaded = {}
        for column = 0, p.unit - 1 do use(column, columns.codes(p, column, loaded)) end
    end
    return unit:codelet {
        shape = "ql_multiplier", name = "read_codes", key = panel.signature(p) .. panel.field_signature(p),
        about = ("The codes of %s."):format(panel.signature(p)), write = function() write_columns(p, each_column) end,
    }
end

return float
