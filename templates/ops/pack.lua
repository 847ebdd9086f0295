-- Codes and inline fields, into records and out of them.
local across = require "layout.across"
local bytes = require "layout.bytes"
local code = require "dsl.code"
local driver = require "driver"
local fields = require "layout.fields"
local list = require "dsl.list"
local read = require "layout.read"
local record = require "layout.record"
local simd = require "dsl.simd"
local slots = require "ops.slots"
local storage = require "formula.storage"
local ternary = require "layout.ternary"
local value = require "dsl.value"
local vectors = require "layout.vectors"
local write_record = require "layout.write"

local pack = {}

local FEWEST_CODES, FEWEST_BYTES, MOST_CODES = 64, 16, 256

--- Whether a line's data is its codes, but for their unused bits.
local function is_unpacked(scheme, format)
    return scheme.store == "native" or scheme.store == "dense" and format.bits == 8 * storage.size(format.code_type)
end

--- The records to take at once along a line: whole registers of codes, if that is not too many.
local function records_along(format)
    local codes = format.record_codes
    local step = list.lcm(codes, simd.bytes) <= MOST_CODES and list.lcm(codes, simd.bytes) // codes or 1
    local copies = step
    while copies * codes < FEWEST_CODES or copies * format.record_bytes < FEWEST_BYTES do copies = copies + step end
    return copies
end

local function lines_across(format)
    local function is_apart(field) return format.field[field].placement ~= "inline" end
    local has_inline = not list.all(list.keys(format.field), is_apart)
    local line_bytes = math.max(format.record_bytes, format.record_codes * storage.size(format.code_type))
    local lanes = simd.bytes
    local line_blocks = has_inline and format.record_codes // format.block or 0
    while lanes * line_bytes > driver.EDGE_BYTES or lanes * line_blocks > driver.SLAB_BLOCKS do lanes = lanes // 2 end
    return lanes
end

local function field_address(target, block)
    return slots.address(target.slot, target.size, block)
end

--- Runs `body` on each record of each row, with `codes` and `data` pointing at it.
local function along(r, packing, format, body)
    local source, sink = "codes", "data"
    if not packing then source, sink = sink, source end
    code.loop("row", "rows", 1, function()
        code.line("const char *%s = %s;", source, code.row("in", "row"))
        code.line("char *%s = %s;", sink, code.row("out", "row"))
        if #r.targets > 1 then code.line("size_t block = first + row * pitch;") end
        code.loop("col", "cols", r.codes, function()
            body()
            code.line("codes += %d;", r.codes * r.targets[1].size)
            code.line("data += %d;", r.bytes)
            if #r.targets > 1 then code.line("block += %d;", r.codes // format.block) end
        end)
    end)
end

--- In either direction, unpacked codes only need their unused bits set.
local function copy_codes(r, format, from, to)
    local type = simd.register("u" .. 8 * r.targets[1].size)
    for offset = 0, r.bytes - 1, simd.bytes do
        local v = value.load(type, code.plus(from, offset))
        if format.bits < type.bits then
            local sign = 1 << format.bits - 1
            v = v & 2 * sign - 1
            if r.targets[1].signed then v = (v ~ sign) - sign end
        end
        v:store(code.plus(to, offset))
    end
end

--- Writes a record at `data`, from `codes` and the fields of the slots from `block` on.
---@param r Record
function pack.write(r)
    if r.target.code_sums then fields.sum_along(r, "codes", r.target.code_sums.count) end
    if r.grid then vectors.number(r, "codes") end
    write_record(r, "data", function(name, index)
        local target = r.target[name]
        if target.slot then return field_address(target, code.plus("block", index * target.blocks)) end
        return code.plus(name == "code_sums" and "sums" or name, index * target.size)
    end)
end

local function unpack_bits(r)
    local source, codes = read.source(r, "data"), r.targets[1]
    local parts_of_code = record.by_value(r, codes, true)
    for first = 0, r.codes - 1, simd.bytes do
        local planes = list.of(codes.size, function(plane)
            return read.bytes(source, list.of(simd.bytes, function(lane)
                return list.filter(parts_of_code[first + lane] or {}, function(part) return part.plane == plane end)
            end))
        end)
        planes[#planes] = bytes.extend_sign(planes[#planes], codes)
        for i, v in ipairs(bytes.interleave(planes)) do
            local offset = first * codes.size + (i - 1) * simd.bytes
            local length = math.min(simd.bytes, r.codes * codes.size - offset)
            if length > 0 then v:store_part(code.plus("codes", offset), length) end
        end
    end
end

--- Reads the codes of the record at `data` into `codes`.
---@param r Record
function pack.read_codes(r)
    if r.grid then return vectors.read(r, "data", "codes") end
    if next(r.digits) then ternary.read(r, "data", "codes") else unpack_bits(r) end
end

local function unpack_record(r)
    pack.read_codes(r)
    for t = 2, #r.targets do
        local target = r.targets[t]
        fields.read(r, "data", target, function(block) return field_address(target, code.plus("block", block)) end)
    end
end

local function write_along(scheme, format, packing)
    local r = record.new(scheme, format, records_along(format))
    along(r, packing, format, function()
        if is_unpacked(scheme, format) then
            copy_codes(r, format, packing and "codes" or "data", packing and "data" or "codes")
        else
            (packing and pack.write or unpack_record)(r)
        end
    end)
end

local function write_across(scheme, format, packing)
    local r, lanes = record.new(scheme, format, 1), lines_across(format)
    local code_rows, unit_rows = "in", "out"
    if not packing then code_rows, unit_rows = unit_rows, code_rows end
    local function unit_row(row)
        return code.item(code.row(unit_rows, code.plus(("line * %d"):format(r.bytes // r.unit), row)), r.unit, "col")
    end
    local function value_row(name, index, copy)
        if name == "code_sums" then return code.plus("sums", 2 * lanes * index) end
        local target = r.target[name]
        local row = code.plus(("line * %d"):format(target.count * target.blocks), index * target.blocks + (copy or 0))
        if target.slot then return field_address(target, ("first + (%s) * pitch + col"):format(row)) end
        return code.item(code.row(code_rows, row), target.size, "col")
    end
    code.loop("line", "rows / " .. r.codes, 1, function()
        code.loop("col", "cols", lanes, function()
            if not packing then return across.read(r, lanes, unit_row, value_row) end
            if r.target.code_sums then
                fields.sum_across(r, lanes, function(i)
                    return code.row("in", ("line * %d + %s"):format(r.codes, i)) .. " + col"
                end)
            end
            across.write(r, lanes, unit_row, value_row)
        end)
    end)
end

--- The members of ql_packer.
---@param unit Unit
---@param direction "pack"|"unpack"
---@param scheme Scheme
---@param format Format
---@return {along: string, across: string?}
function pack.codelets(unit, direction, scheme, format)
    local key = record.signature(scheme, format)
    local function codelet(way, write)
        return unit:codelet {
            shape = "ql_codelet", key = key, name = ("%s_%dbit_%s"):format(direction, format.bits, way),
            about = ("Records of %d codes in %d bytes, %s."):format(format.record_codes, format.record_bytes,
                way == "along" and "along each row" or "down each column"),
            write = function() write(scheme, format, direction == "pack") end,
        }
    end
    return {
        along = codelet("along", write_along),
        across = not scheme.code_is_unit and not scheme.grid and codelet("across", write_across) or nil,
    }
end

--- What the driver must know of the packers.
---@param scheme Scheme
---@param format Format
---@return {along: integer, across: integer, encodes_data: boolean, data_is_codes: boolean}
function pack.describe(scheme, format)
    local is_direct = is_unpacked(scheme, format) and format.record_codes == 1
    return {
        along = records_along(format) * format.record_codes, across = lines_across(format),
        encodes_data = is_direct, data_is_codes = is_direct and format.bits == 8 * storage.size(format.code_type),
    }
end

return pack
