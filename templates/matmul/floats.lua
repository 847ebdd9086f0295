-- What products do with plain floats, whatever the scheme: read A, write C, and add up rows.
local code = require "dsl.code"
local list = require "dsl.list"
local panel = require "matmul.panel"
local simd = require "dsl.simd"
local storage = require "formula.storage"
local value = require "dsl.value"

local floats = {}

local function each_half(visit)
    return list.of(panel.HALVES, visit)
end

local function finish_panel(type)
    local f32, step = simd.register("f32"), simd.lanes * storage.size(type)
    code.define("char *const", "c", code.item("rows[token] + offset", panel.HALVES * step, "panel"))
    local sums = each_half(function(h)
        local address = ("totals + apart * panel + %d * token"):format(panel.HALVES * simd.lanes)
        return value.load(f32, code.plus(address, h * simd.lanes)):var("sum")
    end)
    local function if_asked(condition, change)
        code.block(("if (%s)"):format(condition), function()
            for h, sum in ipairs(sums) do sum:set(change(sum, h - 1)) end
        end)
    end
    if_asked("bias", function(sum, h)
        return sum + value.load(f32, code.plus(code.item("bias", panel.HALVES * simd.bytes, "panel"), h * simd.bytes))
    end)
    if_asked("accumulate", function(sum, h) return sum + storage.load(type, code.plus("c", h * step)) end)
    if_asked("clamp", function(sum)
        return simd.min(simd.max(sum, value.splat(f32, "low")), value.splat(f32, "high"))
    end)
    storage.store_floats(type, "c", sums)
end

local function write_finish(type)
    code.loop("token", "tokens", 1, function()
        code.loop("panel", "panels", 1, function() finish_panel(type) end)
    end)
end

local function write_widen(type)
    code.loop("at", "count", simd.lanes, function()
        storage.load(type, code.item("in", storage.size(type), "at")):store(code.item("out", 4, "at"))
    end)
end

--- The finishers and wideners, by qloom_type.
---@param unit Unit
---@return string[], string[]
function floats.codelets(unit)
    local function by_type(name, shape, about, write)
        return list.map({ "f32", "f16", "bf16" }, function(type)
            return unit:codelet {
                shape = shape, name = name .. "_" .. type, key = "", about = about:format(type),
                write = function() write(type) end,
            }
        end)
    end
    return by_type("finish", "ql_finisher", "Panels' totals, into %s.", write_finish),
        by_type("widen", "ql_widener", "%s to f32.", write_widen)
end

--- Adds the tile's rows, weighted by the floats at `grad`, to the one at `out`.
local function write_weighted_rows()
    local f32 = simd.register("f32")
    local function add_columns(registers, bytes)
        local function at(array, i) return code.plus(code.item(array, 4, "col"), i * simd.bytes) end
        local sums = list.of(registers, function(i)
            return value.load_part(f32, at("out_rows", i), bytes):var("sum")
        end)
        code.loop("row", "rows", 1, function()
            local weight = value.splat(f32, "SCALAR(float, grad_rows + 4 * row)"):let("weight")
            for i, sum in ipairs(sums) do
                sum:set(simd.multiply_add(value.load_part(f32, at(code.row("in", "row"), i - 1), bytes), weight, sum))
            end
        end)
        for i, sum in ipairs(sums) do sum:store_part(at("out_rows", i - 1), bytes) end
    end
    code.line("size_t col = 0;")
    for _, registers in ipairs { 8, 1 } do
        local width = registers * simd.lanes
        code.block(("ROLLED for (; col + %d <= cols; col += %d)"):format(width, width), function()
            add_columns(registers, simd.bytes)
        end)
    end
    code.block("if (col < cols)", function() add_columns(1, "4 * (cols - col)") end)
end

---@param unit Unit
---@return string
function floats.weighted_rows(unit)
    return unit:codelet {
        shape = "ql_codelet", name = "add_weighted_rows", key = "", about = "A weighted sum of rows of floats.",
        write = write_weighted_rows,
    }
end

return floats
