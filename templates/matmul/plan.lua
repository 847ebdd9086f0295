-- The codelets of a scheme's products, described to the driver as a ql_panels.
local affine = require "matmul.affine"
local arithmetic = require "matmul.arithmetic"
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

--- The fastest first. The others serve unusual activations, so they get fewer codelets.
local function plan_integers(unit, scheme, format, p, form, is_lean)
    local on_bytes, on_words = arithmetic.on_bytes(p, form), arithmetic.on_words(p, form)
    local ways = {}
    local function add(own_form, own)
        if not own_form or not own or is_lean and #ways > 0 then return end
        local k, is_first = { scheme = scheme, panel = p, form = own_form, arithmetic = own }, #ways == 0
        local most = own.words and simd.most_word_tokens or math.huge
        local counts = list.filter(simd.integer_tokens, function(tokens) return tokens <= most end)
        if not is_first and #counts > 2 then counts = { 1, counts[#counts] } end
        local way = integer.codelets(unit, k, counts, is_first)
        way.on_records, ways[#ways + 1] = is_first and direct(unit, k, format), way
    end
    add(affine.in_spans(form, scheme.grouping.span, format, p), on_bytes or on_words)
    add(form, on_bytes)
    add(form, on_words)
    return ways
end

local function plan_fetching(p)
    local best = simd.fetching
    local ahead = p.planes[#p.planes].width < 4 and best.ahead_of_narrow or best.ahead
    return { streams = best.streams, ahead = ahead, ahead_alone = best.ahead_alone }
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
        fetching = plan_fetching(p), field_count = #p.fields,
        field = list.map(p.fields, function(field)
            return { unit.enum("QLOOM_", field.name), field.size, field.columns, field.offset or 0 }
        end),
    }
    local signature = ("%s; %s; %d"):format(panel.signature(p), panel.field_signature(p), plan.tile)
    plan.layout = ("0x%X"):format(unit.hash(signature))
    plan.spread_records, plan.spread_codes = spread.codelets(unit, scheme, variant.format, p)
    plan.finish, plan.widen = floats.codelets(unit)

    local form = affine.of(scheme, variant, p)
    plan.arithmetic = form and plan_integers(unit, scheme, variant.format, p, form, is_lean) or {}
    table.insert(plan.arithmetic, float.codelets(unit, scheme, variant, p))
    if form then
        local activations = parse("bits=8,block=" .. scheme.grouping.default_activation_block)
        plan_quantizer(unit, activations, plan, is_lean and scheme or activations)
    end
    return plan
end
