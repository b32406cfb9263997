# The steps of fitting a tree to a schema that each field takes. `schema/fit.py` has the others.

cdef object child_of(node, step):
    cdef Py_ssize_t index
    if type(node) is dict:
        found = (<dict>node).get(str(step), node)
        # A flat file keeps the prefix of a raw identifier, which a record drops.
        return (<dict>node).get(f"r#{step}") if found is node else found
    if type(node) is list and isinstance(step, int):
        index = step
        if 0 <= index < len(<list>node):
            return (<list>node)[index]
    return None


cdef inline str path_to(str path, step):
    if step is None:
        return path
    return f"{path}.{step}" if path else str(step)


cdef class Placer:
    """Walks a schema, the given tree and the schema's own example side by side.

    It places tensors and constants. A subclass gives `struct(layout, node, example, path)`,
    `place_other` with the same arguments, and `holds_elements(element, dtype)`.
    """

    cdef readonly dict builtins  # the layouts that the subclass has resolved, by name
    cdef readonly dict names_in_schema
    cdef InOrder snapshots
    cdef dict placed, known
    cdef object mismatch
    cdef object tensor_class, option_class, builtin_class, struct_class, constant, some_constant

    def __init__(self, fit, dict snapshots not None, tuple vocabulary not None):
        self.builtins, self.names_in_schema, self.snapshots = {}, {}, InOrder(snapshots)
        self.placed, self.known, self.mismatch = fit.placed, fit.schema.tensors, fit.mismatch
        self.tensor_class, self.option_class, self.builtin_class, self.struct_class = vocabulary[:4]
        self.constant, self.some_constant = vocabulary[4:]

    def place(self, layout, node, example, str path not None):
        return self.place_node(layout, node, example, path, None)

    def place_fields(self, fields, node, example, str path not None):
        """Places each (name, layout) under the node's child of that name."""
        return {name: self.descend(layout, node, example, path, name) for name, layout in fields}

    def place_items(self, layouts, node, example, str path not None):
        return [self.descend(each, node, example, path, at) for at, each in enumerate(layouts)]

    @cython.final
    cdef object descend(self, layout, node, example, str path, step):
        shown = example and child_of(example, step)
        return self.place_node(layout, child_of(node, step), shown, path, step)

    @cython.final
    cdef object place_node(self, layout, node, example, str path, step):
        """The node lies at `step` below `path`. Few tensors need the two joined."""
        if type(layout) is self.builtin_class:
            layout = self.builtins.get(layout.name, layout)
        kind = type(layout)
        if kind is self.tensor_class:
            return self.place_tensor(layout, node, example, path, step)
        if layout is self.constant and node is None:
            return None
        if kind is self.option_class and isinstance(node, Slot):
            if type(layout.inner) is self.tensor_class:
                slot = self.place_tensor(layout.inner, node, example, path, step)
                return self.some_constant if slot is None else slot
        path = path_to(path, step)
        if kind is self.struct_class:
            return self.struct(layout, node, example, path)
        return self.place_other(layout, node, example, path)

    @cython.final
    cdef object place_tensor(self, layout, node, example, str path, step):
        cdef Py_ssize_t before = len(self.placed)
        cdef tuple shape
        if isinstance(node, Slot):
            self.placed.setdefault((<Slot>node).name, layout)
        if len(self.placed) == before:
            self.mismatch.missing.append(path_to(path, step))
            return None
        name, known = (<Slot>node).name, None
        tensor = self.snapshots.find(name)
        if self.known is not None:
            # Releases differ in where an InstanceNorm keeps its tensors.
            own_name = (<Slot>example).name if isinstance(example, Slot) else name
            self.names_in_schema[name], known = own_name, self.known.get(own_name)
        # Burn has no rank 0, and takes it for rank 1.
        shape, rank, element = tensor.shape or (1,), layout.rank, layout.element
        if known is not None and (known.shape or (1,)) != shape:
            expected = str(list(known.shape))
        elif rank is not None and (rank or 1) != len(shape):
            expected = f"rank {rank}"
        elif element != tensor.dtype.element and not self.holds_elements(element, tensor.dtype):
            expected = f"{element} elements"
        else:
            return new_slot(name, layout.is_param)
        self.mismatch.add_misshapen(path_to(path, step), tensor.dtype, tensor.shape, expected)
        return None
