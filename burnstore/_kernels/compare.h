/* How far apart two runs of floats are, measured in f64, and whether all floats are finite.
   A run holds f64 if `wide`, or f32. */
#ifndef BURNSTORE_COMPARE_H
#define BURNSTORE_COMPARE_H

#include <float.h>
#include <math.h>

#include "cpu.h"

typedef struct {
    double atol, rtol;
    uint64_t mismatched;
    double most_error, most_relative; /* among those that are not NaN */
    int met_nan;                      /* one faced a number */
    double sums[4];                   /* of (a - b)^2, a b, a^2 and b^2, over the finite pairs */
} bs_comparison;

typedef struct {
    const uint8_t *data;
    int wide;
} bs_floats;

static inline double bs_float_at(bs_floats run, size_t index) {
    return run.wide ? bs_load_f64(run.data + 8 * index) : bs_load_f32(run.data + 4 * index);
}

static inline void bs_note_errors(bs_comparison *result, double error, double relative) {
    if (error > result->most_error) result->most_error = error;
    if (relative > result->most_relative) result->most_relative = relative;
}

static inline void bs_compare_pair(bs_comparison *result, double a, double b) {
    if (isfinite(a) && isfinite(b)) {
        result->sums[0] += (a - b) * (a - b);
        result->sums[1] += a * b;
        result->sums[2] += a * a;
        result->sums[3] += b * b;
    }
    if (a == b || (a != a && b != b)) return;
    double error = fabs(a - b), scale = fabs(a) > fabs(b) ? fabs(a) : fabs(b);
    if (isfinite(a) && isfinite(b)) {
        volatile double share = result->rtol * scale; /* rounded here, and never fused with the sum */
        result->mismatched += error > result->atol + share;
        bs_note_errors(result, error, error / scale);
    } else {
        result->mismatched++;
        result->met_nan |= error != error;
        bs_note_errors(result, error, error);
    }
}

/* A vector path starts at `done`, stops before a value that is not finite, and returns where. */
#if defined(BS_X86)
BS_AVX2 static inline __m256d bs_floats_avx2(bs_floats run, size_t index) {
    return run.wide ? _mm256_loadu_pd((const double *)(run.data + 8 * index))
                    : _mm256_cvtps_pd(_mm_loadu_ps((const float *)(run.data + 4 * index)));
}

BS_AVX2 static size_t bs_compare_vector(bs_comparison *result, bs_floats a, bs_floats b, size_t done,
                                        size_t count) {
    const __m256d sign = _mm256_set1_pd(-0.0), largest = _mm256_set1_pd(DBL_MAX);
    const __m256d atol = _mm256_set1_pd(result->atol), rtol = _mm256_set1_pd(result->rtol);
    __m256d most_error = _mm256_setzero_pd(), most_relative = most_error;
    __m256d sums[4] = {most_error, most_error, most_error, most_error};
    uint64_t mismatched = 0;
    for (; done + 4 <= count; done += 4) {
        __m256d one = bs_floats_avx2(a, done), other = bs_floats_avx2(b, done);
        __m256d error = _mm256_andnot_pd(sign, _mm256_sub_pd(one, other));
        if (_mm256_movemask_pd(_mm256_cmp_pd(error, largest, _CMP_NLE_UQ))) break;
        __m256d scale = _mm256_max_pd(_mm256_andnot_pd(sign, one), _mm256_andnot_pd(sign, other));
        __m256d share = _mm256_mul_pd(rtol, scale);
#if defined(__GNUC__) && !defined(BS_MSVC)
        __asm__("" : "+x"(share)); /* never fused with the sum, whatever the build's flags */
#endif
        __m256d beyond = _mm256_cmp_pd(error, _mm256_add_pd(atol, share), _CMP_GT_OQ);
        mismatched += _mm_popcnt_u32(_mm256_movemask_pd(beyond));
        sums[0] = _mm256_add_pd(sums[0], _mm256_mul_pd(error, error));
        sums[1] = _mm256_add_pd(sums[1], _mm256_mul_pd(one, other));
        sums[2] = _mm256_add_pd(sums[2], _mm256_mul_pd(one, one));
        sums[3] = _mm256_add_pd(sums[3], _mm256_mul_pd(other, other));
        most_error = _mm256_max_pd(error, most_error);
        /* Given the NaN of 0 / 0, this maximum is its second operand. */
        most_relative = _mm256_max_pd(_mm256_div_pd(error, scale), most_relative);
    }
    double errors[4], relatives[4];
    _mm256_storeu_pd(errors, most_error);
    _mm256_storeu_pd(relatives, most_relative);
    for (int lane = 0; lane < 4; lane++) bs_note_errors(result, errors[lane], relatives[lane]);
    for (int sum = 0; sum < 4; sum++) {
        double lanes[4];
        _mm256_storeu_pd(lanes, sums[sum]);
        result->sums[sum] += (lanes[0] + lanes[1]) + (lanes[2] + lanes[3]);
    }
    result->mismatched += mismatched;
    return done;
}
#elif defined(BS_NEON)
static inline float64x2_t bs_floats_neon(bs_floats run, size_t index) {
    return run.wide ? vreinterpretq_f64_u8(vld1q_u8(run.data + 8 * index))
                    : vcvt_f64_f32(vreinterpret_f32_u8(vld1_u8(run.data + 4 * index)));
}

static size_t bs_compare_vector(bs_comparison *result, bs_floats a, bs_floats b, size_t done,
                                size_t count) {
    const float64x2_t atol = vdupq_n_f64(result->atol), rtol = vdupq_n_f64(result->rtol);
    float64x2_t most_error = vdupq_n_f64(0), most_relative = most_error;
    float64x2_t sums[4] = {most_error, most_error, most_error, most_error};
    uint64x2_t mismatched = vdupq_n_u64(0);
    for (; done + 2 <= count; done += 2) {
        float64x2_t one = bs_floats_neon(a, done), other = bs_floats_neon(b, done);
        float64x2_t error = vabdq_f64(one, other);
        if (!(vmaxvq_f64(error) <= DBL_MAX)) break;
        float64x2_t scale = vmaxq_f64(vabsq_f64(one), vabsq_f64(other));
        float64x2_t share = vmulq_f64(rtol, scale);
        __asm__("" : "+w"(share)); /* never fused with the sum */
        mismatched = vsubq_u64(mismatched, vcgtq_f64(error, vaddq_f64(atol, share)));
        sums[0] = vfmaq_f64(sums[0], error, error);
        sums[1] = vfmaq_f64(sums[1], one, other);
        sums[2] = vfmaq_f64(sums[2], one, one);
        sums[3] = vfmaq_f64(sums[3], other, other);
        most_error = vmaxq_f64(error, most_error);
        /* This maximum passes over the NaN of 0 / 0. */
        most_relative = vmaxnmq_f64(vdivq_f64(error, scale), most_relative);
    }
    bs_note_errors(result, vmaxvq_f64(most_error), vmaxvq_f64(most_relative));
    for (int sum = 0; sum < 4; sum++) result->sums[sum] += vaddvq_f64(sums[sum]);
    result->mismatched += vaddvq_u64(mismatched);
    return done;
}
#else
#define bs_compare_vector(result, a, b, done, count) (done)
#endif

static inline void bs_compare(bs_comparison *result, bs_floats a, bs_floats b, size_t count,
                              int vector) {
    for (size_t done = 0; done < count;) {
        if (vector) done = bs_compare_vector(result, a, b, done, count);
        /* Infinities come in runs, as in an attention mask. */
        for (size_t end = count - done > 32 ? done + 32 : count; done < end; done++)
            bs_compare_pair(result, bs_float_at(a, done), bs_float_at(b, done));
    }
}

/* Each word is 0 unless some value is faulty as that type. */
typedef struct {
    uint64_t f64, f32, f16, bf16, boolean;
} bs_faults;

/* Adding 1 to an exponent of all ones carries into the sign's place, in each part of a word. */
static inline void bs_note_faults_plainly(bs_faults *faults, const uint8_t *data, size_t words) {
    const uint64_t twos = 0x0000000100000001u, fours = 0x0001000100010001u;
    uint64_t f64 = 0, f16 = 0, bf16 = 0, bits = 0;
    for (size_t index = 0; index < words; index++) {
        uint64_t word = bs_load_u64(data + 8 * index);
        f64 |= (word & 0x7FF0000000000000u) + 0x0010000000000000u;
        f16 |= (word & 0x7C00u * fours) + 0x0400u * fours;
        bf16 |= (word & 0x7F80u * fours) + 0x0080u * fours;
        bits |= word;
    }
    faults->f64 |= f64 >> 63;
    faults->f32 |= bf16 & 0x80000000u * twos; /* its upper half is a bf16 */
    faults->f16 |= f16 & 0x8000u * fours;
    faults->bf16 |= bf16 & 0x8000u * fours;
    faults->boolean |= bits & 0xFEFEu * fours;
}

#if defined(BS_X86)
/* The same loop, which the compiler may now widen to 32 bytes. */
BS_AVX2 static void bs_note_faults_widely(bs_faults *faults, const uint8_t *data, size_t words) {
    bs_note_faults_plainly(faults, data, words);
}
#else
#define bs_note_faults_widely bs_note_faults_plainly
#endif

static inline bs_faults bs_find_faults(const uint8_t *data, size_t size, int vector) {
    bs_faults faults = {0};
    uint8_t tail[8] = {0};
    if (size % 8) memcpy(tail, data + size - size % 8, size % 8);
    bs_note_faults_plainly(&faults, tail, 1);
    (vector ? bs_note_faults_widely : bs_note_faults_plainly)(&faults, data, size / 8);
    return faults;
}

#endif
