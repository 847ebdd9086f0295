-- From stored rows to a panel. The rows' bytes are transposed first, four at a time, and bits are
-- moved after: where a layout already has the panel's bytes, the transposition is all there is.
local code = require "dsl.code"
local driver = require "driver"
local list = require "dsl.list"
local panel = require "matmul.panel"
local read = require "layout.read"
local record = require "layout.record"
local simd = require "dsl.simd"
local spread_grid = require "matmul.spread_grid"
local ternary = require "layout.ternary"
local transposed = require "layout.transposed"

local spread = {}

local FEWEST_BYTES, MOST_COLUMNS = 16, 512

local function plain(format)
    local size = format.bits > 8 and 2 or 1
    return { store = "native", slices = {} }, {
        code_type = format.code_type, bits = format.bits, field = {},
        record_codes = 1, record_bytes = size, unit_bytes = size,
    }
end

local function tile_of(format, least)
    local step = list.lcm(least, format.record_codes)
    local tile = step
    while tile < FEWEST_BYTES or tile // format.record_codes * format.record_bytes < FEWEST_BYTES do
        tile = tile + step
    end
    return tile
end

--- For each step of a record in base 3, its columns' bytes and their place there; nil if places differ.
local function ternary_steps(r)
    local steps = list.of(r.codes // panel.STEP, function() return {} end)
    for byte, columns in pairs(r.digits) do
        for place, column in ipairs(columns) do
            local step = steps[column // panel.STEP + 1]
            if (step.place or place) ~= place then return nil end
            step.place, step[column % panel.STEP + 1] = place, byte
        end
    end
    return steps
end

--- The columns that the spreader of unpacked codes takes at once.
---@param format Format
---@param p Panel
---@return integer
function spread.codes_tile(format, p)
    return tile_of(select(2, plain(format)), p.unit)
end

--- The same for the scheme's own records, and whether they can be read at all.
---@param scheme Scheme
---@param format Format
---@param p Panel
---@return integer, boolean
function spread.tile(scheme, format, p)
    local least = spread.codes_tile(format, p)
    local tile = tile_of(format, least)
    local readable = scheme.grouping.block == scheme.grouping.padded_block and tile <= MOST_COLUMNS
        and tile // format.record_codes * format.record_bytes <= driver.MOST_TILE_BYTES
        and (record.is_bits(scheme) or scheme.grid ~= nil and spread_grid.suits(format, p)
            or p.is_ternary and ternary_steps(record.new(scheme, format, 1)) ~= nil)
    return readable and tile or least, readable
end

--- The record's parts that make one byte of a plane: `column` of each step in that vector.
local function parts_of_byte(codes, plane, first_step, column)
    local parts = {}
    for slot = 0, 8 // plane.width - 1 do
        for _, part in ipairs(codes[(first_step + slot * plane.vectors) * panel.STEP + column]) do
            local from = 8 * part.plane + part.from
            local low, high = math.max(from, plane.from), math.min(from + part.width, plane.from + plane.width)
            local bit, to = 8 * part.byte + part.at + low - from, slot * plane.width + low - plane.from
            local last = parts[#parts]
            if high > low and last and last.from + last.width == to and 8 * last.byte + last.at + last.width == bit then
                last.width = last.width + high - low
            elseif high > low then
                parts[#parts + 1] = { from = to, width = high - low, byte = bit // 8, at = bit % 8 }
            end
        end
    end
    return parts
end

--- The same for a byte of the 16-bit codes that follow `first`.
local function byte_of_wide(codes, first, byte)
    return parts_of_byte(codes, { from = byte % 2 * 8, width = 8, vectors = 1 }, 0, first + byte // 2)
end

local function in_every_row(columns)
    return list.of(simd.bytes, function(lane) return columns[lane % panel.STEP + 1] end)
end

--- A unit is a whole record of digits, or as many unpacked codes.
local function spread_digits(p, r, source)
    local steps = next(r.digits) and ternary_steps(r)
    local function digits_of(step)
        if not steps then
            return source.gather(in_every_row(list.of(panel.STEP, function(i) return step * panel.STEP + i end)))
        end
        local own = steps[step + 1]
        return ternary.split(source.gather(in_every_row(own)), own.place)[own.place]
    end
    for vector = 0, p.planes[1].vectors - 1 do
        local first = vector * ternary.DIGITS
        local count = math.min(ternary.DIGITS, p.unit // panel.STEP - first)
        local digits = list.of(count, function(i) return digits_of(first + i) end)
        ternary.join(digits):store(code.plus("codes", panel.offset(p.planes[1], vector)))
    end
end

local function spread_codes(p, r)
    local source = transposed.source(r, function(row) return code.row_of("data", "stride", row) end)
    if p.is_ternary then return spread_digits(p, r, source) end
    local codes = record.by_value(r, r.targets[1], true)
    for unit = 0, r.codes // p.unit - 1 do
        for _, plane in ipairs(p.planes) do
            local flip = 0
            for at = 0, 7, plane.width do flip = flip | (p.flip >> plane.from & (1 << plane.width) - 1) << at end
            for vector = 0, plane.vectors - 1 do
                local columns = list.of(panel.STEP, function(column)
                    if plane.width == 16 then return byte_of_wide(codes, unit * p.unit + 2 * vector, column) end
                    return parts_of_byte(codes, plane, unit * p.unit // panel.STEP + vector, column)
                end)
                local bytes = read.bytes(source, in_every_row(columns))
                local flipped = flip == 0 and bytes or bytes ~ flip
                flipped:store(code.plus("codes", unit * p.unit_bytes + panel.offset(plane, vector)))
            end
        end
    end
end

--- From a field's first value to another.
local function value_offset(p, field, index)
    local size = p.rows * field.size
    if not field.offset then return index * size end
    local in_unit = p.unit // field.columns
    return index // in_unit * p.unit_bytes + index % in_unit * size
end

local function spread_fields(p, r, field_address)
    local values = 0
    local function one_row(row)
        local low_halves = {}
        for f, field in ipairs(p.fields) do
            local target = r.target[field.name]
            local parts = target and record.by_value(r, target)
            for index = 0, target and target.count - 1 or -1 do
                local first = field_address(field, f, value_offset(p, field, target.count))
                local address = code.plus(code.item(first, field.size, row), value_offset(p, field, index))
                local bits = read.field_bits(code.row_of("data", "stride", row), target, parts[index])
                if field.shift == 0 then
                    low_halves[index] = bits
                else
                    if field.shift then bits = ("%s | (%s) << %d"):format(low_halves[index], bits, field.shift) end
                    code.line("PUT(uint%d_t, %s, %s);", 8 * field.size, address, bits)
                end
            end
        end
    end
    for t = 2, #r.targets do values = values + r.targets[t].count end
    if values > 2 then return code.loop("row", simd.lanes, 1, function() one_row("row") end) end
    for row = 0, simd.lanes - 1 do one_row(row) end
end

--- Spreads the tile at `data`, for a register of rows, to `codes` and the fields' addresses.
---@param p Panel
---@param r Record
---@param field_address fun(field: table, position: integer, tile_bytes: integer): string
function spread.tile_of_rows(p, r, field_address)
    local function value_address(field, position, index)
        local first = field_address(field, position, value_offset(p, field, r.target[field.name].count))
        return code.plus(first, value_offset(p, field, index))
    end
    if r.grid then return spread_grid.tile_of_rows(p, r, value_address) end
    spread_codes(p, r)
    spread_fields(p, r, field_address)
end

local function write(p, r)
    code.loop("half", panel.HALVES, 1, function()
        code.loop("tile", "tiles", 1, function()
            local first_row = code.row_of("rows", "stride", "half * " .. simd.lanes)
            code.define("const char *const", "data", "%s + tile * %d", first_row, r.bytes)
            code.define("char *const", "codes", "first_codes + tile * %d + half * %d",
                r.codes // p.unit * p.unit_bytes, simd.bytes)
            -- Every other line: the product that follows asks for the rest.
            for line = 0, simd.lanes * r.bytes - 1, 128 do
                local ahead = ("(size_t)ahead + (half * tiles + tile) * %d + %d"):format(simd.lanes * r.bytes, line)
                code.prefetch("rows", ahead)
            end
            spread.tile_of_rows(p, r, function(field, position, tile_bytes)
                local first = code.item(("field%d"):format(position - 1), tile_bytes, "tile")
                return code.item(first, simd.lanes * field.size, "half")
            end)
        end)
    end)
end

--- The spreader of the scheme's records, if there can be one, and that of unpacked codes.
---@param unit Unit
---@param scheme Scheme
---@param format Format
---@param p Panel
---@return string, string
function spread.codelets(unit, scheme, format, p)
    local function codelet(name, tile, s, f)
        local r = record.new(s, f, tile // f.record_codes)
        return unit:codelet {
            shape = "ql_spreader", name = ("spread_%dbit_%s"):format(f.bits, name),
            key = table.concat({
                record.signature(s, f), tile, panel.signature(p), #r.targets > 1 and panel.field_signature(p) or "",
            }, "; "),
            about = ("Stored %s, to %s."):format(name, panel.signature(p)),
            write = function() write(p, r) end,
        }
    end
    local tile, readable = spread.tile(scheme, format, p)
    return readable and codelet("records", tile, scheme, format) or "NULL",
        codelet("codes", spread.codes_tile(format, p), plain(format))
end

return spread
