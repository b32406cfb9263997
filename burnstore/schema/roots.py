"""Which of a source's structs a checkpoint was meant for, when it fits none of them."""

from collections.abc import Collection, Sequence

from ..checkpoint.types import Collapsing, EnumType, IdMap, Items, Option, Schema, Struct, Type, Vec
from ..core.names import is_index, without_raw_prefixes


def parts_of(root: Type) -> list[Type]:
    """Every type within `root`, each once. Built-in modules are not entered."""
    found: dict[int, Type] = {}
    pending = [root]
    while pending:
        match pending.pop():
            case Struct(fields=fields) | EnumType(variants=fields):
                parts = [part for _, part in fields]
            case Items(items):
                parts = list(items)
            case Option(inner) | Vec(inner) | IdMap(inner) | Collapsing(inner):
                parts = [inner]
            case _:
                parts = []
        new = {id(part): part for part in parts if id(part) not in found}
        found |= new
        pending += new.values()
    return list(found.values())


def top_roots(schemas: Sequence[Schema]) -> list[Schema]:
    """The candidates that are no part of another, and that need no feature turned."""
    schemas = [each for each in schemas if not each.fallback] or schemas
    tops: list[Schema] = []
    inner: set[str | None] = set()
    for schema in schemas:  # a struct comes before its parts
        if getattr(schema.root, "name", "") not in inner:
            tops.append(schema)
            inner |= {p.name for p in parts_of(schema.root) if isinstance(p, Struct | EnumType)}
    return tops


def likeliest_root(
    schemas: Sequence[Schema], names: Collection[str], scores: Sequence[tuple[int, int]]
) -> int:
    """The index of the candidate to report against. A score counts what found a place, and faults.

    A small struct places a stray `norm.weight` by chance, and is no nearer for lacking little. So
    unless one takes most tensors, or has much the same field names, it is a whole model.
    """
    indices = range(len(schemas))
    best = min(indices, key=lambda index: (-scores[index][0], scores[index][1]))
    if len(schemas) == 1 or 2 * scores[best][0] > len(names):
        return best
    steps = (without_raw_prefixes(name).split(".")[:-1] for name in names)
    words = {step for each in steps for step in each if not is_index(step)}

    def resemblance(index: int) -> float:
        parts = [schemas[index].root, *parts_of(schemas[index].root)]
        fields = {name for part in parts if isinstance(part, Struct) for name, _ in part.fields}
        return len(fields & words) / (len(fields | words) or 1)

    if resemblance(best := max(indices, key=resemblance)) > 0.5:
        return best
    tops = set(top_roots(schemas))
    whole = (index for index in indices if schemas[index] in tops)
    return max(whole, key=lambda index: (scores[index][0], resemblance(index)))
