-- Copies a register's worth of blocks into f32 columns for a search: element i of each block goes
-- to its lane of register i.
local code = require "dsl.code"
local list = require "dsl.list"
local simd = require "dsl.simd"
local storage = require "formula.storage"
local value = require "dsl.value"

local function load(type, address, count)
    local raw = simd.beside_floats(storage.kind(type))
    return storage.to_f32(type, value.load_part(raw, address, count * storage.size(type))):let("run")
end

local function write_along(type, length)
    local function square(first, count)
        local columns = value.transpose(list.of(simd.lanes, function(lane)
            return load(type, code.item(("ROW(start, stride, %d)"):format(lane), storage.size(type), first), count)
        end))
        for i = 0, count - 1 do
            columns[i + 1]:store(code.plus(code.item("columns", simd.lanes, first), i * simd.lanes))
        end
    end
    local whole = length - length % simd.lanes
    if whole > 0 then code.loop("i", whole, simd.lanes, function() square("i", simd.lanes) end) end
    if whole < length then square(whole, length - whole) end
end

local function write_across(type, length)
    code.loop("i", length, 1, function()
        load(type, "ROW(start, stride, i)", simd.lanes):store(code.item("columns", simd.lanes, "i"))
    end)
end

--- The members of a ql_gatherers.
---@param unit Unit
---@param type string the tensor's
---@param length integer of a block
---@return table
return function(unit, type, length)
    local function codelet(way, from, write)
        return unit:codelet {
            shape = "ql_gatherer", name = ("gather_%s_by%d_%s"):format(from, length, way), key = "",
            about = ("Blocks of %d %s that lie %s rows, to a lane each."):format(length, from, way),
            write = function() write(from, length) end,
        }
    end
    return {
        lanes = simd.lanes,
        along = codelet("along", type, write_along),
        across = codelet("across", type, write_across),
        weights = codelet("along", "f32", write_along),
    }
end
