# Looking over floats in one pass: comparing any two types, and finding what is not finite.

cdef extern from "compare.h" nogil:
    ctypedef struct bs_comparison:
        double atol
        double rtol
        uint64_t mismatched
        double most_error
        double most_relative
        bint met_nan
        double sums[4]
    ctypedef struct bs_floats:
        const uint8_t* data
        bint wide
    void bs_compare(bs_comparison*, bs_floats a, bs_floats b, size_t count, bint vector)
    ctypedef struct bs_faults:
        uint64_t f64
        uint64_t f32
        uint64_t f16
        uint64_t bf16
        uint64_t boolean
    bs_faults bs_find_faults(const uint8_t* data, size_t size, bint vector)

cdef enum:
    COMPARED_AT_ONCE = 2048


cdef inline bs_floats at_least_f32(
    const uint8_t* data, Element element, size_t start, size_t count, uint8_t* room, bint vector
) noexcept nogil:
    data += start * WIDTH[<int>element]
    if element == F16 or element == BF16:
        bs_widen(data, room, count, element == BF16, vector)
        data = room
    return bs_floats(data, element == F64)


def compare_floats(
    a, b, a_type, b_type, double atol=0.0, double rtol=0.0, bint scalar=False, sums=None
):
    """How many pairs are beyond the tolerance, and the largest absolute and relative errors.

    A pair agrees if |a - b| <= atol + rtol * max(|a|, |b|), or if it is two NaNs or the same
    infinity. The errors are NaN if a NaN faces a number, and infinite if an infinity faces one.
    The four `sums` grow by (a - b)^2, a * b, a^2 and b^2 for each pair that is finite.
    """
    cdef Element one = element_of(a_type), other = element_of(b_type)
    cdef Borrowed first = borrow(a), second = borrow(b)
    cdef size_t count = first.size // WIDTH[<int>one], done = 0, step
    cdef bs_comparison result
    cdef uint8_t[4 * COMPARED_AT_ONCE] first_room, second_room
    cdef bint vector = HAS_VECTOR and not scalar
    if not (is_float(one) and is_float(other)):
        raise ValueError(f"cannot compare {a_type} with {b_type}")
    if first.size % WIDTH[<int>one] or second.size != count * WIDTH[<int>other]:
        raise ValueError("the buffers hold different numbers of elements")
    if not (isfinite(atol) and isfinite(rtol) and atol >= 0 and rtol >= 0):
        raise ValueError("a tolerance is negative or not finite")
    memset(&result, 0, sizeof(result))
    result.atol, result.rtol = atol, rtol
    with nogil:
        while done < count:
            step = min(count - done, <size_t>COMPARED_AT_ONCE)
            bs_compare(
                &result,
                at_least_f32(first.data, one, done, step, first_room, vector),
                at_least_f32(second.data, other, done, step, second_room, vector),
                step,
                vector,
            )
            done += step
    if sums is not None:
        for step in range(4):
            sums[step] += result.sums[step]
    if result.met_nan:
        return result.mismatched, NAN, NAN
    return result.mismatched, result.most_error, result.most_relative


def faulty_types(data):
    """The float types as which these bytes hold a NaN or an infinity, and bool if one is over 1."""
    cdef Borrowed given = borrow(data)
    cdef uint64_t[13] faults
    with nogil:
        find_faults(given.data, given.size, faults)
    return {name for name, element in ELEMENTS.items() if faults[<int>element]}


cdef void find_faults(const uint8_t* data, size_t size, uint64_t* faults) noexcept nogil:
    """Sets a word for each element type, which is 0 unless the bytes are faulty as that type."""
    cdef bs_faults found = bs_find_faults(data, size, HAS_VECTOR)
    memset(faults, 0, 13 * sizeof(uint64_t))
    faults[<int>F64], faults[<int>F32] = found.f64, found.f32
    faults[<int>F16], faults[<int>BF16] = found.f16, found.bf16
    faults[<int>BOOL] = found.boolean
