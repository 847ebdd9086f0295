-- The codelets of a scheme's products, described to the driver as a ql_panels.
local affine = require "matmul.affine"
local byte_stacks = require "matmul.stacks.bytes"
local direct = require "matmul.direct"
local float_arithmetic = require "matmul.arithmetic.floats"
local floats = require "matmul.floats"
local graph = require "formula.graph"
local integer = require "matmul.integer"
local list = require "dsl.list"
local panel = require "matmul.panel"
local plan_codelets = require "ops.plan"
local simd = require "dsl.simd"
local spread = require "matmul.spread"
local stacking = require "matmul.stacks.stacking"

-- The fastest first. Floats, which can multiply anything, come after these.
local INTEGER_ARITHMETICS = { "bytes", "words" }

local function fields_read(variant)
    local read = {}
    for _, node in ipairs(graph.under { variant.program.decode }) do
        if node.op == "field" then read[node.index] = true end
    end
    return read
end

local function stack_bytes(unit, k)
    local signed = simd.stacked_bytes and k.arithmetic.item_size == 1 and byte_stacks.signed(k)
    local s = signed and require("matmul.stacks." .. simd.stacked_bytes)(signed)
    return s and stacking.describe(unit, s, integer.signature(k)) or nil
end

local function plan_integers(unit, scheme, format, p, form, is_lean)
    local products = {}
    for _, name in ipairs(INTEGER_ARITHMETICS) do
        local a = require("matmul.arithmetic." .. name)(p, form)
        local in_spans = a and a.in_spans and affine.in_spans(form, scheme.grouping.span, format, p, a.reach)
        products[#products + 1] = in_spans and integer.product(scheme, p, in_spans, a) or nil
        products[#products + 1] = a and integer.product(scheme, p, form, a)
    end
    return list.map(is_lean and { products[1] } or products, function(k, position)
        local members = integer.codelets(unit, k, position == 1)
        members.stacking = position == 1 and stack_bytes(unit, k)
        members.on_records = position == 1 and direct(unit, k, format)
        return members
    end)
end

local function plan_fetching(p)
    local best = simd.fetching
    local ahead = p.planes[#p.planes].width < 4 and best.ahead_of_narrow or best.ahead
    return { streams = best.streams, ahead = ahead, ahead_alone = best.ahead_alone }
end

local function has_type(scheme, type)
    return not list.all(scheme.variants, function(variant) return variant.type ~= type end)
end

--- For activations whose scales are given. `like` is a scheme whose float types are the only ones wanted.
local function plan_quantizer(unit, activations, plan, like)
    plan.activation_format = unit:format(activations.variants[1].format)
    plan.quantizer = list.map(activations.variants, function(variant)
        if not has_type(like, variant.type) then return "NULL" end
        local codelets = plan_codelets(unit, activations, variant, { quantize = true }, true)
        return unit:struct("codelets", "ql_codelets", codelets)
    end)
end

---@param unit Unit
---@param scheme Scheme
---@param variant Variant
---@param parse fun(text: string): Scheme
---@param is_lean boolean only the default activations are wanted, in the scheme's own float types
---@return table
return function(unit, scheme, variant, parse, is_lean)
    local p = panel.new(scheme, variant, fields_read(variant))
    local plan = {
        rows = p.rows, unit = p.unit, unit_bytes = p.unit_bytes, tile = spread.tile(scheme, variant.format, p),
        codes_tile = spread.codes_tile(variant.format, p), fetching = plan_fetching(p), field_count = #p.fields,
        field = list.map(p.fields, function(field)
            return {
                unit.enum("QLOOM_", field.name), field.size, field.columns, field.offset or 0,
                field.bits or 0, field.shift or 0,
            }
        end),
    }
    local signature = ("%s; %s; %d"):format(panel.signature(p), panel.field_signature(p), plan.tile)
    plan.layout = ("0x%X"):format(unit.hash(signature))
    plan.spread_records, plan.spread_codes = spread.codelets(unit, scheme, variant.format, p)
    plan.keeps_records = scheme.grid and plan.spread_records ~= "NULL" or nil
    plan.read_codes = float_arithmetic.read_codes(unit, p)
    plan.finish, plan.widen = floats.codelets(unit)

    local form = affine.of(scheme, variant, p)
    plan.arithmetic = form and plan_integers(unit, scheme, variant.format, p, form, is_lean) or {}
    table.insert(plan.arithmetic, float_arithmetic.codelets(unit, scheme, variant, p))
    if form then
        local activations = parse("bits=8,block=" .. scheme.grouping.default_activation_block)
        plan_quantizer(unit, activations, plan, is_lean and scheme or activations)
    end
    return plan
end
