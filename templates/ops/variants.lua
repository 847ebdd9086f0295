-- The codelets that `qloom tune` chooses between, for the knobs that the templates read.
local decode_records = require "ops.decode_records"
local encode_records = require "ops.encode_records"
local graph = require "formula.graph"
local transform = require "ops.transform"

local sweeps = {
    quantize = { name = "encode", root = "code", records = encode_records },
    dequantize = { name = "decode", root = "decode", records = decode_records },
}

--- A table entry that serves no operation, and holds only what one setting of a knob changes.
---@param unit Unit
---@param scheme Scheme
---@param variant Variant
---@param setting {op: string, member: string, value: integer}
---@return Kernel
return function(unit, scheme, variant, setting)
    local sweep, tuning = sweeps[setting.op], { [setting.member] = setting.value }
    local root, tuned = variant.program[sweep.root], setmetatable({ tuning = tuning }, { __index = variant })
    local coefficients = graph.coefficients { root }
    local plan = { tuning = tuning }
    plan[sweep.name] = transform.codelets(unit, sweep.name, scheme, tuned, root, coefficients)
    local stats = graph.statistics(graph.recipe_roots(variant.program))
    plan[sweep.name .. "_records"] = sweep.records(unit, scheme, tuned, coefficients, stats)
    return {
        scheme = { key = scheme.key, name = setting.member }, variant = variant, op_mask = 0,
        codelets = unit:struct("codelets", "ql_codelets", plan),
    }
end
