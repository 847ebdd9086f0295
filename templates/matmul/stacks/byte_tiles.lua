-- Bytes in a tile unit: up to 64 columns of 16 tokens meet those of 16 rows. Vectors then scale each
-- unit's sums, while the tiles work on the next.
--
-- Nothing can be multiplied inside a tile. So where a weight times its multiplier outgrows a byte,
-- its low and high bytes are two planes, which is still exact, and keeps a span one chain.
local bytes = require "matmul.stacks.bytes"
local code = require "dsl.code"
local list = require "dsl.list"
local panel = require "matmul.panel"
local simd = require "dsl.simd"
local stacking = require "matmul.stacks.stacking"
local tiles = require "matmul.stacks.tiles"
local value = require "dsl.value"

local SHORTEST_UNIT = 32 -- below it, storing the sums costs what the tiles save

local function split_products(steps, multiplier)
    local times, operands = (multiplier:as("u32") & 0xFFFF | multiplier:as("u32") << 16):as("i16"):let("times"), {}
    for _, step in ipairs(steps) do
        local words = step:let("w"):as("i16")
        local even = (((words:as("u16") << 8):as("i16") >> 8) * times):as("u16"):let("even")
        local odd = ((words >> 8) * times):as("u16"):let("odd")
        table.insert(operands, even & 0xFF | odd << 8)
        table.insert(operands, even >> 8 | odd & 0xFF00)
    end
    return operands
end

--- The tiles of sums are shared out between the units that are in flight.
local function sets_of(s)
    return tiles.SUMS // (panel.HALVES * s.planes)
end

local function sum_tile(s, set, half, plane)
    return (set * panel.HALVES + half) * s.planes + plane
end

local function each_sum(s, set, visit)
    for half = 0, panel.HALVES - 1 do
        for plane = 0, s.planes - 1 do visit(sum_tile(s, set, half, plane), half, plane) end
    end
end

local function multiply_unit(s, set, turns)
    for column = 0, s.unit - 1, s.depth do
        local x = turns:load_tokens(code.plus("levels", column * s.tokens), s.depth)
        each_sum(s, set, function(sum, half, plane)
            local address = code.plus("codes", stacking.operand(column // panel.STEP * s.planes + plane, half))
            local w = turns:load_weights(address, stacking.operand(s.planes, 0))
            simd.add_tile_products(plane < s.planes - 1 and "u8" or "i8", sum, x, w)
        end)
    end
    panel.prefetch_next(s.unit, code.plus("turn", set))
    code.line("levels += %d, codes += %d;", s.stack_bytes, s.unit_bytes)
    code.line("if (codes == last_codes) codes = first_codes;")
end

local function store_sums(s, set)
    each_sum(s, set, function(sum)
        simd.store_tile(sum, code.plus("sums", sum * tiles.BYTES), simd.bytes)
        simd.zero_tile(sum)
    end)
    code.line("KEEP_ORDER();")
end

local function scale_half(s, set)
    local f32 = simd.register("f32")
    local fields = list.of(1 + s.intercepts, function(slot)
        return value.load(f32, code.plus(code.item("fields", simd.bytes, "half"), bytes.field(s, slot, 0))):let("field")
    end)
    code.loop("token", s.tokens, 1, function()
        local planes = list.of(s.planes, function(plane)
            local own = code.item(code.item("sums", s.planes * tiles.BYTES, "half"), simd.bytes, "token")
            return value.load(simd.register("u32"), code.plus(own, sum_tile(s, set, 0, plane) * tiles.BYTES))
        end)
        local sum = (planes[2] and planes[1] + (planes[2] << 8) or planes[1]):as("i32")
        local address = code.item(code.item("totals", simd.bytes, "half"), stacking.operand(1, 0), "token")
        bytes.add_unit(s, value.load(f32, address), sum, function(slot) return fields[slot + 1] end, function(slot)
            return value.splat(f32, ("SCALAR(float, floats + 4 * token + %d)"):format(bytes.float(s, slot, 0)))
        end):store(address)
    end)
end

local function scale_unit(s, set)
    code.loop("half", panel.HALVES, 1, function() scale_half(s, set) end)
    code.line("floats += %d, fields += %d;", s.stack_bytes, s.unit_bytes)
    code.line("if (fields == last_codes) fields = first_codes, totals += %d;", stacking.operand(s.tokens, 0))
    code.line("KEEP_ORDER();")
end

--- One pipeline runs through every unit of every stack. Each stage skips the turns that are not its own.
local function write_multiply(s)
    local sets, turns = sets_of(s), tiles.turns()
    code.line("_Alignas(64) char sums[%d];", tiles.SUMS * tiles.BYTES)
    code.line("ESCAPE(sums);")
    code.line("const size_t count = stacks * units;")
    code.line("const char *const last_codes = %s;", code.item("first_codes", s.unit_bytes, "units"))
    code.line("const char *codes = first_codes, *fields = first_codes, *levels = token0, *floats = token0;")
    code.line("char *totals = first_totals;")
    for sum = 0, tiles.SUMS - 1 do simd.zero_tile(sum) end
    code.loop("turn", "count + " .. sets, sets, function()
        for set = 0, sets - 1 do
            local function stage(delay, write)
                local condition = ("if (%s < count)"):format(code.plus("turn", set - delay))
                code.block(condition, function() write(s, (set - delay) % sets, turns) end)
            end
            stage(0, multiply_unit)
            stage(sets, scale_unit)
            stage(sets - 1, store_sums)
        end
    end)
end

---@param k Product with signed operands
---@return ByteStacking?
return function(k)
    local unit, splits = k.form.span or k.panel.group, bytes.has_multipliers(k)
    if unit < SHORTEST_UNIT then return nil end
    local depth = math.min(unit, simd.bytes)
    return bytes.lay_out(tiles.with_hooks(depth, {
        name = "byte_tiles", product = k, least = tiles.LEAST, tokens = tiles.ROWS, depth = depth,
        planes = splits and 2 or 1, copies = 1, multiply = write_multiply,
        arrange = splits and split_products or nil,
        spread = function(field) return { field } end,
    }))
end
