/* Arrays of varints whose lengths are mixed, without a branch on any length.
 *
 * Where a value starts depends on the one before, and that chain is the limit. So the length of
 * two values in a row is first worked out for every byte at once, which halves the chain. The
 * values are then picked out eight at a time. */
#ifndef BURNSTORE_VARINTS_H
#define BURNSTORE_VARINTS_H

#include "cpu.h"

#if defined(BS_X86)
#define BS_VARINT_BLOCK 512
#define BS_LANES(...) _mm256_broadcastsi128_si256(_mm_setr_epi8(__VA_ARGS__))

/* 0 for a value of one byte; 1, 2 and 3 for the markers FB, FC and FD; more for no varint. */
BS_AVX2 static inline __m256i bs_varint_ranks(__m256i bytes) {
    return _mm256_subs_epu8(bytes, _mm256_set1_epi8((char)0xfa));
}

BS_AVX2 static inline __m256i bs_varint_lengths(__m256i bytes) {
    return _mm256_shuffle_epi8(BS_LANES(1, 3, 5, 9, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0),
                               bs_varint_ranks(bytes));
}

BS_AVX2 static inline __m256i bs_varint_pair_lengths(const uint8_t *at) {
    __m256i first = bs_varint_lengths(_mm256_loadu_si256((const __m256i *)at));
    __m256i beyond = bs_varint_lengths(_mm256_loadu_si256((const __m256i *)(at + 16)));
    __m256i next = _mm256_add_epi8(first, BS_LANES(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15));
    __m256i second = _mm256_blendv_epi8(_mm256_shuffle_epi8(first, next), _mm256_shuffle_epi8(beyond, next),
                                        _mm256_cmpgt_epi8(next, _mm256_set1_epi8(15)));
    return _mm256_add_epi8(first, second);
}

/* Each lane starts with two varints, and gets them as its first two 32-bit words. */
BS_AVX2 static inline __m256i bs_varint_pair(__m256i bytes, __m256i *ranks_seen) {
    const __m256i second = BS_LANES(0, 0, 0, 0, -1, -1, -1, -1, 0, 0, 0, 0, 0, 0, 0, 0);
    const __m256i within = _mm256_set1_epi32(0x03020100), last_byte = _mm256_set1_epi8(3);
    __m256i start = _mm256_and_si256(_mm256_shuffle_epi8(bs_varint_lengths(bytes), _mm256_setzero_si256()), second);
    __m256i rank = bs_varint_ranks(_mm256_shuffle_epi8(bytes, start));
    *ranks_seen = _mm256_max_epu8(*ranks_seen, rank);
    /* By rank, where each of the four bytes lies; a negative place gives zero. */
    __m256i places = BS_LANES(0, -64, -64, -64, 1, 2, -64, -64, 1, 2, 3, 4, 0, 0, 0, 0);
    __m256i row = _mm256_slli_epi32(_mm256_and_si256(rank, last_byte), 2);
    return _mm256_shuffle_epi8(bytes, _mm256_add_epi8(_mm256_shuffle_epi8(places, _mm256_or_si256(row, within)), start));
}

/* Decodes whole blocks, and stops before any block with a value wider than `width` or 32 bits. */
BS_AVX2 static size_t bs_varints(const uint8_t *source, size_t size, uint8_t *out, size_t count,
                                 size_t width, int zigzag, size_t *consumed) {
    uint8_t lengths[BS_VARINT_BLOCK];
    uint16_t starts[BS_VARINT_BLOCK];
    size_t done = 0, at = 0;
    while (size - at >= BS_VARINT_BLOCK + 32 && count - done >= BS_VARINT_BLOCK) {
        const uint8_t *block = source + at;
        size_t pairs = 0, end = 0;
        for (size_t start = 0; start < BS_VARINT_BLOCK; start += 32)
            _mm256_storeu_si256((__m256i *)(lengths + start), bs_varint_pair_lengths(block + start));
        for (; end < BS_VARINT_BLOCK; end += lengths[end]) starts[pairs++] = (uint16_t)end;
        if (pairs % 4) end = starts[pairs -= pairs % 4];
        __m256i ranks_seen = _mm256_setzero_si256();
        uint8_t *to = out + done * width;
        for (size_t pair = 0; pair < pairs; pair += 4, to += 8 * width) {
            __m256i two[2];
            for (int k = 0; k < 2; k++)
                two[k] = bs_varint_pair(_mm256_loadu2_m128i((const __m128i *)(block + starts[pair + 2 + k]),
                                                            (const __m128i *)(block + starts[pair + k])),
                                        &ranks_seen);
            __m256i values = _mm256_unpacklo_epi64(two[0], two[1]);
            if (zigzag)
                values = _mm256_xor_si256(_mm256_srli_epi32(values, 1),
                                          _mm256_srai_epi32(_mm256_slli_epi32(values, 31), 31));
            __m128i low = _mm256_castsi256_si128(values), high = _mm256_extracti128_si256(values, 1);
            if (width == 4) {
                _mm256_storeu_si256((__m256i *)to, values);
            } else if (width == 2) {
                _mm_storeu_si128((__m128i *)to, zigzag ? _mm_packs_epi32(low, high) : _mm_packus_epi32(low, high));
            } else {
                _mm256_storeu_si256((__m256i *)to, zigzag ? _mm256_cvtepi32_epi64(low) : _mm256_cvtepu32_epi64(low));
                _mm256_storeu_si256((__m256i *)to + 1, zigzag ? _mm256_cvtepi32_epi64(high) : _mm256_cvtepu32_epi64(high));
            }
        }
        if (_mm256_movemask_epi8(_mm256_cmpgt_epi8(ranks_seen, _mm256_set1_epi8(width == 2 ? 1 : 2)))) break;
        done += 2 * pairs;
        at += end;
    }
    *consumed += at;
    return done;
}

/* Spells 32-bit values eight at a time, and may scribble on 8 bytes past what it writes. */
BS_AVX2 static size_t bs_put_varints(const uint8_t *source, size_t count, size_t width, int zigzag,
                                     uint8_t *out, size_t *written) {
    size_t done = 0;
    uint8_t *to = out + *written;
    for (; done + 8 <= count; done += 8) {
        __m256i values;
        const __m256i *from = (const __m256i *)(source + done * width);
        if (width == 2) {
            __m128i narrow = _mm_loadu_si128((const __m128i *)from);
            values = zigzag ? _mm256_cvtepi16_epi32(narrow) : _mm256_cvtepu16_epi32(narrow);
        } else if (width == 4) {
            values = _mm256_loadu_si256(from);
        } else {
            __m256 front = _mm256_loadu_ps((const float *)from), back = _mm256_loadu_ps((const float *)(from + 1));
            values = _mm256_castps_si256(_mm256_shuffle_ps(front, back, 0x88));
            __m256i upper = _mm256_castps_si256(_mm256_shuffle_ps(front, back, 0xdd));
            if (zigzag) upper = _mm256_xor_si256(upper, _mm256_srai_epi32(values, 31));
            if (!_mm256_testz_si256(upper, upper)) break;
            values = _mm256_permute4x64_epi64(values, 0xd8);
        }
        if (zigzag) values = _mm256_xor_si256(_mm256_slli_epi32(values, 1), _mm256_srai_epi32(values, 31));
        __m256i marked = _mm256_cmpeq_epi32(_mm256_max_epu32(values, _mm256_set1_epi32(251)), values);
        __m256i wide = _mm256_cmpgt_epi32(_mm256_srli_epi32(values, 16), _mm256_setzero_si256());
        __m256i first = _mm256_blendv_epi8(values, _mm256_sub_epi32(_mm256_set1_epi32(0xfb), wide), marked);
        __m256i low = _mm256_or_si256(first, _mm256_slli_epi32(values, 8)), high = _mm256_srli_epi32(values, 24);
        uint64_t words[8];
        uint32_t lengths[8];
        _mm256_storeu_si256((__m256i *)words, _mm256_unpacklo_epi32(low, high));
        _mm256_storeu_si256((__m256i *)words + 1, _mm256_unpackhi_epi32(low, high));
        _mm256_storeu_si256((__m256i *)lengths, _mm256_sub_epi32(_mm256_set1_epi32(1),
                                                                 _mm256_slli_epi32(_mm256_add_epi32(marked, wide), 1)));
        BS_KEEP_IN_MEMORY(words); /* loads are cheaper than extracting lanes */
        BS_KEEP_IN_MEMORY(lengths);
        for (int k = 0; k < 8; k++) {
            bs_store_u64(to, words[(k & 1) | (k & 2) << 1 | (k & 4) >> 1]);
            to += lengths[k];
        }
    }
    *written = (size_t)(to - out);
    return done;
}
#else
#define bs_varints(...) 0
#define bs_put_varints(...) 0
#endif

#endif
