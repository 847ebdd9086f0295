-- The target ISA, as templates see it: `simd.NAME` is its setting or primitive of that name.
--
-- An ISA inherits from its `parent`, and in the end from isa/portable.lua, which defines and
-- documents every primitive. An override returns nil for operands that it has nothing better for.
local types = require "dsl.types"

local simd = {}
local target = {}

local function override(own, inherited)
    return function(...)
        local results = { own(...) }
        if results[1] == nil then return inherited(...) end
        return table.unpack(results)
    end
end

local function inherit(name)
    local isa = require("isa." .. name)
    local merged = isa.parent and inherit(isa.parent) or {}
    for key, own in pairs(isa) do
        merged[key] = type(own) == "function" and merged[key] and override(own, merged[key]) or own
    end
    return merged
end

---@param name string
---@param stands_in? boolean to write portable code, with that ISA's vector width
function simd.choose(name, stands_in)
    target = inherit(stands_in and "portable" or name)
    target.bytes, target.stands_in = inherit(name).bytes, stands_in
    target.name, target.lanes, target.is_fallback = name, target.bytes // 4, not target.parent
end

--- A whole register of that kind.
---@param kind string
---@return Type
function simd.register(kind)
    return types.vector(kind, target.bytes * 8 // types.bits(kind))
end

--- As many lanes of that kind as a register has floats.
---@param kind string
---@return Type
function simd.beside_floats(kind)
    return types.vector(kind, target.lanes)
end

return setmetatable(simd, { __index = function(_, key) return target[key] end })
