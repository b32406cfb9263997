# One way in and out for arrays that are spelled number by number: "msgpack", "json" or "varint".

cdef enum Spelling:
    MSGPACK, JSON, VARINT

cdef dict SPELLINGS = {"msgpack": MSGPACK, "json": JSON, "varint": VARINT}
cdef size_t[13] JSON_WIDTH = [25, 20, 5, 5, 20, 11, 6, 4, 20, 10, 5, 3, 5]


class ScanError(Exception):
    """Bad input. Its arguments are the byte offset, the cause, and the limit passed, if one was."""


class CutShort(ScanError):
    """The input ends before a value does."""


cdef Spelling spelling_of(object name, Element element) except *:
    cdef Spelling spelling = <Spelling><int>SPELLINGS[name]
    if spelling == VARINT and (element <= F32 or WIDTH[<int>element] == 1):
        raise ValueError("bincode stores this type as it lies in memory")
    return spelling


cdef size_t room_for(Spelling spelling, Element element, size_t count, size_t gap) noexcept:
    cdef size_t each = JSON_WIDTH[<int>element] + gap if spelling == JSON else (
        WIDTH[<int>element] + 1
    )
    return count * each + 64


def decode_numbers(spelling, dtype, source, out, bint scalar=False):
    """Decodes until `out` is full or `source` has no further whole number.

    Returns the bytes consumed and the bytes produced.
    """
    cdef Element element = element_of(dtype)
    cdef Spelling kind = spelling_of(spelling, element)
    cdef Borrowed text = borrow(source), result = borrow(out, True)
    cdef size_t count = result.size // WIDTH[<int>element]
    cdef bint vector = HAS_VECTOR and not scalar
    cdef Progress run
    with nogil:
        if kind == MSGPACK:
            run = decode_msgpack_numbers(text.data, text.size, result.data, count, element, vector)
        elif kind == JSON:
            run = decode_json_numbers(text.data, text.size, result.data, count, element, vector)
        else:
            run = decode_varints(text.data, text.size, result.data, count, element, vector)
    if run.invalid:
        raise ScanError(run.consumed, f"an element is not a valid {dtype}", None)
    return run.consumed, run.produced * WIDTH[<int>element]


def encoded_bound(spelling, dtype, size_t nbytes, size_t gap=0):
    """The room that `encode_numbers` needs for `nbytes` of elements and a separator of `gap`."""
    cdef Element element = element_of(dtype)
    return room_for(spelling_of(spelling, element), element, nbytes // WIDTH[<int>element], gap)


def encode_numbers(
    spelling, dtype, source, out, bytes separator=b"", bint plus_exponent=False, bint scalar=False
):
    """Spells every element of `source`, in JSON with `separator` before each.

    Returns the bytes written, then how many infinities and NaNs JSON had to spell as null.
    """
    cdef Element element = element_of(dtype)
    cdef Spelling kind = spelling_of(spelling, element)
    cdef Borrowed given = borrow(source), result = borrow(out, True), gap = borrow(separator)
    cdef size_t count = given.size // WIDTH[<int>element], written
    cdef bint vector = HAS_VECTOR and not scalar
    cdef bs_losses nulls = bs_losses(0, 0)
    if given.size % WIDTH[<int>element] or result.size < room_for(kind, element, count, gap.size):
        raise ValueError("the source ends inside an element, or the output is too small")
    with nogil:
        if kind == MSGPACK:
            written = encode_msgpack_numbers(given.data, count, element, result.data, vector)
        elif kind == JSON:
            written = encode_json_numbers(
                given.data, count, element, result.data, gap.data, gap.size, plus_exponent, &nulls
            )
        else:
            written = encode_varints(given.data, count, element, result.data, vector)
    return written, nulls.overflow, nulls.underflow


def pack_integer(spelling, value):
    """One integer in MessagePack, or one that is not negative as a varint."""
    cdef uint8_t[16] out
    cdef Number number = Number(INTEGER, 0, 0)
    cdef size_t written
    if SPELLINGS[spelling] == VARINT:
        written = put_varint(out, value)
    else:
        if value < 0:
            set_signed(&number, value)
        else:
            number.bits = value
        written = put_msgpack_integer(out, &number)
    return PyBytes_FromStringAndSize(<char*>out, written)
