-- Where every weight times its group's multiplier fits a byte, that product is the operand. A whole
-- span is then one chain of dot products, with the same sums as if each group were multiplied after.
local affine = require "matmul.affine"

local folding = {}

local BIAS = 128 -- makes signed products unsigned

---@class Fold
---@field sign integer of the products; the slope has it too
---@field bias integer added to them

--- The same product, folded; nil if it cannot be, or would gain nothing.
---@param k Product
---@return Product?
function folding.product(k)
    local form, a = k.form, k.arithmetic
    -- Sums of 16 bits must be widened anyway, and meet their multiplier for free on the way.
    if not form.multiplier or a.lane_bits < 32 then return nil end
    local m, least, most = form.multiplier, -form.centre, form.largest - form.centre
    local corners = { least * m.lowest, least * m.highest, most * m.lowest, most * m.highest }
    local low, high = math.min(table.unpack(corners)), math.max(table.unpack(corners))
    local fold = low >= 0 and high <= a.highest and { sign = 1, bias = 0 }
        or low >= -BIAS and high < BIAS and { sign = 1, bias = BIAS }
        or low > -BIAS and high <= BIAS and { sign = -1, bias = BIAS }
    return fold and setmetatable({
        fold = fold, form = affine.scaled(form, fold.sign), centre = a.lowest < 0 and 0 or fold.bias,
        is_one_chain = true,
    }, { __index = k }) or nil
end

--- A function from weights to operands, for rows with these multipliers. It works on pairs of bytes:
--- each result fits its own, so nothing is carried from one to the other.
---@param k Product
---@param multiplier Value
---@return fun(weights: Value): Value
function folding.folder(k, multiplier)
    local own = (k.fold.sign < 0 and -multiplier or multiplier):let("multiplier")
    local times = (own & 0xFFFF | own << 16):as("u16"):let("times")
    local bias, centre = 0x0101 * k.fold.bias, 0x0101 * k.form.centre
    local plus = bias + centre > 0 and (bias - times * centre):let("plus")
    return function(weights)
        local products = weights:as("u16") * times
        if plus then products = products + plus end
        return (k.centre == k.fold.bias and products or products ~ bias):as("u8")
    end
end

return folding
