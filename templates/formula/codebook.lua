-- Tables of levels: searched a level of a binary tree at a time, every lane on its own path.
-- Most fixed ones have a shorter way, in buckets.lua.
local buckets = require "formula.buckets"
local list = require "dsl.list"
local simd = require "dsl.simd"
local value = require "dsl.value"

local codebook = {}

local PADDING = 16 -- the floats of the widest register

local function f32(number)
    return (("f"):unpack(("f"):pack(number)))
end

--- The power of two that a scheme's arrays are padded to; nil if it has no table.
---@param scheme Scheme
---@return integer?
function codebook.size(scheme)
    if scheme.element ~= "table" and scheme.element ~= "apot" then return nil end
    return 1 << scheme.variants[1].format.bits
end

local function tree(keys, size)
    local nodes, first = { 0 }, 1
    while first < size do
        for i = 0, first - 1 do nodes[first + i + 1] = keys[(2 * i + 1) * (size // first // 2)] or math.huge end
        first = 2 * first
    end
    return nodes
end

local rankings = setmetatable({}, { __mode = "k" })

local function rank(levels)
    if rankings[levels] then return rankings[levels] end
    local codes = list.of(#levels, function(code) return code end)
    table.sort(codes, function(a, b)
        if levels[a + 1] ~= levels[b + 1] then return levels[a + 1] < levels[b + 1] end
        return a < b
    end)
    local sorted = list.map(codes, function(code) return levels[code + 1] end)
    local midpoints = list.of(#sorted - 1, function(i) return f32(f32(sorted[i + 1] + sorted[i + 2]) / 2) end)
    rankings[levels] = { codes = codes, sorted = sorted, midpoints = midpoints, buckets = buckets.of(midpoints) }
    return rankings[levels]
end

local function buckets_of(scheme)
    return codebook.size(scheme) and scheme.levels and #scheme.levels > 0 and rank(scheme.levels).buckets
end

--- Text that is equal for schemes whose tables the same C serves.
---@param scheme Scheme
---@return string
function codebook.signature(scheme)
    local b = buckets_of(scheme)
    return tostring(codebook.size(scheme)) .. (b and (" %a %a"):format(b.slope, b.offset) or "")
end

--- The members of a ql_codebook for fixed levels.
---@param levels number[]
---@param size integer
---@return {name: string, kind: string, items: number[]}[], number, number
function codebook.arrays(levels, size)
    local r, arrays = rank(levels), {}
    local function add(name, kind, items)
        arrays[#arrays + 1] = { name = name, kind = kind, items = items, length = math.max(size + PADDING, #items) }
    end
    add("levels", "f32", levels)
    add("sorted", "f32", r.sorted)
    add("codes", "i32", r.codes)
    add("level_tree", "f32", tree(r.sorted, size))
    add("midpoint_tree", "f32", tree(r.midpoints, size))
    if r.buckets then
        local function by_bucket(items) return list.map(r.buckets.positions, function(at) return items[at + 1] end) end
        add("bucket_midpoints", "f32", r.buckets.midpoints)
        add("bucket_sorted", "f32", by_bucket(r.sorted))
        add("bucket_codes", "i32", by_bucket(r.codes))
    end
    return arrays, r.sorted[1], r.sorted[#r.sorted]
end

---@class Position an entry of the sorted levels and of their codes
---@field index Value
---@field size integer that it is below
---@field arrays string how the names of those begin

local function position(index, size, arrays)
    return { index = index:let("position"), size = size, arrays = arrays or "book." }
end

--- How many of a tree's keys pass a test that the lower ones pass first.
local function count_passing(name, size, passes)
    local count, first = value.splat(simd.register("i32"), 0), 1
    while first < size do
        local passed = passes(simd.look_up(("book.%s + %d"):format(name, first), first, count, "f32"))
        count = (first == 1 and -passed or count + count - passed):let("path")
        first = 2 * first
    end
    return count
end

local function nan_as_zero(v)
    v = v:let("v")
    return (v:as("i32") & v:eq(v)):as("f32"):let("target")
end

local function midpoints_below(size, v)
    v = nan_as_zero(v)
    return count_passing("midpoint_tree", size, function(midpoint) return midpoint:lt(v) end)
end

--- The position that the midpoints give v.
---@param scheme Scheme
---@param v Value
---@return Position
function codebook.between_midpoints(scheme, v)
    local size, b = codebook.size(scheme), buckets_of(scheme)
    if not b then return position(midpoints_below(size, v), size) end
    return position(buckets.find(b, "book.bucket_midpoints", v), b.size, "book.bucket_")
end

--- The first position whose scaled level is nearest to v.
---@param size integer
---@param v Value
---@param scale Value
---@return Position
function codebook.nearest(size, v, scale)
    local function scaled(level)
        return (level * scale):unfused("scaled")
    end
    local low, high = scaled(value.splat(v.type, "book.lowest")), scaled(value.splat(v.type, "book.highest"))
    local usable = (scale:gt(0) & simd.abs(low):lt(math.huge) & simd.abs(high):lt(math.huge)):let("usable")
    v = simd.min(simd.max(nan_as_zero(v), low), high):let("target")

    local function is_below(level) return scaled(level):lt(v) end
    local above = (count_passing("level_tree", size, is_below) & usable):let("above")
    local below = simd.max(above - 1, value.splat(above.type, 0))
    local function distance(index)
        return simd.abs(scaled(codebook.level_at(position(index, size))) - v)
    end
    local least = simd.min(distance(below), distance(above)):let("least")
    -- Distances are rounded, so lower levels may be just as near.
    local first = count_passing("level_tree", size, function(level) return (v - scaled(level)):gt(least) end)
    return position(simd.select(usable, first, midpoints_below(size, value.splat(v.type, 0))), size)
end

---@param at Position
---@return Value
function codebook.code_at(at)
    return simd.look_up(at.arrays .. "codes", at.size, at.index, "i32")
end

---@param at Position
---@return Value
function codebook.level_at(at)
    return simd.look_up(at.arrays .. "sorted", at.size, at.index, "f32")
end

---@param size integer
---@param codes Value
---@return Value
function codebook.level_of(size, codes)
    return simd.look_up("book.levels", size, codes, "f32")
end

return codebook
