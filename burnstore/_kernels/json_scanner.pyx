# JSON in UTF-8.

@cython.final
cdef class JsonScanner(Scanner):
    cdef int peek(self) except -1:
        """Steps over white space, and returns the next byte without taking it."""
        cdef size_t held, index
        cdef const uint8_t* at
        while True:
            held = self.fill(1)
            if held == 0:
                self.require(1)
            at = self.here()
            for index in range(held):
                if not is_space(at[index]):
                    self.offset += index
                    return at[index]
            self.offset += held

    cdef bint accept(self, uint8_t wanted) except -1:
        if self.peek() != wanted:
            return False
        self.offset += 1
        return True

    cdef int expect(self, uint8_t wanted) except -1:
        if not self.accept(wanted):
            raise self.fail(f"expected {chr(wanted)!r}, found {chr(self.peek())!r}")
        return 0

    cdef object value(self):
        cdef uint8_t first = self.peek()
        cdef Number number
        cdef size_t held
        cdef int length
        cdef uint64_t opening
        self.count_value()
        if first == c'{':
            if len(self.trail) == self.descriptor_depth:
                opening = self.offset
                tensor = self.usual_descriptor()
                if tensor is not None:
                    return tensor
                self.offset = opening
            return self.fields()
        if first == c'[':
            return self.items()
        if first == c'"':
            return self.string()
        held = self.fill(BS_LONGEST_NUMBER)
        length = parse_json_number(self.here(), held, &number, DOUBLE)
        if length == CUT_SHORT:
            self.require(held + 1)
        if length == NOT_A_NUMBER:
            raise self.fail(f"{chr(first)!r} does not start a JSON value")
        self.kinds |= number.kind
        if number.kind & REAL:
            real = JsonFloat(number.real)
            real.text = self.text(length)
            return real
        self.offset += length
        return python_number(&number)

    cdef bint next_is_count(self, uint64_t* count) except -1:
        cdef Number number
        cdef size_t held = self.fill(32)
        cdef int length = parse_json_number(self.here(), held, &number, UNREAD)
        if length <= 0 or number.kind != INTEGER:
            return False
        self.offset += length
        count[0] = number.bits
        return True

    cdef Found usual_descriptor(self):
        cdef uint64_t size, start, end
        cdef list shape = []
        if not (self.follows(b'{"dtype":') and self.peek() == c'"'):
            return None
        tag = self.string()
        if not self.follows(b',"shape":['):
            return None
        while not self.follows(b'],"data_offsets":['):
            if len(shape) == 16 or shape and not self.follows(b","):
                return None
            if not self.next_is_count(&size):
                return None
            shape.append(size)
        if self.next_is_count(&start) and self.follows(b",") and self.next_is_count(&end):
            if start <= end and self.follows(b"]}"):
                return self.descriptor(tag, shape, start, end, None)
        return None

    cdef str string(self):
        cdef uint64_t start
        cdef size_t held, index, length
        cdef const uint8_t* at
        cdef bint plain = True, escaped = False
        self.expect(c'"')
        start = self.offset
        while True:
            held = self.fill(1)
            if held == 0:
                self.require(1)
            at = self.here()
            for index in range(held):
                if at[index] == c'"' and not escaped:
                    break
                escaped = at[index] == c'\\' and not escaped
                plain &= not escaped and at[index] >= 32
            else:
                self.count_text(held)
                self.offset += held
                continue
            break
        self.count_text(index)
        length = self.offset + index - start
        if plain and self.offset == start:
            self.offset += length + 1
            return self.shared_text(at, length)
        self.offset = start - 1
        return self.unescape(self.text(length + 2))

    cdef str unescape(self, str quoted):
        import json

        try:
            text = json.loads(quoted)
            text.encode()  # refuses half a surrogate pair
        except ValueError:
            raise self.fail("a string holds a bad escape or a control character") from None
        return text

    cdef list items(self):
        cdef list items = []
        self.offset += 1
        self.descend()
        while not self.accept(c']'):
            if items:
                self.expect(c',')
            self.step_to(len(items))
            items.append(self.value())
        self.trail.pop()
        return items

    cdef object fields(self):
        cdef dict fields = {}
        cdef bint holds_data = False
        cdef str key
        self.offset += 1
        self.descend()
        while not self.accept(c'}'):
            if fields:
                self.expect(c',')
            self.step_to(None)
            key = self.string()
            self.step_to(key)
            self.expect(c':')
            data = None
            if self.records and (key == "bytes" or key == "value") and self.peek() == c'[':
                data = self.data_field(key == "bytes")
            holds_data |= data is not None
            self.put(fields, key, self.value() if data is None else data)
        return self.finish_map(fields, holds_data)

    cdef Found data_field(self, bint of_bytes):
        """Steps over an array of numbers. Any other array stays unread."""
        cdef uint64_t opening = self.offset
        cdef Summary summary = Summary(0, 0)
        cdef int64_t count = 0
        self.offset += 1
        if not self.accept(c']'):
            count = self.count_bytes() if of_bytes else self.count_numbers(&summary)
            if count == 0:
                self.offset = opening
                return None
        return self.found(opening, opening + 1, count, &summary)

    cdef int64_t count_bytes(self) except -1:
        """Only counts commas: decoding checks each number. Returns 0 for any other array."""
        cdef size_t held, passed, commas = 0
        cdef const uint8_t* at
        while True:
            held = self.fill(1)
            if held == 0:
                self.require(1)
            at = self.here()
            with nogil:
                passed = bs_count_commas(at, held, &commas, HAS_VECTOR)
            self.offset += passed
            if passed < held:
                return commas + 1 if self.accept(c']') else 0

    cdef int64_t count_numbers(self, Summary* summary) except -1:
        """Returns 0 for an array of anything but numbers."""
        cdef size_t held, wanted = 1, count = 0
        cdef const uint8_t* at
        cdef Progress run
        while True:
            held = self.fill(wanted)
            at = self.here()
            with nogil:
                run = scan_json_numbers(at, held, summary)
            if run.invalid or run.produced == 0 and held == WINDOW:
                return 0
            if run.produced == 0:
                self.require(held + 1)
            self.offset += run.consumed
            count += run.produced
            if run.produced and at[run.consumed - 1] == c']':
                return count
            wanted = held - run.consumed + 1
