-- Bit fields in vectors of bytes.
local list = require "dsl.list"
local simd = require "dsl.simd"
local types = require "dsl.types"
local value = require "dsl.value"

local bytes = {}

--- Shifts left, or right if negative. Neighbours' bits may come in, since few ISAs shift bytes.
---@param v Value
---@param count integer
---@return Value
function bytes.shift(v, count)
    local words = v.type.lanes > 1 and not simd.shifts_bytes and v:as("u16") or v
    return (count > 0 and words << count or words >> -count):as("u8")
end

--- `width` bits of each byte, moved from one position to another; the rest are zero.
---@param v Value
---@param from integer
---@param width integer
---@param to integer
---@return Value
function bytes.move(v, from, width, to)
    if width == 8 then return v end
    if simd.shifts_bytes and to == 0 and from + width == 8 then return v:as("u8") >> from end
    return simd.keep_bits(bytes.shift(v, to - from), (1 << width) - 1 << to)
end

--- All their bits together.
---@param type Type
---@param values Value[]
---@return Value
function bytes.union(type, values)
    return list.fold(values, function(a, b) return a | b end) or value.splat(type, 0)
end

--- Extends the sign of a value's top plane, whose other bits are zero.
---@param plane Value
---@param target Target
---@return Value
function bytes.extend_sign(plane, target)
    if not target.signed or target.bits % 8 == 0 then return plane end
    local sign = 1 << target.bits % 8 - 1
    return (plane ~ sign) - sign
end

--- Few ISAs move single bytes between registers in one step. Values of four bytes need not: once each
--- sixteen bytes are transposed, whole words move.
local function moves_words(size, lanes)
    return size == 4 and lanes >= 16
end

local function transpose_squares(v)
    return simd.pick_bytes(v:as("u8"), list.of(v.type.bytes, function(i) return i % 4 * 4 + i % 16 // 4 end))
end

--- Values of `size` bytes at an address, as a vector of their first bytes, their second, and so on.
---@param address fun(offset: integer): string
---@param size integer
---@param lanes integer
---@return Value[]
function bytes.load_planes(address, size, lanes)
    local type = types.vector("u8", lanes)
    local vectors = list.of(size, function(i) return value.load(type, address(i * lanes)) end)
    if moves_words(size, lanes) then
        vectors = list.map(vectors, function(v) return transpose_squares(v):unfused("squares"):as("u32") end)
    end
    for _ = 1, math.log(size, 2) do
        local level = vectors
        vectors = {}
        for i = 1, size // 2 do vectors[i], vectors[size // 2 + i] = simd.unzip(level[2 * i - 1], level[2 * i]) end
    end
    return list.map(vectors, function(v) return v:as("u8"):let("bytes") end)
end

--- The reverse, as vectors to store in a row.
---@param planes Value[]
---@return Value[]
function bytes.interleave(planes)
    local size = #planes
    local in_words = moves_words(size, planes[1].type.lanes)
    if in_words then planes = list.map(planes, function(v) return v:as("u32") end) end
    for _ = 1, math.log(size, 2) do
        local level = planes
        planes = {}
        for i = 1, size // 2 do planes[2 * i - 1], planes[2 * i] = simd.zip(level[i], level[size // 2 + i]) end
    end
    return in_words and list.map(planes, function(v) return transpose_squares(v:unfused("squares")) end) or planes
end

return bytes
