-- Typed vector values. Lua's operators on them print as C's; numbers stand for every lane.
local code = require "dsl.code"
local list = require "dsl.list"
local simd = require "dsl.simd"
local types = require "dsl.types"

---@class Value
---@field type Type
---@field text string a C expression
---@field tight boolean it binds tighter than any operator
---@field named boolean it is a variable or a constant, free to repeat
---@field address? string that it is loaded from
local Value = {}
Value.__index = Value

local value = {}

---@param type Type
---@param text string
---@param tight? boolean
---@return Value
function value.new(type, text, tight)
    local named = text:find("^[%w_]+$") ~= nil
    return setmetatable({ type = type, text = text, tight = tight or named, named = named }, Value)
end

--- The shortest C literal for a number in a lane of that kind.
---@param kind string
---@param number number
---@return string
function value.literal(kind, number)
    if kind:sub(1, 1) ~= "f" then
        local integer = assert(math.tointeger(number), "not an integer")
        if kind:sub(1, 1) == "i" or integer >= 0 and integer < 10 then return ("%d"):format(integer) end
        return ("0x%X"):format(integer)
    end
    if number ~= number then return "NOT_A_NUMBER" end
    if math.abs(number) == math.huge then return number < 0 and "-UNBOUNDED" or "UNBOUNDED" end
    local layout = kind == "f32" and "f" or "d"
    for digits = 6, 17 do
        local text = ("%." .. digits .. "g"):format(number)
        if not text:find("[.e]") then text = text .. ".0" end
        if layout:pack(tonumber(text)) == layout:pack(number) then
            return kind == "f32" and text .. "f" or text
        end
    end
end

--- Every lane holds the number, or the scalar C expression.
---@param type Type
---@param scalar number|string
---@return Value
function value.splat(type, scalar)
    local constant = math.type(scalar) and value.literal(type.kind, scalar)
    local splat = value.new(type, ("SPLAT(%s, %s)"):format(type.name, constant or scalar), true)
    splat.named, splat.constant = constant and true, constant
    return splat
end

---@param type Type
---@param lanes (number|string)[]
---@return Value
function value.lanes(type, lanes)
    if list.all(lanes, function(lane) return lane == lanes[1] end) then return value.splat(type, lanes[1]) end
    local texts = list.map(lanes, function(lane) return math.type(lane) and value.literal(type.kind, lane) or lane end)
    return value.new(type, ("((%s){%s})"):format(type.name, table.concat(texts, ", ")), true)
end

--- Makes values of two operands, of which one may be a number.
---@param a Value|number
---@param b Value|number
---@return Value, Value
function value.alike(a, b)
    if math.type(a) then return value.splat(b.type, a), b end
    if math.type(b) then return a, value.splat(a.type, b) end
    if a.type ~= b.type then error(("%s meets %s"):format(a.type.name, b.type.name), 3) end
    return a, b
end

local function operand(v)
    return v.tight and v.text or "(" .. v.text .. ")"
end

local function infix(symbol)
    return function(a, b)
        a, b = value.alike(a, b)
        local right = b.constant or operand(b)
        local left = not b.constant and a.constant or operand(a)
        return value.new(a.type, ("%s %s %s"):format(left, symbol, right))
    end
end

for event, symbol in pairs { add = "+", sub = "-", mul = "*", div = "/", band = "&", bor = "|", bxor = "~" } do
    Value["__" .. event] = infix(symbol == "~" and "^" or symbol)
end

for event, symbol in pairs { shl = "<<", shr = ">>" } do
    Value["__" .. event] = function(a, count)
        if count == 0 then return a end
        return value.new(a.type, ("%s %s %s"):format(operand(a), symbol, math.type(count) and count or operand(count)))
    end
end

for event, symbol in pairs { unm = "-", bnot = "~" } do
    Value["__" .. event] = function(a) return value.new(a.type, symbol .. operand(a)) end
end

-- Lua's comparisons cannot return a value, so these are methods. They give all-ones or zero lanes.
for method, symbol in pairs { lt = "<", le = "<=", gt = ">", ge = ">=", eq = "==", ne = "!=" } do
    local compare = infix(symbol)
    Value[method] = function(a, b)
        local mask, text = types.recut(a.type, "i" .. a.type.bits), compare(a, b).text
        return value.new(mask, a.type.bits == 32 and text or ("(%s)(%s)"):format(mask.name, text))
    end
end

function Value:__tostring()
    return self.text
end

--- The same bits in lanes of another kind.
---@param kind string
---@return Value
function Value:as(kind)
    local source, type = self.source or self, types.recut(self.type, kind)
    if source.type == type then return source end
    local cast = value.new(type, ("(%s)%s"):format(type.name, operand(source)), true)
    cast.source, cast.named = source, source.named
    return cast
end

--- Computes it once, here.
---@param name string
---@return Value
function Value:let(name)
    if self.named then return self end
    name = code.fresh(name)
    code.define("const " .. self.type.name, name, "%s", self.text)
    return value.new(self.type, name)
end

--- A variable that starts with this value.
---@param name string
---@return Value
function Value:var(name)
    name = code.fresh(name)
    code.line("%s %s = %s;", self.type.name, name, self.text)
    return value.new(self.type, name)
end

---@param new Value
function Value:set(new)
    code.line("%s = %s;", self.text, (value.alike(new, self)).text)
end

--- Rounded for good: no compiler can fuse it into what follows.
---@param name string
---@return Value
function Value:unfused(name)
    local variable = self:var(name)
    code.line(self.type.bytes == simd.bytes and "UNFUSED(%s);" or "ESCAPE(&%s);", variable.text)
    return variable
end

--- Keeps a variable in its register, and what is added to it in order.
function Value:pin()
    code.line("PIN(%s);", self.text)
end

---@param lane integer|string
---@return string
function Value:lane(lane)
    return ("%s[%s]"):format(self.named and not self.source and self.text or "(" .. self.text .. ")", lane)
end

---@param address string
function Value:store(address)
    code.line("STORE(%s, %s, %s);", self.type.name, address, self.text)
end

---@param type Type
---@param address string
---@return Value
function value.load(type, address)
    local loaded = value.new(type, ("LOAD(%s, %s)"):format(type.name, address), true)
    loaded.address = address
    return loaded
end

--- Reads only `bytes`, and leaves the other lanes zero.
---@param type Type
---@param address string
---@param bytes integer|string
---@return Value
function value.load_part(type, address, bytes)
    if bytes == type.bytes then return value.load(type, address) end
    local part = value.splat(type, 0):var("part")
    code.line("COPY(&%s, %s, %s);", part.text, address, bytes)
    return part
end

---@param address string
---@param bytes integer|string
function Value:store_part(address, bytes)
    if bytes == self.type.bytes then return self:store(address) end
    code.line("COPY(%s, &%s, %s);", address, self:var("part").text, bytes)
end

---@param type Type
---@param name string
---@param ... any
---@return Value
function value.call(type, name, ...)
    return value.new(type, ("%s(%s)"):format(name, table.concat(list.map({ ... }, tostring), ", ")), true)
end

--- Each lane converted as C converts a number.
---@param kind string
---@return Value
function Value:convert(kind)
    local type = types.vector(kind, self.type.lanes)
    if type == self.type then return self end
    if not type.float and not self.type.float and type.bits == self.type.bits then return self:as(kind) end
    return simd.convert(self, kind) or value.call(type, "CONVERT", self, type.name)
end

--- Lanes picked from a and b, numbered from 0 through both.
---@param a Value
---@param b Value
---@param count integer
---@param pick fun(lane: integer): integer
---@return Value
function value.shuffle(a, b, count, pick)
    local picks = list.of(count, pick)
    local own = simd.shuffle(a, b, picks)
    if own then return own end
    if a == b then
        a = a:let("source")
        b = a
    end
    return value.call(types.vector(a.type.kind, count), "SHUFFLE", a, b, table.concat(picks, ", "))
end

---@param first integer
---@param count integer
---@return Value
function Value:slice(first, count)
    if count == self.type.lanes then return self end
    return value.shuffle(self, self, count, function(lane) return first + lane end)
end

---@return Value[]
function Value:halves()
    local whole, count = self:let("whole"), self.type.lanes // 2
    return { whole:slice(0, count), whole:slice(count, count) }
end

--- One vector of a power of two of them, end to end.
---@param parts Value[]
---@return Value
function value.join(parts)
    return list.fold(parts, function(a, b)
        return value.shuffle(a, b, 2 * a.type.lanes, function(lane) return lane end)
    end)
end

--- Transposes each square of a power of two of vectors, which may be several squares wide.
--- Each round swaps one bit of the vector's number with that bit of the lane's.
---@param rows Value[]
---@return Value[]
function value.transpose(rows)
    local lanes, bit = rows[1].type.lanes, 1
    while bit < #rows do
        local before = rows
        rows = list.of(#rows, function(i)
            return value.shuffle(before[(i & ~bit) + 1], before[(i | bit) + 1], lanes, function(lane)
                return (lane & bit == 0 and 0 or lanes) + (lane & ~bit | i & bit)
            end):let("swapped")
        end)
        bit = 2 * bit
    end
    return rows
end

return value
