/* CPU detection. It happens on first use, so the library has no constructor. */
#include "base/cpu.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/switches.h"

#if defined(__APPLE__)
#include <sys/sysctl.h>
#endif
#if defined(__x86_64__) || defined(__i386__)
#include <cpuid.h>
#elif defined(__linux__) && (defined(__aarch64__) || defined(__riscv))
#include <sys/auxv.h>
#include <sys/prctl.h>
#elif defined(__aarch64__) && defined(_WIN32)
#include <windows.h>
#endif

enum {
    DETECTED = 1 << 0,  /* tells a CPU with no features from one not yet asked */
    YMM_STATE = 1 << 1, /* the operating system saves these registers */
    ZMM_STATE = 1 << 2,
    AVX = 1 << 3,
    AVX2 = 1 << 4,
    FMA = 1 << 5,
    F16C = 1 << 6,
    AVX_VNNI = 1 << 7,
    AVX512_F = 1 << 8,
    AVX512_BW = 1 << 9,
    AVX512_VL = 1 << 10,
    AVX512_DQ = 1 << 11,
    AVX512_VNNI = 1 << 12,
    AVX512_BF16 = 1 << 17,
    TILE_STATE = 1 << 18,
    AMX_INT8 = 1 << 19,
    AMX_BF16 = 1 << 20,
    ZEN_3 = 1 << 21, /* or later */
    NEON = 1 << 13,
    DOTPROD = 1 << 14,
    I8MM = 1 << 15,
    ZEN_5 = 1 << 16,   /* or later */
    SVE_256 = 1 << 23, /* with its own I8MM */
    RVV_128 = 1 << 25,
    RVV_256 = 1 << 26,
    SIMD128 = 1 << 27,
    RELAXED_SIMD = 1 << 28
};

const ql_isa ql_isas[] = {
    {"amx", "avx512", TILE_STATE | AMX_INT8 | AMX_BF16},
    /* Not a child of avxvnni: Ice Lake and Zen 4 have AVX-512 VNNI without AVX-VNNI. */
    {"avx512", "avx2", ZMM_STATE | AVX512_F | AVX512_BW | AVX512_VL | AVX512_DQ | AVX512_VNNI},
    {"avxvnni", "avx2", AVX_VNNI},
    {"avx2", "portable", YMM_STATE | AVX | AVX2 | FMA | F16C},
    {"sve", "neon-i8mm", SVE_256},
    {"neon-i8mm", "neon-dotprod", I8MM},
    {"neon-dotprod", "neon", DOTPROD},
    {"neon", "portable", NEON},
    /* Each needs exactly its own width. */
    {"rvv-256", "portable", RVV_256},
    {"rvv", "portable", RVV_128},
    {"wasm-relaxed", "wasm-simd128", RELAXED_SIMD},
    {"wasm-simd128", "portable", SIMD128},
    {"portable", NULL, 0},
    {NULL, NULL, 0},
};

#if defined(__APPLE__)
static unsigned if_sysctl(const char *name, unsigned feature) {
    int value = 0;
    size_t size = sizeof value;
    return sysctlbyname(name, &value, &size, NULL, 0) == 0 && value ? feature : 0;
}
#endif

#if defined(__x86_64__) || defined(__i386__)

enum { EAX, EBX, ECX, EDX };

typedef struct cpuid_bit {
    unsigned leaf, subleaf, word, bit;
} cpuid_bit;

static bool is_set(cpuid_bit place) {
    unsigned word[4] = {0};
    return __get_cpuid_count(place.leaf, place.subleaf, &word[EAX], &word[EBX], &word[ECX],
                             &word[EDX]) &&
           (word[place.word] >> place.bit & 1);
}

static unsigned saved_registers(void) {
    enum { XCR0_YMM = 0x06, XCR0_ZMM = 0xE6, XCR0_TILES = 0x60000 };
    const cpuid_bit has_xgetbv = {1, 0, ECX, 27};
    if (!is_set(has_xgetbv)) return 0;
    unsigned xcr0 = 0;
    __asm__ volatile("xgetbv" : "=a"(xcr0) : "c"(0) : "edx");
    unsigned saved = (xcr0 & XCR0_YMM) == XCR0_YMM ? YMM_STATE : 0;
    if ((xcr0 & XCR0_ZMM) == XCR0_ZMM) saved |= ZMM_STATE;
    if ((xcr0 & XCR0_TILES) == XCR0_TILES) saved |= TILE_STATE;
#if defined(__APPLE__)
    /* macOS turns the AVX-512 state on only when a thread first uses it. */
    saved |= if_sysctl("hw.optional.avx512f", ZMM_STATE);
#endif
    return saved;
}

/* No other vendor's families go so high. */
static unsigned zen_generations(void) {
    enum { ZEN_3_FAMILY = 0x19, ZEN_5_FAMILY = 0x1A };
    unsigned word[4] = {0};
    __get_cpuid_count(1, 0, &word[EAX], &word[EBX], &word[ECX], &word[EDX]);
    const unsigned family = 0xF + (word[EAX] >> 20 & 0xFF);
    return (family >= ZEN_3_FAMILY ? ZEN_3 : 0) | (family >= ZEN_5_FAMILY ? ZEN_5 : 0);
}

static unsigned detect(void) {
    static const struct {
        unsigned feature;
        cpuid_bit place;
    } bits[] = {
        {FMA, {1, 0, ECX, 12}},       {AVX, {1, 0, ECX, 28}},        {F16C, {1, 0, ECX, 29}},
        {AVX2, {7, 0, EBX, 5}},       {AVX512_F, {7, 0, EBX, 16}},   {AVX512_DQ, {7, 0, EBX, 17}},
        {AVX512_BW, {7, 0, EBX, 30}}, {AVX512_VL, {7, 0, EBX, 31}},  {AVX512_VNNI, {7, 0, ECX, 11}},
        {AVX_VNNI, {7, 1, EAX, 4}},   {AVX512_BF16, {7, 1, EAX, 5}}, {AMX_BF16, {7, 0, EDX, 22}},
        {AMX_INT8, {7, 0, EDX, 25}},
    };
    unsigned features = saved_registers() | zen_generations();
    for (size_t i = 0; i < sizeof bits / sizeof *bits; i++)
        if (is_set(bits[i].place)) features |= bits[i].feature;
    return features;
}

#elif defined(__aarch64__) && defined(__linux__) /* Android too */

static unsigned detect(void) {
    /* The kernel's bit numbers, which older C libraries do not name. */
    enum { ASIMD_BIT = 1, ASIMDDP_BIT = 20, SVE_BIT = 22, SVE_I8MM_BIT = 9, I8MM_BIT = 13 };
    enum { GET_SVE_LENGTH = 51, SVE_BYTES = 0xFFFF };
    const unsigned long first = getauxval(AT_HWCAP);
    const unsigned long second = getauxval(AT_HWCAP2);
    const bool has_sve = (first >> SVE_BIT & 1) && (second >> SVE_I8MM_BIT & 1) &&
                         (prctl(GET_SVE_LENGTH, 0L, 0L, 0L, 0L) & SVE_BYTES) == 32;
    return (first >> ASIMD_BIT & 1 ? NEON : 0) | (first >> ASIMDDP_BIT & 1 ? DOTPROD : 0) |
           (second >> I8MM_BIT & 1 ? I8MM : 0) | (has_sve ? SVE_256 : 0);
}

#elif defined(__aarch64__) && defined(__APPLE__)

static unsigned detect(void) {
    return NEON | if_sysctl("hw.optional.arm.FEAT_DotProd", DOTPROD) |
           if_sysctl("hw.optional.arm.FEAT_I8MM", I8MM);
}

#elif defined(__aarch64__) && defined(_WIN32)

static unsigned detect(void) {
    enum { V82_DP = 43, V82_I8MM = 66 }; /* which older SDKs do not name */
    return NEON | (IsProcessorFeaturePresent(V82_DP) ? DOTPROD : 0) |
           (IsProcessorFeaturePresent(V82_I8MM) ? I8MM : 0);
}

#elif defined(__aarch64__)

static unsigned detect(void) {
    return NEON;
}

#elif defined(__riscv) && defined(__linux__)

static unsigned detect(void) {
    if (!(getauxval(AT_HWCAP) >> ('V' - 'A') & 1)) return 0;
    /* vsetvli bytes, zero, e8, m1, ta, ma. A core with the draft 0.7 lacks those last two, and
     * gives 0. */
    size_t bytes = 0;
    __asm__ volatile(".insn i 0x57, 7, %0, zero, 0xC0" : "=r"(bytes));
    return bytes == 16 ? RVV_128 : bytes == 32 ? RVV_256 : 0;
}

#elif defined(__wasm__)

/* An engine refuses a whole module for one instruction that it lacks, so all that is here runs. */
static unsigned detect(void) {
    return SIMD128 | RELAXED_SIMD;
}

#else

static unsigned detect(void) {
    return 0;
}

#endif

/* Threads that race to detect store the same answer. */
static unsigned cpu_features(void) {
    static atomic_uint known;
    unsigned features = atomic_load_explicit(&known, memory_order_relaxed);
    if (!features) {
        features = DETECTED | detect();
        atomic_store_explicit(&known, features, memory_order_relaxed);
    }
    return features;
}

bool ql_one_stream_is_fastest(void) {
    return cpu_features() & ZEN_5;
}

bool ql_has_fast_bf16_dots(void) {
    return (cpu_features() & AVX512_BF16) && (cpu_features() & ZEN_3);
}

/* Linux lends the tiles only to a process that asks, which must then keep larger signal stacks. */
static bool may_use_tiles(void) {
#if defined(__x86_64__) && defined(__linux__)
    enum { ARCH_PRCTL = 158, REQUEST_PERMISSION = 0x1023, TILE_DATA = 18, NOT_ASKED = 1 };
    static atomic_long answer = NOT_ASKED;
#ifndef QL_BUNDLE
    const char *cap = getenv("QLOOM_ISA");
    if (cap && *cap && strcmp(cap, "amx") != 0 && strcmp(cap, "native") != 0) return false;
#endif
    long error = atomic_load_explicit(&answer, memory_order_relaxed);
    if (error != NOT_ASKED) return error == 0;
    __asm__ volatile("syscall"
                     : "=a"(error)
                     : "a"((long)ARCH_PRCTL), "D"((long)REQUEST_PERMISSION), "S"((long)TILE_DATA)
                     : "rcx", "r11", "memory");
    atomic_store_explicit(&answer, error, memory_order_relaxed);
    return error == 0;
#else
    return false; /* Windows may be Wine, which has not asked Linux for them. */
#endif
}

static const ql_isa *named(const char *name) {
    for (const ql_isa *isa = ql_isas; name && isa->name; isa++)
        if (strcmp(isa->name, name) == 0) return isa;
    return NULL;
}

/* The features of an ISA and of its ancestors. */
static unsigned all_features(const ql_isa *isa) {
    unsigned features = 0;
    for (; isa; isa = named(isa->parent)) features |= isa->features;
    return features;
}

bool ql_isa_runs(const ql_isa *isa) {
    if (all_features(isa) & ~cpu_features()) return false;
    return !QL_WITH_STACKS || !(isa->features & TILE_STATE) || may_use_tiles();
}

bool ql_isa_within(const ql_isa *isa, const ql_isa *cap) {
    const bool same_architecture = (all_features(isa) & all_features(cap)) != 0;
    return !isa->parent || (same_architecture && isa >= cap);
}

const char *qloom_cpu_isa(size_t index) {
    for (const ql_isa *isa = ql_isas; isa->name; isa++)
        if (ql_isa_runs(isa) && index-- == 0) return isa->name;
    return NULL;
}

const ql_isa *ql_find_isa(const char *name) {
    return named(name && strcmp(name, "native") == 0 ? qloom_cpu_isa(0) : name);
}
