-- Output that needs nothing of qloom: a header, and one C file with the runtime that it reaches,
-- the codelets of each ISA, and a few functions for each scheme.
local Unit = require "emit.unit"
local libc = require "emit.libc"
local linker = require "emit.linker"
local list = require "dsl.list"
local prelude = require "emit.prelude"
local simd = require "dsl.simd"
local sources = require "emit.sources"
local types = require "dsl.types"
local unreached = require "emit.unreached"

--- An ISA's code is compiled only where its header exists.
local ARCHITECTURES = { ["immintrin.h"] = "defined(__x86_64__)", ["arm_neon.h"] = "defined(__aarch64__)" }

--- The public functions that an operation brings with it.
local CALLED_THROUGH = {
    dequantize = "qloom_gather_rows qloom_mix_rows",
    repack = "qloom_repacked_size qloom_repack",
    prepare = "qloom_prepared_size qloom_prepare",
    matmul = "qloom_get_matmul_info qloom_matmul_scratch_size qloom_matmul qloom_matmul_tile",
}
local ANY_KERNEL = "qloom_kernel_isa qloom_run qloom_get_plan qloom_run_range"
local PRODUCTS = { repack = true, prepare = true, matmul = true }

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
        condition = #request.fallbacks > 0 and ARCHITECTURES[simd.header],
    }
end

--- Drops the codelets that nothing can reach, and returns all that is unreached.
local function prune(targets)
    local found = unreached(
        list.map(targets[1].kernels, function(kernel) return kernel.variant.format end),
        joined(targets, function(target) return target.constants end))
    for _, target in ipairs(targets) do
        for _, pattern in ipairs(found.codelets) do target.constants = target.constants:gsub(pattern, "") end
        local named = {}
        for name in target.constants:gmatch("ql_[%w_]+") do named[name] = true end
        target.codelets = list.filter(target.codelets, function(codelet) return named[codelet.name] end)
    end
    return found
end

local function codelets_of(target)
    return joined(target.codelets, function(codelet) return codelet.text end, "\n")
end

local function where_it_builds(target, text)
    return target.condition and ("#if %s\n%s#endif\n"):format(target.condition, text) or text
end

local function write_target(target)
    return where_it_builds(target, ("/* ---- Codelets for %s ---- */\n\n%s\n%s\n#undef CODELET\n\n%s")
        :format(target.name, target.prelude, codelets_of(target), target.constants))
end

local function detection(targets)
    return ("static bool ql_runs_here(const char *isa) {\n    %s\n}\n")
        :format(#targets > 1 and "return ql_isa_runs(ql_find_isa(isa));" or "(void)isa;\n    return true;")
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

local function describe(request, scheme, name, targets, multiplies)
    local texts = "NULL, NULL"
    if multiplies then
        local activations = request.parse("bits=8,block=" .. scheme.grouping.default_activation_block)
        texts = ("\n    %s,\n    %s"):format(quoted(scheme.text), quoted(activations.text))
    end
    return ("static const ql_variant %s_variants[] = {\n%s    {0},\n};\n\n"
        .. "static const ql_standalone %s_scheme = {%s, %s_variants};\n")
        :format(name, joined(targets, function(target) return variants_of(scheme, target) end), name, texts, name)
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
    local tensor_ops = list.filter(request.ops, function(op) return not PRODUCTS[op] end)
    local multiplies = #tensor_ops < #request.ops
    local names, prototypes, definitions = identifiers(request), {}, {}
    for i, scheme in ipairs(request.schemes) do
        local functions = functions_of(names[scheme], tensor_ops, multiplies)
        prototypes[i] = ("/* %s */\n%s"):format(sources.escape(scheme.text),
            joined(functions, function(f) return f.signature .. ";\n" end))
        definitions[i] = describe(request, scheme, names[scheme], targets, multiplies)
            .. joined(functions, function(f) return ("\n%s {\n    return %s;\n}\n"):format(f.signature, f.body) end)
    end
    local wanted = list.map(request.ops, function(op)
        return (CALLED_THROUGH[op] or "") .. (PRODUCTS[op] and "" or " " .. ANY_KERNEL)
    end)
    return table.concat(prototypes, "\n"), table.concat(definitions, "\n"), wanted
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

/* At some -O levels gcc cannot see that a loop over a tile's rows runs at least once. */
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
]]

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
    local unused = prune(targets)
    local generated = table.concat({
        "/* ---- What codelets are written in ---- */\n", prelude.constants .. prelude.macros,
        types.declare(joined(targets, codelets_of)), joined(targets, write_target, "\n"),
        "/* ---- The schemes ---- */\n", SMALL:format(detection(targets) .. "\n" .. definitions),
    }, "\n")
    local runtime, public = linker.link(request, generated, wanted, unused)

    local banner = ("/* Generated by qloom for %s. Do not edit.\n *\n%s */\n"):format(table.concat(isas, ", "),
        joined(request.schemes, function(scheme) return (" *     %s\n"):format(sources.escape(scheme.name)) end))
    local guard = ("QLOOM_GENERATED_%s_H"):format(request.prefix)
    local headers = sources.paste(request, { "qloom_matmul.h" })
    local source = banner
        .. table.concat({ PREAMBLE:format(request.prefix), libc(runtime), SMALL:format(runtime), generated }, "\n")
    return {
        { name = request.prefix .. ".h", text = HEADER:format(banner, guard, guard, headers, prototypes, public) },
        { name = request.prefix .. ".c", text = source },
    }
end
