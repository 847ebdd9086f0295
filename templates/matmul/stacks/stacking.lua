-- Some instructions multiply whole matrices, and want their operands in an order of their own. Many
-- tokens repay making it: a few at a time are interleaved into a "stack", and a strip of weights is
-- expanded to match. Panels and prepared tokens stay as they are, for the codelets of few tokens.
--
-- bytes.lua and bf16.lua lay out the two sides. The modules beside them, which an ISA's table names,
-- choose the shape and multiply.
local code = require "dsl.code"
local panel = require "matmul.panel"
local simd = require "dsl.simd"

local stacking = {}

---@class Stacking
---@field name string
---@field least integer tokens that repay it
---@field tokens integer in a stack
---@field planes integer operands that a weight is split into
---@field unit integer columns
---@field unit_bytes integer of the expanded weights
---@field stack_bytes integer
---@field strip_bytes? integer as in ql_stacking
---@field shape string equal where the layouts are
---@field stack fun(s: Stacking)
---@field expand fun(s: Stacking)
---@field multiply fun(s: Stacking)
---@field enter? fun(s: Stacking)
---@field leave? fun(s: Stacking)
---@field needs_bf16_dots? boolean as in ql_stacking

--- Where a vector of a unit of expanded weights is.
---@param vector integer
---@param half integer
---@return integer
function stacking.operand(vector, half)
    return (vector * panel.HALVES + half) * simd.bytes
end

--- Runs `write` for each stack, with `totals` at its own.
---@param s Stacking
---@param write fun()
function stacking.each_stack(s, write)
    code.loop("stack", "stacks", 1, function()
        code.define("char *const", "totals", code.item("first_totals", s.tokens * panel.HALVES * simd.bytes, "stack"))
        write()
    end)
end

--- Within that, runs `write` for each unit, with `codes` at its weights and `tokens` at its part of the stack.
---@param s Stacking
---@param write fun()
function stacking.each_unit(s, write)
    code.loop("unit", "units", 1, function()
        code.define("const char *const", "codes", code.item("first_codes", s.unit_bytes, "unit"))
        code.define("const char *const", "tokens", code.item("token0", s.stack_bytes, "stack * units + unit"))
        panel.prefetch_next(s.unit, "stack * units + unit")
        write()
    end)
end

--- Returns the address of a ql_stacking.
---@param unit Unit
---@param s Stacking
---@param source string equal where the tokens and the weights that it starts from are
---@return string
function stacking.describe(unit, s, source)
    local function codelet(step, shape, about, key)
        return s[step] and unit:codelet {
            shape = shape, name = step .. "_" .. s.name, key = s.shape .. (key or ""), about = about:format(s.shape),
            write = function() s[step](s) end,
        }
    end
    return unit:struct("stacking", "ql_stacking", {
        least = s.least, tokens = s.tokens, unit = s.unit, unit_bytes = s.unit_bytes, stack_bytes = s.stack_bytes,
        strip_bytes = s.strip_bytes, needs_bf16_dots = s.needs_bf16_dots,
        stack = codelet("stack", "ql_stacker", "A token, into %s.", source),
        expand = codelet("expand", "ql_multiplier", "Expands a strip for %s.", source),
        multiply = codelet("multiply", "ql_multiplier", "An expanded strip times %s."),
        enter = codelet("enter", "ql_hook", "Sets the unit up for %s."),
        leave = codelet("leave", "ql_hook", "Gives the unit back as it was before %s."),
    })
end

return stacking
