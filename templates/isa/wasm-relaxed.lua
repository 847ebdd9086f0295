-- WebAssembly with relaxed SIMD. Each of its instructions gets only operands on which all engines
-- must agree, except the FMA, which serves products alone.
local simd = require "dsl.simd"
local value = require "dsl.value"
local wasm = require "isa.support.wasm"

local call = wasm.call

local isa = {
    parent = "wasm-simd128",
    -- x86 reads the weights as unsigned, and Arm as signed.
    byte_dot = { lane_bits = 32, lowest = 0, highest = 127 },
    fma_varies = true,
    condition = "defined(__wasm_relaxed_simd__)",
    flags = "-msimd128 -mrelaxed-simd",
}

function isa.select(mask, a, b)
    if a.type.bytes == 16 then return call(a.type, "i8x16_relaxed_laneselect", a, b, mask) end
end

function isa.to_int(v, mode)
    if mode ~= "trunc" then return nil end
    return call(simd.register("i32"), "%s_relaxed_trunc_f32x4", simd.max(v, value.splat(v.type, -2.0 ^ 30)))
end

function isa.multiply_add(a, b, c)
    return call(a.type, "%s_relaxed_madd", a, b, c)
end

function isa.add_byte_products(sum, weights, activations)
    return call(sum.type, "%s_relaxed_dot_i8x16_i7x16_add", activations, weights, sum)
end

function isa.look_up_bytes(entries, indexes)
    if #entries > 16 or indexes.type.bytes ~= 16 then return nil end
    return call(indexes.type, "i8x16_relaxed_swizzle", wasm.sixteen(indexes.type, entries, 0), indexes)
end

return isa
