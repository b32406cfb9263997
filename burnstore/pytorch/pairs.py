"""Pairs of a PyTorch tensor and a Burn one, which make a plan in either direction."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from ..checkpoint.facts import TorchName
from ..core.errors import ConversionError, counted, listing
from ..core.names import fold_layers, glob_matcher
from ..core.notices import Notices
from ..modules.rules import NORM, NORMS, PARAM, Finding, exact_glob, kind_option
from ..modules.tree import Branch
from ..transforms.plan import Move, Operation, Split, Term, Transpose

_MOST_OPTIONS = 30
_RIVALS = {True: ("Linear", "Embedding"), False: ("LayerNorm", "RmsNorm", "PRelu", PARAM)}


@dataclass(frozen=True)
class Pair:
    torch: TorchName
    burn: str
    finding: Finding

    def line(self, from_torch: bool) -> str:
        name, transposed, part, parts, *_ = self.torch
        torch = name + f" (part {part + 1} of {parts})" * (parts > 1)
        old, new = (torch, self.burn) if from_torch else (self.burn, torch)
        action = "transposed" if transposed else "kept" if old == new else "renamed"
        kind = {None: "undecided", NORM: "a norm"}.get(self.finding.kind, self.finding.kind)
        return (
            f"{old if old == new else f'{old} -> {new}'}: {kind}, {action} ({self.finding.reason})"
        )

    def into_burn(self) -> Move:
        name, transposed, part, parts, *_ = self.torch
        operations: list[Operation] = [Split(part, parts)] if parts > 1 else []
        return Move(self.burn, (Term(name, (*operations, *[Transpose()] * transposed)),))


def by_torch_name(pairs: Iterable[Pair]) -> dict[str, list[Pair]]:
    groups: dict[str, list[Pair]] = {}
    for pair in pairs:
        groups.setdefault(pair.torch.name, []).append(pair)
    return {name: sorted(group, key=lambda p: p.torch.part) for name, group in groups.items()}


def into_torch(name: str, group: Sequence[Pair]) -> Move:
    """The move that makes one PyTorch tensor, from all the pairs that lead to it."""
    count, given = group[0].torch.parts, listing(pair.burn for pair in group)
    if len(group) > count:
        cause = f"{given} would get this one name"
        raise ConversionError(cause, tensor=name, hint="Exclude all but one")
    if [pair.torch.part for pair in group] != list(range(count)):
        cause = f"it is made of {count} tensors, and only these are here: {given}"
        raise ConversionError(cause, tensor=name, hint="Include the others, or drop --fuse")
    return Move(name, tuple(Term(p.burn, (Transpose(),) * p.torch.transposed) for p in group))


@dataclass
class Pairing:
    """The pairs of a whole checkpoint, with all that was left in doubt."""

    from_torch: bool
    pairs: list[Pair] = field(default_factory=list)
    dropped: dict[str, str] = field(default_factory=dict)
    """PyTorch's name, and the reason."""
    kinds: dict[str, str] = field(default_factory=dict)
    """By Burn's paths."""
    doubts: list[tuple[Branch, Finding]] = field(default_factory=list)
    """The modules that are undecided, or decided by a name alone."""
    custom: list[str] = field(default_factory=list)
    """Modules of the user's own that have a `weight` matrix."""
    notices: dict[str, list[str]] = field(default_factory=dict)
    """Further notices, each with a place for the modules that it concerns."""

    def note(self, notice: str, path: str) -> None:
        self.notices.setdefault(notice, []).append(path or "the top module")

    def lines(self) -> list[str]:
        dropped = (f"{name}: dropped ({reason})" for name, reason in self.dropped.items())
        return [*(pair.line(self.from_torch) for pair in self.pairs), *dropped]

    def settle(self, root: Branch, notices: Notices, dry_run: bool, strict: bool) -> None:
        """Tells each doubt. An undecided matrix stops the work, as does a guess if `strict`."""
        undecided = [each for each in self.doubts if each[1].kind is None]
        matrices = [each for each in undecided if each[0].rank("weight") == 2]
        for line in _options([each for each in undecided if each[0].rank("weight") != 2], root):
            notices.add(f"kept as it is: {line}")
        if self.custom:
            notices.add(
                f"did not transpose the weight of {listing(self.custom)}, which no built-in module"
                " holds; --kind GLOB Linear does"
            )
        if masks := [name for name in self.dropped if not name.endswith("num_batches_tracked")]:
            notices.add(f"dropped buffers that no Burn module loads: {listing(fold_layers(masks))}")
        for notice, paths in self.notices.items():
            notices.add(notice.format(listing(fold_layers(paths), _MOST_OPTIONS)))
        guesses = [each for each in self.doubts if each[1].kind is not None]
        if stopping := matrices + guesses * strict:
            what = "whether to transpose" if matrices else "but by a name the kind of"
            raise ConversionError(
                f"cannot tell {what} {counted(len(stopping), 'tensor')}",
                details=[*(self.lines() if dry_run else ()), *_options(stopping, root)],
                hint="Add one option from each of these lines, or pass the model with --schema",
            )
        if guesses:
            notices.add(_guesses(guesses))


def _guesses(guesses: Sequence[tuple[Branch, Finding]]) -> str:
    paths: dict[str | None, list[str]] = {}
    for branch, finding in guesses:
        paths.setdefault("norm" if finding.kind == NORM else finding.kind, []).append(branch.path)
    parts = (f"{kind} for {listing(fold_layers(each), 100)}" for kind, each in paths.items())
    return f"by names alone, took {'; '.join(parts)}. If one is wrong, pass --kind or --schema"


def _options(doubts: Sequence[tuple[Branch, Finding]], root: Branch) -> Iterator[str]:
    """A line for each doubt, with the options that settle it. Layers may share a glob."""
    groups: dict[tuple[str, Finding], list[Branch]] = {}
    for branch, finding in doubts:
        pattern = re.sub(r"(?<=\.)[0-9]+(?=\.)", "*", exact_glob(branch))
        groups.setdefault((pattern, finding), []).append(branch)
    lines: list[tuple[str, Finding, list[Branch]]] = []
    for (pattern, finding), branches in groups.items():
        if len(lines) >= _MOST_OPTIONS:
            lines.append((pattern, finding, branches))
            continue
        matches = glob_matcher([pattern])
        if len(branches) > 1 and len(branches) == sum(matches(b.path) for b in root.walk()):
            lines.append((pattern, finding, branches))
        else:
            lines += ((exact_glob(branch), finding, [branch]) for branch in branches)
    for pattern, finding, branches in lines[:_MOST_OPTIONS]:
        leaves = branches[0].leaves
        tensor = (leaves.get("weight") or next(iter(leaves.values()))).tensor
        more = f" and {len(branches) - 1:,} like it" if len(branches) > 1 else ""
        choices = finding.choices or _RIVALS[len(tensor.shape) == 2 and finding.kind not in NORMS]
        options = " or ".join(kind_option(pattern, kind) for kind in choices)
        state = "undecided, as" if finding.kind is None else f"{finding.kind} only because"
        yield f"{tensor.name} {list(tensor.shape)}{more}: {state} {finding.reason}: {options}"
    if rest := sum(len(branches) for *_, branches in lines[_MOST_OPTIONS:]):
        yield f"and {rest:,} more like these"
