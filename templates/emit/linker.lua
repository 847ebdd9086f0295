-- Links generated C with the runtime, at the source: it pastes the declarations that the generated
-- text reaches, and no others. The runtime's functions become static, and its public ones take the
-- user's prefix. As with a linker's order, runtime/standalone/ overrides the rest.
local list = require "dsl.list"
local outline = require "emit.outline"

local linker = {}

local PUBLIC, OVERRIDES = "^include/", "^runtime/standalone/"

--- What generated code would include, were it a file of the runtime.
local GENERATED_INCLUDES = { "standalone/standalone.h", "product/panels.h", "base/cpu.h" }

-- ---- Reading ----

local function is_external(declaration)
    local first_word = declaration.code:gsub("^__attribute__%b()%s*", ""):match("^[%w_]*")
    return not declaration.directive and not ("static typedef enum struct union"):find(first_word, 1, true)
end

local function read_file(path, text)
    local declarations = outline.read(text)
    local file = { path = path, is_header = path:find("%.h$") ~= nil, includes = {}, own = {} }
    if file.is_header and declarations[1].directive == "ifndef" then
        declarations = table.move(declarations, 3, #declarations - 1, 1, {}) -- the include guard
    end
    file.declarations = list.filter(declarations, function(declaration)
        declaration.file = file
        file.includes[#file.includes + 1] = declaration.text:match('^#include "(.-)"')
        return not declaration.text:find('^#include "')
    end)
    return file
end

--- Of a public header, only the functions matter: the output's own header has the rest.
local function read_public(path, text)
    local file = read_file(path, (text:gsub("#ifdef __cplusplus\n.-#endif\n", "")))
    file.is_public = true
    file.declarations = list.filter(file.declarations, function(each) return each.code:find("^QLOOM_API") end)
    return file
end

local function enter(scope, declaration)
    for _, name in ipairs(declaration.names) do
        scope[name] = scope[name] or {}
        table.insert(scope[name], declaration)
    end
end

--- Returns the files, and the declarations of each external name.
local function read_runtime(request)
    local files, shared = {}, {}
    for _, path in ipairs(request.paths) do
        if path:find("%.[ch]$") then
            local file = (path:find(PUBLIC) and read_public or read_file)(path, request.source(path))
            files[#files + 1], files[path:match("/(.*)")] = file, file
            for _, declaration in ipairs(file.declarations) do
                enter(is_external(declaration) and shared or file.own, declaration)
            end
        end
    end
    return files, shared
end

--- Of an external function, or of a static one whose name only one file uses.
local function declarations_of(name, files, shared)
    if shared[name] then return shared[name] end
    local owners = list.filter(files, function(file) return file.own[name] end)
    assert(#owners == 1, ("%d files of the runtime define %s"):format(#owners, name))
    return owners[1].own[name]
end

--- Empties the definition of a function that is never called, so that what it calls stays out.
local function hollow(declaration)
    local signature = declaration.text:match("^(.-%)) {\n")
    if not signature then return end
    local casts = {}
    for parameter in signature:gsub("__attribute__%b()", ""):gmatch("([%w_]+)[,)]") do
        casts[#casts + 1] = "(void)" .. parameter
    end
    declaration.comment = "/* Nothing in this file comes here. */\n"
    declaration.text = ("%s {\n    %s;\n    __builtin_unreachable();\n}\n"):format(signature, table.concat(casts, ", "))
    declaration.code = outline.mask(declaration.text)
end

-- ---- Reaching ----

--- The types, constants and static functions that a file sees: its own, and its headers'.
local function scope_of(file, files)
    if not file.scope then
        file.scope = {}
        for _, path in ipairs(file.includes) do
            for name, declarations in pairs(files[path] and scope_of(files[path], files) or {}) do
                file.scope[name] = declarations
            end
        end
        for name, declarations in pairs(file.own) do file.scope[name] = declarations end
    end
    return file.scope
end

local function without_overridden(declarations)
    local function overrides(each) return each.file.path:find(OVERRIDES) and not each.file.is_header end
    if #list.filter(declarations, overrides) == 0 then return declarations end
    return list.filter(declarations, function(each) return each.file.is_header or overrides(each) end)
end

local function reach(declaration, files, shared)
    local file = declaration.file
    if declaration.reached then return end
    declaration.reached = true
    local function reach_all(declarations)
        for _, each in ipairs(declarations) do reach(each, files, shared) end
    end
    if not file.reached then
        file.reached = true
        -- These complete a type that another header has named.
        reach_all(list.filter(file.declarations, function(each) return each.code:find("^struct ") end))
    end
    outline.identifiers(declaration.code, function(name)
        reach_all(scope_of(file, files)[name] or without_overridden(shared[name] or {}))
    end)
end

--- The files that were reached, each after those that it includes.
local function in_order(files)
    local ordered, seen = {}, {}
    local function visit(file)
        if not file or seen[file] then return end
        seen[file] = true
        for _, path in ipairs(file.includes) do visit(files[path]) end
        if file.reached then ordered[#ordered + 1] = file end
    end
    for _, file in ipairs(files) do
        if file.is_header then visit(file) end
    end
    for _, file in ipairs(files) do visit(file) end
    return ordered
end

-- ---- Writing ----

--- A file keeps its private names, unless an earlier file has taken one.
local function avoid_clashes(file, taken)
    for name, declarations in pairs(file.own) do
        if declarations[1].reached then
            declarations.alias = taken[name] and file.path:match("/(.*)%."):gsub("/", "_") .. "_" .. name or nil
            taken[name] = true
        end
    end
end

local function rename(declaration)
    local parts, done = {}, 0
    outline.identifiers(declaration.code, function(name, at)
        local meant = declaration.file.scope[name]
        if not (meant and meant.alias) then return end
        parts[#parts + 1] = declaration.text:sub(done + 1, at - 1) .. meant.alias
        done = at + #name - 1
    end)
    return table.concat(parts) .. declaration.text:sub(done + 1)
end

--- Parameters on later lines stay under the first.
local function realign(text)
    local opening, head, rest = text:match("^([^(\n]*%()([^{;]*)(.*)")
    return opening and opening .. head:gsub("\n +", "\n" .. (" "):rep(#opening)) .. rest or text
end

local function write_declaration(declaration, public)
    local text = rename(declaration):gsub("qloom_[%w_]+", public)
    if is_external(declaration) then
        local linkage = public[declaration.names[1]] and "" or "static "
        text = realign(linkage .. text:gsub("QL_INTERNAL ", ""):gsub("^QLOOM_API ", ""))
    end
    return declaration.comment:gsub("qloom_[%w_]+", public) .. text
end

-- Without a hosted C library there may be no such headers, but the compiler knows what is in them.
local HOSTED = { ["math.h"] = true, ["stdio.h"] = true, ["stdlib.h"] = true, ["string.h"] = true }

local function is_kept(declaration)
    if declaration.code:find("^extern ") then return false end -- a static array cannot be declared ahead
    if declaration.directive and declaration.directive ~= "define" then
        return not HOSTED[declaration.code:match("^#include <(.-)>") or ""]
    end
    return declaration.reached
end

local function write_file(file, public)
    local parts, spaced = {}, true
    for _, declaration in ipairs(file.declarations) do
        spaced = spaced or declaration.spaced
        if is_kept(declaration) then
            parts[#parts + 1] = (spaced and "\n" or "") .. write_declaration(declaration, public)
            spaced = false
        end
    end
    return table.concat(parts)
end

local KNOWN = [[
/* In this file the member always has that value. Saying so lets the compiler drop dead branches. */
__attribute__((unused)) static inline int ql_known(int member, int value) {
    (void)member;
    return value;
}

]]

--- Wraps the plain readings of such members, as `a->b[i].member` is. Any other may stay as it is.
local function mark_known(text, members)
    local code = outline.mask(text)
    return (text:gsub("()([%a_][%w_.>%[%]-]*[.>]([%w_]+))()", function(from, reading, member, after)
        if not members[member] or code:sub(from, after - 1) ~= reading then return end
        local is_whole = not code:find("^[.>]", from - 1) and not reading:gsub("%b[]", ""):find("[%[%]]")
        if is_whole and not code:find("^ = ", after) then
            return ("ql_known(%s, %s)"):format(reading, members[member])
        end
    end))
end

--- Returns the runtime that `generated` needs, and the prototypes of the public functions in it.
---@param request table
---@param generated string C that will follow the runtime
---@param wanted string[] public functions to include besides
---@param unused Unreached of the runtime, by that C
---@return string, string
function linker.link(request, generated, wanted, unused)
    local files, shared = read_runtime(request)
    for _, name in ipairs(unused.functions) do
        for _, declaration in ipairs(declarations_of(name, files, shared)) do hollow(declaration) end
    end
    local root = { includes = GENERATED_INCLUDES, own = {}, declarations = {} }
    reach({ code = outline.mask(generated) .. table.concat(wanted, " "), file = root }, files, shared)

    local public, taken, source, prototypes = {}, {}, {}, {}
    for name, declarations in pairs(shared) do
        taken[name] = true
        if declarations[1].file.is_public and declarations[1].reached then
            public[name] = name:gsub("^qloom", request.prefix)
        end
    end
    for _, file in ipairs(in_order(files)) do
        avoid_clashes(file, taken)
        local text = write_file(file, public)
        if file.is_public then
            prototypes[#prototypes + 1] = text
        else
            source[#source + 1] = ("/* ---- %s ---- */\n%s"):format(file.path, text)
        end
    end
    return KNOWN .. mark_known(table.concat(source, "\n"), unused.members), table.concat(prototypes)
end

return linker
