# Flat names as a tree. Dots nest, and digits make lists.

cdef enum:
    LEVELS_ROUND_A_NAME = 4  # the envelope, and a parameter's own fields
    LONGEST_INDEX = 7
    LONGEST_GAP = 1000


def nest_names(leaves, limits, misnamed):
    """The tree of (name, leaf) pairs. `misnamed(name, cause)` makes the error for a bad name."""
    cdef dict root = {}
    cdef str name, prefix = None
    cdef Py_ssize_t start, before, gaps = 0
    holder = root
    for name, leaf in leaves:
        start = name.rfind(".") + 1
        # Neighbours mostly share their holder.
        if not (prefix and len(prefix) == start < len(name) and name.startswith(prefix)):
            prefix, holder = name[:start], make_holders(name, root, limits, misnamed)
        if type(holder) is dict:
            before = len(<dict>holder)
            (<dict>holder)[name[start:]] = leaf
            if len(<dict>holder) > before:
                continue
        raise misnamed(name, "in a record, one name cannot be the start of another")
    return with_lists(root, limits, &gaps)


cdef object make_holders(str name, dict root, limits, misnamed):
    """Makes the structs that lead to a name. Returns the last, or the leaf that is in their way."""
    cdef list steps = name.split(".")
    if len(steps) + LEVELS_ROUND_A_NAME > limits.depth:
        limits.check("depth", len(steps) + LEVELS_ROUND_A_NAME, "levels of nesting", name)
    if not all(steps):
        raise misnamed(name, "a record cannot hold a name with an empty part")
    steps.pop()
    node = root
    for step in steps:
        node = (<dict>node).setdefault(step, {})
        if type(node) is not dict:
            break
    return node


cdef Py_ssize_t index_spelled_by(str field) except -2:
    """The number that the field is, if it has only digits and no leading zero, and else -1."""
    cdef Py_ssize_t index = 0
    cdef Py_UCS4 letter
    if not 0 < len(field) <= LONGEST_INDEX or (len(field) > 1 and field[0] == "0"):
        return -1
    for letter in field:
        if not "0" <= letter <= "9":
            return -1
        index = 10 * index + <Py_ssize_t>letter - 48
    return index


cdef object with_lists(dict node, limits, Py_ssize_t* gaps):
    """Makes a list of each struct of indices. A missing index becomes None."""
    cdef Py_ssize_t index, length = 0
    cdef bint has_only_indices = len(node) > 0
    cdef list items
    enter_level()
    try:
        for field, child in node.items():
            if type(child) is dict:
                node[field] = with_lists(<dict>child, limits, gaps)
            index = index_spelled_by(field)
            has_only_indices &= index >= 0
            length = max(length, index + 1)
    finally:
        leave_level()
    if not has_only_indices or length > LONGEST_GAP + 10 * len(node):
        return node
    if length > len(node):
        gaps[0] += length - len(node)
        limits.check("values", gaps[0], "absent items of lists")
    items = [None] * length
    for field, child in node.items():
        items[index_spelled_by(field)] = child
    return items
