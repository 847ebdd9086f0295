-- A panel times a few tokens of integers.
--
-- Lanes are rows, and activations are broadcast from memory, so nothing is summed across a vector.
-- A chain of products stays in the narrowest lanes for as long as no codes can overflow them.
local code = require "dsl.code"
local list = require "dsl.list"
local lower = require "formula.lower"
local panel = require "matmul.panel"
local simd = require "dsl.simd"
local types = require "dsl.types"
local value = require "dsl.value"

local integer = {}

local LARGEST_BYTE = 127 -- of the activations
local FEW_TOKENS = 2

---@class Arithmetic
---@field words boolean whether activations and weights meet as 16-bit words, or as bytes
---@field lane_bits integer
---@field chain integer columns
---@field centre integer
---@field flip integer makes signed the weights that would not fit otherwise

--- How bytes are multiplied; nil if the ISA cannot do so for these weights.
---@param p Panel
---@param form Affine
---@return Arithmetic?
function integer.on_bytes(p, form)
    local dot = simd.byte_dot
    if not dot or form.largest > 255 then return nil end
    local flip = form.largest > dot.largest_weight and 0x80 or 0
    if flip ~= 0 and not dot.signed_weights then return nil end
    local reach = math.max(form.centre, form.largest - form.centre)
    local per_step = 4 * dot.lane_bits // 32 * reach * LARGEST_BYTE
    local steps = math.min(p.group // panel.STEP, ((1 << dot.lane_bits - 1) - 1) // per_step)
    if steps == 0 then return nil end
    while p.group // panel.STEP % steps ~= 0 do steps = steps - 1 end
    return { lane_bits = dot.lane_bits, chain = steps * panel.STEP, centre = form.centre - flip, flip = flip }
end

---@param p Panel
---@param form Affine
---@return Arithmetic
function integer.on_words(p, form)
    local flip = form.largest > 0x7FFF and 0x8000 or 0
    return { words = true, lane_bits = 32, chain = p.group, centre = form.centre - flip, flip = flip }
end

local function flipped(v, flip)
    return flip == 0 and v or v ~ flip
end

--- A step's weights, as a function that makes the operand of each of its products.
local function step_weights(k, step, half)
    local planes = panel.step_bytes(k.panel, code.plus("codes", half * simd.bytes), step)
    if k.form.weights then planes[1] = simd.look_up_bytes(k.form.weights, planes[1]) end
    if not k.arithmetic.words then return function() return flipped(planes[1], k.arithmetic.flip) end end
    local low, high = planes[1]:let("low"):as("u16"), planes[2] and planes[2]:let("high"):as("u16")
    return function(odd)
        local words = odd == 1 and low >> 8 or low & 0xFF
        if high then words = words | (odd == 1 and high & 0xFF00 or high << 8) end
        return flipped(words, k.arithmetic.flip)
    end
end

--- Calls visit(token, half), and returns the results by token and then half.
local function each_sum(k, visit)
    return list.of(k.tokens, function(t) return list.of(k.halves, function(h) return visit(t, h) end) end)
end

local function token_address(token, offset)
    return code.plus(("token%d + at"):format(token), offset)
end

local function token_item(kind, token, offset)
    local address = token_address(token, offset)
    return value.splat(simd.register(kind), ("SCALAR(%s, %s)"):format(kind == "f32" and "float" or "int32_t", address))
end

--- The first halves of two registers, and their second halves.
local function zip_halves(a, b, name)
    return list.map({ simd.zip(a:as("i64"), b:as("i64")) }, function(v) return v:as("i32"):let(name) end)
end

--- Sums one chain in squares of two tokens by two rows, two steps at a time.
local function sum_chain_in_squares(k, group, chain, record)
    local start, length = record + k.panel.group + 8 + 4 * chain, k.arithmetic.chain
    local sums = list.of(k.tokens // 2, function(pair)
        local first, second = token_item("i32", 2 * pair, start), token_item("i32", 2 * pair + 1, start)
        local starts = zip_halves(first, second, "starts")[1]
        return list.of(2 * k.halves, function() return starts:var("sum") end)
    end)
    for column = chain * length, (chain + 1) * length - 1, 2 * panel.STEP do
        local step, weights = (group * k.panel.group + column) // panel.STEP, {}
        for h = 0, k.halves - 1 do
            local function words(s) return step_weights(k, s, h)():as("i32") end
            local lower_rows, upper_rows = simd.zip(words(step), words(step + 1))
            weights[2 * h + 1], weights[2 * h + 2] = lower_rows:let("w"), upper_rows:let("w")
        end
        for pair, own in ipairs(sums) do
            local x = value.join(list.of(2, function(t)
                return value.load(types.vector("i32", 2), token_address(2 * (pair - 1) + t, record + column))
            end)):let("x")
            for i, sum in ipairs(own) do
                sum:set(simd.add_byte_matrices(sum, weights[i], x))
                sum:pin()
            end
        end
        if k.tokens > FEW_TOKENS then code.line("KEEP_ORDER();") end
    end
    return function(t, h)
        local own = sums[t // 2 + 1]
        return zip_halves(own[2 * h + 1], own[2 * h + 2], "dot")[t % 2 + 1]
    end
end

--- Sums one chain. `record` is where the group is in each token.
local function sum_chain(k, group, chain, record)
    local arithmetic = k.arithmetic
    local is_even = k.tokens % 2 == 0 and arithmetic.chain // panel.STEP % 2 == 0
    if simd.add_byte_matrices and is_even and not arithmetic.words then
        return sum_chain_in_squares(k, group, chain, record)
    end
    local item_size, lane = arithmetic.words and 2 or 1, "i" .. arithmetic.lane_bits
    local starts = record + item_size * k.panel.group + 8
    local sums = each_sum(k, function(t) return token_item("i32", t, starts + 4 * chain):as(lane):var("sum") end)
    local loaded = list.map(sums, function() return {} end)
    for column = chain * arithmetic.chain, (chain + 1) * arithmetic.chain - 1, panel.STEP do
        local step = (group * k.panel.group + column) // panel.STEP
        local operands = list.of(k.halves, function(h) return step_weights(k, step, h) end)
        for product = 0, item_size - 1 do
            local weights = list.map(operands, function(operand) return operand(product):let("w") end)
            for t, own in ipairs(sums) do
                local address = token_address(t - 1, record + item_size * column + 4 * product)
                if #loaded[t] == 0 then loaded[t] = simd.broadcast_words(address) end
                local x = table.remove(loaded[t], 1)
                for h, sum in ipairs(own) do
                    sum:set((arithmetic.words and simd.add_word_products or simd.add_byte_products)(sum, weights[h], x))
                    sum:pin()
                end
            end
            if k.tokens > FEW_TOKENS then code.line("KEEP_ORDER();") end
        end
    end
    return function(t, h)
        local sum = sums[t + 1][h + 1]
        return sum.type.bits == 16 and simd.add_neighbours(sum) or sum
    end
end

--- Where a token's sums for half of the rows are, in an array [token][row] of four-byte items.
local function item_of(k, array, t, h)
    return code.plus(array, 4 * (t * k.panel.rows + h * simd.lanes))
end

--- The group's integer sums. All but the last chain's wait in memory, to leave the registers free.
local function sum_group(k, group, record)
    local chains, type = k.panel.group // k.arithmetic.chain, simd.register("i32")
    local dot
    for chain = 0, chains - 1 do
        local own = sum_chain(k, group, chain, record)
        local earlier = dot
        dot = earlier and function(t, h) return own(t, h) + earlier(t, h) end or own
        if chain < chains - 1 and k.tokens > FEW_TOKENS then
            each_sum(k, function(t, h) dot(t, h):store(item_of(k, "waiting", t, h)) end)
            code.line("KEEP_ORDER();")
            dot = function(t, h) return value.load(type, item_of(k, "waiting", t, h)) end
        end
    end
    return dot
end

local function multiply_group(k, group, record)
    local dot = sum_group(k, group, record)
    local scale_at = record + (k.arithmetic.words and 2 or 1) * k.panel.group
    for h = 0, k.halves - 1 do
        local lowering = lower.new(k.scheme, function(node)
            return node.op == "field" and panel.load_field(k.panel, node, group, h)
        end)
        local slope, intercept = lowering:value(k.form.slope), k.form.intercept and lowering:value(k.form.intercept)
        for t = 0, k.tokens - 1 do
            local address = item_of(k, "totals", t, h)
            local total = value.load(slope.type, address)
            if intercept then total = simd.multiply_add(intercept, token_item("f32", t, scale_at + 4), total) end
            simd.multiply_add(dot(t, h):convert("f32"), slope * token_item("f32", t, scale_at), total):store(address)
        end
    end
end

local function record_size(p, arithmetic)
    return (arithmetic.words and 2 or 1) * p.group + 8 + 4 * p.group // arithmetic.chain
end

--- The bytes that a token has for a unit.
---@param p Panel
---@param arithmetic Arithmetic
---@return integer
function integer.token_unit(p, arithmetic)
    return p.unit // p.group * record_size(p, arithmetic)
end

--- Adds the unit at `codes`, times the tokens' at `at`, to `totals`.
---@param k {scheme: Scheme, panel: Panel, form: Affine, arithmetic: Arithmetic, tokens: integer, halves: integer}
function integer.multiply_unit(k)
    for group = 0, k.panel.unit // k.panel.group - 1 do
        multiply_group(k, group, group * record_size(k.panel, k.arithmetic))
    end
end

--- Text that is equal where that is.
---@param scheme Scheme
---@param p Panel
---@param form Affine
---@param arithmetic Arithmetic
---@return string
function integer.signature(scheme, p, form, arithmetic)
    return table.concat({
        panel.signature(p), panel.field_signature(p), table.concat(form.weights or {}, " "), tostring(arithmetic.words),
        arithmetic.chain, arithmetic.flip, lower.signature(scheme, { form.slope, form.intercept }, {}),
    }, "; ")
end

local function write(k)
    local p, arithmetic = k.panel, k.arithmetic
    local streams = k.tokens <= FEW_TOKENS
    if arithmetic.chain < p.group and not streams then
        code.line("_Alignas(64) char waiting[%d];", 4 * k.tokens * p.rows)
        code.line("ESCAPE(waiting);")
    end
    panel.each_unit(p, integer.token_unit(p, arithmetic), streams, function()
        local stream = streams and "stream" or 0
        code.define("char *const", "totals", code.item("first_totals", 4 * k.tokens * p.rows, stream))
        if streams then panel.prefetch_fields(p) end
        integer.multiply_unit(k)
    end)
end

--- The members of a ql_arithmetic.
---@param unit Unit
---@param scheme Scheme
---@param p Panel
---@param form Affine
---@param arithmetic Arithmetic
---@param token_counts integer[]
---@return table
function integer.codelets(unit, scheme, p, form, arithmetic, token_counts)
    local key = integer.signature(scheme, p, form, arithmetic)
    local by_tokens, operand = {}, arithmetic.words and "words" or "bytes"
    for _, tokens in ipairs(token_counts) do
        by_tokens[("[%d]"):format(tokens)] = unit:codelet {
            shape = "ql_multiplier", name = ("multiply_%s_%dx%d"):format(operand, tokens, p.rows), key = key,
            about = ("%d x %s, as %s, in chains of %d columns.")
                :format(tokens, panel.signature(p), operand, arithmetic.chain),
            write = function()
                write {
                    scheme = scheme, panel = p, form = form, arithmetic = arithmetic,
                    tokens = tokens, halves = panel.HALVES,
                }
            end,
        }
    end
    return {
        by_tokens = by_tokens, chain = arithmetic.chain, lane_bits = arithmetic.lane_bits, centre = arithmetic.centre,
    }
end

return integer
