-- A source file of the runtime, cut into its top-level declarations. It relies on clang-format's
-- layout: a declaration has its lines to itself, and its comment sits directly above it.
local outline = {}

---@class Declaration
---@field comment string the lines above it
---@field text string
---@field code string the text, with comments and literals blanked
---@field names string[] that it declares
---@field directive? string such as "define" or "endif"
---@field spaced boolean it follows a blank line

local COMMENT = "\1"

local function literal_end(text, at)
    local quote = text:sub(at, at)
    repeat
        at = text:find("[\\" .. quote .. "]", at + 1)
        local escapes = text:sub(at, at) == "\\"
        if escapes then at = at + 1 end
    until not escapes
    return at
end

--- Overwrites comments and literals, byte for byte, so that patterns meet only code.
---@param text string
---@return string
function outline.mask(text)
    local parts, done, at = {}, 0, text:find("[/\"']")
    while at do
        local last, filler = at, nil
        if text:sub(at, at) ~= "/" then
            last, filler = literal_end(text, at), '"'
        elseif text:sub(at + 1, at + 1) == "*" then
            last, filler = text:find("*/", at + 2, true) + 1, COMMENT
        end
        if filler then
            parts[#parts + 1] = text:sub(done + 1, at - 1) .. filler:rep(last - at + 1)
            done = last
        end
        at = text:find("[/\"']", last + 1)
    end
    return table.concat(parts) .. text:sub(done + 1)
end

--- Calls `visit` with each identifier that is not a member's, and its position.
---@param code string masked
---@param visit fun(name: string, at: integer)
function outline.identifiers(code, visit)
    for at, name in code:gmatch("()%f[%w_]([%a_][%w_]*)") do
        local before = code:sub(math.max(at - 2, 1), at - 1)
        if before ~= "->" and before:sub(-1) ~= "." then visit(name, at) end
    end
end

local function declared_names(code)
    local names = {}
    code = code:gsub("__attribute__%b()", ""):gsub("_Alignas%b()", "")
    for enumerator in (code:match("^[%a ]-enum[%w_ ]*(%b{})") or ""):gmatch("[{,][%s\1]*([%a_][%w_]*)") do
        names[#names + 1] = enumerator
    end
    local head = code:gsub("%b{}", "")
    local name = head:match("^typedef[^(]*%(%*([%w_]+)%)") or head:match("([%w_]+)%s*[(%[=;]")
    if not (name == "enum" or name == "_Static_assert" or head:find("^struct ")) then names[#names + 1] = name end
    return names
end

local function occurrences(text, character)
    return select(2, text:gsub(character, ""))
end

--- Returns the file's declarations and directives.
---@param text string
---@return Declaration[]
function outline.read(text)
    local masked, declarations = outline.mask(text), {}
    local comment, spaced, first, depth = "", false, nil, 0
    for from, line, after in masked:gmatch("()([^\n]*)\n()") do
        if first or not line:find("^\1*$") then
            first = first or from
            depth = depth + occurrences(line, "{") - occurrences(line, "}")
            local directive = masked:match("^#(%a+)", first)
            if depth == 0 and not line:find("\\$") and (directive or line:find("[;}][ \1]*$")) then
                local code = masked:sub(first, after - 1)
                declarations[#declarations + 1] = {
                    comment = comment, text = text:sub(first, after - 1), code = code, spaced = spaced,
                    directive = directive,
                    names = directive and { code:match("^#define ([%w_]+)") } or declared_names(code),
                }
                comment, spaced, first = "", false, nil
            end
        elseif line == "" then
            comment, spaced = "", true
        elseif from > 1 then
            comment = comment .. text:sub(from, after - 1)
        end
    end
    return declarations
end

return outline
