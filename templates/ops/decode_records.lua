-- Records that hold their own fields, to floats in one step: no slots, and no buffer of codes.
local code = require "dsl.code"
local graph = require "formula.graph"
local list = require "dsl.list"
local lower = require "formula.lower"
local pack = require "ops.pack"
local read = require "layout.read"
local record = require "layout.record"
local simd = require "dsl.simd"
local storage = require "formula.storage"
local types = require "dsl.types"
local value = require "dsl.value"
local words = require "layout.words"

--- Returns a function that gives a `field` node's value at a code, in every lane.
local function field_reader(r, format)
    local known = {}
    return function(node, first)
        local target, type = r.target[node.index], format.field[node.index].type
        local index = first // (r.codes // target.count)
        local key = node.index .. index
        if not known[key] then
            local kind = storage.kind(type)
            local bits = read.field_bits("data", target, record.by_value(r, target)[index])
            -- A narrow integer goes straight to wide lanes.
            known[key] = (kind == type and kind ~= "f32"
                and value.splat(simd.register("i32"), ("(%s)(%s)"):format(types.scalar(kind), bits)):convert("f32")
                or storage.to_f32(type, value.splat(simd.beside_floats("u" .. types.bits(kind)), bits):as(kind))):let(node.index)
        end
        return known[key]
    end
end

local function decode_record(scheme, variant, r, parts_of_code)
    local codes_at, field_at = words.reader(r, parts_of_code, "data"), field_reader(r, variant.format)
    for block_first = 0, r.codes - 1, variant.format.block do
        local block = lower.new(scheme, function(node) return node.op == "field" and field_at(node, block_first) end)
        for first = block_first, block_first + variant.format.block - 1, simd.lanes do
            local element = lower.new(scheme, function(node)
                if node.op == "code" then return codes_at(first) end
                return node.scope == "block" and block:value(node)
            end)
            element:value(variant.program.decode):store(code.plus("floats", 4 * first))
        end
    end
end

local function reads_only_inline_fields(variant)
    return list.all(graph.under { variant.program.decode }, function(node)
        local field = node.op == "field" and variant.format.field[node.index]
        return not field or field.placement == "inline" and node.type == "f32" and storage.size(field.type) <= 4
    end)
end

--- Returns the codelet's name, or nil where the staged way has to do. It is as wide as the packers.
---@param unit Unit
---@param scheme Scheme
---@param variant Variant
---@return string?
return function(unit, scheme, variant)
    local format = variant.format
    if variant.type ~= "f32" or scheme.store ~= "slices" or format.blocking ~= "run" then return nil end
    if format.block % simd.lanes ~= 0 or not reads_only_inline_fields(variant) then return nil end
    local r = record.new(scheme, format, pack.describe(scheme, format).along // format.record_codes)
    local parts_of_code = record.by_value(r, r.targets[1], true)
    if #r.targets == 1 or not words.can_read(r, parts_of_code) then return nil end
    return unit:codelet {
        shape = "ql_codelet", name = ("decode_%dbit_records"):format(format.bits),
        key = table.concat({
            record.signature(scheme, format), lower.signature(scheme, { variant.program.decode }, {}),
            table.concat(list.map(list.keys(format.field), function(name) return format.field[name].type end), " "),
        }, "; "),
        about = ("Records of %d codes in %d bytes, to f32."):format(format.record_codes, format.record_bytes),
        write = function()
            code.loop("row", "rows", 1, function()
                code.line("const char *data = %s;", code.row("in", "row"))
                code.line("char *floats = %s;", code.row("out", "row"))
                code.loop("col", "cols", r.codes, function()
                    decode_record(scheme, variant, r, parts_of_code)
                    code.line("data += %d;", r.bytes)
                    code.line("floats += %d;", 4 * r.codes)
                end)
            end)
        end,
    }
end
