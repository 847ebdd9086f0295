-- Statistics of blocks, folded into what the slots already hold.
--
-- Where a block runs along a row, each of a register's worth of blocks is reduced to a vector, and
-- those are transposed as they are folded, which leaves a block in each lane.
local code = require "dsl.code"
local list = require "dsl.list"
local lower = require "formula.lower"
local reduce_mapped = require "ops.reduce_mapped"
local reductions = require "ops.reductions"
local simd = require "dsl.simd"
local slots = require "ops.slots"
local storage = require "formula.storage"
local transform = require "ops.transform"
local value = require "dsl.value"

local reduce = {}

local CHAINS = 4 -- independent accumulators on a long run
local PREFETCH_GAP = 128 -- the least bytes between prefetches. Any closer, and reducing waits for them.

---@class Statistic
---@field op string a key of ops/reductions.lua
---@field term Node
---@field slot integer

local function lanes_below(count)
    return value.lanes(simd.register("i32"), list.of(simd.lanes, function(lane) return lane end))
        :lt(math.type(count) and count or value.splat(simd.register("i32"), ("(int32_t)(%s)"):format(count)))
end

--- Each statistic's term for the elements at `offset`: a register of them, or `count`.
local function terms_at(r, coefficients, offset, count)
    local size = storage.size(r.type)
    local lowering = lower.new(r.scheme, function(node)
        local pointer = ({ element = "in", gradient = "grad" })[node.op]
        if not pointer then return coefficients[node] end
        local type = simd.beside_floats(storage.kind(r.type))
        local bytes = not count and type.bytes or math.type(count) and count * size or ("%d * (%s)"):format(size, count)
        return storage.to_f32(r.type, value.load_part(type, code.item(pointer, size, offset), bytes))
    end)
    return list.map(r.statistics, function(statistic)
        local term = lowering:value(statistic.term)
        if not count or count == 1 and r.rescanning then return term end
        local nothing = value.splat(term.type, reductions[statistic.op].nothing)
        return simd.select(lanes_below(count), term, nothing):let("term")
    end)
end

local function point_at_row(row)
    code.define("const char *const", "in", code.row("in", row))
    code.define("const char *const", "grad", code.row("grad", row))
end

--- Calls visit(accumulator, its statistic's position, its own position in all of them).
local function each_accumulator(r, order, visit)
    local results = {}
    for s, statistic in ipairs(r.statistics) do
        for _, accumulator in ipairs(reductions[statistic.op][order]) do
            results[#results + 1] = visit(accumulator, s, #results + 1) or false
        end
    end
    return results
end

local function start_of(accumulator)
    return value.splat(simd.register(accumulator.kind), accumulator.start)
end

local function start_chain(r, order)
    return each_accumulator(r, order, function(accumulator) return start_of(accumulator):var(accumulator.name) end)
end

local function accumulate(r, order, chain, terms)
    for s, statistic in ipairs(r.statistics) do
        local prepare = reductions[statistic.op].prepare
        if prepare then terms[s] = prepare(terms[s], statistic.term):let("term") end
    end
    each_accumulator(r, order, function(accumulator, s, a)
        local part = accumulator.part and accumulator.part(terms[s], r.statistics[s].term)
        chain[a]:set(accumulator.merge(chain[a], part or terms[s]))
    end)
end

--- The accumulators of each statistic.
local function by_statistic(r, order, chain)
    local grouped = list.map(r.statistics, function() return {} end)
    each_accumulator(r, order, function(_, s, a) table.insert(grouped[s], chain[a]) end)
    return grouped
end

--- Reduces one row to a vector for each accumulator. `length` is nil if only the tile knows it.
local function reduce_run(r, length, is_quiet)
    local coefficients = slots.splat(r.coefficients, "first + row + i")
    local count = length and length <= 8 * simd.lanes and 1 or math.max(1, CHAINS // #r.statistics)
    local chains = list.of(count, function() return start_chain(r, "any_order") end)
    local function take(chain, offset, elements)
        -- Some of a later slab, so that memory is as busy now as while this one is encoded.
        if chain % CHAINS == 0 and not is_quiet then
            code.prefetch(code.item("in", storage.size(r.type), offset), "ahead")
        end
        accumulate(r, "any_order", chains[chain % count + 1], terms_at(r, coefficients, offset, elements))
    end

    local step = CHAINS * simd.lanes
    local looped = not length and "cols - cols % " .. step or length > 2 * step and length - length % step or 0
    if looped ~= 0 then
        code.loop("col", looped, step, function()
            for i = 0, CHAINS - 1 do take(i, code.plus("col", i * simd.lanes)) end
        end)
    end
    if length then
        for offset = looped, length - 1, simd.lanes do
            take(offset // simd.lanes, offset, length - offset < simd.lanes and length - offset or nil)
        end
    else
        local whole = "cols - cols % " .. simd.lanes
        code.loop("col", whole, simd.lanes, function() take(0, "col") end, looped)
        code.block(("if (cols %% %d)"):format(simd.lanes), function() take(0, whole, "cols % " .. simd.lanes) end)
    end
    return each_accumulator(r, "any_order", function(accumulator, _, a)
        return list.fold(list.map(chains, function(chain) return chain[a] end), accumulator.merge)
    end)
end

--- For each accumulator, a vector whose lane i is all the lanes of leaf(i)'s, merged.
local function fold_transposed(r, leaf, first, count)
    if count == 1 then return leaf(first) end
    local left = fold_transposed(r, leaf, first, count // 2)
    local right = fold_transposed(r, leaf, first + count // 2, count // 2)
    return each_accumulator(r, "any_order", function(accumulator, _, a)
        -- First within each group of four lanes, where shuffles are cheap, and then whole groups.
        local function picked(parity)
            return value.shuffle(left[a], right[a], simd.lanes, function(lane)
                local group, within = lane // 4, lane % 4
                if count <= 4 then return 4 * group + within // 2 * simd.lanes + within % 2 * 2 + parity end
                return 4 * (2 * group + parity) + within
            end)
        end
        return accumulator.merge(picked(0), picked(1)):let("folded")
    end)
end

--- The first `count` lanes of each accumulator, but for `skipped` of them, and its start in the others.
local function keep_lanes(r, order, chain, count, skipped)
    local real = (skipped and lanes_below(count) & ~lanes_below(skipped) or lanes_below(count)):let("real")
    return each_accumulator(r, order, function(accumulator, _, a)
        return simd.select(real, chain[a], start_of(accumulator)):let(accumulator.name)
    end)
end

--- Short rows stay in registers. The last of them stands in for those past the end.
local function fold_short_rows(r, length)
    code.line("ptrdiff_t walked = (ptrdiff_t)row * in_stride;")
    local folded = fold_transposed(r, function(i)
        local results = start_chain(r, "any_order")
        if i > 0 then code.line("walked += %d < filled ? in_stride : 0;", i) end
        code.block("", function()
            code.define("const size_t", "i", i == 0 and "0" or "%d < filled ? %d : filled - 1", i, i)
            code.define("const char *const", "in", "in_rows + walked")
            code.define("const char *const", "grad", "grad_rows + walked")
            local bytes = length * storage.size(r.type)
            local is_quiet = i * bytes % PREFETCH_GAP >= bytes
            for a, reduced in ipairs(reduce_run(r, length, is_quiet)) do results[a]:set(reduced) end
        end)
        return results
    end, 0, simd.lanes)
    return keep_lanes(r, "any_order", folded, "filled")
end

local function fold_long_rows(r, length)
    local arrays = each_accumulator(r, "any_order", function(accumulator)
        local name = code.fresh(accumulator.name .. "_of_block")
        code.line("%s %s[%d];", simd.register(accumulator.kind).name, name, simd.lanes)
        return name
    end)
    code.loop("i", "filled", 1, function()
        point_at_row("row + i")
        for a, reduced in ipairs(reduce_run(r, length)) do code.line("%s[i] = %s;", arrays[a], reduced) end
    end)
    return keep_lanes(r, "any_order", fold_transposed(r, function(i)
        return each_accumulator(r, "any_order", function(accumulator, _, a)
            local index = i == 0 and "0" or ("%d < filled ? %d : 0"):format(i, i)
            return value.new(simd.register(accumulator.kind), ("%s[%s]"):format(arrays[a], index)):let(accumulator.name)
        end)
    end, 0, simd.lanes), "filled")
end

--- Where equals differ in sign, the first of them must win: look for it.
local function settle_ties(r, statistic, result, tied)
    code.block(("if (RARELY(%s))"):format(simd.any(tied)), function()
        local items = { "float results[%d];", "int32_t ties[%d];" }
        for _, declaration in ipairs(items) do code.line(declaration, simd.lanes) end
        result:store("results")
        tied:store("ties")
        code.loop("lane", "filled", 1, function()
            code.line("if (!ties[lane]) continue;")
            point_at_row("row + lane")
            local coefficients = slots.splat(r.coefficients, "first + row + lane")
            code.loop("col", "cols", 1, function()
                local alone = setmetatable({ statistics = { statistic }, rescanning = true }, { __index = r })
                local term = terms_at(alone, coefficients, "col", 1)[1]:lane(0)
                code.line("if (__builtin_fabsf(%s) != __builtin_fabsf(results[lane])) continue;", term)
                code.line("results[lane] = %s;", term)
                code.line("break;")
            end)
        end)
        result:set(value.load(result.type, "results"))
    end)
end

local function state_address(statistic, block)
    return slots.address("stat" .. statistic.slot, reductions[statistic.op].size or 4, block)
end

local function write_runs(r, length)
    code.loop("row", "rows", simd.lanes, function()
        code.line("const size_t filled = rows - row < %d ? rows - row : %d;", simd.lanes, simd.lanes)
        local is_short = length and length * #r.statistics <= 8 * simd.lanes and length <= 4 * simd.lanes
        local folded = (is_short and fold_short_rows or fold_long_rows)(r, length)
        for s, parts in ipairs(by_statistic(r, "any_order", folded)) do
            local statistic = r.statistics[s]
            local reduction = reductions[statistic.op]
            if reduction.resolve then
                local result, tied = reduction.resolve(statistic.term, table.unpack(parts))
                if tied then
                    result = result:var("result")
                    settle_ties(r, statistic, result, tied:let("tied"))
                end
                parts = { result }
            end
            reduction.deposit(state_address(statistic, "first + row"), table.unpack(parts))
        end
    end)
end

--- A last step overlaps the one before where it can, and leaves out the lanes that are done.
local function write_lanes(r)
    local registers = #r.statistics > 2 and 2 or transform.width() // simd.lanes
    local width = registers * simd.lanes
    code.loop("done", "cols", width, function()
        code.define("const size_t", "col", "done && cols - done < %d ? cols - %d : done", width, width)
        local chains = list.of(registers, function() return start_chain(r, "in_order") end)
        code.loop("row", "rows", 1, function()
            point_at_row("row")
            for i, chain in ipairs(chains) do
                local offset = (i - 1) * simd.lanes
                local coefficients = slots.load(r.coefficients, "first + col", function(lane) return offset + lane end)
                accumulate(r, "in_order", chain, terms_at(r, coefficients, code.plus("col", offset)))
            end
        end)
        for i, chain in ipairs(chains) do
            local offset = (i - 1) * simd.lanes
            local kept = keep_lanes(r, "in_order", chain, code.plus("(int32_t)(cols - col)", -offset),
                code.plus("(int32_t)(done - col)", -offset))
            for s, parts in ipairs(by_statistic(r, "in_order", kept)) do
                local address = state_address(r.statistics[s], code.plus("first + col", offset))
                reductions[r.statistics[s].op].deposit(address, table.unpack(parts))
            end
        end
    end)
end

--- The codelets that gather some statistics in one sweep.
---@param unit Unit
---@param scheme Scheme
---@param variant Variant
---@param statistics Statistic[]
---@param coefficients Slots
---@return table<string, string>
function reduce.codelets(unit, scheme, variant, statistics, coefficients)
    local r = { scheme = scheme, type = variant.type, statistics = statistics, coefficients = coefficients }
    local names = table.concat(list.map(statistics, function(statistic) return statistic.op end), "_")
    local key = table.concat(list.map(statistics, function(statistic) return statistic.slot end), " ")
        .. "/" .. lower.signature(scheme, list.map(statistics, function(s) return s.term end), coefficients.slot)
    local function codelet(shape, about, write)
        return unit:codelet {
            shape = "ql_codelet", name = ("%s_%s_%s"):format(names, variant.type, shape), key = key,
            about = ("Statistics of %s, %s."):format(variant.type, about), write = write,
        }
    end
    local length = transform.block_width(variant.format) and variant.format.block
    local mapped = variant.format.blocking == "map" and reduce_mapped.suits(statistics, coefficients)
        and codelet("mapped", "each column in the block that a map names", function() reduce_mapped.write(r) end)
    return {
        blocks = mapped or length
            and codelet("by" .. length, ("in blocks of %d"):format(length), function() write_runs(r, length) end),
        rows = codelet("rows", "each row a block", function() write_runs(r) end),
        lanes = codelet("lanes", "each column a block", function() write_lanes(r) end),
    }
end

return reduce
