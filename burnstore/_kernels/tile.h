/* Transposes one tile of a matrix into a buffer that stays in cache. */
#ifndef BURNSTORE_TILE_H
#define BURNSTORE_TILE_H

#include "cpu.h"

#define BS_TILE 256 /* rows of the source, and so the length of a line of the tile */
#define BS_TILE_LINES 32
#define BS_PITCH (BS_TILE + 32) /* lines a power of two apart would compete for few sets of the cache */

#if defined(BS_X86)
#define BS_BLOCK 8
BS_AVX2 static void bs_tile_vector(const uint8_t *source, size_t stride, uint8_t *tile, size_t rows,
                                   size_t columns) {
    for (size_t row = 0; row < rows; row += 8) {
        for (size_t column = 0; column < columns; column += 4) {
            const uint8_t *from = source + row * stride + 4 * column;
            float *to = (float *)(tile + 4 * (column * BS_PITCH + row));
            __m256 pair[4];
            for (int k = 0; k < 4; k++)
                pair[k] = _mm256_loadu2_m128((const float *)(from + (k + 4) * stride),
                                             (const float *)(from + k * stride));
            __m256 a = _mm256_unpacklo_ps(pair[0], pair[1]), b = _mm256_unpackhi_ps(pair[0], pair[1]);
            __m256 c = _mm256_unpacklo_ps(pair[2], pair[3]), d = _mm256_unpackhi_ps(pair[2], pair[3]);
            _mm256_storeu_ps(to, _mm256_shuffle_ps(a, c, 0x44));
            _mm256_storeu_ps(to + BS_PITCH, _mm256_shuffle_ps(a, c, 0xee));
            _mm256_storeu_ps(to + 2 * BS_PITCH, _mm256_shuffle_ps(b, d, 0x44));
            _mm256_storeu_ps(to + 3 * BS_PITCH, _mm256_shuffle_ps(b, d, 0xee));
        }
    }
}

/* Interleaving line k with line k + 4, three times over, transposes eight lines. Each half of a
 * vector holds eight columns. */
#define BS_HALF_BLOCK 16
BS_AVX2 static void bs_half_tile_vector(const uint8_t *source, size_t stride, uint8_t *tile,
                                        size_t rows, size_t columns) {
    for (size_t row = 0; row < rows; row += 8) {
        for (size_t column = 0; column < columns; column += 16) {
            const uint8_t *from = source + row * stride + 2 * column;
            __m128i *to = (__m128i *)(tile + 2 * (column * BS_PITCH + row));
            __m256i lines[4][8];
            if (column % 32 == 0 && row + 16 < rows)
                for (int k = 16; k < 24; k++)
                    _mm_prefetch((const char *)from + k * stride, _MM_HINT_T1);
            for (int k = 0; k < 8; k++)
                lines[0][k] = _mm256_loadu_si256((const __m256i *)(from + k * stride));
            for (int pass = 0; pass < 3; pass++) {
                for (int k = 0; k < 4; k++) {
                    __m256i upper = lines[pass][k], lower = lines[pass][k + 4];
                    lines[pass + 1][2 * k] = _mm256_unpacklo_epi16(upper, lower);
                    lines[pass + 1][2 * k + 1] = _mm256_unpackhi_epi16(upper, lower);
                }
            }
            for (int k = 0; k < 8; k++)
                _mm_storeu_si128(to + k * BS_PITCH / 8, _mm256_castsi256_si128(lines[3][k]));
            for (int k = 0; k < 8; k++)
                _mm_storeu_si128(to + (k + 8) * BS_PITCH / 8, _mm256_extracti128_si256(lines[3][k], 1));
        }
    }
}
#elif defined(BS_NEON)
#define BS_BLOCK 4
static void bs_tile_vector(const uint8_t *source, size_t stride, uint8_t *tile, size_t rows,
                           size_t columns) {
    for (size_t row = 0; row < rows; row += 4) {
        for (size_t column = 0; column < columns; column += 4) {
            uint32x4_t line[4];
            for (int k = 0; k < 4; k++)
                line[k] = vreinterpretq_u32_u8(vld1q_u8(source + (row + k) * stride + 4 * column));
            uint32x4x2_t even = vzipq_u32(line[0], line[2]), odd = vzipq_u32(line[1], line[3]);
            for (int k = 0; k < 4; k++) {
                uint32x4_t turned = vzipq_u32(even.val[k / 2], odd.val[k / 2]).val[k % 2];
                vst1q_u8(tile + 4 * ((column + k) * BS_PITCH + row), vreinterpretq_u8_u32(turned));
            }
        }
    }
}

/* Interleaving line k with line k + 4, three times over, transposes eight lines. */
#define BS_HALF_BLOCK 8
static void bs_half_tile_vector(const uint8_t *source, size_t stride, uint8_t *tile, size_t rows,
                                size_t columns) {
    for (size_t row = 0; row < rows; row += 8) {
        for (size_t column = 0; column < columns; column += 8) {
            uint16x8_t lines[4][8];
            for (int k = 0; k < 8; k++)
                lines[0][k] = vreinterpretq_u16_u8(vld1q_u8(source + (row + k) * stride + 2 * column));
            for (int pass = 0; pass < 3; pass++) {
                for (int k = 0; k < 4; k++) {
                    lines[pass + 1][2 * k] = vzip1q_u16(lines[pass][k], lines[pass][k + 4]);
                    lines[pass + 1][2 * k + 1] = vzip2q_u16(lines[pass][k], lines[pass][k + 4]);
                }
            }
            for (int k = 0; k < 8; k++)
                vst1q_u8(tile + 2 * ((column + k) * BS_PITCH + row), vreinterpretq_u8_u16(lines[3][k]));
        }
    }
}
#else
#define BS_BLOCK 1
#define BS_HALF_BLOCK 1
#define bs_tile_vector(...)
#define bs_half_tile_vector(...)
#endif

#define BS_TILE_SCALAR(width) \
    for (size_t row = 0; row < rows; row++) \
        for (size_t column = 0; column < columns; column++) \
            memcpy(tile + width * (column * BS_PITCH + row), source + row * stride + width * column, width)

/* `stride` is in bytes. Column c of the source becomes line c of the tile, at BS_PITCH * c. */
static inline void bs_tile(const uint8_t *source, size_t stride, uint8_t *tile, size_t rows,
                           size_t columns, size_t width, int vector) {
    if (vector && width == 4 && rows % BS_BLOCK == 0 && columns % 4 == 0) {
        bs_tile_vector(source, stride, tile, rows, columns);
    } else if (vector && width == 2 && rows % 8 == 0 && columns % BS_HALF_BLOCK == 0) {
        bs_half_tile_vector(source, stride, tile, rows, columns);
    } else if (width == 8) {
        BS_TILE_SCALAR(8);
    } else if (width == 4) {
        BS_TILE_SCALAR(4);
    } else if (width == 2) {
        BS_TILE_SCALAR(2);
    } else {
        BS_TILE_SCALAR(1);
    }
}

/* Copies a line past the cache, if it can, to an output that no cache could hold anyway. */
static inline int bs_stream_line(const uint8_t *line, uint8_t *out, size_t size) {
#if defined(BS_X86)
    if (((size_t)out | size) % 16 == 0) {
        for (size_t at = 0; at < size; at += 16)
            _mm_stream_si128((__m128i *)(out + at), _mm_loadu_si128((const __m128i *)(line + at)));
        return 1;
    }
#endif
    return 0;
}

static inline void bs_finish_streaming(void) {
#if defined(BS_X86)
    _mm_sfence();
#endif
}

#endif
