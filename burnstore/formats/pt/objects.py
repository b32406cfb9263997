"""What becomes of a pickled object: a container to look into, a setting, or an unreadable entry."""

from typing import Any

from ...core.dtypes import Shape
from ...core.limits import Limits
from .constructors import PickledTensor, Storage, pickled
from .modules import kind_of, state_dict_in
from .pickles import Inert, Pairs

# Bags of settings, among which a tensor is no weight.
_SETTINGS = (
    "argparse.Namespace",
    "types.SimpleNamespace",
    "collections.Counter",
    "torch._C.Generator",
)


def _parts(node: Any) -> list[Any]:
    if type(node) is Inert:
        return [*node.arguments, node.state, node.entries, node.items]
    return node.flat if type(node) is Pairs else list(node) if type(node) in (list, tuple) else []


class Objects:
    """Decides on each object once, however many times the pickle refers to it."""

    def __init__(self, limits: Limits) -> None:
        self._limits, self._steps = limits, 0
        self._opened: dict[int, Any] = {}
        self._without_tensors: set[int] = set()
        self.kinds: dict[int, str | None] = {}
        """Those of the modules opened so far, by their `id`."""

    def opened(self, node: Any) -> Any:
        """A module's state dict, the contents of a dict or list of any class, or else the node."""
        if type(node) is not Inert:
            return node
        if id(node) not in self._opened:
            self._opened[id(node)] = self._open(node)
        return self._opened[id(node)]

    def _open(self, node: Inert) -> Any:
        # Many objects can share one vast dict of attributes.
        for attributes in (node.state, *node.arguments[:1]):
            for part in (attributes, *_parts(attributes)):
                self._spend(1 + len(_parts(part)))
        if (state := state_dict_in(node)) is not None:
            self.kinds[id(node)] = kind_of(node)
            return state
        if node.refusal or node.what in _SETTINGS or not self._holds_tensors(node):
            return node
        for contents in (node.entries, node.items):
            if self._holds_tensors(contents):
                return contents
        node.refusal = pickled(node.what)
        return node

    def _spend(self, steps: int) -> None:
        self._steps += steps
        self._limits.check("values", self._steps // 8, "values")

    def _holds_tensors(self, root: Any) -> bool:
        seen, pending = set(), [root]
        while pending:
            node = pending.pop()
            is_unread = type(node) is Inert and node.refusal and node.refusal.what != "object"
            if is_unread or type(node) in (PickledTensor, Storage):
                return True
            if id(node) not in seen and id(node) not in self._without_tensors:
                seen.add(id(node))
                pending += (parts := _parts(node))
                self._spend(len(parts))
        self._without_tensors |= seen
        return False


def shape_of(tensor: Inert) -> Shape:
    """Of a tensor that cannot be read: the first run of sizes that it would be built from."""
    if tensor.refusal and tensor.refusal.what == "object":
        return ()
    inner = (part for each in tensor.arguments[:9] if type(each) is tuple for part in each[:9])
    for each in (*tensor.arguments[:9], *inner):
        sizes = each.arguments[0] if type(each) is Inert and each.arguments else each
        is_short = type(sizes) is tuple and len(sizes) <= 64
        if is_short and all(type(size) is int and size >= 0 for size in sizes):
            return tuple(sizes)
    return ()
