/* `driver BITS BLOCK FULL` quantizes standard input with NEON, and writes the codes and scales. */
#include <stdio.h>
#include <stdlib.h>

#include "quantize.h"

static uint8_t values[1 << 22], codes[1 << 20], scales[1 << 20];

int main(int count, char **arguments) {
    if (count < 4 || !bs_vector_path() || strcmp(bs_vector_path(), "neon")) return 2;
    bs_grid grid = bs_grid_of(atoi(arguments[1]), atoi(arguments[3]));
    size_t length = fread(values, 4, sizeof values / 4, stdin), block = (size_t)atoi(arguments[2]);
    bs_energies sums = {0, 0};
    if (!bs_quantize(&grid, values, length / block, block, codes, scales, &sums, 1)) return 1;
    fwrite(codes, 1, length * grid.bits / 8, stdout);
    fwrite(scales, 4, length / block, stdout);
    return 0;
}
