"""A checkpoint of any format: named snapshots, with what else its file held."""

from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

from ..core.names import parent_of
from ..core.notices import Notices
from ..core.shown import Shown
from .facts import Orientation, Origin
from .kinds import LazyKinds, label_kinds
from .recipes import History
from .record import Record
from .snapshot import Provenance, TensorSnapshot
from .types import Schema

Scalar = int | float | bool


class Signed(int):
    """A scalar that Burn tags `Int` although it is not negative."""

    __slots__ = ()


@dataclass(frozen=True, eq=False, repr=False)
class Checkpoint(Shown, Mapping[str, TensorSnapshot]):
    """An ordered, read-only mapping of name to `TensorSnapshot`.

    `format`, `burn_version`, `kind`, `metadata`, `scalars` and `close` are public. The other
    fields are the facts that the pipeline goes by.
    """

    tensors: dict[str, TensorSnapshot]
    kind: str = "model"
    flat_metadata: dict[str, str] = field(default_factory=dict)
    """The metadata of a flat file. A record has its envelope instead."""
    scalars: dict[str, Scalar] = field(default_factory=dict)

    origin: Origin = field(default_factory=Origin)
    orientation: Orientation = Orientation.UNKNOWN
    module_kinds: Mapping[str, str] = field(default_factory=dict)
    """Module path to kind. Snapshots show these only once `label_snapshots` has copied them."""
    history: History | None = None
    """None unless the tensors were imported from PyTorch."""
    followed: Mapping[str, str] = field(default_factory=dict)
    """Some tensors whose renaming a step wants to follow: each present name, and the first one."""
    record: Record | None = None
    schema: Schema | None = None
    """What the names and the tree are known to follow."""
    recast: bool = False
    """Whether some tensor's type is no longer the one that the source was written with."""
    notices: Notices = field(default_factory=Notices)

    @property
    def format(self) -> str | None:
        return self.origin.format.label(self.origin.gzipped) if self.origin.format else None

    @property
    def metadata(self) -> dict[str, str]:
        return self.flat_metadata or dict(self.origin.envelope or {})

    @property
    def is_from_record(self) -> bool:
        """Whether the file was a record, even if a step has since taken its tree apart."""
        return self.origin.envelope is not None

    @property
    def burn_version(self) -> str | None:
        return self.origin.stamp

    def __getitem__(self, name: str) -> TensorSnapshot:
        return self.tensors[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.tensors)

    def __contains__(self, name: object) -> bool:
        return name in self.tensors

    def __len__(self) -> int:
        return len(self.tensors)

    def keys(self) -> KeysView[str]:
        return self.tensors.keys()

    def values(self) -> ValuesView[TensorSnapshot]:
        return self.tensors.values()

    def items(self) -> ItemsView[str, TensorSnapshot]:
        return self.tensors.items()

    def kind_holding(self, name: str) -> str | None:
        """The kind of the module whose field the tensor is, where that is known."""
        return self.module_kinds.get(parent_of(name))

    def with_kinds(self, kinds: Mapping[str, str]) -> Self:
        """Adds module kinds, which prevail over those that it had."""
        if not kinds:
            return self
        merge = partial(_merged, self.module_kinds, dict(kinds))
        is_lazy = isinstance(self.module_kinds, LazyKinds)
        return replace(self, module_kinds=LazyKinds(merge) if is_lazy else merge())

    def label_snapshots(self) -> Self:
        """Gives each snapshot the kinds of the modules that hold it, for a user to see."""
        return replace(self, tensors=label_kinds(self.tensors, self.module_kinds))

    def hand_over(self) -> Self:
        """Labels the snapshots for a user, who may mix them with those of other checkpoints."""
        labelled, provenance = self.label_snapshots(), Provenance(self.orientation)
        for tensor in labelled.values():
            tensor.provenance = provenance
        return labelled

    def with_values(self, tensors: Iterable[TensorSnapshot]) -> Self:
        """The same names with other snapshots, so that the tree still holds."""
        named = {tensor.name: tensor for tensor in tensors}
        recast = any(named[name].dtype is not old.dtype for name, old in self.tensors.items())
        return replace(self, tensors=named, recast=self.recast or recast)

    def require_unchanged(self) -> None:
        for source in self.origin.sources:
            source.require_unchanged()

    def close(self) -> None:
        self.origin.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _ipython_key_completions_(self) -> list[str]:
        return list(self.tensors)


def _merged(old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, str]:
    return {**old, **new}
