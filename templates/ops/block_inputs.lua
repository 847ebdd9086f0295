-- What the formulas on blocks start from: statistics, given parameters and stored fields.
local driver = require "driver"
local list = require "dsl.list"
local slots = require "ops.slots"
local storage = require "formula.storage"
local value = require "dsl.value"

local inputs = {}

local stat_types = { total = "i64", count = "f64" }

---@param format Format
---@param name string
---@return string
function inputs.field_address(format, name)
    local slot = "field" .. driver.field_number[name]
    return slots.address(slot, storage.size(format.field[name].type), "block")
end

local function load_given(node)
    local number = driver.field_number[node.index]
    local address = slots.address("given" .. number, storage.size(node.type), "block")
    local function if_there(v)
        return value.new(v.type, ("given & %d ? %s : %s"):format(1 << number, v, value.splat(v.type, 0)))
    end
    local loaded = storage.load(node.type, address, node.type)
    return loaded.type and if_there(loaded) or list.map(loaded, if_there)
end

--- A node's value for the blocks from `block` on, if it is read and not computed.
---@param format Format
---@param stat_slots table<Node, integer>
---@param node Node
---@return Value|Value[]|false
function inputs.load(format, stat_slots, node)
    if stat_slots[node] then
        local type = stat_types[node.op] or "f32"
        local slot = "stat" .. stat_slots[node]
        return storage.load(type, slots.address(slot, storage.size(type), "block"), node.type)
    elseif node.op == "field" then
        return storage.load(format.field[node.index].type, inputs.field_address(format, node.index), node.type)
    end
    return node.op == "given" and load_given(node)
end

return inputs
