-- How WebAssembly spells its intrinsics, all of which take and give one type.
local list = require "dsl.list"
local value = require "dsl.value"

local wasm = {}

local function argument(v)
    if type(v) ~= "table" then return v end
    v = v.source or v
    return v.raw or (v.tight and "(v128_t)%s" or "(v128_t)(%s)"):format(v.text)
end

--- Calls an intrinsic, with the casts that C wants.
---@param result Type|nil nil for a scalar, which is returned as text
---@param name string without its prefix; %s is the result's type
---@param ... Value|string|integer
---@return Value|string
function wasm.call(result, name, ...)
    local arguments = table.concat(list.map({ ... }, argument), ", ")
    local text = ("wasm_%s(%s)"):format(name:format(result and result.name), arguments)
    if not result then return text end
    -- One intrinsic feeds another without the two casts in between.
    local cast = value.new(result, ("(%s)%s"):format(result.name, text), true)
    cast.raw = text
    return cast
end

--- Sixteen entries of a constant table, from the one after `skipped`.
---@param type Type
---@param entries integer[]
---@param skipped integer
---@return Value
function wasm.sixteen(type, entries, skipped)
    return value.lanes(type, list.of(16, function(lane) return entries[skipped + lane + 1] or 0 end))
end

return wasm
