-- A fixed table's midpoints, in equal buckets that hold one each at most. A multiplication then finds
-- the only midpoint that a value has to be compared with, where a tree takes several steps in a row.
--
-- Bucket i has entry i for values up to its midpoint, and entry i + 1 for the others. The last has no
-- midpoint, so only NaN takes its second entry. There are `size` entries, and so a bucket fewer.
local list = require "dsl.list"
local simd = require "dsl.simd"
local value = require "dsl.value"

local buckets = {}

local WIDTHS = 256 -- that are tried
local WHOLE = 1.5 * 2.0 ^ 23 -- added to a float, it rounds that and leaves it in the low bits
local MARGIN = 2.0 ^ -8 -- of a bucket, between its edges and its midpoint; far more than rounding moves

---@class Buckets
---@field size integer
---@field slope number
---@field offset integer
---@field midpoints number[] by bucket; infinite where there is none
---@field positions integer[] by entry: how many midpoints are below its values

local function f32(number)
    return (("f"):unpack(("f"):pack(number)))
end

local function fill(midpoints, size, slope, offset)
    local b = { size = size, slope = slope, offset = offset }
    b.midpoints = list.of(size, function() return math.huge end)
    b.positions = list.of(size, function() return 0 end)
    for position, midpoint in ipairs(midpoints) do
        local at = midpoint * slope + offset + 0.5
        local bucket = math.max(0, math.floor(at - MARGIN))
        local is_clear = bucket < size - 2 and math.max(0, math.floor(at + MARGIN)) == bucket
        if not is_clear or b.midpoints[bucket + 1] < midpoint then return nil end
        b.midpoints[bucket + 1] = midpoint
        for later = bucket + 2, size - 1 do b.positions[later] = position end
    end
    b.positions[size] = #list.filter(midpoints, function(midpoint) return midpoint < 0 end)
    return b
end

--- nil unless the ISA looks up enough buckets at once, and a tree would take longer.
---@param midpoints number[] ascending
---@return Buckets?
function buckets.of(midpoints)
    local size, first, span = 2 * simd.lanes, midpoints[1], midpoints[#midpoints] - midpoints[1]
    local is_tame = span > 2.0 ^ -60 and span < 2.0 ^ 60 and math.abs(first) < 16 * span
    if not simd.pick_lanes or #midpoints < 4 or not is_tame then return nil end
    for widening = 0, WIDTHS - 1 do
        local slope = f32((size - 3) / span * (1 - widening / WIDTHS / 2))
        local b = fill(midpoints, size, slope, -math.floor(first * slope + 0.5))
        if b then return b end
    end
end

--- The entry that v takes, in the low bits.
---@param b Buckets
---@param midpoints string the array of them
---@param v Value
---@return Value
function buckets.find(b, midpoints, v)
    v = v:let("v")
    local function splat(number) return value.splat(v.type, number) end
    local lowest, highest = f32(-b.offset / b.slope), f32((b.size - 2 - b.offset) / b.slope)
    local within = simd.max(splat(lowest), simd.min(splat(highest), v))
    -- A look-up of two registers picks lanes, which ignores the high bits.
    local bucket = simd.multiply_add(within, splat(b.slope), splat(WHOLE + b.offset)):let("bucket")
    return simd.select(v:le(simd.look_up(midpoints, b.size, bucket:as("i32"), "f32")), bucket, bucket + 1):as("i32")
end

return buckets
