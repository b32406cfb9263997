/* The shortest decimal that reads back as a float, in integer arithmetic alone.
 *
 * The method is Giulietti's Schubfach. The float and the two ends of the interval that rounds to it
 * are scaled by a power of ten, chosen so that the interval holds at least one whole number and at
 * most one multiple of ten. */
#ifndef BURNSTORE_SHORTEST_H
#define BURNSTORE_SHORTEST_H

#include "cpu.h"

#define BS_LEAST_POWER (-292)
#define BS_GREATEST_POWER 324
#define BS_LIMBS 33 /* of 32 bits, lowest first */

typedef struct {
    uint64_t high, low;
} bs_u128;

typedef struct {
    uint64_t digits;
    int exponent; /* of ten, for the last digit */
} bs_decimal;

/* The first 128 bits of each power of ten, rounded up. */
static bs_u128 bs_powers[BS_GREATEST_POWER - BS_LEAST_POWER + 1];

/* The number must have more than 128 bits. */
static bs_u128 bs_leading_bits(const uint32_t *limbs, int round_up) {
    int top = BS_LIMBS - 1;
    while (!limbs[top]) top--;
    int spare = __builtin_clzll(limbs[top]) - 32;
    uint64_t parts[4];
    for (int part = 0; part < 4; part++)
        parts[part] = ((uint64_t)limbs[top - part] << 32 | limbs[top - part - 1]) << spare >> 32;
    bs_u128 result = {parts[0] << 32 | parts[1], (parts[2] << 32 | parts[3]) + (uint64_t)round_up};
    result.high += round_up && !result.low;
    return result;
}

/* A power of ten has the bits of that power of five. Call this once, before bs_shortest. */
static void bs_prepare_powers(void) {
    uint32_t rising[BS_LIMBS] = {0}, falling[BS_LIMBS] = {0};
    rising[4] = falling[BS_LIMBS - 1] = 1;
    for (int power = 0; power <= BS_GREATEST_POWER; power++) {
        uint64_t carry = 0;
        bs_powers[power - BS_LEAST_POWER] = bs_leading_bits(rising, power > 55); /* 5^55 < 2^128 */
        for (int limb = 0; limb < BS_LIMBS; limb++, carry >>= 32)
            rising[limb] = (uint32_t)(carry += 5 * (uint64_t)rising[limb]);
    }
    for (int power = -1; power >= BS_LEAST_POWER; power--) {
        uint64_t rest = 0;
        for (int limb = BS_LIMBS - 1; limb >= 0; limb--, rest %= 5) {
            rest = rest << 32 | falling[limb];
            falling[limb] = (uint32_t)(rest / 5);
        }
        bs_powers[power - BS_LEAST_POWER] = bs_leading_bits(falling, 1);
    }
}

static inline bs_u128 bs_multiply(uint64_t a, uint64_t b) {
#if defined(__SIZEOF_INT128__) && !defined(BS_MSVC)
    unsigned __int128 whole = (unsigned __int128)a * b;
    bs_u128 product = {(uint64_t)(whole >> 64), (uint64_t)whole};
#else
    uint64_t a_low = (uint32_t)a, a_high = a >> 32, b_low = (uint32_t)b, b_high = b >> 32;
    uint64_t first = a_high * b_low + (a_low * b_low >> 32), second = a_low * b_high + (uint32_t)first;
    bs_u128 product = {a_high * b_high + (first >> 32) + (second >> 32), a * b};
#endif
    return product;
}

/* power * factor / 2^128, made odd if it is not whole, so that it compares as the exact value does. */
static inline uint64_t bs_scale(bs_u128 power, uint64_t factor) {
    bs_u128 upper = bs_multiply(power.high, factor);
    uint64_t fraction = upper.low + bs_multiply(power.low, factor).high;
    return (upper.high + (fraction < upper.low)) | (fraction > 1);
}

/* Rounds down, which shifting a negative number does not promise. */
static inline int bs_floor_shift(int value, int bits) {
    return value < 0 ? ~(~value >> bits) : value >> bits;
}

/* Of a positive finite float's bits. Among equally short decimals it is the nearest, and then the
 * even one. The digits may end in zeros. */
static inline bs_decimal bs_shortest(uint64_t bits, int single) {
    int fraction_bits = single ? 23 : 52, biased = (int)(bits >> fraction_bits);
    uint64_t fraction = bits - ((uint64_t)biased << fraction_bits);
    uint64_t significand = fraction | (uint64_t)(biased != 0) << fraction_bits;
    int twos = (biased ? biased : 1) - (single ? 127 : 1023) - fraction_bits;
    /* Below a power of two the floats lie twice as close, and the interval is a quarter shorter. */
    int lopsided = fraction == 0 && biased > 1;
    /* log10(2) and log10(4/3) in 22 bits, and log2(10) in 19. */
    int tens = bs_floor_shift(twos * 1262611 - lopsided * 524031, 22);
    int shift = twos + bs_floor_shift(-tens * 1741647, 19) + 1;
    bs_u128 power = bs_powers[-tens - BS_LEAST_POWER];
    /* These count quarters. A tie rounds to the even float, so an odd one does not own its ends. */
    uint64_t value = bs_scale(power, 4 * significand << shift), odd = significand & 1;
    uint64_t least = bs_scale(power, (4 * significand - 2 + lopsided) << shift) + odd;
    uint64_t most = bs_scale(power, (4 * significand + 2) << shift) - odd;

    bs_decimal result = {value / 40, tens + 1};
    int lower_fits = least <= 40 * result.digits, upper_fits = 40 * result.digits + 40 <= most;
    if (result.digits && lower_fits != upper_fits) {
        result.digits += upper_fits;
        return result;
    }
    result.digits = value / 4;
    result.exponent = tens;
    lower_fits = least <= 4 * result.digits;
    upper_fits = 4 * result.digits + 4 <= most;
    result.digits += lower_fits != upper_fits ? upper_fits : value % 4 + (result.digits & 1) > 2;
    return result;
}

#endif
