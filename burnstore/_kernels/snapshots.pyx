# The loops over every tensor of a file, which decide the speed when tensors are many and tiny.
# Each does only the plain case, and leaves the rest, errors included, to the Python above it.

cdef extern from "Python.h":
    object PyType_GenericAlloc(PyTypeObject* cls, Py_ssize_t items)

PLAIN_RANK = 8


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


def read_small(dict snapshots, span_class, uint64_t largest, empty, dict dtypes):
    """Reads the small tensors that lie in a source as they are, many to a system call.

    Returns name to array, with None for every other tensor, and a list of those others.
    """
    cdef dict arrays = {}
    cdef list others = []
    cdef Cursor cursor = None
    cdef Borrowed out
    source = None
    for name, tensor in snapshots.items():
        span = tensor.data
        dtype = dtypes.get(tensor.dtype)
        if type(span) is not span_class or dtype is None or <uint64_t>span.nbytes > largest:
            arrays[name] = None
            others.append(tensor)
            continue
        if span.source is not source:
            source = span.source
            cursor = Cursor(source.read_into, source.size)
        array = arrays[name] = empty(tensor.shape, dtype)
        out = borrow(array, True)
        cursor.offset = span.offset
        if out.size:
            memcpy(out.data, cursor.advance(out.size), out.size)
    return arrays, others
