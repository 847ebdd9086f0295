-- The formulas on elements: floats to codes, codes to floats, and floats to floats.
local code = require "dsl.code"
local driver = require "driver"
local graph = require "formula.graph"
local list = require "dsl.list"
local lower = require "formula.lower"
local mapped = require "ops.mapped"
local minifloat = require "formula.minifloat"
local simd = require "dsl.simd"
local slots = require "ops.slots"
local storage = require "formula.storage"
local value = require "dsl.value"

local transform = {}

local REGISTERS_A_STEP = 4 -- their codes fill one register of bytes
local LONGEST_UNROLLED = 256
local STREAM_AHEAD = 2048 -- bytes

--- The elements that a codelet takes at a time.
---@return integer
function transform.width()
    return REGISTERS_A_STEP * simd.lanes
end

--- The same where blocks of the format's length are unrolled; nil if they are not.
---@param format Format
---@return integer?
function transform.block_width(format)
    if format.blocking ~= "run" and format.blocking ~= "tile" or format.block == 1 then return nil end
    if format.block > LONGEST_UNROLLED then return nil end
    local width = list.lcm(format.block, transform.width())
    return width <= LONGEST_UNROLLED and width or nil
end

---@class Transform
---@field scheme Scheme
---@field root Node
---@field coefficients Slots
---@field from string the type that it reads
---@field to string the type that it writes
---@field reads_codes boolean
---@field writes_codes boolean

--- Whether to guess that nothing needs saturating. Beside a division, saturating costs nothing.
local function is_worth_guessing(t)
    local root = t.root
    return root.op == "saturate" and root.scope == "element" and root[1].type == "f32" and storage.size(t.to) == 1
        and list.all(graph.under { root }, function(node) return node.op ~= "div" or node.scope ~= "element" end)
end

--- Stores floats of 16 bits as if none were NaN, and returns the C condition that one is; nil for other codes.
local function guess_wide_floats(t, address, lowerings)
    local scheme, root = t.scheme, t.root
    if scheme.element ~= "minifloat" or root.op ~= "encode" or root.scope ~= "element" then return nil end
    local wide = minifloat.format(scheme.exponent_bits, scheme.mantissa_bits).wide
    if not wide then return nil end
    local floats = list.map(lowerings, function(lowering) return lowering:value(root[1]) end)
    for pair = 0, #floats // 2 - 1 do
        for i, codes in ipairs(wide.encode_numbers(floats[2 * pair + 1], floats[2 * pair + 2])) do
            codes:store(code.plus(address, pair * simd.bytes + (i - 1) * codes.type.bytes))
        end
    end
    return simd.any(list.fold(list.map(floats, function(v) return v:ne(v) end), function(a, b) return a | b end))
end

local function store_codes(t, address, lowerings)
    local function store_saturated()
        local floor
        local codes = list.map(lowerings, function(lowering)
            local unraised
            unraised, floor = lowering:unraised_code(t.root)
            return unraised:let("q")
        end)
        storage.store_narrowed(t.to, address, codes, floor)
    end
    local has_nan = guess_wide_floats(t, address, lowerings)
    if has_nan then return code.block(("if (RARELY(%s))"):format(has_nan), store_saturated) end
    if not is_worth_guessing(t) then return store_saturated() end

    local mode
    local floats = list.map(lowerings, function(lowering)
        local v
        v, mode = lowering:unsaturated(t.root)
        return v
    end)
    local guess, is_wrong = simd.narrow_ordinary(floats, mode, t.to, t.scheme.lo, t.scheme.hi)
    if not guess then return store_saturated() end
    guess:store(address)
    code.block(("if (RARELY(%s))"):format(is_wrong), store_saturated)
end

--- One step of elements from `column`. coefficients_of(i) gives those of its register i.
local function step(t, column, coefficients_of)
    local function address(pointer, type, register)
        local size = storage.size(type)
        return code.plus(code.item(pointer, size, column), register * simd.lanes * size)
    end
    local function load(node, register)
        if node.op == "code" then
            return simd.widen(value.load(simd.beside_floats(t.from), address("in", t.from, register)), "i32")
        end
        if node.op == "encode" and t.scheme.grid then
            local chosen = value.load(simd.beside_floats("u8"), address("chosen", "u8", register))
            return simd.widen(chosen, "i32") & t.scheme.hi -- those past the end hold anything
        end
        local pointer = ({ element = "in", gradient = "grad" })[node.op]
        return pointer and storage.load(t.from, address(pointer, t.from, register))
    end

    local function prefetch(pointer, type, ...)
        for line = 0, transform.width() * storage.size(type) - 1, driver.CACHE_LINE do
            code.prefetch(code.plus(address(pointer, type, 0), line), ...)
        end
    end

    -- A plain conversion keeps up with the second cache, if its floats come from there in time.
    if #t.coefficients.nodes == 0 then
        prefetch(t.reads_codes and "out" or "in", t.reads_codes and t.to or t.from, STREAM_AHEAD, 1)
    elseif not t.reads_codes then
        prefetch("in", t.from, "ahead")
    end
    local lowerings = list.of(REGISTERS_A_STEP, function(register)
        local coefficients
        return lower.new(t.scheme, function(node)
            coefficients = coefficients or coefficients_of(register)
            return coefficients[node] or load(node, register)
        end)
    end)
    if t.writes_codes then return store_codes(t, address("out", t.to, 0), lowerings) end
    local out = address("out", t.to, 0)
    storage.store_floats(t.to, out, list.map(lowerings, function(each) return each:value(t.root) end))
end

--- How each variant of a codelet goes along one row, whose blocks begin at `block`.
local along_row = {}

function along_row.rows(t)
    local coefficients = slots.splat(t.coefficients, "block")
    code.loop("col", "cols", transform.width(), function()
        step(t, "col", function() return coefficients end)
    end)
end

function along_row.lanes(t)
    code.loop("col", "cols", transform.width(), function()
        step(t, "col", function(register)
            return slots.load(t.coefficients, "block + col", function(lane) return register * simd.lanes + lane end)
        end)
    end)
end

function along_row.mapped(t)
    code.loop("col", "cols", transform.width(), function()
        local picked = mapped(t.coefficients, REGISTERS_A_STEP)
        step(t, "col", function(register) return picked[register + 1] end)
    end)
end

--- Steps over `count` elements from `col`, whose blocks of `length` begin at `block`.
local function unrolled_steps(t, length, count)
    local loaded = {}
    for first = 0, count - 1, transform.width() do
        step(t, code.plus("col", first), function(register)
            local function block_of(lane) return (first + register * simd.lanes + lane) // length end
            local pattern = table.concat(list.of(simd.lanes, block_of), " ")
            loaded[pattern] = loaded[pattern] or slots.load(t.coefficients, "block", block_of)
            return loaded[pattern]
        end)
    end
end

function along_row.blocks(t, format)
    local length, width = format.block, transform.block_width(format)
    code.loop("col", "cols", width, function()
        if width == length and length > 2 * transform.width() then
            local coefficients = slots.splat(t.coefficients, "block")
            code.loop("at", "col + " .. length, transform.width(), function()
                step(t, "at", function() return coefficients end)
            end, "col")
        else
            unrolled_steps(t, length, width)
        end
        if #t.coefficients.nodes > 0 then code.line("block += %d;", width // length) end
    end)
end

---@class Operation a row of runtime/format/operations.h
---@field name string
---@field reads "floats"|"codes"|"data"
---@field writes? "floats"|"codes"|"data"
---@field is_gradient boolean

local function new_transform(operation, scheme, variant, root, coefficients)
    local t = {
        scheme = scheme, root = root,
        reads_codes = operation.reads == "data", writes_codes = operation.writes == "data",
        -- The gradient's sums share its slots, and have coefficients that it does not read.
        coefficients = { nodes = graph.coefficients({ root }).nodes, slot = coefficients.slot },
    }
    t.from = t.reads_codes and variant.format.code_type or variant.type
    t.to = t.writes_codes and variant.format.code_type or variant.type
    return t
end

--- Encodes `count` elements, whole blocks, from `in` to `out`.
---@param scheme Scheme
---@param variant Variant
---@param coefficients Slots
---@param count integer
function transform.encode(scheme, variant, coefficients, count)
    code.define("const size_t", "col", "0")
    local t = new_transform({ writes = "data" }, scheme, variant, variant.program.code, coefficients)
    unrolled_steps(t, variant.format.block, count)
end

--- Unrolled blocks are the largest codelets, so rarer work takes a block at a time instead.
local function unrolls_blocks(operation, variant)
    local is_common = operation.reads ~= operation.writes
        or not simd.is_fallback and (not operation.is_gradient or variant.type == "f32")
    return is_common and transform.block_width(variant.format)
end

local abouts = {
    rows = "each row in one block",
    lanes = "each column in a block of its own",
    blocks = "in blocks of %d",
    mapped = "each column in the block that a map names",
}

--- The codelets that compute one root of a program, and the coefficients that they read.
---@param unit Unit
---@param operation Operation
---@param scheme Scheme
---@param variant Variant
---@param root Node
---@param coefficients Slots
---@return table<string, string>
function transform.codelets(unit, operation, scheme, variant, root, coefficients)
    local format, t = variant.format, new_transform(operation, scheme, variant, root, coefficients)
    local name = t.reads_codes and "decode" or t.writes_codes and "encode" or operation.name:gsub("-", "_")
    local key = lower.signature(scheme, { root }, coefficients.slot) .. (scheme.grid and format.block or "")
    local codelets = {}
    -- A row in one such block is a single step, whose other blocks are padding.
    local blocks_serve_rows = format.blocking == "run" and unrolls_blocks(operation, variant) == transform.width()
    for _, member in ipairs { "blocks", "rows", "lanes" } do
        local shape = member == "blocks" and format.blocking == "map" and "mapped" or member
        local is_unused = shape == "blocks" and not unrolls_blocks(operation, variant)
            or shape == "rows" and blocks_serve_rows or shape == "lanes" and scheme.grid
        codelets[member] = not is_unused and unit:codelet {
            shape = "ql_codelet",
            name = ("%s_%s_%s_%s"):format(name, t.from, t.to, shape == "blocks" and "by" .. format.block or shape),
            key = key,
            about = ("%s to %s, %s."):format(t.from, t.to, abouts[shape]:format(format.block)),
            write = function()
                code.loop("row", "rows", 1, function()
                    code.define("const char *const", "in", code.row("in", "row"))
                    code.define("const char *const", "grad", code.row("grad", "row"))
                    code.define("char *const", "out", code.row("out", "row"))
                    code.define("size_t", "block", "first + row * pitch")
                    if scheme.grid then
                        code.define("const char *const", "chosen", code.item("blocks->chosen", format.block, "block"))
                    end
                    along_row[shape](t, format)
                end)
            end,
        } or nil
    end
    codelets.rows = codelets.rows or codelets.blocks
    return codelets
end

return transform
