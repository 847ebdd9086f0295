-- Codes as digits in base 3. A byte is a fraction of 256 whose first five ternary digits are codes,
-- so tripling it brings up the next one, and reading needs no division.
local code = require "dsl.code"
local list = require "dsl.list"
local simd = require "dsl.simd"
local types = require "dsl.types"
local value = require "dsl.value"

local ternary = {}

ternary.DIGITS = 5

local NUMBERS = 243

--- The bytes that hold these digits, of which the first is the most significant.
---@param digits Value[]
---@return Value
function ternary.join(digits)
    local number
    for place = 1, ternary.DIGITS do
        local digit = digits[place] and simd.min(digits[place] & 3, value.splat(digits[place].type, 2))
        local tripled = number and number + number + number
        number = (tripled and digit and tripled + digit or tripled or digit):let("number")
    end
    local function fraction(words) return ((words << 8) + (NUMBERS - 1)) / NUMBERS end
    if number.type.lanes == 1 then return fraction(number:convert("u16")):convert("u8") end
    local words = number:as("u16")
    return (fraction(words & 0xFF) | fraction(words >> 8) << 8):as("u8")
end

--- The first `count` digits of each byte.
---@param bytes Value
---@param count integer
---@return Value[]
function ternary.split(bytes, count)
    -- Bytes compare as signed, so these are less 128, which tripling preserves modulo 256.
    local rest = (bytes ~ 0x80):let("rest")
    return list.of(count, function(place)
        if place > 0 then rest = (rest + rest + rest):let("rest") end
        local function passes(thirds) return rest:as("i8"):gt(thirds * 256 // 3 - 128) end
        return (-passes(1) - passes(2)):as("u8"):let("digit")
    end)
end

--- The record's bytes of digits, in vectors whose every digit is a run of consecutive codes.
local function runs_of(r)
    local runs, byte = {}, 0
    local function follows(distance)
        local model, codes = r.digits[byte], r.digits[byte + distance]
        return codes and #codes == #model
            and list.all(codes, function(index, place) return index == model[place] + distance end)
    end
    while byte < r.bytes do
        local length = 1
        if r.digits[byte] then
            while length < simd.bytes and follows(length) do length = length + 1 end
            while length & length - 1 ~= 0 do length = length - 1 end
            runs[#runs + 1] = { byte = byte, codes = r.digits[byte], type = types.vector("u8", length) }
        end
        byte = byte + length
    end
    return runs
end

--- For each byte where a run starts, adds its length and a function that writes it.
---@param r Record
---@param out string
---@param address fun(target: string, index: integer): string
---@param plans table<integer, {length: integer, write: function}>
function ternary.plan_writes(r, out, address, plans)
    for _, run in ipairs(runs_of(r)) do
        local function write()
            local digits = list.map(run.codes, function(index) return value.load(run.type, address("codes", index)) end)
            ternary.join(digits):store(code.plus(out, run.byte))
        end
        plans[run.byte] = { length = run.type.lanes, write = write }
    end
end

--- Reads every code of the record at `data` into `codes`.
---@param r Record
---@param data string
---@param codes string
function ternary.read(r, data, codes)
    for _, run in ipairs(runs_of(r)) do
        for place, digit in ipairs(ternary.split(value.load(run.type, code.plus(data, run.byte)), #run.codes)) do
            digit:store(code.plus(codes, run.codes[place]))
        end
    end
end

return ternary
