-- SVE at exactly 256 bits, with the int8 matrix extension: Neoverse V1. At 128 bits it has nothing
-- that NEON lacks. Shorter vectors are still NEON's.
local arm = require "isa.support.arm"
local code = require "dsl.code"
local list = require "dsl.list"
local simd = require "dsl.simd"
local types = require "dsl.types"
local value = require "dsl.value"

local isa = {
    parent = "neon-i8mm",
    bytes = 32,
    stacked_strip = 40960, -- the L1 cache has 64 KiB
    features = false,
    flags = "-march=armv8.2-a+dotprod+i8mm+sve -msve-vector-bits=256",
    system = "linux",
    oldest_clang = "19", -- 14 takes splats through memory, and then may crash
    condition = "defined(__ARM_FEATURE_SVE_MATMUL_INT8) && defined(__ARM_FEATURE_SVE_BITS)"
        .. " && __ARM_FEATURE_SVE_BITS == 256",
}

isa.definitions = [[
#include <arm_sve.h>

#define ALL svptrue_b8()

/* Vectors cast to these, which convert to and from the intrinsics' types without a size. */
#define SIZED(kind, lane) typedef sv##lane##_t z_##kind __attribute__((arm_sve_vector_bits(256)))
SIZED(i8, int8); SIZED(i16, int16); SIZED(i32, int32); SIZED(i64, int64); SIZED(f32, float32);
SIZED(u8, uint8); SIZED(u16, uint16); SIZED(u32, uint32); SIZED(u64, uint64); SIZED(f64, float64);

#define HOLD(how, v) do { \
    svuint32_t held_ = (z_u32)v; \
    __asm__ how("" : "+w"(held_)); \
    v = (__typeof__(v))(z_u32)held_; \
} while (0)
#define UNFUSED(v) HOLD(, v)
#define PIN(v) HOLD(volatile, v)
#define PIN_BOTH(a, b) PIN(a); PIN(b)
]]

local MOST_TABLE_REGISTERS = 4
local rounding = { even = "n", away = "a", trunc = "z", floor = "m", ceil = "p" }

local function is_whole(v)
    return v.type.bytes == isa.bytes
end

local function argument(v)
    if type(v) ~= "table" then return v end
    return (v.tight and "(z_%s)%s" or "(z_%s)(%s)"):format(v.type.kind, v.text)
end

--- An intrinsic's own result, as text. Any %s in its name is the suffix of `type`.
local function sizeless(type, name, ...)
    return ("sv%s(%s)"):format(name:format(arm.suffix(type)), table.concat(list.map({ ... }, argument), ", "))
end

local function call(type, name, ...)
    return value.new(type, ("(%s)(z_%s)%s"):format(type.name, type.kind, sizeless(type, name, ...)), true)
end

local function pointer(type, address)
    return ("(const %s *)(%s)"):format(types.scalar(type.kind), address)
end

-- Choices ----------------------------------------------------------------------------------------

for _, name in ipairs { "min", "max" } do
    isa[name] = function(a, b)
        if is_whole(a) and not a.type.float then return call(a.type, name .. "_%s_x", "ALL", a, b) end
    end
end

function isa.any(mask)
    if not is_whole(mask) then return nil end
    return ("svptest_any(ALL, %s)"):format(sizeless(mask.type, "cmpne_n_%s", "ALL", mask, 0))
end

-- Floats -----------------------------------------------------------------------------------------

function isa.sqrt(v)
    if is_whole(v) then return call(v.type, "sqrt_%s_x", "ALL", v) end
end

function isa.round(v, mode)
    if is_whole(v) then return call(v.type, "rint" .. rounding[mode] .. "_%s_x", "ALL", v) end
end

function isa.to_int(v, mode)
    if not is_whole(v) then return nil end
    return call(simd.register("i32"), "cvt_%s_f32_x", "ALL", mode == "trunc" and v or simd.round(v, mode))
end

-- These two conversions keep each f16 in the low half of its float's lane.
function isa.from_f16(halves)
    if halves.type.lanes ~= simd.lanes then return nil end
    local wide = simd.widen(halves, "u32")
    return call(simd.register("f32"), "cvt_%s_f16_x", "ALL", sizeless(wide.type, "reinterpret_f16_%s", wide))
end

function isa.to_f16(v)
    if not is_whole(v) then return nil end
    return call(simd.register("u32"), "reinterpret_%s_f16", sizeless(v.type, "cvt_f16_%s_x", "ALL", v)):convert("u16")
end

-- Integers ---------------------------------------------------------------------------------------

function isa.widen(v, kind)
    local type = types.vector(kind, v.type.lanes)
    if not v.address or type.bytes ~= isa.bytes or type.bits == v.type.bits then return nil end
    local stored = (v.type.signed and "s" or "u") .. ({ [8] = "b", [16] = "h", [32] = "w" })[v.type.bits]
    return call(type, "ld1" .. stored .. "_%s", "ALL", pointer(v.type, v.address))
end

-- With a constant mask the instruction overwrites its operand, which must then be copied first.
function isa.keep_bits(v, mask)
    if is_whole(v) then return v & value.splat(v.type, mask):unfused("mask") end
end

-- Products ---------------------------------------------------------------------------------------

function isa.multiply_add(a, b, c)
    if is_whole(a) then return call(a.type, "mla_%s_x", "ALL", c, a, b) end
end

--- The 16 bytes at an address, in both halves of a register.
local function load_twice(kind, address)
    local bytes = simd.register("u8")
    return call(bytes, "ld1rq_%s", "ALL", pointer(bytes, address)):as(kind)
end

function isa.broadcast_words(address)
    local words = load_twice("i8", address):let("words")
    return list.of(4, function(lane)
        local x = value.splat(simd.register("i32"), ("SCALAR(int32_t, %s)"):format(code.plus(address, 4 * lane)))
        x.origin = { vector = words, lane = lane }
        return x
    end)
end

-- Widening products of words come only with SVE2.
function isa.add_word_products(sum, weights, activations)
    local function even(v) return (v:as("u32") << 16):as("i32") >> 16 end
    local function odd(v) return v:as("i32") >> 16 end
    for _, part in ipairs { even, odd } do
        sum = call(sum.type, "mla_%s_x", "ALL", sum, part(weights), part(activations))
    end
    return sum
end

function isa.add_byte_products(sum, weights, activations)
    return call(sum.type, "dot_lane_%s", sum, weights:as("i8"), activations.origin.vector, activations.origin.lane)
end

function isa.add_byte_matrices(sum, weights, activations)
    return call(sum.type, "mmla_%s", sum, activations:as("i8"), weights:as("i8"))
end

-- Moving lanes -----------------------------------------------------------------------------------

local function unsigned(v)
    return v:as("u" .. v.type.bits)
end

--- An index beyond a register's lanes gives 0, so what each register gives is merged.
local function among(registers, indexes)
    indexes = unsigned(indexes):let("index")
    return list.fold(list.map(registers, function(entries, position)
        local own = position == 1 and indexes or indexes - indexes.type.lanes * (position - 1)
        return call(indexes.type, "tbl_%s", unsigned(entries), own)
    end), function(a, b) return a | b end)
end

function isa.look_up_bytes(entries, indexes)
    if #entries > MOST_TABLE_REGISTERS * isa.bytes or not is_whole(indexes) then return nil end
    return among(list.of((#entries + isa.bytes - 1) // isa.bytes, function(i)
        local own = list.of(isa.bytes, function(lane) return entries[isa.bytes * i + lane + 1] or 0 end)
        return value.lanes(indexes.type, own)
    end), indexes)
end

function isa.pick_bytes(bytes, indexes)
    if not is_whole(bytes) then return nil end
    local control = list.map(indexes, function(index, lane) return index and (lane - 1) // 16 * 16 + index or 0xFF end)
    return among({ bytes }, value.lanes(simd.register("u8"), control)):as(bytes.type.kind)
end

function isa.look_up(array, size, index, kind)
    if size == 1 or not is_whole(index) then return nil end
    local type = simd.register(kind)
    if size > 2 * type.lanes then
        return call(type, "ld1_gather_u32index_%s", "ALL", pointer(type, array), unsigned(index))
    end
    return among(list.of((size + type.lanes - 1) // type.lanes, function(i)
        return value.load(type, code.plus(array, type.lanes * i))
    end), index):as(kind)
end

--- For each instruction that permutes two registers of `count` lanes, where a lane comes from.
local PERMUTATIONS = {
    zip1 = function(lane, count) return lane // 2 + lane % 2 * count end,
    zip2 = function(lane, count) return (count + lane) // 2 + lane % 2 * count end,
    uzp1 = function(lane) return 2 * lane end,
    uzp2 = function(lane) return 2 * lane + 1 end,
    trn1 = function(lane, count) return lane & ~1 | lane % 2 * count end,
    trn2 = function(lane, count) return lane | 1 | lane % 2 * count end,
}

--- Two loads of 16 bytes side by side, or one twice.
local function load_halves(a, b, picks)
    local function follow(period) return list.all(picks, function(pick, at) return pick == (at - 1) % period end) end
    if not a.address or not b.address then return nil end
    local first, second = load_twice("u8", a.address), load_twice("u8", b.address)
    if follow(a.type.lanes) or follow(#picks) and a.address == b.address then return first:as(a.type.kind) end
    if not follow(#picks) then return nil end
    return call(first.type, "sel_%s", "svptrue_pat_b8(SV_VL16)", first, second):as(a.type.kind)
end

-- Left to themselves, compilers take most shuffles through memory a lane at a time.
function isa.shuffle(a, b, picks)
    local count = #picks
    if count * a.type.bits ~= 8 * isa.bytes then return nil end
    if 2 * a.type.lanes == count then return load_halves(a, b, picks) end
    if a.type.lanes ~= count then return nil end
    for _, name in ipairs(a == b and {} or list.keys(PERMUTATIONS)) do
        if list.all(picks, function(pick, at) return pick == PERMUTATIONS[name](at - 1, count) end) then
            return call(a.type, name .. "_%s", a, b)
        end
    end
    local indexes = list.map(picks, function(pick) return a == b and pick % count or pick end)
    return among(a == b and { a } or { a, b }, value.lanes(unsigned(a).type, indexes)):as(a.type.kind)
end

return isa
