"""The Rust types that give a checkpoint's tensors their names.

A file shows one value of each type. So the items of a list are merged into one type, in which
what some of them lack is an `Option`.
"""

import re
import sys
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import chain, count

from ..._codec import Slot
from ...checkpoint import Checkpoint
from ...checkpoint.facts import Orientation
from ...checkpoint.kinds import kinds_holding
from ...checkpoint.record import Node
from ...checkpoint.types import CONST, Builtin, EnumType, Items, Option, Struct, Tensor, Type, Vec
from ...core.errors import ConversionError
from ...core.limits import Limits
from ...core.messages import Message
from ...core.names import names_variant, with_raw_prefixes
from ...modules.findings import ModuleKinds
from ...releases import Release
from ...releases.modules import NAMES
from ..builtins import field_for
from ..infer import Recogniser
from .configs import Config, config_for
from .declarations import GAP
from .settings import settings_at, with_settings

_LONGEST_TUPLE = 10  # of those that Burn takes for a module
_TAKEN = NAMES | {"B", "Backend", "Bool", "Box", "Config", "Debug", "Device", "Float", "Int"}
_TAKEN |= {"Module", "None", "Ok", "Err", "Option", "Param", "Result", "Self", "Shape", "Some"}
_TAKEN |= {"Clone", "Default", "Into", "From", "String", "Tensor", "TensorData", "Vec"}
# For a module whose kind is not recorded, the likeliest first.
_GUESSES = [
    *(f"Conv{family}{rank}d" for family in ("", "Transpose") for rank in (1, 2, 3)),
    *("BatchNorm", "RmsNorm", "LayerNorm", "PRelu", "MultiHeadAttention"),
    *("PositionWiseFeedForward", "SwiGlu", "TransformerEncoder", "TransformerDecoder"),
    *("Lstm", "BiLstm", "Gru", "BiGru", "Rnn", "BiRnn"),
]


@dataclass
class Layout:
    root: Type = CONST
    configs: dict[int, Config] = field(default_factory=dict)
    """For each node of the tree that is a built-in, by its `id`."""
    variants: dict[int, str] = field(default_factory=dict)
    """Likewise, for the items that became variants of an enum which the file does not have."""
    renamed: dict[str, str] = field(default_factory=dict)
    """The field for each part of a name that Rust does not allow."""


def _merged(one: Type, other: Type, anyhow: bool = False) -> Type | None:
    """A type of which both could be values. CONST stands for a gap.

    Unless `anyhow`, structs with few fields in common are different things.
    """
    if one == other:
        return one
    match one, other:
        case (Option(inner), rest) | (rest, Option(inner)):
            rest = rest.inner if isinstance(rest, Option) else rest
            both = inner if rest == CONST else _merged(inner, rest, anyhow)
            return both and Option(both)
        case _ if CONST in (one, other):
            return Option(other if one == CONST else one)
        case Vec(first), Vec(second):
            return (both := _merged(first, second, anyhow)) and Vec(both)
        case Items(first), Items(second) if len(first) == len(second):
            items = [_merged(a, b, anyhow) for a, b in zip(first, second, strict=True)]
            return Items(tuple(filter(None, items)), "tuple") if all(items) else None
        case (Struct(fields=ours), Struct(fields=theirs)) | (
            EnumType(_, ours),
            EnumType(_, theirs),
        ):
            return _merged_parts(one, dict(ours), dict(theirs), anyhow)
    return None


def _merged_parts(
    like: Type, ours: dict[str, Type], theirs: dict[str, Type], anyhow: bool
) -> Type | None:
    is_enum = isinstance(like, EnumType)
    if not (is_enum or anyhow) and 2 * len(ours.keys() & theirs) < min(len(ours), len(theirs)):
        return None
    parts = []
    for name, either in (ours | theirs).items():
        absent = either if is_enum else CONST
        if not (both := _merged(ours.get(name, absent), theirs.get(name, absent), anyhow=True)):
            return None
        parts.append((name, both))
    return EnumType("", tuple(parts)) if is_enum else Struct(None, tuple(parts))


def _all_merged(items: list[Type], anyhow: bool = False) -> Type | None:
    first: Type | None = items[0]
    return reduce(lambda one, other: one and _merged(one, other, anyhow), items, first)


class _Builder:
    def __init__(
        self, checkpoint: Checkpoint, release: Release, is_import: bool, norm_first: bool | None
    ) -> None:
        self.layout, self._tensors, self._release = Layout(), checkpoint, release
        self._is_import, self._norm_first = is_import, norm_first
        is_torch = checkpoint.orientation is Orientation.PYTORCH
        self._kinds = {} if is_torch else kinds_holding(checkpoint, checkpoint.module_kinds)
        self._recogniser = Recogniser(checkpoint, release, self._kinds)
        # A record shows every built-in, and in another layout than Burn's a guess would mislead.
        self._may_guess = checkpoint.orientation is Orientation.BURN and not checkpoint.record

    @cached_property
    def _modules(self) -> ModuleKinds:
        # `tree` was nested from these names, which has held them to the limits already.
        return ModuleKinds(self._tensors, Limits(depth=sys.maxsize), is_complete=False)

    def _guesses(self, path: str) -> list[str]:
        if self._kinds or self._is_import:  # then a matrix without a kind is meant to have none
            return _GUESSES
        if self._modules.of(self._modules.root.at(path)).kind == "Embedding":
            return ["Embedding", "Linear", *_GUESSES]
        return ["Linear", *_GUESSES]

    def _builtin(self, node: dict[str, Node], path: str) -> Builtin | None:
        declared = self._kinds.get(path, "")
        is_open = self._may_guess and (declared not in NAMES or declared.startswith("Conv"))
        for kind in [declared, *(self._guesses(path) if is_open else ())]:
            if not self._recogniser.matches(Builtin(kind), node, self._release.minor):
                continue
            if config := config_for(kind, node, self._tensors, self._norm_first):
                settings = settings_at(self._tensors.origin.config, path)
                config = with_settings(config, kind, settings, self._release)
                doubts = ("" if kind == declared else f"whether it is a {kind}", config.untold)
                untold = "; ".join(filter(None, doubts))
                self.layout.configs[id(node)] = config._replace(untold=untold)
                return Builtin(kind)
        return None

    def type_of(self, node: Node, path: str, opened: bool = False) -> Type:
        """With `opened`, the node is a struct even if it has the tensors of a built-in."""
        dot = f"{path}." if path else ""
        if isinstance(node, Slot):
            tensor = self._tensors[node.name]
            return Tensor(tensor.dtype.element, len(tensor.shape) or 1)
        if type(node) is list:
            return self._list(node, path)
        if node is None:
            return CONST
        if not opened and (builtin := self._builtin(node, path)):
            return builtin
        parts = []
        for step, child in node.items():
            if (name := field_for(step)) != step.removeprefix("r#"):
                if not self._is_import or name in node:
                    raise _no_field(dot + step, step, name + "_" * (name in node))
                self.layout.renamed[step] = name
            parts.append((name, self.type_of(child, dot + step)))
        if len(dict(parts)) < len(parts):
            raise _no_field(dot + step, step, f"{name}_")
        if len(parts) == 1 and names_variant(step) and step == name and path and not opened:
            return EnumType("", tuple(parts))
        return Struct(None, tuple(parts))

    def _list(self, nodes: list[Node], path: str) -> Type:
        dot = f"{path}." if path else ""
        items = [self.type_of(node, f"{dot}{index}") for index, node in enumerate(nodes)]
        if item := _all_merged(items):
            return Vec(item)
        if len(items) <= _LONGEST_TUPLE and self._release.counts_in_tuples:
            return Items(tuple(GAP if each == CONST else each for each in items), "tuple")
        if self._is_import:
            return Vec(self._choice(nodes, items))
        # The names must stay, so one struct has the fields of every item.
        items = [self.type_of(node, f"{dot}{at}", opened=True) for at, node in enumerate(nodes)]
        if item := _all_merged(items, anyhow=True):
            return Vec(item)
        raise ConversionError(
            "this list is too long for a tuple, and its items are too different for a Vec",
            tensor=path,
            hint=Message(
                "Give the items names with {rename}, and pass the same option when you convert"
            ),
        )

    def _choice(self, nodes: list[Node], items: list[Type]) -> EnumType:
        """An import puts in the names of the variants, and closes the gaps."""
        kinds = list(dict.fromkeys(each for each in items if each != CONST))
        names = {k: getattr(k, "name", None) or f"Kind{at}" for at, k in enumerate(kinds, 1)}
        pairs = zip(nodes, items, strict=True)
        self.layout.variants |= {id(node): names[item] for node, item in pairs if item != CONST}
        return EnumType("", tuple((name, kind) for kind, name in names.items()))


def _no_field(path: str, step: str, name: str) -> ConversionError:
    return ConversionError(
        "this is not a valid name for a field in Rust",
        tensor=path,
        hint=Message(
            "Both here and when you convert, pass {rename}",
            rename=(f"(?<![^.]){re.escape(step)}(?![^.])", name),
        ),
    )


def _with_names(root: Type, root_name: str) -> Type:
    """Names each struct after the first field that holds one. Those that are alike share a name."""
    named: dict[Type, Type] = {}
    taken = {*_TAKEN, root_name}

    def title(steps: list[str]) -> str:
        words = ["".join(w[:1].upper() + w[1:] for w in step.split("_")) for step in steps]
        tails = ("".join(words[-length:]) for length in range(1, min(len(words), 3) + 1))
        numbered = (f"Part{number}" for number in count(len(taken) - len(_TAKEN)))
        # Burn derives a type called `XRecord` for each X.
        free = (n for n in chain(tails, numbered) if n not in taken and n[:1].isalpha())
        taken.add(name := next(each for each in free if "Record" not in each[1:]))
        return name

    def visit(kind: Type, steps: list[str]) -> Type:
        match kind:
            case Option(inner):
                return Option(visit(inner, steps))
            case Vec(item):
                return Vec(visit(item, [*steps[:-1], re.sub(r"(?<=..[^s])s$", "", steps[-1])]))
            case Items(items):
                return Items(tuple(visit(each, [*steps, "part"]) for each in items), "tuple")
            case Struct(fields=parts) | EnumType(variants=parts):
                if kind not in named:
                    name = root_name if kind is root else title(steps)
                    parts = tuple((step, visit(part, [*steps, step])) for step, part in parts)
                    named[kind] = (
                        EnumType(name, parts) if type(kind) is EnumType else Struct(name, parts)
                    )
                return named[kind]
        return kind

    return visit(root, [root_name] if isinstance(root, Struct) else ["layers"])


def lay_out(
    checkpoint: Checkpoint,
    tree: Node,
    name: str,
    release: Release,
    is_import: bool,
    norm_first: bool | None,
) -> Layout:
    """`tree` is nested from the names. `name` is for the top struct."""
    if with_raw_prefixes(field_for(name)) != name or name in _TAKEN:
        raise ConversionError(
            f"a struct cannot be called {name}", hint=Message("Give another {root}")
        )
    builder = _Builder(checkpoint, release, is_import, norm_first)
    root = builder.type_of(tree, "")
    return replace(builder.layout, root=_with_names(root, name))
