# Arrays of MessagePack numbers: the tensors of named records before Burn 0.14.

cdef extern from "runs.h" nogil:
    size_t bs_run(
        const uint8_t*, size_t size, uint8_t*, size_t count, size_t width, uint8_t marker,
        bint swap, bint vector,
    )
    size_t bs_mark_run(
        const uint8_t*, uint8_t*, size_t count, uint8_t marker, uint16_t least, bint swap
    )


cdef inline uint64_t load_big_endian(const uint8_t* at, size_t width) noexcept nogil:
    cdef uint64_t value = 0
    cdef size_t index
    for index in range(width):
        value = value << 8 | at[index]
    return value


cdef inline size_t put_marked(
    uint8_t* out, uint8_t marker, uint64_t value, size_t width
) noexcept nogil:
    cdef size_t index
    out[0] = marker
    for index in range(width):
        out[width - index] = <uint8_t>(value >> (8 * index))
    return width + 1


cdef inline int parse_msgpack_number(const uint8_t* at, size_t size, Number* number) noexcept nogil:
    cdef size_t width
    cdef uint32_t single
    if size == 0:
        return CUT_SHORT
    cdef uint8_t marker = at[0]
    if marker < 0x80 or marker >= 0xe0:
        set_signed(number, <int8_t>marker)
        return 1
    if marker == 0xc2 or marker == 0xc3:
        number.kind, number.bits = BOOLEAN, marker & 1
        return 1
    if not 0xca <= marker <= 0xd3:
        return NOT_A_NUMBER
    width = 1 << (marker & 3)
    if size <= width:
        return CUT_SHORT
    number.kind, number.bits = INTEGER, load_big_endian(at + 1, width)
    if marker == 0xca:
        single = <uint32_t>number.bits
        number.kind, number.real = REAL, bs_load_f32(<uint8_t*>&single)
    elif marker == 0xcb:
        number.kind, number.real = REAL, bs_load_f64(<uint8_t*>&number.bits)
    elif marker >= 0xd0:
        set_signed(number, <int64_t>(number.bits << (64 - 8 * width)) >> (64 - 8 * width))
    return <int>width + 1


cdef Progress scan_msgpack_numbers(
    const uint8_t* at, size_t size, size_t count, Summary* summary
) noexcept nogil:
    cdef Progress run = Progress(0, 0, False)
    cdef Number number
    cdef uint16_t[1024] halves
    cdef uint16_t magnitudes
    cdef size_t found, index
    cdef int length
    while run.produced < count:
        length = parse_msgpack_number(at + run.consumed, size - run.consumed, &number)
        if length <= 0:
            run.invalid = length == NOT_A_NUMBER
            break
        summarise(summary, &number)
        found = 1
        if at[run.consumed] == 0xcd:
            found = bs_run(
                at + run.consumed, size - run.consumed, <uint8_t*>halves,
                min(count - run.produced, <size_t>1024), 2, 0xcd, True, HAS_VECTOR,
            )
            magnitudes = 0
            for index in range(found):
                magnitudes |= halves[index]
            summary.magnitudes |= magnitudes
        run.consumed += found * length
        run.produced += found
    return run


cdef Progress decode_msgpack_numbers(
    const uint8_t* at, size_t size, uint8_t* out, size_t count, Element element, bint vector
) noexcept nogil:
    cdef Progress run = Progress(0, 0, False)
    cdef Number number = Number(0, 0, 0)
    cdef size_t width = WIDTH[<int>element], found
    cdef uint8_t marker = 0xca if element == F32 else 0xcd
    cdef bint in_runs = element in (F32, F16, BF16, U16)
    cdef int length
    while run.produced < count:
        length = parse_msgpack_number(at + run.consumed, size - run.consumed, &number)
        if length == CUT_SHORT:
            break
        found = 1
        if in_runs and at[run.consumed] == marker:
            found = bs_run(
                at + run.consumed, size - run.consumed, out + run.produced * width,
                count - run.produced, width, marker, True, vector,
            )
        elif length < 0 or not store_number(out + run.produced * width, element, &number):
            run.invalid = True
            break
        run.consumed += found * length
        run.produced += found
    return run


cdef inline size_t put_msgpack_integer(uint8_t* out, const Number* number) noexcept nogil:
    """The shortest spelling, which is the one that Burn writes."""
    cdef uint64_t bits = number.bits
    cdef int64_t value = <int64_t>bits
    if number.kind & NEGATIVE:
        if value >= -32:
            return put_marked(out, <uint8_t>bits, 0, 0)
        if value >= -0x80:
            return put_marked(out, 0xd0, bits, 1)
        if value >= -0x8000:
            return put_marked(out, 0xd1, bits, 2)
        if ~bits >> 31 == 0:
            return put_marked(out, 0xd2, bits, 4)
        return put_marked(out, 0xd3, bits, 8)
    if bits < 0x80:
        return put_marked(out, <uint8_t>bits, 0, 0)
    if bits < 0x100:
        return put_marked(out, 0xcc, bits, 1)
    if bits < 0x10000:
        return put_marked(out, 0xcd, bits, 2)
    if bits >> 32 == 0:
        return put_marked(out, 0xce, bits, 4)
    return put_marked(out, 0xcf, bits, 8)


cdef size_t encode_msgpack_numbers(
    const uint8_t* source, size_t count, Element element, uint8_t* out, bint vector
) noexcept nogil:
    cdef size_t written = 0, done = 0, found
    cdef const uint8_t* at
    cdef Number number
    while done < count:
        at = source + done * WIDTH[<int>element]
        if vector and done % 16 == 0 and element in (F16, BF16, U16):
            found = bs_mark_run(at, out + written, count - done, 0xcd, 0x100, True)
            if found:
                written += 3 * found
                done += found
                continue
        if element == F32:
            written += put_marked(out + written, 0xca, bs_load_u32(at), 4)
        elif element == F64:
            written += put_marked(out + written, 0xcb, bs_load_u64(at), 8)
        elif element == BOOL:
            written += put_marked(out + written, 0xc3 if at[0] else 0xc2, 0, 0)
        else:
            load_integer(at, element, &number)
            written += put_msgpack_integer(out + written, &number)
        done += 1
    return written
