-- The codelets that multiply a panel by a few tokens of integers. As a rule each group's sum is scaled
-- in floats (groups.lua). Where many groups share a scale, their sums stay integers (spans.lua).
local code = require "dsl.code"
local driver = require "driver"
local folding = require "matmul.folding"
local groups = require "matmul.groups"
local list = require "dsl.list"
local lower = require "formula.lower"
local panel = require "matmul.panel"
local prepare = require "matmul.prepare"
local simd = require "dsl.simd"
local spans = require "matmul.spans"
local tokens = require "matmul.tokens"
local weights = require "matmul.weights"

local integer = {}

local LONGEST_UNROLLED = 96 -- columns of a unit; a longer one has the fewest codelets that will do

--- Text that is equal where the products are.
---@param k Product
---@return string
function integer.signature(k)
    local form, a = k.form, k.arithmetic
    return table.concat({
        panel.signature(k.panel), panel.field_signature(k.panel), table.concat(form.weights or {}, " "),
        a.name, a.chain, k.centre, form.centre or 0, form.span or 0, k.fold and k.fold.bias or "",
        k.is_one_chain and "one chain" or "", form.intercept_lasts and "lasts" or "",
        form.multiplier and (form.multiplier.is_odd and "odd" or form.multiplier.offset) or 0,
        lower.signature(k.scheme, { form.slope, form.intercept }, {}),
    }, "; ")
end

--- Many tokens repay the work of folding, and have sums enough to keep the ports full without a break.
local function for_tokens(k, count)
    if count <= driver.FEW_TOKENS or k.panel.is_expanded then return k end
    local is_plain = k.form.span and not k.form.multiplier and k.arithmetic.lane_bits == 32
    return is_plain and setmetatable({ is_one_chain = true }, { __index = k }) or folding.product(k) or k
end

--- Few tokens may meet several panels side by side, whose sums then wait in memory. Where registers
--- could hold those of one panel, that case has a body of its own. It pays only where arithmetic is the
--- limit: wider codes in groups come from memory a few percent slower with it.
local function write(k)
    local body = k.form.span and spans.write or groups.write
    k.awaits_memory = k.tokens <= driver.FEW_TOKENS and not k.panel.is_expanded
    if not k.awaits_memory then return body(k) end
    local with_streams = setmetatable({ has_streams = true }, { __index = k })
    local is_busy = k.form.span or k.panel.planes[1].width < 4
    if not (simd.may_read_one_stream and is_busy) then return body(with_streams) end
    code.block("if (panels == 1)", function() body(k) end)
    code.block("else", function() body(with_streams) end)
end

local function multiplier(unit, k, count, expanded)
    local a = k.arithmetic
    local own = { tokens = count, halves = panel.HALVES }
    if expanded then own.keeps, own.centre = expanded.panel, expanded.centre end
    return unit:codelet {
        shape = "ql_multiplier", key = integer.signature(k) .. (expanded and "; keeps" or ""),
        name = ("multiply_%s%s_%dx%d"):format(k.panel.is_expanded and "expanded_" or "", a.name, count, k.panel.rows),
        about = ("%d x %s, in chains of %d columns."):format(count, panel.signature(k.panel), a.chain),
        write = function() write(setmetatable(own, { __index = k })) end,
    }
end

local function by_tokens(unit, k, counts)
    local codelets = {}
    for _, count in ipairs(counts) do
        codelets[("[%d]"):format(count)] = multiplier(unit, for_tokens(k, count), count)
    end
    return codelets
end

---@param scheme Scheme
---@param p Panel
---@param form Affine
---@param a Arithmetic
---@return Product
function integer.product(scheme, p, form, a)
    local layout = tokens.layout(p, a, form.span or scheme.grouping.rounding_block)
    local k = { scheme = scheme, panel = p, form = form, arithmetic = a, layout = layout }
    k.centre = weights.centre(k, form.weights and a.item_size == 1)
    return k
end

--- The members of a ql_arithmetic. All but a panel's first serve unusual activations, and get fewer codelets.
---@param unit Unit
---@param k Product
---@param is_first boolean
---@return table
function integer.codelets(unit, k, is_first)
    local a, counts = k.arithmetic, k.arithmetic.counts
    local members = {
        operand = unit.enum("QL_OPERAND_", a.name), span = k.form.span, tokens = prepare.codelets(unit, a, k.layout),
    }
    local many = a.expanded_counts or { table.unpack(counts, 2) }
    local expanding = is_first and list.filter(a.expanded_counts and { many[#many] } or counts, function(count)
        return count > driver.FEW_TOKENS
    end)[1]
    if expanding then
        local from = for_tokens(k, expanding)
        local to = weights.expanded(from)
        members.expanded = {
            expand = multiplier(unit, from, expanding, to), tokens = expanding,
            by_tokens = by_tokens(unit, to, many),
            unit = to.panel.unit, unit_bytes = to.panel.unit_bytes,
        }
    end
    members.by_tokens = by_tokens(unit, k, list.filter(counts, function(count, position)
        if count == 1 or k.panel.unit > LONGEST_UNROLLED then return count == 1 end
        return is_first and count ~= expanding or not is_first and position == #counts
    end))
    return members
end

return integer
