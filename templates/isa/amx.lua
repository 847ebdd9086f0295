-- AVX-512 with the tile unit of Sapphire Rapids and later Xeons, for products of many tokens.
local code = require "dsl.code"
local list = require "dsl.list"

local isa = {
    parent = "avx512",
    stacked_bytes = "byte_tiles",
    stacked_bf16 = "bf16_tiles",
    features = require("isa.avx512").features .. ",amx-tile,amx-int8,amx-bf16",
}

local PRODUCTS = { i8 = "dpbssd", u8 = "dpbsud", bf16 = "dpbf16ps" }

--- gcc's intrinsics do not say what memory they read and write.
local function touch_memory(format, ...)
    code.line("KEEP_ORDER();")
    code.line(format, ...)
    code.line("KEEP_ORDER();")
end

--- The host may have a configuration of its own, which it sets only once: ggml does.
---@param saved string the address of 64 bytes
---@param shapes {rows: integer, bytes: integer}[]
function isa.enter_tiles(saved, shapes)
    local function each(name) return table.concat(list.map(shapes, function(shape) return shape[name] end), ", ") end
    code.line("static const struct { uint8_t palette[16]; uint16_t bytes[16]; uint8_t rows[16]; } shapes = {")
    code.line("    {1}, {%s}, {%s}};", each("bytes"), each("rows"))
    code.line("ESCAPE(&shapes);")
    touch_memory("_tile_storeconfig(%s);", saved)
    touch_memory("_tile_loadconfig(&shapes);")
end

--- A configuration of zeros, as a thread begins with, releases the tiles.
---@param saved string
function isa.leave_tiles(saved)
    touch_memory("_tile_loadconfig(%s);", saved)
end

---@param tile integer
---@param address string
---@param stride integer
function isa.load_tile(tile, address, stride)
    code.line("_tile_loadd(%d, %s, %d);", tile, address, stride)
end

---@param tile integer
---@param address string
---@param stride integer
function isa.store_tile(tile, address, stride)
    code.line("_tile_stored(%d, %s, %d);", tile, address, stride)
end

---@param tile integer
function isa.zero_tile(tile)
    code.line("_tile_zero(%d);", tile)
end

---@param kind "i8"|"u8"|"bf16" of the weights; tokens are signed
---@param sums integer
---@param tokens integer
---@param weights integer
function isa.add_tile_products(kind, sums, tokens, weights)
    code.line("_tile_%s(%d, %d, %d);", PRODUCTS[kind], sums, tokens, weights)
end

return isa
