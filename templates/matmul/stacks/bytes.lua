-- Both sides of a stacked product of signed bytes. A unit is a span, or else a group. Its sums are
-- scaled just as groups.lua and spans.lua scale them, so the number of tokens changes no result.
--
-- Weights are their operands, then the slope, the intercepts and the multipliers. A stack is its
-- levels as [column / depth][token][column % depth], then the scales and the sums.
local chain = require "matmul.chain"
local code = require "dsl.code"
local folding = require "matmul.folding"
local list = require "dsl.list"
local panel = require "matmul.panel"
local simd = require "dsl.simd"
local stacking = require "matmul.stacks.stacking"
local tokens = require "matmul.tokens"
local weights = require "matmul.weights"

local bytes = {}

bytes.SCALE = 0 -- the slot of a slope, and of a token's scale

---@class ByteStacking: Stacking
---@field product Product
---@field depth integer columns of a token that lie together
---@field copies integer of each float, as the lanes of a sum want them
---@field load_planes? fun(p: Panel): table a unit's, as panel.step_bytes keeps them
---@field arrange? fun(steps: Value[], multiplier: Value?): Value[] a group's operands, for half the rows
---@field spread fun(field: Value): Value[] a field's copies
---@field groups integer in a unit
---@field intercepts integer in a unit; their slots follow the slope's
---@field multipliers integer likewise; 0 where the operands hold them

--- The product with signed operands, folded if it can be; nil if its weights do not fit.
---@param k Product
---@return Product?
function bytes.signed(k)
    local a = setmetatable({ lowest = -0x80, highest = 0x7F }, { __index = k.arithmetic })
    if -k.form.centre < a.lowest or k.form.largest - k.form.centre > a.highest then return nil end
    local signed = setmetatable({ arithmetic = a, centre = 0 }, { __index = k })
    return folding.product(signed) or signed
end

--- Whether each group's sum has yet to meet a multiplier.
---@param k Product
---@return boolean
function bytes.has_multipliers(k)
    return k.form.multiplier ~= nil and not k.fold
end

--- Where a field's vector is, in a unit of weights.
---@param s ByteStacking
---@param slot integer
---@param vector integer from 0, through the copies of both halves
---@return integer
function bytes.field(s, slot, vector)
    return stacking.operand(s.unit // panel.STEP * s.planes + slot * s.copies, vector)
end

--- Where a token's float is, in a unit of a stack.
---@param s ByteStacking
---@param slot integer
---@param token integer
---@return integer
function bytes.float(s, slot, token)
    return s.unit * s.tokens + 4 * s.copies * (slot * s.tokens + token)
end

--- A total with a unit's sum added. `field` and `float` load the weights' and the tokens' of a slot.
---@param s ByteStacking
---@param total Value
---@param sum Value
---@param field fun(slot: integer): Value
---@param float fun(slot: integer): Value
---@return Value
function bytes.add_unit(s, total, sum, field, float)
    for slot = 1, s.intercepts do total = simd.multiply_add(field(slot), float(slot), total):let("total") end
    return chain.scaled(sum, float(bytes.SCALE), field(bytes.SCALE), total)
end

local function write_stack(s)
    local k = s.product
    local piece = math.min(k.layout.cell, s.depth)
    code.loop("unit", "units", 1, function()
        code.define("const size_t", "at", "unit * %d", tokens.size(k.layout, s.unit))
        code.define("char *const", "out", code.item("stack", s.stack_bytes, "unit"))
        for column = 0, s.unit - 1, piece do
            local offset = column // s.depth * s.depth * s.tokens + column % s.depth
            local to = code.plus(code.item("out", s.depth, "place"), offset)
            code.line("COPY(%s, %s, %d);", to, code.plus("token0 + at", tokens.level(k.layout, column)), piece)
        end
        for slot = 0, s.intercepts do
            local float = slot == bytes.SCALE and chain.token_float(k, 0, 0, "scale")
                or k.form.intercept_lasts and chain.sum_of_span(k, 0) or chain.token_float(k, 0, slot - 1, "sum")
            local to = code.plus(code.item("out", 4 * s.copies, "place"), bytes.float(s, slot, 0))
            for copy = 0, s.copies - 1 do code.line("PUT(float, %s, %s);", code.plus(to, 4 * copy), float:lane(0)) end
        end
    end)
end

local function expand_group(s, group, loaded)
    local k, steps = s.product, s.product.panel.group // panel.STEP
    local out, place = code.fresh("out"), code.fresh("place")
    local number = ("(unit * %d + %d)"):format(k.panel.unit // k.panel.group, group)
    code.define("char *const", out, "expanded + %s / %d * %d", number, s.groups, s.unit_bytes)
    code.define("const size_t", place, "%s %% %d", number, s.groups)
    for h = 0, panel.HALVES - 1 do
        local function store_field(field, slot, slots)
            local to = slots > 1 and code.item(out, stacking.operand(s.copies, 0), place) or out
            for i, copy in ipairs(s.spread(field:let("field"))) do
                copy:store(code.plus(to, bytes.field(s, slot, h * s.copies + i - 1)))
            end
        end
        local multiplier = k.form.multiplier and weights.multiplier(k, group, h):let("multiplier")
        k.folders = k.fold and { [h + 1] = folding.folder(k, multiplier) }
        local own = list.of(steps, function(step) return weights.step(k, group * steps + step, h, loaded)(0) end)
        local operands = s.arrange and s.arrange(own, multiplier) or own
        for i, operand in ipairs(operands) do
            operand:store(code.plus(code.item(out, stacking.operand(#operands, 0), place), stacking.operand(i - 1, h)))
        end
        local block = weights.block(k, group, h)
        store_field(block:value(k.form.slope), bytes.SCALE, 1)
        if s.intercepts > 0 then store_field(block:value(k.form.intercept), 1, s.intercepts) end
        if s.multipliers > 0 then store_field(multiplier, 1 + s.intercepts, s.multipliers) end
    end
end

local function write_expand(s)
    local p = s.product.panel
    panel.each_unit(p, 0, false, function()
        panel.prefetch_fields(p)
        local loaded = s.load_planes and s.load_planes(p) or {}
        for group = 0, p.unit // p.group - 1 do expand_group(s, group, loaded) end
    end)
end

--- Completes a stacking that has its product, its shape and its ways to arrange and to multiply.
---@param s ByteStacking
---@return ByteStacking
function bytes.lay_out(s)
    local k = s.product
    s.unit = k.form.span or k.panel.group
    s.groups = s.unit // k.panel.group
    s.intercepts = not k.form.intercept and 0 or k.form.intercept_lasts and 1 or s.groups
    s.multipliers = bytes.has_multipliers(k) and s.planes == 1 and s.groups or 0
    s.unit_bytes = bytes.field(s, 1 + s.intercepts + s.multipliers, 0)
    s.stack_bytes = bytes.float(s, 1 + s.intercepts, 0)
    s.shape = ("stacks of %d by %d bytes, with %d planes, %d intercepts and %d multipliers")
        :format(s.tokens, s.unit, s.planes, s.intercepts, s.multipliers)
    s.stack, s.expand = write_stack, write_expand
    return s
end

return bytes
