/* f32 to signed codes of 8 or 4 bits, with the scale for each block that leaves the least error.
 *
 * A block is turned into 16-bit fractions of its peak, and each of four candidates says what the
 * peak should come to before rounding. The codes q that a candidate gives to the fractions y are
 * best served by the step sum(yq) / sum(qq), which leaves the least error where sum(yq) * step is
 * largest. These sums are integers, and no product of floats feeds a sum that decides a bit, so
 * the scalar twin, AVX2 and NEON write the same bytes even where a compiler fuses operations.
 *
 * More candidates would take only 0.3% off the error of 4 bits. Codes of 8 bits have just one,
 * since their error is small already. */
#ifndef BURNSTORE_QUANTIZE_H
#define BURNSTORE_QUANTIZE_H

#include "cpu.h"

#define BS_LONGEST_BLOCK 256
#define BS_CANDIDATES 4
#define BS_BLOCKS_AT_ONCE 16
#define BS_SIGN_BIT 0x80000000u
/* From 2^126 on, Burn's own arithmetic on a peak overflows. Below 2^-112, ours would. */
#define BS_PEAK_TOO_LARGE 0x7e800000u
#define BS_PEAK_TOO_SMALL 0x07800000u

typedef struct {
    int bits, low, high;               /* of a code */
    int candidates;                    /* how many are tried */
    float unit;                        /* the size of the peak's fraction */
    int16_t spread[4 * BS_CANDIDATES]; /* each candidate four times, in sixteenths of a code */
} bs_grid;

/* The sums of the squares of the errors and of the values. */
typedef struct {
    double error, signal;
} bs_energies;

/* With `full`, the peak takes the lowest code, and the scale whichever sign that needs. Otherwise
 * the codes are balanced, the scale is positive, and the peak takes an outermost code. */
static inline bs_grid bs_grid_of(int bits, int full) {
    int high = (1 << (bits - 1)) - 1;
    bs_grid grid = {bits, -high - full, high, bits == 4 ? BS_CANDIDATES : 1, 2048.f, {0}};
    /* For 4 bits, the peak comes to between 6.7 and 7.8, or with `full` between 7.2 and 8.7. */
    int first = bits == 8 ? 16 * -grid.low : full ? 115 : 107, step = full ? 8 : 6;
    for (int slot = 0; slot < 4 * BS_CANDIDATES; slot++)
        grid.spread[slot] = (int16_t)(first + slot / 4 * step);
    return grid;
}

static inline float bs_float_with(uint32_t bits) { return bs_load_f32((const uint8_t *)&bits); }
static inline uint32_t bs_bits_in(float value) { return bs_load_u32((const uint8_t *)&value); }

/* To nearest, ties to even, as the vector instructions round. */
static inline int bs_round_within(float value, float low, float high) {
    value = value < low ? low : value;
    value = value > high ? high : value;
    return (int)(bs_bits_in(value + 12582912.f) & 0x7fffffu) - 0x400000;
}

/* The bits of the value farthest from zero, turned so that the sign is the lowest. In that form
 * the largest integer is the peak, and a NaN is larger than any number. */
static inline uint32_t bs_turned_peak(const uint8_t *values, size_t count) {
    uint32_t most = 0;
    for (size_t index = 0; index < count; index++) {
        uint32_t bits = bs_load_u32(values + 4 * index), turned = bits << 1 | bits >> 31;
        most = turned > most ? turned : most;
    }
    return most;
}

static inline void bs_make_fractions(const uint8_t *values, size_t count, float factor,
                                     int16_t *fractions) {
    for (size_t index = 0; index < count; index++)
        fractions[index] =
            (int16_t)bs_round_within(bs_load_f32(values + 4 * index) * factor, -32768.f, 32767.f);
}

/* Of candidates that score the same, the first wins. */
static inline float bs_pick_step(const int32_t *products, const int32_t *squares, int candidates) {
    float best = -1.f, chosen = 0.f;
    for (int candidate = 0; candidate < candidates; candidate++) {
        float product = (float)products[candidate];
        float step = product / (float)(squares[candidate] ? squares[candidate] : 1);
        float score = step * product;
        if (score > best) best = score, chosen = step;
    }
    return chosen;
}

static inline float bs_best_step(const bs_grid *grid, const int16_t *fractions, size_t count) {
    int32_t products[BS_CANDIDATES] = {0}, squares[BS_CANDIDATES] = {0};
    for (int candidate = 0; candidate < grid->candidates; candidate++)
        for (size_t index = 0; index < count; index++) {
            int code = (fractions[index] * grid->spread[4 * candidate] + 0x4000) >> 15;
            code = code < grid->low ? grid->low : code > grid->high ? grid->high : code;
            products[candidate] += fractions[index] * code;
            squares[candidate] += code * code;
        }
    return bs_pick_step(products, squares, grid->candidates);
}

/* Codes an even number of values, lowest bits first. The sums are in squared steps. */
static inline bs_energies bs_make_codes(const bs_grid *grid, const uint8_t *values, size_t count,
                                        float inverse, uint8_t *codes) {
    bs_energies sums = {0, 0};
    for (size_t index = 0; index < count; index++) {
        float exact = bs_load_f32(values + 4 * index) * inverse;
        int code = bs_round_within(exact, (float)grid->low, (float)grid->high);
        sums.error += (double)(exact - (float)code) * (exact - (float)code);
        sums.signal += (double)exact * exact;
        if (grid->bits == 8)
            codes[index] = (uint8_t)code;
        else
            codes[index / 2] = (uint8_t)(index & 1 ? codes[index / 2] | (code & 15) << 4 : code & 15);
    }
    return sums;
}

/* The vector forms of those four steps take a multiple of 16 values. */
#if defined(BS_X86)
#define BS_QUANTIZE_VECTOR BS_AVX2

BS_AVX2 static inline uint32_t bs_turned_peak_vector(const uint8_t *values, size_t count) {
    __m256i most = _mm256_setzero_si256();
    for (size_t done = 0; done < count; done += 8) {
        __m256i bits = _mm256_loadu_si256((const __m256i *)(values + 4 * done));
        bits = _mm256_or_si256(_mm256_add_epi32(bits, bits), _mm256_srli_epi32(bits, 31));
        most = _mm256_max_epu32(most, bits);
    }
    __m128i half = _mm_max_epu32(_mm256_castsi256_si128(most), _mm256_extracti128_si256(most, 1));
    half = _mm_max_epu32(half, _mm_shuffle_epi32(half, 0x4e));
    return (uint32_t)_mm_cvtsi128_si32(_mm_max_epu32(half, _mm_shuffle_epi32(half, 0xb1)));
}

BS_AVX2 static inline __m256 bs_times_avx2(const uint8_t *values, float factor) {
    return _mm256_mul_ps(_mm256_loadu_ps((const float *)values), _mm256_set1_ps(factor));
}

BS_AVX2 static inline void bs_make_fractions_vector(const uint8_t *values, size_t count,
                                                    float factor, int16_t *fractions) {
    for (size_t done = 0; done < count; done += 16) {
        __m256i low = _mm256_cvtps_epi32(bs_times_avx2(values + 4 * done, factor));
        __m256i high = _mm256_cvtps_epi32(bs_times_avx2(values + 4 * done + 32, factor));
        /* Packing interleaves the two, and the order of a block's fractions does not matter. */
        _mm256_storeu_si256((__m256i *)(fractions + done), _mm256_packs_epi32(low, high));
    }
}

/* Adds to each lane's sums those of a pair of fractions under a candidate. */
BS_AVX2 static inline void bs_try_avx2(const bs_grid *grid, __m256i fractions, __m256i candidates,
                                       __m256i *products, __m256i *squares) {
    __m256i codes = _mm256_mulhrs_epi16(fractions, candidates);
    codes = _mm256_max_epi16(codes, _mm256_set1_epi16((short)grid->low));
    codes = _mm256_min_epi16(codes, _mm256_set1_epi16((short)grid->high));
    *products = _mm256_add_epi32(*products, _mm256_madd_epi16(fractions, codes));
    *squares = _mm256_add_epi32(*squares, _mm256_madd_epi16(codes, codes));
}

BS_AVX2 static inline float bs_best_step_vector(const bs_grid *grid, const int16_t *fractions,
                                                size_t count) {
    __m256i products = _mm256_setzero_si256(), squares = products;
    if (grid->candidates == 1) {
        for (size_t done = 0; done < count; done += 16)
            bs_try_avx2(grid, _mm256_loadu_si256((const __m256i *)(fractions + done)),
                        _mm256_set1_epi16(grid->spread[0]), &products, &squares);
        __m256i both = _mm256_add_epi32(_mm256_unpacklo_epi32(products, squares),
                                        _mm256_unpackhi_epi32(products, squares));
        __m128i half = _mm_add_epi32(_mm256_castsi256_si128(both), _mm256_extracti128_si256(both, 1));
        half = _mm_add_epi32(half, _mm_shuffle_epi32(half, 0x4e));
        __m128 sums = _mm_cvtepi32_ps(_mm_max_epi32(half, _mm_setr_epi32(0, 1, 0, 1)));
        return _mm_cvtss_f32(_mm_div_ss(sums, _mm_movehdup_ps(sums)));
    }
    /* Two lanes for each candidate, and four fractions at a time. */
    __m256i candidates = _mm256_loadu_si256((const __m256i *)grid->spread);
    for (size_t done = 0; done < count; done += 4) {
        long long four = (long long)bs_load_u64((const uint8_t *)(fractions + done));
        bs_try_avx2(grid, _mm256_set1_epi64x(four), candidates, &products, &squares);
    }
    products = _mm256_add_epi32(products, _mm256_shuffle_epi32(products, 0xb1));
    squares = _mm256_add_epi32(squares, _mm256_shuffle_epi32(squares, 0xb1));
    squares = _mm256_max_epi32(squares, _mm256_set1_epi32(1));
    __m256 steps = _mm256_div_ps(_mm256_cvtepi32_ps(products), _mm256_cvtepi32_ps(squares));
    __m256 scores = _mm256_mul_ps(steps, _mm256_cvtepi32_ps(products));
    __m256 best = _mm256_max_ps(scores, _mm256_permute2f128_ps(scores, scores, 1));
    best = _mm256_max_ps(best, _mm256_shuffle_ps(best, best, 0x4e));
    int first = __builtin_ctz(_mm256_movemask_ps(_mm256_cmp_ps(scores, best, _CMP_EQ_OQ)));
    float each[8];
    _mm256_storeu_ps(each, steps);
    return each[first];
}

BS_AVX2 static inline bs_energies bs_make_codes_vector(const bs_grid *grid, const uint8_t *values,
                                                       size_t count, float inverse, uint8_t *codes) {
    __m256 low = _mm256_set1_ps((float)grid->low), high = _mm256_set1_ps((float)grid->high);
    __m256 errors = _mm256_setzero_ps(), signals = errors;
    for (size_t done = 0; done < count; done += 16) {
        __m256i whole[2];
        for (int part = 0; part < 2; part++) {
            __m256 exact = bs_times_avx2(values + 4 * done + 32 * part, inverse);
            whole[part] = _mm256_cvtps_epi32(_mm256_min_ps(_mm256_max_ps(exact, low), high));
            __m256 error = _mm256_sub_ps(exact, _mm256_cvtepi32_ps(whole[part]));
            errors = _mm256_add_ps(errors, _mm256_mul_ps(error, error));
            signals = _mm256_add_ps(signals, _mm256_mul_ps(exact, exact));
        }
        __m256i shorts = _mm256_permute4x64_epi64(_mm256_packs_epi32(whole[0], whole[1]), 0xd8);
        __m128i bytes =
            _mm_packs_epi16(_mm256_castsi256_si128(shorts), _mm256_extracti128_si256(shorts, 1));
        if (grid->bits == 8) {
            _mm_storeu_si128((__m128i *)(codes + done), bytes);
        } else {
            bytes = _mm_maddubs_epi16(_mm_and_si128(bytes, _mm_set1_epi8(15)), _mm_set1_epi16(0x1001));
            _mm_storel_epi64((__m128i *)(codes + done / 2), _mm_packus_epi16(bytes, bytes));
        }
    }
    __m256 both =
        _mm256_add_ps(_mm256_unpacklo_ps(errors, signals), _mm256_unpackhi_ps(errors, signals));
    __m128 half = _mm_add_ps(_mm256_castps256_ps128(both), _mm256_extractf128_ps(both, 1));
    bs_energies sums;
    _mm_storeu_pd((double *)&sums, _mm_cvtps_pd(_mm_add_ps(half, _mm_movehl_ps(half, half))));
    return sums;
}
#elif defined(BS_NEON)
#define BS_QUANTIZE_VECTOR
#define bs_turned_peak_vector bs_turned_peak /* the compiler vectorises this one as it is */

static inline float32x4_t bs_times_neon(const uint8_t *values, float factor) {
    return vmulq_n_f32(vreinterpretq_f32_u8(vld1q_u8(values)), factor);
}

static inline void bs_make_fractions_vector(const uint8_t *values, size_t count, float factor,
                                            int16_t *fractions) {
    for (size_t done = 0; done < count; done += 4) {
        int32x4_t whole = vcvtnq_s32_f32(bs_times_neon(values + 4 * done, factor));
        vst1_s16(fractions + done, vqmovn_s32(whole));
    }
}

static inline float bs_best_step_vector(const bs_grid *grid, const int16_t *fractions, size_t count) {
    int16x8_t low = vdupq_n_s16((int16_t)grid->low), high = vdupq_n_s16((int16_t)grid->high);
    int32_t products[BS_CANDIDATES] = {0}, squares[BS_CANDIDATES] = {0};
    for (int candidate = 0; candidate < grid->candidates; candidate++) {
        int32x4_t product = vdupq_n_s32(0), square = product;
        for (size_t done = 0; done < count; done += 8) {
            int16x8_t eight = vld1q_s16(fractions + done);
            int16x8_t codes = vqrdmulhq_n_s16(eight, grid->spread[4 * candidate]);
            codes = vminq_s16(vmaxq_s16(codes, low), high);
            product = vmlal_s16(product, vget_low_s16(codes), vget_low_s16(eight));
            product = vmlal_high_s16(product, codes, eight);
            square = vmlal_s16(square, vget_low_s16(codes), vget_low_s16(codes));
            square = vmlal_high_s16(square, codes, codes);
        }
        products[candidate] = vaddvq_s32(product), squares[candidate] = vaddvq_s32(square);
    }
    return bs_pick_step(products, squares, grid->candidates);
}

static inline bs_energies bs_make_codes_vector(const bs_grid *grid, const uint8_t *values,
                                               size_t count, float inverse, uint8_t *codes) {
    float32x4_t low = vdupq_n_f32((float)grid->low), high = vdupq_n_f32((float)grid->high);
    float32x4_t errors = vdupq_n_f32(0.f), signals = errors;
    for (size_t done = 0; done < count; done += 8) {
        int16x4_t halves[2];
        for (int half = 0; half < 2; half++) {
            float32x4_t exact = bs_times_neon(values + 4 * done + 16 * half, inverse);
            float32x4_t whole = vrndnq_f32(vminq_f32(vmaxq_f32(exact, low), high));
            errors = vfmaq_f32(errors, vsubq_f32(exact, whole), vsubq_f32(exact, whole));
            signals = vfmaq_f32(signals, exact, exact);
            halves[half] = vmovn_s32(vcvtq_s32_f32(whole));
        }
        uint8x8_t bytes = vreinterpret_u8_s8(vmovn_s16(vcombine_s16(halves[0], halves[1])));
        if (grid->bits == 8) {
            vst1_u8(codes + done, bytes);
        } else {
            bytes = vsli_n_u8(vuzp1_u8(bytes, bytes), vuzp2_u8(bytes, bytes), 4);
            bs_store_u32(codes + done / 2, vget_lane_u32(vreinterpret_u32_u8(bytes), 0));
        }
    }
    bs_energies sums = {vaddvq_f32(errors), vaddvq_f32(signals)};
    return sums;
}
#else
#define BS_QUANTIZE_VECTOR
#define bs_turned_peak_vector bs_turned_peak
#define bs_make_fractions_vector bs_make_fractions
#define bs_best_step_vector bs_best_step
#define bs_make_codes_vector bs_make_codes
#endif

/* The peak with its sign, or zero for one that is too small to have a scale. */
static inline float bs_peak_from(uint32_t turned) {
    return turned >> 1 < BS_PEAK_TOO_SMALL ? 0.f : bs_float_with(turned >> 1 | turned << 31);
}

/* The scale has 16 significant bits, so that its product with any code is exact. */
static inline float bs_scale_for(const bs_grid *grid, float peak, float step) {
    uint32_t sign = ~bs_bits_in(peak) & BS_SIGN_BIT;
    if (grid->low == -grid->high) {
        float longest = grid->unit / ((float)grid->high - 0.48f);
        step = step > longest ? longest : step;
        sign = 0;
    }
    uint32_t size = bs_bits_in(step * (1.f / grid->unit) * peak) & ~BS_SIGN_BIT;
    return size ? bs_float_with(((size + 0x80u) & ~0xffu) | sign) : 0.f;
}

static inline float bs_divide_or_zero(float above, float below) {
    return below == 0.f ? 0.f : above / below;
}

static inline void bs_add_energies(bs_energies *sums, bs_energies in_steps, float scale) {
    sums->error += in_steps.error * ((double)scale * scale);
    sums->signal += in_steps.signal * ((double)scale * scale);
}

/* Each step takes several blocks before the next begins, so that their latencies overlap. */
#define BS_QUANTIZE_BLOCKS(form, block) \
    int16_t fractions[BS_BLOCKS_AT_ONCE * BS_LONGEST_BLOCK]; \
    float peaks[BS_BLOCKS_AT_ONCE], chosen[BS_BLOCKS_AT_ONCE]; \
    const bs_grid own = *grid; \
    bs_energies total = *sums; \
    for (size_t first = 0; first < count; first += BS_BLOCKS_AT_ONCE) { \
        size_t taken = count - first < BS_BLOCKS_AT_ONCE ? count - first : BS_BLOCKS_AT_ONCE; \
        const uint8_t *from = values + 4 * block * first; \
        for (size_t n = 0; n < taken; n++) { \
            uint32_t turned = bs_turned_peak##form(from + 4 * block * n, block); \
            if (turned >> 1 >= BS_PEAK_TOO_LARGE) return 0; \
            peaks[n] = bs_peak_from(turned); \
        } \
        for (size_t n = 0; n < taken; n++) \
            bs_make_fractions##form(from + 4 * block * n, block, \
                                    bs_divide_or_zero(-own.unit, peaks[n]), fractions + block * n); \
        for (size_t n = 0; n < taken; n++) \
            chosen[n] = bs_best_step##form(&own, fractions + block * n, block); \
        for (size_t n = 0; n < taken; n++) chosen[n] = bs_scale_for(&own, peaks[n], chosen[n]); \
        for (size_t n = 0; n < taken; n++) { \
            uint8_t *to = codes + (first + n) * (block * own.bits / 8); \
            float inverse = bs_divide_or_zero(1.f, chosen[n]); \
            bs_energies each = bs_make_codes##form(&own, from + 4 * block * n, block, inverse, to); \
            bs_add_energies(&total, each, chosen[n]); \
        } \
        memcpy(scales + 4 * first, chosen, 4 * taken); \
    } \
    *sums = total; \
    return 1;

BS_QUANTIZE_VECTOR static int bs_quantize_vector(const bs_grid *grid, const uint8_t *values,
                                                 size_t count, size_t block, uint8_t *codes,
                                                 uint8_t *scales, bs_energies *sums) {
    if (block == 32) { /* the usual size, for which the compiler unrolls every loop */
        BS_QUANTIZE_BLOCKS(_vector, 32)
    }
    BS_QUANTIZE_BLOCKS(_vector, block)
}

/* Takes `count` blocks. Returns 0 if a value is too large, as an infinity and a NaN are. */
static inline int bs_quantize(const bs_grid *grid, const uint8_t *values, size_t count, size_t block,
                              uint8_t *codes, uint8_t *scales, bs_energies *sums, int vector) {
    if (vector && block % 16 == 0)
        return bs_quantize_vector(grid, values, count, block, codes, scales, sums);
    BS_QUANTIZE_BLOCKS(, block)
}

/* Takes an even number of values that are not too large, under one given scale. */
static inline void bs_quantize_with(const bs_grid *grid, const uint8_t *values, size_t count,
                                    float scale, uint8_t *codes, bs_energies *sums, int vector) {
    float inverse = bs_divide_or_zero(1.f, scale);
    for (size_t done = 0, run; done < count; done += run) {
        const uint8_t *from = values + 4 * done;
        uint8_t *to = codes + done / 2 * (grid->bits / 4);
        run = count - done < BS_LONGEST_BLOCK ? count - done : BS_LONGEST_BLOCK;
        bs_add_energies(sums,
                        vector && run % 16 == 0 ? bs_make_codes_vector(grid, from, run, inverse, to)
                                               : bs_make_codes(grid, from, run, inverse, to),
                        scale);
    }
}

#endif
