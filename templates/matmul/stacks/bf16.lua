-- Both sides of a stacked product of activations that came as bf16. Weights are not rounded to meet
-- them: each is the sum of as many bf16 "planes" as its bits need, so every product is exact.
--
-- Weights are pairs of columns, each with its planes, and then any factor that was left out of them.
-- A stack is [token][column].
local code = require "dsl.code"
local columns = require "matmul.columns"
local digits = require "formula.digits"
local panel = require "matmul.panel"
local simd = require "dsl.simd"
local stacking = require "matmul.stacks.stacking"
local types = require "dsl.types"
local value = require "dsl.value"

local bf16 = {}

bf16.LONGEST_UNIT = 32

local DIGITS, UPPER_HALF = 8, 0xFFFF0000
local TOKEN_MULTIPLE = 256

---@class Bf16Stacking: Stacking
---@field scheme Scheme
---@field panel Panel
---@field level Node what the operands stand for
---@field factor? Node what a unit's sum is multiplied by

--- Whether a panel's groups fit units, and its tokens are padded to whole ones.
---@param p Panel
---@return boolean
function bf16.suits(p)
    return bf16.LONGEST_UNIT % p.group == 0 and TOKEN_MULTIPLE % p.unit == 0
end

---@param scheme Scheme
---@param node Node
---@return integer
function bf16.planes(scheme, node)
    return math.max(1, -(-digits.of(scheme, node) // DIGITS))
end

--- Where the factor is, in a unit of weights.
---@param s Bf16Stacking
---@param half integer
---@return integer
function bf16.factor(s, half)
    return stacking.operand(s.unit // 2 * s.planes, half)
end

local function write_stack(s)
    local type = types.vector("u32", math.min(simd.lanes, s.unit))
    code.loop("unit", "units", 1, function()
        code.define("char *const", "out", code.item(code.item("stack", s.stack_bytes, "unit"), 2 * s.unit, "place"))
        for column = 0, s.unit - 1, type.lanes do
            local floats = value.load(type, code.plus(code.item("token0", 4 * s.unit, "unit"), 4 * column));
            (floats >> 16):convert("u16"):store(code.plus("out", 2 * column))
        end
    end)
end

--- Each plane takes the leading bits of what is left, so none cancels another.
local function store_pair(s, even, odd, out)
    for plane = 0, s.planes - 1 do
        even, odd = even:let("even"), odd:let("odd")
        local upper = (odd:as("u32") & UPPER_HALF):let("upper");
        (even:as("u32") >> 16 | upper):store(code.plus(out, stacking.operand(plane, 0)))
        even, odd = even - (even:as("u32") & UPPER_HALF):as("f32"), odd - upper:as("f32")
    end
end

local function expand_half(s)
    local p, pair_bytes = s.panel, stacking.operand(s.planes, 0)
    local out, even
    columns.decode(s.scheme, p, s.level, function(column, weights, block)
        if column % p.group == 0 then
            local first = ("(unit * %d + %d)"):format(p.unit, column)
            out = code.fresh("out")
            code.define("char *const", out, "expanded + %s / %d * %d + %s %% %d / 2 * %d + %d * half",
                first, s.unit, s.unit_bytes, first, s.unit, pair_bytes, simd.bytes)
            if s.factor then block:value(s.factor):store(code.plus(out, bf16.factor(s, 0))) end
        end
        if column % 2 == 1 then store_pair(s, even, weights, code.plus(out, column % p.group // 2 * pair_bytes)) end
        even = weights
    end)
end

local function write_expand(s)
    panel.each_unit(s.panel, 0, false, function()
        panel.prefetch_fields(s.panel)
        columns.each_half(function() expand_half(s) end)
    end)
end

--- Completes a stacking that has its weights, its shape and its way to multiply.
---@param s Bf16Stacking
---@return Bf16Stacking
function bf16.lay_out(s)
    s.unit_bytes = bf16.factor(s, 0) + (s.factor and stacking.operand(1, 0) or 0)
    s.stack_bytes = 2 * s.unit * s.tokens
    s.shape = ("stacks of %d by %d bf16, with %d planes%s")
        :format(s.tokens, s.unit, s.planes, s.factor and " and a factor" or "")
    s.stack, s.expand = write_stack, write_expand
    return s
end

return bf16
