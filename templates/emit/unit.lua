-- The codelets and tables of one run. Each is written once, however many schemes use it.
local code = require "dsl.code"
local codebook = require "formula.codebook"
local initializer = require "emit.initializer"
local list = require "dsl.list"
local shapes = require "emit.shapes"
local simd = require "dsl.simd"
local types = require "dsl.types"
local value = require "dsl.value"

---@class Unit
---@field codelets {name: string, shape: string, hash: integer, text: string}[]
---@field constants string[] definitions that go beside the table
local Unit = {}
Unit.__index = Unit

--- Forty bits.
---@param text string
---@return integer
function Unit.hash(text)
    local hash = 0xCBF29CE484222325
    local whole = #text - #text % 8
    for at = 1, whole, 8 do
        hash = (hash ~ ("<i8"):unpack(text, at)) * 0x100000001B3
        hash = hash ~ hash >> 29
    end
    for at = whole + 1, #text do hash = (hash ~ text:byte(at)) * 0x100000001B3 end
    return hash * 0x9E3779B97F4A7C15 >> 24
end

---@return Unit
function Unit.new()
    return setmetatable({ codelets = {}, constants = {}, by_key = {}, by_text = {} }, Unit)
end

--- Returns the name of the codelet that `write` writes. Those with equal names and keys are equal.
---@param codelet {shape: string, name: string, key: string, about: string, write: fun()}
---@return string
function Unit:codelet(codelet)
    local key = codelet.name .. " " .. codelet.key
    if not self.by_key[key] then
        local shape = shapes[codelet.shape]
        local body = code.capture(function()
            for _, copy in ipairs(shape) do code.define(table.unpack(copy)) end
            codelet.write()
        end)
        if not self.by_text[body] then
            local hash = Unit.hash(body)
            local name = ("ql_%s_%s_%010x"):format(simd.name:gsub("-", "_"), codelet.name, hash)
            self.by_text[body] = name
            self.codelets[#self.codelets + 1] = {
                name = name, shape = codelet.shape, hash = hash,
                text = ("/* %s */\nCODELET void %s(%s) {\n%s\n}\n")
                    :format(codelet.about, name, shape.parameters, body),
            }
        end
        self.by_key[key] = self.by_text[body]
    end
    return self.by_key[key]
end

--- Defines a constant, unless it has been, and returns its name.
---@param stem string
---@param declaration string with %s for the name
---@param text string its initializer
---@return string
function Unit:constant(stem, declaration, text)
    local key = declaration .. text
    if not self.by_text[key] then
        self.by_text[key] = ("%s_%s_%d"):format(simd.name:gsub("-", "_"), stem, #self.constants)
        local declared = declaration:format(self.by_text[key])
        self.constants[#self.constants + 1] = ("static const %s = %s;\n"):format(declared, text)
    end
    return self.by_text[key]
end

--- Defines a constant array of numbers, and returns its name.
---@param stem string
---@param kind string
---@param items number[]
---@param length? integer if zeros follow them
---@return string
function Unit:array(stem, kind, items, length)
    local texts = list.map(items, function(item) return value.literal(kind, item) end)
    return self:constant(stem, ("%s %%s[%d]"):format(types.scalar(kind), length or #items), initializer(texts))
end

--- Defines a constant struct, and returns its address.
---@param stem string
---@param type string
---@param members table
---@return string
function Unit:struct(stem, type, members)
    return "&" .. self:constant(stem, type .. " %s", initializer(members))
end

--- The C name of an enumerator.
---@param prefix string
---@param name string
---@return string
function Unit.enum(prefix, name)
    return prefix .. name:upper():gsub("[-.]", "_")
end

local function with(struct, changes)
    for name, member in pairs(struct) do changes[name] = changes[name] or member end
    return changes
end

--- Returns the address of a ql_format.
---@param format Format
---@return string
function Unit:format(format)
    local fields = {}
    for name, field in pairs(format.field) do
        fields[("[%s]"):format(Unit.enum("QLOOM_", name))] =
            with(field, { placement = Unit.enum("QL_", field.placement), type = Unit.enum("QLOOM_", field.type) })
    end
    return self:struct("format", "ql_format", with(format, {
        code_type = Unit.enum("QLOOM_", format.code_type), blocking = Unit.enum("QL_BLOCK_", format.blocking),
        field = fields,
    }))
end

--- Returns the address of a ql_codebook.
---@param levels number[]
---@param size integer
---@param grid? table<string, string> the members that only a grid's has
---@return string
function Unit:codebook(levels, size, grid)
    if not self.by_key[levels] or grid then
        local arrays, lowest, highest = codebook.arrays(levels, size)
        local book = with(grid or {},
            { lowest = value.literal("f32", lowest), highest = value.literal("f32", highest) })
        for _, array in ipairs(arrays) do
            book[array.name] = self:array(array.name, array.kind, array.items, array.length)
        end
        self.by_key[levels] = self:struct("codebook", "ql_codebook", book)
    end
    return self.by_key[levels]
end

return Unit
