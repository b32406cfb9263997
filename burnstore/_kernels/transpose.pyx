# A blocked transpose, fused with the cast: each tile is cast while it is still in cache.

cdef extern from "tile.h" nogil:
    enum:
        BS_TILE
        BS_TILE_LINES
        BS_PITCH
    void bs_tile(const uint8_t*, size_t stride, uint8_t*, size_t, size_t, size_t width, bint)
    bint bs_stream_line(const uint8_t* line, uint8_t* out, size_t size)
    void bs_finish_streaming()


cdef void run_transpose(
    Cast* plan,
    const uint8_t* source,
    size_t stride,
    uint8_t* out,
    size_t out_stride,
    size_t rows,
    size_t columns,
) noexcept nogil:
    """The strides are the bytes from one row to the next, in the source and in its transpose."""
    cdef size_t width = WIDTH[<int>plan.source], out_width = WIDTH[<int>plan.target]
    cdef uint8_t[BS_PITCH * BS_TILE_LINES * 8] tile
    cdef uint8_t* made
    cdef uint8_t* place
    cdef bint is_huge = rows * columns * width >= 16 << 20
    cdef bint streams = is_huge and plan.vector and plan.source == plan.target
    cdef size_t column = 0, row, tile_rows, tile_columns, line
    # Halves fill the whole tile, since a visit to a row for one cache line is mostly waiting.
    cdef size_t most_columns = BS_TILE_LINES * (4 if width == 2 else 1)
    while column < columns:
        tile_columns = min(columns - column, most_columns)
        row = 0
        while row < rows:
            tile_rows = min(rows - row, <size_t>BS_TILE)
            bs_tile(
                source + row * stride + column * width,
                stride, tile, tile_rows, tile_columns, width, plan.vector,
            )
            for line in range(tile_columns):
                made = &tile[line * BS_PITCH * width]
                place = out + (column + line) * out_stride + row * out_width
                if not (streams and bs_stream_line(made, place, tile_rows * width)):
                    run_cast(plan, made, place, tile_rows)
            row += tile_rows
        column += tile_columns
    if streams:
        bs_finish_streaming()


def transpose(
    source,
    out,
    size_t rows,
    size_t first_column,
    source_type,
    target_type,
    bint clamp=False,
    bint scalar=False,
):
    """Fills `out` with whole rows of the transpose of `source`, a matrix of `rows` rows.

    The first one is column `first_column` of the source. Returns the counts that `cast` does.
    """
    cdef Cast plan = plan_cast(source_type, target_type, clamp, scalar)
    cdef Borrowed given = borrow(source), result = borrow(out, True)
    cdef size_t width = WIDTH[<int>plan.source], out_width = WIDTH[<int>plan.target]
    cdef size_t stride, columns
    if result.size == 0:
        return 0, 0
    if not 0 < rows <= given.size or given.size % (rows * width):
        raise ValueError("the source is not a whole number of rows")
    stride = given.size // rows
    columns = result.size // (rows * out_width)
    if (
        result.size % (rows * out_width)
        or first_column > stride // width
        or columns > stride // width - first_column
    ):
        raise ValueError("the output is not a range of the source's columns")
    with nogil:
        run_transpose(
            &plan, given.data + first_column * width, stride,
            result.data, rows * out_width, rows, columns,
        )
    return plan.losses.overflow, plan.losses.underflow


cdef enum:
    MOST_AXES = 64
    ROWS_AT_ONCE = 128

ctypedef struct ViewAxis:
    size_t size
    size_t stride
    size_t out_stride


cdef void copy_planes(
    Cast* plan, const uint8_t* source, uint8_t* out, ViewAxis* axes, size_t count, ViewAxis across
) noexcept nogil:
    """Walks all but the last axis. That one is copied, or else transposed with `across`."""
    cdef size_t index, whole
    cdef ViewAxis* last = &axes[count - 1]
    if count > 1 and across.size > 1 and last.size > ROWS_AT_ONCE:
        # The other axes run within a few rows first, while those rows are still in cache.
        whole, index = last.size, 0
        while index < whole:
            last.size = min(whole - index, <size_t>ROWS_AT_ONCE)
            copy_planes(
                plan, source + index * last.stride, out + index * last.out_stride,
                axes, count, across,
            )
            index += ROWS_AT_ONCE
        last.size = whole
    elif count > 1:
        for index in range(axes.size):
            copy_planes(
                plan, source + index * axes.stride, out + index * axes.out_stride,
                axes + 1, count - 1, across,
            )
    elif across.size == 1 and axes.stride == axes.out_stride:
        memcpy(out, source, axes.size * axes.stride)
    else:
        run_transpose(plan, source, axes.stride, out, across.out_stride, axes.size, across.size)


def copy_strided(source, out, list axes not None, size_t width, bint scalar=False):
    """Fills `out` with a view of `source`, whose `axes` each have a size and a stride in elements.

    Where the last axis is strided and another is not, those two are transposed in tiles.
    """
    cdef Cast plan = plan_cast(f"u{8 * width}", f"u{8 * width}", False, scalar)
    cdef Borrowed given = borrow(source), result = borrow(out, True)
    cdef ViewAxis[MOST_AXES] walked
    cdef ViewAxis across = ViewAxis(1, width, 0), axis
    cdef size_t count = 0, left = result.size
    elements, reach = 1, 1
    for size, stride in axes:
        elements, reach = elements * size, reach + (size - 1) * stride
    if not 0 < len(axes) <= MOST_AXES or elements * width != result.size:
        raise ValueError("the output does not have the size of the view")
    if not elements:
        return
    if reach * width > given.size:
        raise ValueError("the view reaches beyond the source")
    for place, (size, stride) in enumerate(axes, 1):
        left //= <size_t>size
        axis = ViewAxis(size, stride * width, left)
        if stride == 1 and across.size == 1 and place < len(axes):
            across = axis
        else:
            walked[count] = axis
            count += 1
    with nogil:
        copy_planes(&plan, given.data, result.data, walked, count, across)
