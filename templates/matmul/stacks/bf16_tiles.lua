-- bf16 in a tile unit: 32 columns of 16 tokens meet those of 16 rows. The planes add up to the decoded
-- weights, so tiles hold the totals themselves, and vectors have nothing to do.
local bf16 = require "matmul.stacks.bf16"
local code = require "dsl.code"
local list = require "dsl.list"
local panel = require "matmul.panel"
local simd = require "dsl.simd"
local stacking = require "matmul.stacks.stacking"
local tiles = require "matmul.stacks.tiles"

local TOKEN_TILES = tiles.SUMS // panel.HALVES

local function each_total(visit)
    for tile = 0, tiles.SUMS - 1 do
        local offset = stacking.operand(tile // panel.HALVES * tiles.ROWS, tile % panel.HALVES)
        visit(tile, code.plus("totals", offset), stacking.operand(1, 0))
    end
end

local function multiply_unit(s)
    local turns = tiles.turns()
    local x = list.of(TOKEN_TILES, function(i)
        return turns:load_tokens(code.plus("tokens", i * tiles.BYTES), simd.bytes)
    end)
    for plane = 0, s.planes - 1 do
        for half = 0, panel.HALVES - 1 do
            local address = code.plus("codes", stacking.operand(plane, half))
            local w = turns:load_weights(address, stacking.operand(s.planes, 0))
            for i, own in ipairs(x) do simd.add_tile_products("bf16", (i - 1) * panel.HALVES + half, own, w) end
        end
    end
end

local function write_multiply(s)
    stacking.each_stack(s, function()
        each_total(simd.load_tile)
        stacking.each_unit(s, function() multiply_unit(s) end)
        each_total(simd.store_tile)
    end)
    code.line("KEEP_ORDER();")
end

---@param scheme Scheme
---@param decode Node
---@param p Panel
---@return Bf16Stacking
return function(scheme, decode, p)
    return bf16.lay_out(tiles.with_hooks(simd.bytes, {
        name = "bf16_tiles", scheme = scheme, panel = p, level = decode, multiply = write_multiply,
        least = tiles.LEAST, tokens = TOKEN_TILES * tiles.ROWS, unit = bf16.LONGEST_UNIT,
        planes = bf16.planes(scheme, decode),
    }))
end
