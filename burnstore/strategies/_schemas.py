"""Models as `#[derive(Module)]` allows them, and their Rust source."""

from collections.abc import Sequence
from itertools import count

from hypothesis import strategies as st

from ..checkpoint.types import (
    Builtin,
    EnumType,
    Items,
    Option,
    Schema,
    Struct,
    Tensor,
    Type,
    Vec,
)
from ..releases import DEFAULT_FOR_RECORDS, Release
from ..schema.builtins import builtin_type
from ..schema.printing.declarations import CONSTANTS, declare
from ._tensors import FIELD_NAMES, written_release

ORIGIN = "a generated model"
_DEEPEST = 3
# Between them, these meet each way in which a built-in's layout has changed.
_BUILTINS = ("Linear", "Embedding", "Conv2d", "LayerNorm", "GroupNorm", "PRelu", "Activation")


class _Drawing:
    def __init__(
        self, draw: st.DrawFn, release: Release, elements: Sequence[str], ranks: Sequence[int]
    ) -> None:
        self.draw, self.numbers = draw, count(1)
        self.params = st.builds(
            Tensor, st.sampled_from(elements), st.sampled_from(ranks or (1, 2, 3, 4))
        )
        # A built-in's tensors are floats, of ranks of its own.
        names = _BUILTINS if "float" in elements and not ranks else ()
        self.builtins = [Builtin(name) for name in names if builtin_type(name, release.minor)]

    def struct(self, name: str, depth: int) -> Struct:
        """Rust wants the backend parameter used, so one field at least is a module."""
        names = self.draw(
            st.lists(st.sampled_from(FIELD_NAMES), min_size=1, max_size=4, unique=True)
        )
        certain = self.draw(st.sampled_from(names))
        fields = (
            (field, self.module(depth + 1) if field == certain else self.field(depth + 1))
            for field in names
        )
        return Struct(name, tuple(fields))

    def field(self, depth: int) -> Type:
        if self.draw(st.booleans()):
            return self.module(depth)
        return self.draw(st.sampled_from(list(CONSTANTS)))

    def module(self, depth: int, optional: bool = True) -> Type:
        forms = ["param", "builtin"] if self.builtins else ["param"]
        if depth < _DEEPEST:
            # A named record spells Some(None) as it does None.
            forms += ["struct", "vec", "array", "tuple", "enum", *["option"] * optional]
        match self.draw(st.sampled_from(forms)):
            case "param":
                return self.draw(self.params)
            case "builtin":
                return self.draw(st.sampled_from(self.builtins))
            case "struct":
                return self.struct(f"Block{next(self.numbers)}", depth)
            case "vec":
                return Vec(self.module(depth + 1))
            case "array":
                return Items((self.module(depth + 1),) * self.draw(st.integers(1, 2)), "array")
            case "tuple":
                return Items((self.module(depth + 1), self.module(depth + 1)), "tuple")
            case "enum":
                variants = tuple((name, self.module(depth + 1)) for name in ("First", "Second"))
                return EnumType(f"Choice{next(self.numbers)}", variants)
        return Option(self.module(depth + 1, optional=False))


def draw_model(
    draw: st.DrawFn,
    release: Release,
    elements: Sequence[str] = ("float", "int", "bool"),
    ranks: Sequence[int] = (),
) -> Struct:
    """A model whose tensors have only these elements and, if any are given, these ranks."""
    return _Drawing(draw, release, elements, ranks).struct("Model", 0)


@st.composite
def schemas(draw: st.DrawFn, *, burn: str = str(DEFAULT_FOR_RECORDS)) -> Schema:
    """Models of parameters, built-ins, constants, structs, enums, options, vecs and tuples."""
    return Schema(draw_model(draw, written_release(burn)), ORIGIN)


def rust_source(schema: Schema) -> str:
    """The declarations of a generated model."""
    return declare(schema.root, DEFAULT_FOR_RECORDS)
