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
---@field layout Layout of its tokens
---@field centre integer the operand that stands for a weight at the form's centre
---@field is_one_chain? boolean a whole span is
---@field fold? Fold see folding.lua
---@field folders? function[] the current group's, for each half
---@field planes? table what one token keeps of the current unit, as in panel.step_bytes
---@field tokens? integer
---@field halves? integer
---@field awaits_memory? boolean it has so few tokens that reading the weights is the limit
---@field has_streams? boolean it takes several panels side by side
---@field keeps? Panel the expanded one, if this product writes it

local function slot_offset(slot, half)
    return (slot * panel.HALVES + half) * simd.bytes
end

--- Where to put the form's centre, so that the arithmetic can take every weight. Moving it costs an
--- addition unless `is_free`; the best place is one where the start values need no work, or are not needed.
---@param k Product
---@param is_free? boolean
---@return integer
function weights.centre(k, is_free)
    local a, form = k.arithmetic, k.form
    local best = (a.lowest < 0 or form.centre == 0) and 0 or k.layout.factor
    return list.filter({ is_free and best or form.centre, form.centre, form.centre + a.lowest }, function(centre)
        return centre - form.centre >= a.lowest and centre - form.centre + form.largest <= a.highest
    end)[1]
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
    local codes = panel.step_bytes(k.panel, code.plus("codes", half * simd.bytes), step, loaded)
    local raise = k.fold and 0 or k.centre - k.form.centre
    if k.form.weights then
        local in_table = a.item_size == 1 and raise or 0
        local entries = list.map(k.form.weights, function(weight) return (weight + in_table) % 256 end)
        codes[1], raise = simd.look_up_bytes(entries, codes[1]), raise - in_table
    end
    if a.item_size > 1 then codes = list.map(codes, function(bytes) return bytes:let("bytes") end) end
    return function(product)
        local operand = a.operand(codes, product)
        if k.fold then return k.folders[half + 1](operand) end
        return raise == 0 and operand or operand + raise % (1 << operand.type.bits)
    end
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
    local number = panel.whole_number(field, stored)
    if whole.offset ~= 0 then number = number - whole.offset end
    if whole.is_odd then number = number << 1 | 1 end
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
        span = k.form.span, intercept_lasts = k.form.intercept_lasts,
        multiplier = k.form.multiplier and not k.fold and { field = field("multiplier", "i32").index, offset = 0 },
        slope = field("slope", "f32"),
        intercept = k.form.intercept and field("intercept", "f32"),
    }
    return {
        scheme = k.scheme, panel = p, form = form, arithmetic = a, layout = k.layout, is_one_chain = k.is_one_chain,
        centre = k.fold and k.centre or weights.centre(k, true),
    }
end

return weights
