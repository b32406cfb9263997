"""Fields that are raw only in some crates, as `r#gen` is from Rust's 2024 edition on.

A store spells a field as its source does, and a record never has the prefix.
"""

import re
from collections.abc import Iterable, Sequence

from ..checkpoint import Checkpoint
from ..checkpoint.types import Schema, Struct, Type
from ..core.errors import listing
from ..core.messages import Message, Use
from ..core.questions import PLAIN_NAMES, Question
from ..schema.builtins import child_type, without_options

_GEN = re.compile(r"(^|\.)gen(\.|$)")


def spell_as_declared(names: Iterable[str], schemas: Sequence[Schema]) -> dict[str, str]:
    """Gives each name the prefixes that its fields have in the Rust source."""
    declared = (schemas[0].raw_fields if schemas else None) or frozenset()
    fields = {field for _, field in declared}

    def spell(name: str) -> str:
        steps = name.split(".")
        if fields.isdisjoint(steps):
            return name
        roots = (each.root for each in schemas if child_type(each.root, steps[0]))
        layout: Type | None = next(roots, None)
        for index, step in enumerate(steps):
            holder = without_options(layout)
            is_plain = isinstance(holder, Struct) and (holder.name, step) not in declared
            if step in fields and not is_plain:
                steps[index] = f"r#{step}"
            layout = child_type(layout, step)
        return ".".join(steps)

    return {name: spell(name) if fields else name for name in names}


def ask_about_gen(checkpoint: Checkpoint, schemas: Sequence[Schema]) -> None:
    """Asks how a record's field `gen` is spelled, unless Rust source tells."""
    if not checkpoint.is_from_record or any(each.raw_fields is not None for each in schemas):
        return
    if names := [name for name in checkpoint if "gen" in name and _GEN.search(name)]:
        text = Message(
            "Does the source spell `gen` as `r#gen`, as Rust's 2024 edition must? Burn looks for"
            " {} under that spelling. Passing the Rust source as {schema} also answers this",
            listing(names, 2),
        )
        answers = Use(rename=(_GEN.pattern, "${1}r#gen${2}")), Use(accept=PLAIN_NAMES)
        checkpoint.notices.ask(Question(PLAIN_NAMES, text, answers))
