"""The one `Schema` type. Rust source knows types but no sizes, and a checkpoint the reverse."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, ClassVar

from ..core.dtypes import DType
from ..core.frozen import frozen
from ..core.ids import ParamId, id_value
from ..releases import Release
from .facts import Usage
from .record import Node


@frozen
class Const:
    """A field whose value is not stored."""


@frozen
class Unit:
    """Rust's `()`: like a constant, but no byte in bincode."""


@frozen
class Value:
    """A number, bool or string stored by value. `rust` is its type, such as "usize", if known."""

    rust: str | None


@frozen
class Tensor:
    element: str | None
    """"float", "int" or "bool"."""
    rank: int | None
    is_param: bool = True


@frozen
class Struct:
    """`name` is None for a map seen in a file, which with one field might be an enum instead."""

    name: str | None
    fields: tuple[tuple[str, Type], ...]
    builtin: bool = False


@frozen
class EnumType:
    """`variants` are in index order. `default` stands where no tensor shows the variant."""

    name: str
    variants: tuple[tuple[str, Type], ...]
    default: str | None = None


@frozen
class Option:
    inner: Type


@frozen
class Vec:
    """A `Vec` of unknown length."""

    item: Type
    array: Unknown | None = None
    """Set for an array whose length the source does not tell, which bincode does not either."""


@frozen
class Items:
    """A known run of items. `form` is "array", "tuple" or "vec"; a file does not tell which.

    A Python tuple of one type is "uniform": it may stand for an array or for a tuple.
    """

    items: tuple[Type, ...]
    form: str | None

    def is_counted(self, release: Release) -> bool:
        """Whether bincode puts the length first."""
        return self.form == "vec" or (self.form == "array" and release.arrays_are_counted)


@frozen
class IdMap:
    """A map keyed by parameter id, as an optimizer keeps."""

    value: Type


@frozen
class Builtin:
    """One of Burn's own types, whose fields depend on the release."""

    name: str


@frozen
class Collapsing:
    """A field whose type mentions no type parameter: `inner` to 0.20, and a constant in 0.21."""

    inner: Type


@frozen
class Unknown:
    """What Rust source does not tell. It is an error only once a model turns out to need it."""

    cause: str
    place: str
    """The file and the line."""
    hint: str


@frozen
class Unseen(Const, Unknown):
    """An unknown type in source that names no backend, where nothing shows if it holds tensors.

    A checkpoint that has none there is laid out as if for a constant, and the type is named.
    """


Type = (Const | Unit | Value | Tensor | Struct | EnumType | Option | Vec | Items | IdMap) | (
    Builtin | Collapsing | Unknown
)
CONST = Const()


@frozen
class KnownTensor:
    shape: tuple[int, ...]
    dtype: DType
    stored_id: ParamId | None = None

    @property
    def param_id(self) -> int | None:
        return None if self.stored_id is None else id_value(self.stored_id)


@frozen
class Verbatim:
    """The bytes around the tensors of a bincode record, kept where their types are not known."""

    release: Release
    tensors: list[tuple[bytes, str, bool]]
    """What lies before each tensor, its name, and whether it has an id."""
    tail: bytes
    doubt: str | None
    """Why a cast would not be safe."""


@frozen
class ConfigCall:
    """A place where Rust source makes the config of a module or an optimizer."""

    COMPUTED: ClassVar[str] = "?"

    module: str
    """The config's name, less `Config`."""
    settings: dict[str, str]
    """The code of each value that it may be given, or `COMPUTED` where that cannot be followed."""
    place: str
    """The file and the line."""


@dataclass(frozen=True, eq=False)
class Schema:
    root: Type
    origin: str
    """Where it came from, for messages: "Model (src/model.rs)", or a checkpoint's path."""
    tensors: dict[str, KnownTensor] | None = None
    """Every tensor, where the source has sizes."""
    in_field_order: bool = True
    """Whether `tensors` is in the model's field order, which safetensors does not keep."""
    example: Node = None
    """A record of this model, for the variants and lengths that no tensor shows."""
    has_constants: bool = True
    """False for a flat file, which shows tensors only."""
    kinds: dict[str, str] = field(default_factory=dict)
    """Kinds by module path that `root` cannot show."""
    release: Release | None = None
    """The release of the record that this was read from, which showed values and no types."""
    written_for: Release | None = None
    """The Burn that the source's Cargo.toml asks for."""
    fallback: bool = False
    """Whether to try this root only where no other fits, as with a feature that is off."""
    features: str | None = None
    """The `cfg` options that it is built under, where others would give it another layout."""
    verbatim: Verbatim | None = None
    settings: dict[tuple[str, str], bool | None] = field(default_factory=dict)
    """How the model's code configures its built-ins: see `schema.settings`."""
    usage: Usage = field(default_factory=Usage)
    config_calls: tuple[ConfigCall, ...] = ()
    raw_fields: frozenset[tuple[str, str]] | None = None
    """Each struct's name with a field that it declares with `r#`. Only Rust source tells."""

    @property
    def build(self) -> str:
        return f"read {self.origin} as it is built under {self.features}"

    @property
    def has_types(self) -> bool:
        """Whether `root` tells every byte of a bincode record."""
        return self.has_constants and self.release is None and self.verbatim is None


class DeclaresSchema:
    """The base of classes that can serve as a schema, as can their instances."""

    @classmethod
    def _schema_of(cls, given: Any) -> Schema:
        """Returns the schema of this class, or of an instance, which also knows sizes."""
        raise NotImplementedError
