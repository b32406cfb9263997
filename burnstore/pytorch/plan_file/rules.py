"""The rules of a plan file: each stands for a tensor or a module, in every layer that has it."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from math import prod

from ...checkpoint.recipes import TRANSPOSE
from ...checkpoint.snapshot import TensorSnapshot
from ...core.errors import ConversionError
from ...core.names import parent_of
from ...modules.kinds import Finding, burn_fields
from ...transforms.operations import WEIGHT_NORM
from ..port import WEIGHT_NORMS, Pair

_BRACES = re.compile(r"\{\{|\}\}|\{ *(?:(\d{1,9}) *\* *)?([a-z]) *(?:([+-]) *(\d{1,9}))? *\}")
"""An index, whose letter is group 2, or a doubled brace, which stands for a brace in a name."""
_WEIGHT_ONLY = (TRANSPOSE, WEIGHT_NORM, "reshape", "permute", "add")
MOST_VALUES = 1 << 16
Indices = Mapping[str, int]


@dataclass(frozen=True)
class Rule:
    """Its texts may hold indices, as `{i}` or `{2*i+1}`."""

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
    return int(index[1] or 1), index[2], int(f"{index[3] or ''}{index[4] or 0}")


def _refusal(cause: str) -> ConversionError:
    return ConversionError(cause, hint="Correct the plan")


def _filled(text: str, indices: Indices) -> str:
    def value(index: re.Match[str]) -> str:
        if not index[2]:
            return index[0][0]
        factor, letter, offset = _terms(index)
        if letter not in indices:
            raise _refusal(f"neither `from` nor `for` gives {letter} a value")
        if (number := factor * indices[letter] + offset) < 0:
            raise _refusal(f"{index[0]} is negative where {letter} is {indices[letter]}")
        return str(number)

    if re.search("[{}]", _BRACES.sub("", text)):
        raise _refusal(f"an index in {text!r} is not of the form {{i}}, {{i+1}} or {{2*i-1}}")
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
        self._alike: dict[str, list[str]] = {}
        for name in dict.fromkeys([*tensors, *self._modules]):
            self._alike.setdefault(_outline(name), []).append(name)

    def indices(self, rule: Rule) -> list[Indices]:
        """Lists each set of values that the rule's indices take."""
        if prod(map(len, rule.ranges.values())) > MOST_VALUES:
            raise _refusal(f"`for` has more than {MOST_VALUES:,} values")
        ranges = product(*rule.ranges.values())
        listed = [dict(zip(rule.ranges, each, strict=True)) for each in ranges]
        return [found for given in listed for found in self._found(rule.sources[0], given)]

    def _found(self, source: str, given: Indices) -> Iterator[Indices]:
        source = _BRACES.sub(lambda m: _filled(m[0], given) if m[2] in given else m[0], source)
        indices = [each for each in _BRACES.finditer(source) if each[2]]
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

    def pairs(self, rule: Rule) -> list[Pair]:
        pairs: list[Pair] = []
        for indices in self.indices(rule):
            sources, steps = (
                tuple(_filled(text, indices) for text in texts)
                for texts in (rule.sources, rule.steps)
            )
            finding = Finding(rule.kind, rule.reason, stated=True)
            pair = Pair(_filled(rule.name, indices), sources, steps, finding, rule.reason)
            pairs += self.tensors_of(pair)
        if not pairs:
            raise _refusal(f"this rule is idle: the checkpoint has no {rule.sources[0]}")
        return pairs

    def tensors_of(self, pair: Pair) -> list[Pair]:
        """Expands a pair whose sources are modules into a pair for each of their tensors."""
        if all(name in self._tensors for name in pair.sources):
            return [pair]
        for name in pair.sources:
            if name not in self._modules and name not in self._tensors:
                raise _refusal(f"this rule is idle: the checkpoint has no {name}")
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
            raise _refusal(f"{pair.sources[0]} has no weight to do this to")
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
