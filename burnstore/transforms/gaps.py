"""What a named record may lack when no Rust source shows the fields that hold no tensor.

Burn takes a missing constant or `Option` for granted. It refuses a record that lacks an enum, an
array, a tuple or a `Vec`, even if that holds no tensor.
"""

import re
from collections.abc import Iterator
from functools import cache, lru_cache

from ..checkpoint import Checkpoint
from ..checkpoint.facts import Target
from ..checkpoint.record import Node, children_of
from ..checkpoint.types import Builtin, Const, EnumType, Items, Schema, Struct, Type, Vec
from ..core.errors import listing
from ..core.folding import fold_layers
from ..core.messages import Message
from ..core.names import join_path, names_variant
from ..core.questions import DEFAULTS, ask_to_accept
from ..releases import Release
from ..releases.modules import MODULES
from ..schema.builtins import builtin_type, resolve
from ..schema.infer import Recogniser

_GAP = "these items of a list are Options that are not set, or constants"


def tell_of_gaps(
    checkpoint: Checkpoint, tree: Node, schema: Schema, target: Target, is_users_schema: bool
) -> None:
    """Asks where the tree shows that Burn would refuse it, and tells of what no file can show."""
    if checkpoint.kind in ("optimizer", "scheduler") or not target.format.has_names:
        return
    way_out: str = Message("pass the model's Rust source as {schema}")
    if is_users_schema:
        way_out = "make the model's Rust source the schema, in place of a checkpoint"
    seen, release = schema.release, target.release
    is_uncollapsed = seen and seen.collapses_constants and not release.collapses_constants
    if not schema.has_constants:
        _ask_about_doubts(checkpoint, tree, release, way_out)
        notice = Message(
            "the record was built from the tensors' names alone. If a struct of your own has an"
            " enum without tensors, or a list of constants, Burn needs those too. In that case, {}",
            way_out,
        )
        checkpoint.notices.add(notice)
    elif is_uncollapsed and (fields := list(_own_constants(schema.root, ""))):
        notice = Message(
            "Burn {} needs the length of each array, tuple or Vec of constants, which 0.21 does"
            " not store. If there is one among {}, {}",
            release,
            listing(fold_layers(fields)),
            way_out,
        )
        checkpoint.notices.add(notice)


def _ask_about_doubts(checkpoint: Checkpoint, tree: Node, release: Release, way_out: str) -> None:
    if not _sign_of_doubt(release).search("." + "\n.".join(checkpoint)):
        return  # which spares most models a walk of their tree
    claims: dict[str, list[str]] = {}
    recogniser = Recogniser(checkpoint, release, declared={})
    for claim, path in _doubts_in(tree, "", recogniser, release):
        claims.setdefault(claim, []).append(path or "the model")
    if claims:
        text = Message(
            "Burn refuses a record that lacks an enum or a list, and names show only tensors."
            " To fill those in, {}. Or confirm that:",
            way_out,
        )
        lines = (f"{claim}: {listing(fold_layers(paths))}" for claim, paths in claims.items())
        checkpoint.notices.ask(ask_to_accept(DEFAULTS, text, lines))


def _is_list_or_enum(node: Node) -> bool:
    """Among such items, one without tensors is an empty list or a variant, rather than absent."""
    return type(node) is list or (type(node) is dict and len(node) == 1 and names_variant(*node))


@cache
def _builtins_of(release: Release) -> dict[str, tuple[list[str], set[str]]]:
    """Returns the fields of each built-in, with those that are an enum or a list."""
    found = {}
    for name, *_ in MODULES:
        if isinstance(layout := builtin_type(name, release.minor), Struct):
            fields = {field: resolve(kind, release) for field, kind in layout.fields}
            needed = {f for f, kind in fields.items() if isinstance(kind, EnumType | Items | Vec)}
            found[name] = list(fields), needed
    return found


@cache
def _sign_of_doubt(release: Release) -> re.Pattern[str]:
    """Matches a list of lists or enums, or the first field of a built-in that needs either."""
    firsts = {
        fields[0] for fields, needed in _builtins_of(release).values() if needed - {fields[0]}
    }
    return re.compile(rf"\.(\d+\.[\dA-Z]|({'|'.join(sorted(firsts))})\b)")


@lru_cache(maxsize=256)
def _builtins_with(present: tuple[str, ...], release: Release) -> dict[str, bool]:
    """Returns each built-in that has these fields, and whether Burn needs more of it."""
    found = {
        name: not needed.issubset(present)
        for name, (fields, needed) in _builtins_of(release).items()
        if set(present).issubset(fields)
    }
    return found if any(found.values()) else {}


def _doubts_in(
    node: Node, path: str, recogniser: Recogniser, release: Release
) -> Iterator[tuple[str, str]]:
    """Yields what must be true if Burn is to load the tree, each with the path that it is about."""
    if type(node) is list and None in node and any(map(_is_list_or_enum, node)):
        yield from ((_GAP, join_path(path, at)) for at, item in enumerate(node) if item is None)
    if type(node) is dict and (alike := _builtins_with(tuple(node), release)):
        kinds = [name for name in alike if recogniser.matches(Builtin(name), node, release.minor)]
        if kinds and all(alike[name] for name in kinds):
            yield f"these are structs of your own, and not Burn's {kinds[0]} or the like", path
            return
    for step, child in children_of(node):
        if type(child) in (dict, list):
            yield from _doubts_in(child, join_path(path, step), recogniser, release)


def _own_constants(layout: Type, path: str) -> Iterator[str]:
    """Yields the constants that a record showed outside Burn's built-ins."""
    match layout:
        case Const():
            yield path
        case Struct():
            for name, field in layout.fields:
                yield from _own_constants(field, join_path(path, name))
        case Items():
            for index, item in enumerate(layout.items):
                yield from _own_constants(item, join_path(path, index))
