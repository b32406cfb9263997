"""Models as `#[derive(Module)]` allows them, and their Rust source."""

from collections.abc import Sequence
from functools import cache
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
from ._dice import Dice, strategy_of
from ._tensors import FIELD_NAMES, written_release

ORIGIN = "a generated model"
_DEEPEST = 3
_CONSTANTS = list(CONSTANTS)
# Between them, these meet each way in which a built-in's layout has changed.
_BUILTINS = ("Linear", "Embedding", "Conv2d", "LayerNorm", "GroupNorm", "PRelu", "Activation")


@cache
def _builtins_of(release: Release) -> list[Builtin]:
    return [Builtin(name) for name in _BUILTINS if builtin_type(name, release.minor)]


class _Drawing:
    def __init__(
        self, dice: Dice, release: Release, elements: Sequence[str], ranks: Sequence[int]
    ) -> None:
        self.dice, self.numbers = dice, count(1)
        self.elements, self.ranks = elements, ranks or (1, 2, 3, 4)
        # A built-in's tensors are floats, of ranks of its own.
        self.builtins = _builtins_of(release) if "float" in elements and not ranks else []

    def struct(self, name: str, depth: int) -> Struct:
        fields: dict[str, Type] = {}
        for _ in self.dice.parts(1, 4, more=0.4):
            field = self.dice.pick([each for each in FIELD_NAMES if each not in fields])
            is_constant = self.dice.chance(0.4)
            fields[field] = self.dice.pick(_CONSTANTS) if is_constant else self.module(depth + 1)
        if all(kind in _CONSTANTS for kind in fields.values()):
            # Rust wants the backend parameter used, so one field at least is a module.
            fields[self.dice.pick(list(fields))] = self.module(depth + 1)
        return Struct(name, tuple(fields.items()))

    def module(self, depth: int, optional: bool = True) -> Type:
        forms = ["param", "builtin"] if self.builtins else ["param"]
        if depth < _DEEPEST:
            # A named record spells Some(None) as it does None.
            forms += ["struct", "vec", "array", "tuple", "enum", *["option"] * optional]
        match self.dice.pick(forms):
            case "param":
                return Tensor(self.dice.pick(self.elements), self.dice.pick(self.ranks))
            case "builtin":
                return self.dice.pick(self.builtins)
            case "struct":
                return self.struct(f"Block{next(self.numbers)}", depth)
            case "vec":
                return Vec(self.module(depth + 1))
            case "array":
                return Items((self.module(depth + 1),) * self.dice.pick((1, 2)), "array")
            case "tuple":
                return Items((self.module(depth + 1), self.module(depth + 1)), "tuple")
            case "enum":
                variants = tuple((name, self.module(depth + 1)) for name in ("First", "Second"))
                return EnumType(f"Choice{next(self.numbers)}", variants)
        return Option(self.module(depth + 1, optional=False))


def draw_model(
    dice: Dice,
    release: Release,
    elements: Sequence[str] = ("float", "int", "bool"),
    ranks: Sequence[int] = (),
) -> Struct:
    """A model whose tensors have only these elements and, if any are given, these ranks."""
    return _Drawing(dice, release, elements, ranks).struct("Model", 0)


def schemas(*, burn: str = str(DEFAULT_FOR_RECORDS)) -> st.SearchStrategy[Schema]:
    """Models of parameters, built-ins, constants, structs, enums, options, vecs and tuples."""
    release = written_release(burn)
    return strategy_of("schemas", lambda dice: Schema(draw_model(dice, release), ORIGIN))


def rust_source(schema: Schema) -> str:
    """The declarations of a generated model."""
    return declare(schema.root, DEFAULT_FOR_RECORDS)
