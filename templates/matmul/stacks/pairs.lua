-- bf16 in pairs: a lane adds two products at once. That pays only for weights of one plane, so they
-- stay levels, and each group's sum meets its factor after.
local affine = require "matmul.affine"
local bf16 = require "matmul.stacks.bf16"
local code = require "dsl.code"
local driver = require "driver"
local list = require "dsl.list"
local panel = require "matmul.panel"
local simd = require "dsl.simd"
local stacking = require "matmul.stacks.stacking"
local value = require "dsl.value"

local TOKENS = 6 -- twelve sums and twelve totals

local function each_sum(make)
    return list.of(TOKENS, function(t) return list.of(panel.HALVES, function(h) return make(t, h) end) end)
end

local function add_products(s, sums)
    for pair = 0, s.unit // 2 - 1 do
        local w = list.of(panel.HALVES, function(h)
            return value.load(simd.register("i32"), code.plus("codes", stacking.operand(pair, h))):unfused("w")
        end)
        for t, own in ipairs(sums) do
            local x = simd.broadcast_words(code.plus("tokens", 2 * s.unit * (t - 1) + 4 * pair))[1]
            for h, sum in ipairs(own) do sum:set(simd.add_bf16_products(sum, w[h], x)) end
            code.line("PIN_BOTH(%s, %s);", own[1], own[2])
        end
        code.line("KEEP_ORDER();")
    end
end

local function multiply_stack(s)
    local f32 = simd.register("f32")
    local function total_at(t, h) return code.plus("totals", stacking.operand(t, h)) end
    local totals = each_sum(function(t, h) return value.load(f32, total_at(t, h)):var("total") end)
    stacking.each_unit(s, function()
        local sums = each_sum(function() return value.splat(f32, 0):var("sum") end)
        add_products(s, sums)
        each_sum(function(t, h)
            local total, sum = totals[t + 1][h + 1], sums[t + 1][h + 1]
            local factor = s.factor and value.load(f32, code.plus("codes", bf16.factor(s, h)))
            total:set(factor and simd.multiply_add(sum, factor, total) or total + sum)
        end)
    end)
    each_sum(function(t, h) totals[t + 1][h + 1]:store(total_at(t, h)) end)
end

---@param scheme Scheme
---@param decode Node
---@param p Panel
---@return Bf16Stacking?
return function(scheme, decode, p)
    local level, factor = affine.factors(decode)
    if bf16.planes(scheme, level) > 1 then return nil end
    -- Wide weights wait for memory, which a plain product keeps busier than one or two stacks do.
    local least = scheme.format.bits > 8 and 2 * TOKENS or driver.FEW_TOKENS + 1
    return bf16.lay_out {
        name = "pairs", scheme = scheme, panel = p, level = level, factor = factor, needs_bf16_dots = true,
        least = least, tokens = TOKENS, unit = p.group, planes = 1,
        multiply = function(s) stacking.each_stack(s, function() multiply_stack(s) end) end,
    }
end
