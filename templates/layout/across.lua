-- Records that run down the columns. Every lane is another line, so bits move between whole rows,
-- and only a unit's bytes have to be sorted apart.
local bytes = require "layout.bytes"
local code = require "dsl.code"
local list = require "dsl.list"
local record = require "layout.record"
local ternary = require "layout.ternary"
local types = require "dsl.types"

local across = {}

--- The planes of rows of values, each row loaded when it is first wanted.
local function rows_of_planes(address, size, lanes)
    local loaded = {}
    return function(row, plane)
        local function at(offset) return code.plus(address(row), offset) end
        loaded[row] = loaded[row] or bytes.load_planes(at, size, lanes)
        return loaded[row][plane + 1]
    end
end

local function store_planes(address, planes)
    for i, v in ipairs(bytes.interleave(planes)) do v:store(code.plus(address, (i - 1) * v.type.lanes)) end
end

---@param r Record
---@param lanes integer
---@param unit_row fun(row: integer): string
---@param value_row fun(target: string, index: integer): string
function across.write(r, lanes, unit_row, value_row)
    local planes, parts = {}, record.by_byte(r)
    for name, target in pairs(r.target) do
        planes[name] = rows_of_planes(function(index) return value_row(name, index) end, target.size, lanes)
    end
    for row = 0, r.bytes // r.unit - 1 do
        store_planes(unit_row(row), list.of(r.unit, function(byte)
            local digits = r.digits[row * r.unit + byte]
            if digits then return ternary.join(list.map(digits, function(index) return planes.codes(index, 0) end)) end
            return bytes.union(types.vector("u8", lanes), list.map(parts[row * r.unit + byte], function(part)
                return bytes.move(planes[part.target](part.index, part.plane), part.from, part.width, part.at)
            end))
        end))
    end
end

---@param r Record
---@param lanes integer
---@param unit_row fun(row: integer): string
---@param value_row fun(target: string, index: integer, copy: integer): string
function across.read(r, lanes, unit_row, value_row)
    local units = rows_of_planes(unit_row, r.unit, lanes)
    for _, byte in ipairs(list.keys(r.digits)) do
        for place, digit in ipairs(ternary.split(units(byte // r.unit, byte % r.unit), #r.digits[byte])) do
            digit:store(value_row("codes", r.digits[byte][place]))
        end
    end
    for _, target in ipairs(list.filter(r.targets, function(target) return target.slot or not next(r.digits) end)) do
        local parts = record.by_value(r, target)
        for index = 0, target.count - 1 do
            local planes = list.of(target.size, function(plane)
                local own = list.filter(parts[index], function(part) return part.plane == plane end)
                local bits = bytes.union(types.vector("u8", lanes), list.map(own, function(part)
                    return bytes.move(units(part.byte // r.unit, part.byte % r.unit), part.at, part.width, part.from)
                end))
                return plane == target.size - 1 and bytes.extend_sign(bits, target) or bits
            end)
            for copy = 0, target.blocks - 1 do store_planes(value_row(target.name, index, copy), planes) end
        end
    end
end

return across
