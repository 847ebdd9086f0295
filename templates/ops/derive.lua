-- The formulas on blocks, a block to a lane: from statistics, given parameters or stored fields,
-- to the fields to store and the coefficients that the next step reads.
local code = require "dsl.code"
local inputs = require "ops.block_inputs"
local list = require "dsl.list"
local lower = require "formula.lower"
local simd = require "dsl.simd"
local slots = require "ops.slots"
local storage = require "formula.storage"

local ROUNDS_AS_STORED = { f16 = true, bf16 = true, e4m3 = true }

local function write(scheme, variant, coefficients, stats, fields)
    local format = variant.format
    code.loop("block", "count", simd.lanes, function()
        local lowering = lower.new(scheme, function(node) return inputs.load(format, stats.slot, node) end)
        for _, name in ipairs(fields) do
            local type, node = format.field[name].type, variant.program.field[name]
            -- Storing a narrow float rounds it just the same, and e4m3 is written with one NaN anyway.
            if node.op == "round" and node.index == type and ROUNDS_AS_STORED[type] then node = node[1] end
            local v = lowering:value(node)
            if not type:find("^[iu]") and type ~= "e4m3" then v = storage.with_plain_nan(v) end
            storage.store(type, inputs.field_address(format, name), v)
        end
        for _, node in ipairs(coefficients.nodes) do slots.store(coefficients, node, "block", lowering:value(node)) end
    end)
end

--- Returns the name of the codelet.
---@param unit Unit
---@param scheme Scheme
---@param variant Variant
---@param coefficients Slots
---@param stats Slots
---@param stores_fields boolean
---@return string
return function(unit, scheme, variant, coefficients, stats, stores_fields)
    local fields = stores_fields and list.keys(variant.program.field) or {}
    local roots = list.map(fields, function(name) return variant.program.field[name] end)
    table.move(coefficients.nodes, 1, #coefficients.nodes, #roots + 1, roots)
    local field_types = list.map(list.keys(variant.format.field), function(name)
        return name .. " " .. variant.format.field[name].type
    end)
    return unit:codelet {
        shape = "ql_derivation",
        name = stores_fields and "derive" or "coefficients",
        key = ("%d %s %s %s %s"):format(#fields, table.concat(field_types, " "), coefficients.array,
            table.concat(list.map(coefficients.nodes, function(node) return coefficients.slot[node] end), " "),
            lower.signature(scheme, roots, stats.slot)),
        about = stores_fields and "The recipe's formulas on blocks." or "What the next step needs of each block.",
        write = function() write(scheme, variant, coefficients, stats, fields) end,
    }
end
