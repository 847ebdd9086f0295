-- One token times stored rows. With nothing to share a panel between, its units are spread and
-- multiplied at once, and never leave the registers.
local code = require "dsl.code"
local groups = require "matmul.groups"
local integer = require "matmul.integer"
local list = require "dsl.list"
local record = require "layout.record"
local running = require "matmul.running"
local simd = require "dsl.simd"
local spread = require "matmul.spread"
local tokens = require "matmul.tokens"

local MOST_COLUMNS = 64

local function write(k, r)
    local p = k.panel
    local units = r.codes // p.unit
    code.line("_Alignas(64) char totals[%d] = {0};", simd.bytes)
    code.loop("tile", "units / " .. units, 1, function()
        code.define("const char *const", "data", code.item("first_codes", r.bytes, "tile"))
        code.define("const ptrdiff_t", "stride", "panel_stride")
        for line = 0, simd.lanes * r.bytes - 1, 64 do
            code.prefetch("first_codes", ("(size_t)ahead + tile * %d + %d"):format(simd.lanes * r.bytes, line))
        end
        code.line("_Alignas(64) char spread[%d];", units * p.unit_bytes)
        code.block("", function()
            code.define("char *const", "codes", "spread")
            spread.tile_of_rows(p, r, function(field) return code.plus("spread", field.offset) end)
        end)
        for unit = 0, units - 1 do
            code.block("", function()
                code.define("const char *const", "codes", code.plus("spread", unit * p.unit_bytes))
                local token_unit = tokens.size(k.layout, p.unit)
                code.define("const size_t", "at", "(tile * %d + %d) * %d", units, unit, token_unit)
                local one = setmetatable({ tokens = 1, halves = 1 }, { __index = k })
                groups.multiply_unit(one, running.new(one, "f32", "totals"))
            end)
        end
    end)
    code.line("COPY(first_totals, totals, sizeof totals);")
end

--- Returns the name of a codelet for one register of rows, or nil unless the records are small and
--- each unit has all its fields.
---@param unit Unit
---@param k Product
---@param format Format
---@return string?
return function(unit, k, format)
    local scheme, p = k.scheme, k.panel
    local tile, readable = spread.tile(scheme, format, p)
    local is_whole = list.all(p.fields, function(f) return f.offset and format.field[f.name].placement == "inline" end)
    if not readable or not is_whole or tile > MOST_COLUMNS or k.form.span or not simd.byte_dot then return nil end
    return unit:codelet {
        shape = "ql_multiplier", name = ("multiply_%dbit_records"):format(format.bits),
        key = record.signature(scheme, format) .. "; " .. integer.signature(k),
        about = ("1 x %d stored rows, in records of %d bytes."):format(simd.lanes, format.record_bytes),
        write = function() write(k, record.new(scheme, format, tile // format.record_codes)) end,
    }
end
