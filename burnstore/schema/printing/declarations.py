"""From a type to the `#[derive(Module)]` declarations that give it."""

from ...checkpoint.types import (
    CONST,
    Builtin,
    Collapsing,
    EnumType,
    Items,
    Option,
    Struct,
    Tensor,
    Type,
    Vec,
)
from ...core.names import with_raw_prefixes
from ...releases import Release
from ...releases.modules import BATCH_NORM_HAS_RANK_UNTIL, HOMES

CONSTANTS: dict[Type, str] = {
    CONST: "usize",
    Collapsing(Items((CONST, CONST), "array")): "[usize; 2]",
    Collapsing(Option(CONST)): "Option<f64>",
    Collapsing(Vec(CONST)): "Vec<usize>",
}
"""A Rust type for each way in which a constant is stored."""
GAP = Builtin("Relu")
"""Stands in a tuple for a layer without weights."""
_ELEMENTS = {"float": "", "int": ", Int", "bool": ", Bool"}


def path_to(builtin: str) -> str:
    home = next((home for home, start in HOMES.items() if builtin.startswith(start)), "nn")
    return f"{home}::{builtin}"


def tensor_type(tensor: Tensor, release: Release) -> str:
    backend = "B, " if release.has_records else ""
    return f"Tensor<{backend}{tensor.rank or 1}{_ELEMENTS[tensor.element or 'float']}>"


def declare(root: Type, release: Release, are_public: bool = False, alias: str = "Model") -> str:
    """A declaration for each struct and enum, which must have names, the innermost first.

    A root that is neither is given the name `alias`.
    """
    declarations: dict[str | None, str] = {}
    backend, bound = ("<B>", "<B: Backend>") if release.has_records else ("", "")
    has_params = False

    def spelled(kind: Type) -> str:
        nonlocal has_params
        match kind:
            case Tensor():
                has_params = True
                return f"Param<{tensor_type(kind, release)}>"
            case Builtin("BatchNorm") if release.minor <= BATCH_NORM_HAS_RANK_UNTIL:
                return "nn::BatchNorm<B, 2>"
            case Builtin(name):
                return path_to(name) + ("" if kind == GAP else backend)
            case Option(inner) | Vec(inner):
                return f"{type(kind).__name__}<{spelled(inner)}>"
            case Items(items, "array"):
                return f"[{spelled(items[0])}; {len(items)}]"
            case Items(items):
                return f"({', '.join(map(spelled, items))})"
            case Struct(name) | EnumType(name):
                if name not in declarations:
                    declarations[name] = declaration(kind)
                return f"{name}{backend}"
        return CONSTANTS[kind]

    def declaration(kind: Struct | EnumType) -> str:
        if isinstance(kind, EnumType):
            head, lines = "pub enum", [f"{name}({spelled(part)})" for name, part in kind.variants]
        else:
            head, pub = "pub struct", "pub " * are_public
            lines = [f"{pub}{with_raw_prefixes(n)}: {spelled(part)}" for n, part in kind.fields]
        body = "".join(f"    {line},\n" for line in lines)
        return f"#[derive(Module, Debug)]\n{head} {kind.name}{bound} {{\n{body}}}\n"

    top = spelled(root)
    if not isinstance(root, Struct | EnumType):
        declarations[alias] = f"pub type {alias}{backend} = {top};\n"
    uses_nn = any("nn::" in each for each in declarations.values())
    imports = [*["module::Param"] * has_params, *["nn"] * uses_nn, "prelude::*"]
    return "\n".join([f"use burn::{{{', '.join(imports)}}};\n", *declarations.values()])
