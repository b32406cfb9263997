"""Writes burnstore/pipeline/keywords.py from the declarations of the options.

Run it after adding or changing an option. A test fails while the file is out of date.
"""

from pathlib import Path

from burnstore.pipeline import options
from burnstore.pipeline.declarations import Group

DESTINATION = Path(options.__file__).with_name("keywords.py")
CLASSES = {
    Group.READING: "ReadKeywords",
    Group.NAMING: "NameKeywords",
    Group.PORTING: "DiffKeywords",
    Group.CHANGING: "LoadKeywords",
    Group.WRITING: "ConvertKeywords",
    Group.BATCH: "BatchKeywords",
}
HEAD = '''\
"""The options as typed keywords. tools/generate_keywords.py writes this file from options.py."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, TypedDict

if TYPE_CHECKING:
    from ..core.dtypes import FloatType
    from ..core.limits import Limits
    from ..locations import PathLike
    from ..streams.sources import Progress
    from ..training.schedulers import Schedule
    from .parsers import Check, Globs, KindRules, Renames
'''


def annotation(declaration):
    if declaration.choices:
        choices = ", ".join(f'"{choice}"' for choice in declaration.choices)
        return f"Literal[{choices}] | None"
    return "object" if declaration.accepts == "object" else f"{declaration.accepts} | None"


def source():
    text, base = HEAD, "TypedDict"
    for group, title in CLASSES.items():
        text += f"\n\nclass {title}({base}, total=False):\n"
        for name, declaration in options.DECLARATIONS.items():
            if declaration.group is group:
                text += f"    {name}: {annotation(declaration)}\n"
        base = title
    return text


if __name__ == "__main__":
    DESTINATION.write_text(source())
