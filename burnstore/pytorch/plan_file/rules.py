"""The rules of a plan file: each stands for a tensor or a module, in every layer that has it."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from math import prod

from ...checkpoint.recipes import TRANSPOSE
from ...checkpoint.snapshot import TensorSnapshot
from ...core.errors import ConversionError
from ...core.messages import Message
from ...core.names import parent_of
from ...modules.kinds import Finding, burn_fields
from ...transforms.operations import WEIGHT_NORM
from ..port import WEIGHT_NORMS, Pair

_BRACES = re.compile(
    r"\{\{|\}\}|\{ *(?:(?P<first>\d{1,9}) *(?P<sign>[+-]) *)?(?:(?P<factor>\d{1,9}) *\* *)?"
    r"(?P<letter>[a-z]) *(?P<offset>[+-] *\d{1,9})? *\}"
)
"""An index, or a doubled brace, which has no letter and stands for a brace in a name."""
_WEIGHT_ONLY = (TRANSPOSE, WEIGHT_NORM, "reshape", "permute", "add")
MOST_VALUES = 1 << 16
Indices = Mapping[str, int]


@dataclass(frozen=True)
class Rule:
    """Its texts may hold indices, as `{i}`, `{2*i+1}` or `{3-i}`."""

    name: str
    sources: tuple[str, ...]
    steps: tuple[str, ...] = ()
    kind: str | None = None
    ranges: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """An index that is not listed here takes every value that the first source has."""
    reason: str = ""
    is_guess: bool = False


def escape_braces(name: str) -> str:
    return name.replace("{", "{{").replace("}", "}}")


def _terms(index: re.Match[str]) -> tuple[int, str, int]:
    factor = int(f"{index['sign'] or ''}{index['factor'] or 1}")
    offset = int(index["first"] or 0) + int((index["offset"] or "0").replace(" ", ""))
    return factor, index["letter"], offset


def _refusal(cause: str) -> ConversionError:
    return ConversionError(cause, hint="Correct the plan")


def _filled(text: str, indices: Indices) -> str:
    def value(index: re.Match[str]) -> str:
        if not index["letter"]:
            return index[0][0]
        factor, letter, offset = _terms(index)
        if letter not in indices:
            raise _refusal(f"neither `from` nor `for` gives {letter} a value")
        if (number := factor * indices[letter] + offset) < 0:
            raise _refusal(f"{index[0]} is negative where {letter} is {indices[letter]}")
        return str(number)

    if re.search("[{}]", _BRACES.sub("", text)):
        raise _refusal(f"an index in {text!r} is not of the form {{i}}, {{2*i-1}} or {{3-i}}")
    return _BRACES.sub(value, text)


def _outline(name: str) -> str:
    return re.sub("[0-9]+", "0", name)


class Expander:
    """Turns rules into pairs, for the tensors of one checkpoint."""

    def __init__(self, tensors: Mapping[str, TensorSnapshot]) -> None:
        self._tensors = tensors
        self._modules: dict[str, dict[str, str]] = {}
        for name in tensors:
            own = next((f for f in WEIGHT_NORMS[1] if name.endswith(f".{f}")), None)
            own = own or name.rpartition(".")[2]
            if own != "num_batches_tracked":
                self._modules.setdefault(name[: -len(own) - 1], {})[own] = name
        self._blocks: dict[str, None] = {}
        for path in self._modules:
            while (path := parent_of(path)) and path not in self._blocks:
                self._blocks[path] = None
        self._alike: dict[str, list[str]] = {}
        for name in dict.fromkeys([*tensors, *self._modules, *self._blocks]):
            self._alike.setdefault(_outline(name), []).append(name)

    def indices(self, rule: Rule) -> list[Indices]:
        """Lists each set of values that the rule's indices take."""
        if prod(map(len, rule.ranges.values())) > MOST_VALUES:
            raise _refusal(f"`for` has more than {MOST_VALUES:,} values")
        ranges = product(*rule.ranges.values())
        listed = [dict(zip(rule.ranges, each, strict=True)) for each in ranges]
        return [found for given in listed for found in self._found(rule.sources[0], given)]

    def _found(self, source: str, given: Indices) -> Iterator[Indices]:
        source = _BRACES.sub(
            lambda index: _filled(index[0], given) if index["letter"] in given else index[0], source
        )
        indices = [each for each in _BRACES.finditer(source) if each["letter"]]
        if not (terms := list(map(_terms, indices))):
            yield given
            return
        starts, ends = [0, *(each.end() for each in indices)], [each.start() for each in indices]
        texts = [_filled(source[a:b], {}) for a, b in zip(starts, [*ends, None], strict=True)]
        pattern = "([0-9]{1,9})".join(map(re.escape, texts))
        for name in self._alike.get(_outline("0".join(texts)), ()):
            if match := re.fullmatch(pattern, name):
                numbers = zip(terms, map(int, match.groups()), strict=True)
                found = {i: (number - offset) // (by or 1) for (by, i, offset), number in numbers}
                if min(found.values()) >= 0 and _filled(source, found) == name:
                    yield {**given, **found}

    def lines(self, rule: Rule) -> list[Pair]:
        """Returns the rule for each value of its indices. Its sources may still be modules."""
        lines = []
        for indices in self.indices(rule):
            sources, steps = (
                tuple(_filled(text, indices) for text in texts)
                for texts in (rule.sources, rule.steps)
            )
            name, finding = (
                _filled(rule.name, indices),
                Finding(rule.kind, rule.reason, stated=True),
            )
            lines.append(Pair(name, sources, steps, finding, rule.reason))
        if not lines:
            raise _refusal(f"this rule matches nothing: the checkpoint has no {rule.sources[0]}")
        return lines

    def pairs(self, rule: Rule) -> list[Pair]:
        return [pair for line in self.lines(rule) for pair in self.tensors_of(line)]

    def only_names_module(self, line: Pair) -> bool:
        """Whether a line says which module goes where, and nothing of how."""
        source, *others = line.sources
        is_module = source in self._modules or source in self._blocks
        return is_module and not (others or line.steps or line.kind or source in self._tensors)

    def tensors_of(self, pair: Pair) -> list[Pair]:
        """Expands a pair whose sources are modules into a pair for each of their tensors."""
        if all(name in self._tensors for name in pair.sources):
            return [pair]
        for name in pair.sources:
            if name in self._blocks and name not in self._modules:
                hint = Message("Give its layers a rule each, or add {match}", match=True)
                raise ConversionError(f"{name} has no tensors of its own", hint=hint)
            if name not in self._modules and name not in self._tensors:
                raise _refusal(f"this rule matches nothing: the checkpoint has no {name}")
        modules = [self._modules.get(name, {}) for name in pair.sources]
        if any(module.keys() != modules[0].keys() for module in modules):
            raise _refusal("the modules to join do not have the same tensors")
        fields = {own: tuple(module[own] for module in modules) for own in modules[0]}
        for gain, direction in WEIGHT_NORMS:
            if gain in fields and direction in fields and WEIGHT_NORM in pair.steps:
                fields["weight"] = fields.pop(gain) + fields.pop(direction)
            elif gain in fields and pair.kind:
                raise _refusal(f'{pair.sources[0]} has a weight norm: add do = ["{WEIGHT_NORM}"]')
        shared = tuple(step for step in pair.steps if not step.startswith(_WEIGHT_ONLY))
        if shared != pair.steps and "weight" not in fields:
            raise _refusal(f"{pair.sources[0]} has no weight for `do` to act on")
        names = burn_fields(pair.kind)
        return [
            replace(
                pair,
                name=f"{pair.name}.{names.get(own, own)}".lstrip("."),
                sources=sources,
                steps=pair.steps if own == "weight" else shared,
            )
            for own, sources in fields.items()
        ]

    def as_module(self, pairs: list[Pair]) -> Pair | None:
        """Returns the one pair that stands for all the tensors of a module, if there is one."""
        if len(pairs) == 1 and not pairs[0].kind:
            return None
        first = max(pairs, key=lambda each: len(each.steps))
        sources = (re.sub(r"\.parametrizations\.weight$", "", parent_of(n)) for n in first.sources)
        module = replace(first, name=parent_of(first.name), sources=tuple(dict.fromkeys(sources)))
        try:
            is_same = set(self.tensors_of(module)) == set(pairs)
        except ConversionError:
            return None
        return module if is_same and module.name and all(module.sources) else None
