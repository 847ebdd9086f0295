-- One token times stored rows. With nothing to share a panel between, its units are spread and
-- multiplied at once, and never leave the registers.
local code = require "dsl.code"
local integer = require "matmul.integer"
local list = require "dsl.list"
local record = require "layout.record"
local simd = require "dsl.simd"
local spread = require "matmul.spread"

local MOST_COLUMNS = 64

local function write(scheme, p, form, arithmetic, r)
    local units = r.codes // p.unit
    code.line("_Alignas(64) char totals[%d] = {0};", simd.bytes)
    code.loop("tile", "units / " .. units, 1, function()
        code.define("const char *const", "data", code.item("first_codes", r.bytes, "tile"))
        code.define("const ptrdiff_t", "stride", "panel_stride")
        for line = 0, simd.lanes * r.bytes - 1, 64 do
            code.line("PREFETCH(first_codes, (size_t)ahead + tile * %d + %d);", simd.lanes * r.bytes, line)
        end
        code.line("_Alignas(64) char spread[%d];", units * p.unit_bytes)
        code.block("", function()
            code.define("char *const", "codes", "spread")
            spread.tile_of_rows(p, r, function(field) return code.plus("spread", field.offset) end)
        end)
        for unit = 0, units - 1 do
            code.block("", function()
                code.define("const char *const", "codes", code.plus("spread", unit * p.unit_bytes))
                local token_unit = integer.token_unit(p, arithmetic)
                code.define("const size_t", "at", "(tile * %d + %d) * %d", units, unit, token_unit)
                integer.multiply_unit {
                    scheme = scheme, panel = p, form = form, arithmetic = arithmetic, tokens = 1, halves = 1,
                }
            end)
        end
    end)
    code.line("COPY(first_totals, totals, sizeof totals);")
end

--- Returns the name of a codelet for one register of rows, or nil unless the records are small and
--- each unit has all its fields.
---@param unit Unit
---@param scheme Scheme
---@param format Format
---@param p Panel
---@param form Affine
---@param arithmetic Arithmetic
---@return string?
return function(unit, scheme, format, p, form, arithmetic)
    local tile, readable = spread.tile(scheme, format, p)
    local is_whole = list.all(p.fields, function(f) return f.offset and format.field[f.name].placement == "inline" end)
    if not readable or not is_whole or tile > MOST_COLUMNS or not simd.byte_dot then return nil end
    return unit:codelet {
        shape = "ql_multiplier", name = ("multiply_%dbit_records"):format(format.bits),
        key = record.signature(scheme, format) .. "; " .. integer.signature(scheme, p, form, arithmetic),
        about = ("1 x %d stored rows, in records of %d bytes."):format(simd.lanes, format.record_bytes),
        write = function()
            write(scheme, p, form, arithmetic, record.new(scheme, format, tile // format.record_codes))
        end,
    }
end
