-- From a grid's stored rows to a panel. Repacked weights keep those rows, which are smaller than any
-- panel, so this runs in every product. Each row has four bytes of a register: two entries, which are
-- looked up as words, or a unit's signs. Exchanges of bits then make planes of those.
local code = require "dsl.code"
local driver = require "driver"
local grid = require "layout.grid"
local list = require "dsl.list"
local panel = require "matmul.panel"
local read = require "layout.read"
local record = require "layout.record"
local simd = require "dsl.simd"
local transposed = require "layout.transposed"
local value = require "dsl.value"

local spread_grid = {}

local UNIT = 32 -- columns whose signs fill a row's bytes

--- Whether the scheme's records can be spread so. They must hold every field.
---@param format Format
---@param p Panel
---@return boolean
function spread_grid.suits(format, p)
    if p.unit ~= UNIT or format.record_codes ~= driver.KEPT_TILE or format.vectors.run > UNIT then return false end
    return list.all(p.fields, function(field)
        return format.field[field.name].placement == "inline" and field.size <= 2 and field.type:sub(1, 1) ~= "i"
    end)
end

--- Each entry, as the word that is looked up. Its bytes have the even and the odd columns of a step, and
--- the bits that the first exchange moves have the last two.
---@param g Grid
---@return integer[]
function spread_grid.words(g)
    return list.map(g.entries, function(entry)
        local word = 0
        for i = 0, g.length - 1 do
            local step, column = i // panel.STEP, i % panel.STEP
            local at = column % 2 * 8 + column // 2 * 16 // g.length + step * 4
            word = word | (entry >> g.digit_bits * i & (1 << g.digit_bits) - 1) << at
        end
        return word
    end)
end

-- Reading the records -------------------------------------------------------------------------------

--- Returns a function that reads some values of a target, which are `size` bytes apart in every row.
local function reader(r)
    local source = transposed.source(r, function(row) return code.row_of("data", "stride", row) end)
    local parts = { entries = record.by_value(r, r.target.entries) }
    -- Words that begin with the entries serve the rest too, as a rule.
    for first = parts.entries[0][1].byte % 4, r.bytes - 4, 16 do
        source.gather(list.of(4, function(i) return first + i end))
    end
    return function(name, size, indexes)
        parts[name] = parts[name] or record.by_value(r, r.target[name])
        return read.bytes(source, list.of(simd.bytes, function(lane)
            local own = parts[name][indexes[lane % 4 // size + 1]] or {}
            return list.filter(own, function(part) return part.plane == lane % size end)
        end)):as("u32")
    end
end

local function slot(array, number)
    return code.item(array, simd.bytes, number)
end

local function read_unit(g, values, unit)
    local entries, runs = UNIT // g.length, UNIT // g.run
    for pair = 0, entries // 2 - 1 do
        local first, apart = unit * entries + (g.length == 8 and 2 * pair or pair), g.length == 8 and 1 or entries // 2
        values("entries", 2, { first, first + apart }):store(slot("(char *)words", unit * entries // 2 + pair))
    end
    values("signs", 1, list.of(runs, function(run) return unit * runs + run end)):store(slot("signs", unit))
end

--- From a few values of every row to every row of each value: within each four rows, and then among those.
local function by_value(by_row, size)
    local count, groups = 4 // size, simd.lanes // 4
    local fours = simd.pick_bytes(by_row:as("u8"):let("by_row"), list.of(simd.bytes, function(lane)
        local index, row = lane % 16 // (4 * size), lane // size % 4
        return 4 * row + index * size + lane % size
    end)):as("u" .. 32 * size)
    return value.shuffle(fours, fours, count * groups, function(lane) return lane % groups * count + lane // groups end)
end

local function spread_field(field, count, values, address)
    local at_once, length = 4 // field.size, simd.lanes * field.size
    for first = 0, count - 1, at_once do
        local own = list.of(math.min(at_once, count - first), function(i) return first + i end)
        local all = by_value(values(field.name, field.size, own), field.size):as("u8"):unfused("by_value")
        for i, index in ipairs(own) do all:slice((i - 1) * length, length):store(address(index)) end
    end
end

-- Making planes -------------------------------------------------------------------------------------

--- The bits of `mask` change places with those `distance` above them.
local function exchange(v, mask, distance)
    v = v:let("bits")
    local differing = ((v ~ v >> distance) & mask):unfused("differing")
    return v ~ differing ~ differing << distance
end

--- A byte of each eight columns' signs, with the last worked out if their number is even.
local function whole_signs(g, signs)
    if g.sign_bits == grid.WORD then return signs end
    local parity = signs
    for _, distance in ipairs { 4, 2, 1 } do parity = (parity ~ parity << distance):let("parity") end
    return signs | parity & 0x80808080
end

--- The unit's signs or shifts, as a plane of one bit.
local function sign_plane(g, stored)
    if g.sign_bits > 1 then
        local plane = exchange(exchange(whole_signs(g, stored), 0x00AA00AA, 7), 0x0000CCCC, 14)
        return exchange(exchange(plane, 0x0C0C0C0C, 2), 0x22222222, 1)
    end
    local steps = g.run // panel.STEP
    return list.fold(list.of(UNIT // g.run, function(run)
        return ((stored << 31 - 8 * run):as("i32") >> 31):as("u32") & 0x01010101 * ((1 << steps) - 1) << run * steps
    end), function(a, b) return a | b end)
end

local function make_planes(g, p)
    local count = UNIT // g.length // 2
    local function store(plane, vector, v) v:store(code.plus("own", panel.offset(p.planes[plane], vector))) end
    local words = list.of(count, function(pair)
        return value.load(simd.register("u32"), slot("(char *)words", ("%d * unit + %d"):format(count, pair)))
    end)
    local signs = sign_plane(g, value.load(simd.register("u32"), slot("signs", "unit")):let("stored")):let("plane")
    if g.length == 8 then
        local a, b = exchange(words[1], 0xCCCC, 14):let("digits"), exchange(words[2], 0xCCCC, 14):let("digits")
        store(1, 0, a & 0x0F0F0F0F | b << 4 & 0xF0F0F0F0)
        store(1, 1, a >> 4 & 0x0F0F0F0F | b & 0xF0F0F0F0)
        return store(2, 0, signs)
    end
    for vector, pair in ipairs(words) do
        store(1, vector - 1, exchange(pair, 0xF0F0, 12) | signs << 4 - vector & 0x88888888)
    end
end

--- Spreads the tile at `data`, for a register of rows, to `codes` and the fields' addresses.
---@param p Panel
---@param r Record
---@param address fun(field: table, position: integer, index: integer): string of a value, for those rows
function spread_grid.tile_of_rows(p, r, address)
    local g, units, values = r.grid, r.codes // UNIT, reader(r)
    local count = r.target.entries.count * simd.lanes
    code.line("_Alignas(64) uint16_t words[%d];", count)
    code.line("_Alignas(64) char signs[%d];", units * simd.bytes)
    for unit = 0, units - 1 do read_unit(g, values, unit) end
    for f, field in ipairs(p.fields) do
        spread_field(field, r.target[field.name].count, values, function(index) return address(field, f, index) end)
    end
    simd.look_up_words("book->words", #g.entries, "words", count)
    code.loop("unit", units, 1, function()
        code.define("char *const", "own", code.item("codes", p.unit_bytes, "unit"))
        make_planes(g, p)
    end)
end

return spread_grid
