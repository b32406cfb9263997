# Bincode's varints: one byte up to 250, or FB, FC or FD and 2, 4 or 8 little-endian bytes.
# Signed integers are zigzag-mapped first.

cdef extern from "varints.h" nogil:
    size_t bs_varints(
        const uint8_t*, size_t size, uint8_t*, size_t count, size_t width, bint zigzag,
        size_t* consumed,
    )
    size_t bs_put_varints(
        const uint8_t*, size_t count, size_t width, bint zigzag, uint8_t*, size_t* written
    )


cdef inline int parse_varint(const uint8_t* at, size_t size, uint64_t* value) noexcept nogil:
    cdef size_t width
    if size == 0:
        return CUT_SHORT
    if at[0] < 0xfb:
        value[0] = at[0]
        return 1
    if at[0] > 0xfd:
        return NOT_A_NUMBER
    width = 2 << (at[0] - 0xfb)
    if size <= width:
        return CUT_SHORT
    if width == 2:
        value[0] = bs_load_u16(at + 1)
    elif width == 4:
        value[0] = bs_load_u32(at + 1)
    else:
        value[0] = bs_load_u64(at + 1)
    return <int>width + 1


cdef inline size_t put_varint(uint8_t* out, uint64_t value) noexcept nogil:
    """May scribble on 8 bytes past what it writes."""
    cdef size_t rank = (value > 250) + (value > 0xffff) + (value >> 32 != 0)
    out[0] = <uint8_t>(0xfa + rank if rank else value)
    bs_store_u64(out + 1, value)
    return (1 << rank) | 1


cdef inline uint64_t unzigzag(uint64_t value) noexcept nogil:
    return (value >> 1) ^ -(value & 1)


cdef Progress decode_halves(
    const uint8_t* at, size_t size, uint8_t* out, size_t count, bint vector
) noexcept nogil:
    """Unsigned 16-bit values. As the bits of weights, nearly all take three bytes."""
    cdef size_t consumed = 0, produced = 0, found
    cdef uint64_t value = 0
    cdef int length
    while produced < count:
        length = parse_varint(at + consumed, size - consumed, &value)
        if length <= 0 or value > 0xffff:
            return Progress(consumed, produced, length != CUT_SHORT)
        found = 1
        if length == 3:
            found = bs_run(
                at + consumed, size - consumed, out + 2 * produced, count - produced, 2, 0xfb,
                False, vector,
            )
        else:
            bs_store_u16(out + 2 * produced, <uint16_t>value)
        consumed += length * found
        produced += found
    return Progress(consumed, produced, False)


cdef Progress decode_varints(
    const uint8_t* at, size_t size, uint8_t* out, size_t count, Element element, bint vector
) noexcept nogil:
    cdef size_t width = WIDTH[<int>element], consumed = 0, produced = 0
    cdef uint64_t value = 0, largest = UINT64_MAX >> (64 - 8 * width)
    cdef bint zigzag = is_signed(element)
    cdef int length
    if width == 2 and not zigzag:
        return decode_halves(at, size, out, count, vector)
    if vector:
        produced = bs_varints(at, size, out, count, width, zigzag, &consumed)
    while produced < count:
        length = parse_varint(at + consumed, size - consumed, &value)
        if length <= 0 or value > largest:
            return Progress(consumed, produced, length != CUT_SHORT)
        store_bits(out + produced * width, width, unzigzag(value) if zigzag else value)
        consumed += length
        produced += 1
    return Progress(consumed, produced, False)


cdef size_t encode_varints(
    const uint8_t* source, size_t count, Element element, uint8_t* out, bint vector
) noexcept nogil:
    cdef size_t written = 0, width = WIDTH[<int>element], done = 0, found, stop
    cdef bint zigzag = is_signed(element)
    cdef Number number
    while done < count:
        if vector and width == 2 and not zigzag:
            found = bs_mark_run(source + 2 * done, out + written, count - done, 0xfb, 251, False)
            written += 3 * found
            done += found
        elif vector:
            done += bs_put_varints(
                source + done * width, count - done, width, zigzag, out, &written
            )
        stop = min(done + 16, count)
        while done < stop:
            load_integer(source + done * width, element, &number)
            if zigzag:
                number.bits = (number.bits << 1) ^ -(number.bits >> 63)
            written += put_varint(out + written, number.bits)
            done += 1
    return written
