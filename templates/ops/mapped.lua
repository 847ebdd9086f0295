-- block=map along a row: each element picks its coefficients from those of the row's groups.
local code = require "dsl.code"
local list = require "dsl.list"
local simd = require "dsl.simd"
local slots = require "ops.slots"
local types = require "dsl.types"
local value = require "dsl.value"

--- Copies them one by one, to arrays that then stand in for the slots.
local function copy_each(coefficients, registers)
    local count, own = registers * simd.lanes, { nodes = coefficients.nodes, slot = coefficients.slot }
    own.array = code.fresh("picked") .. "_"
    for _, node in ipairs(own.nodes) do
        local kind, address = slots.coefficient(coefficients, node, "block + group")
        local size, name = types.bits(kind) // 8, own.array .. own.slot[node]
        code.line("_Alignas(64) char %s[%d];", name, size * count)
        code.loop("i", count, 4, function()
            for i = 0, 3 do
                code.block("", function()
                    local group = code.item("group_of", 4, code.plus("col + i", i))
                    code.define("const size_t", "group", "SCALAR(uint32_t, %s)", group)
                    code.line("COPY(%s, %s, %d);", code.item(name, size, code.plus("i", i)), address, size)
                end)
            end
        end)
    end
    return list.of(registers, function(register)
        return slots.load(own, "0", function(lane) return register * simd.lanes + lane end)
    end)
end

--- Looks among two registers' worth of groups at a time, each of which replaces the results so far
--- in the lanes that reach it.
local function look_up_each(coefficients, picked)
    local chunk, type = 2 * simd.lanes, simd.register("i32")
    local groups = list.map(picked, function(_, r)
        return value.load(type, code.plus("group_of + 4 * col", (r - 1) * simd.bytes)):let("group")
    end)
    local function among(first, merge)
        for r, group in ipairs(groups) do
            for _, node in ipairs(coefficients.nodes) do
                local kind, address = slots.coefficient(coefficients, node, first)
                local found = simd.look_up(("(const float *)(const void *)(%s)"):format(address), chunk, group, kind)
                picked[r][node]:set(merge(group, found, picked[r][node]))
            end
        end
    end
    among("block", function(_, found) return found end)
    code.loop("base", "group_count", chunk, function()
        among("block + base", function(group, found, before)
            return simd.select(group:ge(value.splat(type, "(int32_t)base")), found, before)
        end)
    end, chunk)
end

--- The coefficients of some registers of elements from `col`, in a row whose groups begin at `block`.
---@param coefficients Slots
---@param registers integer
---@return table<Node, Value|Value[]>[]
return function(coefficients, registers)
    local are_narrow = list.all(coefficients.nodes, function(node) return node.type ~= "f64" end)
    if not simd.pick_lanes or not are_narrow or #coefficients.nodes == 0 then
        return copy_each(coefficients, registers)
    end
    local picked = list.of(registers, function()
        local own = {}
        for _, node in ipairs(coefficients.nodes) do
            own[node] = value.splat(simd.register(node.type == "bool" and "i32" or "f32"), 0):var(node.name or "coef")
        end
        return own
    end)
    -- Wider registers hold more groups, and are worth more steps.
    code.block(("if (group_count <= %d)"):format(simd.lanes ^ 3 // 16), function()
        look_up_each(coefficients, picked)
    end)
    code.block("else", function()
        for r, copied in ipairs(copy_each(coefficients, registers)) do
            for _, node in ipairs(coefficients.nodes) do picked[r][node]:set(copied[node]) end
        end
    end)
    return picked
end
