"""PyTorch's `.pt` and `.pth` files, read without torch and without running pickled code.

Nested dicts, lists and modules become dotted names. The format is never written.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from ...checkpoint import Checkpoint
from ...checkpoint.facts import Orientation
from ...checkpoint.record import BARE_TENSOR
from ...checkpoint.snapshot import TensorSnapshot, by_name
from ...core.errors import FormatError, NotACheckpointError, listing
from ...core.limits import PLAUSIBLE_RATIO, Limits
from ...core.messages import Message
from ...core.payloads import InMemory
from ...streams.sources import Source
from ..checks import element_count
from ..detection import HEAD, is_torch_tar
from ..packed import notice_packed
from ..request import Request
from ..unreadable import unreadable
from .constructors import SAVE_STATE, PickledTensor
from .containers import Archive, read_older, read_zip
from .objects import Objects, shape_of
from .pickles import Inert, Pairs
from .views import payload_of

_ARRAYS = ("multiarray._reconstruct", "numeric._frombuffer")


def _label(key: Any, index: int) -> str:
    if type(key) is str and not key.isascii():  # half a surrogate pair can be in no file's names
        return key.encode(errors="backslashreplace").decode()
    return str(key) if type(key) in (str, int, float, bool, type(None)) else f"<key {index}>"


def _children(node: Any) -> Sequence[Any] | None:
    return node.flat[1::2] if type(node) is Pairs else node if type(node) in (list, tuple) else None


def _check_size(root: Any, objects: Objects, limits: Limits) -> None:
    """A pickle can hold one container many times, or inside itself, so each is counted once."""
    counts: dict[int, tuple[int, int]] = {}

    def count(node: Any, depth: int) -> tuple[int, int]:
        node = objects.opened(node)
        if id(node) in counts:
            return counts[id(node)]
        if (children := _children(node)) is None:
            return (0, 1) if type(node) is PickledTensor else (1, 0)
        limits.check("depth", depth, "levels of nesting")
        values, tensors = 1, 0
        for child in children:
            found = count(child, depth + 1)
            values, tensors = values + found[0], tensors + found[1]
        limits.check("values", values, "values")
        limits.check("tensors", tensors, "tensors")
        counts[id(node)] = values, tensors
        return values, tensors

    count(root, 1)


def _leaves(root: Any, limits: Limits, kinds: dict[str, str]) -> Iterator[tuple[str, Any]]:
    """Also fills in the `kinds` of the modules on the way."""
    objects = Objects(limits)
    _check_size(root, objects, limits)
    name_bytes = 0
    pending: list[tuple[str, int, Any]] = [("", 0, root)]
    while pending:
        path, depth, node = pending.pop()
        if type(node) is Inert and (kind := objects.kinds.get(id(node))):
            kinds[path] = kind
        node = objects.opened(node)
        if (children := _children(node)) is None:
            yield path, node
            continue
        keys = node.flat[::2] if type(node) is Pairs else range(len(children))
        steps = [_label(key, index) for index, key in enumerate(keys)]
        name_bytes += len(path) * len(steps) + sum(map(len, steps))
        limits.check("depth", depth + 1, "levels of nesting", path)
        limits.check("header_bytes", name_bytes, "bytes of names")
        prefix = f"{path}." if depth else ""
        pairs = reversed(list(zip(steps, children, strict=True)))
        pending += ((prefix + step, depth + 1, child) for step, child in pairs)


def _is_entry(leaf: Any) -> bool:
    """Whether it is a tensor, or something unreadable that may be or hold one."""
    return type(leaf) is PickledTensor or (type(leaf) is Inert and leaf.refusal is not None)


def _entries(leaves: list[tuple[str, Any]]) -> list[str]:
    """The top-level entries that hold tensors."""
    tops = (name.partition(".")[0] for name, leaf in leaves if _is_entry(leaf))
    return list(dict.fromkeys(tops))


def _under(key: str, leaves: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
    prefix = f"{key}."
    chosen = [
        (key.rpartition(".")[2] if name == key else name.removeprefix(prefix), leaf)
        for name, leaf in leaves
        if name == key or name.startswith(prefix)
    ]
    if not chosen:
        for name, leaf in leaves:
            if type(leaf) is Inert and leaf.refusal and (not name or key.startswith(f"{name}.")):
                raise FormatError(leaf.refusal.cause, tensor=name, hint=leaf.refusal.hint)
        entries = listing(_entries(leaves), 10)
        raise FormatError(
            f"the file has no entry `{key}`",
            hint=Message("Pass {key} with one of {}", entries) if entries else SAVE_STATE,
        )
    return chosen


def _left_out(leaves: list[tuple[str, Any]]) -> list[str]:
    """Each entry without tensors is named once, rather than all that is in it."""
    entries = set(_entries(leaves))
    names = (name for name, leaf in leaves if not _is_entry(leaf) and leaf is not None)
    tops = (name if (top := name.partition(".")[0]) in entries else top for name in names)
    return list(dict.fromkeys(tops))


def _snapshot(
    name: str, leaf: PickledTensor | Inert, contents: Archive, request: Request
) -> TensorSnapshot:
    if isinstance(leaf, Inert):
        assert leaf.refusal
        shape = shape_of(leaf)[: request.limits.rank]
        return unreadable(request.location.name, name, leaf.refusal, shape, 0)
    element_count(name, leaf.shape, request.limits)
    if leaf.storage.inline is None:
        data = payload_of(name, leaf, contents.storages[leaf.storage.key], contents.big_endian)
    else:
        data = payload_of(name, leaf, InMemory(leaf.storage.inline), big_endian=False)
    return TensorSnapshot(name, leaf.dtype, leaf.shape, data)


def _read_container(source: Source, request: Request) -> Archive:
    head = bytes(source.read(0, HEAD))
    if is_torch_tar(head):
        from .tar import read_tar

        return read_tar(source, request)
    return (read_zip if head.startswith(b"PK") else read_older)(source, request)


def read(source: Source, request: Request) -> Checkpoint:
    limits = request.limits
    contents = _read_container(source, request)
    kinds: dict[str, str] = {}
    leaves = everything = list(_leaves(root := contents.root, limits, kinds))
    if (key := request.key) is not None:
        leaves = _under(key, everything)
        inside = (path for path in kinds if f"{path}.".startswith(f"{key}."))
        kinds = {path[len(key) + 1 :]: kinds[path] for path in inside}
    if type(root) is Inert and root.refusal and everything == [("", root)]:  # there is no rest
        raise FormatError(root.refusal.cause, hint=root.refusal.hint)
    tensors = [
        _snapshot(BARE_TENSOR if leaf is root else path, leaf, contents, request)
        for path, leaf in leaves
        if _is_entry(leaf)
    ]
    if not tensors:
        entries = listing(_entries(everything))
        raise (FormatError if entries else NotACheckpointError)(
            f"the entry `{request.key}` holds no tensors"
            if request.key
            else "the file holds no tensors",
            hint=Message("Pass {key} with one of {}", entries) if entries else SAVE_STATE,
        )
    # A stride of zero, or one storage under many names, makes more bytes than the file has.
    total = sum(tensor.nbytes for tensor in tensors)
    if total > limits.inflated_bytes + PLAUSIBLE_RATIO * source.size:
        raise limits.exceeded("inflated_bytes", f"the tensors expand to {total:,} bytes")
    if names := _left_out(leaves):
        request.notices.reasons.append(
            f"left out the entries that are not tensors: {listing(names)}"
        )
    if names := [
        name for name, leaf in leaves if type(leaf) is Inert and leaf.what.endswith(_ARRAYS)
    ]:
        request.notices.add(
            f"left out the NumPy arrays {listing(names)}. If any of them are weights, save them as"
            " torch tensors"
        )
    notice_packed(named := by_name(tensors), request.notices)
    return Checkpoint(
        named, flat_metadata={"format": "pt"}, orientation=Orientation.PYTORCH, module_kinds=kinds
    )
