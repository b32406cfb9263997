"""The rare cases that break readers. A file has one of them at most."""

from collections.abc import Iterable
from typing import NamedTuple

from hypothesis import strategies as st

from ..checkpoint.facts import Format, Target
from ..core.payloads import CHUNK
from ..releases import Release
from ._tensors import Choice, Shape, chosen

_ONE_IN = 5
_FLAT = (Format.BURNPACK, Format.SAFETENSORS)
_TEXT = (Format.JSON, Format.SAFETENSORS)
_NAMED = (*_FLAT, Format.MSGPACK, Format.JSON)
_ANY = (*_NAMED, Format.BINCODE)

# The formats that have each edge, and its sizes. These lie where a varint, a MessagePack length or
# a CBOR length takes its next width, or where one that is read as signed turns negative.
_EDGES: dict[str, tuple[tuple[Format, ...], tuple[int, ...]]] = {
    "length": (_ANY, (128, 250, 251, 255, 256, 257, 1 << 15, (1 << 16) - 1, 1 << 16)),
    "side": (_ANY, (23, 24, 128, 251, 256, 1 << 16, 1 << 32)),
    "huge": (_ANY, (CHUNK + 1,)),
    "name": (_NAMED, (23, 24, 31, 32, 255, 256, 1 << 16)),
    "many": (_ANY, (16, 24, 251, 256)),
    "hole": ((Format.MSGPACK, Format.JSON, Format.BINCODE), (0,)),
    "empty": (_FLAT, (0,)),
    "scalars": ((Format.BURNPACK,), (0,)),
    "padding": ((Format.BURNPACK,), (0, 1, 255)),
    "wide": ((Format.BURNPACK, Format.MSGPACK), (1, 2, 4, 8)),
    "signed": ((Format.MSGPACK,), (1, 2, 4, 8)),
    "indefinite": ((Format.BURNPACK,), (0,)),
    "reordered": (_NAMED, (0,)),
    "unknown": (_NAMED, (0,)),
    "listed": ((Format.MSGPACK,), (0,)),
    "gaps": ((Format.BURNPACK,), (256,)),
    "spaced": (_TEXT, (0,)),
    "escaped": (_TEXT, (0,)),
    "gzip": (_ANY, (0,)),
}
SHAPING = frozenset(("length", "side", "huge"))
"""The edges that choose a tensor's shape."""
NAMING = frozenset(("name", "many", "hole", "empty", "scalars"))
"""The edges that choose what the file holds."""


class Edge(NamedTuple):
    name: str
    size: int = 0

    def __str__(self) -> str:
        return f"{self.name} {self.size}" if len(_EDGES[self.name][1]) > 1 else self.name

    def shape(self, rank: int, itemsize: int) -> Shape:
        """The shape that an edge in `SHAPING` asks for."""
        side = self.size if self.name == "side" else -(-self.size // itemsize)
        if side >> 32:  # only an empty tensor can have such a side and stay small
            return (0,) * (rank - 1) + (side,) if rank > 1 else (0,)
        return (1,) * (rank - 1) + (side,)


ORDINARY = Edge("")


def edge_names(given: Choice) -> list[str]:
    """The names asked for, which may be none."""
    given = given if isinstance(given, str | None) else list(given)
    return [] if given == [] else chosen(given, _EDGES, "edge")


def edges_of(names: Iterable[str], target: Target, release: Release) -> list[Edge]:
    """Each size of each of these edges that such a file can have."""
    possible = {
        "gzip": target.gzipped,
        "padding": release.pads_burnpack,
        "scalars": release.has_scalars,
        "gaps": release.pads_burnpack,
        "listed": bool(release.dtype_names),
    }
    return [
        Edge(name, size)
        for name in names
        if target.format in _EDGES[name][0] and possible.get(name, True)
        for size in _EDGES[name][1]
    ]


def draw_edge(draw: st.DrawFn, edges: list[Edge]) -> Edge:
    if not edges or draw(st.integers(1, _ONE_IN)) < _ONE_IN:
        return ORDINARY
    return draw(st.sampled_from(edges))
