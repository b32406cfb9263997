# Dequantizing a range of a tensor whose scales belong to tiles of any shape.

cdef extern from "dequantize.h" nogil:
    void bs_unpack_fields(const uint8_t* packed, int8_t* out, size_t count, int bits)
    void bs_dequantize_row(
        const int8_t*, uint8_t*, size_t, int, const uint8_t*, uint64_t width, uint64_t into, bint
    )

cdef enum:
    MOST_TILED_AXES = 64
    UNPACKED_AT_ONCE = 4096

# One axis of a tensor, and a place along it.
ctypedef struct Axis:
    uint64_t length
    uint64_t tile
    uint64_t scale_stride  # between neighbouring tiles
    uint64_t index
    uint64_t into_tile

ctypedef struct Tiling:
    Axis[MOST_TILED_AXES] axes  # the innermost first
    size_t rank
    uint64_t row_scale  # the number of the scale at the start of the current row


cdef void plan_tiling(Tiling* tiling, shape, tile, start, count) except *:
    """Adds the axes, placed at element `start`. The products are Python's, which cannot wrap."""
    if not 0 < len(shape) == len(tile) <= MOST_TILED_AXES or min(tile) < 1 or min(shape) < 1:
        raise ValueError("the tile does not fit the shape")
    elements, stride, rest = <object>1, <object>1, start
    for length, step in zip(reversed(shape), reversed(tile)):
        rest, index = divmod(rest, length)
        tiling.axes[tiling.rank] = Axis(length, step, stride, index, index % step)
        if tiling.rank:
            tiling.row_scale += index // step * stride
        tiling.rank += 1
        elements *= length
        stride *= (length + step - 1) // step
    if elements > INT64_MAX or not 0 <= start <= elements - count:
        raise ValueError("the output is not a range of the tensor")


cdef inline void next_row(Tiling* tiling) noexcept nogil:
    cdef Axis* axis
    cdef size_t outer
    tiling.axes[0].index = 0
    for outer in range(1, tiling.rank):
        axis = &tiling.axes[outer]
        if axis.index + 1 < axis.length:
            axis.index += 1
            axis.into_tile += 1
            if axis.into_tile == axis.tile:
                axis.into_tile = 0
                tiling.row_scale += axis.scale_stride
            return
        tiling.row_scale -= axis.index // axis.tile * axis.scale_stride
        axis.index = axis.into_tile = 0


cdef bint dequantize_rows(
    Tiling* tiling,
    const int8_t* values,
    uint8_t* out,
    size_t count,
    int zero_point,
    Borrowed scales,
    uint64_t first_scale,
    bint vector,
) noexcept nogil:
    """Returns whether `scales` had all that were needed."""
    cdef Axis* row = &tiling.axes[0]
    cdef uint64_t first, last
    cdef size_t done = 0, run
    while done < count:
        run = <size_t>min(<uint64_t>(count - done), row.length - row.index)
        first = tiling.row_scale + row.index // row.tile
        last = tiling.row_scale + (row.index + run - 1) // row.tile
        if first < first_scale or last - first_scale >= scales.size // 4:
            return False
        bs_dequantize_row(
            values + done, out + 4 * done, run, zero_point,
            scales.data + 4 * (first - first_scale), row.tile, row.index % row.tile, vector,
        )
        done += run
        row.index += run
        if row.index == row.length:
            next_row(tiling)
    return True


def dequantize(
    values,
    scales,
    out,
    int bits,
    shape,
    tile,
    start=0,
    uint64_t first_scale=0,
    int8_t zero_point=0,
    bint scalar=False,
):
    """Fills `out` with (value - zero_point) * scale as f32, for a tensor's elements from `start`.

    `values` holds just those elements, as signed fields of 8, 4 or 2 bits. `scales` holds f32, one
    for each tile in row-major order, from number `first_scale` on. Tiles may overhang the shape.
    """
    cdef Borrowed given = borrow(values), factors = borrow(scales), result = borrow(out, True)
    cdef size_t count = result.size // 4, done = 0, step
    cdef int8_t[UNPACKED_AT_ONCE] unpacked
    cdef const int8_t* whole
    cdef bint vector = HAS_VECTOR and not scalar, covered = True
    cdef Tiling tiling
    tiling.rank = tiling.row_scale = 0
    if bits not in (2, 4, 8):
        raise ValueError("a value has 8, 4 or 2 bits")
    if result.size % 4 or given.size != (count * <uint64_t>bits + 7) // 8:
        raise ValueError("the buffers hold different numbers of elements")
    if count == 0:
        return
    plan_tiling(&tiling, shape, tile, start, count)
    with nogil:
        while done < count and covered:
            step = min(count - done, <size_t>UNPACKED_AT_ONCE)
            whole = <const int8_t*>given.data + done // (8 // bits)
            if bits != 8:
                bs_unpack_fields(<const uint8_t*>whole, unpacked, step, bits)
                whole = unpacked
            covered = dequantize_rows(
                &tiling, whole, result.data + 4 * done, step, zero_point, factors, first_scale,
                vector,
            )
            done += step
    if not covered:
        raise ValueError("the scales do not cover the elements")
