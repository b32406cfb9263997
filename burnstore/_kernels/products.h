/* out = values + scale * (left @ right), for the thin factors of a LoRA adapter.
 *
 * BLAS would start threads that spin on cores which a batch keeps busy. Each sum here runs in the
 * order of the rank, so the scalar twin and AVX2 give the same bits. */
#ifndef BURNSTORE_PRODUCTS_H
#define BURNSTORE_PRODUCTS_H

#include "cpu.h"

#define BS_SUMS 256
#define BS_MOST_RANK 512 /* for the vector path */

/* `values` and `out` are [rows, columns], `left` is [rows, rank], and `right` is [rank, columns]. */
typedef struct {
    const uint8_t *values, *left, *right;
    uint8_t *out;
    size_t rows, rank, columns;
    double scale;
} bs_product;

/* Finishes one row, from the column `first` on. Compilers vectorise these loops as they are. */
#define BS_PRODUCT_ROW(name, type) \
    static void bs_product_row_##name(bs_product p, size_t row, size_t first) { \
        for (size_t count; first < p.columns; first += count) { \
            type sums[BS_SUMS]; \
            count = p.columns - first < BS_SUMS ? p.columns - first : BS_SUMS; \
            memset(sums, 0, count * sizeof(type)); \
            for (size_t k = 0; k < p.rank; k++) { \
                type factor = bs_load_##name(p.left + sizeof(type) * (row * p.rank + k)); \
                const uint8_t *line = p.right + sizeof(type) * (k * p.columns + first); \
                for (size_t n = 0; n < count; n++) \
                    sums[n] += factor * bs_load_##name(line + sizeof(type) * n); \
            } \
            for (size_t n = 0; n < count; n++) { \
                size_t at = sizeof(type) * (row * p.columns + first + n); \
                bs_store_##name(p.out + at, sums[n] * (type)p.scale + bs_load_##name(p.values + at)); \
            } \
        } \
    }

BS_PRODUCT_ROW(f32, float)
BS_PRODUCT_ROW(f64, double)

#if defined(BS_X86)
/* Takes whole tiles of four rows and sixteen columns. Returns how many columns those cover. */
BS_AVX2 static size_t bs_product_tiles(bs_product p) {
    /* Rows of `right` are a power of two apart, and would compete for few sets of the cache. */
    float panel[16 * BS_MOST_RANK];
    __m256 scale = _mm256_set1_ps((float)p.scale);
    size_t column = 0;
    for (; p.rank <= BS_MOST_RANK && p.columns - column >= 16; column += 16) {
        for (size_t k = 0; k < p.rank; k++)
            memcpy(panel + 16 * k, p.right + 4 * (k * p.columns + column), 64);
        for (size_t row = 0; p.rows - row >= 4; row += 4) {
            __m256 sums[8];
            for (int n = 0; n < 8; n++) sums[n] = _mm256_setzero_ps();
            for (size_t k = 0; k < p.rank; k++) {
                for (int n = 0; n < 8; n++) {
                    float factor = bs_load_f32(p.left + 4 * ((row + n / 2) * p.rank + k));
                    __m256 line = _mm256_loadu_ps(panel + 16 * k + n % 2 * 8);
                    sums[n] = _mm256_add_ps(sums[n], _mm256_mul_ps(_mm256_set1_ps(factor), line));
                }
            }
            for (int n = 0; n < 8; n++) {
                size_t at = 4 * ((row + n / 2) * p.columns + column + n % 2 * 8);
                __m256 own = _mm256_loadu_ps((const float *)(p.values + at));
                _mm256_storeu_ps((float *)(p.out + at), _mm256_add_ps(_mm256_mul_ps(sums[n], scale), own));
            }
        }
    }
    return column;
}
#else
#define bs_product_tiles(p) 0
#endif

static inline void bs_add_product(bs_product p, int wide, int vector) {
    size_t done = vector && !wide ? bs_product_tiles(p) : 0;
    for (size_t row = 0; row < p.rows; row++)
        (wide ? bs_product_row_f64 : bs_product_row_f32)(p, row, row < p.rows / 4 * 4 ? done : 0);
}

#endif
