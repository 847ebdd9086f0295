-- WebAssembly with 128-bit SIMD, as every browser has. It has no products of bytes, and no FMA.
local code = require "dsl.code"
local list = require "dsl.list"
local simd = require "dsl.simd"
local types = require "dsl.types"
local value = require "dsl.value"
local wasm = require "isa.support.wasm"

local call = wasm.call

local isa = {
    parent = "portable",
    -- An engine on x86 has 14 registers to give.
    integer_tokens = { 1, 2, 4 },
    family = "wasm32",
    condition = "defined(__wasm_simd128__)",
    header = "wasm_simd128.h",
    flags = "-msimd128",
}

isa.definitions = [[
#if __clang_major__ >= 19 && 100 * __clang_major__ + __clang_minor__ < 2101
/* These versions crash on a vector in an asm. They fuse nothing, but their products are slower. */
#define UNFUSED(v)
#define PIN(v)
#define PIN_BOTH(a, b)
#else
#define UNFUSED(v) __asm__("" : "+r"(v))
#define PIN(v) __asm__ volatile("" : "+r"(v))
#define PIN_BOTH(a, b) __asm__ volatile("" : "+r"(a), "+r"(b))
#endif
]]

local MOST_TABLE_BYTES = 64
local rounding = { even = "nearest", trunc = "trunc", floor = "floor", ceil = "ceil" }

local function is_register(v)
    return v.type.bytes == 16
end

-- Choices ----------------------------------------------------------------------------------------

function isa.select(mask, a, b)
    if is_register(a) then return call(a.type, "v128_bitselect", a, b, mask) end
end

-- For floats, the "pseudo" forms are the ones that are a comparison and a choice.
for _, name in ipairs { "min", "max" } do
    isa[name] = function(a, b)
        if not is_register(a) or a.type.bits == 64 and not a.type.float then return nil end
        return call(a.type, (a.type.float and "%s_p" or "%s_") .. name, a, b)
    end
end

function isa.any(mask)
    if is_register(mask) then return call(nil, "v128_any_true", mask) end
end

-- Floats -----------------------------------------------------------------------------------------

function isa.sqrt(v)
    return call(v.type, "%s_sqrt", v)
end

function isa.round(v, mode)
    return rounding[mode] and call(v.type, "%s_" .. rounding[mode], v)
end

function isa.to_int(v, mode)
    if mode == "trunc" then return call(simd.register("i32"), "%s_trunc_sat_f32x4", v) end
end

-- Integers ---------------------------------------------------------------------------------------

function isa.widen(v, kind)
    local bits = types.bits(kind)
    if bits * v.type.lanes ~= 128 or bits == v.type.bits then return nil end
    local word = v:as("u" .. 8 * v.type.bytes)
    local wide = value.new(simd.register(word.type.kind), ("((%s){%s})")
        :format(simd.register(word.type.kind).name, word:lane(0)), true):as(v.type.kind)
    while wide.type.bits < bits do
        local twice = simd.register(v.type.kind:sub(1, 1) .. 2 * wide.type.bits)
        wide = call(twice, "%s_extend_low_" .. wide.type.name, wide)
    end
    return wide:as(kind)
end

--- Saturates.
local function pack(a, b, kind)
    return call(simd.register(kind), "%s_narrow_" .. types.recut(a.type, "i" .. a.type.bits).name, a, b):let("packed")
end

function isa.narrow(values, kind, floor)
    if not is_register(values[1]) then return nil end
    return simd.clamp(list.fold(values, function(a, b)
        return pack(a, b, a.type.bits == 2 * types.bits(kind) and kind or "i16")
    end), floor)
end

-- Saturating conversions are slow on x86. Adding 1.5 * 2^23 rounds instead, and leaves the integer in
-- the low bits. NaN and whatever is out of range then end as the lowest or the highest word.
function isa.narrow_ordinary(floats, mode, kind, lo, hi)
    if mode ~= "even" and mode ~= "away" then return nil end
    local ints = list.map(floats, function(v)
        -- Setting the last bit moves a tie outwards, and takes no other number across one.
        if mode == "away" then v = (v:as("u32") | 1):as("f32") end
        return ((v + 1.5 * 2.0 ^ 23):as("u32") - 0x4B400000):let("whole")
    end)
    local first, second = pack(ints[1], ints[2], "i16"), pack(ints[3], ints[4], "i16")
    local unusual = simd.any(simd.min(first, second):eq(-32768) | simd.max(first, second):eq(32767))
    return simd.clamp(pack(first, second, kind), lo, hi), unusual
end

function isa.collect_bits(bytes, bit)
    if is_register(bytes) then return call(nil, "i8x16_bitmask", bytes:as("u16") << 7 - bit) end
end

-- Products ---------------------------------------------------------------------------------------

function isa.add_word_products(sum, weights, activations)
    return call(sum.type, "%s_add", sum, call(sum.type, "%s_dot_i16x8", weights, activations))
end

-- Moving lanes -----------------------------------------------------------------------------------

--- An index beyond a register's bytes gives 0, so what each register gives is merged.
local function swizzle(registers, indexes)
    indexes = indexes:as("u8"):let("index")
    return list.fold(list.map(registers, function(entries, position)
        return call(indexes.type, "i8x16_swizzle", entries, position == 1 and indexes or indexes - 16 * (position - 1))
    end), function(a, b) return a | b end)
end

function isa.look_up_bytes(entries, indexes)
    if #entries > MOST_TABLE_BYTES or not is_register(indexes) then return nil end
    local registers = list.of((#entries + 15) // 16, function(i) return wasm.sixteen(indexes.type, entries, 16 * i) end)
    return swizzle(registers, indexes)
end

function isa.pick_bytes(bytes, indexes)
    if not is_register(bytes) then return nil end
    local control = value.lanes(simd.register("u8"), list.map(indexes, function(i) return i or 0xFF end))
    return swizzle({ bytes }, control):as(bytes.type.kind)
end

-- Beyond two registers, four loads are quicker.
function isa.look_up(array, size, index, kind)
    if size == 1 or size > 8 or not is_register(index) then return nil end
    local registers = list.of((size + 3) // 4, function(i)
        return value.load(simd.register("u8"), code.plus(array, 4 * i))
    end)
    return swizzle(registers, index:as("u32") * 0x04040404 + 0x03020100):as(kind)
end

return isa
