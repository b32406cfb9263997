/* Quantized values to f32: (value - zero point) * the scale of the value's tile. */
#ifndef BURNSTORE_DEQUANTIZE_H
#define BURNSTORE_DEQUANTIZE_H

#include "cpu.h"

/* Signed fields of 2 or 4 bits, lowest first, to bytes. It makes whole bytes' worth of them. */
static inline void bs_unpack_fields(const uint8_t *packed, int8_t *out, size_t count, int bits) {
    if (bits == 4)
        for (size_t byte = 0; byte < (count + 1) / 2; byte++)
            for (int field = 0; field < 2; field++)
                out[2 * byte + field] = (int8_t)(((packed[byte] >> 4 * field & 15) ^ 8) - 8);
    else
        for (size_t byte = 0; byte < (count + 3) / 4; byte++)
            for (int field = 0; field < 4; field++)
                out[4 * byte + field] = (int8_t)(((packed[byte] >> 2 * field & 3) ^ 2) - 2);
}

/* Each returns how many values it took. `stride` is 0 for one scale, or 4 for a scale each. */
#if defined(BS_X86)
BS_AVX2 static inline size_t bs_scale_values_vector(const int8_t *values, uint8_t *out, size_t count,
                                                    int zero_point, const uint8_t *scales,
                                                    size_t stride) {
    __m256 scale = _mm256_set1_ps(bs_load_f32(scales));
    size_t done = 0;
    for (; done + 8 <= count; done += 8) {
        __m256i whole = _mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i *)(values + done)));
        __m256 floats = _mm256_cvtepi32_ps(_mm256_sub_epi32(whole, _mm256_set1_epi32(zero_point)));
        if (stride) scale = _mm256_loadu_ps((const float *)(scales + 4 * done));
        _mm256_storeu_ps((float *)(out + 4 * done), _mm256_mul_ps(floats, scale));
    }
    return done;
}
#elif defined(BS_NEON)
static inline size_t bs_scale_values_vector(const int8_t *values, uint8_t *out, size_t count,
                                            int zero_point, const uint8_t *scales, size_t stride) {
    float32x4_t scale = vdupq_n_f32(bs_load_f32(scales));
    size_t done = 0;
    while (done + 8 <= count) {
        int16x8_t whole = vsubl_s8(vld1_s8(values + done), vdup_n_s8((int8_t)zero_point));
        for (int half = 0; half < 2; half++, done += 4) {
            int32x4_t wide = half ? vmovl_high_s16(whole) : vmovl_s16(vget_low_s16(whole));
            if (stride) scale = vreinterpretq_f32_u8(vld1q_u8(scales + 4 * done));
            vst1q_u8(out + 4 * done, vreinterpretq_u8_f32(vmulq_f32(vcvtq_f32_s32(wide), scale)));
        }
    }
    return done;
}
#else
#define bs_scale_values_vector(...) 0
#endif

static inline void bs_scale_values(const int8_t *values, uint8_t *out, size_t count, int zero_point,
                                   const uint8_t *scales, size_t stride, int vector) {
    size_t done = 0;
    if (vector && count >= 8)
        done = bs_scale_values_vector(values, out, count, zero_point, scales, stride);
    for (; done < count; done++)
        bs_store_f32(out + 4 * done,
                     (float)(values[done] - zero_point) * bs_load_f32(scales + stride * done));
}

/* Part of one row, whose tiles are `width` long. It begins `into` values into the first scale's. */
static inline void bs_dequantize_row(const int8_t *values, uint8_t *out, size_t count, int zero_point,
                                     const uint8_t *scales, uint64_t width, uint64_t into,
                                     int vector) {
    if (width == 1) {
        bs_scale_values(values, out, count, zero_point, scales, 4, vector);
        return;
    }
    for (size_t done = 0, run; done < count; done += run, scales += 4, into = 0) {
        run = count - done < width - into ? count - done : (size_t)(width - into);
        bs_scale_values(values + done, out + 4 * done, run, zero_point, scales, 0, vector);
    }
}

#endif
