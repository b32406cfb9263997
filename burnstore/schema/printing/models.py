"""A Rust file for a checkpoint: its structs, and an `init` that gives each tensor its shape."""

import re
from collections.abc import Iterable
from textwrap import indent

from ...checkpoint import Checkpoint
from ...checkpoint.record import Node
from ...checkpoint.types import Builtin, EnumType, Items, Option, Struct, Tensor, Type, Vec
from ...core.dtypes import burn_shape
from ...core.names import with_raw_prefixes
from ...releases import Release
from ...releases.modules import BATCH_NORM_HAS_RANK_UNTIL
from ..builtins import field_for
from .declarations import GAP, declare, path_to, tensor_type
from .layouts import Layout
from .settings import constants_for

_HEADER = """\
// Written by burnstore for Burn {release}. A checkpoint holds only names and shapes. Each TODO
// names what it does not tell, which has a default or a placeholder here. Layers without weights
// are missing, and a ConvTranspose or a GroupNorm may have been taken for a Conv or a LayerNorm.
"""
_CONSTANTS = """
/// What config.json says that `forward` must know.
#[allow(dead_code)]
pub mod config {
"""
_NO_WEIGHTS = "// TODO: a layer without weights, such as an activation\n"


def _block(opening: str, items: Iterable[str], closing: str) -> str:
    body = "".join(f"{item},\n" for item in items)
    return f"{opening}\n{indent(body, '    ')}{closing}"


def _after(prefix: str, value: str, suffix: str = "") -> str:
    """A value may open with lines of comment, which stay first."""
    comments = "".join(re.findall(r"\A(?://.*\n)+", value))
    return f"{comments}{prefix}{value[len(comments) :]}{suffix}"


class _Values:
    def __init__(self, layout: Layout, checkpoint: Checkpoint, release: Release) -> None:
        self._layout, self._tensors, self._release = layout, checkpoint, release

    def of(self, kind: Type, node: Node, is_payload: bool = False) -> str:
        match kind:
            case Option(inner):
                return "None" if node is None else _after("Some(", self.of(inner, node), ")")
            case Builtin() if kind == GAP:
                return f"{_NO_WEIGHTS}nn::Relu::new()"
            case Builtin(name):
                calls, untold = self._layout.configs[id(node)]
                if name == "BatchNorm" and self._release.minor <= BATCH_NORM_HAS_RANK_UNTIL:
                    untold += ", and the 2 in its type, which counts spatial dimensions"
                mark = f"// TODO: {untold}\n" if untold else ""
                return f"{mark}{path_to(name)}Config{calls}.init(device)"
            case Tensor():
                return self._parameter(kind, burn_shape(self._tensors[node.name].shape))
            case Struct(name, fields):
                given = {field_for(step): child for step, child in node.items()}
                values = ((with_raw_prefixes(f), self.of(k, given.get(f))) for f, k in fields)
                return _block(f"{name} {{", (_after(f"{f}: ", value) for f, value in values), "}")
            case EnumType(name, variants):
                # Where the file lacks the variant, the payload is the item itself.
                if (variant := None if is_payload else self._layout.variants.get(id(node))) is None:
                    [(variant, child)] = node.items()
                else:
                    child = node
                value = self.of(dict(variants)[variant], child, is_payload=child is node)
                return _after(f"{name}::{variant}(", value, ")")
            case Items(items):
                return _block("(", map(self.of, items, node), ")")
        assert isinstance(kind, Vec)
        return self._list(kind.item, node)

    def _list(self, item: Type, nodes: list[Node]) -> str:
        values, comment = [], ""
        for node in nodes:
            if node is None and not isinstance(item, Option):
                comment = _NO_WEIGHTS
            else:
                values.append(
                    f"{_NO_WEIGHTS}None" if node is None else comment + self.of(item, node)
                )
                comment = ""
        if len(values) > 1 and len(set(values)) == 1:
            return _after(f"(0..{len(values)}).map(|_| ", values[0], ").collect()")
        return _block("vec![", values, "]")

    def _parameter(self, kind: Tensor, shape: tuple[int, ...]) -> str:
        if kind.element == "float":
            return f"Param::from_tensor(Tensor::zeros({list(shape)}, device))"
        integers = tensor_type(Tensor("int", kind.rank), self._release).replace("<", "::<")
        zeros = f"{integers}::zeros({list(shape)}, device)"
        value = zeros if kind.element == "int" else f"{zeros}.equal_elem(1)"
        return f"Param::initialized(burn::module::ParamId::new(), {value})"


def model_source(
    name: str, layout: Layout, checkpoint: Checkpoint, tree: Node, release: Release
) -> str:
    """`init` is a free function, because the model of a Sequential is only an alias."""
    if release.has_records:
        head = f"pub fn init<B: Backend>(device: &B::Device) -> {name}<B>"
    else:
        head = f"pub fn init(device: &Device) -> {name}"
    body = indent(_Values(layout, checkpoint, release).of(layout.root, tree), "    ")
    declarations = declare(layout.root, release, are_public=True, alias=name)
    if constants := "\n".join(constants_for(checkpoint.origin.config)):
        declarations += f"{_CONSTANTS}{indent(constants, '    ')}\n}}\n"
    return f"{_HEADER.format(release=release)}\n{declarations}\n{head} {{\n{body}\n}}\n"
