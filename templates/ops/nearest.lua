-- A grid's codes for columns of values, a vector to a lane: runtime/interpreter/grid.h has the rule.
--
-- Every entry is tried, yet none is looked up by lane. Each way that half of a vector could be is priced
-- once, and an entry is the sum of two prices. Entries with one upper half share the addition, and upper
-- halves share the minima of their partners: less than one operation an entry. Its digits ride in the
-- price's low bits.
local code = require "dsl.code"
local driver = require "driver"
local grid = require "layout.grid"
local list = require "dsl.list"
local simd = require "dsl.simd"
local value = require "dsl.value"

local LEAST_WEIGHT, MOST_WEIGHT = 2.0 ^ -60, 2.0 ^ 60
local SHARE_OF_ROOM = 0.9375 -- the rest is for rounding

local function column(kind, array, index)
    return value.load(simd.register(kind), ("%s + %d * (%s)"):format(array, simd.lanes, index))
end

local function set_column(array, index, v)
    v:store(("%s + %d * (%s)"):format(array, simd.lanes, index))
end

local function within(v, low, high)
    return simd.min(simd.max(v, value.splat(v.type, low)), value.splat(v.type, high))
end

-- Sharing minima ----------------------------------------------------------------------------------

--- Puts the pair that most sets have in its members' place, until no two sets have one in common.
--- Returns the pairs, by the numbers that now stand for them: `first` and up.
local function share_pairs(sets, first)
    local pairs_by_number, counts, known = {}, {}, {}
    local function count(a, b, change)
        local pair = math.min(a, b) << 20 | math.max(a, b)
        if not counts[pair] then counts[pair], known[#known + 1] = 0, pair end
        counts[pair] = counts[pair] + change
    end
    for _, set in ipairs(sets) do
        for i, a in ipairs(set) do
            for j = i + 1, #set do count(a, set[j], 1) end
        end
    end
    for number = first, math.maxinteger do
        known = list.filter(known, function(pair) return counts[pair] > 1 end)
        if #known == 0 then return pairs_by_number end
        local best = known[1]
        for _, pair in ipairs(known) do best = counts[pair] > counts[best] and pair or best end
        local a, b = best >> 20, best & 0xFFFFF
        pairs_by_number[number], counts[best] = { a, b }, 0
        for s, set in ipairs(sets) do
            local others = list.filter(set, function(member) return member ~= a and member ~= b end)
            if #others == #set - 2 then
                for _, other in ipairs(others) do
                    count(other, a, -1)
                    count(other, b, -1)
                    count(other, number, 1)
                end
                sets[s] = { number, table.unpack(others) }
            end
        end
    end
end

local plans = {}

--- The upper halves that occur, and for each, the lower halves and pairs of them that go with it.
local function plan_of(g)
    if not plans[g.name] then
        local half_bits, partners = g.length // 2 * g.digit_bits, {}
        for _, entry in ipairs(g.entries) do
            partners[entry >> half_bits] = partners[entry >> half_bits] or {}
            table.insert(partners[entry >> half_bits], entry & (1 << half_bits) - 1)
        end
        local uppers = list.keys(partners)
        local sets = list.map(uppers, function(upper) return partners[upper] end)
        plans[g.name] = { uppers = uppers, sets = sets, pairs = share_pairs(sets, 1 << half_bits) }
    end
    return plans[g.name]
end

-- One vector --------------------------------------------------------------------------------------

--- For each element and level, its share of an entry's price.
local function price_elements(g, levels, values, weights)
    local worst, digits = nil, g.length * g.digit_bits
    for i, v in ipairs(values) do
        local far = simd.max(v - levels[1], levels[#levels] - v):let("far")
        local term = (weights[i] * far * far):unfused("term")
        worst = (worst and worst + term or term):let("worst")
    end
    local unit = (SHARE_OF_ROOM * 2.0 ^ (31 - digits) / worst):let("unit")
    return list.map(values, function(v, i)
        local weight = (weights[i] * unit):let("weight")
        return list.map(levels, function(level, digit)
            local miss = (v - level):let("miss")
            local price = simd.to_int(weight * (miss * miss), "trunc") << digits
            return (digit > 1 and price | digit - 1 << g.digit_bits * (i - 1) or price):let("price")
        end)
    end)
end

--- A function from some digits, which begin at an element, to their price. Each is added up once.
local function pricer(g, prices)
    local known = {}
    local function price(digits, first, count)
        if count == 1 then return prices[first + 1][digits + 1] end
        local key, half = table.concat({ digits, first, count }, " "), count // 2
        known[key] = known[key] or (price(digits & (1 << half * g.digit_bits) - 1, first, half)
            + price(digits >> half * g.digit_bits, first + half, half)):let("sum")
        return known[key]
    end
    return price
end

--- The digits of the best entry for the columns of `target` and `weight` from `at`.
local function find_entry(g, levels)
    local function columns(array)
        return list.of(g.length, function(i) return column("f32", array, code.plus("at", i)):let(array) end)
    end
    local function min(a, b) return simd.min(a, b):let("least") end
    local plan, half, known = plan_of(g), g.length // 2, {}
    local price = pricer(g, price_elements(g, levels, columns("target"), columns("weight")))
    local function least(member)
        local pair = plan.pairs[member]
        known[member] = known[member] or pair and min(least(pair[1]), least(pair[2])) or price(member, 0, half)
        return known[member]
    end
    local best = value.splat(simd.register("i32"), 0x7FFFFFFF):var("best")
    for i, upper in ipairs(plan.uppers) do
        best:set(simd.min(best, list.fold(list.map(plan.sets[i], least), min) + price(upper, half, half)))
        best:pin()
    end
    return list.of(g.length, function(i) return best >> g.digit_bits * i & (1 << g.digit_bits) - 1 end)
end

-- One run -----------------------------------------------------------------------------------------

--- Makes magnitudes of the targets, and gives the codes their sign bits.
local function take_signs(g)
    local targets = list.of(g.run, function(i) return column("f32", "target", i):let("v") end)
    local signs = list.map(targets, function(v) return v:lt(0):let("sign") end)
    targets = list.map(targets, function(v) return simd.abs(v):let("size") end)
    if g.sign_bits < g.run then
        local costs = list.map(targets, function(v, i) return (column("f32", "weight", i - 1) * v):let("cost") end)
        local least = list.fold(costs, function(a, b) return simd.min(a, b) end):let("least")
        local is_odd = list.fold(signs, function(a, b) return a ~ b end):let("is_odd")
        for i, cost in ipairs(costs) do
            local flips = (is_odd & cost:eq(least)):let("flips")
            signs[i], is_odd = signs[i] ~ flips, (is_odd ~ flips):let("is_odd")
            targets[i] = simd.select(flips, -targets[i], targets[i])
        end
    end
    for i, target in ipairs(targets) do
        set_column("target", i - 1, target)
        set_column("own", i - 1, signs[i] & 1 << g.digit_bits)
    end
end

local function encode_signed(g, levels)
    take_signs(g)
    local magnitudes = list.of(g.radix, function(digit) return value.splat(simd.register("f32"), levels[digit + 1]) end)
    code.loop("at", g.run, g.length, function()
        for i, digit in ipairs(find_entry(g, magnitudes)) do
            local index = code.plus("at", i - 1)
            set_column("own", index, column("i32", "own", index) | digit)
        end
    end)
end

local function level_of(levels, digit)
    local level = levels[1]
    for i = 2, #levels do level = simd.select(digit:eq(i - 1), levels[i], level) end
    return level
end

local function encode_shifted(g, levels)
    local floats, ints, sign = simd.register("f32"), simd.register("i32"), 1 << g.digit_bits
    local least = value.splat(floats, math.huge):var("least")
    code.line("_Alignas(64) int32_t tried[%d];", g.run * simd.lanes)
    code.loop("sign", 2 * sign, sign, function()
        local shifted = list.of(g.radix, function(digit)
            local either = list.of(2, function(i) return value.literal("f32", levels[i * sign + digit + 1]) end)
            return value.splat(floats, ("sign ? %s : %s"):format(either[2], either[1])):let("level")
        end)
        local error = value.splat(floats, 0):var("error")
        code.loop("at", g.run, g.length, function()
            for i, digit in ipairs(find_entry(g, shifted)) do
                local index, named = code.plus("at", i - 1), digit:let("digit")
                local miss = (column("f32", "target", index) - level_of(shifted, named)):let("miss")
                error:set(error + (column("f32", "weight", index) * miss * miss):unfused("term"))
                set_column("tried", index, named | value.splat(ints, "sign"))
            end
        end)
        local better = error:lt(least):let("better")
        least:set(error)
        code.loop("at", g.run, 1, function()
            set_column("own", "at", simd.select(better, column("i32", "tried", "at"), column("i32", "own", "at")))
        end)
    end)
end

local function write(g, levels)
    local reach = driver.GRID_REACH * levels[g.radix]
    code.loop("first", "count", g.run, function()
        code.line("_Alignas(64) float target[%d], weight[%d];", g.run * simd.lanes, g.run * simd.lanes)
        code.line("int32_t *const own = codes + %d * first;", simd.lanes)
        code.loop("at", g.run, 1, function()
            local v = column("f32", "values", "first + at"):let("v")
            set_column("target", "at", within((v:as("i32") & v:eq(v)):as("f32"), -reach, reach))
            set_column("weight", "at", within(column("f32", "weights", "first + at"), LEAST_WEIGHT, MOST_WEIGHT))
        end);
        (g.sign_bits == 1 and encode_shifted or encode_signed)(g, levels)
    end)
end

--- Returns the name of a ql_vector_encoder.
---@param unit Unit
---@param scheme Scheme
---@return string
return function(unit, scheme)
    local g = grid.of(scheme)
    return unit:codelet {
        shape = "ql_vector_encoder", name = "nearest_" .. g.name, key = g.signature .. table.concat(scheme.levels, " "),
        about = ("The nearest of %d entries, of %s."):format(#g.entries, g.signature),
        write = function() write(g, scheme.levels) end,
    }
end
