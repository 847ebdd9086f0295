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

-- Summed as two halves of 15 bits, which 32 bits hold for the longest run that the driver passes.
local halves = {
    { name = "upper", kind = "i32", start = 0, merge = add, part = function(term) return term >> 15 end },
    { name = "lower", kind = "i32", start = 0, merge = add, part = function(term) return term & 0x7FFF end },
}
local total = { any_order = halves, in_order = halves, nothing = 0, size = 8 }

function total.prepare(term)
    term = (term:as("i32") & term:eq(term)):as("f32")
    local limit = 2.0 ^ 30
    return simd.to_int(min(max(term, value.splat(term.type, -limit)), value.splat(term.type, limit)), "even")
end

function total.deposit(address, upper, lower)
    local uppers, lowers = upper:halves(), lower:halves()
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
