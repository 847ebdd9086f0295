-- How x86 spells its intrinsics.
local list = require "dsl.list"
local types = require "dsl.types"
local value = require "dsl.value"

local x86 = {}

x86.rounding = {
    even = "(_MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC)",
    trunc = "(_MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC)",
    floor = "(_MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC)",
    ceil = "(_MM_FROUND_TO_POS_INF | _MM_FROUND_NO_EXC)",
}

---@param type Type
---@return string
function x86.suffix(type)
    if type.float then return type.bits == 32 and "ps" or "pd" end
    return (type.signed and "epi" or "epu") .. type.bits
end

--- Calls the intrinsic that is as wide as its widest vector, with the casts that C wants.
---@param result Type|nil nil for a scalar, which is returned as text
---@param name string without its prefix
---@param ... Value|string|integer
---@return Value|string
function x86.call(result, name, ...)
    local bytes = result and result.bytes or 0
    local arguments = list.map({ ... }, function(argument)
        if type(argument) ~= "table" then return argument end
        bytes = math.max(bytes, argument.type.bytes)
        if argument.type.float then return argument.text end
        argument = argument.source or argument
        if argument.raw then return argument.raw end
        return (argument.tight and "(__m%di)%s" or "(__m%di)(%s)"):format(8 * argument.type.bytes, argument.text)
    end)
    local text = ("_mm%s_%s(%s)"):format(bytes > 16 and 8 * bytes or "", name, table.concat(arguments, ", "))
    if not result then return text end
    if result.float then return value.new(result, text, true) end
    -- One intrinsic feeds another without the two casts in between.
    local cast = value.new(result, ("(%s)%s"):format(result.name, text), true)
    cast.raw = text
    return cast
end

--- A short vector in the low lanes of a register.
---@param v Value
---@return Value
function x86.at_least_16_bytes(v)
    if v.type.bytes >= 16 then return v end
    local word = v:as("u" .. 8 * v.type.bytes)
    local register = types.vector(word.type.kind, 16 // v.type.bytes)
    return value.new(register, ("((%s){%s})"):format(register.name, word:lane(0)), true)
end

return x86
