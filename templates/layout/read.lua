-- Reads bit fields out of a record, a register at a time, with whatever shuffles and shifts
-- its layout calls for.
local bytes = require "layout.bytes"
local code = require "dsl.code"
local list = require "dsl.list"
local simd = require "dsl.simd"
local types = require "dsl.types"
local value = require "dsl.value"

local read = {}

local WINDOW = 16 -- the bytes that a shuffle can reach
local MOST_WINDOWS = 4 -- beyond which picking bytes one by one is as good

--- The windows that hold the bytes which one group of lanes wants.
local function windows_for(wanted, first, limit, count)
    local offsets = list.filter(table.move(wanted, first + 1, first + count, 1, {}), function(at) return at end)
    table.sort(offsets)
    local starts = {}
    for _, offset in ipairs(offsets) do
        if #starts == 0 or offset >= starts[#starts] + WINDOW then
            starts[#starts + 1] = math.min(offset, limit - WINDOW)
        end
    end
    return starts
end

--- The bytes at those offsets. Lanes that want `false` hold anything.
local function gather(source, wanted)
    local type = types.vector("u8", #wanted)
    local groups = list.of(#wanted // WINDOW, function(g)
        return windows_for(wanted, g * WINDOW, source.record.bytes, WINDOW)
    end)
    local together = windows_for(wanted, 0, source.record.bytes, #wanted)
    if #together == 1 then groups = list.map(groups, function() return together end) end
    local rounds = math.max(table.unpack(list.map(groups, function(starts) return #starts end)))
    if rounds > MOST_WINDOWS then
        return value.lanes(type, list.map(wanted, function(at)
            return at and ("SCALAR(uint8_t, %s)"):format(code.plus(source.pointer, at)) or 0
        end))
    end
    return bytes.union(type, list.of(rounds, function(round)
        local starts = list.map(groups, function(group) return group[round + 1] or group[1] or 0 end)
        local indexes = list.map(wanted, function(at, lane)
            local start = groups[(lane - 1) // WINDOW + 1][round + 1]
            return at and start and at >= start and at < start + WINDOW and at - start or false
        end)
        local key = table.concat(starts, " ")
        if not source.windows[key] then
            local adjacent = list.all(starts, function(start, g) return start == starts[1] + (g - 1) * WINDOW end)
            source.windows[key] = (adjacent and value.load(type, code.plus(source.pointer, starts[1]))
                or value.join(list.map(starts, function(start)
                    return value.load(types.vector("u8", WINDOW), code.plus(source.pointer, start))
                end))):let("packed")
        end
        local in_place = rounds == 1
            and list.all(indexes, function(index, lane) return not index or index == (lane - 1) % WINDOW end)
        return in_place and source.windows[key] or simd.pick_bytes(source.windows[key], indexes)
    end))
end

--- A layer is the same bits of every lane's code: its part there, or false.
local function each_lane(layer, otherwise, of_part)
    return list.map(layer, function(part) return part and of_part(part) or otherwise end)
end

--- A part may straddle two bytes. In a 16-bit lane, a product moves it to the upper one.
local function extract_straddling(source, layer)
    local words = types.vector("u16", #layer // 2)
    local function raised(parity)
        local wanted, factors = {}, {}
        for i = 1, words.lanes do
            local part = layer[2 * i - 1 + parity]
            wanted[2 * i - 1] = part and part.byte
            wanted[2 * i] = part and part.at + part.width > 8 and part.byte + 1
            factors[i] = part and 1 << 8 - part.at or 0
        end
        return source.gather(wanted):as("u16") * value.lanes(words, factors)
    end
    return bytes.move((raised(0) >> 8 | raised(1) & 0xFF00):as("u8"):let("aligned"), 0, layer.width, layer.from)
end

--- The shift that each four lanes share, or nil if some do not.
local function shifts_by_word(layer)
    local shifts = {}
    for lane, part in ipairs(layer) do
        local word = (lane + 3) // 4
        if not part or part.at < layer.from then return nil end
        if shifts[word] and shifts[word] ~= part.at - layer.from then return nil end
        shifts[word] = part.at - layer.from
    end
    return shifts
end

local function extract(source, layer)
    local type, ones = types.vector("u8", #layer), (1 << layer.width) - 1 << layer.from
    local positions, straddles = {}, false
    for _, part in ipairs(layer) do
        if part then positions[part.at], straddles = true, straddles or part.at + part.width > 8 end
    end
    positions = list.keys(positions)
    local shifts = #positions > 1 and shifts_by_word(layer)
    if straddles or #positions > 2 and layer.width > 1 and not shifts then return extract_straddling(source, layer) end

    local held = source.gather(each_lane(layer, false, function(part) return part.byte end)):let("held")
    if shifts then return (held:as("u32") >> value.lanes(types.recut(type, "u32"), shifts)):as("u8") & ones end
    if #positions > 2 then
        local bit = value.lanes(type, each_lane(layer, 0, function(part) return 1 << part.at end)):let("bit")
        return (held & bit):eq(bit):as("u8") & value.lanes(type, each_lane(layer, 0, function() return ones end))
    end
    return bytes.union(type, list.map(positions, function(at)
        local mask = each_lane(layer, 0, function(part) return part.at == at and ones end)
        local shifted = bytes.shift(held, layer.from - at)
        return list.all(mask, function(ones_here) return ones_here == 0xFF end) and shifted
            or shifted & value.lanes(type, mask)
    end))
end

---@class Source
---@field gather fun(wanted: (integer|false)[]): Value the record's bytes at those offsets

--- The record at `pointer`, which is at least 16 bytes long.
---@param r Record
---@param pointer string
---@return Source
function read.source(r, pointer)
    local own = { record = r, pointer = pointer, windows = {} }
    return { gather = function(wanted) return gather(own, wanted) end }
end

--- A register of bytes, each made of its list of parts. Bits that no part gives are zero.
---@param source Source
---@param lanes Part[][]
---@return Value
function read.bytes(source, lanes)
    local layers = {}
    for lane, parts in ipairs(lanes) do
        for _, part in ipairs(parts) do
            local key = 16 * part.from + part.width
            layers[key] = layers[key] or list.map(lanes, function() return false end)
            layers[key][lane], layers[key].from, layers[key].width = part, part.from, part.width
        end
    end
    local extracted = list.map(list.keys(layers), function(key) return extract(source, layers[key]):let("bits") end)
    return bytes.union(types.vector("u8", #lanes), extracted)
end

--- C for one value of an inline field: its bits, with the sign extended.
---@param pointer string to the record
---@param target Target
---@param parts Part[]
---@return string
function read.field_bits(pointer, target, parts)
    local type, first = types.scalar("u" .. 8 * target.size), parts[1].byte - parts[1].plane
    local is_plain = #parts == target.size
        and list.all(parts, function(part) return part.width == 8 and part.byte - part.plane == first end)
    if is_plain then return ("SCALAR(%s, %s)"):format(type, code.plus(pointer, first)) end
    local bits = table.concat(list.map(parts, function(part)
        return ("(%s)(SCALAR(uint8_t, %s) >> %d & %d) << %d"):format(type, code.plus(pointer, part.byte),
            part.at, (1 << part.width) - 1, 8 * part.plane + part.from)
    end), " | ")
    if not target.signed or target.bits == 8 * target.size then return bits end
    return ("((%s) ^ %d) - %d"):format(bits, 1 << target.bits - 1, 1 << target.bits - 1)
end

--- C for an unsigned value whose parts may straddle the record's bytes.
---@param r Record
---@param pointer string to the record
---@param parts Part[]
---@return string
function read.small_value(r, pointer, parts)
    local runs = {}
    for _, part in ipairs(parts) do
        local bit, from, last = 8 * part.byte + part.at, 8 * part.plane + part.from, runs[#runs]
        if last and last.bit + last.width == bit and last.from + last.width == from then
            last.width = last.width + part.width
        else
            runs[#runs + 1] = { bit = bit, from = from, width = part.width }
        end
    end
    return table.concat(list.map(runs, function(run)
        local size = run.bit % 8 + run.width <= 8 and 1 or 4
        local byte = math.min(run.bit // 8, r.bytes - size)
        local bits = ("SCALAR(uint%d_t, %s)"):format(8 * size, code.plus(pointer, byte))
        if run.width < 8 * size then
            bits = ("(%s >> %d & %d)"):format(bits, run.bit - 8 * byte, (1 << run.width) - 1)
        end
        return run.from == 0 and bits or ("%s << %d"):format(bits, run.from)
    end), " | ")
end

--- Copies one value of an inline field to an address.
---@param pointer string to the record
---@param target Target
---@param parts Part[]
---@param address string
function read.field(pointer, target, parts, address)
    local bits = read.field_bits(pointer, target, parts)
    code.line("PUT(%s, %s, %s);", types.scalar("u" .. 8 * target.size), address, bits)
end

return read
