-- AArch64 with Advanced SIMD, as every such CPU has.
local arm = require "isa.support.arm"
local code = require "dsl.code"
local list = require "dsl.list"
local simd = require "dsl.simd"
local types = require "dsl.types"
local value = require "dsl.value"

local call = arm.call

local isa = {
    parent = "portable",
    integer_tokens = { 1, 2, 4 },
    float_tokens = { 4, 8 },
    byte_dot = { lane_bits = 32, lowest = -128, highest = 127 },
    shifts_bytes = true,
    converts_f16 = true,
    family = "aarch64",
    condition = "defined(__aarch64__)",
    header = "arm_neon.h",
}

local MOST_TABLE_BYTES = 64
local rounding = { even = "n", away = "a", trunc = "", floor = "m", ceil = "p" }

local function is_register(v)
    return v.type.bytes == 16
end

function isa.select(mask, a, b)
    if not is_register(a) then return nil end
    return call(a.type, "vbslq_" .. arm.suffix(a.type), mask:as("u" .. a.type.bits), a, b)
end

-- Not for floats: fmin and fminnm both have their own ideas of NaN and of -0.
for _, name in ipairs { "min", "max" } do
    isa[name] = function(a, b)
        if not is_register(a) or a.type.float or a.type.bits == 64 then return nil end
        return call(a.type, "v" .. name .. "q_%s", a, b)
    end
end

function isa.any(mask)
    return call(nil, "vmaxvq_%s", mask:as("u32"))
end

function isa.sqrt(v)
    return call(v.type, "vsqrtq_%s", v)
end

function isa.round(v, mode)
    return call(v.type, "vrnd" .. rounding[mode] .. "q_%s", v)
end

function isa.to_int(v, mode)
    return call(types.recut(v.type, "i32"), "vcvt" .. rounding[mode] .. "q_s32_%s", v)
end

function isa.from_f16(halves)
    return call(types.vector("f32", 4), "vcvt_f32_f16", call(nil, "vreinterpret_f16_%s", halves))
end

function isa.to_f16(v)
    return call(types.vector("u16", 4), "vreinterpret_u16_f16", call(nil, "vcvt_f16_%s", v))
end

function isa.merge_pairs(v, width)
    if not is_register(v) then return nil end
    local pairs = v:as("u" .. 2 * v.type.bits):let("pairs")
    return call(pairs.type, "vsliq_n_%s", pairs, pairs >> v.type.bits, width)
end

function isa.multiply_add(a, b, c)
    return call(a.type, "vfmaq_%s", c, a, b)
end

-- Products can take an operand from a lane, so each remembers where it came from.
function isa.broadcast_words(address)
    local words = value.load(simd.register("i32"), address):let("words")
    return list.of(words.type.lanes, function(lane)
        local x = value.splat(words.type, words:lane(lane)):let("x")
        x.origin = { vector = words, lane = lane }
        return x
    end)
end

function isa.add_word_products(sum, weights, activations)
    local words, origin = weights:as("i16"), activations.origin
    weights.by_column = weights.by_column
        or value.shuffle(words, words, 8, function(i) return i % 4 * 2 + i // 4 end):let("w")
    for column, multiply in ipairs { "smlal %0.4s, %1.4h", "smlal2 %0.4s, %1.8h" } do
        local instruction = ("%s, %%2.h[%d]"):format(multiply, 2 * origin.lane + column - 1)
        sum = arm.accumulate(instruction, sum, weights.by_column, origin.vector, arm.LOWER_REGISTERS)
    end
    return sum
end

-- No activation is -128, so a pair of products fits 16 bits.
function isa.add_byte_products(sum, weights, activations)
    local words = simd.register("i16")
    weights, activations = weights:as("i8"), activations:as("i8")
    local low = call(words, "vmull_s8", call(nil, "vget_low_%s", weights), call(nil, "vget_low_%s", activations))
    local high = call(words, "vmull_high_%s", weights, activations)
    return call(sum.type, "vpadalq_s16", sum, call(words, "vpaddq_%s", low, high):let("pairs"))
end

function isa.look_up_bytes(entries, indexes)
    if #entries > MOST_TABLE_BYTES or not is_register(indexes) then return nil end
    return arm.table_look_up(list.of((#entries + 15) // 16, function(i)
        return value.lanes(indexes.type, list.of(16, function(lane) return entries[16 * i + lane + 1] or 0 end))
    end), indexes)
end

function isa.pick_bytes(bytes, indexes)
    if not is_register(bytes) then return nil end
    local control = value.lanes(types.vector("u8", 16), list.map(indexes, function(i) return i or 0xFF end))
    return arm.table_look_up({ bytes }, control):as(bytes.type.kind)
end

function isa.look_up(array, size, index, kind)
    if size == 1 or 4 * size > MOST_TABLE_BYTES or not is_register(index) then return nil end
    local registers = list.of((size + 3) // 4, function(i)
        return value.load(types.vector("u8", 16), code.plus(array, 4 * i))
    end)
    return arm.table_look_up(registers, index:as("u32") * 0x04040404 + 0x03020100):as(kind)
end

return isa
