/* Deflate without matches (RFC 1951). Trained weights hardly repeat, so looking for matches costs
 * most of a compressor's time and saves nothing. bs_has_repeats tells where that is not so. */
#ifndef BURNSTORE_DEFLATE_H
#define BURNSTORE_DEFLATE_H

#include "bits.h"

#define BS_DEFLATE_BLOCK 65536
#define BS_WRITTEN_SYMBOLS 257 /* the bytes, and the end of the block */
#define BS_WRITTEN_CODE_BITS 14 /* at most, so that four codes fit in one store */
#define BS_HEADER_BYTES 139

/* With room for the ends of blocks, and for the writer, which stores 8 bytes at a time. */
static inline size_t bs_deflated_bound(size_t size) {
    size_t blocks = size / BS_DEFLATE_BLOCK + 1;
    return size / 8 * BS_WRITTEN_CODE_BITS + blocks * (BS_HEADER_BYTES + 16) + 32;
}

/* Whether matches would shrink a block of at most BS_DEFLATE_BLOCK bytes, judged from a sample.
 *
 * A word is noted every 32 bytes and looked for every 33, so each KiB of a repeat is likely to
 * be found at any distance, and short repeats in proportion to how many there are. */
static int bs_has_repeats(const uint8_t *block, size_t size) {
    enum { SLOT_BITS = 13, REACH = 32768, LONG_REPEAT = 8, MANY_REPEATS = 10 };
    uint16_t noted[1 << SLOT_BITS] = {0};
    size_t next_note = 0, repeats = 0;
#define BS_SLOT(at) noted[(uint32_t)(bs_load_u32(block + (at)) * 0x9e3779b1u) >> (32 - SLOT_BITS)]
    for (size_t at = 33; at + LONG_REPEAT <= size; at += 33) {
        for (; next_note < at; next_note += 32) BS_SLOT(next_note) = (uint16_t)next_note;
        size_t earlier = BS_SLOT(at);
        if (BS_RARELY(bs_load_u32(block + earlier) == bs_load_u32(block + at)) &&
            at - earlier <= REACH &&
            (++repeats == MANY_REPEATS || !memcmp(block + earlier, block + at, LONG_REPEAT)))
            return 1;
    }
#undef BS_SLOT
    return 0;
}

/* Four tables, so that a common byte does not wait for its own count. */
BS_FUSED void bs_tally(uint32_t (*tables)[256], const uint8_t *bytes, size_t size) {
    size_t at = 0;
    for (; at + 8 <= size; at += 8) {
        uint64_t eight = bs_load_u64(bytes + at);
        BS_EACH(index, 8) tables[index % 4][eight >> 8 * index & 255]++;
    }
    for (; at < size; at++) tables[0][bytes[at]]++;
}

/* Returns whether every byte occurs. */
BS_FUSED int bs_sum_tallies(uint32_t (*tables)[256], uint32_t weight, uint32_t *counts) {
    int missing = 0;
    for (int byte = 0; byte < 256; byte++) {
        counts[byte] = weight * (tables[0][byte] + tables[1][byte] + tables[2][byte] + tables[3][byte]);
        missing |= counts[byte] == 0;
    }
    return !missing;
}

/* How often each byte occurs, about. It is 0 only for a byte that does not occur.
 *
 * Floats use every byte, and a code made for a quarter of them is within 0.2% of the best. The
 * quarter is scattered, lest it be the same columns of every row. */
BS_FUSED void bs_count_bytes(const uint8_t *block, size_t size, uint32_t *counts) {
    uint32_t tables[4][256] = {{0}};
    if (size == BS_DEFLATE_BLOCK) {
        for (uint32_t line = 0; line < BS_DEFLATE_BLOCK / 256; line++)
            bs_tally(tables, block + 256 * line + 64 * (line * 0x9e3779b1u >> 30), 64);
        if (bs_sum_tallies(tables, 4, counts)) return;
        memset(tables, 0, sizeof tables);
    }
    bs_tally(tables, block, size);
    bs_sum_tallies(tables, 1, counts);
}

/* Lists the symbols that occur, rarest first, and returns how many there are. */
static unsigned bs_rank_symbols(const uint32_t *counts, uint16_t *ranked) {
    uint16_t before[BS_WRITTEN_SYMBOLS];
    unsigned used = 0;
    for (unsigned symbol = 0; symbol < BS_WRITTEN_SYMBOLS; symbol++)
        if (counts[symbol]) ranked[used++] = (uint16_t)symbol;
    for (unsigned shift = 0; (uint32_t)BS_DEFLATE_BLOCK >> shift; shift += 6) { /* a radix sort */
        unsigned places[64 + 1] = {0};
        memcpy(before, ranked, used * sizeof *ranked);
        for (unsigned rank = 0; rank < used; rank++) places[(counts[before[rank]] >> shift & 63) + 1]++;
        for (unsigned digit = 1; digit < 64; digit++) places[digit] += places[digit - 1];
        for (unsigned rank = 0; rank < used; rank++)
            ranked[places[counts[before[rank]] >> shift & 63]++] = before[rank];
    }
    return used;
}

/* Huffman's code lengths for two or more symbols. Rare ones count for more until all codes fit. */
static void bs_choose_lengths(const uint32_t *counts, uint8_t *lengths) {
    uint16_t ranked[BS_WRITTEN_SYMBOLS], parents[2 * BS_WRITTEN_SYMBOLS];
    uint32_t weights[2 * BS_WRITTEN_SYMBOLS];
    uint8_t depths[2 * BS_WRITTEN_SYMBOLS];
    unsigned leaves = bs_rank_symbols(counts, ranked), root = 2 * leaves - 2, deepest;
    uint32_t least = BS_DEFLATE_BLOCK >> BS_WRITTEN_CODE_BITS;
    do {
        for (unsigned leaf = 0; leaf < leaves; leaf++)
            weights[leaf] = counts[ranked[leaf]] > least ? counts[ranked[leaf]] : least;
        /* Leaves and inner nodes are each in order of weight, so the lightest heads one of them. */
        for (unsigned leaf = 0, inner = leaves, node = leaves; node <= root; node++) {
            weights[node] = 0;
            for (int side = 0; side < 2; side++) {
                int is_leaf = leaf < leaves && (inner == node || weights[leaf] <= weights[inner]);
                unsigned child = is_leaf ? leaf++ : inner++;
                weights[node] += weights[child];
                parents[child] = (uint16_t)node;
            }
        }
        deepest = depths[root] = 0;
        for (unsigned node = root; node-- > 0;) {
            depths[node] = (uint8_t)(depths[parents[node]] + 1);
            if (depths[node] > deepest) deepest = depths[node];
        }
        least *= 2;
    } while (deepest > BS_WRITTEN_CODE_BITS);
    memset(lengths, 0, BS_WRITTEN_SYMBOLS);
    for (unsigned leaf = 0; leaf < leaves; leaf++) lengths[ranked[leaf]] = depths[leaf];
}

/* An entry has its code in the highest bits, as the stream orders them, and its length lowest. */
static void bs_assign_codes(const uint8_t *lengths, uint64_t *entries) {
    unsigned counts[BS_WRITTEN_CODE_BITS + 1] = {0}, next[BS_WRITTEN_CODE_BITS + 1] = {0};
    for (unsigned symbol = 0; symbol < BS_WRITTEN_SYMBOLS; symbol++) counts[lengths[symbol]]++;
    for (unsigned bits = 2; bits <= BS_WRITTEN_CODE_BITS; bits++)
        next[bits] = 2 * (next[bits - 1] + counts[bits - 1]);
    for (unsigned symbol = 0; symbol < BS_WRITTEN_SYMBOLS; symbol++) {
        unsigned bits = lengths[symbol];
        entries[symbol] = bits ? (uint64_t)bs_mirror_bits(next[bits]++, bits) << (64 - bits) | bits : 0;
    }
}

typedef struct {
    uint8_t *out;
    uint64_t pending;
    unsigned pending_count; /* less than 8 */
} bs_bit_writer;

/* At most 56 bits. */
BS_FUSED void bs_put_bits(bs_bit_writer *writer, uint64_t bits, unsigned count) {
    writer->pending |= bits << writer->pending_count;
    count += writer->pending_count;
    bs_store_u64(writer->out, writer->pending);
    writer->out += count / 8;
    writer->pending >>= count & 56;
    writer->pending_count = count % 8;
}

/* Each code pushes those before it down. Their lengths gather below all codes, and fall away. */
BS_FUSED void bs_put_codes(bs_bit_writer *writer, const uint64_t *entries, const uint8_t *bytes,
                           const int count) {
    uint64_t codes = 0, total = 0;
    BS_EACH(index, count) {
        uint64_t entry = entries[bytes[index]];
        codes = codes >> (entry & 63) | entry;
        total += entry;
    }
    bs_put_bits(writer, codes >> ((0 - total) & 63), (uint8_t)total);
}

/* Every length is spelled in four bits. A code for them would save a thousandth of the block. */
BS_FUSED void bs_put_block_header(bs_bit_writer *writer, const uint8_t *lengths) {
    bs_put_bits(writer, 2 << 1, 3);                      /* dynamic, and not the last */
    bs_put_bits(writer, 0 | 1 << 5 | 15 << 10, 14);      /* 257, 2 and 19 lengths */
    bs_put_bits(writer, 0, 3 * 3);                       /* no repeats of a length */
    for (int length = 0; length < 16; length++) bs_put_bits(writer, 4, 3);
    for (int symbol = 0; symbol < BS_WRITTEN_SYMBOLS; symbol++)
        bs_put_bits(writer, bs_mirror_bits(lengths[symbol], 4), 4);
    /* Two distances that are never used make a complete code, which no reader can object to. */
    for (int distance = 0; distance < 2; distance++) bs_put_bits(writer, bs_mirror_bits(1, 4), 4);
}

/* At most 65,535 bytes as they are. The block ends on a byte. */
BS_FUSED void bs_put_stored_block(bs_bit_writer *writer, const uint8_t *bytes, size_t size) {
    bs_put_bits(writer, 0, 3);
    bs_put_bits(writer, 0, (8 - writer->pending_count) % 8);
    bs_put_bits(writer, size | (size ^ 0xffff) << 16, 32);
    if (size) memcpy(writer->out, bytes, size);
    writer->out += size;
}

BS_FUSED void bs_put_block(bs_bit_writer *writer, const uint8_t *block, size_t size) {
    uint32_t counts[BS_WRITTEN_SYMBOLS];
    uint8_t lengths[BS_WRITTEN_SYMBOLS], longest = 0;
    uint64_t entries[BS_WRITTEN_SYMBOLS];
    size_t coded_bits = 8 * BS_HEADER_BYTES, at = 0;
    bs_count_bytes(block, size, counts);
    counts[256] = 1;
    bs_choose_lengths(counts, lengths);
    for (int byte = 0; byte < 256; byte++) {
        coded_bits += counts[byte] * lengths[byte];
        if (lengths[byte] > longest) longest = lengths[byte];
    }
    if (coded_bits / 8 >= size - size / 512) { /* next to no gain, and slower to read */
        bs_put_stored_block(writer, block, size / 2);
        bs_put_stored_block(writer, block + size / 2, size - size / 2);
        return;
    }
    bs_assign_codes(lengths, entries);
    bs_put_block_header(writer, lengths);
    if (longest <= 11)
        for (; at + 5 <= size; at += 5) bs_put_codes(writer, entries, block + at, 5);
    for (; at + 4 <= size; at += 4) bs_put_codes(writer, entries, block + at, 4);
    for (; at < size; at++) bs_put_codes(writer, entries, block + at, 1);
    bs_put_bits(writer, entries[256] >> (64 - lengths[256]), lengths[256]);
}

BS_FUSED size_t bs_put_blocks(const uint8_t *source, size_t size, uint8_t *out) {
    bs_bit_writer writer = {out, 0, 0};
    for (size_t start = 0; start < size; start += BS_DEFLATE_BLOCK)
        bs_put_block(&writer, source + start, bs_smaller(size - start, BS_DEFLATE_BLOCK));
    bs_put_stored_block(&writer, source, 0);
    return (size_t)(writer.out - out);
}

BS_FAST_SHIFTS static size_t bs_put_blocks_fast(const uint8_t *source, size_t size, uint8_t *out) {
    return bs_put_blocks(source, size, out);
}

/* Writes blocks that end on a byte but do not end the stream. `out` has bs_deflated_bound bytes. */
static size_t bs_deflate_literals(const uint8_t *source, size_t size, uint8_t *out, int fast_shifts) {
    return fast_shifts ? bs_put_blocks_fast(source, size, out) : bs_put_blocks(source, size, out);
}

#endif
