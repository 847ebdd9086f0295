-- The body of the C function that is being written. Running a template appends to it.
local code = {}

local body

--- Runs `write`, and returns the lines that it wrote.
---@param write fun()
---@return string
function code.capture(write)
    local outer = body
    body = { lines = {}, indent = "    ", names = {} }
    write()
    local text = table.concat(body.lines, "\n")
    body = outer
    return text
end

---@param format string
---@param ... any
function code.line(format, ...)
    body.lines[#body.lines + 1] = body.indent .. format:format(...)
end

---@param text string
function code.comment(text)
    code.line("/* %s */", text)
end

--- A name that the function has not used, and that is no keyword, since it ends in a number.
---@param stem string
---@return string
function code.fresh(stem)
    if stem:find("%d$") then stem = stem .. "_" end
    local count = body.names[stem] or 0
    body.names[stem] = count + 1
    return stem .. count
end

---@param header string
---@param write fun()
function code.block(header, write)
    local indent = body.indent
    code.line("%s", header == "" and "{" or header .. " {")
    body.indent = indent .. "    "
    write()
    body.indent = indent
    code.line("}")
end

--- A loop that stays a loop. Loops in Lua are the ones that unroll.
---@param counter string
---@param limit string|integer
---@param step integer
---@param write fun()
---@param start? string|integer
function code.loop(counter, limit, step, write, start)
    local advance = step == 1 and counter .. "++" or ("%s += %d"):format(counter, step)
    code.block(("ROLLED for (size_t %s = %s; %s < %s; %s)"):format(counter, start or 0, counter, limit, advance), write)
end

--- C for `base + offset`.
---@param base string
---@param offset integer
---@return string
function code.plus(base, offset)
    if offset == 0 then return base end
    return ("%s %s %d"):format(base, offset < 0 and "-" or "+", math.abs(offset))
end

return code
