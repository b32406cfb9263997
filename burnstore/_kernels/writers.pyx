# A file that is yet to be written, as literal bytes and unread payloads. These classes take the
# steps that every tensor needs. A format's module in Python says which bytes a tensor's type and
# shape take, and spells whatever is rare.

cdef class Pieces:
    """Builds the list of a file's pieces, joining neighbouring literals."""

    cdef list pieces
    cdef dict repeated
    cdef uint8_t* text
    cdef size_t length, capacity

    def __cinit__(self):
        self.pieces, self.repeated = [], {}

    def __dealloc__(self):
        free(self.text)

    @cython.final
    cdef uint8_t* room_for(self, size_t count) except NULL:
        """Where the literal goes on, with room for `count` more bytes."""
        cdef size_t capacity = 2 * (self.length + count) + 64
        cdef uint8_t* larger
        if count >= self.capacity - self.length:
            larger = <uint8_t*>realloc(self.text, capacity)
            if larger == NULL:
                raise MemoryError()
            self.text, self.capacity = larger, capacity
        return self.text + self.length

    @cython.final
    cdef int put(self, const char* text, size_t count) except -1:
        memcpy(self.room_for(count), text, count)
        self.length += count
        return 0

    @cython.final
    cdef inline int put_bytes(self, bytes text) except -1:
        return self.put(text, len(text))

    @cython.final
    cdef bytes take_literal(self):
        cdef bytes literal = PyBytes_FromStringAndSize(<char*>self.text, self.length)
        self.length = 0
        return literal

    def literal(self, bytes text not None):
        self.put_bytes(text)

    def add(self, piece):
        """Adds a payload, or bytes that differ for each tensor. The text round it is shared."""
        literal = self.take_literal()
        if len(self.repeated) > 1024:
            self.repeated.clear()
        self.pieces.append(self.repeated.setdefault(literal, literal))
        self.pieces.append(piece)

    def finish(self):
        return [*self.pieces, self.take_literal()]


cdef class TensorWriter(Pieces):
    """A subclass gives `frame(tensor)`: the bytes before its data, that data, and those after."""

    cdef InOrder snapshots
    cdef dict frames_by_type, frames
    cdef object dtype
    cdef bytes before, after

    def __init__(self, dict snapshots not None):
        self.snapshots, self.frames_by_type = InOrder(snapshots), {}

    @cython.final
    cdef object take_frame(self, tensor):
        """Sets `before` and `after`, and returns the data. Like tensors share one frame."""
        if tensor.dtype is not self.dtype:
            self.dtype = tensor.dtype
            self.frames = self.frames_by_type.setdefault(self.dtype, {})
        is_untagged = tensor.tag is None
        frame = self.frames.get(tensor.shape) if is_untagged else None
        if frame is not None:
            self.before, self.after = frame
            return tensor.data
        self.before, data, self.after = self.frame(tensor)
        if is_untagged and data is tensor.data:
            self.frames[tensor.shape] = self.before, self.after
        return data

    @cython.final
    cdef int put_framed(self, tensor) except -1:
        data = self.take_frame(tensor)
        self.put_bytes(self.before)
        self.pieces.append(self.take_literal())
        self.pieces.append(data)
        return self.put_bytes(self.after)


cdef inline str id_as_text(param_id):
    return <str>param_id if isinstance(param_id, str) else encode_id(param_id)


# The marker that holds a small count itself and how small, then those of 1-, 2- and 4-byte counts.
cdef uint8_t[5] STRING_MARKERS = [0xA0, 32, 0xD9, 0xDA, 0xDB]
cdef uint8_t[5] BINARY_MARKERS = [0, 0, 0xC4, 0xC5, 0xC6]
cdef uint8_t[5] ARRAY_MARKERS = [0x90, 16, 0, 0xDC, 0xDD]
cdef uint8_t[5] MAP_MARKERS = [0x80, 16, 0, 0xDE, 0xDF]


cdef class MsgpackWriter(TensorWriter):
    """Spells a tree as rmp-serde does. A subclass gives `spell_value(node)` for its numbers."""

    def spell(self, tree):
        self.put_node(tree)

    def spell_data(self, payload, uint32_t count, bint is_array):
        """Adds `count` bytes as they are, or an array of that many numbers."""
        if is_array:
            self.put_count(ARRAY_MARKERS, count)
        else:
            self.put_count(BINARY_MARKERS, count)
        self.add(payload)

    @cython.final
    cdef int put_count(self, const uint8_t* markers, uint32_t count) except -1:
        cdef uint8_t* out = self.room_for(16)
        if count < markers[1]:
            self.length += put_marked(out, <uint8_t>(markers[0] | count), 0, 0)
        elif markers[2] and count <= 0xFF:
            self.length += put_marked(out, markers[2], count, 1)
        elif count <= 0xFFFF:
            self.length += put_marked(out, markers[3], count, 2)
        else:
            self.length += put_marked(out, markers[4], count, 4)
        return 0

    @cython.final
    cdef int put_string(self, str text) except -1:
        cdef Py_ssize_t length
        cdef const char* encoded = PyUnicode_AsUTF8AndSize(text, &length)
        self.put_count(STRING_MARKERS, four_byte_count(length))
        return self.put(encoded, length)

    @cython.final
    cdef int put_slot(self, Slot slot) except -1:
        tensor = self.snapshots.find(slot.name)
        if slot.is_param:
            self.put_bytes(b"\x82\xa2id")
            self.put_string(id_as_text(tensor.stored_id))
            self.put_bytes(b"\xa5param")
        return self.put_framed(tensor)

    @cython.final
    cdef int put_node(self, node) except -1:
        if node is None:
            return self.put_bytes(b"\xc0")
        if isinstance(node, Slot):
            return self.put_slot(<Slot>node)
        if isinstance(node, str):
            return self.put_string(<str>node)
        enter_level()
        try:
            if isinstance(node, dict):
                self.put_count(MAP_MARKERS, four_byte_count(len(node)))
                for field, child in (<dict>node).items():
                    self.put_string(field)
                    self.put_node(child)
            elif isinstance(node, list):
                self.put_count(ARRAY_MARKERS, four_byte_count(len(node)))
                for child in <list>node:
                    self.put_node(child)
            else:
                self.spell_value(node)
        finally:
            leave_level()
        return 0


cdef inline uint32_t four_byte_count(Py_ssize_t count) except? 0:
    if <uint64_t>count > UINT32_MAX:
        raise OverflowError("MessagePack has no count of 2**32 or more")
    return <uint32_t>count


cdef class BincodeWriter(TensorWriter):
    """A subclass gives `check_id(text, place)`, for an id that is not of the usual form."""

    def tensor(self, str name, bint is_param):
        tensor = self.snapshots.find(name)
        if is_param:
            self.param_id(tensor.stored_id, name)
        self.put_framed(tensor)

    cpdef param_id(self, stored_id, str place):
        cdef Py_ssize_t length
        cdef str text = id_as_text(stored_id)
        if text is stored_id and decode_id(text) is None:
            self.check_id(text, place)
        cdef const char* encoded = PyUnicode_AsUTF8AndSize(text, &length)
        self.length += put_varint(self.room_for(16), length)
        self.put(encoded, length)


cdef class BurnpackWriter(TensorWriter):
    """Its frames are the CBOR of a descriptor: up to the extent, and from there up to the id."""

    def lay_out(self, list paddings not None):
        """Returns each tensor's entry in the header, and the pieces of the data.

        `paddings` has the zeros of each length below the alignment.
        """
        cdef list entries = []
        cdef uint64_t padding, size, start, end = 0, alignment = len(paddings)
        for name, tensor in self.snapshots.by_name.items():
            data = self.take_frame(tensor)
            padding = (alignment - end % alignment) % alignment
            size = data.nbytes
            if padding > UINT64_MAX - end or size > UINT64_MAX - end - padding:
                raise OverflowError("a burnpack has no offset of 2**64 or more")
            start = end + padding
            end = start + size
            self.pieces.append(paddings[padding])
            self.pieces.append(data)
            self.put_entry(name, start, end, id_as_number(tensor))
            entries.append(self.take_literal())
        return entries, self.pieces

    @cython.final
    cdef int put_entry(self, str name, uint64_t start, uint64_t end, param_id) except -1:
        cdef Py_ssize_t length
        cdef const char* encoded = PyUnicode_AsUTF8AndSize(name, &length)
        self.put_head(3, length)
        self.put(encoded, length)
        self.put_head(5, 3 + (param_id is not None))
        self.put_bytes(self.before)
        self.put_head(0, start)
        self.put_head(0, end)
        if param_id is not None:
            self.put_bytes(self.after)
            self.put_head(0, param_id)
        return 0

    @cython.final
    cdef int put_head(self, uint8_t major, uint64_t number) except -1:
        """The shortest spelling of a CBOR item's type and its number or length."""
        cdef uint8_t* out = self.room_for(16)
        cdef int rank = (number > 0xFF) + (number > 0xFFFF) + (number > <uint64_t>UINT32_MAX)
        if number < 24:
            self.length += put_marked(out, <uint8_t>(major << 5 | number), 0, 0)
        else:
            self.length += put_marked(out, <uint8_t>(major << 5 | 24 + rank), number, 1 << rank)
        return 0


cdef object id_as_number(tensor):
    stored = tensor.stored_id
    if not isinstance(stored, str):
        return stored
    number = decode_id(<str>stored)
    return tensor.param_id if number is None else number
