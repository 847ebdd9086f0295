-- Questions about a program's graph: what is computed per block, in which stage, and for whom.
local driver = require "driver"
local list = require "dsl.list"

local graph = {}

---@class Node
---@field id integer
---@field op string
---@field type "f32"|"f64"|"bool"
---@field scope "constant"|"block"|"trial"|"element"
---@field value number
---@field index string a field or a type
---@field name? string

--- The operators that are statistics, and the slots that each takes.
local statistics = { least = 1, greatest = 1, extreme = 1, total = 2, count = 2, shared = 1, sum = 1, best = 1 }
graph.searches = { sum = true, best = true }

--- The nodes under the roots, operands first. `operands` says where to go on from a node.
---@param roots Node[]
---@param operands? fun(node: Node): Node[]
---@return Node[]
function graph.under(roots, operands)
    local seen, found = {}, {}
    local function visit(node)
        if seen[node] then return end
        seen[node] = true
        for _, operand in ipairs(operands and operands(node) or node) do visit(operand) end
        found[#found + 1] = node
    end
    for _, root in ipairs(roots) do visit(root) end
    return found
end

local function assign_slots(nodes, size_of, available, what)
    local slots, used = {}, 0
    for _, node in ipairs(nodes) do
        slots[node], used = used, used + size_of(node)
    end
    if used > available then
        error(("the formulas need %d %s for each block, and at most %d fit (an f64 counts twice); use fewer")
            :format(used, what, available), 0)
    end
    return slots, used
end

---@class Slots
---@field nodes Node[]
---@field slot table<Node, integer>
---@field used? integer
---@field array? string the member of ql_blocks that holds them, if not `coef`

--- The per-block values that the roots' per-element arithmetic reads.
---@param roots Node[]
---@return Slots
function graph.coefficients(roots)
    local nodes = list.filter(
        graph.under(roots, function(node) return node.scope == "block" and {} or node end),
        function(node) return node.scope == "block" end)
    local function size_of(node) return node.type == "f64" and 2 or 1 end
    local slot, used = assign_slots(nodes, size_of, driver.COEF_SLOTS, "values")
    return { nodes = nodes, slot = slot, used = used }
end

--- The stage that finds each statistic, from 0. Sums and bests follow each other in one stage.
local function stages_of(roots)
    local stage, outside, inside = {}, {}, {} -- the last two: the stages that a node waits for
    for _, node in ipairs(graph.under(roots)) do
        outside[node], inside[node] = 0, 0
        for _, operand in ipairs(node) do
            outside[node] = math.max(outside[node], outside[operand])
            inside[node] = math.max(inside[node], inside[operand])
        end
        if graph.searches[node.op] then
            stage[node], outside[node] = inside[node], inside[node] + 1
        elseif statistics[node.op] then
            stage[node] = outside[node]
            if node.op ~= "count" then outside[node], inside[node] = stage[node] + 1, stage[node] + 1 end
        end
    end
    return stage
end

--- The statistics that need a slot. Sums and bests do if they are read outside a search, and bests
--- also if a later search reads them.
local function kept_statistics(roots, stage)
    local kept = {}
    local function keep(readers, own_stage)
        local function is_boundary(node)
            local is_inner = own_stage and (node.op == "sum" or node.op == "best" and stage[node] == own_stage)
            return stage[node] and not is_inner
        end
        for _, node in ipairs(graph.under(readers, function(node) return is_boundary(node) and {} or node end)) do
            if is_boundary(node) and not kept[node] then
                kept[node] = true
                keep(node, graph.searches[node.op] and stage[node])
            end
        end
    end
    keep(roots)
    return kept
end

--- The statistics under the roots, each with the stage that gathers it, from 0.
---@param roots Node[]
---@return Slots|{stage: table<Node, integer>}
function graph.statistics(roots)
    local stage = stages_of(roots)
    local kept = kept_statistics(roots, stage)
    local nodes = list.filter(graph.under(roots), function(node) return kept[node] end)
    local function size_of(node) return statistics[node.op] end
    local slot, used = assign_slots(nodes, size_of, driver.GRADIENT_SLOT, "statistics")
    return { nodes = nodes, stage = stage, slot = slot, used = used }
end

--- Everything that the operations on floats compute.
---@param program table
---@return Node[]
function graph.recipe_roots(program)
    local roots = list.map(list.keys(program.field), function(name) return program.field[name] end)
    roots[#roots + 1] = program.code
    for _, operation in ipairs(driver.operations) do roots[#roots + 1] = program.result[operation.name] end
    for _, name in ipairs { "min_grad", "max_grad" } do roots[#roots + 1] = program[name] end
    return roots
end

--- The nodes that matter when the fields in the mask are given.
---@param roots Node[]
---@param given integer
---@return Node[]
function graph.live(roots, given)
    return graph.under(roots, function(node)
        if node.op ~= "if_given" then return node end
        return { node[given >> driver.field_number[node.index] & 1 == 1 and 1 or 2] }
    end)
end

--- Whether a value can be -0, which makes the order of a minimum or maximum visible.
---@param node Node
---@return boolean
function graph.may_be_negative_zero(node)
    -- Schemes share a codelet whatever its coefficients are made of.
    if node.scope ~= "element" then return true end
    if node.op == "abs" or node.op == "binade" then return false end
    if node.op == "sub" then return node[1] ~= node[2] and graph.may_be_negative_zero(node[1]) end
    if node.op == "add" then return node[1] == node[2] or list.all(node, graph.may_be_negative_zero) end
    return true
end

--- What a value lies between, unless it is NaN. As above, nothing is known of a coefficient.
---@param node Node
---@return number, number
function graph.bounds(node)
    if node.op == "constant" and node.value == node.value then return node.value, node.value end
    if node.scope ~= "element" then return -math.huge, math.huge end
    if node.op == "abs" then return 0, math.huge end
    if node.op == "sub" and node[1] == node[2] then return 0, 0 end
    if node.op == "add" and graph.bounds(node[1]) == 0 and select(2, graph.bounds(node[1])) == 0 then
        return graph.bounds(node[2])
    end
    if node.op == "mul" and graph.bounds(node[1]) >= 0 and graph.bounds(node[2]) >= 0 then return 0, math.huge end
    return -math.huge, math.huge
end

local numbers, count = {}, 0

--- Text that is equal for roots that give the same C, where `slots` stand in for their nodes.
---@param roots Node[]
---@param slots table<Node, integer>
---@return string
function graph.signature(roots, slots)
    local number = {}
    for _, node in ipairs(graph.under(roots, function(node) return slots[node] and {} or node end)) do
        local key = slots[node] and ("slot %d %s %s"):format(slots[node], node.type, node.op == "total")
            or ("%s %s %s %a %s %s %s"):format(node.op, node.type, node.index, node.value or 0,
                number[node[1]], number[node[2]], number[node[3]])
        if not numbers[key] then count, numbers[key] = count + 1, count end
        number[node] = numbers[key]
    end
    return table.concat(list.map(roots, function(root) return number[root] end), " ")
end

return graph
