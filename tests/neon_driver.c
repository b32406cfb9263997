/* Runs the vector kernels on standard input: `widen|narrow f16|bf16`, or `tile`. */
#include <stdio.h>

#include "half.h"
#include "tile.h"

static uint8_t input[1 << 22], output[1 << 23];

int main(int count, char **arguments) {
    if (count < 2 || !bs_vector_path() || strcmp(bs_vector_path(), "neon")) return 2;
    size_t size = fread(input, 1, sizeof input, stdin);
    int brain = count > 2 && arguments[2][0] == 'b';
    bs_losses losses = {0, 0};
    if (arguments[1][0] == 'w') {
        bs_widen(input, output, size / 2, brain, 1);
        size *= 2;
    } else if (arguments[1][0] == 'n') {
        bs_narrow(input, output, size / 4, brain, 1, &losses);
        size /= 2;
    } else {
        bs_tile(input, 4 * BS_TILE_LINES, output, BS_TILE, BS_TILE_LINES, 4, 1);
    }
    fwrite(output, 1, size, stdout);
    fwrite(&losses, sizeof losses, 1, stdout);
    return 0;
}
