-- Weights and activations meet as 16-bit words: a step's even columns, and then its odd ones.
local driver = require "driver"
local list = require "dsl.list"
local simd = require "dsl.simd"

local function operand(codes, odd)
    local low, high = codes[1]:as("u16"), codes[2] and codes[2]:as("u16")
    local words = odd == 1 and low >> 8 or low & 0xFF
    return high and words | (odd == 1 and high & 0xFF00 or high << 8) or words
end

---@param p Panel
---@return Arithmetic
return function(p)
    return {
        name = "words", item_size = 2, reach = driver.WORD_REACH, lowest = -0x8000, highest = 0x7FFF,
        lane_bits = 32, chain = p.group,
        counts = list.filter(simd.integer_tokens, function(tokens) return tokens <= simd.most_word_tokens end),
        order = { 0, 2, 1, 3 }, operand = operand, add_products = simd.add_word_products,
    }
end
