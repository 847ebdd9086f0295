-- Output that needs nothing of qloom: a header, and one C file with the runtime, the
-- codelets of each ISA, and a few functions for each scheme.
local Unit = require "emit.unit"
local join = require "emit.join"
local driver = require "driver"
local list = require "dsl.list"
local prelude = require "emit.prelude"
local sources = require "emit.sources"
local switches = require "emit.switches"
local types = require "dsl.types"

--- The public functions that an operation brings with it.
local CALLED_THROUGH = {
    dequantize = "qloom_gather_rows qloom_mix_rows",
    repack = "qloom_repacked_size qloom_repack",
    prepare = "qloom_prepared_size qloom_prepare",
    matmul = "qloom_get_matmul_info qloom_matmul_scratch_size qloom_matmul qloom_matmul_tile",
}
local ANY_KERNEL = "qloom_kernel_isa qloom_run qloom_get_plan qloom_run_range"
local ALWAYS = "qloom_type_name qloom_op_name"
local IS_TENSOR_OP = {}
for _, operation in ipairs(driver.operations) do IS_TENSOR_OP[operation.name] = true end

local function joined(items, write, separator)
    return table.concat(list.map(items, write), separator)
end

local function quoted(text)
    -- C11 promises no longer a literal than this.
    return ('%s"%s"'):format(#text > 4095 and "__extension__ " or "", sources.escape(text))
end

-- ---- ISAs ----

--- Plans one ISA, and notes what depends on its being the target.
local function target_of(request, plan, isa)
    local unit, kernels = plan(request, isa)
    local formats = list.map(kernels, function(kernel) return unit:format(kernel.variant.format) end)
    return {
        name = isa, kernels = kernels, formats = formats, prelude = prelude.target("static"),
        codelets = unit.codelets, constants = table.concat(unit.constants, "\n"),
        condition = #request.fallbacks > 0 and prelude.condition(),
    }
end

local function codelets_of(target)
    return joined(target.codelets, function(codelet) return codelet.text end, "\n")
end

local function where_it_builds(target, text)
    return target.condition and ("#if %s\n%s#endif\n"):format(target.condition, text) or text
end

local function write_target(target)
    return where_it_builds(target, ("/* ---- Codelets for %s ---- */\n\n%s\n%s\n%s\n%s")
        :format(target.name, target.prelude, codelets_of(target), prelude.undefine(target.prelude), target.constants))
end

--- The preprocessor's condition for detecting the CPU. Only an operating system can tell what an Arm
--- CPU runs, so without one a single ISA is taken on trust.
local function asks_cpu(isas)
    if #isas > 1 then return "1" end
    if isas[1] == "portable" then return "0" end
    return "defined(__x86_64__) || defined(__i386__) || \\\n"
        .. "    __STDC_HOSTED__ && (defined(__linux__) || defined(__APPLE__) || defined(_WIN32))"
end

-- ---- Schemes ----

--- A C identifier for each scheme, from its name. NAME_matmul_lookup must not be another's lookup.
local function identifiers(request)
    local taken, names = {}, {}
    for _, scheme in ipairs(request.schemes) do
        local stem = request.prefix .. "_" .. scheme.name:gsub("=", ""):gsub("%W+", "_"):sub(1, 48):gsub("_$", "")
        local name, count = stem, 1
        while taken[name] or taken[name .. "_matmul"] do
            name, count = ("%s_%d"):format(stem, count + 1), count + 1
        end
        names[scheme], taken[name], taken[name .. "_matmul"] = name, true, true
    end
    return names
end

local function variants_of(scheme, target)
    return where_it_builds(target, joined(target.kernels, function(kernel, i)
        if kernel.scheme ~= scheme then return "" end
        return ('    {"%s", %s, 0x%03X, %s, %s},\n'):format(target.name, Unit.enum("QLOOM_", kernel.variant.type),
            kernel.op_mask, target.formats[i], kernel.codelets)
    end))
end

local function describe(scheme, name, targets, multiplies)
    local text = multiplies and "\n    " .. quoted(scheme.text) or "NULL"
    return ("static const ql_variant %s_variants[] = {\n%s    {0},\n};\n\n"
        .. "static const ql_standalone %s_scheme = {%s, %s_variants};\n")
        :format(name, joined(targets, function(target) return variants_of(scheme, target) end), name, text, name)
end

--- A function that passes its parameters, given in two lines, on to the runtime's `callee`.
local function forward(name, suffix, callee, first_line, second_line, constant)
    local opening = ("qloom_status %s_%s("):format(name, suffix:gsub("-", "_"))
    local signature = ("%s%s,\n%s%s, qloom_error *error)"):format(opening, first_line, (" "):rep(#opening), second_line)
    local arguments = { "&" .. name .. "_scheme", constant }
    for parameter in signature:gmatch("([%w_]+)[,)]") do arguments[#arguments + 1] = parameter end
    return { signature = signature, body = ("ql_standalone_%s(%s)"):format(callee, table.concat(arguments, ", ")) }
end

local function functions_of(name, tensor_ops, multiplies)
    local functions = {
        forward(name, "get_sizes", "sizes", "qloom_type type, const qloom_shape *shape",
            "int64_t groups, qloom_sizes *sizes"),
    }
    for _, op in ipairs(tensor_ops) do
        functions[#functions + 1] = forward(name, op, "run", "qloom_type type, const qloom_call *call",
            "const qloom_parallel *parallel", Unit.enum("QLOOM_", op))
    end
    functions[#functions + 1] = #tensor_ops > 0 and forward(name, "lookup", "lookup",
        "qloom_kernel *kernel, qloom_op op, qloom_type type", "const qloom_lookup_options *options") or nil
    functions[#functions + 1] = multiplies and forward(name, "matmul_lookup", "matmul_lookup",
        "qloom_matmul_kernel *kernel", "const qloom_matmul_options *options") or nil
    return functions
end

--- Returns the schemes' prototypes, their definitions, and the public functions that go with them.
local function write_schemes(request, targets)
    local tensor_ops = list.filter(request.ops, function(op) return IS_TENSOR_OP[op] end)
    local multiplies = #tensor_ops < #request.ops
    local names, prototypes, definitions = identifiers(request), {}, {}
    for i, scheme in ipairs(request.schemes) do
        local functions = functions_of(names[scheme], tensor_ops, multiplies)
        prototypes[i] = ("/* %s */\n%s"):format(sources.escape(scheme.text),
            joined(functions, function(f) return f.signature .. ";\n" end))
        definitions[i] = describe(scheme, names[scheme], targets, multiplies)
            .. joined(functions, function(f) return ("\n%s {\n    return %s;\n}\n"):format(f.signature, f.body) end)
    end
    local wanted = list.map(request.ops, function(op)
        return (CALLED_THROUGH[op] or "") .. (IS_TENSOR_OP[op] and " " .. ANY_KERNEL or "")
    end)
    return table.concat(prototypes, "\n"), table.concat(definitions, "\n"), table.concat(wanted, " ") .. " " .. ALWAYS
end

--- The `wanted` of the headers' functions take the user's prefix, and the others become static.
--- Returns the prototypes of the first, and the C that renames them all.
local function rename_public(headers, prefix, wanted)
    local prototypes, renamings = {}, {}
    for result, stem, parameters in headers:gmatch("\nQLOOM_API ([^(]-)qloom_([%w_]+)(%b())") do
        local name = prefix .. "_" .. stem
        if wanted:find("qloom_" .. stem .. "%f[^%w_]") then
            local indent = (" "):rep(#result + #name + 1)
            prototypes[#prototypes + 1] = ("%s%s%s;\n"):format(result, name, parameters:gsub("\n +", "\n" .. indent))
        else
            name = "ql_private_" .. stem
            renamings[#renamings + 1] = ("static __typeof__(qloom_%s) %s;\n"):format(stem, name)
        end
        renamings[#renamings + 1] = ("#define qloom_%s %s\n"):format(stem, name)
    end
    return table.concat(prototypes), table.concat(renamings)
end

-- ---- Files ----

local SMALL = [[
/* The time goes into the codelets, and clang would double the rest by unrolling and inlining it. */
#if defined(__clang__) && !defined(QLOOM_NO_MINSIZE)
#pragma clang attribute push(__attribute__((minsize)), apply_to = function)
#endif

%s
#if defined(__clang__) && !defined(QLOOM_NO_MINSIZE)
#pragma clang attribute pop
#endif
]]

local PREAMBLE = [[
#include "%s.h"

%s
#if %s
#define QL_ASKS_CPU 1
#else
#define QL_ASKS_CPU 0
#endif

/* ---- What these schemes need of the runtime ---- */

%s
/* ---- The library's functions, under this bundle's names ---- */

%s]]

local HEADER = [[
%s#ifndef %s
#define %s

/* qloom's headers are here for their types. What this output defines is declared after them. */

%s
#ifdef __cplusplus
extern "C" {
#endif

/* ---- Schemes. These work as qloom_get_sizes, qloom_run and the lookups do. ---- */

%s
/* ---- For the kernels that this file's lookups find, and no others ---- */

%s
#ifdef __cplusplus
}
#endif
#endif
]]

---@param request table
---@param plan fun(request: table, isa: string): Unit, Kernel[]
---@return {name: string, text: string}[]
return function(request, plan)
    local isas = { request.isa, table.unpack(request.fallbacks) }
    local targets = list.map(isas, function(isa) return target_of(request, plan, isa) end)
    local prototypes, definitions, wanted = write_schemes(request, targets)
    local settings = switches(targets)
    local generated = table.concat({
        "/* ---- What codelets are written in ---- */\n", prelude.constants .. prelude.macros,
        types.declare(joined(targets, codelets_of)), joined(targets, write_target, "\n"),
        "/* ---- The schemes ---- */\n", SMALL:format(definitions),
    }, "\n")
    local runtime = join(request, { ["base/cpu.c"] = "QL_ASKS_CPU" })

    local banner = ("/* Generated by qloom for %s. Do not edit.\n *\n%s */\n"):format(table.concat(isas, ", "),
        joined(request.schemes, function(scheme) return (" *     %s\n"):format(sources.escape(scheme.name)) end))
    local guard = ("QLOOM_GENERATED_%s_H"):format(request.prefix)
    local headers = sources.paste(request, { "qloom_matmul.h" })
    local public, renamings = rename_public(headers, request.prefix, wanted)
    local preamble = PREAMBLE:format(request.prefix, request.source("runtime/standalone/bundle.h"), asks_cpu(isas),
        settings, renamings)
    local source = banner .. sources.notice(request)
        .. table.concat({ preamble, SMALL:format(runtime), generated }, "\n")
    return {
        { name = request.prefix .. ".h", text = HEADER:format(banner, guard, guard, headers, prototypes, public) },
        { name = request.prefix .. ".c", text = source },
    }
end
