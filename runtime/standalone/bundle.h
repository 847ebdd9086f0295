/* What a bundle sets before any file of the runtime. */
#define QL_BUNDLE

#ifndef QLOOM_VERSION
#define QLOOM_VERSION "" /* a bundle does not export qloom_version */
#endif

/* Whole files are joined, for the compiler to drop what this bundle does not call. */
#pragma GCC diagnostic ignored "-Wunused-function"
#pragma GCC diagnostic ignored "-Wshadow" /* one file's locals, and another's own names */
#ifdef __clang__
#pragma clang diagnostic ignored "-Wunneeded-internal-declaration"
#else
/* At some -O levels gcc cannot see that a loop over a tile's rows runs at least once. */
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

#if __STDC_HOSTED__
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#else
/* There may be no such headers, and every small memcpy would be a call. */
#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#define abs __builtin_abs
#define copysign __builtin_copysign
#define copysignf __builtin_copysignf
#define fabs __builtin_fabs
#define fabsf __builtin_fabsf
#define floor __builtin_floor
#define floorf __builtin_floorf
#define fmax __builtin_fmax
#define fmaxf __builtin_fmaxf
#define fmin __builtin_fmin
#define fminf __builtin_fminf
#define frexp __builtin_frexp
#define frexpf __builtin_frexpf
#define ilogb __builtin_ilogb
#define ilogbf __builtin_ilogbf
#define isfinite __builtin_isfinite
#define isinf __builtin_isinf
#define isnan __builtin_isnan
#define ldexp __builtin_ldexp
#define ldexpf __builtin_ldexpf
#define llabs __builtin_llabs
#define memchr __builtin_memchr
#define memcmp __builtin_memcmp
#define memcpy __builtin_memcpy
#define memmove __builtin_memmove
#define memset __builtin_memset
#define nearbyint __builtin_nearbyint
#define nearbyintf __builtin_nearbyintf
#define rint __builtin_rint
#define rintf __builtin_rintf
#define signbit __builtin_signbit
#define snprintf __builtin_snprintf
#define sqrt __builtin_sqrt
#define sqrtf __builtin_sqrtf
#define strcmp __builtin_strcmp
#define strlen __builtin_strlen
#define vsnprintf __builtin_vsnprintf
#endif
