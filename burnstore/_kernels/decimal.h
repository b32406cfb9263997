/* Floats to and from decimal text, and JSON arrays of bytes.
 *
 * The C library reads the hard cases. It is only ever given digits and an exponent, so the
 * locale's decimal point cannot matter. */
#ifndef BURNSTORE_DECIMAL_H
#define BURNSTORE_DECIMAL_H

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "cpu.h"
#include "shortest.h"

#define BS_LONGEST_NUMBER 400

/* The nearest double, or float if `single`, to `length` decimal digits times 10^exponent. */
static double bs_from_digits(const char *digits, size_t length, int exponent, int single) {
    static const double powers[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                    1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
                                    1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};
    if (length <= 15 && exponent >= -22 && exponent <= 22) { /* one exact operation */
        uint64_t whole = 0;
        for (size_t index = 0; index < length; index++) whole = whole * 10 + (digits[index] - '0');
        double value = exponent < 0 ? whole / powers[-exponent] : whole * powers[exponent];
        if (!single) return value;
        /* Rounding a second time can only go wrong from exactly halfway between two floats. */
        if ((bs_load_u64((const uint8_t *)&value) & 0x1fffffffu) != 0x10000000u) return (float)value;
    }
    char text[BS_LONGEST_NUMBER + 16];
    memcpy(text, digits, length);
    snprintf(text + length, 16, "e%d", exponent);
    return single ? strtof(text, NULL) : strtod(text, NULL);
}

/* Writes the digits of `value` so that they end at `end`, and returns where they begin. */
static inline char *bs_spell_digits(char *end, uint64_t value) {
    for (; value >= 100; value /= 100) {
        unsigned pair = (unsigned)(value % 100);
        *--end = (char)('0' + pair % 10);
        *--end = (char)('0' + pair / 10);
    }
    *--end = (char)('0' + value % 10);
    if (value >= 10) *--end = (char)('0' + value / 10);
    return end;
}

static inline char *bs_append(char *at, const char *text, int length) {
    memcpy(at, text, (size_t)length);
    return at + length;
}

/* Spells a finite float as serde_json does, in at most 24 bytes. */
static size_t bs_spell_float(char *out, double value, int single, int plus_exponent) {
    static const char zeros[] = "0.000000000000000";
    char room[20], *end = room + sizeof room, *at = out;
    *at = '-';
    at += signbit(value) != 0;
    if (value == 0) return (size_t)(bs_append(at, zeros, 3) - out);
    double size = fabs(value);
    float narrow = single ? (float)size : 0;
    bs_decimal decimal = bs_shortest(
        single ? bs_load_u32((const uint8_t *)&narrow) : bs_load_u64((const uint8_t *)&size), single);
    for (; decimal.digits % 10 == 0; decimal.digits /= 10) decimal.exponent++;
    const char *digits = bs_spell_digits(end, decimal.digits);
    int length = (int)(end - digits), exponent = decimal.exponent + length - 1; /* the first digit's */
    if (exponent < (single ? -6 : -5) || exponent > (single ? 12 : 15)) { /* 1.5e-7 */
        *at++ = digits[0];
        if (length > 1) at = bs_append(bs_append(at, ".", 1), digits + 1, length - 1);
        at = bs_append(at, exponent < 0 ? "e-" : "e+", exponent < 0 || plus_exponent ? 2 : 1);
        digits = bs_spell_digits(end, (uint64_t)abs(exponent));
        at = bs_append(at, digits, (int)(end - digits));
    } else if (exponent < 0) { /* 0.0015 */
        at = bs_append(bs_append(at, zeros, 1 - exponent), digits, length);
    } else if (decimal.exponent < 0) { /* 1.5 */
        at = bs_append(bs_append(at, digits, exponent + 1), ".", 1);
        at = bs_append(at, digits + exponent + 1, -decimal.exponent);
    } else { /* 1500.0 */
        at = bs_append(bs_append(at, digits, length), zeros + 2, decimal.exponent);
        at = bs_append(at, ".0", 2);
    }
    return (size_t)(at - out);
}

#if defined(BS_X86)
BS_AVX2 static inline uint64_t bs_bits_avx2(__m256i low, __m256i high) {
    return (uint32_t)_mm256_movemask_epi8(low) | (uint64_t)(uint32_t)_mm256_movemask_epi8(high) << 32;
}

BS_AVX2 static inline uint64_t bs_equal_avx2(__m256i low, __m256i high, char wanted) {
    __m256i all = _mm256_set1_epi8(wanted);
    return bs_bits_avx2(_mm256_cmpeq_epi8(low, all), _mm256_cmpeq_epi8(high, all));
}

BS_AVX2 static inline uint64_t bs_above_avx2(__m256i low, __m256i high, char bound) {
    __m256i all = _mm256_set1_epi8(bound);
    return bs_bits_avx2(_mm256_cmpgt_epi8(low, all), _mm256_cmpgt_epi8(high, all));
}

BS_AVX2 static size_t bs_count_commas_vector(const uint8_t *text, size_t size, size_t *commas) {
    size_t done = 0, found = 0;
    for (; done + 64 <= size; done += 64) {
        __m256i low = _mm256_loadu_si256((const __m256i *)(text + done));
        __m256i high = _mm256_loadu_si256((const __m256i *)(text + done + 32));
        if (bs_above_avx2(low, high, '9') | bs_equal_avx2(low, high, '"')) break;
        found += __builtin_popcountll(bs_equal_avx2(low, high, ','));
    }
    *commas += found;
    return done;
}

/* Reads bytes spelled as one to three digits and a comma, with white space before them, and stops
 * at anything else. `text` must follow a comma, and 4 bytes before it must be readable. */
BS_AVX2 static size_t bs_json_bytes(const uint8_t *text, size_t size, uint8_t *out, size_t count,
                                    size_t *consumed) {
    size_t done = 0, at = 0, end = 0;
    uint64_t earlier = 0; /* the digits of the block before */
    for (; size - at >= 64 && count - done >= 32; at += 64) {
        __m256i low = _mm256_loadu_si256((const __m256i *)(text + at));
        __m256i high = _mm256_loadu_si256((const __m256i *)(text + at + 32));
        uint64_t digits = bs_above_avx2(low, high, '0' - 1) & ~bs_above_avx2(low, high, '9');
        uint64_t commas = bs_equal_avx2(low, high, ',');
        uint64_t spaces = bs_equal_avx2(low, high, ' ') | bs_equal_avx2(low, high, '\n') |
                          bs_equal_avx2(low, high, '\r') | bs_equal_avx2(low, high, '\t');
        uint64_t after = digits << 1 | earlier >> 63;
        uint64_t fourth = digits & after & (digits << 2 | earlier >> 62) & (digits << 3 | earlier >> 61);
        if (~(digits | commas | spaces) | fourth | ((after & ~digits) ^ commas)) break;
        uint32_t seen = 0;
        size_t made = done;
        for (uint64_t left = commas; left; left &= left - 1) {
            uint32_t word = bs_load_u32(text + at + _tzcnt_u64(left) - 4);
            /* Of these characters only digits have bit 4, and a number starts after the last other. */
            uint32_t tens = word >> 20 & 1, hundreds = word >> 12 & tens;
            uint64_t leading = word & (tens * 0x0f0000u | hundreds * 0x0f00u);
            uint32_t value = (uint32_t)(leading * 0x640a00u >> 24 & 0x3ffu) + (word >> 24 & 0x0fu);
            seen |= value;
            out[made++] = (uint8_t)value;
        }
        if (seen > 255) break;
        done = made;
        if (commas) end = at + 64 - __builtin_clzll(commas);
        earlier = digits;
    }
    *consumed += end;
    return done;
}
#else
#define bs_count_commas_vector(...) 0
#define bs_json_bytes(...) 0
#endif

/* Counts commas up to the first letter, bracket or quote, and returns that one's position. */
static inline size_t bs_count_commas(const uint8_t *text, size_t size, size_t *commas, int vector) {
    size_t done = vector ? bs_count_commas_vector(text, size, commas) : 0;
    for (; done < size && (int8_t)text[done] <= '9' && text[done] != '"'; done++)
        *commas += text[done] == ',';
    return done;
}

#endif
