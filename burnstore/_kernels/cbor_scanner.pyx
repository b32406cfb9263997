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
        cdef bint open_ended = detail == UNTIL_BREAK and major in (CBOR_ARRAY, CBOR_MAP)
        cdef uint64_t argument = 0 if open_ended else self.argument(detail)
        self.count_value()
        if major == CBOR_UNSIGNED:
            return argument
        if major == CBOR_TEXT:
            return self.counted_text(argument)
        if major == CBOR_ARRAY:
            return self.items(argument, open_ended)
        if major == CBOR_MAP:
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

    cdef bint goes_on(self, uint64_t done, uint64_t count, bint open_ended) except -1:
        if not open_ended:
            return done < count
        if self.advance(1)[0] == 0xff:
            return False
        self.offset -= 1
        return True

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
