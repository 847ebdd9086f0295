-- How many significant bits a formula's value can have, whatever its exponent.
local list = require "dsl.list"

local digits = {}

local ALL = 24
local OF_TYPE = { f16 = 11, bf16 = 8, e4m3 = 4, e8m0 = 0 } -- a power of two adds none to a product

local function of_number(number)
    local significand, count = ("I4"):unpack(("f"):pack(number)) & 0x7FFFFF | 0x800000, ALL
    while significand % 2 == 0 do significand, count = significand // 2, count - 1 end
    return count > 1 and count or 0
end

local function range_of_bits(bits, is_signed, offset)
    local lowest = (is_signed and -(1 << bits - 1) or 0) - offset
    return lowest, lowest + (1 << bits) - 1
end

--- The least and the greatest value of a whole number; nothing if the node may not be one.
local function range_of(scheme, node)
    if node.op == "level" and scheme.element == "int" then
        return range_of_bits(scheme.format.bits, scheme.is_signed, scheme.offset)
    elseif node.op == "field" and scheme.format.field[node.index].type:find("^[iu]8$") then
        local field = scheme.format.field[node.index]
        return range_of_bits(field.placement ~= "array" and field.bits > 0 and field.bits or 8, field.type == "i8", 0)
    elseif node.op == "constant" then
        return math.tointeger(node.value), math.tointeger(node.value)
    elseif node.op == "sub" then
        local low, high = range_of(scheme, node[1])
        local least, most = range_of(scheme, node[2])
        if low and least then return low - most, high - least end
    end
end

local function of_levels(scheme)
    if scheme.element == "minifloat" then return scheme.mantissa_bits + 1 end
    if scheme.element == "sign" then return 0 end
    return scheme.levels and scheme.levels[1] and math.max(table.unpack(list.map(scheme.levels, of_number))) or ALL
end

---@param scheme Scheme
---@param node Node
---@return integer
function digits.of(scheme, node)
    if node.op == "constant" then return node.type == "f32" and of_number(node.value) or ALL end
    local low, high = range_of(scheme, node)
    if low then return math.min(ALL, math.ceil(math.log(math.max(-low, high, 1), 2))) end
    if node.op == "level" then return of_levels(scheme) end
    if node.op == "field" then return OF_TYPE[scheme.format.field[node.index].type] or ALL end
    if node.op == "round" then return math.min(OF_TYPE[node.index] or ALL, digits.of(scheme, node[1])) end
    local keeps_them = node.op == "neg" or node.op == "div" and digits.of(scheme, node[2]) == 0
    if keeps_them then return digits.of(scheme, node[1]) end
    return node.op == "mul" and math.min(ALL, digits.of(scheme, node[1]) + digits.of(scheme, node[2])) or ALL
end

return digits
