"""What folders hold, as `inspect` tells it: each checkpoint, by project and run."""

import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import groupby

from ..core.errors import counted
from ..core.folding import group_by_number
from ..core.shown import Shown
from .page import Page, size_text
from .pages import draw
from .table import columns_of

_EPOCH = re.compile(r"([0-9]{1,18})[^0-9]*$")
# A folder for checkpoints, or for one epoch, is a part of its run.
_NAME_IN_RUN = re.compile(
    r"(?<![^/\\])((checkpoints?|(checkpoint|epoch|step)[-_]?[0-9]+)[/\\])*[^/\\]*$"
)


@dataclass
class InventoryEntry:
    """One checkpoint. `bytes` is the size of its file, and `tensors` their number.

    `project` is the outermost folder above it with a Cargo.toml or a repository. `error` says why
    it cannot be read. With `stats`, `non_finite` names each tensor with a NaN or an infinity.
    """

    path: str
    format: str | None = None
    kind: str | None = None
    burn_version: str | None = None
    dtypes: list[str] = field(default_factory=list)
    tensors: int = 0
    bytes: int = 0
    project: str | None = None
    error: str | None = None
    non_finite: list[str] | None = None


class Inventory(Shown, list[InventoryEntry]):
    """A list of checkpoints, with numbered files in numeric order."""


def _split(entry: InventoryEntry) -> tuple[str, str]:
    """Returns a checkpoint's run, and its name in there."""
    name = _NAME_IN_RUN.search(entry.path)
    assert name
    return entry.path[: name.start()].rstrip("/\\") or ".", name[0]


def _likeness(entry: InventoryEntry) -> tuple[object, ...]:
    return entry.format, entry.kind, entry.burn_version, *entry.dtypes, entry.tensors


def _rows(entries: list[InventoryEntry], page: Page) -> list[list[str]]:
    groups = group_by_number(entries, lambda entry: _split(entry)[1], _likeness)
    if page.is_all:
        groups = [(_split(entry)[1], [entry]) for entry in entries]
    return [
        [
            name,
            group[0].kind or "unreadable",
            group[0].format or "",
            group[0].burn_version or "",
            " ".join(group[0].dtypes),
            "" if group[0].error else f"{group[0].tensors:,}",
            size_text(sum(entry.bytes for entry in group)),
        ]
        for name, group in groups
    ]


def _epoch_of(entry: InventoryEntry) -> int | None:
    match = _EPOCH.search(_split(entry)[1])
    return int(match[1]) if match else None


def _divergence(run: str, entries: list[InventoryEntry]) -> str | None:
    """Says where a run first has a value that is not finite. Its last model may have no number."""
    faulty = [entry for entry in entries if entry.non_finite]
    if not faulty:
        return None
    first = min(faulty, key=lambda e: (_epoch_of(e) is None, _epoch_of(e) or 0, e.kind != "model"))
    assert first.non_finite
    epoch, (layer, *others) = _epoch_of(first), first.non_finite
    when = "" if epoch is None else f" at epoch {epoch}"
    more = f" and {len(others):,} more" if others else ""
    return f"{run}: first non-finite{when}, in {layer}{more} ({_split(first)[1]})"


@draw.register
def _draw_inventory(inventory: Inventory, page: Page) -> None:
    runs: dict[tuple[str, str], list[InventoryEntry]] = {}
    for entry in inventory:
        runs.setdefault((entry.project or "", _split(entry)[0]), []).append(entry)
    heads = ["", "kind", "format", "Burn", "types", "tensors", "size"]
    rows, blank = [], [""] * (len(heads) - 1)
    for project, keys in groupby(runs, lambda key: key[0]):
        if project:
            rows.append([project, *blank])
        for key in keys:
            run = key[1].removeprefix(project).lstrip("/\\") if project else key[1]
            indent = "  " * (bool(project) + bool(run))
            if run:
                rows.append([f"{indent[2:]}{run}", *blank])
            rows += ([indent + name, *rest] for name, *rest in _rows(runs[key], page))
    if rows:
        columns = columns_of(heads, rows, numeric=heads[-2:])
        columns[heads.index("format")].spare = 1  # a file's name usually shows it
        page.add_table(columns)
    for (_, run), entries in runs.items():
        if line := _divergence(run, entries):
            page.add_line(line, "red", is_whole=True)
    formats = Counter(entry.format or "unreadable" for entry in inventory)
    mix = ", ".join(f"{count:,} {name}" for name, count in formats.most_common())
    page.add_line(
        f"{counted(len(inventory), 'checkpoint')}{f' ({mix})' if mix else ''},"
        f" {size_text(sum(entry.bytes for entry in inventory))}",
        is_whole=True,
    )
