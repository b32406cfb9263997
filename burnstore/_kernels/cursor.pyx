# A window that slides over a source, so that a file is indexed without reading its tensors.

cdef enum:
    WINDOW = 256 * 1024
    FIRST_READ = 1024


cdef class Cursor:
    """Reads forward from `offset`, through `read_into(offset, buffer)`, up to `size`.

    Every access goes through `fill`, the one bounds check. A short input raises `ScanError`.
    """

    cdef object read_into
    cdef object window
    cdef uint8_t* data
    cdef size_t capacity, held, read_ahead
    cdef uint64_t window_start
    cdef public uint64_t offset
    cdef readonly uint64_t size

    def __init__(self, read_into, uint64_t size, uint64_t offset=0):
        self.read_into, self.size, self.offset = read_into, size, offset
        self.capacity = min(size, <uint64_t>WINDOW)
        self.window = allocate(self.capacity)
        self.data = borrow(self.window, True).data
        self.held = 0

    @cython.final
    cdef inline uint64_t left(self) noexcept:
        return self.size - self.offset if self.offset < self.size else 0

    @cython.final
    cdef inline const uint8_t* here(self) noexcept:
        """Valid for as many bytes as the last `fill` returned."""
        return self.data + (self.offset - self.window_start)

    @cython.final
    cdef inline Py_ssize_t fill(self, size_t wanted) except -1:
        """Returns how many bytes lie at `here`: `wanted` or more, short of the end or a window."""
        cdef uint64_t into = self.offset - self.window_start
        if into <= self.held and wanted <= self.held - into:
            return self.held - into
        return self.slide(wanted)

    @cython.final
    cdef Py_ssize_t slide(self, size_t wanted) except -1:
        cdef uint64_t into = self.offset - self.window_start
        cdef size_t count
        if into <= self.held and self.held - into == self.left():
            return self.held - into
        # Read little after a long jump, and more and more while the reading is continuous.
        if into <= self.held + 4096:
            self.read_ahead = min(self.read_ahead * 4 + FIRST_READ, <size_t>WINDOW)
        else:
            self.read_ahead = FIRST_READ
        count = min(<uint64_t>min(max(wanted, self.read_ahead), self.capacity), self.left())
        self.window_start, self.held = self.offset, 0
        if count:
            self.read_into(self.offset, self.window[:count])
        self.held = count
        return count

    cdef object fail(self, str cause, str limit=None):
        return ScanError(self.offset, cause, limit)

    @cython.final
    cdef int require(self, uint64_t count) except -1:
        if count > self.left():
            needs = f"it has {self.left():,} of the {count:,} bytes that must follow"
            raise CutShort(self.offset, f"the file is cut short: {needs}", None)
        return 0

    @cython.final
    cdef inline const uint8_t* advance(self, size_t count) except NULL:
        """Steps over `count` bytes, at most a window, and returns where they lie."""
        if <size_t>self.fill(count) < count:
            self.require(count)
            raise self.fail("a field is too long")
        self.offset += count
        return self.here() - count

    @cython.final
    cdef str decode(self, const uint8_t* at, size_t length):
        try:
            return PyUnicode_DecodeUTF8(<const char*>at, length, NULL)
        except UnicodeDecodeError:
            raise self.fail("a string is not UTF-8") from None

    cpdef bytes take(self, uint64_t count):
        cdef bytearray long_field
        if count <= self.capacity:
            return PyBytes_FromStringAndSize(<const char*>self.advance(count), count)
        self.require(count)
        long_field = bytearray(count)
        self.read_into(self.offset, memoryview(long_field))
        self.offset += count
        return bytes(long_field)

    cpdef str text(self, uint64_t length):
        cdef bytes long_field
        if length <= self.capacity:
            return self.decode(self.advance(length), length)
        long_field = self.take(length)
        return self.decode(long_field, length)

    cpdef skip(self, uint64_t count):
        self.require(count)
        self.offset += count

    cpdef int byte(self) except -1:
        return self.advance(1)[0]

    cpdef uint64_t varint(self) except? 255:
        cdef uint64_t value = 0
        cdef size_t held = self.fill(9)
        cdef int length = parse_varint(self.here(), held, &value)
        if length == NOT_A_NUMBER:
            raise self.fail(f"0x{self.here()[0]:02x} does not start a number")
        if length == CUT_SHORT:
            self.require(held + 1)
        self.offset += length
        return value

    def skip_varints(self, uint64_t count, dtype):
        """Steps over `count` varints, checking that each is a value of `dtype`."""
        cdef Element element = element_of(dtype)
        cdef uint8_t[16384] discarded
        cdef size_t held, room = sizeof(discarded) // WIDTH[<int>element]
        cdef Progress run
        spelling_of("varint", element)
        self.require(count)
        while count:
            held = self.fill(9)
            with nogil:
                run = decode_varints(
                    self.data + (self.offset - self.window_start), held, discarded,
                    min(count, <uint64_t>room), element, HAS_VECTOR,
                )
            self.offset += run.consumed
            count -= run.produced
            if run.invalid:
                raise self.fail(f"an element is not a valid {dtype}")
            if run.produced == 0:
                self.require(held + 1)
