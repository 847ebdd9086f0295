-- Lists, and the few things that templates keep doing with them.
local list = {}

--- { make(0), ..., make(count - 1) }. Lanes, bytes and elements count from 0, as in C.
---@param count integer
---@param make fun(index: integer): any
---@return any[]
function list.of(count, make)
    local made = {}
    for index = 0, count - 1 do made[index + 1] = make(index) end
    return made
end

---@param items any[]
---@param change fun(item: any, position: integer): any
---@return any[]
function list.map(items, change)
    local changed = {}
    for position, item in ipairs(items) do changed[position] = change(item, position) end
    return changed
end

---@param items any[]
---@param keep fun(item: any, position: integer): any
---@return any[]
function list.filter(items, keep)
    local kept = {}
    for position, item in ipairs(items) do
        if keep(item, position) then kept[#kept + 1] = item end
    end
    return kept
end

---@param items any[]
---@param test fun(item: any, position: integer): any
---@return boolean
function list.all(items, test)
    for position, item in ipairs(items) do
        if not test(item, position) then return false end
    end
    return true
end

--- Combines neighbours until one is left; nil for an empty list.
---@param items any[]
---@param combine fun(a: any, b: any): any
---@return any
function list.fold(items, combine)
    while #items > 1 do
        local level = items
        items = list.of((#level + 1) // 2, function(i)
            local a, b = level[2 * i + 1], level[2 * i + 2]
            return b and combine(a, b) or a
        end)
    end
    return items[1]
end

--- A table's keys in order, since `pairs` differs from run to run.
---@param set table
---@return any[]
function list.keys(set)
    local keys = {}
    for key in pairs(set) do keys[#keys + 1] = key end
    table.sort(keys)
    return keys
end

---@param a integer
---@param b integer
---@return integer
function list.lcm(a, b)
    local multiple = a
    while multiple % b ~= 0 do multiple = multiple + a end
    return multiple
end

return list
