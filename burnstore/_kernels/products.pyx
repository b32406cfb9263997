# Adding the product of two thin matrices to a third, in one pass.

cdef extern from "products.h" nogil:
    ctypedef struct bs_product:
        const uint8_t* values
        const uint8_t* left
        const uint8_t* right
        uint8_t* out
        size_t rows
        size_t rank
        size_t columns
        double scale
    void bs_add_product(bs_product, bint wide, bint vector)


def add_product(values, left, right, out, size_t rank, double scale, dtype, bint scalar=False):
    """Fills `out` with `values + scale * left @ right`. All four are f32, or all are f64."""
    cdef Element element = element_of(dtype)
    cdef Borrowed base = borrow(values), first = borrow(left), second = borrow(right)
    cdef Borrowed result = borrow(out, True)
    cdef size_t width = WIDTH[<int>element], rows, columns
    cdef bint vector = HAS_VECTOR and not scalar
    if element != F32 and element != F64:
        raise ValueError(f"cannot multiply matrices of {dtype}")
    if not 0 < rank <= second.size or first.size % (rank * width) or second.size % (rank * width):
        raise ValueError("the factors do not have this rank")
    rows, columns = first.size // (rank * width), second.size // (rank * width)
    if not base.size == result.size == <object>rows * columns * width:
        raise ValueError("the values do not have the shape of the product")
    cdef bs_product product = bs_product(
        base.data, first.data, second.data, result.data, rows, rank, columns, scale
    )
    with nogil:
        bs_add_product(product, element == F64, vector)
