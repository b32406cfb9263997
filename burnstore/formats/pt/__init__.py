"""PyTorch's `.pt` and `.pth` files, read without torch and without running pickled code.

Nested dicts and lists become dotted names. The format is never written.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from ...checkpoint import Checkpoint
from ...checkpoint.facts import Orientation
from ...checkpoint.record import BARE_TENSOR
from ...checkpoint.snapshot import TensorSnapshot, by_name
from ...core.errors import FormatError, NotACheckpointError, listing
from ...core.limits import PLAUSIBLE_RATIO, Limits
from ...streams.sources import Source
from ..checks import element_count
from ..request import Request
from .constructors import SAVE_STATE, Tensor
from .containers import read_older, read_zip
from .pickles import Inert, Pairs
from .views import payload_of


def _label(key: Any, index: int) -> str:
    return str(key) if type(key) in (str, int, float, bool, type(None)) else f"<key {index}>"


def _children(node: Any) -> Sequence[Any] | None:
    return node.flat[1::2] if type(node) is Pairs else node if type(node) in (list, tuple) else None


def _check_size(root: Any, limits: Limits) -> None:
    """A pickle can hold one container many times, or inside itself, so each is counted once."""
    counts: dict[int, tuple[int, int]] = {}

    def count(node: Any, depth: int) -> tuple[int, int]:
        if id(node) in counts:
            return counts[id(node)]
        if (children := _children(node)) is None:
            return (0, 1) if type(node) is Tensor else (1, 0)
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


def _leaves(root: Any, limits: Limits) -> Iterator[tuple[str, Any]]:
    _check_size(root, limits)
    name_bytes = 0
    pending: list[tuple[str, int, Any]] = [("", 0, root)]
    while pending:
        path, depth, node = pending.pop()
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


def _entries(leaves: list[tuple[str, Any]]) -> list[str]:
    """The top-level entries that hold tensors."""
    tops = (name.partition(".")[0] for name, leaf in leaves if type(leaf) is Tensor)
    return list(dict.fromkeys(tops))


def _under(key: str, leaves: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
    prefix = f"{key}."
    chosen = [
        (key.rpartition(".")[2] if name == key else name.removeprefix(prefix), leaf)
        for name, leaf in leaves
        if name == key or name.startswith(prefix)
    ]
    if not chosen:
        _refuse_objects([(name, leaf) for name, leaf in leaves if _holds(name, key)], [])
        entries = listing(_entries(leaves), 10)
        raise FormatError(
            f"the file has no entry `{key}`",
            hint=f"Pass --key with one of {entries}" if entries else SAVE_STATE,
        )
    return chosen


def _holds(name: str, key: str) -> bool:
    return not name or key.startswith(f"{name}.")


def _refuse_objects(leaves: list[tuple[str, Any]], entries: list[str]) -> None:
    for name, leaf in leaves:
        if type(leaf) is Inert and leaf.refusal:
            cause, hint = leaf.refusal
            others = [entry for entry in entries if entry != name.partition(".")[0]]
            if others and hint == SAVE_STATE:
                hint += f"; or read one entry with --key: {listing(others)}"
            raise FormatError(cause, tensor=name, hint=hint)


def _left_out(leaves: list[tuple[str, Any]]) -> list[str]:
    """Each entry without tensors is named once, rather than all that is in it."""
    entries = set(_entries(leaves))
    names = (name for name, leaf in leaves if type(leaf) is not Tensor and leaf is not None)
    tops = (name if (top := name.partition(".")[0]) in entries else top for name in names)
    return list(dict.fromkeys(tops))


def read(source: Source, request: Request) -> Checkpoint:
    limits = request.limits
    contents = (read_zip if source.read(0, 2) == b"PK" else read_older)(source, request)
    leaves = everything = list(_leaves(contents.root, limits))
    if request.key is not None:
        leaves = _under(str(request.key), everything)
    _refuse_objects(leaves, _entries(leaves) if request.key is None else [])
    tensors, total = [], 0
    for path, leaf in leaves:
        if type(leaf) is Tensor:
            name = BARE_TENSOR if leaf is contents.root else path
            total += element_count(name, leaf.shape, limits) * leaf.dtype.itemsize
            data = payload_of(name, leaf, contents.storages[leaf.storage.key], contents.big_endian)
            tensors.append(TensorSnapshot(name, leaf.dtype, leaf.shape, data))
    if not tensors:
        entries = listing(_entries(everything))
        raise (FormatError if entries else NotACheckpointError)(
            f"the entry `{request.key}` holds no tensors"
            if request.key
            else "the file holds no tensors",
            hint=f"Pass --key with one of {entries}" if entries else SAVE_STATE,
        )
    # A stride of zero, or one storage under many names, makes more bytes than the file has.
    if total > limits.inflated_bytes + PLAUSIBLE_RATIO * source.size:
        raise limits.exceeded("inflated_bytes", f"the tensors expand to {total:,} bytes")
    if names := _left_out(leaves):
        request.notices.add(f"left out what is no tensor: {listing(names)}")
    return Checkpoint(by_name(tensors), orientation=Orientation.PYTORCH)
