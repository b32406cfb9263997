# Moving and checking small tensors, many to a system call and with no Python in between.
# Each method does only the plain case, and leaves the rest, errors included, to its caller.

cdef enum:
    LEFT = -2  # in place of a count of bytes, for a piece that is not plain


def weigh(list pieces not None, tuple left_out not None=()):
    """How many bytes the pieces of a file are made from, but for those of the classes left out."""
    cdef uint64_t total = 0, size
    for piece in pieces:
        for kind in left_out:
            if type(piece) is kind:
                break
        else:
            size = len(piece) if isinstance(piece, (bytes, bytearray)) else piece.nbytes
            total += min(size, UINT64_MAX - total)
    return total


cdef class SmallReader:
    """Reads payloads of up to `largest` bytes that lie in a source or in memory as they are."""

    cdef object span_class, memory_class, source
    cdef uint64_t largest
    cdef Cursor cursor
    cdef Borrowed held
    cdef const uint8_t* data
    cdef size_t size

    def __init__(self, span_class, memory_class, uint64_t largest):
        self.span_class, self.memory_class = span_class, memory_class
        self.largest = min(largest, <uint64_t>WINDOW)

    @cython.final
    cdef bint fetch(self, piece) except -1:
        """Points `data` and `size` at the piece's bytes until the next call, if it is plain."""
        if type(piece) is bytes or type(piece) is self.memory_class:
            self.held = borrow(piece if type(piece) is bytes else piece.owner)
            self.data, self.size = self.held.data, self.held.size
            return self.size <= self.largest
        if type(piece) is not self.span_class or <uint64_t>piece.nbytes > self.largest:
            return False
        self.size = piece.nbytes
        if self.size:
            if piece.source is not self.source:
                self.cursor = Cursor(piece.source.read_into, piece.source.size)
                self.source = piece.source
            self.cursor.offset = piece.offset
            self.data = self.cursor.advance(self.size)
        return True

    def shows_sound(self, payload, dtype):
        """Whether it has read the payload, and found none of the faults of `faulty_types`."""
        cdef uint64_t[13] faults
        if not (dtype.itemsize and self.fetch(payload)):
            return False
        find_faults(self.data, self.size, faults)
        return not faults[<int>element_of(dtype)]

    def shows_same(self, payload, SmallReader other not None, other_payload):
        """Whether it has read one payload, and `other` the other, and their bytes are equal."""
        if other is self or not (self.fetch(payload) and other.fetch(other_payload)):
            return False
        return self.size == other.size and not (
            self.size and memcmp(self.data, other.data, self.size)
        )


cdef bint is_faint(const uint8_t* data, size_t count, Element element, double plain) noexcept:
    """Whether some of the floats are not zero, and yet none reaches the size `plain`."""
    cdef Cast widening = Cast(element, F64, False, HAS_VECTOR, bs_losses(0, 0))
    cdef double[8] values
    cdef size_t done = 0, step, index
    cdef bint has_values = False
    while done < count:
        step = min(count - done, <size_t>8)
        run_cast(&widening, data + done * WIDTH[<int>element], <uint8_t*>values, step)
        for index in range(step):
            if abs(values[index]) >= plain:
                return False
            has_values |= values[index] != 0
        done += step
    return has_values


@cython.final
cdef class Gatherer(SmallReader):
    """Puts a run of a file's small pieces into one buffer, casting and transposing on the way.

    It leaves a cast that overflows, and one of floats that are all below `plain_size`.
    """

    cdef object cast_class, transposed_class
    cdef double plain_size
    cdef object source_type, target_type
    cdef Cast plan  # between those two types

    def __init__(
        self, span_class, memory_class, largest, cast_class, transposed_class, double plain_size
    ):
        SmallReader.__init__(self, span_class, memory_class, largest)
        self.cast_class, self.transposed_class = cast_class, transposed_class
        self.plain_size = plain_size

    def gather(self, list pieces not None, Py_ssize_t index, out):
        """Returns the index of the first piece that it left, and how many bytes it put in `out`."""
        cdef Borrowed room = borrow(out, True)
        cdef size_t done = 0
        cdef Py_ssize_t count
        while 0 <= index < len(pieces):
            count = self.fill(pieces[index], room.data + done, room.size - done)
            if count == LEFT:
                break
            done += count
            index += 1
        return index, done

    def read_arrays(self, snapshots, empty, dict dtypes not None):
        """Reads each plain one of (name, snapshot) pairs into an array that `empty` makes.

        Returns name to array, with None for every other snapshot, and a list of those others.
        """
        cdef dict arrays = {}
        cdef list others = []
        cdef Borrowed out
        stored_type = dtype = None
        for name, tensor in snapshots:
            if tensor.dtype is not stored_type:
                stored_type = tensor.dtype
                dtype = dtypes.get(stored_type)
            data = tensor.data
            if dtype is not None and <uint64_t>data.nbytes <= self.largest:
                array = empty(tensor.shape, dtype)
                out = borrow(array, True)
                if self.fill(data, out.data, out.size) == <Py_ssize_t>out.size:
                    arrays[name] = array
                    continue
            arrays[name] = None
            others.append(tensor)
        return arrays, others

    cdef Py_ssize_t fill(self, piece, uint8_t* out, size_t room) except -1:
        if type(piece) is self.cast_class or type(piece) is self.transposed_class:
            return self.convert(piece, out, room)
        return self.copy(piece, out, room)

    cdef Py_ssize_t copy(self, piece, uint8_t* out, size_t room) except -1:
        if not self.fetch(piece) or self.size > room:
            return LEFT
        if self.size:
            memcpy(out, self.data, self.size)
        return self.size

    cdef Py_ssize_t convert(self, piece, uint8_t* out, size_t room) except -1:
        if not self.fetch(piece.inner):
            return LEFT
        if piece.source_type is not self.source_type or piece.target_type is not self.target_type:
            self.plan = plan_cast(piece.source_type, piece.target_type, False, False)
            self.source_type, self.target_type = piece.source_type, piece.target_type
        cdef Cast plan = self.plan
        cdef size_t width = WIDTH[<int>plan.source], new_width = WIDTH[<int>plan.target]
        cdef size_t count = self.size // width, rows, stride
        if not count or self.size % width or count * new_width > room:
            return LEFT
        if plan.source != plan.target and is_float(plan.source):
            if is_faint(self.data, count, plan.source, self.plain_size):
                return LEFT
        if type(piece) is self.cast_class:
            run_cast(&plan, self.data, out, count)
        else:
            rows = piece.rows
            if not rows or count % rows:
                return LEFT
            stride = self.size // rows
            run_transpose(&plan, self.data, stride, out, rows * new_width, rows, count // rows)
        return LEFT if plan.losses.overflow else <Py_ssize_t>(count * new_width)
