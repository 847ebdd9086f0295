-- The generator's entry point: a request in, C files out.
--
--   dsl/      typed vector values that print as C
--   isa/      the primitives that each instruction set does better than portable C
--   formula/  a scheme's formulas, lowered to vectors
--   layout/   where bits live
--   ops/      the codelets
--   emit/     files
local Unit = require "emit.unit"
local initializer = require "emit.initializer"
local plan = require "ops.plan"
local simd = require "dsl.simd"

local main = {}

---@class Kernel
---@field scheme Scheme
---@field variant Variant
---@field number integer
---@field op_mask integer
---@field codelets string the name of its ql_codelets

--- qloom_op, by name.
local op_number = {
    calibrate = 0, quantize = 1, dequantize = 2, pack = 3, unpack = 4, ["fake-quant"] = 5, ["fake-quant-grad"] = 6,
    repack = 7, prepare = 8, matmul = 9,
}

local writers = { library = "emit.library", pack = "emit.library", standalone = "emit.standalone" }

--- The f32 variant multiplies for every float type.
local function serves(variant, op, mode)
    if variant.decode_only then return op == "dequantize" and mode ~= "standalone" end
    return op_number[op] < op_number.repack or variant.type == "f32"
end

local function ops_of(request, variant)
    local ops, mask = {}, 0
    for _, op in ipairs(request.ops) do
        if serves(variant, op, request.mode) then
            ops[op], mask = true, mask | 1 << op_number[op]
        end
    end
    return ops, mask
end

---@param request table
---@return {name: string, text: string}[]
function main.generate(request)
    simd.choose(request.isa)
    local unit, kernels = Unit.new(), {}
    for _, scheme in ipairs(request.schemes) do
        for _, variant in ipairs(scheme.variants) do
            local ops, mask = ops_of(request, variant)
            if mask ~= 0 then
                local codelets = unit:constant("codelets", "ql_codelets %s", initializer(plan(unit, scheme, variant, ops)))
                kernels[#kernels + 1] =
                    { scheme = scheme, variant = variant, number = #kernels, op_mask = mask, codelets = codelets }
            end
        end
    end
    return require(writers[request.mode])(request, unit, kernels)
end

return main
