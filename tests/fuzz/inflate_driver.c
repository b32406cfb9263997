/* A libFuzzer target that holds the inflate and deflate kernels to zlib: see inflate.py.
 *
 * An input is SETTINGS bytes, which choose how it is cut into pieces, and then a deflate stream. */
#include <assert.h>
#include <stdlib.h>
#include <zlib.h>

#define BS_BATCH_LITERALS 8192
#include "deflate.h"
#include "inflate.h"

enum { SETTINGS = 4, TRAILER = BS_PEEK_BITS / 8, MOST_OUTPUT = 1 << 20 };

typedef enum { ENDED, DAMAGED, UNFINISHED } Outcome;

typedef struct {
    Outcome outcome;
    size_t consumed, size;
    uint8_t bytes[MOST_OUTPUT];
} Result;

static bs_inflater inflater;
static bs_window window;
static Result ours, theirs;

/* A buffer of exactly this size, so that the sanitizer sees a byte too many. */
static uint8_t *copy_of(const uint8_t *data, size_t size) {
    return memcpy(malloc(size), data, size);
}

static void inflate_by_zlib(const uint8_t *data, size_t size) {
    z_stream stream = {.next_in = (uint8_t *)data, .avail_in = (uInt)size,
                       .next_out = theirs.bytes, .avail_out = MOST_OUTPUT};
    assert(inflateInit2(&stream, -15) == Z_OK);
    int status = inflate(&stream, Z_FINISH);
    theirs.outcome = status == Z_STREAM_END ? ENDED : status == Z_DATA_ERROR ? DAMAGED : UNFINISHED;
    theirs.consumed = stream.total_in;
    theirs.size = stream.total_out;
    inflateEnd(&stream);
}

/* The sanitizer cannot see from one member of a struct to the next. */
static void check_room(void) {
    assert(inflater.tokens.literal_count + BS_COPY_SLACK <= sizeof inflater.literal_room);
    assert(inflater.tokens.match_count <= sizeof inflater.match_room / sizeof(bs_match));
    for (int index = 0; index < BS_LANE_COUNT; index++) {
        const bs_lane *lane = &inflater.lanes.lane[index];
        assert(lane->now.literals + BS_ROUND_LITERALS <= BS_LANE_ROOM);
        assert(lane->now.matches < BS_LANE_ROOM / 2);
        assert(lane->now.at + BS_PEEK_BITS <= lane->stop + BS_LANE_OVERRUN);
    }
}

static Outcome expand_batch(size_t step) {
    size_t size;
    while ((size = bs_smaller(bs_bytes_left(&inflater.tokens), step)) != 0) {
        if (size > MOST_OUTPUT - ours.size) return UNFINISHED;
        uint8_t *chunk = malloc(size);
        int valid = bs_expand(&inflater.tokens, &window, chunk, size);
        if (valid) memcpy(ours.bytes + ours.size, chunk, size);
        free(chunk);
        if (!valid) return DAMAGED;
        ours.size += size;
    }
    return ENDED;
}

static Outcome inflate_by_kernel(const uint8_t *data, size_t size, const uint8_t *settings) {
    size_t piece_size = 400 + settings[0] * settings[0], step = 64 + 4 * settings[1] * settings[1];
    size_t position = 0;
    bs_restart_inflater(&inflater);
    /* As if a block had come before, so that short inputs reach the lanes too. */
    inflater.expected_bits = 2048 * (size_t)settings[2];
    inflater.mixed = settings[3] >> 1 & 1;
    ours.size = window.size = 0;
    while (inflater.place != BS_STREAM_ENDED) {
        size_t offset = position / 8, length = bs_smaller(piece_size, size - offset);
        size_t at = position % 8, stop = settings[3] & 4 ? at + 1 : SIZE_MAX;
        uint8_t *piece = copy_of(data + offset, length);
        int fast_shifts = settings[3] & 1 && bs_vector_path() && bs_has_fast_shifts();
        bs_verdict verdict = bs_read_tokens(&inflater, piece, 8 * length, &at, stop, fast_shifts);
        free(piece);
        check_room();
        assert(at <= 8 * length);
        position = 8 * offset + at;
        Outcome outcome = expand_batch(step);
        if (outcome != ENDED) return outcome;
        if (verdict >= BS_BAD_BLOCK_TYPE) return DAMAGED;
        if (verdict == BS_NEEDS_INPUT && offset + length == size) return UNFINISHED;
    }
    ours.consumed = (position + 7) / 8;
    return ENDED;
}

static void check_inflating(const uint8_t *data, size_t size, const uint8_t *settings) {
    uint8_t *followed = memcpy(calloc(size + TRAILER, 1), data, size);
    inflate_by_zlib(data, size);
    ours.outcome = inflate_by_kernel(followed, size + TRAILER, settings);
    free(followed);
    assert(!memcmp(ours.bytes, theirs.bytes, bs_smaller(ours.size, theirs.size)));
    if (theirs.size + (1 << 18) > MOST_OUTPUT) return; /* one of them may have run out of room */
    if (theirs.outcome == UNFINISHED) /* ours went on into the trailer */
        assert(ours.outcome != ENDED || ours.consumed > size);
    else if (theirs.outcome == DAMAGED)
        assert(ours.outcome != ENDED && ours.size <= theirs.size);
    else
        assert(ours.outcome == ENDED && ours.size == theirs.size && ours.consumed == theirs.consumed);
}

/* What a thread does: it reads from wherever a block seems to begin. */
static void check_guessing(const uint8_t *data, size_t size) {
    size_t at = bs_find_block(&inflater, data, 8 * size, 8 * 2048);
    if (at == SIZE_MAX) return;
    size_t start = at;
    bs_read_tokens(&inflater, data, 8 * size, &at, SIZE_MAX, 0);
    check_room();
    assert(start < at && at <= 8 * size);
}

static void check_deflating(const uint8_t *data, size_t size) {
    static const uint8_t last_block[] = {3, 0};
    uint8_t *source = copy_of(data, size), *out = malloc(bs_deflated_bound(size));
    bs_has_repeats(source, bs_smaller(size, BS_DEFLATE_BLOCK));
    size_t length = bs_deflate_literals(source, size, out, 0);
    memcpy(out + length, last_block, sizeof last_block);
    inflate_by_zlib(out, length + sizeof last_block);
    assert(theirs.outcome == ENDED && theirs.size == size && !memcmp(theirs.bytes, source, size));
    free(out);
    free(source);
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size) {
    if (size < SETTINGS) return 0;
    check_inflating(input + SETTINGS, size - SETTINGS, input);
    if (input[3] & 8) check_guessing(input + SETTINGS, size - SETTINGS);
    if ((input[3] & 48) == 48) check_deflating(ours.bytes, bs_smaller(ours.size, 150000));
    return 0;
}
