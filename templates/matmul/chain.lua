-- One chain of integer products, which stays in registers and in the narrowest lanes.
--
-- Lanes are rows, and activations are broadcast from memory, so nothing is summed across a vector.
local code = require "dsl.code"
local driver = require "driver"
local list = require "dsl.list"
local panel = require "matmul.panel"
local simd = require "dsl.simd"
local tokens = require "matmul.tokens"
local types = require "dsl.types"
local value = require "dsl.value"
local weights = require "matmul.weights"

local chain = {}

local function token_address(token, offset)
    return code.plus(("token%d + at"):format(token), offset)
end

--- A token's "scale" or "sum" for a group of the current unit, in every lane.
---@param k Product
---@param token integer
---@param group integer
---@param name string
---@return Value
function chain.token_float(k, token, group, name)
    local address = token_address(token, tokens[name](k.layout, group * k.panel.group, k.panel.group))
    return value.splat(simd.register("f32"), ("SCALAR(float, %s)"):format(address))
end

--- Minus the operands' centre, times the activations that each lane of the chain will meet.
local function start_of(k, token, column, length)
    local bits, factor = k.arithmetic.lane_bits, k.layout.factor
    local address = token_address(token, tokens.start(k.layout, column, length or k.arithmetic.chain))
    local start = value.splat(simd.register("i32"), k.centre == 0 and 0 or ("SCALAR(int32_t, %s)"):format(address))
    local times = k.centre
    while factor > 1 and times % 2 == 0 do factor, times = factor // 2, times // 2 end
    start = start:as("i" .. bits) >> math.tointeger(math.log(factor, 2))
    if times == 0 or times == 1 then return start end
    return (start:as("u" .. bits) * (times % (1 << bits))):as("i" .. bits)
end

--- The same for a span that is all one chain.
---@param k Product
---@param token integer
---@return Value
function chain.start_of_span(k, token)
    local length = k.layout.record > k.layout.cell and k.layout.record or k.arithmetic.chain
    local starts = list.of(k.form.span // length, function(i) return start_of(k, token, i * length, length) end)
    return list.fold(starts, function(a, b) return a + b end)
end

local function keep_order(k)
    if k.tokens > driver.FEW_TOKENS then code.line("KEEP_ORDER();") end
end

--- The first halves of two registers, and their second halves.
local function zip_halves(a, b, name)
    return list.map({ simd.zip(a:as("i64"), b:as("i64")) }, function(v) return v:as("i32"):let(name) end)
end

--- In squares of two tokens by two rows, two steps at a time.
local function sum_squares(k, begin)
    local sums = list.of(k.tokens // 2, function(pair)
        local first, second = start_of(k, 2 * pair, begin), start_of(k, 2 * pair + 1, begin)
        local starts = zip_halves(first, second, "starts")[1]
        return list.of(2 * k.halves, function() return starts:var("sum") end)
    end)
    for column = begin, begin + k.arithmetic.chain - 1, 2 * panel.STEP do
        local step, operands = column // panel.STEP, {}
        for h = 0, k.halves - 1 do
            for i, rows in ipairs(weights.squares(k, step, h)) do
                operands[#operands + 1] = weights.use(k, rows, step + i - 1, h)
            end
        end
        for pair, own in ipairs(sums) do
            local x = value.join(list.of(2, function(t)
                local address = token_address(2 * (pair - 1) + t, tokens.level(k.layout, column))
                return value.load(types.vector("i32", 2), address)
            end)):let("x")
            for i, sum in ipairs(own) do
                sum:set(simd.add_byte_matrices(sum, operands[i], x))
                sum:pin()
            end
        end
        keep_order(k)
    end
    return function(t, h)
        local own = sums[t // 2 + 1]
        return zip_halves(own[2 * h + 1], own[2 * h + 2], "dot")[t % 2 + 1]
    end
end

--- Sums a group's chain of that index. Returns the sums, as a function of token and half.
---@param k Product
---@param group integer
---@param index integer
---@param onto? Value[][] variables to add to, by token and half
---@return fun(token: integer, half: integer): Value
function chain.sum(k, group, index, onto)
    local a = k.arithmetic
    local begin = group * k.panel.group + index * a.chain
    if a.squares and k.tokens % 2 == 0 then return sum_squares(k, begin) end
    assert(not a.squares or k.tokens == 1, "expanded squares need even counts of tokens")
    local sums = onto or list.of(k.tokens, function(t)
        local start = start_of(k, t, begin):let("start")
        return list.of(k.halves, function() return start:var("sum") end)
    end)
    local loaded = list.map(sums, function() return {} end)
    local planes = k.tokens == 1 and {} or nil -- loads limit one token, and it has registers to spare
    for column = begin, begin + a.chain - 1, panel.STEP do
        local step = column // panel.STEP
        local operands = list.of(k.halves, function(h) return weights.step(k, step, h, planes) end)
        for product = 0, a.item_size - 1 do
            local w = list.map(operands, function(operand, h)
                return weights.use(k, operand(product), step * a.item_size + product, h - 1)
            end)
            for t, own in ipairs(sums) do
                local address = token_address(t - 1, tokens.level(k.layout, column) + 4 * product)
                if #loaded[t] == 0 then loaded[t] = simd.broadcast_words(address) end
                local x = table.remove(loaded[t], 1)
                for h, sum in ipairs(own) do
                    sum:set(a.add_products(sum, w[h], x))
                    if not k.panel.is_expanded then sum:pin() end
                end
                -- With nothing to unpack in between, two products in a row keep the ports fuller.
                if k.panel.is_expanded then code.line("PIN_BOTH(%s, %s);", own[1], own[2]) end
            end
            keep_order(k)
        end
    end
    return function(t, h) return sums[t + 1][h + 1] end
end

return chain
