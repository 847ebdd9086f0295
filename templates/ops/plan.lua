-- Takes a scheme apart into codelets, and describes them to the driver as a ql_codelets.
local codebook = require "formula.codebook"
local decode_records = require "ops.decode_records"
local derive = require "ops.derive"
local driver = require "driver"
local encode_records = require "ops.encode_records"
local gather = require "ops.gather"
local graph = require "formula.graph"
local list = require "dsl.list"
local pack = require "ops.pack"
local reduce = require "ops.reduce"
local search = require "ops.search"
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
    plan.stat_count = #stats.nodes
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

local function plan_reductions(unit, scheme, variant, stats, nodes)
    local statistics = list.map(nodes, function(node)
        return { op = node.op, term = node[1], slot = stats.slot[node] }
    end)
    local coefficients = graph.coefficients(terms_of(statistics))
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
        if #nodes.reduced > 0 then put("stage", stage, plan_reductions(unit, scheme, variant, stats, nodes.reduced)) end
        if #nodes.shared > 0 then put("share", stage, plan_sharing(unit, scheme, variant, stats, nodes.shared)) end
        if #nodes.searched > 0 then
            put("search", stage, search(unit, scheme, variant.format, nodes.searched, stats))
        end
    end
    plan.gather = plan.search and gather(unit, variant.type, variant.format.block)
end

local function gradient_sums(program)
    local sums = {}
    for i, name in ipairs { "min_grad", "max_grad" } do
        if program[name] then
            sums[#sums + 1] = { op = "sum", term = program[name], slot = graph.GRADIENT_SLOT + i - 1 }
        end
    end
    return sums
end

--- The members of a ql_codelets, for the operations in the set.
---@param unit Unit
---@param scheme Scheme
---@param variant Variant
---@param ops table<string, boolean>
---@return table
return function(unit, scheme, variant, ops)
    local format, program = variant.format, variant.program
    local packers = pack.describe(scheme, format)
    local plan = {
        width = {
            blocks = transform.block_width(format), elements = transform.width(),
            along = packers.along, across = packers.across,
        },
        encodes_data = packers.encodes_data, data_is_codes = packers.data_is_codes,
        book = scheme.levels and #scheme.levels > 0 and codebook.size(scheme)
            and unit:codebook(scheme.levels, codebook.size(scheme)) or nil,
    }
    local roots = graph.recipe_roots(program)
    local stats = graph.statistics(roots)

    --- `others` are more roots that read the same coefficients.
    local function sweep(name, root, only_derive, others)
        local coefficients = graph.coefficients({ root, table.unpack(others or {}) })
        local codelets = only_derive and {} or transform.codelets(unit, name, scheme, variant, root, coefficients)
        codelets.derive = derive(unit, scheme, variant, coefficients, stats, name == "encode" or name == "fake_quant")
        return codelets, coefficients
    end

    if ops.calibrate or ops.quantize or ops["fake-quant"] or ops["fake-quant-grad"] then
        describe_inputs(plan, roots, stats)
        plan_stages(plan, unit, scheme, variant, stats)
    end
    if ops.calibrate or ops.quantize then
        local coefficients
        plan.encode, coefficients = sweep("encode", program.code, not ops.quantize)
        if ops.quantize then
            plan.encode_records, plan.spared_stage = encode_records(unit, scheme, variant, coefficients, stats)
        end
    end
    if ops.dequantize then plan.decode = sweep("decode", program.decode) end
    plan.decode_records = ops.dequantize and decode_records(unit, scheme, variant)
    if ops["fake-quant"] then plan.fake_quant = sweep("fake_quant", program.fake_quant) end
    if ops["fake-quant-grad"] then
        local sums = gradient_sums(program)
        local shared
        plan.grad, shared = sweep("grad", program.input_grad, false, terms_of(sums))
        local own = { nodes = graph.coefficients(terms_of(sums)).nodes, slot = shared.slot }
        plan.grad_sums = #sums > 0 and reduce.codelets(unit, scheme, variant, sums, own) or nil
    end
    if ops.pack or ops.quantize then plan.pack = pack.codelets(unit, "pack", scheme, format) end
    if ops.unpack or ops.dequantize then plan.unpack = pack.codelets(unit, "unpack", scheme, format) end
    return plan
end
