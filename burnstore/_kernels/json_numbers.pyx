# Arrays of JSON numbers. An element is white space, a number, white space, and `,` or `]`.

cdef extern from "decimal.h" nogil:
    enum:
        BS_LONGEST_NUMBER
    double bs_from_digits(const char* digits, size_t length, int exponent, bint single)
    void bs_prepare_powers()
    size_t bs_spell_float(char* out, double value, bint single, bint plus_exponent)
    size_t bs_json_bytes(const uint8_t*, size_t size, uint8_t*, size_t count, size_t* consumed)
    size_t bs_count_commas(const uint8_t* text, size_t size, size_t* commas, bint vector)

bs_prepare_powers()

# How a number's text is to be turned into `Number.real`.
cdef enum Precision:
    UNREAD, SINGLE, DOUBLE


cdef inline bint is_space(uint8_t byte) noexcept nogil:
    return byte == 32 or byte == 10 or byte == 13 or byte == 9


cdef inline bint is_digit(uint8_t byte) noexcept nogil:
    return 48 <= byte <= 57


cdef inline int parse_word(
    const uint8_t* at, size_t size, const char* word, int length
) noexcept nogil:
    if memcmp(at, word, min(size, <size_t>length)):
        return NOT_A_NUMBER
    return length if size >= <size_t>length else CUT_SHORT


cdef int parse_json_number(
    const uint8_t* at, size_t size, Number* number, Precision precision
) noexcept nogil:
    """Also reads true, false and null. A number that reaches the buffer's end is cut short."""
    cdef char[BS_LONGEST_NUMBER] digits
    cdef size_t index, start, length = 0, limit = min(size, <size_t>BS_LONGEST_NUMBER)
    cdef int exponent = 0, stated = 0, kind = INTEGER
    cdef int unfinished = CUT_SHORT if size < BS_LONGEST_NUMBER else NOT_A_NUMBER
    cdef uint64_t whole = 0
    cdef bint negative, negative_exponent
    if size == 0:
        return CUT_SHORT
    if at[0] == c't' or at[0] == c'f':
        number.kind, number.bits = BOOLEAN, at[0] == c't'
        if number.bits:
            return parse_word(at, size, b"true", 4)
        return parse_word(at, size, b"false", 5)
    if at[0] == c'n':
        number.kind, number.real = MISSING, NAN
        return parse_word(at, size, b"null", 4)
    negative = at[0] == c'-'
    index = start = negative
    while index < limit and is_digit(at[index]):
        if length >= 19 and whole > (UINT64_MAX - (at[index] - 48)) // 10:
            kind = REAL
        whole = whole * 10 + (at[index] - 48)
        digits[length] = at[index]
        length += 1
        index += 1
    if start < index < limit and at[index] == c'.':
        kind = REAL
        index = start = index + 1
        while index < limit and is_digit(at[index]):
            digits[length] = at[index]
            length += 1
            exponent -= 1
            index += 1
    if start < index < limit and at[index] | 32 == c'e':
        kind = REAL
        index += 1
        negative_exponent = index < limit and at[index] == c'-'
        if index < limit and at[index] == c'+':
            kind |= PLUS_EXPONENT
        index = start = index + (negative_exponent or kind != REAL)
        while index < limit and is_digit(at[index]):
            stated = min(stated * 10 + (at[index] - 48), 100_000)
            index += 1
        exponent += -stated if negative_exponent else stated
    if index >= limit:
        return unfinished
    if index == start:
        return NOT_A_NUMBER
    if kind == INTEGER and negative:
        # No integer type holds minus zero, which some writers give for -0.0.
        kind = INTEGER | NEGATIVE if 0 < whole <= <uint64_t>INT64_MAX + 1 else REAL
    number.kind, number.bits = kind, -whole if negative else whole
    if kind & REAL and precision != UNREAD:
        number.real = bs_from_digits(digits, length, exponent, precision == SINGLE)
        if negative:
            number.real = -number.real
    return <int>index


cdef inline Py_ssize_t parse_json_element(
    const uint8_t* at, size_t size, Number* number, Precision precision
) noexcept nogil:
    cdef size_t index = 0
    cdef int length
    while index < size and is_space(at[index]):
        index += 1
    length = parse_json_number(at + index, size - index, number, precision)
    if length <= 0:
        return length
    index += length
    while index < size and is_space(at[index]):
        index += 1
    if index == size:
        return CUT_SHORT
    return <Py_ssize_t>index + 1 if at[index] == c',' or at[index] == c']' else NOT_A_NUMBER


cdef Progress scan_json_numbers(const uint8_t* at, size_t size, Summary* summary) noexcept nogil:
    """Stops after the closing bracket."""
    cdef Progress run = Progress(0, 0, False)
    cdef Number number
    cdef Py_ssize_t length
    while run.consumed == 0 or at[run.consumed - 1] == c',':
        length = parse_json_element(at + run.consumed, size - run.consumed, &number, UNREAD)
        if length <= 0:
            run.invalid = length == NOT_A_NUMBER
            break
        summarise(summary, &number)
        run.consumed += length
        run.produced += 1
    return run


cdef Progress decode_json_numbers(
    const uint8_t* at, size_t size, uint8_t* out, size_t count, Element element, bint vector
) noexcept nogil:
    cdef Progress run = Progress(0, 0, False)
    cdef Number number = Number(0, 0, 0)
    cdef Precision precision = SINGLE if element == F32 else DOUBLE
    cdef size_t width = WIDTH[<int>element]
    cdef Py_ssize_t length
    while run.produced < count:
        if vector and element == U8 and run.consumed >= 4 and at[run.consumed - 1] == c',':
            run.produced += bs_json_bytes(
                at + run.consumed, size - run.consumed, out + run.produced,
                count - run.produced - 1, &run.consumed,
            )
        length = parse_json_element(at + run.consumed, size - run.consumed, &number, precision)
        if length == CUT_SHORT:
            break
        if length < 0 or not store_number(out + run.produced * width, element, &number):
            run.invalid = True
            break
        run.consumed += length
        run.produced += 1
    return run


cdef inline size_t put_text(uint8_t* out, const char* text, size_t length) noexcept nogil:
    memcpy(out, text, length)
    return length


cdef inline size_t put_decimal(uint8_t* out, const Number* number) noexcept nogil:
    cdef char[21] text
    cdef size_t start = 21
    cdef uint64_t rest = -number.bits if number.kind & NEGATIVE else number.bits
    while start == 21 or rest:
        start -= 1
        text[start] = 48 + rest % 10
        rest //= 10
    if number.kind & NEGATIVE:
        start -= 1
        text[start] = c'-'
    return put_text(out, &text[start], 21 - start)


# Each byte as a comma and its digits, and how many characters that is.
cdef uint32_t[256] BYTE_TEXT = [int.from_bytes(b",%d" % byte, "little") for byte in range(256)]
cdef uint8_t[256] BYTE_TEXT_LENGTH = [len(b",%d" % byte) for byte in range(256)]


cdef size_t encode_json_bytes(
    const uint8_t* source, size_t count, uint8_t* out, const uint8_t* separator, size_t gap
) noexcept nogil:
    """May scribble on 32 bytes past what it writes. The separator has at most 32."""
    cdef uint8_t[32] padded = [0] * 32
    cdef uint8_t* start = out
    cdef uint8_t byte
    cdef size_t index
    if gap == 1 and separator[0] == c',':
        for index in range(count):
            byte = source[index]
            bs_store_u32(out, BYTE_TEXT[byte])
            out += BYTE_TEXT_LENGTH[byte]
        return out - start
    memcpy(padded, separator, gap)
    for index in range(count):
        byte = source[index]
        memcpy(out, padded, 32)
        bs_store_u32(out + gap, BYTE_TEXT[byte] >> 8)
        out += gap + BYTE_TEXT_LENGTH[byte] - 1
    return out - start


cdef size_t encode_json_numbers(
    const uint8_t* source,
    size_t count,
    Element element,
    uint8_t* out,
    const uint8_t* separator,
    size_t gap,
    bint plus_exponent,
    bs_losses* nulls,
) noexcept nogil:
    """Counts the infinities that became null as overflow, and the NaNs as underflow."""
    cdef uint8_t* start = out
    cdef size_t _index
    cdef Number number
    cdef double real
    if element == U8 and 0 < gap <= 32:
        return encode_json_bytes(source, count, out, separator, gap)
    for _index in range(count):
        out += put_text(out, <const char*>separator, gap)
        if element <= F32:
            real = bs_load_f32(source) if element == F32 else bs_load_f64(source)
            if isfinite(real):
                out += bs_spell_float(<char*>out, real, element == F32, plus_exponent)
            else:
                out += put_text(out, b"null", 4)
                nulls.overflow += isinf(real) != 0
                nulls.underflow += isinf(real) == 0
        elif element == BOOL:
            out += put_text(out, b"true", 4) if source[0] else put_text(out, b"false", 5)
        else:
            load_integer(source, element, &number)
            out += put_decimal(out, &number)
        source += WIDTH[<int>element]
    return out - start
