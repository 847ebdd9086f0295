-- Reads the same record of several rows at once: each four bytes of a register are from another row.
local bytes = require "layout.bytes"
local code = require "dsl.code"
local list = require "dsl.list"
local simd = require "dsl.simd"
local types = require "dsl.types"
local value = require "dsl.value"

local transposed = {}

local WINDOW, WORD = 16, 4

--- Four registers that hold the 16 bytes at `start` of every row: register i has rows i, i + 4...
local function load_pieces(row_address, start)
    return list.of(WORD, function(first)
        return value.join(list.of(simd.bytes // WINDOW, function(group)
            return value.load(types.vector("u32", WORD), code.plus(row_address(first + WORD * group), start))
        end)):let("rows")
    end)
end

--- The same for each 16 bytes of a whole register's length. Each row is then read once, which counts
--- where the rows are whole pages apart, and so evict each other from the cache.
local function load_all_pieces(row_address, start)
    local groups = simd.bytes // WINDOW
    local by_first = list.of(WORD, function(first)
        local rows = list.of(groups, function(group)
            return value.load(simd.register("u32"), code.plus(row_address(first + WORD * group), start)):unfused("row")
        end)
        for _ = 1, math.log(groups, 2) do
            local before = rows
            rows = list.of(groups, function(i)
                local pair, parity = i % (groups // 2), i // (groups // 2)
                return value.shuffle(before[2 * pair + 1], before[2 * pair + 2], simd.lanes, function(lane)
                    return WORD * (lane // WORD * 2 + parity) + lane % WORD
                end):let("rows")
            end)
        end
        return rows
    end)
    return list.of(groups, function(piece) return list.map(by_first, function(rows) return rows[piece + 1] end) end)
end

--- The four words at `start` of every row, as a register for each word.
local function window_of(rows, start)
    local function interleave(a, b, pattern)
        return value.shuffle(a, b, simd.lanes, function(lane)
            local pick = pattern[lane % WORD + 1]
            return lane - lane % WORD + pick % WORD + pick // WORD * simd.lanes
        end):let("words")
    end
    local words = {}
    for _, singles in ipairs { { 0, 4, 1, 5 }, { 2, 6, 3, 7 } } do
        local upper, lower = interleave(rows[1], rows[2], singles), interleave(rows[3], rows[4], singles)
        for _, doubles in ipairs { { 0, 1, 4, 5 }, { 2, 3, 6, 7 } } do
            words[#words + 1] = interleave(upper, lower, doubles):as("u8")
        end
    end
    return { start = start, words = words }
end

--- A source for layout/read.lua, whose lanes must repeat every four.
---@param r Record at least 16 bytes long
---@param row_address fun(row: integer): string
---@return Source
function transposed.source(r, row_address)
    local windows = {}

    --- The word that holds a byte, and the word's offset: that of the byte itself, if `aligned`.
    local function word_with(offset, aligned)
        for _, window in ipairs(windows) do
            local within = offset - window.start
            if within >= 0 and within < WINDOW and (not aligned or within % WORD == 0) then
                return window.words[within // WORD + 1], offset - within % WORD
            end
        end
        if #r.targets == 1 and r.bytes % simd.bytes == 0 and (not aligned or offset % WORD == 0) then
            local first = offset - offset % simd.bytes
            for i, rows in ipairs(load_all_pieces(row_address, first)) do
                windows[#windows + 1] = window_of(rows, first + (i - 1) * WINDOW)
            end
            return word_with(offset, aligned)
        end
        local start = offset
        while start + WINDOW > r.bytes and start >= WORD do start = start - WORD end
        local fits = start + WINDOW <= r.bytes and offset < start + WINDOW
        if not fits then start = r.bytes - WINDOW end
        windows[#windows + 1] = window_of(load_pieces(row_address, start), start)
        return word_with(offset, aligned and fits)
    end

    local function gather(wanted)
        local own = { table.unpack(wanted, 1, WORD) }
        local is_word = list.all(own, function(offset, lane) return offset and offset == own[1] + lane - 1 end)
        local picks = {}
        while true do
            local left = list.filter(own, function(offset) return offset end)
            if #left == 0 then return bytes.union(simd.register("u8"), picks) end
            local word, start = word_with(math.min(table.unpack(left)), is_word)
            if is_word and start == own[1] then return word end
            local within = list.map(own, function(offset)
                return offset and offset < start + WORD and offset - start
            end)
            picks[#picks + 1] = simd.pick_bytes(word, list.of(simd.bytes, function(lane)
                return within[lane % WORD + 1] and lane % WINDOW - lane % WORD + within[lane % WORD + 1]
            end))
            own, is_word = list.map(own, function(offset, lane) return not within[lane] and offset end), false
        end
    end
    return { gather = gather }
end

return transposed
