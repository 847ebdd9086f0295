-- Sets the switches of runtime/base/switches.h for a bundle's schemes. The library has them all on,
-- since one table entry there serves a scheme on every axis.
local driver = require "driver"
local list = require "dsl.list"

local function is_indexed(format)
    return format.blocking == "map" or format.pack_axis == driver.FLAT
end

local function has_long_blocks(format)
    local is_fixed = format.blocking == "run" or format.blocking == "tile"
    return not is_fixed or format.block * format.block_rows > driver.LONGEST_RUN
end

local function has_blocks_in_columns(format)
    return format.blocking ~= "run" or format.block == 1 or format.axis ~= -1 or is_indexed(format)
end

local function is_spaced(format)
    return format.blocking == "tile" or format.block % driver.COLUMNS_A_STEP > 0
end

--- A switch is on if some format passes its `test`, or the kernels' constants hold its `member`.
--- While it is off, the driver does not call its `codelets`.
local SWITCHES = {
    { name = "TABLES", member = "%.table_size = [1-9]" },
    { name = "PACKED", member = "%.placement = QL_PACKED" },
    { name = "SEARCH", member = "%.gather = " },
    { name = "GRIDS", test = function(format) return format.vectors end },
    { name = "SPANS", test = function(_, scheme) return scheme.grouping.span > 0 end },
    { name = "STACKS", member = "%.stacking = " },
    { name = "NESTED", test = function(format) return format.field.scale_scale end },
    { name = "INDEXED", test = is_indexed },
    { name = "LONG_BLOCKS", test = has_long_blocks },
    { name = "SPACED", test = is_spaced },
    {
        name = "LOOSE_CODES", member = "%.spread_records = NULL", codelets = "%.spread_codes = ql_[%w_]+,%s*",
        test = function(format) return has_blocks_in_columns(format) or format.pack_axis ~= -1 end,
    },
    { name = "UNPACKING", codelets = "%.read_codes = ql_[%w_]+,%s*" },
    { name = "GATHERING" },
    { name = "LANES", test = has_blocks_in_columns, codelets = "%.lanes = ql_[%w_]+,%s*" },
    {
        name = "ACROSS", test = function(format) return format.pack_axis ~= -1 end,
        codelets = "%.across = ql_[%w_]-pack_[%w_]+,%s*",
    },
}

local function drop_codelets(target, pattern)
    target.constants = target.constants:gsub(pattern, "")
    local named = {}
    for name in target.constants:gmatch("ql_[%w_]+") do named[name] = true end
    target.codelets = list.filter(target.codelets, function(codelet) return named[codelet.name] end)
end

--- Returns the switches as C, and takes from the targets the codelets that are switched off.
---@param targets {kernels: Kernel[], codelets: table[], constants: string}[] one for each ISA
---@return string
return function(targets)
    local constants = table.concat(list.map(targets, function(target) return target.constants end))
    local lines = list.map(SWITCHES, function(switch)
        local function passes(kernel) return switch.test(kernel.variant.format, kernel.scheme) end
        local is_on = switch.member and constants:find(switch.member)
            or switch.test and #list.filter(targets[1].kernels, passes) > 0
        for _, target in ipairs(switch.codelets and not is_on and targets or {}) do
            drop_codelets(target, switch.codelets)
        end
        return ("    QL_WITH_%s = %d,\n"):format(switch.name, is_on and 1 or 0)
    end)
    return ("enum {\n%s};\n"):format(table.concat(lines))
end
