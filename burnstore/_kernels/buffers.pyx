# Memory: borrowing a caller's buffer, and allocating an aligned one.

cdef extern from "cpu.h" nogil:
    const char* bs_vector_path()
    uint16_t bs_load_u16(const uint8_t* at)
    uint32_t bs_load_u32(const uint8_t* at)
    uint64_t bs_load_u64(const uint8_t* at)
    float bs_load_f32(const uint8_t* at)
    double bs_load_f64(const uint8_t* at)
    void bs_store_u16(uint8_t* at, uint16_t value)
    void bs_store_u32(uint8_t* at, uint32_t value)
    void bs_store_u64(uint8_t* at, uint64_t value)
    void bs_store_f32(uint8_t* at, float value)
    void bs_store_f64(uint8_t* at, double value)

cdef extern from "system.h" nogil:
    void* bs_allocate(size_t size)
    void bs_free(void* memory)

cdef bint HAS_VECTOR = bs_vector_path() != NULL
VECTOR_PATH = bs_vector_path().decode() if HAS_VECTOR else None


@cython.final
@cython.internal
@cython.freelist(8)
cdef class Borrowed:
    """A contiguous buffer of any element type, held for as long as this object lives."""

    cdef Py_buffer view
    cdef uint8_t* data
    cdef size_t size

    def __dealloc__(self):
        PyBuffer_Release(&self.view)


cdef Borrowed borrow(object owner, bint writable=False):
    cdef Borrowed borrowed = Borrowed.__new__(Borrowed)
    PyObject_GetBuffer(owner, &borrowed.view, PyBUF_WRITABLE if writable else PyBUF_SIMPLE)
    borrowed.data = <uint8_t*>borrowed.view.buf
    borrowed.size = borrowed.view.len
    return borrowed


@cython.final
@cython.internal
cdef class Block:
    cdef uint8_t* data
    cdef Py_ssize_t size

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, self.data, self.size, 0, flags)

    def __dealloc__(self):
        bs_free(self.data)


def allocate(Py_ssize_t size):
    """Uninitialised bytes on a 64-byte boundary; `read` is up to 3 times slower just off one."""
    if size < 0:
        raise ValueError("negative size")
    cdef Block block = Block.__new__(Block)
    block.data = <uint8_t*>bs_allocate(size)
    if block.data == NULL:
        raise MemoryError()
    block.size = size
    return memoryview(block)
