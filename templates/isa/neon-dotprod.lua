-- NEON with the dot product extension: Cortex-A55, Cortex-A75, Neoverse N1, Apple M1 and later.
local arm = require "isa.support.arm"

local isa = {
    parent = "neon",
    integer_tokens = { 1, 2, 4, 8 },
    features = { clang = "dotprod", gcc = "arch=armv8.2-a+dotprod" },
}

function isa.add_byte_products(sum, weights, activations)
    local origin = activations.origin
    return arm.accumulate(("sdot %%0.4s, %%1.16b, %%2.4b[%d]"):format(origin.lane), sum, weights, origin.vector)
end

return isa
