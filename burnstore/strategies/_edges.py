"""The rare cases that break readers. A file has one of them at most."""

from collections.abc import Iterable
from typing import NamedTuple

from ..checkpoint.facts import Format, Target
from ..core.dtypes import DType
from ..core.payloads import CHUNK
from ..releases import Release
from ._dice import Dice
from ._tensors import Choice, Shape, chosen

_FLAT = (Format.BURNPACK, Format.SAFETENSORS)
_TEXT = (Format.JSON, Format.SAFETENSORS)
_NAMED = (*_FLAT, Format.MSGPACK, Format.JSON)
_ANY = (*_NAMED, Format.BINCODE)
_BURNS = tuple(each for each in _ANY if each.is_burns)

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
    "flex32": (_BURNS, (0,)),
    "bool8": (_BURNS, (0,)),
    "bool32": (_BURNS, (0,)),
    "optimizer": (_BURNS, (0,)),
    "scheduler": (_BURNS, (0,)),
}
TAGGING = {
    "flex32": (DType.F32, "Flex32"),
    "bool8": (DType.BOOL, {"Bool": "U8"}),
    "bool32": (DType.BOOL, {"Bool": "U32"}),
}
"""The edges that give a dtype the tag that a GPU backend writes."""
STATES = frozenset(("optimizer", "scheduler"))
"""The edges that put training state in place of a model."""
SHAPING = frozenset(("length", "side", "huge"))
"""The edges that choose a tensor's shape."""
NAMING = frozenset(("name", "many", "hole", "empty", "scalars"))
"""The edges that choose what the file holds."""
EVERYDAY = STATES.union(TAGGING)
"""What Burn writes every day, though few readers expect it."""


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
    """The names asked for, which may be none. `no-gaps` takes one away, by default from all."""
    if given is None:
        return list(_EDGES)
    words = [str(given)] if isinstance(given, str | DType) else list(map(str, given))
    if not words:
        return []
    chosen([word.removeprefix("no-") for word in words], _EDGES, "edge")
    wanted = [word for word in words if word in _EDGES] or _EDGES
    return [name for name in wanted if f"no-{name}" not in words]


def edges_of(names: Iterable[str], target: Target, release: Release) -> list[Edge]:
    """Each size of each of these edges that such a file can have."""
    possible = {
        "gzip": target.gzipped,
        "padding": release.pads_burnpack,
        "scalars": release.has_scalars,
        "gaps": release.pads_burnpack,
        "listed": bool(release.dtype_names),
        "flex32": "Flex32" in release.dtype_names,
        "bool8": release.bool_names_its_store,
        "bool32": release.bool_names_its_store,
    } | dict.fromkeys(STATES, target.format.is_record or release.has_scalars)
    return [
        Edge(name, size)
        for name in names
        if target.format in _EDGES[name][0] and possible.get(name, True)
        for size in _EDGES[name][1]
    ]


def draw_edge(dice: Dice, edges: list[Edge]) -> Edge:
    """Half of all the edges drawn are everyday ones."""
    if not edges or not dice.chance(1 / 3):
        return ORDINARY
    everyday = [edge for edge in edges if edge.name in EVERYDAY]
    return dice.pick(everyday if dice.chance() and everyday else edges)
