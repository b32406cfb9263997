/* A batch of decoded tokens, and turning it into bytes, which alone needs the output before it. */
#ifndef BURNSTORE_INFLATE_TOKENS_H
#define BURNSTORE_INFLATE_TOKENS_H

#include "bits.h"

#define BS_WINDOW 32768
#define BS_COPY_SLACK 32 /* a short copy moves this many bytes, whatever its length */

typedef struct {
    uint32_t after; /* how many literals come before it */
    uint16_t length, distance;
} bs_match;

/* `literals` has BS_COPY_SLACK readable bytes beyond its count. */
typedef struct {
    uint8_t *literals;
    bs_match *matches;
    size_t literal_count, match_count;
    size_t literals_taken, matches_taken;
    size_t matched_bytes; /* the lengths of the matches that are not yet taken */
} bs_tokens;

/* The last bytes of the output, at the end of `bytes`. */
typedef struct {
    size_t size;
    uint8_t bytes[BS_WINDOW];
} bs_window;

static inline size_t bs_bytes_left(const bs_tokens *tokens) {
    return tokens->literal_count - tokens->literals_taken + tokens->matched_bytes;
}

/* May write 15 bytes too many. */
BS_FUSED void bs_copy_match(uint8_t *out, size_t length, size_t distance) {
    const uint8_t *from = out - distance;
    uint8_t piece[16];
    if (BS_RARELY(distance < 16 && distance < length)) {
        if (distance == 1) {
            memset(out, *from, length);
            return;
        }
        for (size_t index = 0; index < 16; index++)
            piece[index] = index < distance ? from[index] : piece[index - distance];
        for (size_t done = 0; done < length; done += 16 - 16 % distance)
            memcpy(out + done, piece, 16);
        return;
    }
    size_t done = 0;
    do {
        memcpy(piece, from + done, 16);
        memcpy(out + done, piece, 16);
    } while (BS_RARELY((done += 16) < length));
}

/* Takes matches, and the literals before each, while they lie well within `out`. Returns `done`. */
BS_FUSED size_t bs_expand_inner(bs_tokens *tokens, uint8_t *out, size_t done, size_t size) {
    const bs_match *match = tokens->matches + tokens->matches_taken;
    const bs_match *last = tokens->matches + tokens->match_count;
    const uint8_t *literals = tokens->literals;
    size_t taken = tokens->literals_taken, start = done;
    for (; match < last; match++) {
        size_t run = match->after - taken, length = match->length, distance = match->distance;
        if (BS_RARELY(run + length + BS_COPY_SLACK > size - done || distance > done + run)) break;
        if (run <= BS_COPY_SLACK)
            memcpy(out + done, literals + taken, BS_COPY_SLACK);
        else
            memcpy(out + done, literals + taken, run);
        taken += run;
        bs_copy_match(out + done + run, length, distance);
        done += run + length;
    }
    tokens->matched_bytes -= done - start - (taken - tokens->literals_taken);
    tokens->literals_taken = taken;
    tokens->matches_taken = (size_t)(match - tokens->matches);
    return done;
}

static void bs_slide_window(bs_window *window, const uint8_t *out, size_t size) {
    size_t added = bs_smaller(size, BS_WINDOW), kept = bs_smaller(window->size, BS_WINDOW - added);
    uint8_t *end = window->bytes + BS_WINDOW;
    memmove(end - added - kept, end - kept, kept);
    memcpy(end - added, out + size - added, added);
    window->size = kept + added;
}

/* Makes the next `size` bytes, at most bs_bytes_left. Fails at a match from before the stream. */
static int bs_expand(bs_tokens *tokens, bs_window *window, uint8_t *out, size_t size) {
    for (size_t done = 0; done < size;) {
        done = bs_expand_inner(tokens, out, done, size);
        /* What is left is at an edge: it reaches back into the window, or up to the end of `out`. */
        bs_match *match = tokens->matches + tokens->matches_taken;
        size_t until = tokens->matches_taken < tokens->match_count ? match->after
                                                                   : tokens->literal_count;
        size_t run = bs_smaller(until - tokens->literals_taken, size - done);
        memcpy(out + done, tokens->literals + tokens->literals_taken, run);
        tokens->literals_taken += run;
        done += run;
        if (done == size) break;
        size_t length = bs_smaller(match->length, size - done), distance = match->distance;
        if (distance > done + window->size) return 0;
        for (size_t end = done + length; done < end; done++)
            out[done] = distance > done ? window->bytes[BS_WINDOW + done - distance]
                                        : out[done - distance];
        tokens->matched_bytes -= length;
        match->length = (uint16_t)(match->length - length);
        tokens->matches_taken += match->length == 0;
    }
    bs_slide_window(window, out, size);
    return 1;
}

#endif
