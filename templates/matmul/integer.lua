-- A panel times a few tokens of integers: chains of products, and the scaling of their sums.
--
-- As a rule each group's sum is scaled in floats. Where a "span" of groups shares a scale, or whole
-- multiples of one, sums stay integers, and floats come in once a span.
local chain = require "matmul.chain"
local code = require "dsl.code"
local driver = require "driver"
local folding = require "matmul.folding"
local graph = require "formula.graph"
local list = require "dsl.list"
local lower = require "formula.lower"
local panel = require "matmul.panel"
local prepare = require "matmul.prepare"
local running = require "matmul.running"
local simd = require "dsl.simd"
local tokens = require "matmul.tokens"
local value = require "dsl.value"
local weights = require "matmul.weights"

local integer = {}

local LONGEST_UNROLLED = 96 -- columns of a unit; a longer one has the fewest codelets that will do

local function each_sum(k, visit)
    for h = 0, k.halves - 1 do
        for t = 0, k.tokens - 1 do visit(t, h) end
    end
end

local function chains_in_group(k)
    return k.panel.group // k.arithmetic.chain
end

local function token_unit(k)
    return tokens.size(k.layout, k.panel.unit)
end

local function has_streams(k)
    return k.tokens <= driver.FEW_TOKENS
end

--- Defines `name` as the current stream's part of an array [stream][token][row].
local function define_own(k, name, array)
    code.define("char *const", name, code.item(array, 4 * k.tokens * k.panel.rows, has_streams(k) and "stream" or 0))
end

-- A group at a time -------------------------------------------------------------------------------

--- The group's integer sums. All but the last chain's wait in memory, to leave the registers free.
local function sum_group(k, group)
    local waiting, dot = running.new(k, "i32", "waiting")
    for index = 0, chains_in_group(k) - 1 do
        local own, earlier = chain.sum(k, group, index), dot
        function dot(t, h)
            local sum = own(t, h)
            if sum.type.bits == 16 then sum = simd.add_neighbours(sum) end
            return earlier and sum + earlier(t, h) or sum
        end
        if index < chains_in_group(k) - 1 and not has_streams(k) then
            each_sum(k, function(t, h) waiting:set(t, h, dot(t, h)) end)
            code.line("KEEP_ORDER();")
            function dot(t, h) return waiting:get(t, h) end
        end
    end
    return dot
end

--- Adds the unit at `codes`, times the tokens' at `at`, to `totals`.
---@param k Product
---@param totals Running
function integer.multiply_unit(k, totals)
    for group = 0, k.panel.unit // k.panel.group - 1 do
        local dot = sum_group(k, group)
        for h = 0, k.halves - 1 do
            local block = weights.block(k, group, h)
            local slope = weights.use_field(k, "slope", block:value(k.form.slope), group, h)
            local intercept = k.form.intercept
                and weights.use_field(k, "intercept", block:value(k.form.intercept), group, h)
            for t = 0, k.tokens - 1 do
                local total = chain.scaled(dot(t, h), chain.token_float(k, t, group, "scale"), slope, totals:get(t, h))
                if intercept then total = simd.multiply_add(intercept, chain.token_float(k, t, group, "sum"), total) end
                totals:set(t, h, total)
            end
        end
    end
end

local function write_groups(k)
    local p = k.panel
    if chains_in_group(k) > 1 and not has_streams(k) then
        code.line("_Alignas(64) char waiting[%d];", 4 * k.tokens * p.rows)
        code.line("ESCAPE(waiting);")
    end
    local totals = running.new(k, "f32", "totals")
    totals:hold("first_totals")
    panel.each_unit(p, token_unit(k), has_streams(k), function()
        define_own(k, "totals", "first_totals")
        if has_streams(k) then panel.prefetch_fields(p) end
        integer.multiply_unit(k, totals)
    end)
    totals:release("first_totals")
end

-- A span at a time --------------------------------------------------------------------------------

local function add_to_chain(k, group, sums)
    k.folders = k.fold and list.of(k.halves, function(h) return folding.folder(k, weights.multiplier(k, group, h)) end)
    for index = 0, chains_in_group(k) - 1 do chain.sum(k, group, index, sums) end
end

local function add_multiplied(before, sum, multiplier)
    if sum.type.bits == 32 then return before + (multiplier and sum * multiplier or sum) end
    return multiplier and simd.add_word_products(before, sum, multiplier) or before + simd.add_neighbours(sum)
end

local function add_to_span(k, group, sums)
    for index = 0, chains_in_group(k) - 1 do
        local sum = chain.sum(k, group, index)
        for h = 0, k.halves - 1 do
            local multiplier = k.form.multiplier
                and weights.use_field(k, "multiplier", weights.multiplier(k, group, h), group, h)
            for t = 0, k.tokens - 1 do sums:set(t, h, add_multiplied(sums:get(t, h), sum(t, h), multiplier)) end
        end
    end
end

--- `shared` has what is the same all along the span, for each half.
local function add_intercepts(k, shared, totals)
    local p = k.panel
    local function is_shared(node) return node.op == "field" and panel.lasts(p, node.index, k.form.span) end
    for _, node in ipairs(list.filter(graph.under { k.form.intercept }, is_shared)) do
        for _, block in ipairs(shared) do block:value(node) end
    end
    code.loop("unit", "end", 1, function()
        panel.enter_unit(p, token_unit(k))
        for group = 0, p.unit // p.group - 1 do
            local intercepts = list.of(k.halves, function(h)
                local own = weights.block(k, group, h)
                local block = lower.new(k.scheme, function(node)
                    return node.op == "field" and (is_shared(node) and shared[h + 1] or own):value(node)
                end)
                return weights.use_field(k, "intercept", block:value(k.form.intercept), group, h)
            end)
            for t, own in ipairs(totals) do
                local sum = chain.token_float(k, t - 1, group, "sum"):let("sum")
                for h, total in ipairs(own) do total:set(simd.multiply_add(intercepts[h], sum, total)) end
            end
        end
    end, "begin")
end

local function finish_span(k, take_sum, kept)
    local shared, totals = list.of(k.halves, function(h) return weights.block(k, 0, h, "begin") end), {}
    for t = 0, k.tokens - 1 do
        totals[t + 1] = list.of(k.halves, function(h) return kept:get(t, h):var("total") end)
    end
    local function of_span(name)
        return list.of(k.halves, function(h)
            return weights.use_field(k, name, shared[h + 1]:value(k.form[name]), 0, h, "begin")
        end)
    end
    local slopes, intercepts = of_span("slope"), k.form.intercept_lasts and of_span("intercept")
    code.block("", function()
        code.define("const size_t", "at", "begin * %d", token_unit(k))
        each_sum(k, function(t, h)
            local total = totals[t + 1][h + 1]
            total:set(chain.scaled(take_sum(t, h), chain.token_float(k, t, 0, "scale"), slopes[h + 1], total))
        end)
        for t, own in ipairs(intercepts and totals or {}) do
            local sum = chain.sum_of_span(k, t - 1):let("sum")
            for h, total in ipairs(own) do total:set(simd.multiply_add(intercepts[h], sum, total)) end
        end
    end)
    if k.form.intercept and not intercepts then add_intercepts(k, shared, totals) end
    each_sum(k, function(t, h) kept:set(t, h, totals[t + 1][h + 1]) end)
end

local function each_span(k, write)
    local length = k.form.span // k.panel.unit
    code.loop("begin", "units", length, function()
        code.define("const size_t", "end", "units - begin < %d ? units : begin + %d", length, length)
        write()
    end)
end

local function write_spans(k)
    local p, streams = k.panel, has_streams(k)
    local function is_short(field) return field.columns < k.form.span end
    local function is_long(field) return not is_short(field) end
    code.line("_Alignas(64) char first_sums[%d * %s] = {0};", 4 * k.tokens * p.rows, streams and "QL_MOST_STREAMS" or 1)
    code.line("ESCAPE(first_sums);")
    local sums = running.new(k, "i32", "sums")
    local function take_sum(t, h)
        local sum = sums:get(t, h):var("sum")
        sums:set(t, h, value.splat(sum.type, 0))
        return sum
    end
    sums:hold()
    each_span(k, function()
        panel.each_unit(p, token_unit(k), streams, function()
            define_own(k, "sums", "first_sums")
            if streams then panel.prefetch_fields(p, is_short) end
            for group = 0, p.unit // p.group - 1 do add_to_span(k, group, sums) end
        end, "begin", "end")
        panel.each_panel(streams, function()
            define_own(k, "sums", "first_sums")
            define_own(k, "totals", "first_totals")
            if streams then panel.prefetch_fields(p, is_long, "begin") end
            finish_span(k, take_sum, running.new(k, "f32", "totals"))
        end)
    end)
end

local function write_one_chain_spans(k)
    local p, totals = k.panel, running.new(k, "f32", "first_totals")
    totals:hold("first_totals")
    each_span(k, function()
        local sums = list.of(k.tokens, function(t)
            local start = chain.start_of_span(k, t, "begin * " .. token_unit(k)):let("start")
            return list.of(k.halves, function() return start:var("sum") end)
        end)
        panel.each_unit(p, token_unit(k), false, function()
            for group = 0, p.unit // p.group - 1 do add_to_chain(k, group, sums) end
        end, "begin", "end")
        panel.each_panel(false, function() finish_span(k, function(t, h) return sums[t + 1][h + 1] end, totals) end)
    end)
    totals:release("first_totals")
end

-- Codelets ----------------------------------------------------------------------------------------

--- Text that is equal where the products are.
---@param k Product
---@return string
function integer.signature(k)
    local form, a = k.form, k.arithmetic
    return table.concat({
        panel.signature(k.panel), panel.field_signature(k.panel), table.concat(form.weights or {}, " "),
        a.name, a.chain, k.centre, form.centre or 0, form.span or 0, k.fold and k.fold.bias or "",
        k.is_one_chain and "one chain" or "", form.intercept_lasts and "lasts" or "",
        form.multiplier and form.multiplier.offset or 0, lower.signature(k.scheme, { form.slope, form.intercept }, {}),
    }, "; ")
end

--- Many tokens repay the work of folding, and have sums enough to keep the ports full without a break.
local function for_tokens(k, count)
    if count <= driver.FEW_TOKENS or k.panel.is_expanded then return k end
    local is_plain = k.form.span and not k.form.multiplier and k.arithmetic.lane_bits == 32
    return is_plain and setmetatable({ is_one_chain = true }, { __index = k }) or folding.product(k) or k
end

local function multiplier(unit, k, count, expanded)
    local a = k.arithmetic
    local own = { tokens = count, halves = panel.HALVES }
    local write = k.is_one_chain and write_one_chain_spans or k.form.span and write_spans or write_groups
    if expanded then own.keeps, own.centre = expanded.panel, expanded.centre end
    return unit:codelet {
        shape = "ql_multiplier", key = integer.signature(k) .. (expanded and "; keeps" or ""),
        name = ("multiply_%s%s_%dx%d"):format(k.panel.is_expanded and "expanded_" or "", a.name, count, k.panel.rows),
        about = ("%d x %s, in chains of %d columns."):format(count, panel.signature(k.panel), a.chain),
        write = function() write(setmetatable(own, { __index = k })) end,
    }
end

local function by_tokens(unit, k, counts)
    local codelets = {}
    for _, count in ipairs(counts) do
        codelets[("[%d]"):format(count)] = multiplier(unit, for_tokens(k, count), count)
    end
    return codelets
end

---@param scheme Scheme
---@param p Panel
---@param form Affine
---@param a Arithmetic
---@return Product
function integer.product(scheme, p, form, a)
    local layout = tokens.layout(p, a, form.span or scheme.grouping.rounding_block)
    local k = { scheme = scheme, panel = p, form = form, arithmetic = a, layout = layout }
    k.centre = weights.centre(k, form.weights and a.item_size == 1)
    return k
end

--- The members of a ql_arithmetic. All but a panel's first serve unusual activations, and get fewer codelets.
---@param unit Unit
---@param k Product
---@param is_first boolean
---@return table
function integer.codelets(unit, k, is_first)
    local a, counts = k.arithmetic, k.arithmetic.counts
    local members = {
        operand = unit.enum("QL_OPERAND_", a.name), span = k.form.span, tokens = prepare.codelets(unit, a, k.layout),
    }
    local expanding = is_first and list.filter(counts, function(count) return count > driver.FEW_TOKENS end)[1]
    if expanding then
        local from = for_tokens(k, expanding)
        local to = weights.expanded(from)
        members.expanded = {
            expand = multiplier(unit, from, expanding, to), tokens = expanding,
            by_tokens = by_tokens(unit, to, a.expanded_counts or { table.unpack(counts, 2) }),
            unit = to.panel.unit, unit_bytes = to.panel.unit_bytes,
        }
    end
    members.by_tokens = by_tokens(unit, k, list.filter(counts, function(count, position)
        if count == 1 or k.panel.unit > LONGEST_UNROLLED then return count == 1 end
        return is_first and count ~= expanding or not is_first and position == #counts
    end))
    return members
end

return integer
