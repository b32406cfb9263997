"""A checkpoint of any format: named snapshots, with what else its file held."""

from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

from .errors import ConversionError
from .notices import Notices
from .record import Record
from .releases import Release
from .snapshot import TensorSnapshot

KINDS_KEY = "burnstore.kinds"
ORIGINS_KEY = "burnstore.pytorch"
Scalar = int | float | bool


class Signed(int):
    """A scalar that Burn tags `Int` although it is not negative."""

    __slots__ = ()


class Resource(Protocol):
    def close(self) -> None: ...
    def require_unchanged(self) -> None: ...


@dataclass(frozen=True, eq=False, repr=False)
class Checkpoint(Mapping[str, TensorSnapshot]):
    """An ordered, read-only mapping of name to `TensorSnapshot`.

    `format`, `burn_version`, `kind`, `metadata`, `scalars` and `close` are public. The other
    fields serve the pipeline.
    """

    tensors: dict[str, TensorSnapshot]
    format: str | None = None
    burn_version: str | None = None
    kind: str = "model"
    metadata: dict[str, str] = field(default_factory=dict)
    scalars: dict[str, Scalar] = field(default_factory=dict)

    path: str = "<arrays>"
    size: int = 0
    release: Release | None = None
    """The release whose layout the source has, where it is one of Burn's own formats."""
    record: Record | None = None
    envelope: dict[str, str] | None = None
    """A record's five strings. `metadata` shows them too, but no other format takes them."""
    schema: Any = None
    """The `Schema`, from the layer above, that the names and the tree are known to follow."""
    positional: bool = False
    """Whether the names are placeholders, because the file has none."""
    recast: bool = False
    """Whether some tensor's type is no longer the one that `envelope` was written for."""
    decisions: tuple[str, ...] = ()
    """What was decided about tensors and why, for a dry run to show."""
    notices: Notices = field(default_factory=Notices)
    resources: list[Resource] = field(default_factory=list)

    def __getitem__(self, name: str) -> TensorSnapshot:
        return self.tensors[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.tensors)

    def __len__(self) -> int:
        return len(self.tensors)

    def keys(self) -> KeysView[str]:
        return self.tensors.keys()

    def values(self) -> ValuesView[TensorSnapshot]:
        return self.tensors.values()

    def items(self) -> ItemsView[str, TensorSnapshot]:
        return self.tensors.items()

    @property
    def own_metadata(self) -> dict[str, str]:
        """The metadata that is not a record's envelope."""
        return {} if self.metadata == self.envelope else self.metadata

    def with_values(self, tensors: Iterable[TensorSnapshot]) -> Self:
        """The same names with other snapshots, so that the tree still holds."""
        named = {tensor.name: tensor for tensor in tensors}
        recast = any(named[name].dtype is not old.dtype for name, old in self.tensors.items())
        return replace(self, tensors=named, recast=self.recast or recast)

    def with_names(self, tensors: Iterable[TensorSnapshot]) -> Self:
        """Other names, so that whatever was keyed by the old ones is dropped."""
        named: dict[str, TensorSnapshot] = {}
        for tensor in tensors:
            if tensor.name in named:
                raise ConversionError(
                    "two tensors would get this name",
                    tensor=tensor.name,
                    hint="Change --rename, or --exclude one of them",
                )
            named[tensor.name] = tensor
        metadata = {key: text for key, text in self.metadata.items() if key != KINDS_KEY}
        return replace(self, tensors=named, metadata=metadata, record=None, schema=None)

    def require_unchanged(self) -> None:
        for resource in self.resources:
            resource.require_unchanged()

    def close(self) -> None:
        for resource in self.resources:
            resource.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Checkpoint {self.path!r}: {self.format}, {len(self)} tensors>"
