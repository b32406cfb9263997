# A blocked transpose, fused with the cast: each tile is cast while it is still in cache.

cdef extern from "tile.h" nogil:
    enum:
        BS_TILE
        BS_TILE_LINES
        BS_PITCH
    void bs_tile(const uint8_t*, size_t stride, uint8_t*, size_t, size_t, size_t width, bint)
    bint bs_stream_line(const uint8_t* line, uint8_t* out, size_t size)
    void bs_finish_streaming()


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
    cdef uint8_t[BS_PITCH * BS_TILE_LINES * 8] tile
    cdef uint8_t* made
    cdef uint8_t* place
    cdef bint streams = plan.vector and plan.source == plan.target and result.size >= 16 << 20
    cdef size_t stride, columns, column = 0, row, tile_rows, tile_columns, line
    # Halves fill the whole tile, since a visit to a row for one cache line is mostly waiting.
    cdef size_t most_columns = BS_TILE_LINES * (4 if width == 2 else 1)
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
        while column < columns:
            tile_columns = min(columns - column, most_columns)
            row = 0
            while row < rows:
                tile_rows = min(rows - row, <size_t>BS_TILE)
                bs_tile(
                    given.data + row * stride + (first_column + column) * width,
                    stride, tile, tile_rows, tile_columns, width, plan.vector,
                )
                for line in range(tile_columns):
                    made = &tile[line * BS_PITCH * width]
                    place = result.data + ((column + line) * rows + row) * out_width
                    if not (streams and bs_stream_line(made, place, tile_rows * width)):
                        run_cast(&plan, made, place, tile_rows)
                row += tile_rows
            column += tile_columns
        bs_finish_streaming()
    return plan.losses.overflow, plan.losses.underflow
