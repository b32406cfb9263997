"""What `diff` finds in two folders."""

from dataclasses import dataclass, field

from ..core.errors import counted
from ..core.folding import fold_layers, group_by_number
from .comparison import Comparison
from .comparison_page import verdict_if_different
from .page import Page
from .pages import draw


@dataclass
class FilePair:
    """Two files that stand for each other. `comparison` is None unless they were opened as
    checkpoints, which files of the same bytes are not. `error` says why that failed."""

    a: str
    b: str
    same: bool
    comparison: Comparison | None = None
    error: str | None = None


@dataclass(repr=False)
class FolderComparison(Comparison):
    """`only_in_a` and `only_in_b` are files, and `files` has each pair."""

    files: list[FilePair] = field(default_factory=list)


def _describe(pair: FilePair) -> str:
    found = pair.comparison
    if found is None:
        return "cannot be compared" if pair.error else "other bytes"
    unequal = [each.name for each in found.ranked if not each.same]
    groups = {"differ": unequal, "only in the first": found.only_in_a}
    groups["only in the second"] = found.only_in_b
    return "; ".join(
        f"{len(names):,} {what}, such as {fold_layers(names)[0]}"
        for what, names in groups.items()
        if names
    )


def _is_widened(pair: FilePair) -> bool:
    tensors = [] if pair.comparison is None else pair.comparison.tensors
    return pair.same and any(len(set(each.dtype)) > 1 for each in tensors)


@draw.register
def _draw_folders(result: FolderComparison, page: Page) -> None:
    for source, paths in zip(result.sources, (result.only_in_a, result.only_in_b), strict=True):
        names = paths if page.is_all else [name for name, _ in group_by_number(paths, str)]
        for line in page.first_of([f"only in {source}: {name}" for name in names], 8):
            page.add_line(line, "red", is_whole=True)
    unequal = [pair for pair in result.files if not pair.same]
    lines = [f"{pair.a} and {pair.b}: {_describe(pair)}" for pair in unequal]
    for line in page.first_of(lines, 12):
        page.add_line(line, "red", is_whole=True)
    compared = counted(len(result.files), "file")
    if result.same:
        opened = (pair.comparison for pair in result.files if pair.comparison is not None)
        errors = (each.max_abs_error for found in opened for each in found.ranked)
        verdict = f"{'within the tolerance' if any(errors) else 'the same'}: {compared}"
        if recast := sum(map(_is_widened, result.files)):
            verdict += f", {recast:,} of them with equal values in other types"
    else:
        alone = len(result.only_in_a + result.only_in_b)
        verdict = verdict_if_different(len(unequal), compared, alone)
    page.add_line(verdict, is_whole=True)
