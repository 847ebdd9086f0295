-- What comes before the codelets in a file: the few macros that they are written in.
local list = require "dsl.list"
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
#if defined(__clang__) || __GNUC__ >= 12
#define SHUFFLE __builtin_shufflevector
#else /* This builtin keeps the number of lanes, so it works at the wider of the two widths. */
#define SHUFFLE(a, b, ...) __extension__({ \
    const __auto_type a_ = (a); \
    enum { OUT_ = sizeof((char[]){__VA_ARGS__}), IN_ = sizeof a_ / sizeof a_[0] }; \
    enum { WIDE_ = OUT_ > IN_ ? OUT_ : IN_ }; \
    VECTOR(in_, __typeof__(a_[0]), IN_); \
    VECTOR(out_, __typeof__(a_[0]), OUT_); \
    VECTOR(wide_, __typeof__(a_[0]), WIDE_); \
    VECTOR(picks_, __typeof__(((wide_){0} < 0)[0]), WIDE_); \
    const union { in_ in[2]; wide_ w[2]; } from_ = {{a_, (b)}}; \
    (union { wide_ w; out_ out; }){__builtin_shuffle(from_.w[0], from_.w[OUT_ <= IN_], (picks_){__VA_ARGS__})}.out; \
})
#endif

/* Memory is bytes at any alignment. */
#define ANYWHERE(T) struct __attribute__((packed, may_alias)) { T item; }
#define LOAD(T, address) (((const ANYWHERE(T) *)(address))->item)
#define STORE(T, address, ...) (((ANYWHERE(T) *)(address))->item = (__VA_ARGS__))
#define SCALAR LOAD
#define PUT(T, address, x) STORE(T, address, (T)(x))
#define COPY __builtin_memcpy
#define PREFETCH(level, at, ahead) __builtin_prefetch((const void *)((uintptr_t)(at) + (ahead)), 0, 4 - (level))
#define ROW(rows, stride, row) ((rows) + (ptrdiff_t)(row) * (stride))

#define KEEP_ORDER() __asm__ volatile("" ::: "memory")
#define ESCAPE(array) __asm__ volatile("" : : "r"(array) : "memory")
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

local function is_old_clang()
    return "defined(__clang__) && __clang_major__ < " .. simd.oldest_clang
end

--- The preprocessor's condition under which the target's code compiles; nil if it always does.
---@return string?
function prelude.condition()
    return simd.oldest_clang and ("%s && !(%s)"):format(simd.condition, is_old_clang()) or simd.condition
end

--- Where the compiler cannot be told of an ISA one function at a time.
local function demand_flags()
    local function refuse(condition, message, detail)
        return ('#if %s\n#error "compile the kernels for %s %s"\n#endif\n')
            :format(condition, simd.name, message:format(detail))
    end
    return (simd.oldest_clang and refuse(is_old_clang(), "by gcc, or by clang %s or later", simd.oldest_clang) or "")
        .. (simd.flags and refuse(("!(%s)"):format(simd.condition), "with %s", simd.flags) or "")
end

--- The target's header, its own macros, and what marks a function as one of its codelets.
---@param linkage string
---@return string
function prelude.target(linkage)
    local header = simd.header and ("#include <%s>\n\n"):format(simd.header) or ""
    if simd.stands_in then header = '#define IN_REGISTER "+m" /* vectors may be wider than registers */\n' end
    return demand_flags() .. header .. simd.definitions .. define_codelet(linkage, simd.features)
end

--- Makes way for another target in the same file.
---@param target string from prelude.target
---@return string
function prelude.undefine(target)
    local macros = {}
    for name in target:gmatch("#define ([%w_]+)") do macros[("#undef %s\n"):format(name)] = true end
    return table.concat(list.keys(macros))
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
