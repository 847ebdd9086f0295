-- A codebook of vectors, as the templates see it: its shape, and the tables that codelets read.
local list = require "dsl.list"

local grid = {}

grid.WORD = 8 -- codes, as bytes

---@class Grid ql_vectors, and:
---@field name string
---@field entries integer[]
---@field radix integer the levels that a digit chooses from
---@field digit_bits integer
---@field signature string equal where the code that reads the tables is

---@param scheme Scheme
---@return Grid
function grid.of(scheme)
    local vectors, radix = scheme.format.vectors, scheme.grid.level_count
    return setmetatable({
        name = scheme.grid.name, entries = scheme.grid.entries, radix = radix, digit_bits = scheme.format.bits - 1,
        signature = ("%d digits below %d, %d signs for %d")
            :format(vectors.length, radix, vectors.sign_bits, vectors.run),
    }, { __index = vectors })
end

--- The digits of an entry, as a number with `radix` to each place.
---@param g Grid
---@param entry integer
---@param radix integer
---@return integer
function grid.number(g, entry, radix)
    local number = 0
    for place = g.length - 1, 0, -1 do
        number = number * radix + (entry >> g.digit_bits * place & (1 << g.digit_bits) - 1)
    end
    return number
end

local function sign_bytes(g, stored)
    local word, parity = 0, 0
    for place = 0, grid.WORD - 1 do
        local sign = g.sign_bits == 1 and stored or place < g.sign_bits and stored >> place & 1 or parity
        word, parity = word | sign << 8 * place + g.digit_bits, parity ~ sign
    end
    return word
end

--- The members of a ql_codebook that packing and unpacking read.
---@param unit Unit
---@param g Grid
---@param packs boolean
---@param unpacks boolean
---@return table<string, string>
function grid.tables(unit, g, packs, unpacks)
    local members = { entries = unit:array("entries", "u16", g.entries) }
    if packs then
        local numbers = list.of(math.tointeger(g.radix ^ g.length), function() return 0 end)
        for i, entry in ipairs(g.entries) do numbers[grid.number(g, entry, g.radix) + 1] = i - 1 end
        members.numbers = unit:array("numbers", "u16", numbers)
    end
    if unpacks then
        local function bytes_of(entry) return grid.number(g, entry, 256) end
        members.digits = unit:array("digits", "u64", list.map(g.entries, bytes_of))
        members.signs = unit:array("signs", "u64", list.of(1 << g.sign_bits, function(i) return sign_bytes(g, i) end))
    end
    return members
end

return grid
