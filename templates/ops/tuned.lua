-- What a variant's tuning changes in its codelets. The driver reads the other knobs.
local code = require "dsl.code"
local simd = require "dsl.simd"
local storage = require "formula.storage"
local types = require "dsl.types"
local value = require "dsl.value"

local tuned = {}

---@class Choices
---@field key string equal where the choices are
---@field loop function code.loop, for the loop along a row
---@field can_stream boolean

local function knob(variant, member)
    local setting = variant.tuning and variant.tuning[member]
    return setting ~= 0 and setting or nil
end

---@param name string what the codelet does: "encode", "decode", or something that has no knobs
---@param variant Variant
---@return Choices
function tuned.choices(name, variant)
    local unroll = name == "encode" and knob(variant, "quantize_unroll") or nil
    local can_stream = name == "decode" and knob(variant, "dequantize_stream") ~= nil and simd.stream_bytes ~= nil
    return { key = ("; %s %s; "):format(unroll, can_stream), loop = code.unrolling(unroll), can_stream = can_stream }
end

--- storage.store_floats past the cache. The compiler keeps the staged floats in registers.
local function stream_floats(type, address, values)
    local staged, bytes = code.fresh("staged"), #values * simd.lanes * storage.size(type)
    code.line("_Alignas(%d) char %s[%d];", simd.bytes, staged, bytes)
    storage.store_floats(type, staged, values)
    for at = 0, bytes - 1, simd.stream_bytes do
        simd.stream(code.plus(address, at), value.load(types.vector("u8", simd.stream_bytes), code.plus(staged, at)))
    end
end

--- The loop over a tile's rows. `write` is given the function to store a row's floats with.
---@param choices Choices
---@param write fun(store_floats: function)
function tuned.each_row(choices, write)
    code.loop("row", "rows", 1, function()
        if not choices.can_stream then return write(storage.store_floats) end
        local is_aligned = ("(uintptr_t)%s %% %d == 0"):format(code.row("out", "row"), simd.stream_bytes)
        code.block(("if (streams && %s)"):format(is_aligned), function() write(stream_floats) end)
        code.block("else", function() write(storage.store_floats) end)
    end)
    if choices.can_stream then code.block("if (streams)", simd.end_streams) end
end

return tuned
