-- The weights' side of an integer product: its operands, read from a panel.
--
-- For many tokens a strip is first "expanded", into a panel that holds the operands ready made, and
-- each group's slope and intercept. Schemes of all widths then share the codelets that multiply it.
local code = require "dsl.code"
local list = require "dsl.list"
local lower = require "formula.lower"
local panel = require "matmul.panel"
local simd = require "dsl.simd"
local value = require "dsl.value"

local weights = {}

---@class Product
---@field scheme Scheme
---@field panel Panel
---@field form Affine
---@field arithmetic Arithmetic
---@field tokens? integer
---@field halves? integer

local function ready_made(base, slot, half)
    return code.plus(base, (slot * panel.HALVES + half) * simd.bytes)
end

local function load_ready_made(slot, half)
    return value.load(simd.register("i32"), ready_made("codes", slot, half))
end

local function flipped(v, flip)
    return flip == 0 and v or v ~ flip
end

--- A step's weights, as a function that makes the operand of each of its products.
---@param k Product
---@param step integer
---@param half integer
---@return fun(product: integer): Value
function weights.step(k, step, half)
    local a = k.arithmetic
    if k.panel.is_expanded then
        return function(product) return load_ready_made(step * a.item_size + product, half) end
    end
    local planes = panel.step_bytes(k.panel, code.plus("codes", half * simd.bytes), step)
    if k.form.weights then planes[1] = simd.look_up_bytes(k.form.weights, planes[1]) end
    if not a.words then return function() return flipped(planes[1], a.flip) end end
    local low, high = planes[1]:let("low"):as("u16"), planes[2] and planes[2]:let("high"):as("u16")
    return function(odd)
        local words = odd == 1 and low >> 8 or low & 0xFF
        if high then words = words | (odd == 1 and high & 0xFF00 or high << 8) end
        return flipped(words, a.flip)
    end
end

--- Two steps' bytes, for the first two rows of a half and for the last two.
---@param k Product
---@param step integer
---@param half integer
---@return Value[]
function weights.squares(k, step, half)
    local steps = list.of(2, function(i) return weights.step(k, step + i, half)(0):as("i32") end)
    return k.panel.is_expanded and steps or { simd.zip(steps[1], steps[2]) }
end

--- A group's whole-number scale, in each lane of its sums.
---@param k Product
---@param group integer
---@param half integer
---@return Value
function weights.multiplier(k, group, half)
    local whole = k.form.multiplier
    local address, field = panel.field_address(k.panel, whole.field, group)
    local stored = value.load(simd.beside_floats(field.type), code.item(address, simd.lanes * field.size, half))
    if k.panel.is_expanded then return stored end
    local number = simd.widen(stored, "i32")
    if whole.offset ~= 0 then number = number - whole.offset end
    if k.arithmetic.lane_bits == 32 then return number end
    return simd.pick_bytes(number:as("u8"), list.of(simd.bytes, function(i) return i % 16 // 4 * 4 + i % 2 end))
end

--- Evaluates slopes and intercepts for a group of the unit at `codes`, or of the one named.
---@param k Product
---@param group integer
---@param half integer
---@param unit? string
---@return Lowering
function weights.block(k, group, half, unit)
    return lower.new(k.scheme, function(node)
        return node.op == "field" and panel.load_field(k.panel, node, group, half, unit)
    end)
end

local function fits_signed(form, a)
    local limit = 1 << 8 * a.item_size - 1
    return a.signed and form.centre <= limit and form.largest - form.centre < limit
end

--- The same product, of the expanded panel.
---@param k Product
---@return Product
function weights.expanded(k)
    local group, a = k.panel.group, k.arithmetic
    local p = { rows = k.panel.rows, group = group, unit = group, planes = {}, flip = 0, fields = {} }
    p.is_expanded, p.unit_bytes = true, p.rows * group * a.item_size
    local function field(name, type)
        table.insert(p.fields, { name = name, type = type, size = 4, columns = group, offset = p.unit_bytes })
        p.unit_bytes = p.unit_bytes + 4 * p.rows
        return { op = "field", type = "f32", scope = "block", index = name }
    end
    local form = {
        span = k.form.span,
        multiplier = k.form.multiplier and { field = field("multiplier", "i32").index, offset = 0 },
        slope = field("slope", "f32"),
        intercept = k.form.intercept and field("intercept", "f32"),
    }
    local own = setmetatable({ flip = 0, centre = fits_signed(k.form, a) and 0 or a.centre }, { __index = a })
    return { scheme = k.scheme, panel = p, form = form, arithmetic = own }
end

local function expand_codes(k, to, group, half, out)
    local a, steps = k.arithmetic, k.panel.group // panel.STEP
    local centre, lane = a.centre - to.arithmetic.centre, "u" .. 8 * a.item_size
    local function store(slot, operand)
        operand = operand:as(lane)
        if centre ~= 0 then operand = operand - (centre & (1 << 8 * a.item_size) - 1) end
        operand:store(ready_made(out, slot, half))
    end
    for step = 0, steps - 1, a.squares and 2 or 1 do
        local at = group * steps + step
        local operands = a.squares and weights.squares(k, at, half) or list.of(a.item_size, weights.step(k, at, half))
        for i, operand in ipairs(operands) do store(step * a.item_size + i - 1, operand) end
    end
end

--- Writes the body of the codelet that expands a strip, into `totals`.
---@param k Product
function weights.expand(k)
    local p, to = k.panel, weights.expanded(k)
    local groups, size = p.unit // p.group, to.panel.unit_bytes
    panel.each_unit(p, 0, false, function()
        code.define("char *const", "out", code.item("first_totals", groups * size, "unit"))
        for group = 0, groups - 1 do
            for half = 0, panel.HALVES - 1 do
                local out, block = code.plus("out", group * size), weights.block(k, group, half)
                expand_codes(k, to, group, half, out)
                for _, field in ipairs(to.panel.fields) do
                    local v = field.name == "multiplier" and weights.multiplier(k, group, half)
                        or block:value(k.form[field.name])
                    v:store(code.plus(out, field.offset + half * simd.bytes))
                end
            end
        end
    end)
end

return weights
