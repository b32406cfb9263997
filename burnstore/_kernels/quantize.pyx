# Quantizing f32 values, in blocks that each get their best scale, or under one given scale.

cdef extern from "quantize.h" nogil:
    enum:
        BS_LONGEST_BLOCK
        BS_PEAK_TOO_LARGE
    ctypedef struct bs_grid:
        int bits
    ctypedef struct bs_energies:
        double error
        double signal
    bs_grid bs_grid_of(int bits, bint full)
    uint32_t bs_turned_peak(const uint8_t* values, size_t count)
    float bs_peak_from(uint32_t turned)
    bint bs_quantize(
        const bs_grid*, const uint8_t*, size_t, size_t block, uint8_t*, uint8_t*, bs_energies*, bint
    )
    void bs_quantize_with(
        const bs_grid*, const uint8_t*, size_t, float scale, uint8_t*, bs_energies*, bint
    )


cdef size_t count_to_code(Borrowed values, Borrowed codes, int bits) except? 0:
    if bits not in (4, 8):
        raise ValueError("a code has 8 or 4 bits")
    if values.size % 8 or codes.size != values.size // (32 // bits):
        raise ValueError("the buffers do not hold one even number of elements")
    return values.size // 4


def quantize_blocks(values, codes, scales, int bits, size_t block, bint full, bint scalar=False):
    """Fills `codes` with signed fields and `scales` with an f32 for each block of `values`.

    `full` allows the lowest code and negative scales. Returns the sums of the squares of the errors
    and of the values. Raises OverflowError for a NaN or a size of 2^126 or more.
    """
    cdef Borrowed given = borrow(values), out = borrow(codes, True), factors = borrow(scales, True)
    cdef size_t count = count_to_code(given, out, bits)
    cdef bs_grid grid = bs_grid_of(bits, full)
    cdef bs_energies sums = bs_energies(0, 0)
    cdef bint vector = HAS_VECTOR and not scalar, coded
    if block % 2 or not 0 < block <= BS_LONGEST_BLOCK:
        raise ValueError("a block has an even number of values, up to 256")
    if count % block or factors.size != count // block * 4:
        raise ValueError("the values are not one block for each scale")
    with nogil:
        coded = bs_quantize(
            &grid, given.data, count // block, block, out.data, factors.data, &sums, vector
        )
    if not coded:
        raise OverflowError("a value is too large to quantize")
    return sums.error, sums.signal


def find_peak(values):
    """The largest size among f32 values, or 0 if it is too small to have a scale.

    Raises OverflowError as `quantize_blocks` does.
    """
    cdef Borrowed given = borrow(values)
    cdef uint32_t turned
    with nogil:
        turned = bs_turned_peak(given.data, given.size // 4)
    if turned >> 1 >= <uint32_t>BS_PEAK_TOO_LARGE:
        raise OverflowError("a value is too large to quantize")
    return abs(bs_peak_from(turned))


def quantize_with(values, codes, int bits, float scale, bint scalar=False):
    """As `quantize_blocks` with `full`, under one scale, for values that `find_peak` accepts."""
    cdef Borrowed given = borrow(values), out = borrow(codes, True)
    cdef size_t count = count_to_code(given, out, bits)
    cdef bs_grid grid = bs_grid_of(bits, True)
    cdef bs_energies sums = bs_energies(0, 0)
    cdef bint vector = HAS_VECTOR and not scalar
    with nogil:
        bs_quantize_with(&grid, given.data, count, scale, out.data, &sums, vector)
    return sums.error, sums.signal
