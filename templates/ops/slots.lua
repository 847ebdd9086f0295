-- The slots of ql_blocks, through which codelets hand each other a value for every block.
local code = require "dsl.code"
local list = require "dsl.list"
local simd = require "dsl.simd"
local types = require "dsl.types"
local value = require "dsl.value"

local slots = {}

---@param slot string such as "stat0", for the pointer stat[0] of ql_blocks
---@param size integer of an item
---@param block string
---@return string
function slots.address(slot, size, block)
    return code.item(slot, size, block)
end

--- The kind of a coefficient's lanes, and its address for a block.
---@param coefficients Slots
---@param node Node
---@param block string
---@return string, string
function slots.coefficient(coefficients, node, block)
    local kind = node.type == "bool" and "i32" or node.type
    local slot = (coefficients.array or "coef") .. coefficients.slot[node]
    return kind, slots.address(slot, types.bits(kind) // 8, block)
end

--- Loads every coefficient, lane i from block `first` + offset(i).
---@param coefficients Slots
---@param first string
---@param offset fun(lane: integer): integer
---@return table<Node, Value|Value[]>
function slots.load(coefficients, first, offset)
    local loaded = {}
    for _, node in ipairs(coefficients.nodes) do
        local function from_lane(lane, count)
            local base = offset(lane)
            local kind, address = slots.coefficient(coefficients, node, code.plus(first, base))
            local type, reach = simd.register(kind), offset(lane + count - 1) - base
            if reach == 0 then return value.splat(type, ("SCALAR(%s, %s)"):format(types.scalar(kind), address)) end
            local run = value.load(type, address)
            if reach == count - 1 then return run end
            return value.shuffle(run, run, count, function(i) return offset(lane + i) - base end)
        end
        local name, half = node.name or "coef", simd.lanes // 2
        if node.type ~= "f64" then
            loaded[node] = from_lane(0, simd.lanes):let(name)
        else
            loaded[node] = list.of(2, function(i) return from_lane(i * half, half):let(name) end)
        end
    end
    return loaded
end

--- Loads every coefficient of one block into all lanes.
---@param coefficients Slots
---@param block string
---@return table<Node, Value|Value[]>
function slots.splat(coefficients, block)
    return slots.load(coefficients, block, function() return 0 end)
end

---@param coefficients Slots
---@param node Node
---@param block string
---@param v Value|Value[]
function slots.store(coefficients, node, block, v)
    local _, address = slots.coefficient(coefficients, node, block)
    for i, half in ipairs(v.type and { v } or v) do half:store(code.plus(address, (i - 1) * simd.bytes)) end
end

return slots
