-- The layout of a panel, which is the same for integer and float products.
--
-- A vector holds four columns, a "step", of each of its rows. Codes are unsigned, and cut into
-- planes of 1, 2, 4 or 8 bits; the bytes of a narrow plane hold several steps, far apart.
local bytes = require "layout.bytes"
local code = require "dsl.code"
local list = require "dsl.list"
local simd = require "dsl.simd"
local storage = require "formula.storage"
local value = require "dsl.value"

local panel = {}

panel.STEP = 4
panel.HALVES = 2 -- vectors of rows

---@class Plane
---@field from integer its first bit in a code
---@field width integer
---@field first integer its first vector in a unit
---@field vectors integer

---@class Panel
---@field rows integer
---@field group integer columns that share their scales
---@field unit integer columns that fill whole vectors and whole groups
---@field unit_bytes integer
---@field planes Plane[]
---@field flip integer what makes a code unsigned, by exclusive or
---@field fields {name: string, type: string, size: integer, columns: integer, offset: integer?}[]

local widths = { { 1 }, { 2 }, { 2, 1 }, { 4 }, { 4, 1 }, { 4, 2 }, { 8 }, { 8 } }

local function fields_of(variant, grouping, read)
    local names = list.filter(list.keys(variant.format.field), function(name) return read[name] end)
    return list.map(names, function(name)
        local field = variant.format.field[name]
        local columns = field.per_tensor and 0 or grouping.padded_block * math.max(field.shared_by, 1)
        return { name = name, type = field.type, size = storage.size(field.type), columns = columns }
    end)
end

---@param scheme Scheme
---@param variant Variant
---@param read table<string, boolean> the fields that decoding reads
---@return Panel
function panel.new(scheme, variant, read)
    local bits = variant.format.bits
    local own = widths[bits] or { 8, 8 }
    local p = {
        rows = panel.HALVES * simd.lanes, group = scheme.grouping.group,
        unit = list.lcm(scheme.grouping.group, panel.STEP * 8 // own[#own]),
        flip = variant.format.code_type:sub(1, 1) == "i" and 1 << bits - 1 or 0,
        fields = fields_of(variant, scheme.grouping, read),
    }
    local from, first = 0, 0
    p.planes = list.map(own, function(width)
        local plane = { from = from, width = width, first = first, vectors = p.unit // panel.STEP * width // 8 }
        from, first = from + width, first + plane.vectors
        return plane
    end)
    p.unit_bytes = first * panel.HALVES * simd.bytes
    -- Memory serves one long stream best, so a unit's own fields lie with its codes.
    for _, field in ipairs(p.fields) do
        if field.columns == p.unit then
            field.offset, p.unit_bytes = p.unit_bytes, p.unit_bytes + p.rows * field.size
        end
    end
    return p
end

--- Text that is equal for panels whose codes lie alike.
---@param p Panel
---@return string
function panel.signature(p)
    local planes = table.concat(list.map(p.planes, function(plane) return plane.width end), "+")
    return ("%d rows, groups of %d, %d in %d bytes, planes %s ^ %d")
        :format(p.rows, p.group, p.unit, p.unit_bytes, planes, p.flip)
end

---@param p Panel
---@return string
function panel.field_signature(p)
    return table.concat(list.map(p.fields, function(f) return ("%s %s %d"):format(f.name, f.type, f.columns) end), ", ")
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

--- A step's codes: their low bytes, and their high ones if they have any.
---@param p Panel
---@param unit string the address of the unit, for these rows
---@param step integer
---@return Value[]
function panel.step_bytes(p, unit, step)
    local type, parts = simd.register("u8"), { {}, {} }
    for _, plane in ipairs(p.planes) do
        local vector, at = panel.place(plane, step)
        local held = value.load(type, code.plus(unit, panel.offset(plane, vector)))
        table.insert(parts[plane.from // 8 + 1], bytes.move(held, at, plane.width, plane.from % 8))
    end
    return list.of(#parts[2] > 0 and 2 or 1, function(i) return bytes.union(type, parts[i + 1]) end)
end

--- Runs `write` for each unit of each panel of the strip, with `codes` pointing at it and
--- `fields_offset` the distance of its fields from the first panel's.
---@param p Panel
---@param token_unit integer the bytes that a token has for a unit
---@param streams boolean whether there may be several panels
---@param write fun()
function panel.each_unit(p, token_unit, streams, write)
    local function one_panel()
        code.define("const ptrdiff_t", "fields_offset", streams and "(ptrdiff_t)stream * panel_stride" or "0")
        code.define("const char *const", "codes", "first_codes + fields_offset + unit * %d", p.unit_bytes)
        for line = 0, p.unit_bytes - 1, 64 do code.line("PREFETCH(%s, ahead);", code.plus("codes", line)) end
        write()
    end
    code.loop("unit", "units", 1, function()
        code.define("const size_t", "at", "unit * %d", token_unit)
        if streams then code.loop("stream", "panels", 1, one_panel) else one_panel() end
    end)
end

--- The address of a field's values for a group of the current unit.
---@param p Panel
---@param name string
---@param group integer
---@return string, table
function panel.field_address(p, name, group)
    for f, field in ipairs(p.fields) do
        if field.name == name then
            local base, columns = ("field%d + fields_offset"):format(f - 1), field.columns
            if field.offset then return code.plus("codes", field.offset), field end
            if columns == 0 then return base, field end
            local index = p.unit % columns == 0
                and code.plus(p.unit == columns and "first + unit" or ("(first + unit) * %d"):format(p.unit // columns),
                    group * p.group // columns)
                or columns % p.unit == 0 and ("(first + unit) / %d"):format(columns // p.unit)
                or ("((first + unit) * %d + %d) / %d"):format(p.unit // p.group, group, columns // p.group)
            return code.item(base, p.rows * field.size, index), field
        end
    end
end

--- A `field` node's value for half of the rows.
---@param p Panel
---@param node Node
---@param group integer
---@param half integer|string
---@return Value|Value[]
function panel.load_field(p, node, group, half)
    local address, field = panel.field_address(p, node.index, group)
    return storage.load(field.type, code.item(address, simd.lanes * field.size, half), node.type)
end

--- The fields after the units are short streams, so it is the next panel's that are prefetched.
---@param p Panel
function panel.prefetch_fields(p)
    for _, field in ipairs(p.fields) do
        if field.columns > 0 and not field.offset then
            code.line("PREFETCH(%s, panel_size);", (panel.field_address(p, field.name, 0)))
        end
    end
end

return panel
