-- AVX-512 F, BW, VL, DQ and VNNI. What differs from AVX2 only in width is inherited.
local code = require "dsl.code"
local list = require "dsl.list"
local types = require "dsl.types"
local value = require "dsl.value"
local x86 = require "isa.support.x86"

local call, suffix = x86.call, x86.suffix

local isa = {
    parent = "avx2",
    bytes = 64,
    integer_tokens = { 1, 2, 4, 6, 8 },
    expanded_tokens = { 2, 4, 6 }, -- the totals of six stay in registers
    float_tokens = { 4, 8 },
    sum_registers = 26,
    -- On a Zen 4, prefetches into the L1 cache are worse than none.
    prefetch_level = 2,
    fetching = { streams = 2, ahead = 1024, ahead_of_narrow = 4096, ahead_alone = 8192 },
    may_read_one_stream = true,
    byte_dot = { lane_bits = 32, lowest = 0, highest = 255 },
    -- The driver asks the CPU before it calls these, and compilers use BF16 only where they are told to.
    stacked_bf16 = "pairs",
    features = "avx2,fma,f16c,avx512f,avx512bw,avx512vl,avx512dq,avx512vnni,avx512bf16",
}

local function is_whole(v)
    return v.type.bytes == isa.bytes
end

--- C for a mask register of the lanes' top bits. Compilers take it straight from a comparison.
local function top_bits(v, bits)
    return call(nil, ("movepi%d_mask"):format(bits), v:as("i" .. bits))
end

function isa.select(mask, a, b)
    if not is_whole(a) then return nil end
    local lane = a.type.float and suffix(a.type) or "epi" .. a.type.bits
    return call(a.type, "mask_blend_" .. lane, top_bits(mask, a.type.bits), b, a)
end

function isa.any(mask)
    return top_bits(mask, mask.type.bits)
end

function isa.round(v, mode)
    local rounding = x86.rounding[mode]
    if is_whole(v) and rounding then return call(v.type, "roundscale_" .. suffix(v.type), v, rounding) end
end

function isa.collect_bits(bytes, bit)
    if is_whole(bytes) then return top_bits(bytes:as("u16") << 7 - bit, 8) end
end

function isa.add_word_products(sum, weights, activations)
    return call(sum.type, "dpwssd_epi32", sum, weights, activations)
end

function isa.add_byte_products(sum, weights, activations)
    return call(sum.type, "dpbusd_epi32", sum, weights, activations)
end

function isa.add_bf16_products(sum, weights, activations)
    return call(sum.type, "dpbf16_ps", sum, ("(__m512bh)%s"):format(weights), ("(__m512bh)%s"):format(activations))
end

function isa.unscramble(packed, sources)
    local type = types.recut(packed.type, "i" .. 128 // sources)
    local order = list.of(type.lanes, function(lane) return lane % 4 * sources + lane // 4 end)
    return call(packed.type, "permutexvar_epi" .. type.bits, value.lanes(type, order), packed)
end

function isa.pick_lanes(floats, indexes)
    return call(floats.type, "permutexvar_ps", indexes, floats)
end

function isa.look_up(array, size, index, kind)
    if size == 1 or not is_whole(index) then return nil end
    local type = types.recut(index.type, "f32")
    local function sixteen(first) return value.load(type, code.plus(array, first)) end
    if size <= 16 then return call(type, "permutexvar_ps", index, sixteen(0)):as(kind) end
    if size == 32 then return call(type, "permutex2var_ps", sixteen(0), index, sixteen(16)):as(kind) end
    return call(type, "i32gather_ps", index, array, 4):as(kind)
end

-- Each pair of the array's registers serves several of indexes, whose higher bits choose among the results.
function isa.look_up_words(array, size, words, count)
    if size > 1024 then return nil end -- one at a time is faster then
    local type, together = types.vector("u16", 32), size > 512 and 2 or 4 -- more would spill masks
    code.define("const uint16_t *const", "table", array)
    code.loop("i", count, together * type.lanes, function()
        local function address(j) return code.plus(words .. " + i", j * type.lanes) end
        local indexes = list.of(together, function(j) return value.load(type, address(j)):let("index") end)
        local function find(first, length)
            if length == 2 * type.lanes then
                local low = value.load(type, code.plus("table", first)):unfused("entries")
                local high = value.load(type, code.plus("table", first + type.lanes)):unfused("entries")
                return list.map(indexes, function(at)
                    return call(type, "permutex2var_epi16", low, at, high):let("found")
                end)
            end
            local low, high = find(first, length // 2), find(first + length // 2, length // 2)
            return list.map(indexes, function(at, j)
                local is_high = call(nil, "test_epi16_mask", at, value.splat(type, length // 2))
                return call(type, "mask_blend_epi16", is_high, low[j], high[j]):unfused("found")
            end)
        end
        for j, found in ipairs(find(0, size)) do found:store(address(j - 1)) end
    end)
    return true
end

return isa
