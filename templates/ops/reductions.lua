-- The kinds of statistic. Each has:
--   any_order, in_order  its accumulators, for terms that come in any order or in the block's own
--   nothing              a term that changes none of them
--   prepare              what to do to a term first, if anything
--   resolve              from the any_order accumulators to the in_order one, and the lanes where
--                        only the order can tell
--   deposit              folds the result into the running one at an address
local code = require "dsl.code"
local graph = require "formula.graph"
local simd = require "dsl.simd"
local value = require "dsl.value"

local NAN = 0 / 0

local function min(a, b) return simd.min(a, b) end
local function max(a, b) return simd.max(a, b) end
local function add(a, b) return a + b end

local function larger_in_size(a, b)
    a, b = a:let("kept"), b:let("next")
    return simd.select(simd.abs(b):gt(simd.abs(a)), b, a)
end

local function single(name, start, merge, nothing)
    local accumulators = { { name = name, kind = "f32", start = start, merge = merge } }
    return {
        any_order = accumulators, in_order = accumulators, nothing = nothing,
        deposit = function(address, result) merge(value.load(result.type, address), result):store(address) end,
    }
end

local function bound(name, start, merge)
    local reduction = single(name, start, merge, NAN)
    function reduction.resolve(term, result)
        return result, graph.may_be_negative_zero(term) and result:eq(0) or nil
    end
    return reduction
end

local extreme = single("extreme", 0, larger_in_size, NAN)
extreme.any_order = {
    { name = "high", kind = "f32", start = 0, merge = max },
    { name = "low", kind = "f32", start = 0, merge = min },
}

function extreme.resolve(_, high, low)
    local depth = (-low):let("depth")
    return simd.select(depth:gt(high), low, high), depth:eq(high) & high:gt(0)
end

-- Summed modulo 2^32, and again without the low 15 bits. For the longest run that the driver passes,
-- 32 bits hold that sum and what it lacks. Small terms need only the first.
local function is_small(term)
    local low, high = graph.bounds(term)
    return math.max(-low, high) < 2 ^ 15
end

local halves = {
    {
        name = "upper", kind = "i32", start = 0, merge = add,
        part = function(whole, term) return is_small(term) and value.splat(whole.type, 0) or whole >> 15 end,
    },
    { name = "wrapped", kind = "u32", start = 0, merge = add, part = function(whole) return whole:as("u32") end },
}
local total = { any_order = halves, in_order = halves, nothing = 0, size = 8 }

function total.prepare(v, term)
    local function splat(number) return value.splat(v.type, number) end
    local low, high = graph.bounds(term)
    local limit = 2.0 ^ 30
    v = low >= 0 and max(splat(0), v) or max((v:as("i32") & v:eq(v)):as("f32"), splat(-limit))
    return simd.to_int(high <= limit and v or min(v, splat(limit)), "even")
end

function total.deposit(address, upper, wrapped)
    local uppers, lowers = upper:halves(), (wrapped - (upper:as("u32") << 15)):as("i32"):halves()
    for i = 1, 2 do
        local at = code.plus(address, (i - 1) * simd.bytes)
        local sum = (simd.widen(uppers[i], "i64"):as("u64") << 15) + simd.widen(lowers[i], "i64"):as("u64");
        (value.load(sum.type, at) + sum):store(at)
    end
end

return {
    least = bound("least", math.huge, min),
    greatest = bound("greatest", -math.huge, max),
    extreme = extreme,
    total = total,
    sum = single("sum", 0, add, 0),
}
