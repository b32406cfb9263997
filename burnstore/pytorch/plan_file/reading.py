"""From a plan file to the port that it describes. The file is data, and nothing in it is run."""

import re
import tomllib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from typing import Any

from ...checkpoint import Checkpoint
from ...core.errors import ConversionError, abridged
from ...core.names import fold_layers, glob_matcher
from ...locations.base import Location
from ...modules.rules import NORM, kind_called
from ...streams.text import decode_text
from ...transforms.operations import TRANSPOSE, move_of
from ...transforms.plan import build_tensor
from ..port import Entry, Port
from .rules import MOST_VALUES, Expander, Rule
from .writing import VERSION

_LARGEST = 16 << 20
_KEYS = ("from", "kind", "do", "for")


def _refusal(cause: str, hint: str = "Correct the plan") -> ConversionError:
    return ConversionError(cause, hint=hint)


def read_plan_text(location: Location) -> str:
    with closing(location.open()) as source:
        if source.size > _LARGEST:
            hint = "Give --plan the TOML file that --save-plan wrote"
            raise ConversionError("this is too large for a plan", path=location.name, hint=hint)
        text = decode_text(bytes(source.read(0, source.size)))
    return re.sub(r"\r\n?", "\n", text).replace("\xa0", " ")


def _texts(value: Any, key: str) -> tuple[str, ...]:
    items = value if type(value) is list else [value]
    if any(type(item) is not str for item in items):
        raise _refusal(f"`{key}` takes a string, or a list of strings")
    return tuple(items)


def _values(given: Any) -> tuple[int, ...]:
    runs = [re.fullmatch(r" *(\d{1,4})(?:\.\.(\d{1,4}))? *", run) for run in str(given).split(",")]
    if not all(runs):
        raise _refusal(f'{given!r} is no range of indices, such as "0..11" or "0,2..5"')
    values = (n for run in runs if run for n in range(int(run[1]), int(run[2] or run[1]) + 1))
    return tuple(islice(values, MOST_VALUES + 1))  # one too many is enough to be refused


def _rule(name: str, given: Any) -> Rule:
    table = given if type(given) is dict else {"from": given}
    if "ask" in table:
        raise _refusal(f"this question is open: {table['ask']}", "Settle it, and delete its line")
    if unknown := [key for key in table if key not in _KEYS]:
        hint = f"Use {', '.join(_KEYS)}, and put a name that has dots in quotes"
        raise _refusal(f"a rule has no key {unknown[0]!r}", hint)
    if not (sources := _texts(table.get("from", []), "from")):
        raise _refusal("this rule has no `from`")
    kind = table.get("kind")
    if kind not in (None, NORM) and not (kind := kind_called(kind)):
        hint = "Use Linear, Embedding, LayerNorm or another of Burn's modules"
        raise _refusal(f"{table['kind']!r} is no kind of module", hint)
    if type(ranges := table.get("for", {})) is not dict:
        raise _refusal('`for` takes a table, such as { i = "0..11" }')
    steps = tuple(" ".join(step.split()) for step in _texts(table.get("do", []), "do"))
    ranges = {letter: _values(each) for letter, each in ranges.items()}
    return Rule(name, sources, steps, kind, ranges, "the plan says so")


def _require_possible(entry: Entry, checkpoint: Checkpoint) -> None:
    move = move_of(entry.name, entry.sources, entry.all_steps)
    start = len(entry.all_steps) - len(move.operations)
    tensor = build_tensor(move._replace(operations=()), checkpoint)
    for step, operation in zip(entry.all_steps[start:], move.operations, strict=True):
        if step == TRANSPOSE and len(tensor.shape) != 2:
            raise _refusal(f"cannot transpose {tensor.name} {list(tensor.shape)}, as no matrix")
        tensor = operation.apply(tensor)


class _File:
    def __init__(self, location: Location) -> None:
        self.name, self._text = location.name, read_plan_text(location)
        try:
            self.table = tomllib.loads(self._text)
        except (ValueError, RecursionError) as error:
            cause, hint = f"this is not TOML: {error}", "Correct the plan"
            raise ConversionError(cause, path=self.name, hint=hint) from None

    @contextmanager
    def at(self, text: str, is_key: bool = True) -> Iterator[None]:
        """Blames the line that has this key or string, which tomllib does not tell."""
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

    def rules(self) -> list[Rule]:
        with self.at("version"):
            if (version := self.table.get("version")) != VERSION or type(version) is not int:
                given = "none" if version is None else repr(version)
                cause = f"this burnstore reads plans of version {VERSION}, and this gives {given}"
                raise _refusal(cause, f"Upgrade burnstore, or start with `version = {VERSION}`")
        for key, value in self.table.items():
            with self.at(key):
                if key not in ("version", "drop") and (key, type(value)) != ("tensors", dict):
                    raise _refusal(f"a plan has `version`, `drop` and [tensors], and no {key!r}")
        rules = []
        for name, given in self.table.get("tensors", {}).items():
            with self.at(name):
                rules.append(_rule(name, given))
        return rules


def read_port(location: Location, checkpoint: Checkpoint) -> Port:
    """Refuses a plan that is open, idle or impossible anywhere, or that passes over a tensor."""
    file, expander, entries = _File(location), Expander(checkpoint), dict[str, Entry]()
    for rule in file.rules():
        with file.at(rule.name):
            for entry in expander.entries(rule):
                if entries.setdefault(entry.name, entry) is not entry:
                    raise _refusal(f"{entry.name} is made twice")
                _require_possible(entry, checkpoint)
    used = {name for entry in entries.values() for name in entry.sources}
    port = Port(list(entries.values()))
    with file.at("drop"):
        patterns = _texts(file.table.get("drop", []), "drop")
    for pattern in patterns:
        with file.at(pattern, is_key=False):
            if not (names := list(filter(glob_matcher([pattern]), checkpoint))):
                raise _refusal(f"this rule is idle: the checkpoint has no {pattern} to drop")
        port.dropped |= {name: "the plan says so" for name in names if name not in used}
    if left := [name for name in checkpoint if name not in used and name not in port.dropped]:
        raise ConversionError(
            f"{file.name} does not say what becomes of these tensors",
            details=abridged(fold_layers(left)),
            hint="Give each a rule, or list it under `drop`",
        )
    if not entries:
        raise ConversionError("this plan makes no tensor", path=file.name, hint="Add [tensors]")
    return port
