-- Numbers in memory: the tensor's floats, codes, and the types that fields are stored in.
--
-- An f64 for each lane of an f32 register takes two registers, and is a list of the two.
local code = require "dsl.code"
local list = require "dsl.list"
local minifloat = require "formula.minifloat"
local simd = require "dsl.simd"
local types = require "dsl.types"
local value = require "dsl.value"

local storage = {}

local rounded_to_bf16 = minifloat.rounded_to_bf16

local function read_e4m3(raw)
    if not simd.converts_f16 then return minifloat.decode(minifloat.e4m3, simd.widen(raw, "u32")) end
    local half = minifloat.as_f16(minifloat.e4m3, simd.widen(raw, "u16"), 0)
    return (simd.from_f16(half) * minifloat.e4m3.f16_factor):unfused("e4m3")
end

--- For each narrow float type: the lanes that hold it, and how f32 becomes those and comes back.
local narrow = {
    f16 = {
        kind = "u16",
        read = function(raw) return simd.from_f16(raw) end,
        write = function(v) return simd.to_f16(v) end,
    },
    bf16 = {
        kind = "u16",
        read = function(raw) return (simd.widen(raw, "u32") << 16):as("f32") end,
        write = function(v) return (rounded_to_bf16(v) >> 16):convert("u16") end,
        round = function(v) return (rounded_to_bf16(v) & 0xFFFF0000):as("f32") end,
    },
    e4m3 = {
        kind = "u8",
        read = read_e4m3,
        write = function(v) return minifloat.encode(minifloat.e4m3, v):convert("u8") end,
        round = function(v) return minifloat.round(minifloat.e4m3, v) end,
    },
    e8m0 = {
        kind = "u8",
        read = function(raw)
            local exponent = simd.widen(raw, "i32"):let("exponent")
            -- The top mantissa bit makes 2^-127 of 0, and NaN of 255.
            return (exponent << 23 | (exponent:eq(0) | exponent:eq(255)) & 0x400000):as("f32")
        end,
        write = function(v) return (v:as("u32") >> 23 & 0xFF):convert("u8") end,
    },
}

--- The kind of lane that holds a stored type.
---@param type string
---@return string
function storage.kind(type)
    return narrow[type] and narrow[type].kind or type
end

---@param type string
---@return integer
function storage.size(type)
    return types.bits(storage.kind(type)) // 8
end

---@param v Value
---@return Value[]
function storage.widen(v)
    return list.map(v:halves(), function(half) return half:convert("f64") end)
end

---@param halves Value[]
---@return Value
function storage.narrow(halves)
    return value.join(list.map(halves, function(half) return half:convert("f32") end))
end

--- One NaN, so that every CPU stores the same bytes.
---@param v Value|Value[]
---@return Value|Value[]
function storage.with_plain_nan(v)
    if not v.type then return list.map(v, storage.with_plain_nan) end
    return simd.select(v:eq(v), v, value.splat(v.type, 0 / 0))
end

--- The mantissa's bits and the exponent's bias.
local float_types = {
    f64 = { 52, 1023 }, f32 = { 23, 127 }, bf16 = { 7, 127 }, f16 = { 10, 15 }, e4m3 = { 3, 7 }, e8m0 = { 0, 127 },
}

--- The bits of a number that is not negative, and exact in the type; 0 if that is no float's.
---@param type string
---@param number number
---@return integer
function storage.bits_of(type, number)
    if not float_types[type] or number == 0 then return 0 end
    local mantissa, bias = table.unpack(float_types[type])
    local exponent = math.max((("i8"):unpack(("d"):pack(number)) >> 52) - 1023, 1 - bias)
    return (exponent + bias - 1 << mantissa) + math.floor(number * 2.0 ^ (mantissa - exponent))
end

--- An f32 rounded to a narrower type.
---@param type string
---@param v Value
---@return Value
function storage.round(type, v)
    local format = narrow[type]
    if not format then return v end
    return format.round and format.round(v) or format.read(format.write(v))
end

--- Lanes as they are stored, to f32.
---@param type string
---@param raw Value
---@return Value
function storage.to_f32(type, raw)
    if narrow[type] then return narrow[type].read(raw) end
    return raw.type.float and raw or simd.widen(raw, "i32"):convert("f32")
end

--- Few ISAs convert 64-bit integers. Each half is exact as the low bits of a double, so their sum
--- rounds once.
local function to_f64(v)
    if v.type.kind ~= "i64" then return v:convert("f64") end
    local bits = v:as("u64"):let("bits")
    local upper = ((bits >> 32) ~ 0x4530000080000000):as("f64") - (2.0 ^ 84 + 2.0 ^ 63 + 2.0 ^ 52)
    return upper + (bits & 0xFFFFFFFF | 0x4330000000000000):as("f64")
end

--- Loads a register's worth of numbers, as f32 or f64.
---@param type string
---@param address string
---@param as? "f32"|"f64"
---@return Value|Value[]
function storage.load(type, address, as)
    if storage.size(type) == 8 or as == "f64" and not narrow[type] then
        local half = types.vector(type, simd.lanes // 2)
        local halves = list.of(2, function(i) return value.load(half, code.plus(address, i * half.bytes)) end)
        if as ~= "f64" then return storage.narrow(halves) end
        return list.map(halves, to_f64)
    end
    local v = storage.to_f32(type, value.load(simd.beside_floats(storage.kind(type)), address))
    return as == "f64" and storage.widen(v) or v
end

--- Stores a register's worth of numbers. Integers must be whole and in range.
---@param type string
---@param address string
---@param v Value|Value[]
function storage.store(type, address, v)
    if not v.type and type ~= "f64" then v = storage.narrow(v) end
    if storage.size(type) == 8 then
        local halves = not v.type and v or (type == "f64" and v or simd.to_int(v, "trunc")):halves()
        for i, half in ipairs(halves) do half:convert(type):store(code.plus(address, (i - 1) * simd.bytes)) end
    elseif narrow[type] then
        narrow[type].write(v):store(address)
    else
        (type == "f32" and v or simd.to_int(v, "trunc"):convert(type)):store(address)
    end
end

--- Stores registers of i32 in narrower lanes, as many as fill whole registers of those.
---@param kind string
---@param address string
---@param values Value[]
---@param floor? integer
function storage.store_narrowed(kind, address, values, floor)
    local per_register = 32 // types.bits(kind)
    for first = 0, #values - 1, per_register do
        local group = table.move(values, first + 1, first + per_register, 1, {})
        simd.narrow(group, kind, floor):store(code.plus(address, first // per_register * simd.bytes))
    end
end

--- Stores an even number of registers of a tensor's floats.
---@param type string
---@param address string
---@param values Value[]
function storage.store_floats(type, address, values)
    if type == "bf16" then
        local halves = list.map(values, function(v) return (rounded_to_bf16(v) >> 16):as("i32"):let("bf16") end)
        return storage.store_narrowed("u16", address, halves)
    end
    for i, v in ipairs(values) do
        storage.store(type, code.plus(address, (i - 1) * simd.lanes * storage.size(type)), v)
    end
end

return storage
