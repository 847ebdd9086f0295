-- A panel times a few tokens, where a "span" of groups shares a scale, or whole multiples of one.
-- Sums stay integers, and meet floats once a span, after its intercepts.
local chain = require "matmul.chain"
local code = require "dsl.code"
local folding = require "matmul.folding"
local graph = require "formula.graph"
local list = require "dsl.list"
local lower = require "formula.lower"
local panel = require "matmul.panel"
local running = require "matmul.running"
local simd = require "dsl.simd"
local value = require "dsl.value"
local weights = require "matmul.weights"

local spans = {}

local function add_multiplied(before, sum, multiplier)
    if sum.type.bits == 32 then return before + (multiplier and sum * multiplier or sum) end
    return multiplier and simd.add_word_products(before, sum, multiplier) or before + simd.add_neighbours(sum)
end

local function add_group(k, group, sums)
    k.folders = k.fold and list.of(k.halves, function(h) return folding.folder(k, weights.multiplier(k, group, h)) end)
    for index = 0, chain.count(k) - 1 do
        local sum = chain.sum(k, group, index, k.is_one_chain and sums.held)
        for h = 0, k.is_one_chain and -1 or k.halves - 1 do
            local multiplier = k.form.multiplier
                and weights.use_field(k, "multiplier", weights.multiplier(k, group, h), group, h)
            for t = 0, k.tokens - 1 do sums:set(t, h, add_multiplied(sums:get(t, h), sum(t, h), multiplier)) end
        end
    end
end

local function add_unit(k, sums)
    if k.awaits_memory then panel.prefetch_fields(k.panel, function(field) return field.columns < k.form.span end) end
    for group = 0, k.panel.unit // k.panel.group - 1 do add_group(k, group, sums) end
end

local function has_own_intercepts(k)
    return k.form.intercept and not k.form.intercept_lasts
end

--- Returns a function that adds the current unit's intercepts. What the span's share is read now.
local function intercept_adder(k, totals)
    local p = k.panel
    local function is_shared(node) return node.op == "field" and panel.lasts(p, node.index, k.form.span) end
    local shared = list.of(k.halves, function(h)
        local block = weights.block(k, 0, h, "begin")
        for _, node in ipairs(list.filter(graph.under { k.form.intercept }, is_shared)) do block:value(node) end
        return block
    end)
    return function()
        for group = 0, p.unit // p.group - 1 do
            local intercepts = list.of(k.halves, function(h)
                local own = weights.block(k, group, h)
                local block = lower.new(k.scheme, function(node)
                    return node.op == "field" and (is_shared(node) and shared[h + 1] or own):value(node)
                end)
                return weights.use_field(k, "intercept", block:value(k.form.intercept), group, h)
            end)
            for t = 0, k.tokens - 1 do
                local sum = chain.token_float(k, t, group, "sum"):let("sum")
                for h, own in ipairs(intercepts) do
                    totals:set(t, h - 1, simd.multiply_add(own, sum, totals:get(t, h - 1)))
                end
            end
        end
    end
end

--- In a loop of their own, for which the chains' registers are free.
local function add_intercepts(k, kept)
    local totals = running.new(k, "f32"):hold_all(function(t, h) return kept:get(t, h) end)
    local add = intercept_adder(k, totals)
    code.sure_loop("unit", "end", 1, function()
        panel.enter_unit(k.panel, chain.token_unit(k))
        add()
    end, "begin")
    return totals
end

--- Sets `totals` to `before` plus the span's sums, scaled.
local function scale_sums(k, sums, before, totals)
    local function of_span(name)
        return list.of(k.halves, function(h)
            return weights.use_field(k, name, weights.block(k, 0, h, "begin"):value(k.form[name]), 0, h, "begin")
        end)
    end
    if k.awaits_memory then
        panel.prefetch_fields(k.panel, function(field) return field.columns >= k.form.span end, "begin")
    end
    local slopes, intercepts = of_span("slope"), k.form.intercept_lasts and of_span("intercept")
    code.define("const size_t", "at", "begin * %d", chain.token_unit(k))
    for t = 0, k.tokens - 1 do
        local scale = chain.token_float(k, t, 0, "scale"):let("scale")
        local sum = intercepts and chain.sum_of_span(k, t):let("sum")
        for h = 0, k.halves - 1 do
            local total = intercepts and simd.multiply_add(intercepts[h + 1], sum, before:get(t, h)) or before:get(t, h)
            totals:set(t, h, chain.scaled(sums:get(t, h), scale, slopes[h + 1], total))
        end
    end
end

local function each_span(k, write)
    local length = k.form.span // k.panel.unit
    code.sure_loop("begin", "units", length, function()
        code.define("const size_t", "end", "units - begin < %d ? units : begin + %d", length, length)
        write()
    end)
end

local function write_with_sums_in_memory(k)
    local p, streams = k.panel, k.has_streams
    code.line("_Alignas(64) char first_sums[%d * %s] = {0};", 4 * k.tokens * p.rows, streams and "QL_MOST_STREAMS" or 1)
    code.line("ESCAPE(first_sums);")
    local sums, totals = running.new(k, "i32", "sums"), running.new(k, "f32", "totals")
    sums:hold()
    each_span(k, function()
        panel.each_unit(p, chain.token_unit(k), streams, function()
            sums:enter("first_sums")
            add_unit(k, sums)
        end, "begin", "end")
        panel.each_panel(streams, function()
            sums:enter("first_sums")
            totals:enter("first_totals")
            scale_sums(k, sums, has_own_intercepts(k) and add_intercepts(k, totals) or totals, totals)
            sums:change(function() return value.splat(sums.type, 0) end)
        end)
    end)
end

--- Intercepts are added on the way if there are registers for all the totals too.
local function write_with_sums_in_registers(k)
    local totals = running.new(k, "f32", "first_totals")
    totals:hold("first_totals")
    local is_fused = has_own_intercepts(k) and #totals.held == k.tokens
    each_span(k, function()
        panel.each_panel(false, function()
            local starts = list.of(k.tokens, function(t)
                local start = k.is_one_chain and chain.start_of_span(k, t, "begin * " .. chain.token_unit(k))
                return (start or value.splat(simd.register("i32"), 0)):let("start")
            end)
            local sums = running.new(k, "i32"):hold_all(function(t) return starts[t + 1] end)
            local add = is_fused and intercept_adder(k, totals)
            code.sure_loop("unit", "end", 1, function()
                panel.enter_unit(k.panel, chain.token_unit(k))
                panel.prefetch_unit(k.panel)
                add_unit(k, sums)
                if add then add() end
            end, "begin")
            scale_sums(k, sums, has_own_intercepts(k) and not add and add_intercepts(k, totals) or totals, totals)
        end)
    end)
    totals:release("first_totals")
end

---@param k Product
function spans.write(k)
    local fits = k.is_one_chain or k.awaits_memory and not k.has_streams
    return (fits and write_with_sums_in_registers or write_with_sums_in_memory)(k)
end

return spans
