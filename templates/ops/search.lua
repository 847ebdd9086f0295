-- A scale search, a block to a lane. Trials are one loop and elements another inside it, so nothing
-- is added across lanes, and every ISA sums in the same order.
local code = require "dsl.code"
local graph = require "formula.graph"
local inputs = require "ops.block_inputs"
local list = require "dsl.list"
local lower = require "formula.lower"
local simd = require "dsl.simd"
local slots = require "ops.slots"
local value = require "dsl.value"

local search = {}

local finer = { constant = 0, block = 1, trial = 2, element = 3 }
local columns = { element = "elements", weight = "weights" }

local function floats(number)
    return value.splat(simd.register("f32"), number)
end

local function operands_of(nodes)
    local operands = {}
    for _, node in ipairs(nodes) do table.move(node, 1, #node, #operands + 1, operands) end
    return operands
end

--- The nodes under the roots, as far down as the first that are no finer than `scope`.
local function down_to(scope, roots)
    return graph.under(roots, function(node) return finer[node.scope] > finer[scope] and node or {} end)
end

---@class Level the values of one scope
---@field scope "block"|"trial"
---@field lowering Lowering
---@field pending Node[] its sums and bests
---@field results table<Node, Value>

--- Before a loop, computes what does not change in it.
local function hoist(level, roots)
    for _, node in ipairs(down_to(level.scope, roots)) do
        if finer[node.scope] <= finer[level.scope] then level.lowering:value(node) end
    end
end

local loops = {}

local function new_level(s, scope, nodes, input)
    local level = { scope = scope, results = {} }
    local function is_own(node) return loops[node.op] and node.scope == scope and not s.known[node] end
    level.pending = list.filter(nodes, is_own)
    level.lowering = lower.new(s.scheme, function(node)
        if not is_own(node) then return input(node) end
        if not level.results[node] then loops[node.op](s, level, node) end
        return level.results[node]
    end)
    return level
end

--- Runs `write` on the lowering of each column. `found` names the arrays that have a grid's codes.
local function each_column(s, level, found, write)
    code.loop("i", s.format.block * simd.lanes, simd.lanes, function()
        write(lower.new(s.scheme, function(node)
            if columns[node.op] then return value.load(simd.register("f32"), columns[node.op] .. " + i") end
            if found[node] then return value.load(simd.register("i32"), found[node] .. " + i") end
            return node.scope ~= "element" and level.lowering:value(node)
        end))
    end)
end

--- A grid's codes depend on their neighbours, so a whole block's are found before any is read.
local function encode_on_grid(s, level, node)
    local count, name = s.format.block * simd.lanes, code.fresh("found")
    code.line("_Alignas(64) int32_t %s[%d];", name, count)
    code.block("", function()
        code.line("_Alignas(64) float values[%d];", count)
        each_column(s, level, {}, function(each) each:value(node[1]):store("values + i") end)
        code.line("book.encode(values, weights, %d, %s);", s.format.block, name)
    end)
    return name
end

--- One loop serves all the sums that wait for equally many others, since none waits for another.
function loops.sum(s, level, wanted)
    local sums = list.filter(level.pending, function(node)
        return node.op == "sum" and s.depth[node] == s.depth[wanted]
    end)
    hoist(level, operands_of(sums))
    for _, node in ipairs(sums) do level.results[node] = floats(0):var("sum") end
    local function add_up()
        local found = {}
        for _, node in ipairs(s.scheme.grid and down_to("trial", operands_of(sums)) or {}) do
            if node.op == "encode" then found[node] = encode_on_grid(s, level, node) end
        end
        each_column(s, level, found, function(each)
            for _, node in ipairs(sums) do level.results[node]:set(level.results[node] + each:value(node[1])) end
        end)
    end
    if s.scheme.grid then code.block("", add_up) else add_up() end
end

--- The trial that a best runs over.
local function trial_of(best)
    return list.filter(down_to("block", best), function(node) return node.op == "trial" end)[1]
end

--- One loop serves all the bests of the same error.
function loops.best(s, level, wanted)
    local trial = trial_of(wanted)
    local bests = list.filter(level.pending, function(node)
        return node.op == "best" and node[1] == wanted[1] and s.depth[node] == s.depth[wanted]
            and trial_of(node) == trial
    end)
    local roots = operands_of(bests)
    hoist(level, roots)
    local least = floats(math.huge):var("least")
    for _, node in ipairs(bests) do level.results[node] = floats(0 / 0):var("best") end
    code.loop("trial", math.tointeger(trial[1].value), 1, function()
        local each = new_level(s, "trial", down_to("block", roots), function(node)
            if node == trial then return floats("(int)trial") end
            return node.scope ~= "trial" and level.lowering:value(node)
        end).lowering
        local error = each:value(wanted[1])
        local better = error:lt(least):let("better")
        least:set(simd.min(least, error))
        for _, node in ipairs(bests) do
            level.results[node]:set(simd.select(better, each:value(node[2]), level.results[node]))
        end
    end)
end

--- The level of blocks, for whatever is under those nodes.
local function start(s, nodes)
    local all = graph.under(nodes, function(node) return s.known[node] and {} or node end)
    for _, node in ipairs(all) do
        local depth = 0
        for _, operand in ipairs(node) do depth = math.max(depth, s.depth[operand] or 0) end
        s.depth[node] = s.known[node] and 0 or depth + (loops[node.op] and 1 or 0)
    end
    return new_level(s, "block", all, function(node) return inputs.load(s.format, s.known, node) end)
end

local function write(s, nodes, stats)
    local blocks = start(s, nodes)
    for _, node in ipairs(nodes) do
        blocks.lowering:value(node):store(slots.address("stat" .. stats.slot[node], 4, "block"))
    end
end

--- Returns the name of the codelet that finds one stage's sums and bests.
---@param unit Unit
---@param scheme Scheme
---@param format Format
---@param nodes Node[]
---@param stats Slots|{stage: table<Node, integer>}
---@return string
function search.stage(unit, scheme, format, nodes, stats)
    local s = { scheme = scheme, format = format, known = {}, depth = {} }
    for _, node in ipairs(stats.nodes) do
        if node.op == "count" or stats.stage[node] < stats.stage[nodes[1]] then s.known[node] = stats.slot[node] end
    end
    local targets = table.concat(list.map(nodes, function(node) return stats.slot[node] end), " ")
    return unit:codelet {
        shape = "ql_search", name = "search_by" .. format.block,
        key = targets .. "/" .. lower.signature(scheme, nodes, s.known),
        about = ("A search on blocks of %d, one in each lane."):format(format.block),
        write = function() write(s, nodes, stats) end,
    }
end

--- From columns of codes to a row of bytes for each block, four at a time.
local function store_chosen(s, found)
    local length = s.format.block
    code.define("char *const", "chosen", code.item("blocks->chosen", length, "block"))
    code.loop("i", length, 4, function()
        local words = list.fold(list.of(4, function(byte)
            local column = code.plus(("%s + %d * i"):format(found, simd.lanes), byte * simd.lanes)
            return value.load(simd.register("i32"), column) << 8 * byte
        end), function(a, b) return a | b end):let("words")
        for lane = 0, simd.lanes - 1 do
            code.line("PUT(int32_t, %s, %s);", code.plus("chosen + i", lane * length), words:lane(lane))
        end
    end)
end

--- Returns the name of the codelet that chooses a grid's codes, once every statistic is known.
---@param unit Unit
---@param scheme Scheme
---@param variant Variant
---@param stats Slots
---@return string
function search.choose(unit, scheme, variant, stats)
    local q, format = variant.program.code, variant.format
    local s = { scheme = scheme, format = format, known = stats.slot, depth = {} }
    return unit:codelet {
        shape = "ql_search", name = "choose_by" .. format.block, key = lower.signature(scheme, { q }, s.known),
        about = ("The codes of blocks of %d, one in each lane."):format(format.block),
        write = function()
            local blocks = start(s, { q })
            hoist(blocks, { q })
            store_chosen(s, encode_on_grid(s, blocks, q))
        end,
    }
end

return search
