-- Records that hold their own fields, to floats in one step: no slots, and no pass for codes.
local code = require "dsl.code"
local fields = require "layout.fields"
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

local BATCH_CODES, MANY_BLOCKS = 512, 8

local function records_in_batch(r)
    return math.max(1, BATCH_CODES // r.codes)
end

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
            local field = kind == type and kind ~= "f32"
                and value.splat(simd.register("i32"), ("(%s)(%s)"):format(types.scalar(kind), bits)):convert("f32")
                or storage.to_f32(type, value.splat(simd.beside_floats("u" .. types.bits(kind)), bits):as(kind))
            known[key] = field:let(node.index)
        end
        return known[key]
    end
end

--- Where each register's codes are, if the record holds them as plain bytes; else nil.
local function bytes_in_place(r)
    local parts_of_code, offsets = record.by_value(r, r.targets[1], true), {}
    for index = 0, r.codes - 1 do
        local parts, first = parts_of_code[index], index - index % simd.lanes
        if #parts ~= 1 or parts[1].width ~= 8 or parts[1].at ~= 0 then return nil end
        offsets[first] = offsets[first] or parts[1].byte
        if parts[1].byte ~= offsets[first] + index - first then return nil end
    end
    return offsets
end

--- Whether to make levels of a whole register of codes at once: they must fit bytes.
local function levels_are_bytes(scheme, root)
    local has_offset = scheme.element == "int" and scheme.format.bits < 8 and scheme.offset > 0 and scheme.offset <= 64
    return (has_offset or scheme.element == "sign") and list.all(graph.under { root }, function(node)
        return node.op == "level" or list.all(node, function(operand) return operand.op ~= "code" end)
    end)
end

local function codes_to_levels(scheme, r)
    for first = 0, r.codes - 1, simd.bytes do
        local address, count = code.plus("codes", first), math.min(simd.bytes, r.codes - first)
        local codes = value.load_part(simd.register("u8"), address, count):let("codes")
        local levels = scheme.element == "sign" and codes + codes - 1 or codes - scheme.offset
        levels:store_part(address, count)
    end
end

--- Where a record has many blocks, their formulas run ahead too, a block to a lane. Returns the
--- function that does that for record i, and one that gives a result at a code, in every lane.
local function blocks_ahead(scheme, variant, r)
    local format, coefficients = variant.format, graph.coefficients { variant.program.decode }
    local blocks, type = r.codes // format.block, simd.register("f32")
    local room = (blocks + simd.lanes - 1) // simd.lanes * simd.lanes
    local are_floats = list.all(coefficients.nodes, function(node) return node.type == "f32" end)
    if blocks < MANY_BLOCKS or #coefficients.nodes == 0 or not are_floats then return nil end
    code.line("float coefs[%d][%d];", records_in_batch(r), #coefficients.nodes * room)
    local function index(node, block) return coefficients.slot[node] * room + block end

    local function work_out()
        local held = {}
        local function load(name, first)
            local target = r.target[name]
            local function address(block) return code.item(held[name], target.size, block) end
            if not held[name] then
                held[name] = code.fresh(name)
                code.line("char %s[%d] = {0};", held[name], room * target.size)
                fields.read(r, "data", target, address)
            end
            return storage.load(format.field[name].type, address(first))
        end
        for first = 0, blocks - 1, simd.lanes do
            local lowering = lower.new(scheme, function(node) return node.op == "field" and load(node.index, first) end)
            for _, node in ipairs(coefficients.nodes) do
                lowering:value(node):store(code.plus("coefs[i]", index(node, first)))
            end
        end
    end
    return work_out, function(node, first)
        if not coefficients.slot[node] then return nil end
        return value.splat(type, ("coefs[i][%d]"):format(index(node, first // format.block)))
    end
end

local function decode_record(scheme, variant, r, worked_out, from_codes)
    local field_at = field_reader(r, variant.format)
    for block_first = 0, r.codes - 1, variant.format.block do
        local block = lower.new(scheme, function(node)
            return worked_out and worked_out(node, block_first) or node.op == "field" and field_at(node, block_first)
        end)
        for first = block_first, block_first + variant.format.block - 1, simd.lanes do
            local element = lower.new(scheme, function(node)
                return node.scope == "block" and block:value(node) or from_codes(node, first)
            end)
            storage.store_floats("f32", code.plus("floats", 4 * first), { element:value(variant.program.decode) })
        end
    end
end

--- Decodes `count` of the `records` to `out`. Unpacking runs ahead into a small buffer, since
--- codes widen faster from memory, once the store that put them there has settled.
local function decode_batch(scheme, variant, r)
    local target, in_place = r.targets[1], bytes_in_place(r)
    local as_levels = not in_place and levels_are_bytes(scheme, variant.program.decode)
    local function each_record(visit)
        code.loop("i", "count", 1, function()
            code.define("const char *const", "data", code.item("records", r.bytes, "i"))
            code.define("char *const", "codes", code.item("buffer", r.codes * target.size, "i"))
            code.define("char *const", "floats", code.item("out", 4 * r.codes, "i"))
            visit()
        end)
    end
    local work_out, worked_out
    if not in_place then
        work_out, worked_out = blocks_ahead(scheme, variant, r)
        code.line("_Alignas(64) char buffer[%d];", records_in_batch(r) * r.codes * target.size)
        each_record(function()
            pack.read_codes(r)
            if as_levels then codes_to_levels(scheme, r) end
            if work_out then work_out() end
        end)
        code.line("ESCAPE(buffer);")
        if work_out then code.line("ESCAPE(coefs);") end
    end
    local type = simd.beside_floats(((target.signed or as_levels) and "i" or "u") .. 8 * target.size)
    each_record(function()
        decode_record(scheme, variant, r, worked_out, function(node, first)
            if node.op ~= (as_levels and "level" or "code") then return nil end
            local address = in_place and code.plus("data", in_place[first]) or code.item("codes", target.size, first)
            local wide = simd.widen(value.load(type, address), "i32")
            return as_levels and wide:convert("f32") or wide
        end)
    end)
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
    if variant.type ~= "f32" or not format.whole_records or format.blocking ~= "run" then return nil end
    if format.block % simd.lanes ~= 0 or not reads_only_inline_fields(variant) then return nil end
    local r = record.new(scheme, format, pack.describe(scheme, format).along // format.record_codes)
    if #r.targets == 1 then return nil end
    return unit:codelet {
        shape = "ql_codelet", name = ("decode_%dbit_records"):format(format.bits),
        key = table.concat({
            record.signature(scheme, format), lower.signature(scheme, { variant.program.decode }, {}),
            table.concat(list.map(list.keys(format.field), function(name) return format.field[name].type end), " "),
        }, "; "),
        about = ("Records of %d codes in %d bytes, to f32."):format(format.record_codes, format.record_bytes),
        write = function()
            code.loop("row", "rows", 1, function()
                local batch, all = records_in_batch(r), "cols / " .. r.codes
                code.loop("done", all, batch, function()
                    code.define("const size_t", "count", "%s - done < %d ? %s - done : %d", all, batch, all, batch)
                    code.define("const char *const", "records", code.item(code.row("in", "row"), r.bytes, "done"))
                    code.define("char *const", "out", code.item(code.row("out", "row"), 4 * r.codes, "done"))
                    decode_batch(scheme, variant, r)
                end)
            end)
        end,
    }
end
