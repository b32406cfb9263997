"""The proposer that reads a plan file. The file is data, and nothing in it is run."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import islice, takewhile
from typing import Any, NamedTuple

import tomli

from ...checkpoint import Checkpoint
from ...checkpoint.recipes import TRANSPOSE
from ...core.errors import ConversionError, abridged
from ...core.folding import fold_layers
from ...core.messages import Message
from ...core.names import glob_matcher
from ...locations.base import Location
from ...modules.kinds import NORM, kind_called
from ...streams.text import decode_text
from ...transforms.operations import move_of
from ...transforms.plan import build_tensor
from ..port import BY_PLAN, Pair, Port, Proposer
from .rules import MOST_VALUES, Expander, Rule
from .writing import VERSION

_LARGEST = 16 << 20
_KEYS = ("from", "kind", "do", "for")


def _refusal(cause: str, hint: str = "Correct the plan") -> ConversionError:
    return ConversionError(cause, hint=hint)


def _texts(value: Any, key: str) -> tuple[str, ...]:
    items = value if type(value) is list else [value]
    if any(type(item) is not str for item in items):
        raise _refusal(f"`{key}` takes a string, or a list of strings")
    return tuple(items)


def _values(given: Any) -> tuple[int, ...]:
    runs = [re.fullmatch(r" *(\d{1,4})(?:\.\.(\d{1,4}))? *", run) for run in str(given).split(",")]
    if not all(runs):
        raise _refusal(f'{given!r} is not a range of indices, such as "0..11" or "0,2..5"')
    values = (n for run in runs if run for n in range(int(run[1]), int(run[2] or run[1]) + 1))
    return tuple(islice(values, MOST_VALUES + 1))  # one too many is enough to be refused


def _rule(name: str, given: Any) -> Rule:
    table = given if type(given) is dict else {"from": given}
    if "ask" in table:
        raise _refusal(
            f"this question is open: {table['ask']}",
            "Answer it as the comments below it say, and delete its line",
        )
    if unknown := [key for key in table if key not in _KEYS]:
        hint = f"Use {', '.join(_KEYS)}, and put a name that has dots in quotes"
        raise _refusal(f"a rule has no key {unknown[0]!r}", hint)
    if not (sources := _texts(table.get("from", []), "from")):
        raise _refusal("this rule has no `from`")
    kind = table.get("kind")
    if kind not in (None, NORM) and not (kind := kind_called(kind)):
        hint = "Use Linear, Embedding, LayerNorm or another of Burn's modules"
        raise _refusal(f"{table['kind']!r} is not a kind of module", hint)
    if type(ranges := table.get("for", {})) is not dict:
        raise _refusal('`for` takes a table, such as { i = "0..11" }')
    steps = tuple(" ".join(step.split()) for step in _texts(table.get("do", []), "do"))
    ranges = {letter: _values(each) for letter, each in ranges.items()}
    return Rule(name, sources, steps, kind, ranges, BY_PLAN)


def _require_possible(pair: Pair, checkpoint: Checkpoint) -> None:
    move = move_of(pair.name, pair.sources, pair.all_steps)
    start = len(pair.all_steps) - len(move.operations)
    tensor = build_tensor(move._replace(operations=(), computes=False), checkpoint)
    for step, operation in zip(pair.all_steps[start:], move.operations, strict=True):
        if step == TRANSPOSE and len(tensor.shape) != 2:
            raise _refusal(
                f"cannot transpose {tensor.name} {list(tensor.shape)}, which is not a matrix"
            )
        tensor = operation.apply(tensor)


class PlanFile:
    """A plan file, read and checked as far as that can be done without a checkpoint."""

    def __init__(self, location: Location) -> None:
        self.name = location.name
        with closing(location.open()) as source:
            if source.size > _LARGEST:
                hint = Message("Give {plan} the TOML file that {save_plan} wrote")
                raise ConversionError("this is too large for a plan", path=self.name, hint=hint)
            text = decode_text(bytes(source.read(0, source.size)))
        self._text = re.sub(r"\r\n?", "\n", text).replace("\xa0", " ")
        try:
            table = tomli.loads(self._text)
        except (ValueError, RecursionError) as error:
            cause = f"this is not valid TOML: {error}"
            raise ConversionError(cause, path=self.name, hint="Correct the plan") from None
        self._check_keys(table)
        self.rules = []
        for name, given in table.get("tensors", {}).items():
            with self.blame_line(name):
                self.rules.append(_rule(name, given))
        with self.blame_line("drop"):
            self.drops = _texts(table.get("drop", []), "drop")

    def _check_keys(self, table: dict[str, Any]) -> None:
        with self.blame_line("version"):
            if (version := table.get("version")) != VERSION or type(version) is not int:
                given = "none" if version is None else repr(version)
                cause = f"this burnstore reads plans of version {VERSION}, and this gives {given}"
                raise _refusal(cause, f"Upgrade burnstore, or start with `version = {VERSION}`")
        for key, value in table.items():
            with self.blame_line(key):
                if key not in ("version", "drop") and (key, type(value)) != ("tensors", dict):
                    raise _refusal(f"a plan has `version`, `drop` and [tensors], and no {key!r}")

    @contextmanager
    def blame_line(self, text: str, is_key: bool = True) -> Iterator[None]:
        """Adds to an error the line that has this key or string, as the parser cannot."""
        try:
            yield
        except ConversionError as error:
            spelled = rf"""["']?{re.escape(text)}["']?"""
            key = rf"^[ \t]*(\[+(tensors\.)?)?{spelled}[ \t]*[=.\]]"
            pattern = key if is_key else rf"""^[^#\n]*["']{re.escape(text)}["']"""
            found = re.search(pattern, self._text, re.MULTILINE)
            line = self._text.count("\n", 0, found.start()) + 1 if found else 1
            error.path = self.name
            error.cause = ": ".join(filter(None, [f"line {line}", error.tensor, error.cause]))
            error.tensor = None
            raise


class Settled(NamedTuple):
    """What the lines of a plan decide."""

    port: Port
    blocks: dict[str, str]
    """For some Burn modules, the PyTorch module from which matching is to fill each."""


def _named_by(pattern: str, ordered: list[str]) -> Iterable[str]:
    """Tries a glob only on the names that start as it does."""
    stem = re.split(r"[*?[]", pattern, maxsplit=1)[0]
    following = (ordered[at] for at in range(bisect_left(ordered, stem), len(ordered)))
    if stem == pattern:
        return takewhile(pattern.__eq__, following)
    return filter(glob_matcher([pattern]), takewhile(lambda name: name.startswith(stem), following))


def read_lines(file: PlanFile, checkpoint: Checkpoint, for_matching: bool) -> Settled:
    """Refuses a plan that is idle or impossible anywhere."""
    expander, pairs, blocks = Expander(checkpoint), dict[str, Pair](), dict[str, str]()
    for rule in file.rules:
        with file.blame_line(rule.name):
            for line in expander.lines(rule):
                if for_matching and expander.only_names_module(line):
                    if line.name in blocks:
                        raise _refusal(f"{line.name} is the output of two rules")
                    blocks[line.name] = line.sources[0]
                    continue
                for pair in expander.tensors_of(line):
                    if pairs.setdefault(pair.name, pair) is not pair:
                        raise _refusal(f"{pair.name} is the output of two rules")
                    _require_possible(pair, checkpoint)
    used, ordered = {name for pair in pairs.values() for name in pair.sources}, sorted(checkpoint)
    port = Port(Proposer.PLAN_FILE, list(pairs.values()))
    for pattern in file.drops:
        with file.blame_line(pattern, is_key=False):
            if not (names := list(_named_by(pattern, ordered))):
                raise _refusal(
                    f"this rule matches nothing: the checkpoint has no {pattern} to drop"
                )
        port.dropped |= {name: BY_PLAN for name in names if name not in used}
    return Settled(port, blocks)


def propose_by_plan(file: PlanFile, checkpoint: Checkpoint) -> Port:
    """Returns the port of a whole plan, which may pass over no tensor."""
    port = read_lines(file, checkpoint, for_matching=False).port
    used = {name for pair in port.pairs for name in pair.sources}
    if left := [name for name in checkpoint if name not in used and name not in port.dropped]:
        raise ConversionError(
            f"{file.name} does not say what becomes of these tensors",
            details=abridged(fold_layers(left)),
            hint=Message("Give each a rule, list it under `drop`, or add {match}", match=True),
        )
    if not port.pairs:
        raise ConversionError("this plan makes no tensor", path=file.name, hint="Add [tensors]")
    return port
