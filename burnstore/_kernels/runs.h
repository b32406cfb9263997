/* Runs of numbers that are each one marker byte and a 2- or 4-byte value.
 *
 * Nearly every weight of a record before Burn 0.14 is spelled so: big-endian in MessagePack,
 * little-endian in a bincode varint. */
#ifndef BURNSTORE_RUNS_H
#define BURNSTORE_RUNS_H

#include "cpu.h"

#if defined(BS_X86)
/* Each 128-bit lane makes 16 bytes from two overlapping loads: 8 values of 2 bytes or 4 of 4. */
BS_AVX2 static size_t bs_run_vector(const uint8_t *source, uint8_t *out, size_t count, size_t width,
                                    uint8_t marker, int swap) {
    static const int8_t gather[2][2][2][16] = {
        {{{1, 2, 4, 5, 7, 8, 10, 11, -1, -1, -1, -1, -1, -1, -1, -1},
          {-1, -1, -1, -1, -1, -1, -1, -1, 5, 6, 8, 9, 11, 12, 14, 15}},
         {{2, 1, 5, 4, 8, 7, 11, 10, -1, -1, -1, -1, -1, -1, -1, -1},
          {-1, -1, -1, -1, -1, -1, -1, -1, 6, 5, 9, 8, 12, 11, 15, 14}}},
        {{{1, 2, 3, 4, 6, 7, 8, 9, -1, -1, -1, -1, -1, -1, -1, -1},
          {-1, -1, -1, -1, -1, -1, -1, -1, 7, 8, 9, 10, 12, 13, 14, 15}},
         {{4, 3, 2, 1, 9, 8, 7, 6, -1, -1, -1, -1, -1, -1, -1, -1},
          {-1, -1, -1, -1, -1, -1, -1, -1, 10, 9, 8, 7, 15, 14, 13, 12}}}};
    const int wide = width == 4;
    const size_t lane = wide ? 20 : 24, step = 32 / width;
    const uint32_t front_markers = wide ? 0x00210021u : 0x02490249u;
    const uint32_t back_markers = wide ? 0x08400840u : 0x24902490u;
    const __m256i pick_front = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)gather[wide][swap][0]));
    const __m256i pick_back = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)gather[wide][swap][1]));
    const __m256i markers = _mm256_set1_epi8((char)marker);
    size_t done = 0;
    for (; done + step <= count; done += step, source += 2 * lane, out += 32) {
        __m256i front = _mm256_loadu2_m128i((const __m128i *)(source + lane), (const __m128i *)source);
        __m256i back = _mm256_loadu2_m128i((const __m128i *)(source + 2 * lane - 16),
                                           (const __m128i *)(source + lane - 16));
        uint32_t in_front = (uint32_t)_mm256_movemask_epi8(_mm256_cmpeq_epi8(front, markers));
        uint32_t in_back = (uint32_t)_mm256_movemask_epi8(_mm256_cmpeq_epi8(back, markers));
        if ((~in_front & front_markers) | (~in_back & back_markers)) break;
        _mm256_storeu_si256((__m256i *)out, _mm256_or_si256(_mm256_shuffle_epi8(front, pick_front),
                                                            _mm256_shuffle_epi8(back, pick_back)));
    }
    return done;
}

/* The reverse, for 16-bit values: stops before any 16 of which one is below `least`. */
BS_AVX2 static size_t bs_mark_run(const uint8_t *source, uint8_t *out, size_t count, uint8_t marker,
                                  uint16_t least, int swap) {
    static const int8_t spread[2][2][16] = {
        {{-1, 0, 1, -1, 2, 3, -1, 4, 5, -1, 6, 7, -1, 8, 9, -1},
         {5, -1, 6, 7, -1, 8, 9, -1, 10, 11, -1, 12, 13, -1, 14, 15}},
        {{-1, 1, 0, -1, 3, 2, -1, 5, 4, -1, 7, 6, -1, 9, 8, -1},
         {4, -1, 7, 6, -1, 9, 8, -1, 11, 10, -1, 13, 12, -1, 15, 14}}};
    size_t done = 0;
    for (; done + 16 <= count; done += 16, out += 48) {
        __m256i values = _mm256_loadu_si256((const __m256i *)(source + 2 * done));
        __m256i shortfall = _mm256_subs_epu16(_mm256_set1_epi16((short)least), values);
        if (!_mm256_testz_si256(shortfall, shortfall)) break;
        for (int back = 0; back < 2; back++) {
            __m256i pick = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)spread[swap != 0][back]));
            __m256i text = _mm256_blendv_epi8(_mm256_shuffle_epi8(values, pick), _mm256_set1_epi8((char)marker), pick);
            _mm256_storeu2_m128i((__m128i *)(out + 24 + 8 * back), (__m128i *)(out + 8 * back), text);
        }
    }
    return done;
}
#else
#define bs_run_vector(...) 0
#define bs_mark_run(...) 0
#endif

/* Copies values until one lacks the marker, `size` bytes are read or `count` are done. */
static inline size_t bs_run(const uint8_t *source, size_t size, uint8_t *out, size_t count,
                            size_t width, uint8_t marker, int swap, int vector) {
    size_t available = width == 2 ? size / 3 : size / 5;
    if (count > available) count = available;
    size_t done = vector ? bs_run_vector(source, out, count, width, marker, swap != 0) : 0;
    for (source += done * (width + 1); done < count && *source == marker; done++, source += width + 1)
        for (size_t byte = 0; byte < width; byte++)
            out[done * width + byte] = source[swap ? width - byte : 1 + byte];
    return done;
}

#endif
