-- The generator's entry point: a request in, C files out.
--
--   dsl/      typed vector values that print as C
--   isa/      the primitives that each instruction set does better than portable C
--   formula/  a scheme's formulas, lowered to vectors
--   layout/   where bits live
--   ops/      the codelets
--   matmul/   those of products
--   emit/     files
--
-- The module "driver" comes from generator/request.c, as the request does.
local Unit = require "emit.unit"
local driver = require "driver"
local floats = require "matmul.floats"
local list = require "dsl.list"
local plan_codelets = require "ops.plan"
local plan_panels = require "matmul.plan"
local simd = require "dsl.simd"

local main = {}

---@class Kernel
---@field scheme Scheme
---@field variant Variant
---@field number integer
---@field op_mask integer
---@field codelets string the address of its ql_codelets

local product_ops = { repack = true, prepare = true, matmul = true }

--- The set of operations to generate for a variant. A product's three come together, in f32.
local function ops_of(request, variant)
    local ops = {}
    for _, op in ipairs(request.ops) do
        if product_ops[op] then
            if variant.type == "f32" and variant.format.blocking ~= "map" then
                ops.repack, ops.prepare, ops.matmul, ops.unpack = true, true, true, true
            end
        elseif not variant.decode_only or op == "dequantize" and request.mode ~= "standalone" then
            ops[op] = true
        end
    end
    return ops
end

local function plan_kernel(request, unit, scheme, variant, ops, parse)
    local plan = plan_codelets(unit, scheme, variant, ops)
    if ops.matmul then
        local panels = plan_panels(unit, scheme, variant, parse, request.mode == "standalone")
        plan.panels = unit:struct("panels", "ql_panels", panels)
    end
    if ops.dequantize and variant.type == "f32" then plan.add_weighted_rows = floats.weighted_rows(unit) end
    plan.tuning = variant.tuning
    local mask = 0
    for _, op in ipairs(list.keys(ops)) do mask = mask | 1 << driver.op_number[op] end
    return {
        scheme = scheme, variant = variant, op_mask = mask, codelets = unit:struct("codelets", "ql_codelets", plan),
    }
end

--- Makes `isa` the target, and plans every kernel of the request for it.
local function plan_isa(request, isa)
    simd.choose(isa, request.stands_in)
    local unit, kernels, parsed = Unit.new(), {}, {}
    local function parse(text)
        parsed[text] = parsed[text] or request.parse(text)
        return parsed[text]
    end
    local function add(kernel)
        kernel.number = #kernels + 1
        kernels[kernel.number] = kernel
    end
    for _, scheme in ipairs(request.schemes) do
        for _, variant in ipairs(scheme.variants) do
            local ops = ops_of(request, variant)
            variant.tuning = request.is_tuned[isa] and scheme.tunings[variant.type] or nil
            if next(ops) then add(plan_kernel(request, unit, scheme, variant, ops, parse)) end
        end
    end
    return unit, kernels
end

---@param request table
---@return {name: string, text: string}[]
function main.generate(request)
    if request.mode == "standalone" then return require "emit.standalone"(request, plan_isa) end
    return require "emit.library"(request, plan_isa(request, request.isa))
end

return main
