-- Bytes in squares: in each 16 bytes of a register, eight columns of two tokens meet those of two rows.
-- Sums and totals stay in that order along a strip, with each float laid out to match.
local bytes = require "matmul.stacks.bytes"
local chain = require "matmul.chain"
local code = require "dsl.code"
local list = require "dsl.list"
local panel = require "matmul.panel"
local simd = require "dsl.simd"
local stacking = require "matmul.stacks.stacking"
local tokens = require "matmul.tokens"
local types = require "dsl.types"
local value = require "dsl.value"

local DEPTH = 2 * panel.STEP
local PAIRS, QUARTERS = 3, 2 * panel.HALVES -- of tokens, and of the rows: twelve sums and twelve totals
local LONGEST_UNROLLED = 32

-- A sum of bytes' products that starts at this float's bits is that float plus the sum, exactly.
-- Subtracting takes one pipe for a cycle, and converting an integer takes two.
local ORIGIN, ORIGIN_BITS = 1.5 * 2.0 ^ 23, 0x4B400000

local function by_pairs_of_lanes(shuffle, a, b)
    return list.map({ shuffle(a:as("i64"), b:as("i64")) }, function(v) return v:as(a.type.kind) end)
end

local function arrange(steps)
    local operands = {}
    for i = 1, #steps, 2 do operands[i], operands[i + 1] = simd.zip(steps[i]:as("i32"), steps[i + 1]:as("i32")) end
    return operands
end

--- A narrow plane's vectors hold several steps each, so it takes fewer shuffles to arrange them first.
local function can_arrange_planes(k)
    local planes = k.panel.planes
    return #planes == 1 and planes[1].width < 8 and planes[1].vectors % 2 == 0 and not k.panel.is_ternary and not k.fold
end

local function arranged_planes(p)
    local plane, loaded = p.planes[1], {}
    for half = 0, panel.HALVES - 1 do
        local addresses = list.of(plane.vectors, function(vector)
            return code.plus(code.plus("codes", half * simd.bytes), panel.offset(plane, vector))
        end)
        local vectors = list.map(addresses, function(address) return value.load(simd.register("u8"), address) end)
        for i, vector in ipairs(arrange(vectors)) do loaded[addresses[i]] = vector:as("u8"):unfused("held") end
    end
    return loaded
end

--- A pair of tokens' 16 bytes, for every square of a register.
local function load_pair(kind, address)
    local own = value.load(types.vector(kind, 4), address)
    return simd.lanes == 4 and own or value.shuffle(own, own, simd.lanes, function(lane) return lane % 4 end)
end

local function each_square(s, make)
    return list.of(s.pairs, function(pair)
        return list.of(QUARTERS, function(quarter) return make(pair + 1, quarter + 1) end)
    end)
end

local function zeros(s, name)
    return each_square(s, function() return value.splat(simd.register("i32"), 0):var(name) end)
end

--- Adds the products of one part of the unit, of that many columns.
local function add_products(s, sums, part, columns)
    code.define("const char *const", "own_codes", code.item("codes", stacking.operand(columns // panel.STEP, 0), part))
    code.define("const char *const", "levels", code.item("pairs", columns * s.tokens, part))
    for step = 0, columns // panel.STEP - 1, 2 do
        local w = list.of(QUARTERS, function(quarter)
            local address = code.plus("own_codes", stacking.operand(step + quarter % 2, quarter // 2))
            return value.load(simd.register("i32"), address):let("w")
        end)
        for pair, own in ipairs(sums) do
            local x = load_pair("i32", code.plus("levels", step * panel.STEP * s.tokens + 2 * DEPTH * (pair - 1)))
            x = x:let("x")
            for quarter, sum in ipairs(own) do
                sum:set(simd.add_byte_matrices(sum, w[quarter], x))
                sum:pin()
            end
        end
        code.line("KEEP_ORDER();")
    end
end

local function each_part(parts, write)
    if parts == 1 then write(0) else code.loop("part", parts, 1, function() write("part") end) end
end

--- A stack's unit ends with the register that each pair's sums start from.
local function stack_starts(s)
    code.loop("unit", "units", 1, function()
        code.define("const size_t", "at", "unit * %d", tokens.size(s.product.layout, s.unit))
        local own = ("stack + %d * unit + place / 2 * %d + place %% 2 * 8"):format(s.stack_bytes, simd.bytes)
        local start = (chain.start(s.product, 0) + ORIGIN_BITS):let("start"):slice(0, 2)
        for square = 0, simd.bytes - 1, 16 do start:store(code.plus(own, s.starts + square)) end
    end)
end

local function sum_plain(s, first)
    local parts, i32 = math.max(1, s.unit // LONGEST_UNROLLED), simd.register("i32")
    -- Each is loaded, because copying a register takes a pipe too.
    local sums = each_square(s, function(pair)
        local address = code.plus(code.item("tokens", simd.bytes, first), s.starts + (pair - 1) * simd.bytes)
        return value.new(i32, ("LOAD(volatile %s, %s)"):format(i32.name, address)):var("sum")
    end)
    each_part(parts, function(part) add_products(s, sums, part, s.unit // parts) end)
    return each_square(s, function(pair, quarter) return sums[pair][quarter]:as("f32") - ORIGIN end)
end

local function sum_multiplied(s)
    local sums = zeros(s, "sum")
    each_part(s.multipliers, function(part)
        local dots, own = zeros(s, "dot"), code.item("codes", stacking.operand(s.copies, 0), part)
        add_products(s, dots, part, s.unit // s.multipliers)
        each_square(s, function(pair, quarter)
            local address = code.plus(own, bytes.field(s, 1 + s.intercepts, quarter - 1))
            local sum = sums[pair][quarter]
            sum:set(sum + dots[pair][quarter] * value.load(sum.type, address))
        end)
    end)
    return sums
end

--- `s.pairs` of the stack's pairs of tokens, from the one numbered `first`.
local function multiply_pairs(s, first)
    local f32 = simd.register("f32")
    local function total_at(pair, token, half)
        return code.plus(code.item("totals", stacking.operand(2, 0), first), stacking.operand(2 * pair + token, half))
    end
    -- Fused with loads and stores, the shuffles would tie the totals to neighbouring registers.
    local totals = list.of(s.pairs, function(pair)
        local own = {}
        for half = 0, panel.HALVES - 1 do
            local rows = list.of(2, function(t) return value.load(f32, total_at(pair, t, half)):unfused("rows") end)
            for _, square in ipairs(by_pairs_of_lanes(simd.zip, rows[1], rows[2])) do
                table.insert(own, square:var("total"))
            end
        end
        return own
    end)
    stacking.each_unit(s, function()
        code.define("const char *const", "pairs", code.item("tokens", 2 * DEPTH, first))
        local sums = (s.multipliers > 0 and sum_multiplied or sum_plain)(s, first)
        each_square(s, function(pair, quarter)
            local total = totals[pair][quarter]
            total:set(bytes.add_unit(s, total, sums[pair][quarter],
                function(slot) return value.load(f32, code.plus("codes", bytes.field(s, slot, quarter - 1))) end,
                function(slot) return load_pair("f32", code.plus("pairs", bytes.float(s, slot, 2 * (pair - 1)))) end))
        end)
    end)
    for pair, own in ipairs(totals) do
        for half = 0, panel.HALVES - 1 do
            for t, total in ipairs(by_pairs_of_lanes(simd.unzip, own[2 * half + 1], own[2 * half + 2])) do
                total:unfused("rows"):store(total_at(pair - 1, t - 1, half))
            end
        end
    end
end

local function write_multiply(s)
    local function multiply(pairs, first) multiply_pairs(setmetatable({ pairs = pairs }, { __index = s }), first) end
    stacking.each_stack(s, function()
        code.define("const size_t", "wanted", "(strip->stacked + 1) / 2 - stack * %d", PAIRS)
        code.block(("if (wanted >= %d)"):format(PAIRS), function() multiply(PAIRS, 0) end)
        code.block("else", function() code.loop("pair", "wanted", 1, function() multiply(1, "pair") end) end)
    end)
end

---@param k Product with signed operands
---@return ByteStacking?
return function(k)
    if k.panel.group % DEPTH ~= 0 then return nil end
    -- A group's start value takes the centre away for nothing, if the weights fit with it.
    local keeps_centre = not k.form.span and not k.form.weights and k.form.largest <= k.arithmetic.highest
    local arranges_planes = can_arrange_planes(k)
    local s = bytes.lay_out {
        name = "squares", product = keeps_centre and setmetatable({ centre = k.form.centre }, { __index = k }) or k,
        least = 9, tokens = 2 * PAIRS, depth = DEPTH, planes = 1, copies = 2,
        arrange = not arranges_planes and arrange or nil, load_planes = arranges_planes and arranged_planes or nil,
        multiply = write_multiply, strip_bytes = simd.stacked_strip,
        spread = function(field) return by_pairs_of_lanes(simd.zip, field, field) end,
    }
    if s.multipliers > 0 then return s end
    local stack_levels = s.stack
    s.starts, s.stack_bytes = s.stack_bytes, s.stack_bytes + PAIRS * simd.bytes
    function s.stack()
        stack_levels(s)
        stack_starts(s)
    end
    return s
end
