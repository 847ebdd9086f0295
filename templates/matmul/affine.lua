-- Decoding as slope * (weight - centre) + intercept, where a weight is a small unsigned integer and
-- the slope and intercept belong to the block. Integer products need this form, and exactly.
local graph = require "formula.graph"
local list = require "dsl.list"
local minifloat = require "formula.minifloat"
local panel = require "matmul.panel"
local simd = require "dsl.simd"

local affine = {}

local MOST_LEVELS = 64 -- that byte shuffles look up at a useful speed
local UNSIGNED_ROOM = 512 -- the largest weight times columns that 16-bit sums hold with no centre
local LARGEST_MULTIPLIER = 255

---@class Affine
---@field slope Node
---@field intercept? Node
---@field centre integer
---@field largest integer weight
---@field weights? integer[] by code, unless the codes are the weights
---@field span? integer columns that share the slope
---@field multiplier? Multiplier scales it further for each group
---@field intercept_lasts? boolean through the span

---@class Multiplier a stored integer, less an offset
---@field field string
---@field offset integer
---@field is_odd? boolean it is twice that, and one
---@field lowest integer
---@field highest integer

local function constant(number)
    return { op = "constant", type = "f32", scope = "constant", value = number }
end

local function negated(node)
    if node.op ~= "mul" then return { op = "neg", type = "f32", scope = "block", node } end
    return { op = "mul", type = "f32", scope = "block", node[1], negated(node[2]) } -- the outer scale, as a rule
end

--- a op b, where nil is zero.
local function combine(op, a, b)
    if op == "mul" or op == "div" then
        if not a or b.value == 1 then return a end
        if op == "mul" and a.value == 1 then return b end
    elseif not b then
        return a
    elseif not a then
        return op == "add" and b or negated(b)
    end
    return { op = op, type = "f32", scope = "block", a, b }
end

local function as_f32(node)
    return node.type == "f64" and { op = "narrow", type = "f32", scope = node.scope, node } or node
end

--- The slope and intercept of a node; nothing if it rounds to a narrow type on the way.
local function split(node, leaf)
    if node.scope ~= "element" then return { intercept = as_f32(node) } end
    if node.op == "code" or node.op == "level" then return leaf(node) end
    local a, b = split(node[1], leaf), node[2] and split(node[2], leaf)
    if not a or node[2] and not b then return nil end
    if node.op == "widen" or node.op == "narrow" then return a end
    if node.op == "add" or node.op == "sub" then
        return { slope = combine(node.op, a.slope, b.slope), intercept = combine(node.op, a.intercept, b.intercept) }
    end
    local op = node.op
    if op == "neg" then op, b = "mul", { intercept = constant(-1) } end
    if op == "mul" and b.slope then a, b = b, a end
    if op ~= "mul" and op ~= "div" or b.slope then return nil end
    return { slope = combine(op, a.slope, b.intercept), intercept = combine(op, a.intercept, b.intercept) }
end

local function levels_of(scheme, bits)
    if scheme.element == "sign" then return { -1, 1 } end
    if 1 << bits > MOST_LEVELS then return nil end
    if scheme.element == "minifloat" then
        return minifloat.levels(minifloat.format(scheme.exponent_bits, scheme.mantissa_bits))
    end
    return scheme.levels and list.of(1 << bits, function(code) return scheme.levels[code + 1] or 0 end)
end

--- The levels as multiples of one step, within a byte of each other and of zero.
local function whole_levels(levels)
    local low, high = math.min(0, table.unpack(levels)), math.max(0, table.unpack(levels))
    local top = math.max(-low, high)
    for count = 1, top > 0 and 255 or 0 do
        local step = top / count
        local multiples = list.map(levels, function(level) return math.floor(level / step + 0.5) end)
        local exact = list.all(levels, function(level, i)
            return math.abs(multiples[i] * step - level) <= math.abs(level) * 2.0 ^ -22
        end)
        if exact and (high - low) / step < 255.5 then return multiples, step end
    end
end

--- nil if the format has no such form.
---@param scheme Scheme
---@param variant Variant
---@param p Panel
---@return Affine?
function affine.of(scheme, variant, p)
    local bits, flip, form, leaf = variant.format.bits, p.flip, {}
    if scheme.element == "int" then
        local zero = flip + scheme.offset
        form.largest = (1 << bits) - 1
        -- Unsigned codes are centred too, for longer chains. Spans do without a start value where they can.
        local has_room = simd.byte_dot and simd.byte_dot.lane_bits == 32 or form.largest * p.group <= UNSIGNED_ROOM
        local needs_none = zero == 0 and scheme.grouping.span > 0 and variant.format.field.scale_scale and has_room
        form.centre = (needs_none or zero > 0 and zero <= form.largest) and zero or 1 << bits - 1
        function leaf(node)
            local rest = form.centre - (node.op == "level" and zero or flip)
            return { slope = constant(1), intercept = rest ~= 0 and constant(rest) or nil }
        end
    else
        local levels = levels_of(scheme, bits)
        local multiples, step = whole_levels(levels or { 0 })
        if not multiples then return nil end
        form.centre = -math.min(0, table.unpack(multiples))
        form.weights = list.map(multiples, function(multiple) return multiple + form.centre end)
        form.largest = math.max(table.unpack(form.weights))
        function leaf() return { slope = constant((("f"):unpack(("f"):pack(step)))) } end
    end
    local line = split(variant.program.decode, leaf)
    if not line or not line.slope then return nil end
    form.slope, form.intercept = line.slope, line.intercept
    return form
end

--- A decoding as what differs between a block's elements, times what they share, if anything.
---@param node Node
---@return Node, Node?
function affine.factors(node)
    for side = 1, node.op == "mul" and node.scope == "element" and 2 or 0 do
        local own, shared = node[side], node[3 - side]
        if shared.scope ~= "element" then
            local level, inner = affine.factors(own)
            return level, inner and combine("mul", inner, shared) or shared
        end
    end
    return node
end

--- The n of n + n + 1.
local function halved(node)
    local twice = node.op == "add" and node[2].value == 1 and node[1]
    return twice and twice.op == "add" and twice[1] == twice[2] and twice[1]
end

--- A product as a stored small integer, and what is left.
local function factor(node, format)
    local stored, offset = halved(node) or node, 0
    if node.op == "sub" and node[2].op == "constant" then stored, offset = node[1], math.tointeger(node[2].value) end
    if stored.op == "field" and stored.index == "scale" and format.field.scale.type:find("^[iu]8$") then
        local field = format.field.scale
        local values = 1 << (field.placement == "inline" and field.bits > 0 and field.bits or 8)
        local lowest = offset and (field.type == "i8" and -values // 2 or 0) - offset
        local highest = lowest and lowest + values - 1
        local is_odd = halved(node) and true
        if is_odd then lowest, highest = 2 * lowest + 1, 2 * highest + 1 end
        if not lowest or math.max(-lowest, highest) > LARGEST_MULTIPLIER then return nil end
        return { field = "scale", offset = offset, is_odd = is_odd, lowest = lowest, highest = highest }, constant(1)
    end
    for side = 1, ({ mul = 2, div = 1 })[node.op] or 0 do
        local multiplier, rest = factor(node[side], format)
        if multiplier then return multiplier, combine(node.op, rest, node[3 - side]) end
    end
end

--- The same form for whole spans; nil if it has none, or if a span's sum could overflow.
---@param form Affine
---@param span integer
---@param format Format
---@param p Panel
---@param largest_activation integer
---@return Affine?
function affine.in_spans(form, span, format, p, largest_activation)
    if span == 0 or span % p.unit ~= 0 then return nil end
    local function lasts(root)
        return list.all(graph.under { root }, function(node)
            return node.op ~= "field" or panel.lasts(p, node.index, span)
        end)
    end
    local spanning = { span = span, intercept_lasts = form.intercept and lasts(form.intercept) }
    if not lasts(form.slope) then
        spanning.multiplier, spanning.slope = factor(form.slope, format)
        local reach = math.max(form.centre, form.largest - form.centre)
        local largest_sum = reach * largest_activation * LARGEST_MULTIPLIER * span
        if not spanning.multiplier or largest_sum >= 1 << 31 or not lasts(spanning.slope) then return nil end
    end
    return setmetatable(spanning, { __index = form })
end

--- The same form, with its slope multiplied by a number.
---@param form Affine
---@param number number
---@return Affine
function affine.scaled(form, number)
    return setmetatable({ slope = combine("mul", form.slope, constant(number)) }, { __index = form })
end

return affine
