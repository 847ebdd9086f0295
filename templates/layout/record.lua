-- Where the bits of a record live. Nothing outside layout/ knows.
local driver = require "driver"
local grid = require "layout.grid"
local list = require "dsl.list"
local storage = require "formula.storage"

local record = {}

---@class Piece some consecutive bits of one value, at consecutive addresses
---@field target string "codes" or a field
---@field index integer the value's number among its target's
---@field from integer its first bit in the value
---@field width integer
---@field bit integer its first address

---@class Part a piece that is within one byte, both of its value and of the record
---@field target string
---@field index integer
---@field plane integer the value's byte
---@field from integer the first bit in that
---@field width integer
---@field byte integer the record's byte
---@field at integer the first bit in that

---@class Target
---@field name string
---@field count integer of values
---@field size integer of a value, in bytes
---@field bits integer
---@field signed boolean
---@field blocks integer that share a value
---@field slot? string where a field's values are

---@class Record
---@field codes integer
---@field bytes integer
---@field unit integer
---@field pieces Piece[]
---@field digits table<integer, integer[]> in base 3, the codes in each byte; those have no pieces
---@field grid? Grid then the codes have no pieces, and its `entries` and `signs` do
---@field targets Target[] the codes come first
---@field target table<string, Target> also those two, and `code_sums`, which is only ever written

local function slice_pieces(slice, pieces)
    local count = 1
    for digit = 1, slice.digits do count = count * slice.radix[digit] end
    for i = 0, count - 1 do
        local bit, rest = slice.base, i
        for digit = slice.digits, 1, -1 do
            bit, rest = bit + rest % slice.radix[digit] * slice.stride[digit], rest // slice.radix[digit]
        end
        pieces[#pieces + 1] =
            { target = slice.target, index = slice.first + i, from = slice.from, width = slice.width, bit = bit }
    end
end

local function slices_of(scheme, format)
    if #scheme.slices > 0 then return scheme.slices end
    local stride = scheme.store == "native" and 8 * storage.size(format.code_type) or format.bits
    return { {
        target = "codes", first = 0, from = 0, width = format.bits, base = 0,
        digits = 1, radix = { format.record_codes }, stride = { stride },
    } }
end

local function targets_of(format, codes)
    local function target(name, type, bits, count, slot)
        local size = storage.size(type)
        return { name = name, count = count, size = size, bits = bits > 0 and bits or 8 * size,
            signed = type:sub(1, 1) == "i", slot = slot, blocks = 1 }
    end
    local targets = { target("codes", format.code_type, format.bits, codes) }
    for _, name in ipairs(list.keys(format.field)) do
        local field = format.field[name]
        if field.placement == "inline" then
            local slot = "field" .. driver.field_number[name]
            local blocks = math.max(1, field.shared_by)
            targets[#targets + 1] = target(name, field.type, field.bits, codes // format.block // blocks, slot)
            targets[#targets].blocks = blocks
        end
    end
    return targets
end

--- Whether every code is made of bits of the record.
---@param scheme Scheme
---@return boolean
function record.is_bits(scheme)
    return scheme.store ~= "ternary" and scheme.store ~= "grid"
end

--- Text that is equal for formats whose records are.
---@param scheme Scheme
---@param format Format
---@return string
function record.signature(scheme, format)
    local words = { format.record_bytes, format.unit_bytes, scheme.grid and grid.of(scheme).signature or scheme.store }
    for _, target in ipairs(targets_of(format, format.record_codes)) do
        words[#words + 1] = ("%s %d %d %d %d %s")
            :format(target.name, target.count, target.blocks, target.size, target.bits, target.signed)
    end
    for _, s in ipairs(slices_of(scheme, format)) do
        words[#words + 1] = ("%s %d %d %d %d %s %s"):format(s.target, s.first, s.from, s.width, s.base,
            table.concat(s.radix, ","), table.concat(s.stride, ","))
    end
    return table.concat(words, ";")
end

local function add_piece(r, scheme, piece)
    if scheme.store ~= "ternary" or piece.target ~= "codes" then return table.insert(r.pieces, piece) end
    local byte = piece.bit // 8
    r.digits[byte] = r.digits[byte] or {}
    table.insert(r.digits[byte], piece.index)
end

--- Several of a format's records, end to end, as one.
---@param scheme Scheme
---@param format Format
---@param copies integer
---@return Record
function record.new(scheme, format, copies)
    local r = {
        codes = copies * format.record_codes, bytes = copies * format.record_bytes, unit = format.unit_bytes,
        pieces = {}, digits = {}, target = {},
    }
    r.targets = targets_of(format, r.codes)
    for _, target in ipairs(r.targets) do r.target[target.name] = target end
    if (scheme.summed_codes or 0) > 0 then
        r.target.code_sums = { name = "code_sums", count = r.codes // scheme.summed_codes, size = 2, bits = 16 }
    end
    if scheme.grid then
        r.grid = grid.of(scheme)
        r.target.entries = { name = "entries", count = r.codes // r.grid.length, size = 2, bits = r.grid.entry_bits }
        r.target.signs = { name = "signs", count = r.codes // r.grid.run, size = 1, bits = r.grid.sign_bits }
    end
    local single = {}
    for _, slice in ipairs(slices_of(scheme, format)) do slice_pieces(slice, single) end
    for copy = 0, copies - 1 do
        for _, piece in ipairs(single) do
            add_piece(r, scheme, {
                target = piece.target, from = piece.from, width = piece.width,
                index = piece.index + copy * r.target[piece.target].count // copies,
                bit = piece.bit + copy * 8 * format.record_bytes,
            })
        end
    end
    return r
end

--- The pieces, cut at the bytes of their values and, unless `values_only`, of the record.
---@param pieces Piece[]
---@param values_only? boolean
---@return Part[]
function record.parts(pieces, values_only)
    local parts = {}
    for _, piece in ipairs(pieces) do
        local done = 0
        while done < piece.width do
            local from, bit = piece.from + done, piece.bit + done
            local width = math.min(piece.width - done, 8 - from % 8, values_only and 8 or 8 - bit % 8)
            parts[#parts + 1] = {
                target = piece.target, index = piece.index, plane = from // 8, from = from % 8,
                width = width, byte = bit // 8, at = bit % 8,
            }
            done = done + width
        end
    end
    return parts
end

--- Parts by the record's byte, from 0.
---@param r Record
---@return table<integer, Part[]>
function record.by_byte(r)
    local bytes = {}
    for byte = 0, r.bytes - 1 do bytes[byte] = {} end
    for _, part in ipairs(record.parts(r.pieces)) do table.insert(bytes[part.byte], part) end
    for byte = 0, r.bytes - 1 do table.sort(bytes[byte], function(a, b) return a.at < b.at end) end
    return bytes
end

--- The parts of one target, by the value's index, from 0.
---@param r Record
---@param target Target
---@param values_only? boolean
---@return table<integer, Part[]>
function record.by_value(r, target, values_only)
    local values = {}
    for index = 0, target.count - 1 do values[index] = {} end
    local own = list.filter(r.pieces, function(piece) return piece.target == target.name end)
    for _, part in ipairs(record.parts(own, values_only)) do table.insert(values[part.index], part) end
    return values
end

return record
