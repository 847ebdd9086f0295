-- Makes tokens of integers: from floats, which it rounds, or from levels that a scheme has chosen.
local code = require "dsl.code"
local driver = require "driver"
local list = require "dsl.list"
local panel = require "matmul.panel"
local simd = require "dsl.simd"
local tokens = require "matmul.tokens"
local types = require "dsl.types"
local value = require "dsl.value"

local prepare = {}

local LARGEST_LEVEL = driver.BYTE_REACH
local LEAST_NORMAL, INFINITE_BITS = "0x1p-126f", 0x7F800000
-- Outliers crush a block if, of its values other than zero, three in four are this many times smaller
-- than the largest. Language models' heads then lose a hundredth of what they did, and about one
-- block of their bodies in a hundred is rounded twice.
local OUTLYING = 32

local function add(a, b) return a + b end

--- The widest vectors that no chain cuts.
local function vector_of(t, kind)
    local lanes = simd.lanes
    while t.chain % lanes ~= 0 do lanes = lanes // 2 end
    return types.vector(kind, lanes)
end

local function scalar(type, name, format, ...)
    name = code.fresh(name)
    code.define("const " .. type, name, format, ...)
    return name
end

--- Merges all the lanes into those of a step's first two columns and those of its last two.
local function to_halves(vectors, merge)
    local v = list.fold(vectors, merge)
    while v.type.lanes > panel.STEP do v = merge(table.unpack(v:halves())) end
    v = v:let("step")
    return merge(v, value.shuffle(v, v, panel.STEP, function(lane) return lane ~ 1 end)):let("halves")
end

local function to_one(vectors, merge)
    local v = to_halves(vectors, merge)
    return merge(v, value.shuffle(v, v, panel.STEP, function(lane) return lane ~ 2 end)):let("all")
end

-- Records -----------------------------------------------------------------------------------------

local function store_levels(a, t, levels, out)
    local kind, lanes = "i" .. 8 * a.item_size, levels[1].type.lanes
    levels = list.map(levels, function(v)
        return a.order[2] == 1 and v or value.shuffle(v, v, lanes, function(lane)
            return lane - lane % panel.STEP + a.order[lane % panel.STEP + 1]
        end):let("ordered")
    end)
    local per_register = 4 // a.item_size
    local together = lanes == simd.lanes and #levels % per_register == 0 and per_register or 1
    for first = 0, #levels - 1, together do
        local own = table.move(levels, first + 1, first + together, 1, {})
        local narrow = (together > 1 and simd.narrow(own, kind) or own[1]:convert(kind)):let("narrow")
        local piece = math.min(t.cell, narrow.type.lanes)
        for at = 0, narrow.type.lanes - 1, piece do
            narrow:slice(at, piece):store(code.plus(out, tokens.level(t, first * lanes + at)))
        end
    end
end

--- `levels` are a record's, as i32, and `scale_of` gives C for the scale of one of its cells.
local function store_record(a, t, levels, scale_of, out)
    store_levels(a, t, levels, out)
    local per_chain = t.chain // levels[1].type.lanes
    local chains = list.of(t.record // t.chain, function(chain)
        return to_halves(table.move(levels, chain * per_chain + 1, (chain + 1) * per_chain, 1, {}), add)
    end)
    --- The sums of the first halves of some columns' steps, and of the second halves.
    local function sums(column, length)
        local own = table.move(chains, column // t.chain + 1, (column + length) // t.chain, 1, {})
        local function sum(lane) return table.concat(list.map(own, function(v) return v:lane(lane) end), " + ") end
        return sum(0), sum(2)
    end
    local function put(type, offset, format, ...)
        code.line("PUT(%s, %s, %s);", type, code.plus(out, offset), format:format(...))
    end
    for _, length in ipairs { t.cell, t.record > t.cell and t.record or nil } do
        for column = 0, t.record - 1, length do
            local scale = scale_of(column // t.cell)
            if length == t.cell then put("float", tokens.scale(t, column), "%s", scale) end
            put("float", tokens.sum(t, column, length), "%s * (float)(%s + %s)", scale, sums(column, length))
        end
    end
    for _, length in ipairs { t.chain, t.record > t.cell and t.record or nil } do
        for column = 0, t.record - 1, length do
            local at, first, second = tokens.start(t, column, length), sums(column, length)
            if a.lane_bits == 32 then
                put("int32_t", at, "%d * (%s + %s)", -t.factor, first, second)
            else
                put("int16_t", at, "%d * (%s)", -t.factor, first)
                put("int16_t", at + 2, "%d * (%s)", -t.factor, second)
            end
        end
    end
end

local function write_lay_out(a, t)
    local type = vector_of(t, "i16")
    code.loop("record", "records", 1, function()
        code.define("char *const", "to", code.item("out", tokens.size(t, t.record), "record"))
        local levels = list.of(t.record // type.lanes, function(i)
            local address = ("levels + %d * record + %d"):format(t.record, i * type.lanes)
            return simd.widen(value.load(type, address), "i32"):let("levels")
        end)
        local function scale_of(cell) return ("scales[%d * record + %d]"):format(t.record // t.cell, cell) end
        store_record(a, t, levels, scale_of, "to")
    end)
end

-- Rounding ----------------------------------------------------------------------------------------

local function load_floats(type, address, columns)
    return list.of(columns // type.lanes, function(i) return value.load(type, code.plus(address, i * type.bytes)) end)
end

local function levels_of(floats)
    return simd.to_int(floats / value.splat(floats.type, "divisor"), "even"):let("levels")
end

--- Defines `scale` and `divisor`. A block that is not finite becomes zeros, with a scale of NaN.
local function choose_scale(t, largest)
    local bits, exact = scalar("int32_t", "bits", largest:lane(0)), largest:as("f32"):lane(0)
    code.line("float divisor = %s / %d;", exact, LARGEST_LEVEL)
    code.line("divisor = divisor > %s ? divisor : %s;", LEAST_NORMAL, LEAST_NORMAL)
    code.line("float scale = %s ? divisor : 0;", bits)
    code.block(("if (RARELY(%s >= 0x%X))"):format(bits, INFINITE_BITS), function()
        code.line("static const float zeros[%d] = {0};", t.block)
        code.line("from = (const char *)zeros, divisor = 1, scale = NOT_A_NUMBER;")
    end)
end

--- Marks the block if outliers crush it, and then writes what rounding has left of its values.
local function keep_rests(t, type, sizes, largest)
    local limit = value.splat(type, ("%s / %d"):format(largest:as("f32"):lane(0), OUTLYING)):as("i32"):let("limit")
    local function count(name, is_counted)
        return scalar("int32_t", name, "-%s", to_one(list.map(sizes, is_counted), add):lane(0))
    end
    local small = count("small", function(size) return size:lt(limit) end)
    code.line("marks[block] = 0;")
    code.line("if (!RARELY(4 * %s > %d)) continue;", small, 3 * t.block)
    local zeros = count("zeros", function(size) return size:eq(0) end)
    code.line("if (4 * %s - %s <= %d) continue;", small, zeros, 3 * t.block)
    code.line("marks[block] = 1;")
    code.loop("column", t.block, type.lanes, function()
        local floats = value.load(type, "from + 4 * column"):let("floats")
        local rounded = (levels_of(floats):convert("f32") * value.splat(type, "scale")):unfused("rounded");
        (floats - rounded):store(("rests + %d * block + column"):format(t.block))
    end)
end

local function write_round(a, t)
    local type = vector_of(t, "f32")
    code.loop("block", "blocks", 1, function()
        code.line("const char *from = %s;", code.item("in", 4 * t.block, "block"))
        -- As integers, sizes order as they do as floats, and NaN is the largest.
        local sizes = list.map(load_floats(type, "from", t.block), function(v)
            return simd.abs(v):as("i32"):let("size")
        end)
        local largest = to_one(sizes, simd.max)
        choose_scale(t, largest)
        code.loop("record", t.block // t.record, 1, function()
            local record = ("%d * block + record"):format(t.block // t.record)
            code.define("char *const", "to", code.item("out", tokens.size(t, t.record), record))
            local floats = load_floats(type, code.item("from", 4 * t.record, "record"), t.record)
            store_record(a, t, list.map(floats, levels_of), function() return "scale" end, "to")
        end)
        keep_rests(t, type, sizes, largest)
    end)
end

--- The members of a ql_token_form.
---@param unit Unit
---@param a Arithmetic
---@param t Layout
---@return table
function prepare.codelets(unit, a, t)
    local key = ("cells of %d, chains of %d in %d bits"):format(t.cell, t.chain, a.lane_bits)
        .. (t.record > t.cell and ", paired" or "")
    local lay_out = unit:codelet {
        shape = "ql_layer_out", name = "lay_out_" .. a.name, key = key,
        about = ("Levels, to %s."):format(key), write = function() write_lay_out(a, t) end,
    }
    local round = unit:codelet {
        shape = "ql_rounder", name = ("round_%d_to_%s"):format(t.block, a.name), key = key,
        about = ("Blocks of %d floats, to %s."):format(t.block, key), write = function() write_round(a, t) end,
    }
    return {
        layout = ("0x%X"):format(unit.hash(round)), -- a codelet's name has a hash of its text
        cell = t.cell, cell_bytes = t.cell_bytes, record = t.record, block = t.block, multiple = t.multiple,
        round = round, lay_out = lay_out,
    }
end

return prepare
