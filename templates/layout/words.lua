-- Reads codes straight into 32-bit lanes, for the layouts where that takes no shuffle.
local code = require "dsl.code"
local list = require "dsl.list"
local simd = require "dsl.simd"
local value = require "dsl.value"

local words = {}

--- Each lane's part is in the next byte, at the same bit.
local function is_parallel(layer)
    return list.all(layer, function(part, lane)
        return part.at + part.width <= 8 and part.at == layer[1].at and part.byte == layer[1].byte + lane - 1
    end)
end

--- The offset of a 32-bit word of the record that holds every lane's part, or nil.
local function holding_word(r, layer)
    local first = math.min(r.bytes - 4, table.unpack(list.map(layer, function(part) return part.byte end)))
    local fits = list.all(layer, function(part) return 8 * (part.byte - first) + part.at + part.width <= 32 end)
    return fits and first or nil
end

--- For each piece of a code, that piece of every lane's; nil if the lanes' codes are cut unalike.
local function layers_of(parts_of_code, first)
    local model = parts_of_code[first]
    local lanes = list.of(simd.lanes, function(lane) return parts_of_code[first + lane] end)
    local alike = list.all(lanes, function(parts)
        return #parts == #model and list.all(parts, function(part, i)
            return part.plane == 0 and part.from == model[i].from and part.width == model[i].width
        end)
    end)
    return alike and list.map(model, function(_, i) return list.map(lanes, function(parts) return parts[i] end) end) or nil
end

---@param r Record
---@param parts_of_code table<integer, Part[]>
---@return boolean
function words.can_read(r, parts_of_code)
    return r.codes % simd.lanes == 0 and list.all(list.of(r.codes // simd.lanes, function(register)
        local layers = layers_of(parts_of_code, register * simd.lanes) or {}
        return #layers > 0 and list.all(layers, function(layer) return is_parallel(layer) or holding_word(r, layer) end)
    end), function(readable) return readable end)
end

local function shift(v, count)
    return count >= 0 and v >> count or v << -count
end

--- Returns a function that gives the register of codes from an index on, as i32.
---@param r Record
---@param parts_of_code table<integer, Part[]>
---@param pointer string
---@return fun(first: integer): Value
function words.reader(r, parts_of_code, pointer)
    local type, codes, widened = simd.register("u32"), r.targets[1], {}
    local function bytes_at(byte, kind)
        return simd.widen(value.load(simd.beside_floats(kind), code.plus(pointer, byte)), "i32")
    end
    local function extract(layer)
        local part = layer[1]
        local ones = (1 << part.width) - 1 << part.from
        if is_parallel(layer) then
            widened[part.byte] = widened[part.byte] or bytes_at(part.byte, "u8"):as("u32"):let("held")
            local moved = shift(widened[part.byte], part.at - part.from)
            return part.from == 0 and part.at + part.width == 8 and moved or moved & ones
        end
        local first = holding_word(r, layer)
        local word = value.splat(type, ("SCALAR(uint32_t, %s)"):format(code.plus(pointer, first)))
        local positions = list.map(layer, function(each) return 8 * (each.byte - first) + each.at end)
        if math.min(table.unpack(positions)) < part.from then
            return word >> value.lanes(type, positions) << part.from & ones
        end
        return word >> value.lanes(type, list.map(positions, function(position) return position - part.from end)) & ones
    end
    return function(first)
        local layers = layers_of(parts_of_code, first)
        if layers[1][1].width == 8 and is_parallel(layers[1]) then
            return bytes_at(layers[1][1].byte, codes.signed and "i8" or "u8")
        end
        local bits = list.fold(list.map(layers, extract), function(a, b) return a | b end)
        return codes.signed and (bits << 32 - codes.bits):as("i32") >> 32 - codes.bits or bits:as("i32")
    end
end

return words
