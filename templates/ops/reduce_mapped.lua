-- Statistics where block=map runs along the rows. A band of rows is transposed, so that a column is
-- a vector, and merges into its group's. Those wait at `out` until the band is done.
local code = require "dsl.code"
local driver = require "driver"
local list = require "dsl.list"
local lower = require "formula.lower"
local reductions = require "ops.reductions"
local simd = require "dsl.simd"
local slots = require "ops.slots"
local storage = require "formula.storage"
local types = require "dsl.types"
local value = require "dsl.value"

local reduce_mapped = {}

--- The last step of a row overlaps the one before, which only a choice among terms can ignore.
---@param statistics Statistic[]
---@param coefficients Slots
---@return boolean
function reduce_mapped.suits(statistics, coefficients)
    return #coefficients.nodes == 0
        and list.all(statistics, function(statistic) return reductions[statistic.op].resolve end)
end

--- For each of a square's columns, every statistic's terms. A register holds that column of each square.
local function terms_of_columns(r, height)
    local columns = value.transpose(list.of(height, function(i)
        local address = code.item("in_" .. i, storage.size(r.type), "col")
        code.prefetch(address, "ahead")
        return storage.load(r.type, address):let("run")
    end))
    return list.map(columns, function(column)
        local lowering = lower.new(r.scheme, function(node) return node.op == "element" and column end)
        return list.map(r.statistics, function(statistic) return lowering:value(statistic.term) end)
    end)
end

---@param r {scheme: Scheme, type: string, statistics: Statistic[]}
function reduce_mapped.write(r)
    local height = math.min(simd.lanes, driver.BAND_ROWS)
    local type = types.vector("f32", height)
    local function each_statistic(visit)
        for s, statistic in ipairs(r.statistics) do
            local address = code.plus(code.item("out_rows", #r.statistics * type.bytes, "group"), (s - 1) * type.bytes)
            visit(reductions[statistic.op], address, s)
        end
    end
    local function each_group(visit)
        code.loop("group", "group_count", 1, function() each_statistic(visit) end)
    end
    local function merge_step()
        code.define("const size_t", "col", "cols - done < %d ? cols - %d : done", simd.lanes, simd.lanes)
        local terms = terms_of_columns(r, height)
        for column = 0, simd.lanes - 1 do
            code.block("", function()
                local entry = code.item("group_of", 4, code.plus("col", column))
                code.define("const size_t", "group", "SCALAR(uint32_t, %s)", entry)
                each_statistic(function(reduction, address, s)
                    reduction.deposit(address, terms[column % height + 1][s]:slice(column - column % height, height))
                end)
            end)
        end
    end

    code.loop("row", "rows", height, function()
        code.line("const size_t filled = rows - row < %d ? rows - row : %d;", height, height)
        for i = 0, height - 1 do
            code.define("const char *const", "in_" .. i, code.row("in", ("row + (%d < filled ? %d : 0)"):format(i, i)))
        end
        each_group(function(reduction, address) value.splat(type, reduction.in_order[1].start):store(address) end)
        code.loop("done", "cols", simd.lanes, merge_step)
        code.loop("i", "filled", 1, function()
            each_group(function(_, address, s)
                local slot = slots.address("stat" .. r.statistics[s].slot, 4, "first + (row + i) * pitch + group")
                code.line("COPY(%s, %s + 4 * i, 4);", slot, address)
            end)
        end)
    end)
end

return reduce_mapped
