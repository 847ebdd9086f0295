-- Products that cannot round. Only those may be fused into an addition: the result is the same.
local exact = {}

local F32_DIGITS, F16_DIGITS = 24, 11

--- Of any code that the data can hold, less the offset.
local function level_digits(scheme)
    local count = 1 << scheme.format.bits
    local lowest = (scheme.is_signed and -count // 2 or 0) - scheme.offset
    local reach, digits = math.max(-lowest, lowest + count - 1), 0
    while reach > 1 << digits do digits = digits + 1 end
    return digits
end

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
    if scheme.element ~= "int" or not (is_code or node.op == "level") then return math.huge end
    return is_code and scheme.format.bits or level_digits(scheme)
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
