-- The runtime's own sources, for output that has to stand alone.
local sources = {}

--- The text of some files, each local header pasted where it is first included.
---@param request table
---@param paths string[] as an #include names them
---@return string
function sources.paste(request, paths)
    local seen = {}
    local function paste(path)
        if seen[path] then return "" end
        seen[path] = true
        local text = request.source((path:find("/") and "runtime/" or "include/") .. path)
        return (text:gsub('#include "([^"]+)"\n', paste))
    end
    local texts = {}
    for i, path in ipairs(paths) do texts[i] = paste(path) end
    return table.concat(texts, "\n")
end

--- The licence that must go with the grids, if the schemes have any.
---@param request table
---@return string
function sources.notice(request)
    for _, scheme in ipairs(request.schemes) do
        if scheme.grid then return request.source("runtime/scheme/grids.def"):match("^.-%*/\n") end
    end
    return ""
end

--- Text that is safe inside a C comment or string, whoever wrote it.
---@param text string
---@return string
function sources.escape(text)
    return (text:gsub('[%c"\\\128-\255]', function(c) return ("\\%03o"):format(c:byte()) end)
        :gsub("%*/", "*\\057"):gsub("/%*", "\\057*"):gsub("%?%?", "?\\077"))
end

return sources
