"""A plan is a list of moves, which can be carried out in either direction."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ...core.checkpoint import ORIGINS_KEY, Checkpoint
from ...core.dtypes import DType
from ...core.errors import ConversionError, counted, listing
from ...core.notices import Notices
from ...core.snapshot import TensorSnapshot
from ...core.transposing import Joined, sliced, transposed
from ..naming import glob_matcher
from .kinds import NORM, PARAM, Verdict, exact_glob, kind_option
from .tree import Branch

_MOST_OPTIONS = 30


@dataclass(frozen=True)
class Move:
    """Burn's tensor is one of `parts` equal runs of the rows of PyTorch's, perhaps transposed."""

    torch: str
    burn: str
    verdict: Verdict
    transposed: bool = False
    part: int = 0
    parts: int = 1
    fused: bool = False
    """Whether PyTorch has this name only in one of its fused modules."""


@dataclass
class Plan:
    from_torch: bool
    moves: list[Move] = field(default_factory=list)
    dropped: dict[str, str] = field(default_factory=dict)
    """PyTorch's name, and the reason."""
    kinds: dict[str, str] = field(default_factory=dict)
    """By the paths of the result."""
    undecided: list[tuple[Branch, Verdict]] = field(default_factory=list)
    custom: list[str] = field(default_factory=list)
    """Modules of the user's own that have a `weight` matrix."""

    def lines(self) -> Iterator[str]:
        for move in self.moves:
            torch = move.torch + (f" (part {move.part + 1} of {move.parts})" * (move.parts > 1))
            old, new = (torch, move.burn) if self.from_torch else (move.burn, torch)
            action = "transposed" if move.transposed else "kept" if old == new else "renamed"
            kind = {None: "undecided", NORM: "a norm"}.get(move.verdict.kind, move.verdict.kind)
            names = old if old == new else f"{old} -> {new}"
            yield f"{names}: {kind}, {action} ({move.verdict.reason})"
        yield from (f"{name}: dropped ({reason})" for name, reason in self.dropped.items())

    def settle(self, root: Branch, notices: Notices, dry_run: bool) -> None:
        """An undecided name cannot load wrongly, so only an undecided matrix stops the work."""
        matrices = [each for each in self.undecided if each[0].rank("weight") == 2]
        others = [each for each in self.undecided if each[0].rank("weight") != 2]
        for line in _options(others, root):
            notices.add(f"kept as it is: {line}")
        if self.custom:
            notices.add(
                f"did not transpose the weight of {listing(self.custom)}, which no built-in module"
                " holds; --kind GLOB Linear does"
            )
        if masks := [name for name in self.dropped if not name.endswith("num_batches_tracked")]:
            notices.add(f"dropped buffers that no Burn module loads: {listing(masks)}")
        if matrices:
            raise ConversionError(
                f"cannot tell whether to transpose {counted(len(matrices), 'tensor')}",
                details=[*(self.lines() if dry_run else ()), *_options(matrices, root)],
                hint="Add one option from each of these lines, or pass the model with --schema",
            )


def _options(undecided: Sequence[tuple[Branch, Verdict]], root: Branch) -> Iterator[str]:
    """Numbered layers share one glob, if that covers no other module."""
    groups: dict[tuple[str, Verdict], list[Branch]] = {}
    for branch, verdict in undecided:
        pattern = re.sub(r"(?<=\.)[0-9]+(?=\.)", "*", exact_glob(branch))
        groups.setdefault((pattern, verdict), []).append(branch)
    lines: list[tuple[str, Verdict, list[Branch]]] = []
    for (pattern, verdict), branches in groups.items():
        if len(lines) >= _MOST_OPTIONS:
            lines.append((pattern, verdict, branches))
            continue
        matches = glob_matcher([pattern])
        if len(branches) > 1 and len(branches) == sum(matches(b.path) for b in root.walk()):
            lines.append((pattern, verdict, branches))
        else:
            lines += ((exact_glob(branch), verdict, [branch]) for branch in branches)
    for pattern, verdict, branches in lines[:_MOST_OPTIONS]:
        leaves = branches[0].leaves
        tensor = (leaves.get("weight") or next(iter(leaves.values()))).tensor
        more = f" and {len(branches) - 1:,} like it" if len(branches) > 1 else ""
        options = " or ".join(kind_option(pattern, kind) for kind in verdict.choices)
        yield f"{tensor.name} {list(tensor.shape)}{more}: undecided, as {verdict.reason}: {options}"
    if rest := sum(len(branches) for *_, branches in lines[_MOST_OPTIONS:]):
        yield f"and {rest:,} more undecided"


def _require_plain(tensor: TensorSnapshot) -> None:
    if tensor.dtype is DType.QFLOAT:
        raise ConversionError(
            "a quantized tensor cannot be rearranged", tensor=tensor.name, hint="Pass --dequantize"
        )


def turned(tensor: TensorSnapshot) -> TensorSnapshot:
    """The transpose of a matrix. Any other tensor is left for a check of shapes to report."""
    if len(tensor.shape) != 2:
        return tensor
    _require_plain(tensor)
    data = transposed(tensor.data, tensor.shape, tensor.dtype)
    return tensor.replace(shape=tensor.shape[::-1], data=data)


def _with_own_ids(
    moves: Sequence[Move], tensors: Iterable[TensorSnapshot]
) -> Iterator[TensorSnapshot]:
    """Tied weights share an id only for as long as they are the same tensor."""
    pairs = list(zip(moves, tensors, strict=True))
    kept = {tensor.stored_id for move, tensor in pairs if not move.transposed}
    for move, tensor in pairs:
        apart = move.parts > 1 or (move.transposed and tensor.stored_id in kept)
        yield tensor.replace(stored_id=None) if apart else tensor


def into_burn(moves: Sequence[Move], source: Mapping[str, TensorSnapshot]) -> list[TensorSnapshot]:
    def moved(move: Move) -> TensorSnapshot:
        tensor = source[move.torch].replace(name=move.burn, kinds=())
        if move.parts > 1:
            _require_plain(tensor)
            step = tensor.nbytes // move.parts
            shape = (tensor.shape[0] // move.parts, *tensor.shape[1:])
            tensor = tensor.replace(shape=shape, data=sliced(tensor.data, move.part * step, step))
        return turned(tensor) if move.transposed else tensor

    return list(_with_own_ids(moves, map(moved, moves)))


def by_torch_name(moves: Iterable[Move]) -> dict[str, list[Move]]:
    groups: dict[str, list[Move]] = {}
    for move in moves:
        groups.setdefault(move.torch, []).append(move)
    return {name: sorted(group, key=lambda move: move.part) for name, group in groups.items()}


def joined(group: Sequence[Move], source: Mapping[str, TensorSnapshot]) -> TensorSnapshot:
    """One PyTorch tensor, from the moves that lead to it."""
    name, count = group[0].torch, group[0].parts
    if len(group) != count or [move.part for move in group] != list(range(count)):
        given = listing(move.burn for move in group)
        if len(group) > count:
            raise ConversionError(
                f"{given} would get this one name", tensor=name, hint="Exclude all but one"
            )
        raise ConversionError(
            f"it is made of {count} tensors, and only these are here: {given}",
            tensor=name,
            hint="Include the others, or drop --fuse",
        )
    parts = [turned(source[move.burn]) if move.transposed else source[move.burn] for move in group]
    first = parts[0].replace(name=name, kinds=())
    if count == 1:
        return first
    _require_plain(first)
    if not first.shape or any((p.dtype, p.shape) != (first.dtype, first.shape) for p in parts):
        given = listing(f"{part.name} {part.dtype} {list(part.shape)}" for part in parts)
        raise ConversionError(f"its parts differ: {given}", tensor=name, hint="Drop --fuse")
    shape = (first.shape[0] * count, *first.shape[1:])
    return first.replace(shape=shape, data=Joined([part.data for part in parts]))


def into_torch(moves: Sequence[Move], source: Mapping[str, TensorSnapshot]) -> list[TensorSnapshot]:
    groups = list(by_torch_name(moves).values())
    tensors = (joined(group, source) for group in groups)
    return list(_with_own_ids([group[0] for group in groups], tensors))


def encode_origins(moves: Iterable[Move]) -> str:
    """Burn's name to PyTorch's name, transposed, part, parts and fused."""
    rows = {m.burn: [m.torch, m.transposed, m.part, m.parts, m.fused] for m in moves}
    return json.dumps(rows, ensure_ascii=False, separators=(",", ":"))


def decode_origins(checkpoint: Checkpoint) -> dict[str, Move]:
    """Entries that are malformed, or that no longer suit their tensor, say nothing."""
    try:
        rows = json.loads(checkpoint.metadata.get(ORIGINS_KEY, "{}"))
    except (ValueError, RecursionError):
        rows = {}
    moves, verdict = {}, Verdict(PARAM, "the file records its origin")
    for name, row in rows.items() if type(rows) is dict else ():
        match row:
            case [str(torch), bool(turn), int(part), int(parts), bool(fused)] if (
                name in checkpoint
                and 0 <= part < parts <= 4
                and torch.isprintable()
                and (not turn or len(checkpoint[name].shape) == 2)
            ):
                moves[name] = Move(torch, name, verdict, turn, part, parts, fused)
    return moves


def with_renamed_origins(old: Checkpoint, new: Checkpoint) -> Checkpoint:
    """A renamed tensor keeps what is known of its layout, and goes back under its new path."""
    origins, moves = decode_origins(old), []
    for before, name in zip(old, new, strict=True):
        if (move := origins.get(before)) and before == name:
            moves.append(move)
        elif move and not move.fused:
            (path, dot, field), old_field = name.rpartition("."), before.rpartition(".")[2]
            torch_field = move.torch.rpartition(".")[2] if field == old_field else field
            moves.append(replace(move, burn=name, torch=path + dot + torch_field))
    return replace(new, metadata=new.metadata | {ORIGINS_KEY: encode_origins(moves)})
