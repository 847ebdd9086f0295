-- Writes a record from its codes and fields. Each stretch of it is one of three things: a stream of
-- consecutive codes, bytes that are all put together alike, or single bytes.
local bytes = require "layout.bytes"
local code = require "dsl.code"
local list = require "dsl.list"
local record = require "layout.record"
local simd = require "dsl.simd"
local ternary = require "layout.ternary"
local types = require "dsl.types"
local value = require "dsl.value"

local GROUP = 16 -- the bytes that a shuffle can reach

--- If pieces of `count` codes from `first` fill a run of bytes, its start and the codes' order.
local function find_stream(pieces, first, count)
    local base = math.huge
    for i = 0, count - 1 do
        if not pieces[first + i] then return nil end
        base = math.min(base, pieces[first + i].bit)
    end
    local order, width = {}, pieces[first].width
    for i = 0, count - 1 do
        local offset = pieces[first + i].bit - base
        if base % 8 ~= 0 or offset % width ~= 0 or offset // width >= count then return nil end
        order[offset // width + 1] = i
    end
    return { byte = base // 8, order = order }
end

--- Squeezes `width`-bit lanes together, to the front of each group.
local function squeeze(v, width)
    while width % 8 ~= 0 and v.type.bits < 64 do
        v, width = simd.merge_pairs(v, width):let("merged"), 2 * width
    end
    local lane_bytes = v.type.bits // 8
    if width == v.type.bits then return v:as("u8") end
    local function compact(source, keep)
        local indexes = list.of(v.type.bytes, function() return false end)
        for lane = 0, v.type.lanes - 1 do
            local within = lane % (GROUP // lane_bytes)
            for byte = 0, keep(within) and (width + 7) // 8 - 1 or -1 do
                local to = lane * lane_bytes // GROUP * GROUP + within * width // 8 + byte
                indexes[to + 1] = within * lane_bytes + byte
            end
        end
        return simd.pick_bytes(source:as("u8"), indexes)
    end
    if width % 8 == 0 then return compact(v, function() return true end) end
    -- A group's two lanes meet in the middle of a byte.
    return compact(v, function(within) return within == 0 end)
        | compact(v << 4, function(within) return within == 1 end)
end

local function write_stream(w, piece, groups)
    local size = w.record.targets[1].size
    local length = GROUP // size * piece.width // 8
    local v = value.load(types.vector("u8", #groups * GROUP), w.address("codes", piece.index))
    local indexes = list.of(v.type.lanes, function(lane)
        return groups[lane // GROUP + 1].order[lane % GROUP // size + 1] * size + lane % size
    end)
    if not list.all(indexes, function(index, lane) return index == (lane - 1) % GROUP end) then
        v = simd.pick_bytes(v, indexes)
    end
    if size == 1 and piece.width == 1 then
        local bits = simd.collect_bits(v, piece.from)
        return code.line("PUT(uint%d_t, %s, %s);", v.type.lanes, code.plus(w.out, groups[1].byte), bits)
    end
    v = size == 1 and bytes.move(v, piece.from, piece.width, 0) or v:as("u16") >> piece.from & (1 << piece.width) - 1
    v = squeeze(v, piece.width):let("stream")
    for g, group in ipairs(groups) do
        local front, at = v:slice((g - 1) * GROUP, GROUP), code.plus(w.out, group.byte)
        -- Stores go in order of address, so the next one mends what a wide one spills.
        front:store_part(at, length & length - 1 ~= 0 and group.byte + GROUP <= w.record.bytes and GROUP or length)
    end
end

--- For each byte where a stream starts: its length, and a function that writes it.
local function plan_streams(w)
    local layers, plans = {}, {}
    for _, piece in ipairs(w.record.pieces) do
        if piece.target == "codes" then
            local key = 32 * piece.from + piece.width
            layers[key] = layers[key] or {}
            layers[key][piece.index] = piece
        end
    end
    local count = GROUP // w.record.targets[1].size
    for _, key in ipairs(list.keys(layers)) do
        local pieces, first = layers[key], 0
        while first < w.record.codes do
            local piece, groups = pieces[first], {}
            local length = piece and count * piece.width // 8
            for g = 0, simd.bytes // GROUP - 1 do
                local stream = find_stream(pieces, first + g * count, count)
                if not stream or g > 0 and stream.byte ~= groups[g].byte + length then break end
                groups[g + 1] = stream
            end
            while #groups & #groups - 1 ~= 0 do groups[#groups] = nil end
            if #groups > 0 then
                plans[groups[1].byte] = {
                    length = #groups * length,
                    write = function() write_stream(w, piece, groups) end,
                }
            end
            first = first + math.max(1, #groups) * count
        end
    end
    return plans
end

--- How many bytes from `byte` on have the parts that `follows` expects of their distance from it.
local function run_length(w, byte, follows)
    local length, model = 1, w.parts[byte]
    while byte + length < w.record.bytes and not w.streams[byte + length] and #w.parts[byte + length] == #model
        and list.all(w.parts[byte + length], function(part, i)
            local like = model[i]
            return part.target == like.target and part.from == like.from and part.width == like.width
                and part.at == like.at and follows(part, like, length)
        end) do
        length = length + 1
    end
    return length
end

--- Writes the bytes from `byte` that hold the same bits of consecutive values; returns how many.
local function write_alike(w, byte)
    local parts = w.parts[byte]
    local length = run_length(w, byte, function(part, like, distance)
        local is_shared = (w.record.target[part.target].blocks or 1) > 1 -- its values are far apart
        return part.plane == like.plane and part.index == like.index + distance and not is_shared
    end)
    local lanes = simd.bytes
    while lanes > length do lanes = lanes // 2 end
    if lanes < 4 then return nil end
    bytes.union(types.vector("u8", lanes), list.map(parts, function(part)
        local function address(offset) return code.plus(w.address(part.target, part.index), offset) end
        local planes = bytes.load_planes(address, w.record.target[part.target].size, lanes)
        return bytes.move(planes[part.plane + 1], part.from, part.width, part.at)
    end)):store(code.plus(w.out, byte))
    return lanes
end

local function write_singly(w, byte)
    local parts, out = w.parts[byte], code.plus(w.out, byte)
    local function source(part) return code.plus(w.address(part.target, part.index), part.plane) end
    if #parts == 1 and parts[1].width == 8 then
        local length = run_length(w, byte, function(part, like, distance)
            return part.index == like.index and part.plane == like.plane + distance
        end)
        code.line("COPY(%s, %s, %d);", out, source(parts[1]), length)
        return length
    end
    local terms = list.map(parts, function(part)
        local mask = (1 << part.width) - 1
        return ("(SCALAR(uint8_t, %s) >> %d & %d) << %d"):format(source(part), part.from, mask, part.at)
    end)
    code.line("PUT(uint8_t, %s, %s);", out, #terms > 0 and table.concat(terms, " | ") or "0")
    return 1
end

--- Writes every byte of the record at `out`.
---@param r Record
---@param out string
---@param address fun(target: string, index: integer): string where a value is
return function(r, out, address)
    local w = { record = r, out = out, address = address, parts = record.by_byte(r) }
    w.streams = plan_streams(w)
    ternary.plan_writes(r, out, address, w.streams)
    local byte = 0
    while byte < r.bytes do
        local stream = w.streams[byte]
        if stream then stream.write() end
        byte = byte + (stream and stream.length or write_alike(w, byte) or write_singly(w, byte))
    end
end
