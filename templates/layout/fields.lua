-- What a record holds beside its codes: inline fields on their way out, and sums of codes on their
-- way in.
local bytes = require "layout.bytes"
local code = require "dsl.code"
local list = require "dsl.list"
local read = require "layout.read"
local record = require "layout.record"
local simd = require "dsl.simd"
local types = require "dsl.types"
local value = require "dsl.value"

local fields = {}

local WINDOW = 16

--- Values narrower than a byte come out together, as codes do.
local function read_narrow(r, pointer, target, address)
    local source, parts = read.source(r, pointer), record.by_value(r, target, true)
    for first = 0, target.count - 1, WINDOW do
        local values = read.bytes(source, list.of(WINDOW, function(lane) return parts[first + lane] or {} end))
        bytes.extend_sign(values, target):store_part(address(first), math.min(WINDOW, target.count - first))
    end
end

--- Each block of a group gets its own copy.
local function read_shared(pointer, target, parts, address)
    local kind = "u" .. 8 * target.size
    local scalar = read.field_bits(pointer, target, parts)
    local copies = value.splat(types.recut(simd.register("u8"), kind), scalar):let("copies")
    local length = target.blocks * target.size
    for offset = 0, length - 1, simd.bytes do
        copies:store_part(code.plus(address, offset), math.min(simd.bytes, length - offset))
    end
end

--- Reads every value of an inline field.
---@param r Record
---@param pointer string
---@param target Target
---@param address fun(block: integer): string
function fields.read(r, pointer, target, address)
    if target.bits < 8 then return read_narrow(r, pointer, target, address) end
    local parts = record.by_value(r, target)
    for index = 0, target.count - 1 do
        (target.blocks > 1 and read_shared or read.field)(pointer, target, parts[index], address(index * target.blocks))
    end
end

--- Defines `sums`, an array of 16-bit sums of `count` equal runs of the codes at `codes`.
---@param r Record
---@param codes string
---@param count integer
function fields.sum_along(r, codes, count)
    local kind = r.targets[1].signed and "i" or "u"
    local sums = list.of((r.codes + simd.bytes - 1) // simd.bytes, function(i)
        local length = math.min(simd.bytes, r.codes - i * simd.bytes)
        local v = value.load_part(simd.register(kind .. "8"), code.plus(codes, i * simd.bytes), length)
        for _, bits in ipairs { 16, 32 } do
            local pairs = v:as(kind .. bits):let("pairs")
            v = ((pairs:as("u" .. bits) << bits // 2):as(kind .. bits) >> bits // 2) + (pairs >> bits // 2)
        end
        return v:let("sums")
    end)
    for _ = 3, math.floor(math.log(r.codes // count, 2) + 0.5) do
        local level = sums
        sums = list.of((#level + 1) // 2, function(i)
            local even, odd = simd.unzip(level[2 * i + 1], level[2 * i + 2] or level[2 * i + 1])
            return (even + odd):let("sums")
        end)
    end
    code.line("char sums[%d];", 2 * simd.lanes * #sums)
    for i, v in ipairs(sums) do v:convert("i16"):store(code.plus("sums", 2 * simd.lanes * (i - 1))) end
end

--- The same for records that run down the columns: `sums` has a row for each.
---@param r Record
---@param lanes integer
---@param code_row fun(index: string): string
function fields.sum_across(r, lanes, code_row)
    local count, kind = r.target.code_sums.count, r.targets[1].signed and "i8" or "u8"
    local run = r.codes // count
    code.line("char sums[%d];", 2 * lanes * count)
    code.loop("run", count, 1, function()
        local sum = value.splat(types.vector("i16", lanes), 0):var("sum")
        code.loop("i", run, 1, function()
            sum:set(sum + value.load(types.vector(kind, lanes), code_row(("%d * run + i"):format(run))):convert("i16"))
        end)
        sum:store(code.item("sums", 2 * lanes, "run"))
    end)
end

return fields
