/* Reads a deflate stream into batches of tokens, from pieces of input of any size.
 *
 * Positions count bits from the start of the piece. A token is read only if BS_PEEK_BITS of the
 * piece follow its start, which the 8 bytes of a gzip trailer provide for the last ones. */
#ifndef BURNSTORE_INFLATE_H
#define BURNSTORE_INFLATE_H

#include "inflate_lanes.h"

/* A batch ends once it has this much. The step that gets there may add BS_STEP_BITS of input. */
#ifndef BS_BATCH_LITERALS /* the fuzzer makes it small */
#define BS_BATCH_LITERALS (3 << 19)
#endif
#define BS_BATCH_MATCHES (BS_BATCH_LITERALS / 8)
#define BS_BATCH_MATCHED_BYTES (8 * BS_BATCH_LITERALS)
#define BS_STEP_BITS (BS_LANE_COUNT * BS_LANE_BITS + BS_LANE_OVERRUN)

#define BS_SHORTEST_SPAN 2048 /* bits; fewer are not worth the joins */
#define BS_MIXED_FROM 28      /* literals to a match, below which the mixed lanes are faster */

typedef enum { BS_BETWEEN_BLOCKS, BS_IN_STORED, BS_IN_HUFFMAN, BS_STREAM_ENDED } bs_place;

typedef struct {
    bs_place place;
    int is_last_block, has_fixed_codes;
    size_t stored_left;
    /* The Huffman block so far, and the length of the one before, which it is expected to have. */
    uint64_t block_bits, expected_bits;
    int mixed;
    bs_tokens tokens;
    bs_lanes lanes;
    bs_match match_room[BS_BATCH_MATCHES + BS_STEP_BITS / 2];
    uint8_t literal_room[BS_BATCH_LITERALS + BS_STEP_BITS + BS_COPY_SLACK];
} bs_inflater;

static void bs_clear_tokens(bs_inflater *inflater) {
    memset(&inflater->tokens, 0, sizeof inflater->tokens);
    inflater->tokens.literals = inflater->literal_room;
    inflater->tokens.matches = inflater->match_room;
}

/* Expects the start of a block next. */
static void bs_restart_inflater(bs_inflater *inflater) {
    inflater->place = BS_BETWEEN_BLOCKS;
    inflater->has_fixed_codes = inflater->mixed = 0;
    inflater->expected_bits = 0;
    bs_clear_tokens(inflater);
}

BS_FUSED void bs_end_block(bs_inflater *inflater) {
    inflater->place = inflater->is_last_block ? BS_STREAM_ENDED : BS_BETWEEN_BLOCKS;
}

BS_FUSED bs_verdict bs_begin_block(bs_inflater *inflater, const uint8_t *data, size_t end,
                                   size_t *position) {
    if (*position + BS_PEEK_BITS > end) return BS_NEEDS_INPUT;
    uint64_t bits = bs_peek_bits(data, *position);
    unsigned type = (unsigned)(bits >> 1 & 3);
    size_t at = *position + 3;
    if (type == 0) {
        at = (at + 7) / 8 * 8;
        inflater->stored_left = bs_load_u16(data + at / 8);
        if ((inflater->stored_left ^ bs_load_u16(data + at / 8 + 2)) != 0xffff)
            return BS_BAD_STORED_LENGTH;
        at += 32;
    } else if (type == 1) {
        if (!inflater->has_fixed_codes) bs_use_fixed_codes(&inflater->lanes.tables);
        inflater->has_fixed_codes = 1;
    } else if (type == 2) {
        inflater->has_fixed_codes = 0;
        bs_verdict verdict = bs_read_dynamic_codes(&inflater->lanes.tables, data, end, &at);
        if (verdict != BS_READ_ON) return verdict;
    } else {
        return BS_BAD_BLOCK_TYPE;
    }
    inflater->place = type == 0 ? BS_IN_STORED : BS_IN_HUFFMAN;
    inflater->is_last_block = (int)(bits & 1);
    inflater->block_bits = 0;
    *position = at;
    return BS_READ_ON;
}

BS_FUSED bs_verdict bs_read_stored(bs_inflater *inflater, const uint8_t *data, size_t end,
                                   size_t *position) {
    bs_tokens *tokens = &inflater->tokens;
    size_t count = bs_smaller(inflater->stored_left, (end - *position) / 8);
    memcpy(tokens->literals + tokens->literal_count, data + *position / 8, count);
    tokens->literal_count += count;
    *position += 8 * count;
    inflater->stored_left -= count;
    if (inflater->stored_left) return BS_NEEDS_INPUT;
    bs_end_block(inflater);
    return BS_READ_ON;
}

/* How many more bits of the block to decode at once. Lanes beyond its end are wasted, but never
 * by more than the block before was long, so hostile input costs time in proportion to its size. */
BS_FUSED uint64_t bs_likely_span(const bs_inflater *inflater) {
    uint64_t done = inflater->block_bits, expected = inflater->expected_bits;
    if (done + BS_SHORTEST_SPAN < expected) return expected - done + expected / 64;
    return done < BS_SHORTEST_SPAN ? 0 : done / 8 + 2 * BS_SHORTEST_SPAN;
}

/* Reads some of a Huffman block: at least one token, and at most BS_STEP_BITS. */
BS_FUSED bs_verdict bs_read_huffman(bs_inflater *inflater, const uint8_t *data, size_t end,
                                    size_t *position) {
    const bs_tables *tables = &inflater->lanes.tables;
    bs_tokens *tokens = &inflater->tokens;
    size_t start = *position, literals = tokens->literal_count, matches = tokens->match_count, at;
    if (start + BS_PEEK_BITS > end) return BS_NEEDS_INPUT;
    size_t room = end - start > BS_LANE_OVERRUN ? end - start - BS_LANE_OVERRUN : 0;
    uint64_t likely = bs_likely_span(inflater);
    size_t span = likely < room ? (size_t)likely : room;
    if (span >= BS_SHORTEST_SPAN) {
        at = bs_decode_in_lanes(&inflater->lanes, data, start, span, inflater->mixed, tokens);
    } else {
        size_t stop = bs_smaller(start + BS_SHORTEST_SPAN, end - BS_PEEK_BITS + 1);
        at = bs_decode_alone(tables, data, start, stop, tokens);
    }
    if (at - start >= BS_SHORTEST_SPAN)
        inflater->mixed =
            (tokens->match_count - matches) * BS_MIXED_FROM > tokens->literal_count - literals;
    inflater->block_bits += at - start;
    *position = at;

    if (at + BS_PEEK_BITS > end) return BS_NEEDS_INPUT;
    uint64_t bits = bs_peek_bits(data, at);
    if (tables->literals[bits & BS_SYMBOL_MASK]) return BS_READ_ON;
    bs_token next = bs_decode_other(tables, bits);
    if (next.kind == BS_NO_TOKEN) return BS_BAD_CODE;
    if (next.kind == BS_BLOCK_END) {
        *position += next.bits;
        inflater->expected_bits = inflater->block_bits;
        bs_end_block(inflater);
    }
    return BS_READ_ON;
}

BS_FUSED bs_verdict bs_read_batch(bs_inflater *inflater, const uint8_t *data, size_t end,
                                  size_t *position, size_t stop) {
    const bs_tokens *tokens = &inflater->tokens;
    bs_verdict verdict = BS_READ_ON;
    bs_clear_tokens(inflater);
    while (verdict == BS_READ_ON && tokens->literal_count < BS_BATCH_LITERALS &&
           tokens->match_count < BS_BATCH_MATCHES && tokens->matched_bytes < BS_BATCH_MATCHED_BYTES) {
        if (inflater->place == BS_IN_HUFFMAN)
            verdict = bs_read_huffman(inflater, data, end, position);
        else if (inflater->place == BS_IN_STORED)
            verdict = bs_read_stored(inflater, data, end, position);
        else if (inflater->place == BS_BETWEEN_BLOCKS && *position < stop)
            verdict = bs_begin_block(inflater, data, end, position);
        else
            break;
    }
    return verdict;
}

BS_FAST_SHIFTS static bs_verdict bs_read_batch_fast(bs_inflater *inflater, const uint8_t *data,
                                                    size_t end, size_t *position, size_t stop) {
    return bs_read_batch(inflater, data, end, position, stop);
}

/* Replaces the tokens with those from `position` on, which must be at most `end`. It stops when
 * the batch is full, the input or the stream ends, or a block would begin at or after `stop`. */
static bs_verdict bs_read_tokens(bs_inflater *inflater, const uint8_t *data, size_t end,
                                 size_t *position, size_t stop, int fast_shifts) {
    if (fast_shifts) return bs_read_batch_fast(inflater, data, end, position, stop);
    return bs_read_batch(inflater, data, end, position, stop);
}

/* The first bit before `stop` at which a block seems to begin, or SIZE_MAX. It is only a guess,
 * and only looks for the usual block: dynamic, not the last, with 12 or more precode lengths. */
static size_t bs_find_block(bs_inflater *inflater, const uint8_t *data, size_t end, size_t stop) {
    /* The share of the precode that four lengths take, in 128ths. A valid one is all taken. */
    uint16_t shares[1 << 12];
    shares[0] = 0;
    for (unsigned four = 1; four < 1 << 12; four++)
        shares[four] = (uint16_t)(shares[four >> 3] + (four & 7 ? 128 >> (four & 7) : 0));
    bs_restart_inflater(inflater);
    for (size_t base = 0; base < stop && base + 40 + 17 + BS_PEEK_BITS <= end; base += 40) {
        /* Forty positions at once: the type, the precode's size, and at most 286 and 30 codes. */
        uint64_t bits = bs_peek_bits(data, base);
        uint64_t likely = ~bits & ~bits >> 1 & bits >> 2 & bits >> 16;
        uint64_t four_ones = bits & bits >> 1 & bits >> 2 & bits >> 3;
        likely = bs_low_bits(likely & ~(four_ones >> 4 | four_ones >> 9), 40);
        for (; likely; likely &= likely - 1) {
            unsigned skipped = (unsigned)__builtin_ctzll(likely), share = 0;
            unsigned spelled = 4 + (unsigned)(bits >> (skipped + 13) & 15);
            size_t start = base + skipped, at = start + 3;
            uint64_t lengths = bs_low_bits(bs_peek_bits(data, start + 17), 3 * spelled);
            BS_EACH(part, 5) share += shares[lengths >> 12 * part & 4095];
            if (BS_RARELY(share == 128) && start < stop &&
                bs_read_dynamic_codes(&inflater->lanes.tables, data, end, &at) == BS_READ_ON)
                return start;
        }
    }
    return SIZE_MAX;
}

#endif
