/* Bit streams, and the hints that loops over them need. A hint that a compiler lacks is empty. */
#ifndef BURNSTORE_BITS_H
#define BURNSTORE_BITS_H

#include "cpu.h"

#if defined(__GNUC__) && !defined(BS_MSVC)
#define BS_FUSED static inline __attribute__((always_inline))
#define BS_APART static __attribute__((noinline, unused))
#define BS_RARELY(condition) __builtin_expect(!!(condition), 0)
/* These pin the order of the source, which the compiler would undo to save registers. */
#define BS_PIN(variable) __asm__ volatile("" : "+r"(variable))
#define BS_PIN_MEMORY() __asm__ volatile("" ::: "memory")
#else
#if defined(_MSC_VER)
#define BS_FUSED static __forceinline
#define BS_APART static __declspec(noinline)
#else
#define BS_FUSED static inline
#define BS_APART static
#endif
#define BS_RARELY(condition) (condition)
#define BS_PIN(variable) ((void)0)
#define BS_PIN_MEMORY() ((void)0)
#endif

#if defined(__clang__)
#define BS_UNROLLED _Pragma("unroll")
#elif defined(__GNUC__) && !defined(BS_MSVC)
#define BS_UNROLLED _Pragma("GCC unroll 8")
#else
#define BS_UNROLLED
#endif
#define BS_EACH(index, count) BS_UNROLLED for (int index = 0; index < (count); index++)

/* A loop is compiled twice from one source: as it is, and with x86's three-operand shifts. */
#if defined(BS_X86) && defined(__GNUC__) && !defined(BS_MSVC)
#define BS_FAST_SHIFTS __attribute__((target("avx2,bmi,bmi2,lzcnt")))
/* Only meaningful where there is a vector path. */
static inline int bs_has_fast_shifts(void) {
    unsigned a, b, c, d;
    int bmi2 = __get_cpuid_count(7, 0, &a, &b, &c, &d) && (b >> 8 & 1);
    return bmi2 && __get_cpuid(0x80000001u, &a, &b, &c, &d) && (c >> 5 & 1);
}
#else
#define BS_FAST_SHIFTS
static inline int bs_has_fast_shifts(void) { return 0; }
#endif

BS_FUSED size_t bs_smaller(size_t a, size_t b) { return a < b ? a : b; }

BS_FUSED uint64_t bs_low_bits(uint64_t bits, unsigned count) {
    return bits & (((uint64_t)1 << (count & 63)) - 1);
}

/* At least 57 bits from bit `at` on. The data must have BS_PEEK_BITS from there. */
#define BS_PEEK_BITS 64
BS_FUSED uint64_t bs_peek_bits(const uint8_t *data, size_t at) {
    return bs_load_u64(data + at / 8) >> at % 8;
}

/* The `count` low bits of `code`, at most 16, in the opposite order. */
BS_FUSED unsigned bs_mirror_bits(unsigned code, unsigned count) {
    code = (code & 0x5555u) << 1 | (code >> 1 & 0x5555u);
    code = (code & 0x3333u) << 2 | (code >> 2 & 0x3333u);
    code = (code & 0x0f0fu) << 4 | (code >> 4 & 0x0f0fu);
    return ((code & 0x00ffu) << 8 | code >> 8) >> (16 - count);
}

#endif
