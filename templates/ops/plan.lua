-- Takes a scheme apart into codelets, and describes them to the driver as a ql_codelets.
local codebook = require "formula.codebook"
local decode_records = require "ops.decode_records"
local derive = require "ops.derive"
local driver = require "driver"
local encode_records = require "ops.encode_records"
local gather = require "ops.gather"
local graph = require "formula.graph"
local grid = require "layout.grid"
local inspect = require "ops.inspect"
local list = require "dsl.list"
local nearest = require "ops.nearest"
local pack = require "ops.pack"
local reduce = require "ops.reduce"
local search = require "ops.search"
local storage = require "formula.storage"
local spread_grid = require "matmul.spread_grid"
local transform = require "ops.transform"

---@class Variant a scheme for one float type
---@field type string
---@field input string
---@field format Format ql_format
---@field program table ql_program
---@field decode_only? boolean
---@field tuning? table<string, integer> ql_tuning

---@class Scheme ql_scheme, and:
---@field name string
---@field text string
---@field key string
---@field code_is_unit boolean
---@field variants Variant[]

local GIVEN_WAYS = 32

local function kind_of(statistic)
    return graph.searches[statistic.op] and "searched" or statistic.op
end

local function describe_inputs(plan, roots, stats)
    plan.stat_count, plan.stat_slots = #stats.nodes, stats.used
    plan.stat = list.map(stats.nodes, function(node)
        return { kind = "QL_STAT_" .. kind_of(node):upper(), slot = stats.slot[node], stage = stats.stage[node] }
    end)
    plan.given_read, plan.given_f64 = 0, 0
    for _, node in ipairs(graph.under(roots)) do
        local bit = node.op == "given" and 1 << driver.field_number[node.index] or 0
        plan.given_read, plan.given_f64 = plan.given_read | bit, plan.given_f64 | (node.type == "f64" and bit or 0)
    end
    plan.stage_needed = list.of(driver.STAGES, function() return 0 end)
    local live = {}
    for way = 0, GIVEN_WAYS - 1 do
        local given = way & 7 | (way & 4) << 1 | way >> 3 << driver.field_number.scale_scale -- max comes with min
        given = given & (plan.given_read | 15)
        live[given] = live[given] or graph.live(roots, given)
        for _, node in ipairs(live[given]) do
            local stage = node.op ~= "count" and stats.slot[node] and stats.stage[node]
            if stage then plan.stage_needed[stage + 1] = plan.stage_needed[stage + 1] | 1 << way end
        end
    end
end

local function terms_of(statistics)
    return list.map(statistics, function(statistic) return statistic.term end)
end

--- Also makes room for them.
local function coefficients_of(plan, roots)
    local coefficients = graph.coefficients(roots)
    plan.coef_slots = math.max(plan.coef_slots or 0, coefficients.used)
    return coefficients
end

local function plan_reductions(plan, unit, scheme, variant, stats, nodes)
    local statistics = list.map(nodes, function(node)
        return { op = node.op, term = node[1], slot = stats.slot[node] }
    end)
    local coefficients = coefficients_of(plan, terms_of(statistics))
    local sweep = reduce.codelets(unit, scheme, variant, statistics, coefficients)
    sweep.derive = #coefficients.nodes > 0 and derive(unit, scheme, variant, coefficients, stats, false) or nil
    return sweep
end

local function plan_sharing(unit, scheme, variant, stats, nodes)
    local terms = { array = "stat", nodes = list.map(nodes, function(node) return node[1] end), slot = {} }
    for _, node in ipairs(nodes) do terms.slot[node[1]] = stats.slot[node] end
    return derive(unit, scheme, variant, terms, stats, false)
end

local function plan_stages(plan, unit, scheme, variant, stats)
    local function put(member, stage, entry)
        plan[member] = plan[member] or {}
        plan[member][("[%d]"):format(stage)] = entry
    end
    for stage = 0, driver.STAGES - 1 do
        local nodes = { count = {}, shared = {}, searched = {}, reduced = {} }
        for _, node in ipairs(stats.nodes) do
            if stats.stage[node] == stage then table.insert(nodes[kind_of(node)] or nodes.reduced, node) end
        end
        if #nodes.reduced > 0 then
            put("stage", stage, plan_reductions(plan, unit, scheme, variant, stats, nodes.reduced))
        end
        if #nodes.shared > 0 then put("share", stage, plan_sharing(unit, scheme, variant, stats, nodes.shared)) end
        if #nodes.searched > 0 then
            put("search", stage, search.stage(unit, scheme, variant.format, nodes.searched, stats))
        end
    end
    plan.choose = scheme.grid and search.choose(unit, scheme, variant, stats)
    plan.gather = (plan.search or plan.choose) and gather(unit, variant.type, variant.format.block)
end

local function gradient_sums(program)
    local sums = {}
    for i, name in ipairs { "min_grad", "max_grad" } do
        if program[name] then
            sums[#sums + 1] = { op = "sum", term = program[name], slot = driver.GRADIENT_SLOT + i - 1 }
        end
    end
    return sums
end

local function caps_of(variant)
    return list.map({ "scale", "zero" }, function(name)
        local field = variant.format.field[name .. "_scale"] or variant.format.field[name]
        return field and ("0x%X"):format(storage.bits_of(field.type, variant.program.cap[name])) or 0
    end)
end

local function index_of(unit, operation)
    return ("[%s]"):format(unit.enum("QLOOM_", operation.name))
end

local function describe_table(plan, index, coefficients)
    local wide = 0
    for _, node in ipairs(coefficients.nodes) do
        if node.type == "f64" then wide = wide | 1 << coefficients.slot[node] end
    end
    plan.coefs = plan.coefs or {}
    plan.coefs[index] = { slots = coefficients.used, wide = wide }
end

--- The ql_sweep of an operation that reads or writes floats, and what else only that one needs.
local function plan_sweep(plan, unit, scheme, variant, stats, operation)
    local program = variant.program
    local root = program.result[operation.name] or operation.reads == "data" and program.decode or program.code
    local sums = operation.is_gradient and gradient_sums(program) or {}
    local coefficients = coefficients_of(plan, { root, table.unpack(terms_of(sums)) })
    local sweep = operation.writes and transform.codelets(unit, operation, scheme, variant, root, coefficients) or {}
    local stores_fields = operation.reads == "floats" and not operation.is_gradient
    sweep.derive = derive(unit, scheme, variant, coefficients, stats, stores_fields)
    if variant.format.blocking == "map" then describe_table(plan, index_of(unit, operation), coefficients) end
    if #sums > 0 then
        local own = { nodes = graph.coefficients(terms_of(sums)).nodes, slot = coefficients.slot }
        plan.grad_sums = reduce.codelets(unit, scheme, variant, sums, own)
    elseif operation.writes == "data" then
        plan.encode_records, plan.spared_stage = encode_records(unit, scheme, variant, coefficients, stats)
    elseif operation.reads == "data" then
        plan.decode_records = decode_records(unit, scheme, variant)
    end
    return sweep
end

local function plan_book(plan, unit, scheme, ops)
    if not scheme.levels or #scheme.levels == 0 or not codebook.size(scheme) then return nil end
    local of_grid = scheme.grid and grid.tables(unit, grid.of(scheme), plan.pack ~= nil, plan.unpack ~= nil)
    if of_grid and ops.matmul then of_grid.words = unit:array("words", "u16", spread_grid.words(grid.of(scheme))) end
    if plan.choose then of_grid.encode = nearest(unit, scheme) end
    return unit:codebook(scheme.levels, codebook.size(scheme), of_grid)
end

--- The members of a ql_codelets, for the operations in the set.
---@param unit Unit
---@param scheme Scheme
---@param variant Variant
---@param ops table<string, boolean>
---@param is_given? boolean whether every call gives the parameters, and so needs no statistics
---@return table
return function(unit, scheme, variant, ops, is_given)
    local format, program = variant.format, variant.program
    local packers = pack.describe(scheme, format)
    local plan = {
        width = {
            blocks = transform.block_width(format), elements = transform.width(),
            along = packers.along, across = packers.across,
        },
        sweep = {}, encodes_data = packers.encodes_data, data_is_codes = packers.data_is_codes,
    }
    local roots = graph.recipe_roots(program)
    local stats = graph.statistics(roots)

    for _, operation in ipairs(list.filter(driver.operations, function(each) return ops[each.name] end)) do
        if operation.reads == "floats" and not plan.stat then
            describe_inputs(plan, roots, stats)
            if not is_given then plan_stages(plan, unit, scheme, variant, stats) end
            plan.cap = caps_of(variant)
        end
        if operation.reads == "floats" or operation.writes == "floats" then
            plan.sweep[index_of(unit, operation)] = plan_sweep(plan, unit, scheme, variant, stats, operation)
            plan.inspect = inspect(unit, variant.type)
        end
        if operation.writes == "data" then plan.pack = pack.codelets(unit, "pack", scheme, format) end
        if operation.reads == "data" then plan.unpack = pack.codelets(unit, "unpack", scheme, format) end
    end
    plan.book = plan_book(plan, unit, scheme, ops)
    return plan
end
