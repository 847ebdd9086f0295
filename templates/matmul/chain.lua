-- One chain of integer products, which stays in registers and in the narrowest lanes.
--
-- Lanes are rows, and activations are broadcast from memory, so nothing is summed across a vector.
local code = require "dsl.code"
local driver = require "driver"
local list = require "dsl.list"
local panel = require "matmul.panel"
local simd = require "dsl.simd"
local tokens = require "matmul.tokens"
local value = require "dsl.value"
local weights = require "matmul.weights"

local chain = {}

local function token_address(token, offset, at)
    return code.plus(("token%d + %s"):format(token, at or "at"), offset)
end

--- How many a group has.
---@param k Product
---@return integer
function chain.count(k)
    return k.panel.group // k.arithmetic.chain
end

--- The bytes that a token has for a unit of the panel.
---@param k Product
---@return integer
function chain.token_unit(k)
    return tokens.size(k.layout, k.panel.unit)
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

--- The "sum" of a span that begins at the current unit.
---@param k Product
---@param token integer
---@return Value
function chain.sum_of_span(k, token)
    local sums = list.of(k.form.span // k.panel.group, function(g) return chain.token_float(k, token, g, "sum") end)
    return list.fold(sums, function(a, b) return a + b end)
end

--- Adds an integer sum to a total. Every codelet does it so, and thus gives the same bits.
---@param sum Value
---@param scale Value the token's
---@param slope Value
---@param total Value
---@return Value
function chain.scaled(sum, scale, slope, total)
    return simd.multiply_add(sum:convert("f32") * scale, slope, total)
end

--- Minus the operands' centre, times the activations that each lane of the chain will meet.
local function start_of(k, token, column, length, at)
    local bits, factor = k.arithmetic.lane_bits, k.layout.factor
    local address = token_address(token, tokens.start(k.layout, column, length or k.arithmetic.chain), at)
    local start = value.splat(simd.register("i32"), k.centre == 0 and 0 or ("SCALAR(int32_t, %s)"):format(address))
    local times = k.centre
    while factor > 1 and times % 2 == 0 do factor, times = factor // 2, times // 2 end
    start = start:as("i" .. bits) >> math.tointeger(math.log(factor, 2))
    if times == 0 or times == 1 then return start end
    return (start:as("u" .. bits) * (times % (1 << bits))):as("i" .. bits)
end

--- The same for a group that is all one chain.
---@param k Product
---@param token integer
---@return Value
function chain.start(k, token)
    return start_of(k, token, 0)
end

--- The same for a span that is all one chain.
---@param k Product
---@param token integer
---@param at string where it begins in the token
---@return Value
function chain.start_of_span(k, token, at)
    local length = k.layout.record > k.layout.cell and k.layout.record or k.arithmetic.chain
    local starts = list.of(k.form.span // length, function(i) return start_of(k, token, i * length, length, at) end)
    return list.fold(starts, function(a, b) return a + b end)
end

local function keep_order(k)
    if k.tokens > driver.FEW_TOKENS then code.line("KEEP_ORDER();") end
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
    local sums = onto or list.of(k.tokens, function(t)
        local start = simd.open_chain(start_of(k, t, begin)):let("start")
        return list.of(k.halves, function() return start:var("sum") end)
    end)
    local loaded = list.map(sums, function() return {} end)
    if begin == 0 then k.planes = k.tokens == 1 and {} or nil end -- loads limit it, and it has registers to spare
    for column = begin, begin + a.chain - 1, panel.STEP do
        local step = column // panel.STEP
        local operands = list.of(k.halves, function(h) return weights.step(k, step, h, k.planes) end)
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
    return function(t, h) return simd.close_chain(sums[t + 1][h + 1]) end
end

return chain
