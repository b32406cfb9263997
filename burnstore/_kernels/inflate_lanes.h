/* Decoding several places of one Huffman block at once, on one core.
 *
 * Each code must be looked up before the next can be found, so one decoder mostly waits. Here a
 * span of the block is cut into lanes, whose lookups overlap. A lane starts at an arbitrary bit,
 * and so with wrong tokens, but a Huffman code soon falls into step by itself.
 *
 * Nothing is taken on trust. The true position moves a token at a time, and takes over a lane's
 * tokens only from a bit on which both it and the lane began a token: the same bits under the same
 * tables are the same tokens. */
#ifndef BURNSTORE_INFLATE_LANES_H
#define BURNSTORE_INFLATE_LANES_H

#include "inflate_codes.h"
#include "inflate_tokens.h"

#define BS_LANE_COUNT 8
#define BS_MIXED_LANES 6    /* where matches are common, each lane needs more registers */
#define BS_LANE_BITS 32768  /* the most that one lane is given */
#define BS_ROUND_LITERALS 5 /* as many as one peek holds */
#define BS_ROUND_BITS (BS_ROUND_LITERALS * BS_SYMBOL_BITS)
#define BS_ROUNDS 32 /* between two looks at how far the lanes have come */
#define BS_JOIN_BITS 1024 /* a lane that is not in step by then is given up */

/* How far beyond its stop a lane may go and peek: every round of a batch, a token and a peek. */
#define BS_LANE_OVERRUN (BS_ROUNDS * BS_ROUND_BITS + BS_TOKEN_BITS + BS_PEEK_BITS + 16)
/* A literal takes at least one bit and a match two. This size also spreads lanes over the cache. */
#define BS_LANE_ROOM (BS_LANE_BITS + BS_LANE_OVERRUN + 32)

/* A bit of the stream, and how many tokens came before it. */
typedef struct {
    size_t at, literals, matches;
} bs_mark;

typedef struct {
    bs_mark now;
    size_t start, stop;
    /* A lane halts at the end of the block or at a bad code. It runs on to keep the others
     * company, but only what came before `halt` can be taken. */
    int halted;
    bs_mark halt;
} bs_lane;

typedef struct {
    bs_tables tables;
    bs_lane lane[BS_LANE_COUNT];
    uint16_t literals[BS_LANE_COUNT][BS_LANE_ROOM]; /* whole table entries, which saves a shift each */
    bs_match matches[BS_LANE_COUNT][BS_LANE_ROOM / 2];
} bs_lanes;

/* A bit above all that a round consumes. How far it has moved down is how much that was. */
#define BS_SENTINEL ((uint64_t)1 << 63)

BS_FUSED bs_match bs_make_match(size_t after, unsigned length, unsigned distance) {
    bs_match match = {(uint32_t)after, (uint16_t)length, (uint16_t)distance};
    return match;
}

BS_FUSED void bs_halt_lane(bs_lane *lane, bs_mark mark) {
    if (!lane->halted) lane->halt = mark;
    lane->halted = 1;
}

/* Moves a lane past one token that is not in the table of literals. */
BS_FUSED bs_mark bs_step_lane(bs_lanes *lanes, int index, uint64_t bits, bs_mark now) {
    bs_token token = bs_decode_other(&lanes->tables, bits);
    if (token.kind == BS_MATCH)
        lanes->matches[index][now.matches++] =
            bs_make_match(now.literals, token.value, token.distance);
    else if (token.kind == BS_LITERAL)
        lanes->literals[index][now.literals++] = (uint16_t)(token.value << 8);
    else
        bs_halt_lane(&lanes->lane[index], now);
    now.at += token.bits;
    return now;
}

BS_APART void bs_step_lane_apart(bs_lanes *lanes, int index, const uint8_t *data) {
    bs_mark *now = &lanes->lane[index].now;
    *now = bs_step_lane(lanes, index, bs_peek_bits(data, now->at), *now);
}

/* Completes a round that met something other than a literal, and began with `made` of them.
 * Fails if the lane reaches its stop first. */
BS_APART int bs_finish_round(bs_lanes *lanes, int index, const uint8_t *data, size_t made) {
    bs_lane *lane = &lanes->lane[index];
    uint16_t *literals = lanes->literals[index];
    bs_mark now = {lane->now.at, made, lane->now.matches};
    BS_EACH(slot, BS_ROUND_LITERALS - 1) now.literals += literals[made + slot] != 0;
    uint64_t bits = bs_peek_bits(data, now.at);
    while (now.literals < made + BS_ROUND_LITERALS) {
        if (BS_RARELY(now.at >= lane->stop)) {
            bs_halt_lane(lane, now);
            break;
        }
        now = bs_step_lane(lanes, index, bits, now);
        /* No branch on how many literals are missing. One that is not wanted consumes nothing. */
        bits = bs_peek_bits(data, now.at);
        size_t first = now.literals;
        BS_EACH(slot, BS_ROUND_LITERALS) {
            unsigned entry = lanes->tables.literals[bits & BS_SYMBOL_MASK];
            entry &= 0u - (first + slot < made + BS_ROUND_LITERALS);
            literals[first + slot] = (uint16_t)entry;
            now.literals += entry != 0;
            now.at += entry & 63;
            bits >>= entry & 63;
        }
        bits = bs_peek_bits(data, now.at);
    }
    lane->now.at = now.at;
    lane->now.matches = now.matches;
    return now.literals == made + BS_ROUND_LITERALS;
}

/* How many rounds of `round_bits` all lanes can take. None once the first lane, which is in step
 * from its start, has halted. */
BS_FUSED size_t bs_rounds_left(const bs_lanes *lanes, const int count, size_t round_bits) {
    size_t least = lanes->lane[0].halted ? 0 : BS_ROUNDS * round_bits;
    BS_EACH(index, count) {
        const bs_lane *lane = &lanes->lane[index];
        least = bs_smaller(least, lane->now.at < lane->stop ? lane->stop - lane->now.at : 0);
    }
    return (least + round_bits - 1) / round_bits;
}

/* For blocks with few matches. Every lane makes five literals a round, so one count serves all.
 * Any other token has the entry 0, which consumes nothing, so the fifth entry tells of all five. */
BS_FUSED void bs_run_literal_lanes(bs_lanes *lanes, const uint8_t *data) {
    uint64_t high_bits = ~(uint64_t)BS_SYMBOL_MASK;
    uint16_t *const first = (uint16_t *)lanes->literals, *out = first;
    size_t rounds;
    while ((rounds = bs_rounds_left(lanes, BS_LANE_COUNT, BS_ROUND_BITS)) != 0) {
        uint16_t *volatile end = out + BS_ROUND_LITERALS * rounds; /* no register is free for it */
        do {
            uint64_t bits[BS_LANE_COUNT];
            BS_EACH(index, BS_LANE_COUNT)
                bits[index] = bs_peek_bits(data, lanes->lane[index].now.at) | BS_SENTINEL;
            BS_EACH(slot, BS_ROUND_LITERALS) BS_EACH(index, BS_LANE_COUNT) {
                uint64_t entry = lanes->tables.literals[bits[index] & ~high_bits];
                bits[index] >>= entry & 63;
                out[index * BS_LANE_ROOM + slot] = (uint16_t)entry;
                BS_PIN(bits[index]);
                BS_PIN(high_bits);
            }
            BS_EACH(index, BS_LANE_COUNT) lanes->lane[index].now.at += __builtin_clzll(bits[index]);
            BS_PIN_MEMORY();
            BS_EACH(index, BS_LANE_COUNT)
                if (BS_RARELY(!out[index * BS_LANE_ROOM + BS_ROUND_LITERALS - 1]) &&
                    !bs_finish_round(lanes, index, data, (size_t)(out - first)))
                    end = out;
        } while ((out += BS_ROUND_LITERALS) < end);
    }
    BS_EACH(index, BS_LANE_COUNT) lanes->lane[index].now.literals = (size_t)(out - first);
}

/* For blocks with many matches. A round is up to five literals and then a match if one follows,
 * with no branch on which: what does not apply is written, but not counted. */
BS_FUSED void bs_run_mixed_lanes(bs_lanes *lanes, const uint8_t *data) {
    const bs_tables *tables = &lanes->tables;
    size_t rounds;
    while ((rounds = bs_rounds_left(lanes, BS_MIXED_LANES, BS_ROUND_BITS + BS_TOKEN_BITS)) != 0) {
        do {
            uint64_t ahead[BS_MIXED_LANES];
            size_t made[BS_MIXED_LANES];
            BS_EACH(index, BS_MIXED_LANES) {
                ahead[index] = bs_peek_bits(data, lanes->lane[index].now.at) | BS_SENTINEL;
                made[index] = lanes->lane[index].now.literals;
            }
            BS_EACH(slot, BS_ROUND_LITERALS) BS_EACH(index, BS_MIXED_LANES) {
                unsigned entry = tables->literals[ahead[index] & BS_SYMBOL_MASK];
                ahead[index] >>= entry & 63;
                lanes->literals[index][made[index]] = (uint16_t)entry;
                made[index] += entry != 0;
            }
            BS_EACH(index, BS_MIXED_LANES) {
                lanes->lane[index].now.literals = made[index];
                lanes->lane[index].now.at += __builtin_clzll(ahead[index]);
            }
            BS_PIN_MEMORY();
            BS_EACH(index, BS_MIXED_LANES) {
                bs_mark *now = &lanes->lane[index].now;
                uint64_t bits = bs_peek_bits(data, now->at);
                bs_range length = tables->lengths[bits & BS_SYMBOL_MASK];
                uint64_t rest = bits >> (length & 63);
                bs_range distance = tables->distances[rest & BS_DISTANCE_MASK] & (0u - (length != 0));
                if (BS_RARELY((length | distance) & BS_UNLISTED)) {
                    bs_step_lane_apart(lanes, index, data);
                    continue;
                }
                bs_match *match = &lanes->matches[index][now->matches];
                match->after = (uint32_t)now->literals;
                match->length = (uint16_t)bs_range_value(length, bits);
                match->distance = (uint16_t)bs_range_value(distance, rest);
                now->matches += length != 0;
                now->at += (uint8_t)(length + distance);
            }
        } while (--rounds);
    }
}

/* Appends the tokens that begin from bit `at` up to `stop`, and returns the bit after them. That
 * is less than `stop` only at the end of the block or at a bad code. */
BS_FUSED size_t bs_decode_alone(const bs_tables *tables, const uint8_t *data, size_t at, size_t stop,
                                bs_tokens *tokens) {
    uint8_t *literals = tokens->literals;
    size_t made = tokens->literal_count;
    while (at < stop) {
        uint64_t bits = bs_peek_bits(data, at);
        unsigned entry = tables->literals[bits & BS_SYMBOL_MASK];
        if (entry) {
            int room = BS_ROUND_LITERALS;
            do {
                literals[made++] = (uint8_t)(entry >> 8);
                at += entry & 63;
                bits >>= entry & 63;
            } while (--room && at < stop && (entry = tables->literals[bits & BS_SYMBOL_MASK]) != 0);
            continue;
        }
        bs_token token = bs_decode_other(tables, bits);
        if (token.kind == BS_MATCH) {
            tokens->matches[tokens->match_count++] = bs_make_match(made, token.value, token.distance);
            tokens->matched_bytes += token.value;
        } else if (token.kind == BS_LITERAL) {
            literals[made++] = (uint8_t)token.value;
        } else {
            break;
        }
        at += token.bits;
    }
    tokens->literal_count = made;
    return at;
}

/* Appends the tokens that a lane made between two marks. */
BS_FUSED void bs_take_lane(const bs_lanes *lanes, int index, bs_mark from, bs_mark to,
                           bs_tokens *tokens) {
    const uint16_t *entries = lanes->literals[index] + from.literals;
    const bs_match *found = lanes->matches[index] + from.matches;
    uint8_t *literals = tokens->literals + tokens->literal_count;
    bs_match *matches = tokens->matches + tokens->match_count;
    size_t literal_count = to.literals - from.literals, match_count = to.matches - from.matches;
    uint32_t shift = (uint32_t)(tokens->literal_count - from.literals), matched_bytes = 0;
    for (size_t each = 0; each < literal_count; each++) literals[each] = (uint8_t)(entries[each] >> 8);
    memcpy(matches, found, match_count * sizeof *found);
    for (size_t each = 0; each < match_count; each++) {
        matches[each].after += shift;
        matched_bytes += found[each].length;
    }
    tokens->literal_count += literal_count;
    tokens->match_count += match_count;
    tokens->matched_bytes += matched_bytes;
}

/* Moves the true position `at` on, and retraces the lane from its start, always the one that is
 * behind, until they meet. Returns the new true position. */
BS_FUSED size_t bs_join_lane(const bs_lanes *lanes, int index, const uint8_t *data, size_t at,
                             bs_tokens *tokens) {
    const bs_lane *lane = &lanes->lane[index];
    const bs_tables *tables = &lanes->tables;
    bs_mark retraced = {lane->start, 0, 0}, last = lane->halted ? lane->halt : lane->now;
    size_t furthest = bs_smaller(last.at, (at > lane->start ? at : lane->start) + BS_JOIN_BITS);
    while (retraced.at != at) {
        if (at < retraced.at) {
            at = bs_decode_alone(tables, data, at, retraced.at, tokens);
            if (at < retraced.at) return at;
            continue;
        }
        if (retraced.at >= furthest) return at;
        uint64_t bits = bs_peek_bits(data, retraced.at);
        unsigned entry = tables->literals[bits & BS_SYMBOL_MASK];
        bs_token token = entry ? bs_make_token(BS_LITERAL, entry & 63, 0, 0)
                               : bs_decode_other(tables, bits);
        retraced.literals += token.kind == BS_LITERAL;
        retraced.matches += token.kind == BS_MATCH;
        retraced.at += token.bits;
    }
    bs_take_lane(lanes, index, retraced, last, tokens);
    return last.at;
}

/* Appends the tokens of about `span` bits from `at`, or up to the end of the block or a bad code,
 * and returns the bit after them. The data must go on for BS_LANE_OVERRUN bits beyond the span. */
BS_FUSED size_t bs_decode_in_lanes(bs_lanes *lanes, const uint8_t *data, size_t at, size_t span,
                                   int mixed, bs_tokens *tokens) {
    int count = mixed ? BS_MIXED_LANES : BS_LANE_COUNT;
    size_t parts = (span + count * BS_LANE_BITS - 1) / (count * BS_LANE_BITS);
    /* Whole bytes, because a code whose lengths are nearly all 8 is slow to fall into step. */
    size_t each = span / (parts * count) / 8 * 8;
    for (int index = 0; index < count; index++) {
        bs_lane *lane = &lanes->lane[index];
        lane->now.at = lane->start = at + index * each;
        lane->now.literals = lane->now.matches = 0;
        lane->stop = lane->start + each;
        lane->halted = 0;
    }
    if (mixed)
        bs_run_mixed_lanes(lanes, data);
    else
        bs_run_literal_lanes(lanes, data);
    for (int index = 0; index < count; index++) at = bs_join_lane(lanes, index, data, at, tokens);
    return at;
}

#endif
