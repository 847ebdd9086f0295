-- The C library, for stand-alone output. A freestanding build may lack its headers, and would make
-- a call of every small memcpy, so there the names stand for the compiler's built-ins.
local list = require "dsl.list"
local outline = require "emit.outline"

local builtins = { NAN = '__builtin_nanf("")', INFINITY = "__builtin_inff()" }
for name in ([[memchr memcmp memcpy memmove memset strchr strcmp strlen strncmp snprintf vsnprintf abs llabs
    isfinite isinf isnan signbit]]):gmatch("%S+") do
    builtins[name] = "__builtin_" .. name
end
for name in ([[ceil copysign exp2 fabs floor fmax fmin fmod frexp ilogb ldexp log2 nearbyint pow rint round scalbn
    sqrt trunc]]):gmatch("%S+") do
    builtins[name], builtins[name .. "f"] = "__builtin_" .. name, "__builtin_" .. name .. "f"
end

local TEXT = [[
#if __STDC_HOSTED__
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#else
%s#endif
]]

--- What must come before that text.
---@param text string
---@return string
return function(text)
    local used = {}
    outline.identifiers(outline.mask(text), function(name) used[name] = builtins[name] end)
    return TEXT:format(table.concat(list.map(list.keys(used), function(name)
        return ("#define %s %s\n"):format(name, used[name])
    end)))
end
