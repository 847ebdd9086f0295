-- Lowers formulas to vectors: runtime/scheme/program.h defines each operator.
local codebook = require "formula.codebook"
local driver = require "driver"
local exact = require "formula.exact"
local graph = require "formula.graph"
local list = require "dsl.list"
local minifloat = require "formula.minifloat"
local simd = require "dsl.simd"
local storage = require "formula.storage"
local value = require "dsl.value"

---@class Lowering the nodes' values in one register's worth of lanes
---@field scheme Scheme
---@field input fun(node: Node): any the value of a node that is not computed here, or nil
local Lowering = {}
Lowering.__index = Lowering

local lower = {}

---@param scheme Scheme
---@param input fun(node: Node): any
---@return Lowering
function lower.new(scheme, input)
    return setmetatable({ scheme = scheme, input = input, values = {}, codes = {}, positions = {} }, Lowering)
end

local reads_element = { saturate = true, encode = true, nearest = true, level = true }

--- What the C for these nodes depends on, besides the nodes.
---@param scheme Scheme
---@param roots Node[]
---@param slots table<Node, integer>
---@return string
function lower.signature(scheme, roots, slots)
    local traits = {}
    for _, node in ipairs(graph.under(roots, function(node) return slots[node] and {} or node end)) do
        if not slots[node] then traits[#traits + 1] = exact.product_in(scheme, node) end
        if reads_element[node.op] and not slots[node] then
            traits[#traits + 1] = node.op == "saturate" and scheme.lo .. ":" .. scheme.hi
                or ("%s %d %d %d %s"):format(scheme.element, scheme.offset, scheme.exponent_bits,
                    scheme.mantissa_bits, codebook.signature(scheme)) .. (scheme.grid and " grid" or "")
        end
    end
    return graph.signature(roots, slots) .. " " .. table.concat(traits, " ")
end

--- Applies `compute` to f32 operands, or to each half of f64 ones.
local function each(compute, a, b, c)
    if a.type then return compute(a, b, c) end
    return list.of(2, function(i) return compute(a[i + 1], b and b[i + 1], c and c[i + 1]) end)
end

local function constant(node)
    if node.type == "bool" then return value.splat(simd.register("i32"), node.value ~= 0 and -1 or 0) end
    local v = value.splat(simd.register(node.type), node.value)
    return node.type == "f64" and { v, v } or v
end

local function wide_mask(mask)
    mask = mask:let("mask")
    return list.map({ simd.zip(mask, mask) }, function(half) return half:as("i64") end)
end

local function choose(mask, a, b)
    if b.constant == "0.0f" then return (a:as("i32") & mask):as("f32") end
    return each(simd.select, a.type and mask or wide_mask(mask), a, b)
end

local function comparison(method)
    return function(a, b)
        local mask = each(function(left, right) return left[method](left, right) end, a, b)
        return mask.type and mask or (simd.unzip(mask[1]:as("i32"), mask[2]:as("i32"), "even"))
    end
end

--- Operators that work on each register alone.
local lanewise = {
    neg = function(a) return -a end,
    abs = function(a) return simd.abs(a) end,
    sqrt = function(a) return simd.sqrt(a) end,
    add = function(a, b) return a + b end,
    sub = function(a, b) return a - b end,
    mul = function(a, b) return a * b end,
    div = function(a, b) return a / b end,
    min = function(a, b) return simd.min(a, b) end,
    max = function(a, b) return simd.max(a, b) end,
    copysign = function(a, b) -- a NaN counts as positive, since CPUs differ in the sign that they give it
        return simd.add_sign(simd.abs(a), (b:as("i" .. b.type.bits) & b:eq(b)):as(b.type.kind))
    end,
    binade = function(a)
        return (a:as("u" .. a.type.bits) & (a.type.bits == 32 and 0xFF << 23 or 0x7FF << 52)):as(a.type.kind)
    end,
    both = function(a, b) return a & b end,
    either = function(a, b) return a | b end,
    invert = function(a) return ~a end,
}

local roundings = { even = true, away = true, trunc = true, floor = true, ceil = true }
for mode in pairs(roundings) do
    lanewise[mode] = function(a) return simd.round(a, mode) end
end

--- Operators that see both halves of an f64.
local whole = {
    less = comparison("lt"), less_equal = comparison("le"), equal = comparison("eq"),
    select = choose, widen = storage.widen, narrow = storage.narrow,
}

local compute = { constant = function(_, node) return constant(node) end }

function compute:if_given(node)
    local bit = 1 << driver.field_number[node.index]
    return each(function(given, derived)
        return value.new(given.type, ("given & %d ? %s : %s"):format(bit, given, derived))
    end, self:value(node[1]), self:value(node[2]))
end

for _, op in ipairs { "add", "sub" } do
    compute[op] = function(self, node)
        local fused = not simd.fma_varies and exact.product_in(self.scheme, node)
        if not fused then return each(lanewise[op], self:value(node[1]), self:value(node[2])) end
        local a, b, c = self:value(node[fused][1]), self:value(node[fused][2]), self:value(node[3 - fused])
        if op == "sub" and fused == 1 then c = -c end
        return simd.multiply_add(op == "sub" and fused == 2 and -a or a, b, c)
    end
end

function compute:round(node)
    return storage.round(node.index, self:value(node[1]))
end

for _, op in ipairs { "lowest", "highest" } do
    compute[op] = function() return value.splat(simd.register("f32"), "book." .. op) end
end

for _, op in ipairs { "code", "saturate", "encode", "nearest" } do
    compute[op] = function(self, node) return self:code(node):convert("f32") end
end

--- Whether the node is a code that is read, as i32, and not worked out here. A grid's come from a search.
local function is_read(self, node)
    return node.op == "code" or node.op == "encode" and self.scheme.grid
end

local function float_format(scheme)
    return minifloat.format(scheme.exponent_bits, scheme.mantissa_bits)
end

function compute:level(node)
    local scheme, source = self.scheme, node[1]
    local size = codebook.size(scheme)
    local is_fresh = source.op ~= "code" and source.scope == node.scope and not scheme.grid
    if scheme.element == "minifloat" and is_fresh then
        return minifloat.round(float_format(scheme), self:value(source[1]))
    elseif size and is_fresh then
        return codebook.level_at(self:position(source))
    end
    local codes = self:code(source)
    if size then return codebook.level_of(size, codes) end
    if scheme.element == "minifloat" then return minifloat.decode(float_format(scheme), codes) end
    if scheme.element == "sign" then return (codes + codes - 1):convert("f32") end
    return (scheme.offset == 0 and codes or codes - scheme.offset):convert("f32")
end

--- An f32 or bool is a Value, and an f64 a list of two.
---@param node Node
---@return Value|Value[]
function Lowering:value(node)
    if self.values[node] then return self.values[node] end
    local result = not is_read(self, node) and self.input(node)
    if not result and compute[node.op] then
        result = compute[node.op](self, node)
    elseif not result then
        local a, b, c = table.unpack(list.map(node, function(operand) return self:value(operand) end))
        result = whole[node.op] and whole[node.op](a, b, c) or each(lanewise[node.op], a, b)
    end
    -- A compiler may turn a division by a power of two into a product, and then fuse that.
    local is_product = (node.op == "mul" or node.op == "div" and node[2].op == "constant") and not self.input(node)
    local name = node.name or node.index or node.op
    self.values[node] = each(function(v) return is_product and v:unfused(name) or v:let(name) end, result)
    return self.values[node]
end

--- Where among the sorted levels an `encode` or `nearest` lands.
---@param node Node
---@return Position
function Lowering:position(node)
    if not self.positions[node] then
        local v = self:value(node[1])
        self.positions[node] = node.op == "encode" and codebook.between_midpoints(self.scheme, v)
            or codebook.nearest(codebook.size(self.scheme), v, self:value(node[2]))
    end
    return self.positions[node]
end

--- What a `saturate` node rounds, and how. Saturating commutes with rounding, so the conversion to
--- an integer can do the rounding.
---@param node Node
---@return Value|Value[], string
function Lowering:unsaturated(node)
    local source = node[1]
    if roundings[source.op] and source.scope == node.scope then return self:value(source[1]), source.op end
    return self:value(source), "even"
end

local function saturate(self, node)
    local v, mode = self:unsaturated(node)
    local if_nan = self:value(node[2])
    local lo, hi = self.scheme.lo, self.scheme.hi
    if not v.type then
        v = storage.narrow(each(function(half) return simd.round(half, mode) end, v)):let("whole")
    end
    if node[2].op == "constant" and node[2].value == lo then
        v = simd.max(value.splat(v.type, lo), v)
        return simd.to_int(simd.min(v, value.splat(v.type, hi)), mode)
    end
    return simd.to_int(simd.min(choose(v:eq(v), v, if_nan), value.splat(v.type, hi)), mode), lo
end

--- A code as i32, and perhaps a floor that it has yet to be raised to: narrowing does that free.
---@param node Node
---@return Value, integer?
function Lowering:unraised_code(node)
    local given = self.input(node)
    if given then return is_read(self, node) and given or simd.to_int(given, "trunc") end
    if node.op == "saturate" then return saturate(self, node) end
    if node.op ~= "encode" and node.op ~= "nearest" then return simd.to_int(self:value(node), "trunc") end
    local size = codebook.size(self.scheme)
    if size then return codebook.code_at(self:position(node)) end
    return minifloat.encode(float_format(self.scheme), self:value(node[1]))
end

---@param node Node
---@return Value
function Lowering:code(node)
    if not self.codes[node] then
        local codes, floor = self:unraised_code(node)
        self.codes[node] = (floor and simd.max(codes, value.splat(codes.type, floor)) or codes):let("q")
    end
    return self.codes[node]
end

return lower
