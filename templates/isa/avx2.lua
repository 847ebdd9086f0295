-- x86-64 with AVX2, FMA and F16C.
local list = require "dsl.list"
local simd = require "dsl.simd"
local types = require "dsl.types"
local value = require "dsl.value"
local x86 = require "isa.support.x86"

local call, suffix = x86.call, x86.suffix

local isa = {
    parent = "portable",
    bytes = 32,
    integer_tokens = { 1, 2, 4 },
    float_tokens = { 4, 6 },
    -- Pairs of products saturate at 16 bits, which weights of 7 bits never reach.
    byte_dot = { lane_bits = 16, lowest = 0, highest = 127 },
    converts_f16 = true,
    family = "x86_64",
    condition = "defined(__x86_64__)",
    header = "immintrin.h",
    features = "avx2,fma,f16c",
}

local function is_register(v)
    return v.type.bytes >= 16 and v.type.bytes <= simd.bytes
end

function isa.select(mask, a, b)
    if not is_register(a) then return nil end
    if a.type.float then return call(a.type, "blendv_" .. suffix(a.type), b, a, mask:as(a.type.kind)) end
    return call(a.type, "blendv_epi8", b, a, mask)
end

for _, name in ipairs { "min", "max" } do
    isa[name] = function(a, b)
        if not is_register(a) or a.type.bits == 64 and not a.type.float then return nil end
        return call(a.type, name .. "_" .. suffix(a.type), b, a)
    end
end

function isa.any(mask)
    return mask.type.bits < 32 and call(nil, "movemask_epi8", mask) or call(nil, "movemask_ps", mask:as("f32"))
end

function isa.sqrt(v)
    return call(v.type, "sqrt_" .. suffix(v.type), v)
end

function isa.round(v, mode)
    return x86.rounding[mode] and call(v.type, "round_" .. suffix(v.type), v, x86.rounding[mode])
end

-- A float that is out of range converts to the lowest integer.
function isa.to_int(v, mode)
    -- Setting the last bit moves a tie outwards, and takes no other number across one.
    if mode == "away" then v, mode = (v:as("u32") | 1):as("f32"), "even" end
    local name = ({ even = "cvtps_epi32", trunc = "cvttps_epi32" })[mode]
    return name and call(types.recut(v.type, "i32"), name, v)
end

function isa.from_f16(halves)
    if halves.type.lanes ~= simd.lanes then return nil end
    -- Where clang 14 can see that a float came from an f16, it compares it a lane at a time.
    return call(simd.register("f32"), "cvtph_ps", halves):unfused("widened")
end

function isa.to_f16(v)
    if v.type.lanes ~= simd.lanes then return nil end
    return call(simd.beside_floats("u16"), "cvtps_ph", v, "_MM_FROUND_TO_NEAREST_INT")
end

function isa.widen(v, kind)
    local type = types.vector(kind, v.type.lanes)
    if type.bytes ~= simd.bytes or type.bits == v.type.bits then return nil end
    return call(type, ("cvt%s_epi%d"):format(suffix(v.type), type.bits), x86.at_least_16_bytes(v))
end

--- Saturates, and works within each 16 bytes of a register.
local function pack(a, b, type)
    return call(type, (type.signed and "packs_epi%d" or "packus_epi%d"):format(a.type.bits), a, b):let("packed")
end

--- Clamps what the packs gave, and puts it back in order.
local function finish_packing(packed, floor, ceiling)
    return simd.unscramble(simd.clamp(packed, floor, ceiling), 32 // packed.type.bits)
end

--- Puts in order what the packs made of two or four registers. Only x86 has this primitive.
function isa.unscramble(packed, sources)
    local type = packed.type
    if sources == 2 then return call(type, "permute4x64_epi64", packed, "0xD8") end
    return call(type, "permutevar8x32_epi32", packed, value.lanes(types.vector("i32", 8), { 0, 4, 1, 5, 2, 6, 3, 7 }))
end

function isa.narrow(values, kind, floor)
    if values[1].type.bytes ~= simd.bytes then return nil end
    local type = types.recut(values[1].type, kind)
    return finish_packing(list.fold(values, function(a, b)
        return pack(a, b, a.type.bits == 2 * type.bits and type or types.recut(a.type, "i16"))
    end), floor)
end

-- NaN and whatever is out of range end as the lowest word, so one test finds them all.
function isa.narrow_ordinary(floats, mode, kind, lo, hi)
    if floats[1].type.bytes ~= simd.bytes then return nil end
    local ints, words = list.map(floats, function(v) return simd.to_int(v, mode):let("whole") end), simd.register("i16")
    local first, second = pack(ints[1], ints[2], words), pack(ints[3], ints[4], words)
    local unusual = simd.any(simd.min(first, second):eq(-32768))
    return finish_packing(pack(first, second, types.recut(words, kind)), lo, hi), unusual
end

function isa.raise_byte(words, byte)
    if not is_register(words) then return nil end
    return call(words.type, "maddubs_epi16", value.splat(words.type, 128 << 8 * byte), words)
end

function isa.merge_pairs(v, width)
    if not is_register(v) or v.type.bits > 16 or width > (v.type.bits == 8 and 7 or 14) then return nil end
    local type = types.recut(v.type, "u" .. 2 * v.type.bits)
    local weights = value.splat(type, 1 | 1 << width + v.type.bits)
    return call(type, v.type.bits == 8 and "maddubs_epi16" or "madd_epi16", weights, v)
end

function isa.collect_bits(bytes, bit)
    if is_register(bytes) then return "(uint32_t)" .. call(nil, "movemask_epi8", bytes:as("u16") << 7 - bit) end
end

function isa.multiply_add(a, b, c)
    return call(a.type, "fmadd_ps", a, b, c)
end

function isa.add_word_products(sum, weights, activations)
    return call(sum.type, "add_epi32", sum, call(sum.type, "madd_epi16", weights, activations))
end

function isa.add_byte_products(sum, weights, activations)
    return call(sum.type, "add_epi16", sum, call(sum.type, "maddubs_epi16", weights, activations))
end

function isa.add_neighbours(sum)
    return call(types.recut(sum.type, "i32"), "madd_epi16", sum, value.splat(sum.type, 1))
end

-- Sixteen entries at a time; each higher bit of the index then chooses between two results.
function isa.look_up_bytes(entries, indexes)
    indexes = indexes:let("index")
    local bit = 4
    local found = list.of((#entries + 15) // 16, function(i)
        local sixteen = list.of(indexes.type.lanes, function(lane) return entries[16 * i + lane % 16 + 1] or 0 end)
        return call(indexes.type, "shuffle_epi8", value.lanes(indexes.type, sixteen), indexes)
    end)
    while #found > 1 do
        local level, mask = found, (indexes:as("u16") << 7 - bit):as("u8"):let("upper")
        found = list.of(#level // 2, function(i) return simd.select(mask, level[2 * i + 2], level[2 * i + 1]) end)
        bit = bit + 1
    end
    return found[1]
end

function isa.pick_bytes(bytes, indexes)
    if not is_register(bytes) then return nil end
    local control = value.lanes(types.recut(bytes.type, "i8"), list.map(indexes, function(i) return i or -1 end))
    return call(bytes.type, "shuffle_epi8", bytes, control)
end

function isa.pick_lanes(floats, indexes)
    return call(floats.type, "permutevar8x32_ps", floats, indexes)
end

function isa.look_up(array, size, index, kind)
    if size == 1 or index.type.lanes ~= 8 then return nil end
    local type = types.vector("f32", 8)
    local function among_eight(first)
        return call(type, "permutevar8x32_ps", value.load(type, ("%s + %d"):format(array, first)), index)
    end
    index = index:let("index")
    if size <= 4 then -- within each half of a register, which is faster
        local four = value.load(types.vector("f32", 4), array)
        local twice = value.shuffle(four, four, 8, function(lane) return lane % 4 end)
        return call(type, "permutevar_ps", twice, index):as(kind)
    end
    if size <= 8 then return among_eight(0):as(kind) end
    if size == 16 then
        return call(type, "blendv_ps", among_eight(0), among_eight(8), (index:as("u32") << 28):as("f32")):as(kind)
    end
    return call(type, "i32gather_ps", ("(const float *)(%s)"):format(array), index, 4):as(kind)
end

return isa
