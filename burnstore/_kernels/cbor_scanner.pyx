# CBOR, as far as a burnpack's header needs it: no tags, no byte strings, and keys that are text.

cdef enum:
    CBOR_UNSIGNED, CBOR_NEGATIVE, CBOR_BYTES, CBOR_TEXT, CBOR_ARRAY, CBOR_MAP, CBOR_TAG, CBOR_OTHER

cdef enum:
    UNTIL_BREAK = 31


@cython.final
cdef class CborScanner(Scanner):
    cdef object value(self):
        cdef uint8_t first = self.advance(1)[0]
        cdef uint8_t major = first >> 5, detail = first & 31
        cdef bint open_ended = detail == UNTIL_BREAK and CBOR_TEXT <= major <= CBOR_MAP
        cdef uint64_t argument = 0 if open_ended else self.argument(detail)
        cdef uint64_t opening
        self.count_value()
        if major == CBOR_UNSIGNED:
            return argument
        if major == CBOR_TEXT:
            return self.chunked_text() if open_ended else self.counted_text(argument)
        if major == CBOR_ARRAY:
            return self.items(argument, open_ended)
        if major == CBOR_MAP:
            if 3 <= detail <= 4 and len(self.trail) == self.descriptor_depth:
                opening = self.offset
                tensor = self.usual_descriptor(detail == 4)
                if tensor is not None:
                    return tensor
                self.offset = opening
            return self.fields(argument, open_ended)
        if major == CBOR_NEGATIVE:
            return -1 - <object>argument
        if major == CBOR_OTHER and 20 <= detail <= 22:
            return (False, True, None)[detail - 20]
        if major == CBOR_OTHER and detail >= 25:
            return float_from_bits(argument, F16 if detail == 25 else F32 if detail == 26 else F64)
        raise self.fail(f"0x{first:02x} starts nothing that a header holds")

    cdef uint64_t argument(self, uint8_t detail) except? 255:
        if detail < 24:
            return detail
        if detail > 27:
            raise self.fail("a length or a number is malformed")
        cdef size_t width = 1 << (detail - 24)
        return load_big_endian(self.advance(width), width)

    cdef bint next_is(self, uint8_t major, uint64_t* argument) except -1:
        cdef uint8_t first = self.advance(1)[0]
        if first >> 5 != major or first & 31 > 27:
            return False
        argument[0] = self.argument(first & 31)
        return True

    cdef Found usual_descriptor(self, bint has_id):
        cdef uint64_t number, rank, start, end
        cdef list shape = []
        if not (self.follows(b"edtype") and self.next_is(CBOR_TEXT, &number)):
            return None
        tag = self.counted_text(number)
        if not (self.follows(b"eshape") and self.next_is(CBOR_ARRAY, &rank) and rank < 16):
            return None
        while <uint64_t>len(shape) < rank:
            if not self.next_is(CBOR_UNSIGNED, &number):
                return None
            shape.append(number)
        if (
            self.follows(b"ldata_offsets\x82")
            and self.next_is(CBOR_UNSIGNED, &start)
            and self.next_is(CBOR_UNSIGNED, &end)
            and start <= end
            and (not has_id or self.follows(b"hparam_id") and self.next_is(CBOR_UNSIGNED, &number))
        ):
            return self.descriptor(tag, shape, start, end, <object>number if has_id else None)
        return None

    cdef bint goes_on(self, uint64_t done, uint64_t count, bint open_ended) except -1:
        if not open_ended:
            return done < count
        if self.advance(1)[0] == 0xff:
            return False
        self.offset -= 1
        return True

    cdef str chunked_text(self):
        """Joins a string that comes in chunks, each of known length and UTF-8 by itself."""
        cdef list chunks = []
        cdef uint64_t length
        while self.goes_on(0, 0, True):
            self.count_value()  # an empty chunk counts towards no other limit
            if not self.next_is(CBOR_TEXT, &length):
                raise self.fail("a chunk of a string is not a string of known length")
            chunks.append(self.counted_text(length))
        return "".join(chunks)

    cdef list items(self, uint64_t count, bint open_ended):
        cdef list items = []
        self.require(count)
        self.descend()
        while self.goes_on(len(items), count, open_ended):
            items.append(self.value())
        self.trail.pop()
        return items

    cdef object fields(self, uint64_t count, bint open_ended):
        cdef dict fields = {}
        self.require(count)
        self.descend()
        while self.goes_on(len(fields), count, open_ended):
            self.step_to(None)
            key = self.value()
            if type(key) is not str:
                raise self.fail("a field's name is not a string")
            self.step_to(key)
            self.put(fields, <str>key, self.value())
        return self.finish_map(fields, False)


cdef double float_from_bits(uint64_t bits, Element element) noexcept:
    cdef Cast plan = Cast(element, F64, False, False, bs_losses(0, 0))
    cdef double real
    run_cast(&plan, <uint8_t*>&bits, <uint8_t*>&real, 1)
    return real
