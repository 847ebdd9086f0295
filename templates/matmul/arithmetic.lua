-- How integer weights and activations meet, and what a token holds for that.
local panel = require "matmul.panel"
local simd = require "dsl.simd"

local arithmetic = {}

local LARGEST_BYTE = 127 -- of the activations

---@class Arithmetic
---@field words boolean whether they meet as 16-bit words, or as bytes
---@field item_size integer
---@field lane_bits integer of a chain's sums
---@field chain integer columns that no codes can make overflow those lanes
---@field centre integer what a chain's start value takes from each weight
---@field flip integer makes signed the weights that would not fit otherwise
---@field squares boolean whether two tokens can meet two rows at once

--- nil if the ISA cannot multiply these weights as bytes.
---@param p Panel
---@param form Affine
---@return Arithmetic?
function arithmetic.on_bytes(p, form)
    local dot = simd.byte_dot
    if not dot or form.largest > 255 then return nil end
    local flip = form.largest > dot.largest_weight and 0x80 or 0
    if flip ~= 0 and not dot.signed_weights then return nil end
    local reach = math.max(form.centre, form.largest - form.centre)
    local per_step = 4 * dot.lane_bits // 32 * reach * LARGEST_BYTE
    local steps = math.min(p.group // panel.STEP, ((1 << dot.lane_bits - 1) - 1) // per_step)
    if steps == 0 then return nil end
    while p.group // panel.STEP % steps ~= 0 do steps = steps - 1 end
    return {
        item_size = 1, lane_bits = dot.lane_bits, chain = steps * panel.STEP, centre = form.centre - flip, flip = flip,
        squares = simd.add_byte_matrices and steps % 2 == 0,
    }
end

---@param p Panel
---@param form Affine
---@return Arithmetic
function arithmetic.on_words(p, form)
    local flip = form.largest > 0x7FFF and 0x8000 or 0
    return { words = true, item_size = 2, lane_bits = 32, chain = p.group, centre = form.centre - flip, flip = flip }
end

--- Where things are in a token's record of a group, as runtime/product/tokens.c writes it.
---@param p Panel
---@param a Arithmetic
---@return {scale: integer, sum: integer, starts: integer, size: integer}
function arithmetic.record(p, a)
    local codes = a.item_size * p.group
    return { scale = codes, sum = codes + 4, starts = codes + 8, size = codes + 8 + 4 * p.group // a.chain }
end

--- The bytes that a token has for a unit.
---@param p Panel
---@param a Arithmetic
---@return integer
function arithmetic.token_unit(p, a)
    return p.unit // p.group * arithmetic.record(p, a).size
end

return arithmetic
