-- A quick look for floats that are not finite. It may cry wolf, since the driver looks again.
local code = require "dsl.code"
local list = require "dsl.list"
local simd = require "dsl.simd"
local storage = require "formula.storage"
local transform = require "ops.transform"
local value = require "dsl.value"

--- The bits of the exponents, and of the signs, in a word of floats.
local exponents = { f32 = 0x7F800000, f16 = 0x7C007C00, bf16 = 0x7F807F80 }
local signs = { f32 = 0x80000000, f16 = 0x80008000, bf16 = 0x80008000 }

--- An exponent of all ones carries into the sign's place.
local function carried(type, words)
    return (words & exponents[type]) + (signs[type] - exponents[type])
end

local function write(type)
    -- A sum stays NaN or infinite, and takes one instruction where the carry takes three.
    local register, size = simd.register(type == "f32" and "f32" or "u32"), storage.size(type)
    local chains = list.of(transform.width() * size // simd.bytes, function()
        return value.splat(register, 0):var("seen")
    end)
    code.loop("row", "rows", 1, function()
        code.define("const char *const", "in", code.row("in", "row"))
        code.loop("col", "cols", transform.width(), function()
            for i, seen in ipairs(chains) do
                local v = value.load(register, code.plus(code.item("in", size, "col"), (i - 1) * simd.bytes))
                seen:set(type == "f32" and seen + v or seen | carried(type, v))
            end
        end)
    end)
    local marks = list.fold(
        list.map(chains, function(seen) return type == "f32" and carried(type, seen:as("u32")) or seen end),
        function(a, b) return a | b end)
    code.line("if (%s) blocks->is_suspect = true;", simd.any((marks & signs[type]):ne(0)))
end

--- Returns the name of the codelet.
---@param unit Unit
---@param type string
---@return string
return function(unit, type)
    return unit:codelet {
        shape = "ql_codelet", name = "inspect_" .. type, key = "",
        about = ("Whether some %s may not be finite."):format(type), write = function() write(type) end,
    }
end
