-- Weights and activations meet as bytes, four products to a lane.
local driver = require "driver"
local list = require "dsl.list"
local panel = require "matmul.panel"
local simd = require "dsl.simd"

---@class Arithmetic how integers meet; bytes.lua and words.lua each make one for a panel
---@field name string
---@field item_size integer of an activation, and of a weight when it meets one
---@field reach integer the largest activation
---@field lowest integer the least weight that its products take
---@field highest integer
---@field lane_bits integer of a chain's sums
---@field chain integer columns that no codes can make overflow those lanes
---@field counts integer[] of tokens that its tiles take
---@field expanded_counts? integer[] the same for expanded weights, if they differ
---@field in_spans? boolean whether it may sum whole spans as integers
---@field order integer[] the columns of a step, as a token holds them
---@field operand fun(codes: Value[], product: integer): Value from a step's low and high bytes
---@field add_products fun(sum: Value, weights: Value, activations: Value): Value

--- nil if the ISA cannot multiply these weights so.
---@param p Panel
---@param form Affine
---@return Arithmetic?
return function(p, form)
    local dot = simd.byte_dot
    if not dot or form.largest > dot.highest - dot.lowest then return nil end
    local reach = math.max(form.centre, form.largest - form.centre)
    local per_step = panel.STEP * dot.lane_bits // 32 * reach * driver.BYTE_REACH
    local steps = math.min(p.group // panel.STEP, ((1 << dot.lane_bits - 1) - 1) // per_step)
    if steps == 0 then return nil end
    while p.group // panel.STEP % steps ~= 0 do steps = steps - 1 end
    return {
        name = "bytes", item_size = 1, reach = driver.BYTE_REACH, lowest = dot.lowest, highest = dot.highest,
        lane_bits = dot.lane_bits, chain = steps * panel.STEP, counts = simd.integer_tokens, in_spans = true,
        expanded_counts = simd.expanded_tokens,
        order = list.of(panel.STEP, function(column) return column end),
        operand = function(codes) return codes[1] end,
        add_products = simd.add_byte_products,
    }
end
