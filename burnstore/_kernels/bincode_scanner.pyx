# The items of a long bincode Vec, where they hold only plain parameters and constants.
# A plan is (step, detail): see `formats/bincode/runs.py`. Whatever does not fit it is left unread.

cdef enum:
    CONSTANT, OPTION, STRUCT, PARAM

STEP_CONSTANT, STEP_OPTION, STEP_STRUCT, STEP_PARAM = CONSTANT, OPTION, STRUCT, PARAM

cdef object MISFIT = object()


@cython.final
cdef class BincodeScanner(Scanner):
    cdef list stored
    cdef type stored_class

    def read_items(self, tuple plan, uint64_t count, type stored_class not None):
        """Reads at most `count` items. Returns them, and a `stored_class` for each tensor."""
        cdef list items = []
        cdef uint64_t opening
        cdef Py_ssize_t whole
        self.stored, self.stored_class, self.shapes = [], stored_class, {}
        while <uint64_t>len(items) < count:
            opening, whole = self.offset, len(self.stored)
            try:
                item = self.step(plan)
            except ScanError:
                item = MISFIT
            if item is MISFIT:
                self.offset = opening
                del self.stored[whole:]
                break
            items.append(item)
        return items, self.stored

    cdef object step(self, tuple plan):
        cdef int step = plan[0], flag
        cdef dict fields
        if step == PARAM:
            return self.param(plan[1][0], plan[1][1])
        if step == STRUCT:
            fields = {}
            for name, inner in <tuple?>plan[1]:
                child = fields[name] = self.step(inner)
                if child is MISFIT:
                    return MISFIT
            return fields
        flag = self.advance(1)[0]
        if flag == 0:
            return None
        return self.step(plan[1]) if step == OPTION and flag == 1 else MISFIT

    cdef object param(self, size_t rank, dict tags):
        """`tags` maps a dtype's index to its name, its `DType` and its item size."""
        cdef Found slot = Found.__new__(Found)
        cdef size_t length = self.advance(1)[0], index, _axis
        cdef const uint8_t* text = self.advance(length)
        cdef list shape = []
        cdef tuple tag
        for index in range(length):
            if not 32 <= text[index] < 127:
                return MISFIT
        if not 0 < length <= 250:
            return MISFIT
        slot.id, slot.is_param = self.decode(text, length), True
        slot.count = self.varint()
        self.require(slot.count)
        slot.start = self.offset
        slot.end = self.offset = slot.start + slot.count
        if self.varint() != rank:
            return MISFIT
        for _axis in range(rank):
            shape.append(self.varint())
        slot.shape = self.shared_shape(shape)
        tag = tags.get(self.advance(1)[0])
        if tag is None or not fills(slot.shape, tag[2], slot.count):
            return MISFIT
        slot.tag = tag[0]
        fields = (slot.id, tag[1], slot.tag, slot.shape, slot.start, slot.end)
        self.stored.append(tuple.__new__(self.stored_class, fields))
        return slot
