-- RISC-V with the vector extension 1.0, and registers of exactly 128 bits. What templates call a
-- register is a pair of them, which halves the instructions and still leaves sixteen.
local list = require "dsl.list"
local simd = require "dsl.simd"
local types = require "dsl.types"
local value = require "dsl.value"

local isa = {
    parent = "portable",
    bytes = 32,
    -- A chain's sums take four registers each.
    integer_tokens = { 1, 2 },
    float_tokens = { 4, 6 },
    byte_dot = { lane_bits = 16, lowest = 0, highest = 127 },
    shifts_bytes = true,
    family = "riscv64",
    flags = "-march=rv64gcv -mrvv-vector-bits=zvl -mno-scalar-strict-align",
    oldest_clang = "19",
    condition = "defined(__riscv_v_fixed_vlen) && __riscv_v_fixed_vlen == 128",
    header = "riscv_vector.h",
}

isa.definitions = [[
/* Vectors cast to these, which convert to and from the intrinsics' types without a size. */
#define SIZED(kind, lane, n) \
    typedef v##lane##m##n##_t v_##kind##m##n __attribute__((riscv_rvv_vector_bits(n * __riscv_v_fixed_vlen)))
SIZED(i8, int8, 2); SIZED(i16, int16, 2); SIZED(i32, int32, 2); SIZED(i64, int64, 2);
SIZED(u8, uint8, 2); SIZED(u16, uint16, 2); SIZED(u32, uint32, 2); SIZED(u64, uint64, 2);
SIZED(f32, float32, 2); SIZED(f64, float64, 2); SIZED(i16, int16, 4); SIZED(i32, int32, 4);

/* After any asm the vector unit must be set up again, so only floats pass through one. */
#define UNFUSED(v) do { \
    if (!_Generic(v[0], float: 1, double: 1, default: 0)) break; \
    vuint32m2_t held_ = (v_u32m2)v; \
    __asm__("" : "+vr"(held_)); \
    v = (__typeof__(v))(v_u32m2)held_; \
} while (0)
#define PIN(v)
#define PIN_BOTH(a, b)
]]

local rounding = { away = "RMM", floor = "RDN", ceil = "RUP" }

local function is_register(v)
    return v.type.bytes == simd.bytes
end

local function sized(type)
    return ("v_%sm%d"):format(type.kind, 2 * type.bytes // simd.bytes)
end

local function argument(v)
    if type(v) ~= "table" then return v end
    return (v.tight and "(%s)%s" or "(%s)(%s)"):format(sized(v.type), v.text)
end

--- An intrinsic's own result on that many lanes, as text. Its arguments' types choose among its forms.
local function sizeless(lanes, name, ...)
    return ("__riscv_%s(%s, %d)"):format(name, table.concat(list.map({ ... }, argument), ", "), lanes)
end

local function call(type, name, ...)
    return value.new(type, ("(%s)(%s)%s"):format(type.name, sized(type), sizeless(type.lanes, name, ...)), true)
end

local function where_set(v)
    return sizeless(v.type.lanes, "vmsne", v, 0)
end

function isa.any(mask)
    if is_register(mask) then return sizeless(mask.type.lanes, "vcpop", where_set(mask)) end
end

-- Floats -----------------------------------------------------------------------------------------

function isa.sqrt(v)
    if is_register(v) then return call(v.type, "vfsqrt", v) end
end

--- Saturates.
local function convert(v, mode)
    local type = types.recut(v.type, "i" .. v.type.bits)
    if mode == "even" then return call(type, "vfcvt_x", v) end -- the mode that is set
    if mode ~= "trunc" then return call(type, "vfcvt_x", v, "__RISCV_FRM_" .. rounding[mode]) end
    -- The instruction that truncates stops QEMU 7.2 with a failed assertion.
    v = v:let("unrounded")
    local sign = (v:as(type.kind) >> type.bits - 1):let("sign")
    return (convert(simd.abs(v), "floor") ~ sign) - sign
end

function isa.round(v, mode)
    if not is_register(v) then return nil end
    v = v:let("unrounded")
    local whole = simd.add_sign(simd.abs(convert(v, mode):convert(v.type.kind)), v)
    return simd.select(simd.abs(v):lt(2.0 ^ (v.type.bits == 32 and 23 or 52)), whole, v)
end

function isa.to_int(v, mode)
    if is_register(v) then return convert(v, mode) end
    local count = v.type.lanes
    return convert(value.shuffle(v, v, simd.lanes, function(lane) return lane % count end), mode):slice(0, count)
end

function isa.convert(v, kind)
    if v.type.kind == "f32" and kind == "i32" then return simd.to_int(v, "trunc") end
end

-- Integers ---------------------------------------------------------------------------------------

function isa.narrow(values, kind, floor)
    local all = value.join(values)
    return (floor and simd.max(all, value.splat(all.type, floor)) or all):convert(kind)
end

function isa.collect_bits(bytes, bit)
    if not is_register(bytes) then return nil end
    local mask = where_set(bytes:as("u8") & 1 << bit)
    return ("(uint%d_t)__riscv_vmv_x(__riscv_vreinterpret_u64m1(%s))"):format(simd.bytes, mask)
end

-- Products ---------------------------------------------------------------------------------------

function isa.multiply_add(a, b, c)
    if is_register(a) then return call(a.type, "vfmacc", c, a, b) end
end

-- No instruction adds neighbours, so a chain keeps a lane for each column until its end.
function isa.open_chain(start)
    local bits = start.type.bits
    return start:as("u" .. bits):convert("u" .. 2 * bits):as(start.type.kind)
end

function isa.close_chain(sum)
    local bits = sum.type.bits
    local pairs, lane = sum:let("open"):as("u" .. 2 * bits), "u" .. bits
    return (pairs:convert(lane) + (pairs >> bits):convert(lane)):as(sum.type.kind)
end

function isa.add_word_products(sum, weights, activations)
    weights, activations = weights:as("i16"), activations:as("i16")
    if not is_register(sum) then return call(sum.type, "vwmacc", sum, weights, activations) end
    return sum + simd.close_chain(call(types.vector("i32", weights.type.lanes), "vwmul", weights, activations))
end

function isa.add_byte_products(sum, weights, activations)
    return call(sum.type, "vwmacc", sum, weights:as("i8"), activations:as("i8"))
end

function isa.add_neighbours(sum)
    local pairs = sum:let("pairs")
    return ((pairs:as("u32") << 16):as("i32") >> 16) + (pairs:as("i32") >> 16)
end

-- Moving lanes -----------------------------------------------------------------------------------

function isa.look_up_bytes(entries, indexes)
    if not is_register(indexes) then return nil end
    indexes = indexes:as("u8")
    if #entries > simd.bytes then
        local text = table.concat(list.map(entries, function(entry) return ("\\%03o"):format(entry) end))
        return call(indexes.type, "vluxei8", ('(const uint8_t *)"%s"'):format(text), indexes)
    end
    local register = value.lanes(indexes.type, list.of(simd.bytes, function(lane) return entries[lane + 1] or 0 end))
    return call(indexes.type, "vrgather", register, indexes)
end

function isa.pick_bytes(bytes, indexes)
    if not is_register(bytes) then return nil end
    local control = list.map(indexes, function(index, lane) return index and (lane - 1) // 16 * 16 + index or 0xFF end)
    return call(bytes.type, "vrgather", bytes, value.lanes(simd.register("u8"), control))
end

function isa.look_up(array, size, index, kind)
    if size == 1 or not is_register(index) then return nil end
    local type = simd.register(kind)
    if size <= type.lanes then return call(type, "vrgather", value.load(type, array), index:as("u32")) end
    return call(type, "vluxei32", ("(const %s *)(%s)"):format(types.scalar(kind), array), index:as("u32") << 2)
end

return isa
