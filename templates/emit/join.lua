-- The runtime as one text: whole files, each after the headers that it includes. As in SQLite's
-- amalgamation, everything becomes static, and the compiler drops what nothing calls. So a name at
-- file scope must be unique among these files, and whatever they call must be defined in one.
local list = require "dsl.list"

--- Folders and files. What needs a parsed scheme stays out, or stands within #ifndef QL_BUNDLE.
local JOINED = {
    "base/", "format/", "tensor/", "product/", "api/call.c", "api/matmul/", "interpreter/numbers.c", "standalone/",
}
local LEFT_OUT = { ["api/matmul/activations.c"] = true, ["api/matmul/sort.c"] = true }

--- standalone/bundle.h includes these, or does without them.
local HOSTED = { ["math.h"] = "", ["stdio.h"] = "", ["stdlib.h"] = "", ["string.h"] = "" }

local function is_joined(path)
    if not path:find("%.c$") or LEFT_OUT[path] then return false end
    return not list.all(JOINED, function(start) return path:sub(1, #start) ~= start end)
end

--- What files share is named ql_something, and its declarations start a line.
local function make_static(text)
    return (text:gsub("QL_INTERNAL ", ""):gsub("\nextern [^;\n]*;", "")
        :gsub("\n((%a[%w_]*)[%w_ ]* %**ql_[%w_]+[(%[])", function(opening, first_word)
            if first_word ~= "static" and first_word ~= "typedef" then return "\nstatic " .. opening end
        end))
end

--- The public headers are left to the bundle's own header.
---@param request table
---@param conditions table<string, string> for the preprocessor, on which some files are compiled
---@return string
return function(request, conditions)
    local parts, seen = {}, {}
    local function add(path)
        if seen[path] or not path:find("/") then return "" end
        seen[path] = true
        local text = request.source("runtime/" .. path):gsub('#include "([^"]+)"[^\n]*\n', add)
        text = make_static(text:gsub("#include <([^>]+)>\n", HOSTED))
        if conditions[path] then text = ("#if %s\n%s#endif\n"):format(conditions[path], text) end
        parts[#parts + 1] = ("/* ---- runtime/%s ---- */\n\n%s"):format(path, text)
        return ""
    end
    for _, path in ipairs(request.paths) do
        local inner = path:match("^runtime/(.*)")
        if inner and is_joined(inner) then add(inner) end
    end
    return table.concat(parts, "\n")
end
