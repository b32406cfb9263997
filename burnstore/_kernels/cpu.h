/* What differs by compiler and processor: the vector path, bit counts, and unaligned access. */
#ifndef BURNSTORE_CPU_H
#define BURNSTORE_CPU_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "burnstore supports little-endian processors only"
#endif

/* Another compiler that has <intrin.h> can be given -DBS_MSVC, to run this branch in tests. */
#if defined(_MSC_VER) && !defined(__clang__) && !defined(BS_MSVC)
#define BS_MSVC 1
#endif

#if defined(BS_MSVC)
#include <intrin.h>
#if defined(_M_X64) && !defined(_M_ARM64EC)
#define BS_X86 1
#define BS_AVX2 /* MSVC allows any intrinsic in any function */
#include <immintrin.h>
#endif
#elif defined(__GNUC__) && defined(__x86_64__)
#define BS_X86 1
#define BS_AVX2 __attribute__((target("avx2,f16c,bmi,popcnt")))
#include <cpuid.h>
#include <immintrin.h>
#elif defined(__GNUC__) && defined(__aarch64__)
#define BS_NEON 1
#include <arm_neon.h>
#endif

/* Kernels count bits by GCC's names. Zeros are counted only in a value that is not 0. */
#if defined(BS_MSVC)
static inline int bs_trailing_zeros(uint64_t bits) {
    unsigned long place;
    _BitScanForward64(&place, bits);
    return (int)place;
}

static inline int bs_leading_zeros(uint64_t bits) {
    unsigned long place;
    _BitScanReverse64(&place, bits);
    return 63 - (int)place;
}

#define __builtin_ctz(bits) bs_trailing_zeros((uint32_t)(bits))
#define __builtin_ctzll(bits) bs_trailing_zeros(bits)
#define __builtin_clz(bits) (bs_leading_zeros((uint32_t)(bits)) - 32)
#define __builtin_clzll(bits) bs_leading_zeros(bits)
/* These two need the POPCNT instruction, so they belong in BS_AVX2 functions. */
#define __builtin_popcount(bits) ((int)_mm_popcnt_u32(bits))
#define __builtin_popcountll(bits) ((int)_mm_popcnt_u64(bits))
#endif

/* Keeps the compiler from holding an array in registers. It changes no result. */
#if defined(__GNUC__) && !defined(BS_MSVC)
#define BS_KEEP_IN_MEMORY(array) __asm__("" : "+m"(array))
#else
#define BS_KEEP_IN_MEMORY(array) ((void)0)
#endif

#if defined(BS_X86)
typedef struct {
    uint32_t eax, ebx, ecx, edx;
} bs_cpuid_leaf;

static inline bs_cpuid_leaf bs_cpuid(int number) {
    bs_cpuid_leaf leaf;
#if defined(BS_MSVC)
    int words[4];
    __cpuidex(words, number, 0);
    memcpy(&leaf, words, sizeof leaf);
#else
    __cpuid_count(number, 0, leaf.eax, leaf.ebx, leaf.ecx, leaf.edx);
#endif
    return leaf;
}

/* A bit for each set of registers that the operating system saves when it switches threads. */
static inline uint32_t bs_saved_registers(void) {
#if defined(BS_MSVC)
    return (uint32_t)_xgetbv(0);
#else
    uint32_t low, high;
    __asm__ __volatile__("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return low;
#endif
}

static inline int bs_has_avx2(void) {
    const uint32_t popcnt_osxsave_avx_f16c = 1u << 23 | 1u << 27 | 1u << 28 | 1u << 29;
    const uint32_t bmi_avx2 = 1u << 3 | 1u << 5, xmm_ymm = 1u << 1 | 1u << 2;
    /* The order matters: XGETBV faults unless OSXSAVE is set. */
    return bs_cpuid(0).eax >= 7 &&
           (bs_cpuid(1).ecx & popcnt_osxsave_avx_f16c) == popcnt_osxsave_avx_f16c &&
           (bs_saved_registers() & xmm_ymm) == xmm_ymm && (bs_cpuid(7).ebx & bmi_avx2) == bmi_avx2;
}
#endif

/* Returns the name of the vector path, or NULL where there is none. */
static inline const char *bs_vector_path(void) {
#if defined(BS_X86)
    return bs_has_avx2() ? "avx2" : NULL;
#elif defined(BS_NEON)
    return "neon";
#else
    return NULL;
#endif
}

#define BS_ACCESS(name, type) \
    static inline type bs_load_##name(const uint8_t *at) { \
        type value; \
        memcpy(&value, at, sizeof value); \
        return value; \
    } \
    static inline void bs_store_##name(uint8_t *at, type value) { memcpy(at, &value, sizeof value); }

BS_ACCESS(u16, uint16_t)
BS_ACCESS(u32, uint32_t)
BS_ACCESS(u64, uint64_t)
BS_ACCESS(f32, float)
BS_ACCESS(f64, double)

#endif
