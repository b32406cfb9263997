# The loops over every tensor of a file, which decide the speed when tensors are many and tiny.
# Each does only the plain case, and leaves the rest, errors included, to the Python above it.

cdef extern from "Python.h":
    object PyType_GenericAlloc(PyTypeObject* cls, Py_ssize_t items)

PLAIN_RANK = 8
# How a parameter starts in MessagePack, by the length of its id.
cdef list PARAM_STARTS = [
    b"\x82\xa2id" + bytes([0xA0 | length] if length < 32 else [0xD9, length])
    for length in range(256)
]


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
    source = stored_type = dtype = None
    for name, tensor in snapshots.items():
        span = tensor.data
        if tensor.dtype is not stored_type:
            stored_type = tensor.dtype
            dtype = dtypes.get(stored_type)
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


def wrap_arrays(
    arrays,
    type array_class not None,
    dict dtypes,
    type snapshot_class not None,
    type memory_class not None,
    otherwise,
):
    """A snapshot for each array, by name. `dtypes` maps the array types that are plain to ours."""
    cdef dict snapshots = {}
    for name, array in arrays.items():
        dtype = dtypes.get(array.dtype) if type(array) is array_class else None
        if dtype is None or not (
            type(name) is str and (<str>name).isascii() and array.flags.c_contiguous and array.size
        ):
            snapshots[name] = otherwise(name, array)
            continue
        data = PyType_GenericAlloc(<PyTypeObject*>memory_class, 0)
        data.owner, data.nbytes = array, array.nbytes
        tensor = PyType_GenericAlloc(<PyTypeObject*>snapshot_class, 0)
        tensor.name, tensor.dtype, tensor.shape = name, dtype, array.shape
        tensor.data, tensor.stored_id, tensor.tag, tensor.kinds = data, None, None, ()
        snapshots[name] = tensor
    return snapshots


def give_ids(dict snapshots, names, ids, type snapshot_class not None):
    """The same snapshots, but for copies of those with these names, which have these ids."""
    cdef dict result = snapshots.copy()
    for name, param_id in zip(names, ids):
        old = result[name]
        new = PyType_GenericAlloc(<PyTypeObject*>snapshot_class, 0)
        new.name, new.dtype, new.shape, new.data = old.name, old.dtype, old.shape, old.data
        new.stored_id, new.tag, new.kinds = param_id, old.tag, old.kinds
        result[name] = new
    return result


def frame_params(list labels, list nodes, Py_ssize_t index, dict snapshots, frame_of, list out):
    """Appends the MessagePack of a run of parameters, each after its label, as pieces of a file.

    `frame_of` gives the bytes from a tensor's id to its data, and those after its data. Returns the
    index of the first node that it left.
    """
    cdef bytes text, start
    dtype = shape = before = after = None
    while 0 <= index < min(len(nodes), len(labels)):
        node = nodes[index]
        if not (isinstance(node, Slot) and (<Slot>node).is_param):
            break
        tensor = snapshots[(<Slot>node).name]
        param_id = tensor.stored_id
        text = (<str>(param_id if isinstance(param_id, str) else encode_id(param_id))).encode()
        if tensor.tag is not None or len(text) >= len(PARAM_STARTS):
            break
        if tensor.dtype is not dtype or tensor.shape != shape:
            dtype, shape = tensor.dtype, tensor.shape
            before, after = frame_of(tensor)
        start = PARAM_STARTS[len(text)]
        out += (b"".join((labels[index], start, text, before)), tensor.data, after)
        index += 1
    return index


cdef int put_cbor_head(bytearray out, uint8_t major, uint64_t number) except -1:
    """The shortest spelling of a CBOR item's type and its number or length."""
    cdef uint8_t[9] head
    cdef int width = 0, index
    head[0] = major << 5 | number
    if number >= 24:
        width = (number > 0xFF) + (number > 0xFFFF) + (number > <uint64_t>UINT32_MAX)
        head[0], width = major << 5 | 24 + width, 1 << width
    for index in range(width):
        head[width - index] = number >> 8 * index
    out += <bytes>head[:width + 1]
    return 0


def put_descriptor(bytearray out not None, str name not None, tuple fields, start, end, param_id):
    """Appends a burnpack's entry. `fields` has the CBOR before its extent, and before its id."""
    encoded = name.encode()
    put_cbor_head(out, 3, len(encoded))
    out += encoded
    put_cbor_head(out, 5, 3 + (param_id is not None))
    out += <bytes?>fields[0]
    put_cbor_head(out, 0, start)
    put_cbor_head(out, 0, end)
    if param_id is not None:
        out += <bytes?>fields[1]
        put_cbor_head(out, 0, param_id)


def encode_id(uint64_t number):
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


def decode_id(str text not None):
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
