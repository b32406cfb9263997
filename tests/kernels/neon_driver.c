/* Runs the vector kernels on standard input, which follows the arguments:
 *
 *   widen|narrow f16|bf16     the floats
 *   tile WIDTH                one tile
 *   compare WIDTH ATOL RTOL   one run of floats and then the other
 *   dequantize STRIDE         the values, and then as many scales; the zero point is -3
 */
#include <stdio.h>
#include <stdlib.h>

#include "compare.h"
#include "dequantize.h"
#include "half.h"
#include "tile.h"

static uint8_t input[1 << 22], output[1 << 23];

int main(int count, char **arguments) {
    if (count < 3 || !bs_vector_path() || strcmp(bs_vector_path(), "neon")) return 2;
    size_t size = fread(input, 1, sizeof input, stdin);
    int brain = arguments[2][0] == 'b';
    size_t width = (size_t)atoi(arguments[2]);
    bs_losses losses = {0, 0};
    if (arguments[1][0] == 'w') {
        bs_widen(input, output, size / 2, brain, 1);
        size *= 2;
    } else if (arguments[1][0] == 'n') {
        bs_narrow(input, output, size / 4, brain, 1, &losses);
        size /= 2;
    } else if (arguments[1][0] == 'c') {
        bs_comparison result = {atof(arguments[3]), atof(arguments[4]), 0, 0, 0, 0, {0}};
        bs_floats a = {input, width == 8}, b = {input + size / 2, width == 8};
        bs_compare(&result, a, b, size / 2 / width, 1);
        bs_store_f64(output, result.met_nan ? NAN : result.most_error);
        bs_store_f64(output + 8, result.met_nan ? NAN : result.most_relative);
        losses.overflow = result.mismatched;
        size = 16;
    } else if (arguments[1][0] == 'd') {
        bs_scale_values((const int8_t *)input, output, size / 5, -3, input + size / 5, width, 1);
        size = size / 5 * 4;
    } else {
        static uint8_t tile[BS_PITCH * BS_TILE_LINES * 4];
        bs_tile(input, width * BS_TILE_LINES, tile, BS_TILE, BS_TILE_LINES, width, 1);
        for (size_t line = 0; line < BS_TILE_LINES; line++)
            memcpy(output + line * BS_TILE * width, tile + line * BS_PITCH * width, BS_TILE * width);
    }
    fwrite(output, 1, size, stdout);
    fwrite(&losses, sizeof losses, 1, stdout);
    return 0;
}
