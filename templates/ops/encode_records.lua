-- Floats to small records in one step, so that their codes never leave the registers.
local code = require "dsl.code"
local list = require "dsl.list"
local lower = require "formula.lower"
local pack = require "ops.pack"
local record = require "layout.record"
local transform = require "ops.transform"
local tuned = require "ops.tuned"

local MOST_CODES = 64

--- Returns the codelet's name, or nil where the staged way will do. It is as wide as the packers.
---@param unit Unit
---@param scheme Scheme
---@param variant Variant
---@param coefficients Slots
---@return string?
return function(unit, scheme, variant, coefficients)
    local format, root = variant.format, variant.program.code
    local width, block_width = pack.describe(scheme, format).along, transform.block_width(format)
    if variant.type ~= "f32" or scheme.store ~= "slices" or root.op ~= "saturate" then return nil end
    if width > MOST_CODES or not block_width or width % block_width ~= 0 then return nil end
    local r = record.new(scheme, format, width // format.record_codes)
    if not list.filter(r.targets, function(target) return target.slot end)[1] then return nil end
    local choices = tuned.choices("encode", variant)
    return unit:codelet {
        shape = "ql_codelet", name = ("encode_%dbit_records"):format(format.bits),
        key = record.signature(scheme, format) .. choices.key .. lower.signature(scheme, { root }, coefficients.slot),
        about = ("f32 to records of %d codes in %d bytes."):format(format.record_codes, format.record_bytes),
        write = function()
            code.loop("row", "rows", 1, function()
                code.line("const char *in = %s;", code.row("in", "row"))
                code.line("char *data = %s;", code.row("out", "row"))
                code.line("size_t block = first + row * pitch;")
                choices.loop("done", "cols", width, function()
                    code.line("char codes[%d];", width * r.targets[1].size)
                    code.define("char *const", "out", "codes")
                    transform.encode(scheme, variant, coefficients, width)
                    pack.write(r)
                    code.line("in += %d;", 4 * width)
                    code.line("data += %d;", r.bytes)
                    code.line("block += %d;", width // format.block)
                end)
            end)
        end,
    }
end
