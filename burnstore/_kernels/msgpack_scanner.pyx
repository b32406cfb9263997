# MessagePack, as far as serde writes it: no extension types, and keys that are strings.

@cython.final
cdef class MsgpackScanner(Scanner):
    cdef public object on_bytes  # told the offset and the count of raw bytes that are stepped over

    cdef object value(self):
        cdef Number number
        cdef size_t held = self.fill(9)
        cdef int length = parse_msgpack_number(self.here(), held, &number)
        cdef uint8_t marker
        cdef uint64_t opening
        self.count_value()
        if length == CUT_SHORT:
            self.require(held + 1)
        marker = self.here()[0]
        if length > 0:
            self.offset += length
            return Float32(number.real) if marker == 0xca else python_number(&number)
        if marker == 0xc0:
            self.offset += 1
            return None
        if marker == 0x82 and self.records:
            opening = self.offset
            param = self.usual_param()
            if param is not None:
                return param
            self.offset = opening
        if marker >> 4 == 8 or marker == 0xde or marker == 0xdf:
            return self.fields(self.length(0x0f, 0xdd))
        if is_msgpack_array(marker):
            return self.items(self.length(0x0f, 0xdb))
        if is_msgpack_string(marker):
            return self.string()
        raise self.fail(f"0x{marker:02x} starts nothing that a record holds here")

    cdef Found usual_param(self):
        cdef Found tensor
        cdef Number number
        cdef list shape = []
        cdef size_t held
        cdef int length, rank, _axis
        if not (self.follows(b"\x82\xa2id") and is_msgpack_string(self.peek())):
            return None
        param_id = self.string()
        if not (self.follows(b"\xa5param\x83\xa5bytes") and 0xc4 <= self.peek() <= 0xc6):
            return None
        tensor = self.data_field()
        if not (self.follows(b"\xa5shape") and self.peek() >> 4 == 9):
            return None
        rank = self.advance(1)[0] & 15
        for _axis in range(rank):
            held = self.fill(9)
            length = parse_msgpack_number(self.here(), held, &number)
            if length <= 0 or number.kind != INTEGER:
                return None
            self.offset += length
            shape.append(number.bits)
        if not (self.follows(b"\xa5dtype") and is_msgpack_string(self.peek())):
            return None
        tensor.id, tensor.is_param = param_id, True
        tensor.shape, tensor.tag = self.shared_shape(shape), self.string()
        self.count_tensor()
        return tensor

    cdef int64_t length(self, uint8_t mask, uint8_t one_byte_marker) except -1:
        """Reads a header. Each thing counted takes a byte at least, so the count can be doubted."""
        cdef uint8_t marker = self.advance(1)[0]
        cdef uint64_t count = marker & mask
        cdef size_t width
        if marker > 0xc0:
            width = 1 << (marker - one_byte_marker)
            count = load_big_endian(self.advance(width), width)
        self.require(count)
        return count

    cdef int peek(self) except -1:
        if self.fill(1) == 0:
            self.require(1)
        return self.here()[0]

    cdef str string(self):
        return self.counted_text(self.length(0x1f, 0xd9))

    cdef list items(self, uint64_t count):
        cdef list items = []
        cdef uint64_t index
        self.descend()
        for index in range(count):
            self.step_to(index)
            items.append(self.value())
        self.trail.pop()
        return items

    cdef object fields(self, uint64_t count):
        cdef dict fields = {}
        cdef bint holds_data = False
        cdef uint64_t _index
        cdef str key
        self.descend()
        for _index in range(count):
            self.step_to(None)
            if not is_msgpack_string(self.peek()):
                raise self.fail("a field's name is not a string")
            key = self.string()
            self.step_to(key)
            data = self.data_field() if count <= 3 and (key == "bytes" or key == "value") else None
            holds_data |= data is not None
            self.put(fields, key, self.value() if data is None else data)
        return self.finish_map(fields, holds_data)

    cdef Found data_field(self):
        """Steps over raw bytes or an array of numbers. Anything else stays unread."""
        cdef uint64_t opening = self.offset, start, count, left
        cdef uint8_t marker = self.peek()
        cdef Summary summary = Summary(0, 0)
        cdef Progress run
        cdef size_t held
        cdef const uint8_t* at
        if 0xc4 <= marker <= 0xc6:
            count = self.length(0, 0xc4)
            if self.on_bytes is not None:
                self.on_bytes(self.offset, count)
            self.offset += count
            return self.found(opening, self.offset - count, count, NULL)
        if not is_msgpack_array(marker):
            return None
        count = left = self.length(0x0f, 0xdb)
        start = self.offset
        if count and self.jump_over_floats(count):
            summary.kinds, left = REAL, 0
        while left:
            held = self.fill(9)
            at = self.here()
            with nogil:
                run = scan_msgpack_numbers(at, held, left, &summary)
            if run.invalid:
                self.offset = opening
                return None
            if run.produced == 0:
                self.require(held + 1)
            self.offset += run.consumed
            left -= run.produced
        return self.found(opening, start, count, &summary)

    cdef bint jump_over_floats(self, uint64_t count) except -1:
        """Floats have one width, so `shape` shows where they end. Decoding checks each one."""
        cdef uint64_t start = self.offset
        cdef uint8_t marker = self.peek()
        if marker != 0xca and marker != 0xcb:
            return False
        self.offset += count * (5 if marker == 0xca else 9)
        if self.fill(6) >= 6 and memcmp(self.here(), b"\xa5shape", 6) == 0:
            return True
        self.offset = start
        return False


cdef inline bint is_msgpack_array(uint8_t marker) noexcept:
    return marker >> 4 == 9 or marker == 0xdc or marker == 0xdd


cdef inline bint is_msgpack_string(uint8_t marker) noexcept:
    return marker >> 5 == 5 or 0xd9 <= marker <= 0xdb
