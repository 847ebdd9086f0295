-- Lua data as a C initializer: a list is an array, any other table a struct, and a string is C.
local list = require "dsl.list"

local LINE = 100

local function initializer(data, indent)
    if type(data) ~= "table" then return tostring(data) end
    local inner = indent .. "    "
    local items = list.map(data, function(item) return initializer(item, inner) end)
    for _, key in ipairs(#data == 0 and list.keys(data) or {}) do
        local member = data[key]
        if member and (type(member) ~= "table" or next(member)) then
            local designator = key:find("^%[") and key or "." .. key
            items[#items + 1] = ("%s = %s"):format(designator, initializer(member, inner))
        end
    end
    local whole = "{" .. table.concat(items, ", ") .. "}"
    if #indent + #whole <= LINE - 20 and not whole:find("\n") then return whole end

    local lines = {}
    for _, item in ipairs(items) do
        local fits = #data > 0 and #lines > 0 and #lines[#lines] + #item + 2 <= LINE and not item:find("{")
        if fits then
            lines[#lines] = ("%s %s,"):format(lines[#lines], item)
        else
            lines[#lines + 1] = inner .. item .. ","
        end
    end
    return ("{\n%s\n%s}"):format(table.concat(lines, "\n"), indent)
end

---@param data table
---@return string
return function(data)
    return initializer(data, "")
end
