# Deflate without matches, and telling where matches would pay.

cdef extern from "deflate.h" nogil:
    enum:
        BS_DEFLATE_BLOCK
    size_t bs_deflated_bound(size_t size)
    bint bs_has_repeats(const uint8_t* block, size_t size)
    size_t bs_deflate_literals(const uint8_t*, size_t size, uint8_t* out, bint fast_shifts)

DEFLATE_BLOCK = BS_DEFLATE_BLOCK


def find_repeats(source):
    """A byte for each whole `DEFLATE_BLOCK` of `source`: 1 if matches would shrink it, or 0."""
    cdef Borrowed given = borrow(source)
    cdef size_t count = given.size // BS_DEFLATE_BLOCK, index
    cdef bytes found = PyBytes_FromStringAndSize(NULL, count)
    cdef char* out = PyBytes_AsString(found)
    with nogil:
        for index in range(count):
            out[index] = bs_has_repeats(given.data + index * BS_DEFLATE_BLOCK, BS_DEFLATE_BLOCK)
    return found


def deflate_literals(source, bint scalar=False):
    """Huffman blocks with no matches. They end on a byte, and more blocks must follow."""
    cdef Borrowed given = borrow(source)
    cdef Borrowed room = borrow(allocate(bs_deflated_bound(given.size)), True)
    cdef bint fast_shifts = HAS_FAST_SHIFTS and not scalar
    cdef size_t size
    with nogil:
        size = bs_deflate_literals(given.data, given.size, room.data, fast_shifts)
    return PyBytes_FromStringAndSize(<char*>room.data, size)
