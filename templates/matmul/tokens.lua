-- The layout of a token of integers. Nothing else knows it: prepare.lua writes by it, and chain.lua reads.
--
-- A token is a row of cells. Each has some columns' levels, their scale, their sum times the scale,
-- and for each chain a start value: minus its sum, times a factor. Multiplied further to the weights'
-- centre, that makes unsigned weights count as signed.
--
-- Most formats share one layout, whatever their centre. Its cells have 16 columns and come in pairs,
-- of which the first also has the pair's sum, and the second its start value.
local list = require "dsl.list"

local tokens = {}

local SHARED_CELL, LONGEST_UNIT = 16, 256
local WORD = 4

--- For lanes of 16 bits, the most that leaves room for a sum.
local START_FACTOR = { [16] = 8, [32] = 128 }

---@class Layout
---@field cell integer columns
---@field cell_bytes integer
---@field chain integer columns that have a start value of their own
---@field record integer columns of a cell, or of a pair
---@field block integer columns that the default activations round together
---@field multiple integer a token is padded to whole ones of these
---@field item_size integer
---@field factor integer of the start values

---@param p Panel
---@param a Arithmetic
---@param block integer
---@return Layout
function tokens.layout(p, a, block)
    local is_shared = 2 * SHARED_CELL % p.group == 0 and a.chain % SHARED_CELL == 0
    local cell, chain = is_shared and SHARED_CELL or p.group, is_shared and SHARED_CELL or a.chain
    return {
        cell = cell, chain = chain, record = is_shared and 2 * cell or cell, block = block,
        cell_bytes = a.item_size * cell + WORD * (2 + cell // chain + (is_shared and 1 or 0)),
        multiple = tokens.multiple(p, block), item_size = a.item_size, factor = START_FACTOR[a.lane_bits],
    }
end

--- Whole blocks, and whole units of any panel that may share the token.
---@param p Panel
---@param block integer
---@return integer
function tokens.multiple(p, block)
    local least = list.lcm(p.unit, block)
    return LONGEST_UNIT % least == 0 and LONGEST_UNIT or least
end

--- The bytes of some whole cells.
---@param t Layout
---@param columns integer
---@return integer
function tokens.size(t, columns)
    return columns // t.cell * t.cell_bytes
end

---@param t Layout
---@param column integer
---@return integer
function tokens.level(t, column)
    return tokens.size(t, column) + column % t.cell * t.item_size
end

---@param t Layout
---@param column integer
---@return integer
function tokens.scale(t, column)
    return tokens.size(t, column) + t.cell * t.item_size
end

--- Of a cell or of a pair.
---@param t Layout
---@param column integer
---@param length integer
---@return integer
function tokens.sum(t, column, length)
    if length > t.cell then return tokens.size(t, column + t.cell) - WORD end
    return tokens.scale(t, column) + WORD
end

--- Of a chain or of a pair.
---@param t Layout
---@param column integer
---@param length integer
---@return integer
function tokens.start(t, column, length)
    if length > t.cell then return tokens.size(t, column + length) - WORD end
    return tokens.scale(t, column) + WORD * (2 + column % t.cell // t.chain)
end

return tokens
