-- How products use a tile unit's eight registers: four for sums, two for tokens and two for weights.
local list = require "dsl.list"
local panel = require "matmul.panel"
local simd = require "dsl.simd"

local tiles = { ROWS = 16, BYTES = 1024, SUMS = 4 }

tiles.LEAST = 9 -- tokens. By counts of cycles, one pass of vectors over the weights is as fast.

local STRIP_BYTES = 24576 -- half of the L1 cache of every CPU that has tiles
local FIRST_OF_TOKENS, FIRST_OF_WEIGHTS, COUNT = 4, 6, 8

--- Tiles are not renamed, so loads take turns with the two that they have.
---@class Turns
local Turns = {}
Turns.__index = Turns

---@return Turns
function tiles.turns()
    return setmetatable({ [FIRST_OF_TOKENS] = 0, [FIRST_OF_WEIGHTS] = 0 }, Turns)
end

local function load(turns, first, address, stride)
    local tile = first + turns[first] % 2
    turns[first] = turns[first] + 1
    simd.load_tile(tile, address, stride)
    return tile
end

---@param address string
---@param stride integer
---@return integer tile
function Turns:load_tokens(address, stride)
    return load(self, FIRST_OF_TOKENS, address, stride)
end

---@param address string
---@param stride integer
---@return integer tile
function Turns:load_weights(address, stride)
    return load(self, FIRST_OF_WEIGHTS, address, stride)
end

--- Gives a stacking the hooks that configure the tiles, for that many bytes of each token.
---@param token_bytes integer
---@param s Stacking
---@return Stacking
function tiles.with_hooks(token_bytes, s)
    s.strip_bytes = STRIP_BYTES
    function s.enter()
        simd.enter_tiles("saved", list.of(COUNT, function(tile)
            if tile >= FIRST_OF_WEIGHTS then return { rows = token_bytes // panel.STEP, bytes = simd.bytes } end
            return { rows = tiles.ROWS, bytes = tile >= FIRST_OF_TOKENS and token_bytes or simd.bytes }
        end))
    end
    function s.leave() simd.leave_tiles("saved") end
    return s
end

return tiles
