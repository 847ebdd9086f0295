-- Products that cannot round. Only those may be fused into an addition: the result is the same.
local exact = {}

local F32_DIGITS, F16_DIGITS = 24, 11

--- The most significant bits of a value that is far from overflow and underflow; else math.huge.
local function digits(scheme, node)
    local field = node.op == "field" and not scheme.decode_uses_input and scheme.format.field[node.index]
    if node.type ~= "f32" then return math.huge end
    if field and field.type == "f16" or node.op == "round" and node.index == "f16" then
        return F16_DIGITS
    end
    if field and field.type:find("^[iu]") and field.bits > 0 then return field.bits end
    if node.op == "mul" then return digits(scheme, node[1]) + digits(scheme, node[2]) end
    local is_code = node.op == "code" or node.op == "saturate"
    local is_level = node.op == "level" and scheme.offset >= 0 and scheme.offset < 1 << scheme.format.bits
    return scheme.element == "int" and (is_code or is_level) and scheme.format.bits or math.huge
end

--- Which operand of an `add` or `sub` on elements is such a product, or nil.
---@param scheme Scheme
---@param node Node
---@return integer?
function exact.product_in(scheme, node)
    if node.op ~= "add" and node.op ~= "sub" then return nil end
    for i, operand in ipairs(node) do
        if operand.op == "mul" and operand.scope == "element" and digits(scheme, operand) <= F32_DIGITS then
            return i
        end
    end
end

return exact
