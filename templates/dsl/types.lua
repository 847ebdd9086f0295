-- Vector types. Each is one table, so types compare with ==.
local types = {}

---@class Type
---@field kind string "f32", "u8" and so on
---@field lanes integer
---@field bits integer of a lane
---@field bytes integer of the vector
---@field float boolean
---@field signed boolean
---@field name string as C knows it

local known = {}

---@param kind string
---@return integer
function types.bits(kind)
    return math.tointeger(kind:match("%d+"))
end

---@param kind string
---@return string
function types.scalar(kind)
    local letter, bits = kind:sub(1, 1), types.bits(kind)
    if letter == "f" then return bits == 32 and "float" or "double" end
    return (letter == "u" and "uint%d_t" or "int%d_t"):format(bits)
end

---@param kind string
---@param lanes integer
---@return Type
function types.vector(kind, lanes)
    local name = kind .. "x" .. lanes
    if not known[name] then
        local letter, bits = kind:sub(1, 1), types.bits(kind)
        known[name] = {
            kind = kind, lanes = lanes, bits = bits, bytes = bits * lanes // 8, name = name,
            float = letter == "f", signed = letter ~= "u",
        }
    end
    return known[name]
end

--- The type of the same size with lanes of another kind.
---@param type Type
---@param kind string
---@return Type
function types.recut(type, kind)
    return types.vector(kind, type.bytes * 8 // types.bits(kind))
end

--- The typedefs that a piece of C needs.
---@param text string
---@return string
function types.declare(text)
    local seen, lines = {}, {}
    for kind, lanes in text:gmatch("%f[%w_]([fiu]%d+)x(%d+)%f[^%w_]") do
        local type = types.vector(kind, math.tointeger(lanes))
        if not seen[type] then
            seen[type] = true
            lines[#lines + 1] = ("VECTOR(%s, %s, %d);\n"):format(type.name, types.scalar(kind), type.lanes)
        end
    end
    table.sort(lines)
    return table.concat(lines)
end

return types
