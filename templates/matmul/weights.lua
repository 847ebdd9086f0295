-- The weights' side of an integer product: its operands, read from a panel.
--
-- One codelet also keeps what it has made: the operands, and each group's slope and intercept.
-- Further tokens meet that "expanded" panel, in codelets that many schemes share.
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
---@field keeps? Panel the expanded one, if this product writes it

local function slot_offset(slot, half)
    return (slot * panel.HALVES + half) * simd.bytes
end

local function flipped(v, flip)
    return flip == 0 and v or v ~ flip
end

--- A step's weights, as a function that makes the operand of each of its products.
---@param k Product
---@param step integer
---@param half integer
---@param loaded? table as in panel.step_bytes
---@return fun(product: integer): Value
function weights.step(k, step, half, loaded)
    local a = k.arithmetic
    if k.panel.is_expanded then
        return function(product)
            -- In a register, or the compiler loads it again for each token.
            local address = code.plus("codes", slot_offset(step * a.item_size + product, half))
            return value.load(simd.register("i32"), address):unfused("w")
        end
    end
    local planes = panel.step_bytes(k.panel, code.plus("codes", half * simd.bytes), step, loaded)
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

local function keep(k, v, group, offset, unit)
    local size = k.keeps.unit_bytes
    local groups = code.item("expanded", k.panel.unit // k.panel.group * size, unit or "unit")
    v:store(code.plus(groups, group * size + offset))
end

--- Names an operand, and keeps it if the product does. A unit's operands count from 0 in each half.
---@param k Product
---@param operand Value
---@param number integer
---@param half integer
---@return Value
function weights.use(k, operand, number, half)
    local in_group = k.panel.group // panel.STEP * k.arithmetic.item_size
    operand = operand:let("w")
    if k.keeps then keep(k, operand, number // in_group, slot_offset(number % in_group, half)) end
    return operand
end

--- Likewise a group's "slope", "intercept" or "multiplier", for the current unit or the one named.
---@param k Product
---@param name string
---@param v Value
---@param group integer
---@param half integer
---@param unit? string
---@return Value
function weights.use_field(k, name, v, group, half, unit)
    v = v:let(name)
    if k.keeps then keep(k, v, group, panel.field(k.keeps, name).offset + half * simd.bytes, unit) end
    return v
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
    return { scheme = k.scheme, panel = p, form = form, arithmetic = a }
end

return weights
