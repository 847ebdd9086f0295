-- How Arm spells its intrinsics, and the instructions that have to do without.
local code = require "dsl.code"
local list = require "dsl.list"
local types = require "dsl.types"
local value = require "dsl.value"

local arm = {}

arm.LOWER_REGISTERS = "x" -- v0 to v15, the only ones whose 16-bit lanes a product can name

---@param type Type
---@return string
function arm.suffix(type)
    return (type.kind:gsub("^i", "s"))
end

--- The name in arm_neon.h of a vector, or of a struct of several.
---@param type Type
---@param count? integer
---@return string
function arm.type_name(type, count)
    local family = type.float and "float" or type.signed and "int" or "uint"
    return ("%s%dx%d%s_t"):format(family, type.bits, type.lanes, count and "x" .. count or "")
end

--- A vector as an intrinsic takes it.
local function argument(v)
    if type(v) ~= "table" then return v end
    return (v.tight and "(%s)%s" or "(%s)(%s)"):format(arm.type_name(v.type), v.text)
end

--- Calls an intrinsic, with the casts that C wants.
---@param result Type|nil nil for a scalar, which is returned as text
---@param name string in which %s is the suffix of the first argument
---@param first Value|string
---@param ... Value|string|integer
---@return Value|string
function arm.call(result, name, first, ...)
    if first.type then name = name:format(arm.suffix(first.type)) end
    local text = ("%s(%s)"):format(name, table.concat(list.map({ first, ... }, argument), ", "))
    return result and value.new(result, ("(%s)%s"):format(result.name, text), true) or text
end

--- The bytes that `indexes` name in one, two or four registers; 0 for an index beyond them.
---@param registers Value[]
---@param indexes Value
---@return Value
function arm.table_look_up(registers, indexes)
    local type = types.vector("u8", 16)
    local entries = table.concat(list.map(registers, function(v) return argument(v:as("u8")) end), ", ")
    if #registers > 1 then entries = ("((%s){{%s}})"):format(arm.type_name(type, #registers), entries) end
    return arm.call(type, ("vqtbl%dq_u8"):format(#registers), entries, indexes:as("u8"))
end

--- An instruction that adds to %0 a product of %1 and %2. It is assembly because before clang 16
--- arm_neon.h declares an extension's intrinsics only for a whole file.
---@param instruction string
---@param sum Value
---@param a Value
---@param b Value
---@param constraint? string on b's register
---@return Value
function arm.accumulate(instruction, sum, a, b, constraint)
    local result = sum:var("dot")
    code.line('__asm__("%s" : "+w"(%s) : "w"(%s), "%s"(%s));', instruction, result, a, constraint or "w", b)
    return result
end

return arm
