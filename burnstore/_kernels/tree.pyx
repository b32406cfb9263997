# The record tree that MessagePack and JSON both spell: dicts, lists, values and tensor slots.

cdef extern from "Python.h":
    int Py_EnterRecursiveCall(const char* place) except *  # it fails with any number but 0
    void leave_level "Py_LeaveRecursiveCall" ()


cdef inline int enter_level() except -1:
    """Raises RecursionError before a deep tree can overflow the C stack."""
    return Py_EnterRecursiveCall(" in a record's tree")


class Float32(float):
    """A number that was stored in four bytes, and will be again."""

    __slots__ = ()


class JsonFloat(float):
    """A number with its text, since JSON does not say whether it was an f32 or an f64."""

    __slots__ = ("text",)


@cython.no_gc
cdef class Slot:
    """The place of the tensor called `name` in a tree: a parameter, with an id, or a bare one."""

    cdef public str name
    cdef public bint is_param

    def __init__(self, str name, bint is_param):
        self.name, self.is_param = name, is_param

    def __repr__(self):
        return f"Slot({self.name!r}, {self.is_param})"

    def __reduce__(self):
        return Slot, (self.name, self.is_param)


cdef inline Slot new_slot(str name, bint is_param):
    cdef Slot slot = Slot.__new__(Slot)
    slot.name, slot.is_param = name, is_param
    return slot


@cython.final
@cython.no_gc
cdef class Found(Slot):
    """A slot or a header's descriptor as scanned. `tag` is None for `{value, shape}`."""

    cdef readonly object id
    cdef readonly object tag
    cdef readonly tuple shape
    cdef readonly uint64_t start, end, count, magnitudes
    cdef readonly bint spelled  # number by number, rather than as it lies in memory
    cdef readonly int kinds
    cdef uint64_t opening  # where the array opens, should it prove to be no tensor

    def __init__(self):
        raise TypeError("only a scanner makes these")


cdef enum:
    VALUES_PER_TENSOR = 64
    LONGEST_CACHED = 24
    DEEPEST = 2000
    USUAL_PATH = 128


cdef tuple shared(tuple shape, dict recent):
    """Layers repeat, so an equal shape that was seen recently stands for this one."""
    if len(recent) > 256:
        recent.clear()
    return recent.setdefault(shape, shape)


cdef class Scanner(Cursor):
    """Builds a tree without reading tensor data. After an error, `trail` leads to the place."""

    cdef readonly list trail
    cdef readonly uint64_t tensors
    cdef readonly int kinds  # of all the numbers seen
    cdef bint records
    cdef Py_ssize_t descriptor_depth
    cdef uint64_t depth_limit, tensor_limit, values_left, text_left
    cdef uint64_t[DEEPEST + 1] path_lengths
    cdef list recent
    cdef dict shapes

    def scan(self, limits, bint records=True, Py_ssize_t descriptor_depth=-1):
        """Reads one value. Tensors are recognised in `records`, descriptors at that depth."""
        self.trail, self.recent, self.records = [], [None] * 256, records
        self.descriptor_depth, self.shapes = descriptor_depth, {}
        self.depth_limit, self.tensor_limit = min(limits.depth, DEEPEST), limits.tensors
        self.values_left, self.text_left = limits.values, limits.header_bytes
        return self.value()

    cdef object value(self):
        raise NotImplementedError

    @cython.final
    cdef inline int count_value(self) except -1:
        if self.values_left == 0:
            raise self.fail("there are too many values outside tensors", "values")
        self.values_left -= 1
        return 0

    @cython.final
    cdef inline int count_text(self, uint64_t length) except -1:
        if length > self.text_left:
            raise self.fail("the names and strings are too long", "header_bytes")
        self.text_left -= length
        return 0

    @cython.final
    cdef inline int count_tensor(self) except -1:
        self.tensors += 1
        self.values_left += VALUES_PER_TENSOR
        if self.tensors > self.tensor_limit:
            raise self.fail("there are too many tensors", "tensors")
        return 0

    @cython.final
    cdef inline int descend(self) except -1:
        if <uint64_t>len(self.trail) >= self.depth_limit:
            raise self.fail("the nesting is too deep", "depth")
        self.trail.append(None)
        return 0

    @cython.final
    cdef inline int step_to(self, object step) except -1:
        """A value's dotted name repeats those of its parents, so a long path counts each time."""
        cdef Py_ssize_t depth = len(self.trail)
        cdef uint64_t length = self.path_lengths[depth - 1] + 2
        self.trail[depth - 1] = step
        if self.records and step is not None:
            if type(step) is str:
                length += len(<str>step)
            self.path_lengths[depth] = length
            if length > USUAL_PATH:
                self.count_text(length - USUAL_PATH)
        return 0

    @cython.final
    cdef str shared_text(self, const uint8_t* at, size_t length):
        """Field names repeat, so a short string is reused rather than made again."""
        cdef size_t place = length, index
        cdef Py_ssize_t known_length
        cdef const char* known
        cdef str text
        if length > LONGEST_CACHED:
            return self.decode(at, length)
        for index in range(length):
            place = place * 31 + at[index]
        place &= 255
        text = <str>self.recent[place]
        if text is not None:
            known = PyUnicode_AsUTF8AndSize(text, &known_length)
            if <size_t>known_length == length and memcmp(known, at, length) == 0:
                return text
        text = self.decode(at, length)
        self.recent[place] = text
        return text

    @cython.final
    cdef tuple shared_shape(self, list sizes):
        return shared(tuple(sizes), self.shapes)

    @cython.final
    cdef str counted_text(self, uint64_t length):
        self.require(length)
        self.count_text(length)
        if length > LONGEST_CACHED:
            return self.text(length)
        return self.shared_text(self.advance(length), length)

    @cython.final
    cdef inline bint follows(self, const char* literal) except -1:
        """Steps over `literal` if it is next.

        Each scanner first tries a tensor in Burn's own spelling, which needs no dict. Any other
        spelling, and any fault, is left to the general walk.
        """
        cdef size_t length = strlen(literal)
        if <size_t>self.fill(length) < length or memcmp(self.here(), literal, length):
            return False
        self.offset += length
        return True

    @cython.final
    cdef Found descriptor(self, object tag, list shape, uint64_t start, uint64_t end, object id):
        cdef Found tensor = Found.__new__(Found)
        tensor.tag, tensor.shape, tensor.id = tag, self.shared_shape(shape), id
        tensor.start, tensor.end = start, end
        self.count_tensor()
        return tensor

    @cython.final
    cdef Found found(self, uint64_t opening, uint64_t start, uint64_t count, Summary* summary):
        """Data that ends here. It is spelled number by number if there is a summary."""
        cdef Found data = Found.__new__(Found)
        data.opening, data.start, data.end, data.count = opening, start, self.offset, count
        if summary != NULL:
            data.spelled, data.kinds, data.magnitudes = True, summary.kinds, summary.magnitudes
            self.kinds |= summary.kinds
        return data

    @cython.final
    cdef inline int put(self, dict fields, str key, object value) except -1:
        cdef Py_ssize_t before = len(fields)
        fields[key] = value
        if len(fields) == before:
            raise self.fail("this name appears twice")
        return 0

    @cython.final
    cdef object finish_map(self, dict fields, bint holds_data):
        """A field may itself be called `id` or `value`, so only the whole structure counts."""
        cdef Found tensor
        self.trail.pop()
        if holds_data:
            return self.finish_tensor(fields)
        if len(self.trail) == self.descriptor_depth:
            return self.finish_descriptor(fields)
        if not self.records or not 2 <= len(fields) <= 3:
            return fields
        if is_spoiled_tensor(fields):
            raise self.fail("this tensor's data holds something that is no number")
        if len(fields) != 2:
            return fields
        param = fields.get("param")
        if param is None or type(fields.get("id")) is not str:
            return fields
        if type(param) is Found and not (<Found>param).is_param:
            tensor = <Found>param
            tensor.id, tensor.is_param = fields["id"], True
            return tensor
        if type(param) is dict and ("shape" in param or "bytes" in param or "value" in param):
            raise self.fail("this parameter's tensor is malformed")
        return fields

    @cython.final
    cdef object finish_tensor(self, dict fields):
        cdef uint64_t resume = self.offset
        cdef Found tensor
        shape, tag = fields.get("shape"), fields.get("dtype")
        data = fields.get("value" if tag is None else "bytes")
        if (
            len(fields) == 2 + (tag is not None)
            and type(data) is Found
            and (<Found>data).shape is None
            and is_shape(shape)
            and (type(tag) in (str, dict) or tag is None and (shape or (<Found>data).count))
        ):
            self.count_tensor()
            tensor = <Found>data
            tensor.shape, tensor.tag = self.shared_shape(shape), tag
            return tensor
        if len(fields) == 3 and "shape" in fields and type(fields.get("bytes")) is Found:
            if (<Found>fields["bytes"]).shape is None and (<Found>fields["bytes"]).count:
                raise self.fail("this tensor's shape or dtype is malformed")
        for key in ("value", "bytes"):
            data = fields.get(key)
            if type(data) is Found and (<Found>data).shape is None:
                self.offset = (<Found>data).opening
                fields[key] = self.value()
        self.offset = resume
        return fields

    @cython.final
    cdef object finish_descriptor(self, dict fields):
        """`{dtype, shape, data_offsets}`, perhaps with `param_id`. A malformed one stays a dict."""
        extent, shape = fields.get("data_offsets"), fields.get("shape")
        tag, param_id = fields.get("dtype"), fields.get("param_id")
        if not (is_shape(extent) and len(<list>extent) == 2 and is_shape(shape)):
            return fields
        start, end = extent
        if start > end or tag is None or not (param_id is None or is_count(param_id)):
            return fields
        return self.descriptor(tag, shape, start, end, param_id)


cdef inline bint is_count(object number) except -1:
    return type(number) is int and number >= 0


cdef bint is_shape(object shape) except -1:
    if type(shape) is not list:
        return False
    for size in <list>shape:
        if not is_count(size):
            return False
    return True


cdef bint is_spoiled_tensor(dict fields) except -1:
    """Such a map must not pass for a struct of values, or its tensor would vanish."""
    shape = fields.get("shape")
    if shape is None or not is_shape(shape) or not shape:
        return False
    if len(fields) == 3:
        return "bytes" in fields and type(fields.get("dtype")) in (str, dict)
    value = fields.get("value")
    return type(value) is list and any([isinstance(item, (int, float)) for item in <list>value])


cdef object python_number(const Number* number):
    if number.kind & NEGATIVE:
        return <int64_t>number.bits
    if number.kind & INTEGER:
        return number.bits
    if number.kind & BOOLEAN:
        return number.bits != 0
    return None if number.kind & MISSING else number.real


cdef int gather(object node, str path, list slots, list values) except -1:
    cdef Py_ssize_t index = 0
    if type(node) is dict:
        for key, child in (<dict>node).items():
            if child is not None:
                gather(child, f"{path}.{<str>key}" if path else key, slots, values)
    elif type(node) is list:
        for child in <list>node:
            if child is not None:
                gather(child, f"{path}.{index}" if path else str(index), slots, values)
            index += 1
    elif isinstance(node, Slot):
        if (<Slot>node).name != path:  # or else it stays the very key of its snapshot
            (<Slot>node).name = path
        slots.append(node)
    elif isinstance(node, (int, float, str)):
        values.append((path, node))
    return 0


def name_slots(tree, str prefix=""):
    """Names each slot after its dotted path. Returns the slots, and (path, value) for the rest."""
    cdef list slots = [], values = []
    gather(tree, prefix, slots, values)
    return slots, values


cdef int gather_names(node, list names) except -1:
    if isinstance(node, Slot):
        names.append((<Slot>node).name)
    elif type(node) is dict or type(node) is list:
        enter_level()
        try:
            for child in (<dict>node).values() if type(node) is dict else node:
                gather_names(child, names)
        finally:
            leave_level()
    return 0


def slot_names(tree):
    """The names that the tree's slots have now, in its order."""
    cdef list names = []
    gather_names(tree, names)
    return names
