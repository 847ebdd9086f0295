-- What a bundle's schemes can never reach of the driver and of their own codelets. The library keeps
-- it all, since one table entry there serves a scheme on every axis.
local list = require "dsl.list"

local FLAT, LONGEST_RUN = 1000, 32768 -- QL_FLAT and QL_LONGEST_RUN

local function no_format(test)
    return function(bundle) return list.all(bundle.formats, function(format) return not test(format) end) end
end

local function no_member(pattern)
    return function(bundle) return not bundle.constants:find(pattern) end
end

local function is_nested(format)
    return format.field.scale_scale ~= nil
end

local function is_indexed(format)
    return format.blocking == "map" or format.pack_axis == FLAT
end

local function has_long_blocks(format)
    local is_fixed = format.blocking == "run" or format.blocking == "tile"
    return not is_fixed or format.block * format.block_rows > LONGEST_RUN
end

local function has_blocks_in_columns(format)
    return format.blocking ~= "run" or format.block == 1 or format.axis ~= -1 or is_indexed(format)
end

--- Where `when` holds, the runtime's `functions` are never called, nor the codelets that the pattern
--- `codelets` finds in the constants. The `members`, of any struct, have the value given, or 0.
local RULES = {
    {   -- These serve a kernel without codelets, or one with a parsed scheme.
        when = function() return true end,
        functions = "ql_interpret ql_interpret_repack ql_interpret_codes ql_interpret_floats ql_bind "
            .. "ql_default_activations check_given_zeros convert_fields unpack_batch",
    },
    { when = no_member "%.table_size = [1-9]", functions = "ql_build_codebook", members = "table_size" },
    { when = no_member "QL_PACKED", functions = "ql_move_packed" },
    { when = no_member "%.reordered = ", members = "reordered" },
    { when = no_member "%.search = ", functions = "ql_search_slab" },
    { when = no_member "%.share = ", functions = "share_stats share_part gather_shares" },
    { when = no_member "%.weighs = ", members = "weighs" },
    { when = no_member "%.refuse_", members = "refuse_tail refuse_empty" },
    { when = no_member "%.blocking = QL_BLOCK_[^R]", members = "blocking=QL_BLOCK_RUN" },
    { when = no_format(is_nested), functions = "ql_move_shared", members = "shared_by per_tensor" },
    {
        when = no_format(is_indexed),
        functions = "schedule_indexed run_indexed run_calibration", members = "mapped ragged_flat",
    },
    { when = no_format(has_long_blocks), functions = "schedule_in_parts run_part" },
    { when = no_format(has_blocks_in_columns), codelets = "%.lanes = ql_[%w_]+,%s*" },
    {
        when = no_format(function(format) return format.pack_axis ~= -1 end),
        functions = "run_across", codelets = "%.across = ql_[%w_]-pack_[%w_]+,%s*",
    },
}

---@class Unreached
---@field functions string[]
---@field codelets string[] patterns
---@field members table<string, string> the value of each

---@param formats Format[] of the schemes; the default activations reach nothing that a rule names
---@param constants string C that describes the formats and their codelets
---@return Unreached
return function(formats, constants)
    local found = { functions = {}, codelets = {}, members = {} }
    for _, rule in ipairs(RULES) do
        if rule.when { formats = formats, constants = constants } then
            for name in (rule.functions or ""):gmatch("%S+") do table.insert(found.functions, name) end
            for name, value in (rule.members or ""):gmatch("([%w_]+)=?(%S*)") do
                found.members[name] = value == "" and "0" or value
            end
            found.codelets[#found.codelets + 1] = rule.codelets
        end
    end
    return found
end
