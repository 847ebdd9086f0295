-- What comes before the codelets in a file: the few macros that they are written in.
local simd = require "dsl.simd"
local types = require "dsl.types"

local prelude = {}

prelude.constants = [[
#define NOT_A_NUMBER __builtin_nanf("")
#define UNBOUNDED __builtin_inff()
]]

prelude.macros = [[
#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "these kernels promise exact bits: compile them without -ffast-math"
#endif
#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "these kernels are for little-endian CPUs"
#endif

#define VECTOR(T, lane, lanes) typedef lane T __attribute__((vector_size(sizeof(lane) * (lanes))))
#define SPLAT(T, x) ((__typeof__(((T){0})[0]))(x) - (T){0})
#define CONVERT __builtin_convertvector
#define SHUFFLE __builtin_shufflevector

/* Memory is bytes at any alignment. */
#define ANYWHERE(T) struct __attribute__((packed, may_alias)) { T item; }
#define LOAD(T, address) (((const ANYWHERE(T) *)(address))->item)
#define STORE(T, address, ...) (((ANYWHERE(T) *)(address))->item = (__VA_ARGS__))
#define SCALAR LOAD
#define PUT(T, address, x) STORE(T, address, (T)(x))
#define COPY __builtin_memcpy
#define PREFETCH(level, at, ahead) __builtin_prefetch((const void *)((uintptr_t)(at) + (ahead)), 0, 4 - (level))
#define ROW(rows, stride, row) ((rows) + (ptrdiff_t)(row) * (stride))

/* A product that feeds an addition is rounded first, whatever -ffp-contract says. */
#define UNFUSED(v) __asm__("" : IN_REGISTER(v))

/* Left to itself, a compiler reorders a product's sums and loads until it runs out of registers. */
#define PIN(v) __asm__ volatile("" : IN_REGISTER(v))
#define PIN_BOTH(a, b) __asm__ volatile("" : IN_REGISTER(a), IN_REGISTER(b))
#define KEEP_ORDER() __asm__ volatile("" ::: "memory")
#define ESCAPE(array) __asm__ volatile("" : : "r"(array) : "memory")

#if defined(IN_REGISTER) /* where vectors may be wider than the registers */
#elif defined(__x86_64__)
#define IN_REGISTER "+v"
#elif defined(__aarch64__)
#define IN_REGISTER "+w"
#else
#define IN_REGISTER "+m"
#endif
#define UNUSED __attribute__((unused))
#define ROLLED _Pragma("GCC unroll 1")
#define RARELY(condition) __builtin_expect((condition) != 0, 0)
]]

local function define_codelet(linkage, features)
    if type(features) == "table" then
        return ("#ifdef __clang__\n%s#else\n%s#endif\n")
            :format(define_codelet(linkage, features.clang), define_codelet(linkage, features.gcc))
    end
    local target = features and (' __attribute__((target("%s")))'):format(features) or ""
    return ("#define CODELET %s%s\n"):format(linkage, target)
end

--- The target's header, and what marks a function as one of its codelets.
---@param linkage string
---@return string
function prelude.target(linkage)
    local header = simd.header and ("#include <%s>\n\n"):format(simd.header) or ""
    if simd.stands_in then header = '#define IN_REGISTER "+m"\n' end
    return header .. define_codelet(linkage, simd.features)
end

--- The codelets' text, with everything that it needs before it.
---@param text string
---@param linkage string
---@return string
function prelude.around(text, linkage)
    local head = prelude.target(linkage) .. prelude.constants
    return table.concat({ head, prelude.macros, types.declare(text), text }, "\n")
end

return prelude
