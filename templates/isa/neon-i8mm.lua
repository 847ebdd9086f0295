-- NEON with dot products and the int8 matrix extension: Cortex-A510, Neoverse V1, Apple M2 and later.
local arm = require "isa.support.arm"

local isa = {
    parent = "neon-dotprod",
    stacked_bytes = "squares",
    features = { clang = "dotprod,i8mm", gcc = "arch=armv8.2-a+dotprod+i8mm" },
}

function isa.add_byte_matrices(sum, weights, activations)
    return arm.accumulate("smmla %0.4s, %1.16b, %2.16b", sum, activations, weights)
end

return isa
