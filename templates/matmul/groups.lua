-- A panel times a few tokens, with the sum of each group scaled in floats.
local chain = require "matmul.chain"
local code = require "dsl.code"
local driver = require "driver"
local panel = require "matmul.panel"
local running = require "matmul.running"
local simd = require "dsl.simd"
local weights = require "matmul.weights"

local groups = {}

--- All but the last chain's sums wait in memory, to leave the registers free.
local function sums_wait(k)
    return chain.count(k) > 1 and k.tokens > driver.FEW_TOKENS
end

local function sum_group(k, group)
    local waiting, dot = running.new(k, "i32", "waiting")
    for index = 0, chain.count(k) - 1 do
        local own, earlier = chain.sum(k, group, index), dot
        function dot(t, h)
            local sum = own(t, h)
            if sum.type.bits == 16 then sum = simd.add_neighbours(sum) end
            return earlier and sum + earlier(t, h) or sum
        end
        if index < chain.count(k) - 1 and sums_wait(k) then
            waiting:change(dot)
            code.line("KEEP_ORDER();")
            function dot(t, h) return waiting:get(t, h) end
        end
    end
    return dot
end

--- Adds the unit at `codes`, times the tokens' at `at`, to `totals`.
---@param k Product
---@param totals Running
function groups.multiply_unit(k, totals)
    for group = 0, k.panel.unit // k.panel.group - 1 do
        local dot = sum_group(k, group)
        for h = 0, k.halves - 1 do
            local block = weights.block(k, group, h)
            local slope = weights.use_field(k, "slope", block:value(k.form.slope), group, h)
            local intercept = k.form.intercept
                and weights.use_field(k, "intercept", block:value(k.form.intercept), group, h)
            for t = 0, k.tokens - 1 do
                local total = totals:get(t, h)
                if intercept then total = simd.multiply_add(intercept, chain.token_float(k, t, group, "sum"), total) end
                totals:set(t, h, chain.scaled(dot(t, h), chain.token_float(k, t, group, "scale"), slope, total))
            end
        end
    end
end

---@param k Product
function groups.write(k)
    local p = k.panel
    if sums_wait(k) then
        code.line("_Alignas(64) char waiting[%d];", 4 * k.tokens * p.rows)
        code.line("ESCAPE(waiting);")
    end
    local totals = running.new(k, "f32", "totals")
    totals:hold("first_totals")
    panel.each_unit(p, chain.token_unit(k), k.has_streams, function()
        totals:enter("first_totals")
        if k.awaits_memory then panel.prefetch_fields(p) end
        groups.multiply_unit(k, totals)
    end)
    totals:release("first_totals")
end

return groups
