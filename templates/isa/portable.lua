-- Any CPU: every primitive in terms of the vector extensions of clang and gcc.
local code = require "dsl.code"
local list = require "dsl.list"
local simd = require "dsl.simd"
local types = require "dsl.types"
local value = require "dsl.value"

local isa = {
    bytes = 16,
    -- The numbers of tokens that products have codelets for. Each token takes two registers.
    integer_tokens = { 1 },
    expanded_tokens = nil, -- for expanded bytes, if not the same
    most_word_tokens = 4,
    float_tokens = { 4 },
    -- The registers that an integer product may fill with sums, if that is more than its chains take.
    sum_registers = 0,
    -- The cache that prefetches fill, 1 or 2; and how weights best come from memory, as in ql_fetching.
    -- `ahead_of_narrow` is for codes with planes of one or two bits, which take longer to unpack.
    prefetch_level = 1,
    fetching = { streams = 4, ahead = 1024, ahead_of_narrow = 1024, ahead_alone = 1024 },
    may_read_one_stream = false, -- some of its CPUs do instead, so codelets have a body for that
    -- Where bytes multiply: { lane_bits of the sums, the lowest and highest weight }.
    byte_dot = nil,
    -- The modules of matmul/stacks/ that multiply many tokens, where the ISA has their instructions.
    stacked_bytes = nil,
    stacked_bf16 = nil,
    stacked_strip = nil, -- the bytes of weights that squares expand at once, if not the usual
    shifts_bytes = false,
    converts_f16 = false, -- in one instruction
    fma_varies = false, -- from host to host, which keeps multiply_add out of formulas
    -- The header of the intrinsics, and the codelets' target attribute: text, or { clang, gcc }.
    header = nil,
    features = nil,
    -- The compiler's flags, where no attribute can do their work.
    flags = nil,
    oldest_clang = nil, -- that compiles it with them
    -- Meson's names for its CPUs, and for the one system that has it, if there is only one.
    -- Meson and C read these four and `parent` as text, so keep each on a line of its own.
    family = nil,
    system = nil,
    -- The preprocessor's condition under which its code compiles, and so a bundle holds it.
    condition = nil,
}

--- C that comes before the codelets. It defines at least the last three of these macros.
isa.definitions = [[
#if defined(IN_REGISTER)
#elif defined(__x86_64__)
#define IN_REGISTER "+v"
#elif defined(__aarch64__)
#define IN_REGISTER "+w"
#else
#define IN_REGISTER "+m"
#endif

/* A product that feeds an addition is rounded first, whatever -ffp-contract says. */
#define UNFUSED(v) __asm__("" : IN_REGISTER(v))

/* Left to itself, a compiler reorders a product's sums and loads until it runs out of registers. */
#define PIN(v) __asm__ volatile("" : IN_REGISTER(v))
#define PIN_BOTH(a, b) __asm__ volatile("" : IN_REGISTER(a), IN_REGISTER(b))
]]

local function bits_of(v)
    return v:as("u" .. v.type.bits)
end

local function sign_bit(v)
    return 1 << v.type.bits - 1
end

-- Choices ----------------------------------------------------------------------------------------

--- mask ? a : b, for a mask of all-ones or zero lanes.
---@param mask Value
---@param a Value
---@param b Value
function isa.select(mask, a, b)
    mask = bits_of(mask:let("mask"))
    return (mask & bits_of(a) | ~mask & bits_of(b)):as(a.type.kind)
end

--- b < a ? b : a
---@param a Value
---@param b Value
function isa.min(a, b)
    a, b = a:let("a"), b:let("b")
    return simd.select(b:lt(a), b, a)
end

--- b > a ? b : a
---@param a Value
---@param b Value
function isa.max(a, b)
    a, b = a:let("a"), b:let("b")
    return simd.select(b:gt(a), b, a)
end

--- A C condition: some lane of the mask is set.
---@param mask Value
function isa.any(mask)
    local words = mask:let("mask"):as("u64")
    return table.concat(list.of(words.type.lanes, function(lane) return words:lane(lane) end), " | ")
end

-- Floats -----------------------------------------------------------------------------------------

---@param v Value
function isa.abs(v)
    return (bits_of(v) & sign_bit(v) - 1):as(v.type.kind)
end

--- `magnitude`, whose sign bit is clear, with the sign of `signed`.
---@param magnitude Value
---@param signed Value
function isa.add_sign(magnitude, signed)
    return (bits_of(magnitude) | bits_of(signed) & sign_bit(signed)):as(signed.type.kind)
end

---@param v Value
function isa.sqrt(v)
    local name = v.type.bits == 32 and "__builtin_sqrtf" or "__builtin_sqrt"
    v = v:let("square")
    return value.lanes(v.type, list.of(v.type.lanes, function(lane) return ("%s(%s)"):format(name, v:lane(lane)) end))
end

--- With this added, truncation rounds halves away from zero. 0.5 itself would carry its neighbour.
local function nudge_away(v)
    v = v:let("unrounded")
    local almost_half = 0.5 - 2.0 ^ (v.type.bits == 32 and -25 or -54)
    return v + simd.add_sign(value.splat(v.type, almost_half), v)
end

--- To a whole number.
---@param v Value
---@param mode "even"|"away"|"trunc"|"floor"|"ceil"
function isa.round(v, mode)
    if mode == "away" then return simd.round(nudge_away(v), "trunc") end
    v = v:let("unrounded")
    local all_whole = 2.0 ^ (v.type.bits == 32 and 23 or 52)
    local size = simd.abs(v):let("size")
    local nearest = simd.select(size:lt(all_whole), size + all_whole - all_whole, size):let("nearest")
    local function one_where(mask)
        return (bits_of(mask) & bits_of(value.splat(v.type, 1))):as(v.type.kind)
    end
    if mode == "even" then return simd.add_sign(nearest, v) end
    if mode == "trunc" then return simd.add_sign(nearest - one_where(nearest:gt(size)), v) end
    nearest = simd.add_sign(nearest, v):let("nearest")
    local moved = mode == "floor" and nearest - one_where(nearest:gt(v)) or nearest + one_where(nearest:lt(v))
    return simd.add_sign(simd.abs(moved), v)
end

--- f32 to i32. No lane is NaN or above 2^30, and those below -2^30 give at most -2^30. "away" need
--- only be exact below 2^22.
---@param v Value
---@param mode "even"|"away"|"trunc"|"floor"|"ceil"
function isa.to_int(v, mode)
    if mode == "away" then return simd.to_int(nudge_away(v), "trunc") end
    if mode ~= "trunc" then return simd.to_int(simd.round(v, mode), "trunc") end
    return simd.max(v, value.splat(v.type, -2.0 ^ 30)):convert("i32")
end

--- The same as Value:convert, where the compiler's way will not do: convert(v, kind).
function isa.convert() end

--- The floats that u16 lanes hold as f16.
---@param halves Value
function isa.from_f16(halves)
    local bits = (simd.widen(halves, "u32") << 16):let("half")
    local size = (bits << 1):let("size")
    -- The exponent is raised until infinity's is right, and a product then brings the others down.
    local as_normal = (((size >> 4) + (224 << 23)):as("f32") * 2.0 ^ -112):let("as_normal")
    -- Read as normal, a subnormal is 2^-15 + half its value. No step here has a subnormal operand.
    return simd.add_sign(simd.min(as_normal, as_normal + as_normal - 2.0 ^ -14), bits:as("f32"))
end

--- To nearest even, in u16 lanes.
---@param v Value
function isa.to_f16(v)
    v = v:let("full")
    local size = simd.min(simd.abs(v), value.splat(v.type, 65536)):let("size")
    -- Adding this leaves the f16's significand, rounded, in the sum's low bits.
    local binade = simd.max((size:as("u32") & 0x7F800000):as("f32"), value.splat(v.type, 2.0 ^ -14))
    local magic = (binade:as("u32") + (13 << 23)):let("magic")
    local finite = (size + magic:as("f32")):as("u32") - magic + (magic >> 13) - (126 << 10)
    local half = simd.select(v:eq(v), finite, value.splat(finite.type, 0x7E00))
    return (half | v:as("u32") >> 16 & 0x8000):convert("u16")
end

-- Integers ---------------------------------------------------------------------------------------

--- The same numbers in wider lanes.
---@param v Value
---@param kind string
function isa.widen(v, kind)
    return v:convert(kind)
end

---@param v Value
---@param mask integer
function isa.keep_bits(v, mask)
    return v & mask
end

--- Within the bounds that are given, where the lanes could hold more.
---@param v Value
---@param floor? integer
---@param ceiling? integer
function isa.clamp(v, floor, ceiling)
    local lowest = v.type.signed and -(1 << v.type.bits - 1) or 0
    if floor and floor > lowest then v = simd.max(v, value.splat(v.type, floor)) end
    if ceiling and ceiling < lowest + (1 << v.type.bits) - 1 then v = simd.min(v, value.splat(v.type, ceiling)) end
    return v
end

--- Registers of i32 as one register of narrower lanes, raised to `floor`. None is too large.
---@param values Value[]
---@param kind string
---@param floor? integer nil if none is too small either
function isa.narrow(values, kind, floor)
    values = list.map(values, function(v) return floor and simd.max(v, value.splat(v.type, floor)) or v end)
    return list.fold(values, function(a, b)
        local half = "u" .. a.type.bits // 2
        return (simd.unzip(a:as(half), b:as(half), "even"))
    end):as(kind)
end

--- A quicker way from four registers of floats to one of bytes within [lo, hi], if the ISA has one:
--- narrow_ordinary(floats, mode, kind, lo, hi) gives the bytes, and a C condition under which they
--- are wrong, as they may be for NaN and for numbers far out of range.
function isa.narrow_ordinary() end

--- In each 16 bits, the signed byte 0 or 1 of them, times 128.
---@param words Value
---@param byte integer
function isa.raise_byte(words, byte)
    return ((byte == 0 and words << 8 or words & 0xFF00):as("i16") >> 1):as("u16")
end

--- In lanes twice as wide, each pair of `width`-bit numbers side by side.
---@param v Value
---@param width integer
function isa.merge_pairs(v, width)
    local pairs = v:as("u" .. 2 * v.type.bits):let("pairs")
    local low = (1 << width) - 1
    return pairs & low | pairs >> v.type.bits - width & low << width
end

--- C for an integer that has bit `bit` of each byte, lowest lane first.
---@param bytes Value
---@param bit integer
function isa.collect_bits(bytes, bit)
    local words = (bytes:as("u64") >> bit & 0x0101010101010101):let("bits")
    return table.concat(list.of(words.type.lanes, function(lane)
        return ("%s * 0x0102040810204080 >> 56 << %d"):format(words:lane(lane), 8 * lane)
    end), " | ")
end

-- Products ---------------------------------------------------------------------------------------

--- a * b + c, fused or not.
---@param a Value
---@param b Value
---@param c Value
function isa.multiply_add(a, b, c)
    return (a * b):unfused("product") + c
end

--- The activations at an address: one or more i32 in a row, each in every lane. Reads at most 16 bytes.
---@param address string
---@return Value[]
function isa.broadcast_words(address)
    return { value.splat(simd.register("i32"), ("SCALAR(int32_t, %s)"):format(address)):let("x") }
end

--- What a chain of products adds to, given the value that it starts from.
---@param start Value
function isa.open_chain(start)
    return start
end

--- The register of sums that it comes to.
---@param sum Value
function isa.close_chain(sum)
    return sum
end

--- Adds to each i32 the two products of signed words that lie in it.
---@param sum Value
---@param weights Value
---@param activations Value
function isa.add_word_products(sum, weights, activations)
    local products = (weights:as("i16"):convert("i32") * activations:as("i16"):convert("i32")):let("products")
    local function from(first)
        return value.shuffle(products, products, sum.type.lanes, function(lane) return first + 2 * lane end):as("u32")
    end
    return (sum:as("u32") + (from(0) + from(1))):as("i32")
end

-- An ISA with a byte_dot also has add_byte_products(sum, weights, activations), which does the same
-- for bytes, and, if its sums are i16, add_neighbours(sum), which makes i32 of them.
-- For "squares" it has add_byte_matrices(sum, weights, activations), which in each 16 bytes multiplies eight
-- columns of two rows and of two tokens, into the first token's two sums and then the second's.
-- For "pairs" it has add_bf16_products, and for tiles the primitives of amx.lua.

--- The entries of a constant table of bytes.
---@param entries integer[] a power of two of them
---@param indexes Value
function isa.look_up_bytes(entries, indexes)
    indexes = indexes:let("index")
    local text = table.concat(list.map(entries, function(entry) return ("\\%03o"):format(entry) end))
    local name = code.fresh("entries")
    code.define("const uint8_t *const", name, '(const uint8_t *)"%s"', text)
    return value.lanes(indexes.type, list.of(indexes.type.lanes, function(lane)
        return ("%s[%s]"):format(name, indexes:lane(lane))
    end))
end

-- Moving lanes -----------------------------------------------------------------------------------

--- The same as value.shuffle, where an ISA does better than the compiler: shuffle(a, b, picks).
function isa.shuffle() end

--- Bytes picked within each 16; a false index gives 0.
---@param bytes Value
---@param indexes (integer|false)[]
function isa.pick_bytes(bytes, indexes)
    local count = bytes.type.lanes
    return value.shuffle(bytes, value.splat(bytes.type, 0), count, function(lane)
        return indexes[lane + 1] and lane // 16 * 16 + indexes[lane + 1] or count
    end)
end

--- a0 b0 a1 b1 ..., as two vectors.
---@param a Value
---@param b Value
function isa.zip(a, b)
    local count = a.type.lanes
    a, b = a:let("even"), b:let("odd")
    local function from(first)
        return value.shuffle(a, b, count, function(lane) return (first + lane) // 2 + (first + lane) % 2 * count end)
    end
    return from(0), from(count)
end

--- The even lanes of a and b, and the odd ones.
---@param a Value
---@param b Value
---@param only? "even"
function isa.unzip(a, b, only)
    local function from(first)
        return value.shuffle(a, b, a.type.lanes, function(lane) return first + 2 * lane end)
    end
    if only then return from(0) end
    a, b = a:let("first"), b:let("second")
    return from(0), from(1)
end

--- An ISA may have pick_lanes(floats, indexes), if it can in one instruction that ignores the indexes' high bits.
--- Its look_up of two registers' worth of entries must then ignore them too.

--- Entries of an array of 32-bit items, which is padded to at least a register.
---@param array string
---@param size integer a power of two that every index is below
---@param index Value
---@param kind "f32"|"i32"
function isa.look_up(array, size, index, kind)
    local type = types.vector(kind, index.type.lanes)
    if size == 1 then return value.splat(type, ("(%s)[0]"):format(array)) end
    index = index:let("index")
    local function entry(lane) return ("(%s)[%s]"):format(array, index:lane(lane)) end
    return value.lanes(type, list.of(type.lanes, entry))
end

--- Replaces each of some 16-bit indexes in memory by its entry of an array.
---@param array string
---@param _size integer a power of two, from 256, that every index is below
---@param words string aligned to a register
---@param count integer whole registers, in fours
function isa.look_up_words(array, _size, words, count)
    code.define("const uint16_t *const", "table", array)
    code.loop("i", count, 16, function()
        for first = 0, 15, 4 do -- stores are scarcer than loads
            local four = list.of(4, function(j)
                return ("(uint64_t)table[%s[i + %d]] << %d"):format(words, first + j, 16 * j)
            end)
            code.line("PUT(uint64_t, %s + i + %d, %s);", words, first, table.concat(four, " | "))
        end
    end)
end

return isa
