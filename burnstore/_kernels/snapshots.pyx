# The loops over every tensor of a file, which decide the speed when tensors are many and tiny.
# Each does only the plain case, and leaves the rest, errors included, to the Python above it.

cdef extern from "Python.h":
    object PyType_GenericAlloc(PyTypeObject* cls, Py_ssize_t items)
    bint PyObject_GC_IsTracked(object tracked)
    void PyObject_GC_UnTrack(object tracked)

PLAIN_RANK = 8


@cython.final
@cython.internal
cdef class InOrder:
    """Finds snapshots by name. Most are asked for in their order, which spares a cache miss."""

    cdef dict by_name
    cdef Py_ssize_t position

    def __init__(self, dict by_name not None):
        self.by_name = by_name

    cdef object find(self, name):
        cdef Py_ssize_t following = self.position
        cdef PyObject* key
        cdef PyObject* snapshot
        if PyDict_Next(self.by_name, &following, &key, &snapshot) and key == <PyObject*>name:
            self.position = following
            return <object>snapshot
        return self.by_name[name]


cdef bint fills(tuple shape, uint64_t itemsize, uint64_t nbytes) except -1:
    cdef uint64_t needed = itemsize, size
    for size in shape:
        if not 0 < size <= UINT32_MAX or needed > UINT32_MAX:
            return False
        needed *= size
    return needed == nbytes


def make_snapshots(
    list slots,
    source,
    uint64_t base,
    dict plain_tags,
    Py_ssize_t most_dimensions,
    type snapshot_class not None,
    type span_class not None,
    otherwise,
):
    """A snapshot for each slot, whose data lies `base` bytes further on in `source`.

    `plain_tags` maps a tag to its dtype and item size.
    """
    cdef list snapshots = []
    cdef Found slot
    cdef tuple plain
    most_dimensions = min(most_dimensions, PLAIN_RANK)
    for given in slots:
        plain = None
        if type(given) is Found:
            slot = <Found>given
            plain = plain_tags.get(slot.tag) if type(slot.tag) is str and not slot.spelled else None
        if (
            plain is None
            or len(slot.shape) > most_dimensions
            or not fills(slot.shape, plain[1], slot.end - slot.start)
        ):
            snapshots.append(otherwise(given))
            continue
        span = PyType_GenericAlloc(<PyTypeObject*>span_class, 0)
        span.source, span.offset, span.nbytes = source, base + slot.start, slot.end - slot.start
        tensor = PyType_GenericAlloc(<PyTypeObject*>snapshot_class, 0)
        tensor.name, tensor.dtype, tensor.shape = slot.name, plain[0], slot.shape
        tensor.data, tensor.stored_id, tensor.tag, tensor.kinds = span, slot.id, None, ()
        snapshots.append(tensor)
    return snapshots


def order_descriptors(dict entries):
    """Names a header's descriptors, and sorts them into the order of their data.

    Returns them, then the name of the first entry that is no descriptor, if there is one, then
    whether each starts at or after the end of the one before, and whether any starts after it.
    """
    cdef list slots = []
    cdef Found slot
    cdef bint ordered = True, apart = True, gaps = False
    cdef uint64_t start = 0, reached = 0
    for name, entry in entries.items():
        if type(entry) is not Found:
            return slots, name, False, False
        slot = <Found>entry
        slot.name = name
        ordered &= slot.start >= reached
        reached = slot.end
        slots.append(slot)
    if not ordered:
        slots.sort(key=_extent)
    reached = 0
    for slot in slots:
        start = slot.start
        apart &= start >= reached
        gaps |= start > reached
        reached = max(reached, slot.end)
    return slots, None, apart, gaps


def _extent(Found slot):
    """One number, since those sort faster than pairs. An empty tensor comes first."""
    if slot.start >> 62:
        return 2 * <object>slot.start + (slot.end > slot.start)
    return 2 * slot.start + (slot.end > slot.start)


@cython.final
cdef class ArrayWrapper:
    """Makes snapshots of plain arrays. `dtypes` maps the array types that are plain to ours."""

    cdef type array_class, snapshot_class, memory_class
    cdef dict dtypes, shapes

    def __init__(
        self,
        type array_class not None,
        dict dtypes not None,
        type snapshot_class not None,
        type memory_class not None,
    ):
        self.array_class, self.dtypes, self.shapes = array_class, dtypes, {}
        self.snapshot_class, self.memory_class = snapshot_class, memory_class

    cpdef wrap(self, name, array, stored_id, tuple kinds):
        """Returns None for anything but a plain array."""
        dtype = self.dtypes.get(array.dtype) if type(array) is self.array_class else None
        if dtype is None or not (array.flags.c_contiguous and array.size):
            return None
        data = PyType_GenericAlloc(<PyTypeObject*>self.memory_class, 0)
        data.owner, data.nbytes = array, array.nbytes
        tensor = PyType_GenericAlloc(<PyTypeObject*>self.snapshot_class, 0)
        tensor.name, tensor.dtype, tensor.shape = name, dtype, shared(array.shape, self.shapes)
        tensor.data, tensor.stored_id, tensor.tag, tensor.kinds = data, stored_id, None, kinds
        # The garbage collector cannot see into an array, so it has no cycle to find here.
        PyObject_GC_UnTrack(data)
        PyObject_GC_UnTrack(tensor)
        return tensor

    def wrap_all(self, arrays, otherwise):
        """A snapshot for each array, by name. `otherwise` makes, or refuses, all but the plain."""
        cdef dict snapshots = {}
        for name, array in arrays.items():
            is_plain_name = type(name) is str and (<str>name).isascii()
            tensor = self.wrap(name, array, None, ()) if is_plain_name else None
            snapshots[name] = otherwise(name, array) if tensor is None else tensor
        return snapshots


def give_ids(dict snapshots not None, names, ids, type snapshot_class not None):
    """The same snapshots, but for copies of those with these names, which have these ids."""
    cdef dict result = snapshots.copy()
    cdef InOrder originals = InOrder(snapshots)
    for name, param_id in zip(names, ids):
        old = originals.find(name)
        new = PyType_GenericAlloc(<PyTypeObject*>snapshot_class, 0)
        new.name, new.dtype, new.shape, new.data = old.name, old.dtype, old.shape, old.data
        new.stored_id, new.tag, new.kinds = param_id, old.tag, old.kinds
        if not PyObject_GC_IsTracked(old):
            PyObject_GC_UnTrack(new)
        result[name] = new
    return result


cpdef str encode_id(uint64_t number):
    """The 13 base32 digits in which Burn writes an id."""
    cdef const char* alphabet = b"0123456789abcdefghijklmnopqrstuv"
    cdef char[13] digits
    cdef uint64_t bits = 0
    cdef int index
    for index in range(8):
        bits = bits << 8 | number >> 8 * index & 0xFF
    for index in range(13):
        digits[index] = alphabet[bits >> 59]
        bits <<= 5
    return PyUnicode_DecodeUTF8(digits, 13, NULL)


cpdef decode_id(str text):
    """The u64 that 13 base32 digits spell, as Burn writes ids; None for any other text."""
    cdef uint64_t bits = 0, number = 0, digit = 0
    cdef Py_UCS4 letter
    cdef int index
    if len(text) != 13:
        return None
    for index in range(13):
        letter = text[index]
        if not ("0" <= letter <= "9" or "a" <= letter <= "v"):
            return None
        digit = <uint64_t>letter - (48 if letter <= "9" else 87)
        bits = bits << 5 | digit if index < 12 else bits << 4 | digit >> 1
    for index in range(8):
        number = number << 8 | bits >> 8 * index & 0xFF
    return None if digit & 1 else number
