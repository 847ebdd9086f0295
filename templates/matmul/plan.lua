-- The codelets of a scheme's products, described to the driver as a ql_panels.
local affine = require "matmul.affine"
local direct = require "matmul.direct"
local float = require "matmul.float"
local floats = require "matmul.floats"
local graph = require "formula.graph"
local integer = require "matmul.integer"
local list = require "dsl.list"
local panel = require "matmul.panel"
local plan_codelets = require "ops.plan"
local simd = require "dsl.simd"
local spread = require "matmul.spread"

local function fields_read(variant)
    local read = {}
    for _, node in ipairs(graph.under { variant.program.decode }) do
        if node.op == "field" then read[node.index] = true end
    end
    return read
end

--- Words are the second choice where bytes will do, so they get fewer codelets there.
local function plan_integers(unit, scheme, format, p, form, arithmetic, is_lean)
    local on_bytes, on_words = integer.on_bytes(p, form), integer.on_words(p, form)
    local counts = list.filter(simd.integer_tokens, function(tokens) return tokens <= simd.most_word_tokens end)
    local function add(operand, own, tokens)
        arithmetic[operand] = integer.codelets(unit, scheme, p, form, own, tokens)
        return arithmetic[operand]
    end
    local first = on_bytes and add("[QL_OPERAND_BYTES]", on_bytes, simd.integer_tokens)
        or add("[QL_OPERAND_WORDS]", on_words, counts)
    first.on_records = direct(unit, scheme, format, p, form, on_bytes or on_words)
    if on_bytes and not is_lean then
        add("[QL_OPERAND_WORDS]", on_words, { 1, #counts > 1 and counts[#counts] or nil })
    end
end

local function has_type(scheme, type)
    return not list.all(scheme.variants, function(variant) return variant.type ~= type end)
end

--- `like` is a scheme whose float types are the only ones wanted.
local function plan_quantizer(unit, activations, plan, like)
    plan.activation_format = unit:format(activations.variants[1].format)
    plan.quantizer = list.map(activations.variants, function(variant)
        if not has_type(like, variant.type) then return "NULL" end
        return unit:struct("codelets", "ql_codelets", plan_codelets(unit, activations, variant, { quantize = true }))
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
        field_count = #p.fields,
        field = list.map(p.fields, function(field)
            return { unit.enum("QLOOM_", field.name), field.size, field.columns, field.offset or 0 }
        end),
    }
    local signature = ("%s; %s; %d"):format(panel.signature(p), panel.field_signature(p), plan.tile)
    plan.layout = ("0x%X"):format(unit.hash(signature))
    plan.spread_records, plan.spread_codes = spread.codelets(unit, scheme, variant.format, p)
    plan.finish, plan.widen = floats.codelets(unit)

    local fused, decode, decoded = float.codelets(unit, scheme, variant, p)
    plan.arithmetic = { ["[QL_OPERAND_FLOATS]"] = { by_tokens = { ["[1]"] = fused } } }
    plan.decode, plan.decoded = decode, { by_tokens = decoded }

    local form = affine(scheme, variant, p.flip)
    if form then
        plan_integers(unit, scheme, variant.format, p, form, plan.arithmetic, is_lean)
        local activations = parse("bits=8,block=" .. scheme.grouping.default_activation_block)
        plan_quantizer(unit, activations, plan, is_lean and scheme or activations)
    end
    return plan
end
