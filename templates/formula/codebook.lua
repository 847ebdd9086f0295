-- Tables of levels: searched a level of a binary tree at a time, every lane on its own path.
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

--- The members of a ql_codebook for fixed levels.
---@param levels number[]
---@param size integer
---@return {name: string, kind: string, items: number[]}[], number, number
function codebook.arrays(levels, size)
    local codes = list.of(#levels, function(code) return code end)
    table.sort(codes, function(a, b)
        if levels[a + 1] ~= levels[b + 1] then return levels[a + 1] < levels[b + 1] end
        return a < b
    end)
    local sorted = list.map(codes, function(code) return levels[code + 1] end)
    local midpoints = list.of(#sorted - 1, function(i) return f32(f32(sorted[i + 1] + sorted[i + 2]) / 2) end)
    local function array(name, kind, items)
        return { name = name, kind = kind, items = items, length = size + PADDING }
    end
    return {
        array("levels", "f32", levels), array("sorted", "f32", sorted), array("codes", "i32", codes),
        array("level_tree", "f32", tree(sorted, size)), array("midpoint_tree", "f32", tree(midpoints, size)),
    }, sorted[1], sorted[#sorted]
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

--- The position among the sorted levels that the midpoints give v.
---@param size integer
---@param v Value
---@return Value
function codebook.between_midpoints(size, v)
    v = nan_as_zero(v)
    return count_passing("midpoint_tree", size, function(midpoint) return midpoint:lt(v) end)
end

--- The first position whose scaled level is nearest to v.
---@param size integer
---@param v Value
---@param scale Value
---@return Value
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
    local function distance(position)
        return simd.abs(scaled(codebook.level_at(size, position)) - v)
    end
    local least = simd.min(distance(below), distance(above)):let("least")
    -- Distances are rounded, so lower levels may be just as near.
    local first = count_passing("level_tree", size, function(level) return (v - scaled(level)):gt(least) end)
    return simd.select(usable, first, codebook.between_midpoints(size, value.splat(v.type, 0)))
end

---@param size integer
---@param position Value
---@return Value
function codebook.code_at(size, position)
    return simd.look_up("book.codes", size, position, "i32")
end

---@param size integer
---@param position Value
---@return Value
function codebook.level_at(size, position)
    return simd.look_up("book.sorted", size, position, "f32")
end

---@param size integer
---@param codes Value
---@return Value
function codebook.level_of(size, codes)
    return simd.look_up("book.levels", size, codes, "f32")
end

return codebook
