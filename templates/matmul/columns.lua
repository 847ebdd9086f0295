-- Reads a panel a column at a time, with a row in each lane, as products of floats do.
local code = require "dsl.code"
local list = require "dsl.list"
local lower = require "formula.lower"
local minifloat = require "formula.minifloat"
local panel = require "matmul.panel"
local simd = require "dsl.simd"
local value = require "dsl.value"

local columns = {}

--- The address of the plane's vector that has a column, and the column's first bit in each lane.
---@param plane Plane
---@param column integer
---@return string, integer
function columns.place(plane, column)
    if plane.width == 16 then return code.plus("own", panel.offset(plane, column // 2)), 16 * (column % 2) end
    local vector, at = panel.place(plane, column // panel.STEP)
    return code.plus("own", panel.offset(plane, vector)), 8 * (column % panel.STEP) + at
end

--- One column's codes, a row to a lane.
---@param p Panel
---@param column integer
---@param loaded table keeps what serves several columns
---@return Value
function columns.codes(p, column, loaded)
    local type = simd.register("u32")
    if p.is_ternary then
        local digits = panel.step_bytes(p, "own", column // panel.STEP, loaded)[1]
        return (digits:as("u32") >> 8 * (column % panel.STEP) & 0xFF):as("i32")
    end
    local parts = list.map(p.planes, function(plane)
        local address, at = columns.place(plane, column)
        local held, shift = value.load(type, address), at - plane.from
        local moved = shift >= 0 and held >> shift or held << -shift
        return plane.from == 0 and shift + plane.width == 32 and moved or moved & (1 << plane.width) - 1 << plane.from
    end)
    local codes = list.fold(parts, function(a, b) return a | b end):as("i32")
    return p.flip == 0 and codes or codes - p.flip
end

--- The scheme's floats, if the ISA can convert them as f16, which takes a fraction of decoding's work.
---@param scheme Scheme
---@return Minifloat?
function columns.convertible(scheme)
    if scheme.element ~= "minifloat" or not simd.converts_f16 then return nil end
    local format = minifloat.format(scheme.exponent_bits, scheme.mantissa_bits)
    return format.f16_factor and format
end

--- The floats of a vector of codes, as one or two vectors of f16.
---@param format Minifloat
---@param words Value
---@return Value[]
function columns.as_f16(format, words)
    words = words:unfused("words")
    if format.wide then return { words } end
    return list.of(2, function(byte) return minifloat.as_f16(format, words, byte):let("halves") end)
end

--- One column's levels.
local function from_f16(p, format, column, loaded)
    local address, at = columns.place(p.planes[1], column)
    if not loaded[address] then
        local held = value.load(simd.register("u16"), address)
        loaded[address] = columns.as_f16(format, value.shuffle(held, held, 2 * simd.lanes, function(lane)
            return lane % simd.lanes * 2 + lane // simd.lanes
        end))
    end
    local halves = loaded[address][at % 16 // 8 + 1]:slice(at // 16 * simd.lanes, simd.lanes)
    return simd.from_f16(halves) * format.f16_factor
end

--- Runs `write` with `own` at the codes of each half of the rows.
---@param write fun()
function columns.each_half(write)
    code.loop("half", panel.HALVES, 1, function()
        code.define("const char *const", "own", code.item("codes", simd.bytes, "half"))
        write()
    end)
end

--- Evaluates what a group's elements share.
---@param scheme Scheme
---@param p Panel
---@param group integer
---@return Lowering
function columns.block(scheme, p, group)
    return lower.new(scheme, function(node) return node.op == "field" and panel.load_field(p, node, group, "half") end)
end

---@param scheme Scheme
---@param node Node
---@param codes Value
---@param block Lowering
---@param levels? Value
---@return Value
function columns.element(scheme, node, codes, block, levels)
    return lower.new(scheme, function(operand)
        if operand.op == "code" then return codes end
        if operand.op == "level" then return levels end
        return operand.scope == "block" and block:value(operand)
    end):value(node)
end

--- Uses a node's values for each column of the unit, for the rows of `half`.
---@param scheme Scheme
---@param p Panel
---@param node Node
---@param use fun(column: integer, values: Value, block: Lowering)
function columns.decode(scheme, p, node, use)
    local loaded, format = {}, columns.convertible(scheme)
    for group = 0, p.unit // p.group - 1 do
        local block = columns.block(scheme, p, group)
        for column = group * p.group, (group + 1) * p.group - 1 do
            local levels = format and from_f16(p, format, column, loaded)
            use(column, columns.element(scheme, node, columns.codes(p, column, loaded), block, levels), block)
        end
    end
end

return columns
