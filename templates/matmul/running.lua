-- Sums that outlast a chain: an array [token][row] of four-byte items. The first tokens' stay in
-- registers for as long as a loop runs, if the chains leave any free.
local code = require "dsl.code"
local list = require "dsl.list"
local simd = require "dsl.simd"
local value = require "dsl.value"

local REGISTERS_TO_UNPACK_A_PLANE = 2

---@class Running
---@field product Product
---@field type Type
---@field array string
---@field held Value[][] by token and half
local Running = {}
Running.__index = Running

local running = {}

--- `array` is the name that it has wherever it is used; nil if it is all in registers.
---@param k Product
---@param kind string
---@param array? string
---@return Running
function running.new(k, kind, array)
    return setmetatable({ product = k, type = simd.register(kind), array = array, held = {} }, Running)
end

local function address(self, array, t, h)
    return code.plus(array, 4 * (t * self.product.panel.rows + h * simd.lanes))
end

---@param t integer
---@param h integer
---@return Value
function Running:get(t, h)
    return self.held[t + 1] and self.held[t + 1][h + 1] or value.load(self.type, address(self, self.array, t, h))
end

---@param t integer
---@param h integer
---@param v Value
function Running:set(t, h, v)
    if self.held[t + 1] then self.held[t + 1][h + 1]:set(v) else v:store(address(self, self.array, t, h)) end
end

---@param make fun(token: integer, half: integer): Value
function Running:change(make)
    for h = 0, self.product.halves - 1 do
        for t = 0, self.product.tokens - 1 do self:set(t, h, make(t, h)) end
    end
end

--- Points its array at the current stream's part of one that is [stream][token][row].
---@param streams string
function Running:enter(streams)
    local k = self.product
    local size = 4 * k.tokens * k.panel.rows
    code.define("char *const", self.array, code.item(streams, size, k.has_streams and "stream" or 0))
end

---@param make fun(token: integer, half: integer): Value
---@return Running
function Running:hold_all(make)
    self.held = list.of(self.product.tokens, function(t)
        return list.of(self.product.halves, function(h) return make(t, h):var("held") end)
    end)
    return self
end

--- Takes what fits into registers: from the array of that name, or as zeros.
---@param from? string
function Running:hold(from)
    local k = self.product
    local planes = #k.panel.planes
    local working = planes * REGISTERS_TO_UNPACK_A_PLANE + (planes > 1 and k.form.intercept and k.halves or 0)
    local free = simd.sum_registers - k.tokens * k.halves - working
    local tokens = k.has_streams and 0 or math.min(k.tokens, free // k.halves)
    self.held = list.of(math.max(tokens, 0), function(t)
        return list.of(k.halves, function(h)
            return (from and value.load(self.type, address(self, from, t, h)) or value.splat(self.type, 0)):var("held")
        end)
    end)
end

---@param to string an array
function Running:release(to)
    for t, own in ipairs(self.held) do
        for h, sum in ipairs(own) do sum:store(address(self, to, t - 1, h - 1)) end
    end
    self.held = {}
end

return running
