-- Floats of 16 bits and fewer, in arithmetic that meets no subnormal f32.
local list = require "dsl.list"
local simd = require "dsl.simd"
local value = require "dsl.value"

local minifloat = {}

---@class Minifloat
---@field mantissa integer bits
---@field sign integer the sign's bit
---@field bias integer
---@field largest number
---@field nan? integer the code of NaN
---@field special? integer the first magnitude that is not finite
---@field f16_factor? number from an f16 of the same bits to the level, if the codes convert so
---@field wide? WideFloat for 16 bits, which overflow instead of saturating

---@class WideFloat
---@field encode fun(v: Value): Value
---@field decode fun(codes: Value): Value
---@field encode_numbers fun(a: Value, b: Value): Value[] two registers without NaN, to u16 lanes

local function carried_to_bf16(v)
    local bits = v:as("u32")
    return bits + 0x7FFF + (bits >> 16 & 1)
end

--- An f32's bits, with the nearest bf16 in their upper half.
---@param v Value
---@return Value
function minifloat.rounded_to_bf16(v)
    v = v:let("full")
    local carried = carried_to_bf16(v)
    return simd.select(v:eq(v), carried, value.splat(carried.type, 0x7FC00000))
end

local f16 = {
    encode = function(v) return simd.widen(simd.to_f16(simd.select(v:eq(v), v, value.splat(v.type, 0 / 0))), "i32") end,
    decode = function(codes) return simd.from_f16(codes:convert("u16")) end,
    encode_numbers = function(a, b) return { simd.to_f16(a), simd.to_f16(b) } end,
}

local bf16 = {
    encode = function(v) return (minifloat.rounded_to_bf16(v) >> 16):as("i32") end,
    decode = function(codes) return (codes:as("u32") << 16):as("f32") end,
    encode_numbers = function(a, b)
        return { select(2, simd.unzip(carried_to_bf16(a):as("u16"), carried_to_bf16(b):as("u16"))) }
    end,
}

---@param exponent integer
---@param mantissa integer
---@return Minifloat
function minifloat.format(exponent, mantissa)
    local format = { mantissa = mantissa, sign = exponent + mantissa, bias = (1 << exponent - 1) - 1 }
    if format.sign == 15 then
        format.special, format.wide = (1 << exponent) - 1 << mantissa, exponent == 5 and f16 or bf16
    elseif format.sign == 7 then
        -- e5m2 gives up its top binade as IEEE does, e4m3 only its top code.
        format.special, format.nan = exponent == 5 and 0x7C or 0x7F, exponent == 5 and 0x7E or 0x7F
    end
    if format.special and exponent <= 5 then format.f16_factor = 2.0 ^ (15 - format.bias) end
    local top = (format.special or 1 << format.sign) - 1
    format.largest = (1 + (top & (1 << mantissa) - 1) / 2 ^ mantissa) * 2.0 ^ ((top >> mantissa) - format.bias)
    return format
end

minifloat.e4m3 = minifloat.format(4, 3)

--- The level of each code, for a format whose codes are all finite.
---@param format Minifloat
---@return number[]
function minifloat.levels(format)
    local one = 1 << format.mantissa
    return list.of(2 << format.sign, function(code)
        local exponent, fraction = code % (1 << format.sign) // one, code % one
        local size = (exponent > 0 and one + fraction or fraction) / one * 2.0 ^ (math.max(exponent, 1) - format.bias)
        return code >> format.sign == 1 and -size or size
    end)
end

--- Adding `magic` to `size` rounds it to the format, and leaves its significand in the low bits.
local function align(format, v)
    local size = simd.min(simd.abs(v), value.splat(v.type, format.largest)):let("size")
    local binade = simd.max((size:as("u32") & 0x7F800000):as("f32"), value.splat(v.type, 2.0 ^ (1 - format.bias)))
    local magic = (binade:as("u32") + (23 - format.mantissa << 23)):let("magic")
    return (size + magic:as("f32")):let("aligned"), magic
end

--- The nearest code, as i32.
---@param format Minifloat
---@param v Value
---@return Value
function minifloat.encode(format, v)
    v = v:let("v")
    if format.wide then return format.wide.encode(v) end
    local aligned, magic = align(format, v)
    local shift = 23 - format.mantissa
    local magnitude = aligned:as("u32") - magic + (magic >> shift) - (128 - format.bias + shift << format.mantissa)
    local signed = magnitude | v:as("u32") >> 31 - format.sign & 1 << format.sign
    return simd.select(v:eq(v), signed, value.splat(signed.type, format.nan or 0)):as("i32")
end

--- The level of the nearest code.
---@param format Minifloat
---@param v Value
---@return Value
function minifloat.round(format, v)
    v = v:let("v")
    if format.wide then return format.wide.decode(format.wide.encode(v)) end
    local aligned, magic = align(format, v)
    local level = simd.add_sign(simd.abs(aligned - magic:as("f32")), v)
    return format.nan and level or (level:as("i32") & v:eq(v)):as("f32")
end

---@param format Minifloat
---@param codes Value
---@return Value
function minifloat.decode(format, codes)
    if format.wide then return format.wide.decode(codes) end
    codes = codes:as("u32"):let("code")
    local magnitude = (codes & (1 << format.sign) - 1):let("magnitude")
    -- Read as normal, a subnormal is half the least normal plus half its own value.
    local as_normal = ((magnitude << 23 - format.mantissa) + (127 - format.bias << 23)):as("f32"):let("as_normal")
    local level = simd.min(as_normal, as_normal + as_normal - 2.0 ^ (1 - format.bias)):as("u32")
    if format.special then level = level | magnitude:as("i32"):gt(format.special - 1):as("u32") & 0x7F800000 end
    return (level | codes >> format.sign << 31):as("f32")
end

--- For a format of 8 bits: the codes in byte 0 or 1 of u16 lanes, as f16.
---@param format Minifloat
---@param words Value
---@param byte integer
---@return Value
function minifloat.as_f16(format, words, byte)
    if format.bias == 15 then return byte == 0 and words << 8 or words & 0xFF00 end
    -- The exponent's top bit has a copy of the sign. That cancels, and only NaN's magnitude carries into it.
    local half = simd.raise_byte(words, byte):let("half")
    return half ~ half + 0x80 & 0x4000
end

return minifloat
