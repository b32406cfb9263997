/* The Huffman codes of one deflate block (RFC 1951): reading its header, and decoding a token.
 *
 * A token is a literal byte, a match (a length and a distance back), or the end of the block.
 * A header is accepted exactly if zlib accepts it. */
#ifndef BURNSTORE_INFLATE_CODES_H
#define BURNSTORE_INFLATE_CODES_H

#include "bits.h"

#define BS_LONGEST_CODE 15
#define BS_END_SYMBOL 256
#define BS_SYMBOLS 286 /* literals, the end and lengths; the fixed code has two more, both invalid */
#define BS_DISTANCES 30
#define BS_SYMBOL_BITS 11 /* longer codes are in no table, and are decoded bit by bit */
#define BS_DISTANCE_BITS 10
#define BS_TOKEN_BITS 48 /* the most that one token takes */
#define BS_SYMBOL_MASK ((1u << BS_SYMBOL_BITS) - 1)
#define BS_DISTANCE_MASK ((1u << BS_DISTANCE_BITS) - 1)

/* Why reading stopped. Everything from BS_BAD_BLOCK_TYPE on is damage. */
typedef enum {
    BS_READ_ON,
    BS_NEEDS_INPUT,
    BS_BAD_BLOCK_TYPE,
    BS_BAD_STORED_LENGTH,
    BS_BAD_CODE_LENGTHS,
    BS_BAD_CODE
} bs_verdict;

/* A canonical code: how many symbols have each length, and the symbols in the order of their codes. */
typedef struct {
    uint16_t counts[BS_LONGEST_CODE + 1];
    uint16_t symbols[BS_SYMBOLS + 2];
} bs_code;

/* A range stands for lengths or distances: least value << 16 | code's bits << 8 | all bits. */
typedef uint32_t bs_range;
#define BS_UNLISTED 0x80u /* a long code, the end of the block, or no code at all */

/* Each table is indexed by the next bits of the stream. */
typedef struct {
    uint16_t literals[1 << BS_SYMBOL_BITS]; /* byte << 8 | bits, or 0 for anything else */
    bs_range lengths[1 << BS_SYMBOL_BITS];  /* 0 for a literal */
    bs_range distances[1 << BS_DISTANCE_BITS];
    bs_code symbol_code, distance_code;
} bs_tables;

typedef enum { BS_LITERAL, BS_MATCH, BS_BLOCK_END, BS_NO_TOKEN } bs_token_kind;

typedef struct {
    uint8_t kind, bits;
    uint16_t value; /* the byte, or the length */
    uint32_t distance;
} bs_token;

BS_FUSED bs_range bs_make_range(unsigned least, unsigned code_bits, unsigned extra_bits) {
    return least << 16 | code_bits << 8 | (code_bits + extra_bits);
}

BS_FUSED unsigned bs_range_value(bs_range range, uint64_t bits) {
    return (range >> 16) + (unsigned)(bs_low_bits(bits, range) >> (range >> 8 & 63));
}

BS_FUSED bs_range bs_length_range(unsigned symbol, unsigned code_bits) {
    if (symbol <= BS_END_SYMBOL || symbol >= BS_SYMBOLS) return BS_UNLISTED;
    unsigned index = symbol - BS_END_SYMBOL - 1;
    if (index == 28) return bs_make_range(258, code_bits, 0);
    if (index < 4) return bs_make_range(3 + index, code_bits, 0);
    return bs_make_range(3 + ((4 + index % 4) << (index / 4 - 1)), code_bits, index / 4 - 1);
}

BS_FUSED bs_range bs_distance_range(unsigned symbol, unsigned code_bits) {
    if (symbol >= BS_DISTANCES) return BS_UNLISTED;
    if (symbol < 2) return bs_make_range(1 + symbol, code_bits, 0);
    return bs_make_range(1 + ((2 + symbol % 2) << (symbol / 2 - 1)), code_bits, symbol / 2 - 1);
}

/* Fails unless the code is complete or, if `may_be_lone`, is empty or one code of one bit. */
static int bs_sort_code(bs_code *code, const uint8_t *lengths, unsigned count, int may_be_lone) {
    unsigned places[BS_LONGEST_CODE + 1] = {0}, used = 0;
    int unassigned = 1;
    for (unsigned symbol = 0; symbol < count; symbol++) places[lengths[symbol]]++;
    for (unsigned bits = 1; bits <= BS_LONGEST_CODE; bits++) {
        code->counts[bits] = (uint16_t)places[bits];
        unassigned = 2 * unassigned - code->counts[bits];
        if (unassigned < 0) return 0;
        places[bits] = used;
        used += code->counts[bits];
    }
    if (unassigned && !(may_be_lone && used == code->counts[1])) return 0;
    places[0] = used;
    for (unsigned symbol = 0; symbol < count; symbol++)
        code->symbols[places[lengths[symbol]]++] = (uint16_t)symbol;
    return 1;
}

/* The symbol that `bits` begins with and its code's length, or a symbol that is in no alphabet. */
static unsigned bs_decode_slowly(const bs_code *code, uint64_t bits, unsigned *length) {
    unsigned beyond = 0, passed = 0; /* the code so far, less the first code of its length */
    for (*length = 1; *length <= BS_LONGEST_CODE; ++*length, bits >>= 1) {
        beyond = 2 * beyond + (unsigned)(bits & 1);
        if (beyond < code->counts[*length]) return code->symbols[passed + beyond];
        beyond -= code->counts[*length];
        passed += code->counts[*length];
    }
    return UINT16_MAX;
}

/* Where each code of at most `widest` bits is in a table: at its bits, as the stream orders them. */
BS_FUSED void bs_place_codes(const bs_code *code, unsigned widest, uint16_t *places) {
    for (unsigned bits = 1, first = 0; bits <= widest; bits++) {
        unsigned count = code->counts[bits];
        for (unsigned index = 0; index < count; index++)
            places[index] = (uint16_t)((first + index) << (16 - bits));
        places += count;
        first = 2 * (first + count);
    }
}

/* A table for codes of `bits` bits is that for shorter ones twice over, and then the new codes. */
#define BS_DOUBLE_TABLE(table, bits) \
    memcpy((table) + ((size_t)1 << ((bits) - 1)), table, sizeof *(table) << ((bits) - 1))

BS_FUSED void bs_fill_tables(bs_tables *tables) {
    const bs_code *code = &tables->symbol_code;
    uint16_t places[BS_SYMBOLS + 2] = {0};
    bs_place_codes(code, BS_SYMBOL_BITS, places);
    for (unsigned index = 0; index < BS_SYMBOLS + 2; index++)
        places[index] = (uint16_t)bs_mirror_bits(places[index], 16);
    tables->literals[0] = 0;
    tables->lengths[0] = tables->distances[0] = BS_UNLISTED;
    for (unsigned bits = 1, index = 0; bits <= BS_SYMBOL_BITS; bits++) {
        BS_DOUBLE_TABLE(tables->literals, bits);
        BS_DOUBLE_TABLE(tables->lengths, bits);
        for (unsigned end = index + code->counts[bits]; index < end; index++) {
            unsigned symbol = code->symbols[index];
            if (symbol < BS_END_SYMBOL) {
                tables->literals[places[index]] = (uint16_t)(symbol << 8 | bits);
                tables->lengths[places[index]] = 0;
            } else {
                tables->lengths[places[index]] = bs_length_range(symbol, bits);
            }
        }
    }
    code = &tables->distance_code;
    bs_place_codes(code, BS_DISTANCE_BITS, places);
    for (unsigned bits = 1, index = 0; bits <= BS_DISTANCE_BITS; bits++) {
        BS_DOUBLE_TABLE(tables->distances, bits);
        for (unsigned end = index + code->counts[bits]; index < end; index++)
            tables->distances[bs_mirror_bits(places[index], 16)] =
                bs_distance_range(code->symbols[index], bits);
    }
}

static void bs_use_fixed_codes(bs_tables *tables) {
    uint8_t lengths[BS_SYMBOLS + 2];
    memset(lengths, 8, sizeof lengths);
    memset(lengths + 144, 9, 256 - 144);
    memset(lengths + 256, 7, 280 - 256);
    bs_sort_code(&tables->symbol_code, lengths, BS_SYMBOLS + 2, 0);
    memset(lengths, 5, BS_DISTANCES + 2);
    bs_sort_code(&tables->distance_code, lengths, BS_DISTANCES + 2, 0);
    bs_fill_tables(tables);
}

/* The precode is the code in which a header spells the lengths of the other two. */
#define BS_PRECODE_SYMBOLS 19
#define BS_PRECODE_BITS 7

/* `spelled` holds `count` lengths of 3 bits. An entry of the table is symbol << 8 | bits. */
BS_FUSED int bs_read_precode(uint16_t *table, uint64_t spelled, unsigned count) {
    static const uint8_t order[BS_PRECODE_SYMBOLS] = {16, 17, 18, 0, 8,  7, 9,  6, 10, 5,
                                                      11, 4,  12, 3, 13, 2, 14, 1, 15};
    uint8_t lengths[BS_PRECODE_SYMBOLS] = {0};
    uint16_t places[BS_PRECODE_SYMBOLS];
    bs_code code;
    for (unsigned index = 0; index < count; index++)
        lengths[order[index]] = (uint8_t)(spelled >> 3 * index & 7);
    if (!bs_sort_code(&code, lengths, BS_PRECODE_SYMBOLS, 0)) return 0;
    bs_place_codes(&code, BS_PRECODE_BITS, places);
    table[0] = 0;
    for (unsigned bits = 1, index = 0; bits <= BS_PRECODE_BITS; bits++) {
        BS_DOUBLE_TABLE(table, bits);
        for (unsigned end = index + code.counts[bits]; index < end; index++)
            table[bs_mirror_bits(places[index], 16)] = (uint16_t)(code.symbols[index] << 8 | bits);
    }
    return 1;
}

/* Reads the header that follows a dynamic block's first three bits. Only success moves `position`. */
BS_FUSED bs_verdict bs_read_dynamic_codes(bs_tables *tables, const uint8_t *data, size_t end,
                                          size_t *position) {
    uint8_t lengths[BS_SYMBOLS + BS_DISTANCES];
    uint16_t precode[1 << BS_PRECODE_BITS];
    size_t at = *position;
    if (at + 14 + BS_PEEK_BITS > end) return BS_NEEDS_INPUT;
    uint64_t bits = bs_peek_bits(data, at);
    unsigned symbols = 257 + (unsigned)(bits & 31), distances = 1 + (unsigned)(bits >> 5 & 31);
    unsigned spelled = 4 + (unsigned)(bits >> 10 & 15), total = symbols + distances;
    if (symbols > BS_SYMBOLS || distances > BS_DISTANCES) return BS_BAD_CODE_LENGTHS;
    if (!bs_read_precode(precode, bs_peek_bits(data, at + 14), spelled)) return BS_BAD_CODE_LENGTHS;
    at += 14 + 3 * spelled;
    for (unsigned done = 0; done < total;) {
        if (at + BS_PEEK_BITS > end) return BS_NEEDS_INPUT;
        bits = bs_peek_bits(data, at);
        /* Seven codes and the count of one repeat fit in what was peeked. */
        for (unsigned last = done + 7 < total ? done + 7 : total; done < last;) {
            unsigned entry = precode[bs_low_bits(bits, BS_PRECODE_BITS)], symbol = entry >> 8;
            bits >>= entry & 63;
            at += entry & 63;
            if (symbol <= BS_LONGEST_CODE) {
                lengths[done++] = (uint8_t)symbol;
                continue;
            }
            unsigned extra = symbol == 18 ? 7 : symbol - 14;
            unsigned times = (symbol == 18 ? 11 : 3) + (unsigned)bs_low_bits(bits, extra);
            if (times > total - done || (symbol == 16 && done == 0)) return BS_BAD_CODE_LENGTHS;
            memset(lengths + done, symbol == 16 ? lengths[done - 1] : 0, times);
            done += times;
            at += extra;
            break;
        }
    }
    if (!lengths[BS_END_SYMBOL] || !bs_sort_code(&tables->symbol_code, lengths, symbols, 1) ||
        !bs_sort_code(&tables->distance_code, lengths + symbols, distances, 1))
        return BS_BAD_CODE_LENGTHS;
    bs_fill_tables(tables);
    *position = at;
    return BS_READ_ON;
}

BS_FUSED bs_token bs_make_token(bs_token_kind kind, unsigned bits, unsigned value,
                                unsigned distance) {
    bs_token token = {(uint8_t)kind, (uint8_t)bits, (uint16_t)value, distance};
    return token;
}

/* The token that `bits` begins with, which must not be in the table of literals. */
BS_FUSED bs_token bs_decode_other(const bs_tables *tables, uint64_t bits) {
    unsigned symbol, code_bits;
    bs_range length = tables->lengths[bits & BS_SYMBOL_MASK];
    if (BS_RARELY(length & BS_UNLISTED)) {
        symbol = bs_decode_slowly(&tables->symbol_code, bits, &code_bits);
        if (symbol < BS_END_SYMBOL) return bs_make_token(BS_LITERAL, code_bits, symbol, 0);
        if (symbol == BS_END_SYMBOL) return bs_make_token(BS_BLOCK_END, code_bits, 0, 0);
        length = bs_length_range(symbol, code_bits);
        if (length & BS_UNLISTED) return bs_make_token(BS_NO_TOKEN, 1, 0, 0);
    }
    uint64_t rest = bits >> (length & 63);
    bs_range distance = tables->distances[rest & BS_DISTANCE_MASK];
    if (BS_RARELY(distance & BS_UNLISTED)) {
        symbol = bs_decode_slowly(&tables->distance_code, rest, &code_bits);
        distance = bs_distance_range(symbol, code_bits);
        if (distance & BS_UNLISTED) return bs_make_token(BS_NO_TOKEN, 1, 0, 0);
    }
    return bs_make_token(BS_MATCH, (length & 63) + (distance & 63), bs_range_value(length, bits),
                         bs_range_value(distance, rest));
}

#endif
