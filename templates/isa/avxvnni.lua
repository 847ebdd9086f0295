-- AVX2 with the dot products of AVX-VNNI.
local x86 = require "isa.support.x86"

local isa = {
    parent = "avx2",
    byte_dot = { lane_bits = 32, lowest = 0, highest = 255 },
    features = "avx2,fma,f16c,avxvnni",
}

function isa.add_word_products(sum, weights, activations)
    return x86.call(sum.type, "dpwssd_avx_epi32", sum, weights, activations)
end

function isa.add_byte_products(sum, weights, activations)
    return x86.call(sum.type, "dpbusd_avx_epi32", sum, weights, activations)
end

return isa
