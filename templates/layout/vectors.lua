-- Between the codes of a grid, one for each element, and the entries and signs that a record holds.
local code = require "dsl.code"
local grid = require "layout.grid"
local list = require "dsl.list"
local read = require "layout.read"
local record = require "layout.record"
local simd = require "dsl.simd"
local value = require "dsl.value"

local vectors = {}

--- Reads every code of the record at `data` into `codes`, a word at a time.
---@param r Record
---@param data string
---@param codes string
function vectors.read(r, data, codes)
    local g, parts = r.grid, {}
    local function stored(name, index)
        parts[name] = parts[name] or record.by_value(r, r.target[name], true)
        return read.small_value(r, data, parts[name][index])
    end
    for first = 0, r.codes - 1, grid.WORD do
        local terms = list.of(grid.WORD // g.length, function(i)
            local digits = ("book.digits[%s]"):format(stored("entries", first // g.length + i))
            return i == 0 and digits or ("%s << %d"):format(digits, 8 * g.length * i)
        end)
        code.line("PUT(uint64_t, %s, %s | book.signs[%s]);", code.plus(codes, first), table.concat(terms, " | "),
            stored("signs", first // g.run))
    end
end

--- Each entry's digits as one number, in a lane as wide as the entry.
local function numbers_of(g, codes)
    local v = simd.min(codes & (1 << g.digit_bits) - 1, value.splat(codes.type, g.radix - 1))
    local place = g.radix
    while v.type.bits < 8 * g.length do
        local bits = v.type.bits
        local pairs = v:as("u" .. 2 * bits):let("pairs")
        v, place = (pairs & (1 << bits) - 1) + (pairs >> bits) * place, place * place
    end
    return v
end

--- Defines the arrays `entries` and `signs`, for the codes at `codes`.
---@param r Record
---@param codes string
function vectors.number(r, codes)
    local g, registers = r.grid, (r.codes + simd.bytes - 1) // simd.bytes
    code.line("uint%d_t numbers[%d];", 8 * g.length, registers * simd.bytes // g.length)
    code.line("char entries[%d], signs[%d];", 2 * r.target.entries.count, registers * simd.bytes // grid.WORD)
    for first = 0, r.codes - 1, simd.bytes do
        local count = math.min(simd.bytes, r.codes - first)
        local v = value.load_part(simd.register("u8"), code.plus(codes, first), count):let("q")
        numbers_of(g, v):store(code.plus("numbers", first // g.length))
        code.line("PUT(uint%d_t, %s, %s);", simd.bytes, code.plus("signs", first // grid.WORD),
            simd.collect_bits(v, g.digit_bits))
    end
    code.loop("i", r.target.entries.count, 1, function()
        code.line("PUT(uint16_t, entries + 2 * i, book.numbers[numbers[i]]);")
    end)
    if g.run > grid.WORD then
        code.loop("i", r.target.signs.count, 1, function()
            code.line("signs[i] = signs[%d * i];", g.run // grid.WORD)
        end)
    end
end

return vectors
