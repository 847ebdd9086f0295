-- Floats to small records in one step, so that their codes never leave the registers.
local code = require "dsl.code"
local fields = require "layout.fields"
local graph = require "formula.graph"
local inputs = require "ops.block_inputs"
local list = require "dsl.list"
local lower = require "formula.lower"
local pack = require "ops.pack"
local record = require "layout.record"
local simd = require "dsl.simd"
local storage = require "formula.storage"
local transform = require "ops.transform"

local MOST_CODES, BATCH_CODES = 64, 1024

--- The total of the codes, if an inline sum is all that needs its stage. The codes are at hand
--- here, so that stage need not work them out a second time.
local function total_of_codes(variant, stats)
    local format, program = variant.format, variant.program
    local sum, block = format.field.sum, format.block
    if not sum or sum.placement ~= "inline" or format.bits > 8 then return nil end
    if block < 4 or block & block - 1 ~= 0 then return nil end
    local total = list.filter(stats.nodes, function(node) return node.op == "total" and node[1] == program.code end)[1]
    if not total then return nil end
    local others = { program.code }
    for name, root in pairs(program.field) do others[#others + 1] = name ~= "sum" and root or nil end
    local function is_earlier(node) return node == total or stats.stage[node] < stats.stage[total] end
    local function is_other(node) return node ~= total end
    return list.all(stats.nodes, is_earlier) and list.all(graph.under(others), is_other) and total or nil
end

---@class Encoding
---@field scheme Scheme
---@field variant Variant
---@field coefficients Slots
---@field stats Slots
---@field record Record the records of one step, as one
---@field total? Node

--- Fills the sum's slots from `block` on, for a register's worth of the blocks at `codes`.
local function find_sums(e)
    local format, total = e.variant.format, e.total
    local records = record.new(e.scheme, format, simd.lanes * format.block // format.record_codes)
    fields.sum_along(records, "codes", simd.lanes)
    local sum = lower.new(e.scheme, function(node)
        local is_total = node == total or node.op == "narrow" and node[1] == total
        return is_total and storage.load("i16", "sums", node.type) or inputs.load(format, e.stats.slot, node)
    end):value(e.variant.program.field.sum)
    storage.store(format.field.sum.type, inputs.field_address(format, "sum"), storage.with_plain_nan(sum))
end

local function encode(e)
    code.define("char *const", "out", "codes")
    transform.encode(e.scheme, e.variant, e.coefficients, e.record.codes)
    code.line("in += %d;", 4 * e.record.codes)
end

local function write_record(e)
    pack.write(e.record)
    code.line("data += %d;", e.record.bytes)
end

local function write_row(e)
    local width = e.record.codes
    code.line("size_t block = first + row * pitch;")
    code.loop("done", "cols", width, function()
        code.line("char codes[%d];", width * e.record.targets[1].size)
        encode(e)
        write_record(e)
        code.line("block += %d;", width // e.variant.format.block)
    end)
end

--- Sums need whole registers of blocks, and take long to arrive. So each step has its own loop.
local function write_row_with_sums(e)
    local length = e.variant.format.block
    local function sweep(width, step)
        code.loop("at", "count", width, function()
            code.define("char *const", "codes", "batch + at")
            code.define("const size_t", "block", "first + row * pitch + (done + at) / %d", length)
            step(e)
        end)
    end
    code.loop("done", "cols", BATCH_CODES, function()
        code.line("const size_t count = cols - done < %d ? cols - done : %d;", BATCH_CODES, BATCH_CODES)
        sweep(e.record.codes, encode)
        sweep(simd.lanes * length, find_sums)
        sweep(e.record.codes, write_record)
    end)
end

--- Returns the codelet's name and the stage that it spares, if any; or nil where the staged way will
--- do. It is as wide as the packers.
---@param unit Unit
---@param scheme Scheme
---@param variant Variant
---@param coefficients Slots
---@param stats Slots|{stage: table<Node, integer>}
---@return string?, integer?
return function(unit, scheme, variant, coefficients, stats)
    local format, root = variant.format, variant.program.code
    local width, block_width = pack.describe(scheme, format).along, transform.block_width(format)
    if variant.type ~= "f32" or scheme.store ~= "slices" or root.op ~= "saturate" then return nil end
    if width > MOST_CODES or not block_width or width % block_width ~= 0 then return nil end
    local r = record.new(scheme, format, width // format.record_codes)
    if not list.filter(r.targets, function(target) return target.slot end)[1] then return nil end
    local total = width // format.block <= simd.lanes and total_of_codes(variant, stats) or nil
    local sum_key = total
        and format.field.sum.type .. lower.signature(scheme, { variant.program.field.sum }, stats.slot) or ""
    return unit:codelet {
        shape = "ql_codelet", name = ("encode_%dbit_records"):format(format.bits),
        key = record.signature(scheme, format) .. lower.signature(scheme, { root }, coefficients.slot) .. sum_key,
        about = ("f32 to records of %d codes in %d bytes."):format(format.record_codes, format.record_bytes),
        write = function()
            local e = {
                scheme = scheme, variant = variant, coefficients = coefficients, stats = stats,
                record = r, total = total,
            }
            local write = total and write_row_with_sums or write_row
            if total then code.line("_Alignas(64) char batch[%d] = {0};", BATCH_CODES) end
            code.loop("row", "rows", 1, function()
                code.line("const char *in = %s;", code.row("in", "row"))
                code.line("char *data = %s;", code.row("out", "row"))
                write(e)
            end)
        end,
    }, total and stats.stage[total]
end
