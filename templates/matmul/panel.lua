-- The layout of a panel, which is the same for integer and float products.
--
-- A vector holds four columns, a "step", of each of its rows. Codes are unsigned, and cut into
-- planes of 1, 2, 4 or 8 bits; the bytes of a narrow plane hold several steps, far apart. Long records
-- of base-3 digits stay in base 3: a byte then holds five steps in a row. Floats of 16 bits
-- stay whole, in one plane whose vectors hold two columns.
local bytes = require "layout.bytes"
local code = require "dsl.code"
local driver = require "driver"
local list = require "dsl.list"
local simd = require "dsl.simd"
local storage = require "formula.storage"
local ternary = require "layout.ternary"
local value = require "dsl.value"

local panel = {}

panel.STEP = driver.COLUMNS_A_STEP
panel.HALVES = 2 -- vectors of rows

---@class Plane
---@field from integer its first bit in a code
---@field width integer
---@field first integer its first vector in a unit
---@field vectors integer

---@class PanelField
---@field name string
---@field type string
---@field size integer
---@field columns integer that share a value; 0 if all do
---@field offset? integer in each unit, unless it follows the units
---@field bits? integer if it shares its bytes with another
---@field shift? integer

---@class Panel
---@field rows integer
---@field group integer columns that share their scales
---@field unit integer columns that fill whole vectors and whole groups
---@field unit_bytes integer
---@field planes Plane[]
---@field flip integer what makes a code unsigned, by exclusive or
---@field fields PanelField[]
---@field is_ternary? boolean
---@field is_expanded? boolean see weights.lua

local widths = { { 1 }, { 2 }, { 2, 1 }, { 4 }, { 4, 1 }, { 4, 2 }, { 4, 2, 1 }, { 8 } }

local TERNARY_UNIT = 256 -- columns that waste one digit in 65

local function fields_of(variant, grouping, read)
    local names = list.filter(list.keys(variant.format.field), function(name) return read[name] end)
    return list.map(names, function(name)
        local field = variant.format.field[name]
        local columns = field.per_tensor and 0 or grouping.padded_block * math.max(field.shared_by, 1)
        return { name = name, type = field.type, size = storage.size(field.type), columns = columns }
    end)
end

--- Memory serves one long stream best, so a unit's own fields lie with its codes. Two that fit one byte share it.
local function place_fields(p, format)
    local function is_nibble(field)
        local stored = format.field[field.name]
        return stored.placement == "inline" and stored.type == "u8" and stored.bits > 0 and stored.bits <= 4
    end
    local function is_own(field)
        local is_inline = format.field[field.name].placement == "inline"
        return field.columns == p.unit or is_inline and field.columns > 0 and p.unit % field.columns == 0
    end
    local half_empty
    for _, field in ipairs(list.filter(p.fields, is_own)) do
        if half_empty and is_nibble(field) and field.columns == half_empty.columns then
            half_empty.bits, half_empty.shift = 4, 0
            field.offset, field.bits, field.shift, half_empty = half_empty.offset, 4, 4, nil
        else
            field.offset, p.unit_bytes = p.unit_bytes, p.unit_bytes + p.unit // field.columns * p.rows * field.size
            half_empty = is_nibble(field) and field
        end
    end
end

---@param scheme Scheme
---@param variant Variant
---@param read table<string, boolean> the fields that decoding reads
---@return Panel
function panel.new(scheme, variant, read)
    local bits = variant.format.bits
    local own = widths[bits] or scheme.element == "minifloat" and { 16 } or { 8, 8 }
    local p = {
        rows = panel.HALVES * simd.lanes, group = scheme.grouping.group,
        unit = list.lcm(scheme.grouping.group, panel.STEP * 8 // own[#own]),
        flip = variant.format.code_type:sub(1, 1) == "i" and 1 << bits - 1 or 0,
        fields = fields_of(variant, scheme.grouping, read),
    }
    p.is_ternary = scheme.store == "ternary" and variant.format.record_codes == TERNARY_UNIT and p.flip == 0
        and p.group >= 16 and TERNARY_UNIT % p.group == 0
    if p.is_ternary then p.unit = TERNARY_UNIT end
    local from, first = 0, 0
    p.planes = list.map(own, function(width)
        local per_vector = p.is_ternary and panel.STEP * ternary.DIGITS or 32 // width
        local plane = { from = from, width = width, first = first, vectors = -(-p.unit // per_vector) }
        from, first = from + width, first + plane.vectors
        return plane
    end)
    p.unit_bytes = first * panel.HALVES * simd.bytes
    place_fields(p, variant.format)
    return p
end

--- Text that is equal for panels whose codes lie alike.
---@param p Panel
---@return string
function panel.signature(p)
    local planes = table.concat(list.map(p.planes, function(plane) return plane.width end), "+")
    local codes = p.is_expanded and "expanded" or p.is_ternary and "base 3"
        or ("planes %s ^ %d"):format(planes, p.flip)
    return ("%d rows, groups of %d, %d in %d bytes, %s"):format(p.rows, p.group, p.unit, p.unit_bytes, codes)
end

---@param p Panel
---@return string
function panel.field_signature(p)
    return table.concat(list.map(p.fields, function(f)
        local several_in_unit = f.offset and f.columns < p.unit and " at " .. f.offset or ""
        return ("%s %s %d %s%s"):format(f.name, f.type, f.columns, f.shift or "", several_in_unit)
    end), ", ")
end

--- The offset in a unit of a plane's vector, for the first half of the rows.
---@param plane Plane
---@param vector integer
---@return integer
function panel.offset(plane, vector)
    return (plane.first + vector) * panel.HALVES * simd.bytes
end

--- Which vector of a plane has a step, and at which bit of its bytes.
---@param plane Plane
---@param step integer
---@return integer, integer
function panel.place(plane, step)
    return step % plane.vectors, step // plane.vectors * plane.width
end

local function step_digits(p, unit, step, loaded)
    local address = code.plus(unit, panel.offset(p.planes[1], step // ternary.DIGITS))
    loaded[address] = loaded[address] or ternary.split(value.load(simd.register("u8"), address), ternary.DIGITS)
    return loaded[address][step % ternary.DIGITS + 1]
end

--- Two planes that fit a nibble are merged for two steps at once, half a unit apart.
local function step_of_nibbles(p, unit, step, loaded)
    local apart, low = p.unit // panel.STEP // 2, p.planes[1]
    local key = unit .. " " .. step % apart
    if not loaded[key] then
        local moved = list.map(p.planes, function(plane)
            local vector, at = panel.place(plane, step % apart)
            local held = value.load(simd.register("u32"), code.plus(unit, panel.offset(plane, vector)))
            return at > plane.from and held >> at - plane.from or held << plane.from - at
        end)
        local low_bits = 0x11111111 * ((1 << low.width) - 1)
        loaded[key] = (moved[1] & low_bits | moved[2] & 0xFFFFFFFF - low_bits):as("u8"):unfused("nibbles")
    end
    return bytes.union(simd.register("u8"), { bytes.move(loaded[key], step // apart * 4, low.width + 1, 0) })
end

--- A step's codes: their low bytes, and their high ones if they have any.
---@param p Panel
---@param unit string the address of the unit, for these rows
---@param step integer
---@param loaded? table keeps the planes in registers from step to step
---@return Value[]
function panel.step_bytes(p, unit, step, loaded)
    if p.is_ternary then return { step_digits(p, unit, step, loaded or {}) } end
    if loaded and #p.planes == 2 and p.planes[1].width == 2 then return { step_of_nibbles(p, unit, step, loaded) } end
    local type, parts = simd.register("u8"), { {}, {} }
    for _, plane in ipairs(p.planes) do
        local vector, at = panel.place(plane, step)
        local address = code.plus(unit, panel.offset(plane, vector))
        local held = value.load(type, address)
        if loaded and plane.width < 8 then
            held = loaded[address] or held:unfused("held")
            loaded[address] = held
        end
        table.insert(parts[plane.from // 8 + 1], bytes.move(held, at, plane.width, plane.from % 8))
    end
    return list.of(#parts[2] > 0 and 2 or 1, function(i) return bytes.union(type, parts[i + 1]) end)
end

--- Runs `write` for each panel of the strip, with `fields_offset` its distance from the first.
---@param streams boolean whether there may be several panels
---@param write fun()
function panel.each_panel(streams, write)
    local function one_panel()
        code.define("const ptrdiff_t", "fields_offset", streams and "(ptrdiff_t)stream * panel_stride" or "0")
        write()
    end
    if streams then code.sure_loop("stream", "panels", 1, one_panel) else one_panel() end
end

local function unit_address(p, unit)
    return ("first_codes + fields_offset + %s * %d"):format(unit, p.unit_bytes)
end

--- Points `codes` at the current unit, and `at` at the tokens' part for it.
---@param p Panel
---@param token_unit integer the bytes that a token has for a unit
function panel.enter_unit(p, token_unit)
    code.define("const size_t", "at", "unit * %d", token_unit)
    code.define("const char *const", "codes", unit_address(p, "unit"))
end

local function prefetch_lines(first, size, level)
    for line = 0, size - 1, 64 do code.prefetch(code.plus(first, line), "ahead", level) end
end

--- Fetches what lies as far ahead of some codes as the strip asks, into the cache that it asks for.
---@param first string
---@param size integer
function panel.prefetch_codes(first, size)
    if simd.prefetch_level == 1 then return prefetch_lines(first, size) end
    code.block("if (into_l1)", function() prefetch_lines(first, size, 1) end)
    code.block("else", function() prefetch_lines(first, size) end)
end

--- The current unit's share of a panel, for prefetches: an address and a size. It counts the fields
--- that follow the units, so that the last share ends where the next panel begins.
---@param p Panel
---@return string, integer
function panel.share(p)
    local extra = 0
    for _, field in ipairs(p.fields) do
        if field.columns > 0 and not field.offset then extra = extra + p.rows * field.size * p.unit // field.columns end
    end
    return extra > 0 and code.item("codes", extra, "unit") or "codes", p.unit_bytes + extra
end

--- Expanded weights are in the cache already, so their products fetch a little of what is expanded next.
---@param columns integer that a turn multiplies
---@param turn string
function panel.prefetch_next(columns, turn)
    local size = columns * panel.HALVES * simd.lanes // driver.CODES_A_BYTE_FETCHED
    prefetch_lines(code.item("first_codes", size, turn), size)
end

---@param p Panel
function panel.prefetch_unit(p)
    if p.is_expanded then panel.prefetch_next(p.unit, "unit") else panel.prefetch_codes(panel.share(p)) end
end

--- Enters each unit of each panel of the strip, or those in a range, and runs `write`.
---@param p Panel
---@param token_unit integer
---@param streams boolean
---@param write fun()
---@param begin? string
---@param limit? string
function panel.each_unit(p, token_unit, streams, write, begin, limit)
    code.sure_loop("unit", limit or "units", 1, function()
        panel.each_panel(streams, function()
            panel.enter_unit(p, token_unit)
            panel.prefetch_unit(p)
            write()
        end)
    end, begin)
end

--- The field of that name, and its number.
---@param p Panel
---@param name string
---@return table, integer
function panel.field(p, name)
    for f, field in ipairs(p.fields) do
        if field.name == name then return field, f - 1 end
    end
end

--- Whether a field keeps its value through each run of that many columns.
---@param p Panel
---@param name string
---@param columns integer
---@return boolean
function panel.lasts(p, name, columns)
    return panel.field(p, name).columns % columns == 0
end

--- The address of a field's values for a group of the current unit, or of the one named.
---@param p Panel
---@param name string
---@param group integer
---@param unit? string
---@return string, table
function panel.field_address(p, name, group, unit)
    local field, number = panel.field(p, name)
    local base, columns = ("field%d + fields_offset"):format(number), field.columns
    if field.offset then
        local offset = field.offset + group * p.group // columns * p.rows * field.size
        return code.plus(unit and unit_address(p, unit) or "codes", offset), field
    end
    if columns == 0 then return base, field end
    local place = "first + " .. (unit or "unit")
    local index = p.unit % columns == 0
        and code.plus(p.unit == columns and place or ("(%s) * %d"):format(place, p.unit // columns),
            group * p.group // columns)
        or columns % p.unit == 0 and ("(%s) / %d"):format(place, columns // p.unit)
        or ("((%s) * %d + %d) / %d"):format(place, p.unit // p.group, group, columns // p.group)
    return code.item(base, p.rows * field.size, index), field
end

--- A field's stored integers, as i32.
---@param field PanelField
---@param stored Value
---@return Value
function panel.whole_number(field, stored)
    local number = simd.widen(stored, "i32")
    if not field.shift then return number end
    return field.shift > 0 and number >> field.shift or number & (1 << field.bits) - 1
end

--- A `field` node's value for half of the rows.
---@param p Panel
---@param node Node
---@param group integer
---@param half integer|string
---@param unit? string
---@return Value|Value[]
function panel.load_field(p, node, group, half, unit)
    local address, field = panel.field_address(p, node.index, group, unit)
    address = code.item(address, simd.lanes * field.size, half)
    if not field.shift then return storage.load(field.type, address, node.type) end
    local number = panel.whole_number(field, value.load(simd.beside_floats(field.type), address)):convert("f32")
    return node.type == "f64" and storage.widen(number) or number
end

--- The fields after the units are short streams, so it is the next panel's that are prefetched.
---@param p Panel
---@param only? fun(field: table): boolean
---@param unit? string
function panel.prefetch_fields(p, only, unit)
    for _, field in ipairs(p.fields) do
        if field.columns > 0 and not field.offset and (not only or only(field)) then
            code.prefetch((panel.field_address(p, field.name, 0, unit)), "panel_size")
        end
    end
end

return panel
