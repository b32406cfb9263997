/* Which vector path this build and this processor offer, and unaligned loads and stores. */
#ifndef BURNSTORE_CPU_H
#define BURNSTORE_CPU_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "burnstore supports little-endian processors only"
#endif

#if defined(__GNUC__) && defined(__x86_64__)
#define BS_X86 1
#define BS_AVX2 __attribute__((target("avx2,f16c,bmi,popcnt")))
#include <cpuid.h>
#include <immintrin.h>
#elif defined(__GNUC__) && defined(__aarch64__)
#define BS_NEON 1
#include <arm_neon.h>
#endif

/* Returns the name of the vector path, or NULL where there is none. */
static inline const char *bs_vector_path(void) {
#if defined(BS_X86)
    unsigned a, b, c, d;
    __builtin_cpu_init();
    int f16c = __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C);
    return f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi") ? "avx2" : NULL;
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
