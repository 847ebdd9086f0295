-- The body of the C function that is being written. Running a template appends to it.
local simd = require "dsl.simd"

local code = {}

local body

--- The lines, less the definitions that nothing reads: templates may compute freely.
local function live_lines()
    local read, kept = {}, {}
    for i = #body.lines, 1, -1 do
        local line, name = body.lines[i], body.defines[i]
        if not name or read[name] then
            for word in line:gmatch("%f[%w_>.]%l[%w_]*") do read[word] = true end
            if name then read[name] = nil end
            kept[i] = line
        end
    end
    local lines = {}
    for i = 1, #body.lines do lines[#lines + 1] = kept[i] end
    return lines
end

--- Runs `write`, and returns the lines that it wrote.
---@param write fun()
---@return string
function code.capture(write)
    local outer = body
    body = { lines = {}, indent = "    ", names = {}, defines = {}, defined = {} }
    write()
    local text = table.concat(live_lines(), "\n")
    body = outer
    return text
end

---@param format string
---@param ... any
function code.line(format, ...)
    body.lines[#body.lines + 1] = body.indent .. format:format(...)
end

--- Defines a variable, unless nothing comes to read it.
---@param type string
---@param name string
---@param format string its value
---@param ... any
function code.define(type, name, format, ...)
    code.line("%s%s%s = %s;", type, type:find("%*$") and "" or " ", name, format:format(...))
    body.defines[#body.lines], body.defined[name] = name, true
end

---@param rows string
---@param stride string
---@param row string|integer
---@return string
function code.row_of(rows, stride, row)
    return row == 0 and rows or ("ROW(%s, %s, %s)"):format(rows, stride, row)
end

--- C for a row of the tile's `in`, `grad` or `out`.
---@param array string
---@param row string
---@return string
function code.row(array, row)
    return code.row_of(array .. "_rows", array == "out" and "out_stride" or "in_stride", row)
end

---@param address string
---@param ahead string bytes beyond it, which need not exist
---@param level? integer the cache to fill, if not the ISA's usual one
function code.prefetch(address, ahead, level)
    code.line("PREFETCH(%d, %s, %s);", level or simd.prefetch_level, address, ahead)
end

---@param text string
function code.comment(text)
    code.line("/* %s */", text)
end

--- A name that the function has not used, whatever a recipe calls its variables.
---@param stem string
---@return string
function code.fresh(stem)
    stem = stem:lower():gsub("[^%w_]", "_"):gsub("^_", "v_")
    if stem:find("%d$") or stem:find("%dx$") then stem = stem .. "_" end
    local count = body.names[stem] or 0
    while body.defined[stem .. count] do count = count + 1 end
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

--- The same, for a loop that runs at least once. With no way round it, sums keep their registers.
---@param counter string
---@param limit string
---@param step integer
---@param write fun()
---@param start? string
function code.sure_loop(counter, limit, step, write, start)
    code.block(("ROLLED for (size_t %s = %s; 1;)"):format(counter, start or 0), function()
        write()
        code.line("if (%s >= %s) break;", step == 1 and "++" .. counter or ("(%s += %d)"):format(counter, step), limit)
    end)
end

--- C for the address of an item in an array of bytes.
---@param array string
---@param size integer
---@param index string|integer
---@return string
function code.item(array, size, index)
    if math.type(index) then return code.plus(array, size * index) end
    if size == 1 then return array .. " + " .. index end
    return (index:find(" ") and "%s + %d * (%s)" or "%s + %d * %s"):format(array, size, index)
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
