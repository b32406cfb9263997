/* f32 to and from f16 and bf16: a scalar twin, AVX2 with F16C, and NEON, all giving the same bits.
 *
 * Rounding is to nearest, ties to even. A NaN keeps its sign and upper payload and becomes quiet,
 * as in Burn. Pointers need no alignment. Each vector function returns how many elements it did,
 * and the scalar loop finishes. This file needs no Python, so that it can be cross-compiled. */
#ifndef BURNSTORE_HALF_H
#define BURNSTORE_HALF_H

#include "cpu.h"

/* Finite values that became infinite, and values other than zero that became zero. */
typedef struct {
    uint64_t overflow, underflow;
} bs_losses;

#define BS_F32_INF 0x7f800000u
#define BS_HALF_INF(brain) ((brain) ? 0x7f80u : 0x7c00u)

static inline uint16_t bs_f32_to_f16(uint32_t bits) {
    uint32_t sign = (bits >> 16) & 0x8000u, size = bits & 0x7fffffffu;
    if (size > BS_F32_INF) return (uint16_t)(sign | 0x7e00u | ((size >> 13) & 0x3ffu));
    if (size >= 0x477ff000u) return (uint16_t)(sign | 0x7c00u);
    if (size <= 0x33000000u) return (uint16_t)sign;
    uint32_t shift = 13, mantissa = size - 0x38000000u;
    if (size < 0x38800000u) { /* the result is subnormal */
        shift = 126 - (size >> 23);
        mantissa = (size & 0x7fffffu) | 0x800000u;
    }
    mantissa += (1u << (shift - 1)) - 1 + ((mantissa >> shift) & 1);
    return (uint16_t)(sign | (mantissa >> shift));
}

static inline uint32_t bs_f16_to_f32(uint16_t half) {
    uint32_t sign = (uint32_t)(half & 0x8000u) << 16, size = half & 0x7fffu;
    if (size >= 0x7c00u) return sign | BS_F32_INF | (size << 13) | (size > 0x7c00u ? 0x400000u : 0);
    if (size >= 0x0400u) return sign | ((size << 13) + 0x38000000u);
    float subnormal = (float)size * (1.0f / 16777216.0f);
    return sign | bs_load_u32((const uint8_t *)&subnormal);
}

static inline uint16_t bs_f32_to_bf16(uint32_t bits) {
    if ((bits & 0x7fffffffu) > BS_F32_INF) return (uint16_t)((bits >> 16) | 0x40u);
    return (uint16_t)((bits + 0x7fffu + ((bits >> 16) & 1)) >> 16);
}

static inline uint32_t bs_bf16_to_f32(uint16_t half) {
    return (uint32_t)((half & 0x7fffu) > 0x7f80u ? half | 0x40u : half) << 16;
}

#if defined(BS_X86)

BS_AVX2 static inline __m256i bs_round_bf16_avx2(__m256i bits) {
    __m256i upper = _mm256_srli_epi32(bits, 16);
    __m256i bias = _mm256_add_epi32(_mm256_and_si256(upper, _mm256_set1_epi32(1)),
                                    _mm256_set1_epi32(0x7fff));
    __m256i rounded = _mm256_srli_epi32(_mm256_add_epi32(bits, bias), 16);
    __m256i nan = _mm256_cmpgt_epi32(_mm256_and_si256(bits, _mm256_set1_epi32(0x7fffffff)),
                                     _mm256_set1_epi32(BS_F32_INF));
    return _mm256_blendv_epi8(rounded, _mm256_or_si256(upper, _mm256_set1_epi32(0x40)), nan);
}

/* Counts the lanes that are `before` no longer and `after` now. */
BS_AVX2 static inline unsigned bs_became_avx2(__m256i size, __m128i half, uint32_t before,
                                              uint32_t after) {
    __m256i was = _mm256_cmpeq_epi32(size, _mm256_set1_epi32((int)before));
    __m256i is = _mm256_cmpeq_epi32(_mm256_cvtepu16_epi32(half), _mm256_set1_epi32((int)after));
    return __builtin_popcount(_mm256_movemask_ps(_mm256_castsi256_ps(_mm256_andnot_si256(was, is))));
}

BS_AVX2 static size_t bs_narrow_vector(const uint8_t *source, uint8_t *out, size_t count, int brain,
                                       bs_losses *losses) {
    const __m256i infinity = _mm256_set1_epi16((short)BS_HALF_INF(brain));
    uint64_t overflow = 0, underflow = 0;
    size_t done = 0;
    for (; done + 16 <= count; done += 16) {
        __m256i low = _mm256_loadu_si256((const __m256i *)(source + 4 * done));
        __m256i high = _mm256_loadu_si256((const __m256i *)(source + 4 * done + 32));
        __m256i halves;
        if (brain) {
            halves = _mm256_packus_epi32(bs_round_bf16_avx2(low), bs_round_bf16_avx2(high));
            halves = _mm256_permute4x64_epi64(halves, 0xd8);
        } else {
            halves = _mm256_set_m128i(_mm256_cvtps_ph(_mm256_castsi256_ps(high), 0),
                                      _mm256_cvtps_ph(_mm256_castsi256_ps(low), 0));
        }
        _mm256_storeu_si256((__m256i *)(out + 2 * done), halves);
        __m256i sizes = _mm256_and_si256(halves, _mm256_set1_epi16(0x7fff));
        __m256i extreme = _mm256_or_si256(_mm256_cmpeq_epi16(sizes, infinity),
                                          _mm256_cmpeq_epi16(sizes, _mm256_setzero_si256()));
        if (_mm256_testz_si256(extreme, extreme)) continue;
        for (int part = 0; part < 2; part++) {
            __m256i size = _mm256_and_si256(part ? high : low, _mm256_set1_epi32(0x7fffffff));
            __m128i half = part ? _mm256_extracti128_si256(sizes, 1) : _mm256_castsi256_si128(sizes);
            overflow += bs_became_avx2(size, half, BS_F32_INF, BS_HALF_INF(brain));
            underflow += bs_became_avx2(size, half, 0, 0);
        }
    }
    losses->overflow += overflow;
    losses->underflow += underflow;
    return done;
}

BS_AVX2 static size_t bs_widen_vector(const uint8_t *source, uint8_t *out, size_t count, int brain) {
    size_t done = 0;
    for (; done + 8 <= count; done += 8) {
        __m128i halves = _mm_loadu_si128((const __m128i *)(source + 2 * done));
        __m256i floats;
        if (brain) {
            __m128i nan = _mm_cmpgt_epi16(_mm_and_si128(halves, _mm_set1_epi16(0x7fff)),
                                          _mm_set1_epi16(0x7f80));
            halves = _mm_or_si128(halves, _mm_and_si128(nan, _mm_set1_epi16(0x40)));
            floats = _mm256_slli_epi32(_mm256_cvtepu16_epi32(halves), 16);
        } else {
            floats = _mm256_castps_si256(_mm256_cvtph_ps(halves));
        }
        _mm256_storeu_si256((__m256i *)(out + 4 * done), floats);
    }
    return done;
}

#elif defined(BS_NEON)

/* Counts the lanes that are `before` no longer and `after` now. */
static inline uint32_t bs_became_neon(uint32x4_t size, uint32x4_t half, uint32_t before,
                                      uint32_t after) {
    uint32x4_t became = vbicq_u32(vceqq_u32(half, vdupq_n_u32(after)),
                                  vceqq_u32(size, vdupq_n_u32(before)));
    return vaddvq_u32(vshrq_n_u32(became, 31));
}

static size_t bs_narrow_vector(const uint8_t *source, uint8_t *out, size_t count, int brain,
                               bs_losses *losses) {
    uint64_t overflow = 0, underflow = 0;
    size_t done = 0;
    for (; done + 4 <= count; done += 4) {
        uint32x4_t bits = vreinterpretq_u32_u8(vld1q_u8(source + 4 * done));
        uint32x4_t size = vandq_u32(bits, vdupq_n_u32(0x7fffffff));
        uint16x4_t halves;
        if (brain) {
            uint32x4_t odd = vandq_u32(vshrq_n_u32(bits, 16), vdupq_n_u32(1));
            uint32x4_t rounded = vaddq_u32(bits, vaddq_u32(odd, vdupq_n_u32(0x7fff)));
            uint32x4_t quiet = vorrq_u32(bits, vdupq_n_u32(0x400000));
            halves = vshrn_n_u32(vbslq_u32(vcgtq_u32(size, vdupq_n_u32(BS_F32_INF)), quiet, rounded), 16);
        } else {
            halves = vreinterpret_u16_f16(vcvt_f16_f32(vreinterpretq_f32_u32(bits)));
        }
        vst1_u8(out + 2 * done, vreinterpret_u8_u16(halves));
        uint32x4_t half = vmovl_u16(vand_u16(halves, vdup_n_u16(0x7fff)));
        overflow += bs_became_neon(size, half, BS_F32_INF, BS_HALF_INF(brain));
        underflow += bs_became_neon(size, half, 0, 0);
    }
    losses->overflow += overflow;
    losses->underflow += underflow;
    return done;
}

static size_t bs_widen_vector(const uint8_t *source, uint8_t *out, size_t count, int brain) {
    size_t done = 0;
    for (; done + 4 <= count; done += 4) {
        uint16x4_t halves = vreinterpret_u16_u8(vld1_u8(source + 2 * done));
        uint32x4_t floats;
        if (brain) {
            uint16x4_t nan = vcgt_u16(vand_u16(halves, vdup_n_u16(0x7fff)), vdup_n_u16(0x7f80));
            floats = vshll_n_u16(vorr_u16(halves, vand_u16(nan, vdup_n_u16(0x40))), 16);
        } else {
            floats = vreinterpretq_u32_f32(vcvt_f32_f16(vreinterpret_f16_u16(halves)));
        }
        vst1q_u8(out + 4 * done, vreinterpretq_u8_u32(floats));
    }
    return done;
}

#else
#define bs_narrow_vector(...) 0
#define bs_widen_vector(...) 0
#endif

/* f32 to f16, or to bf16 if `brain`. `vector` may be set only where bs_vector_path() names one. */
static inline void bs_narrow(const uint8_t *source, uint8_t *out, size_t count, int brain,
                             int vector, bs_losses *losses) {
    size_t index = vector ? bs_narrow_vector(source, out, count, brain, losses) : 0;
    for (; index < count; index++) {
        uint32_t bits = bs_load_u32(source + 4 * index), size = bits & 0x7fffffffu;
        uint16_t half = brain ? bs_f32_to_bf16(bits) : bs_f32_to_f16(bits);
        bs_store_u16(out + 2 * index, half);
        losses->overflow += (half & 0x7fffu) == BS_HALF_INF(brain) && size != BS_F32_INF;
        losses->underflow += (half & 0x7fffu) == 0 && size != 0;
    }
}

static inline void bs_widen(const uint8_t *source, uint8_t *out, size_t count, int brain, int vector) {
    size_t index = vector ? bs_widen_vector(source, out, count, brain) : 0;
    for (; index < count; index++) {
        uint16_t half = bs_load_u16(source + 2 * index);
        bs_store_u32(out + 4 * index, brain ? bs_bf16_to_f32(half) : bs_f16_to_f32(half));
    }
}

#endif
