"""A port for a reader's eyes: folded by layer, as a report or as a plan file."""

import glob
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from ...checkpoint.snapshot import TensorSnapshot
from ...core.errors import printable
from ...core.names import fold_layers, glob_matcher, parent_of
from ..port import Entry, Port, Question
from .rules import Expander, Rule

VERSION = 1
_NUMBER = re.compile(r"(?<![^.])(0|[1-9][0-9]{0,8})(?![^.])")
_INNER_NUMBER = re.compile(r"(?<=[a-z_])(0|[1-9][0-9]{0,8})(?![^.])")
_PREAMBLE = f"""\
# A plan for `burnstore convert --plan`. Each line of [tensors] makes a Burn tensor or module:
#   from   PyTorch's tensor or module; several are joined by rows
#   kind   as for --kind: a Linear's weight is transposed last, and a norm's becomes gamma
#   do     split START STOP, reshape SIZE..., permute AXIS..., rotary HEAD_SIZE, add NUMBER,
#          transpose, weight_norm
#   {{i}}    every index that the source has, or those under `for`; {{i+1}} and {{2*i}} work too
version = {VERSION}
"""


def _ranges(values: Sequence[int]) -> str:
    return fold_layers(map(str, values))[0].strip("{}")


def _fold(rules: list[Rule], letter: str) -> list[Rule]:
    """Joins the rules that differ only in their first number, on both sides alike."""
    groups: dict[object, list[tuple[int, Rule, Rule]]] = {}
    for rule in rules:
        old = _NUMBER.search(rule.sources[0])
        new = _NUMBER.search(rule.name) or _INNER_NUMBER.search(rule.name)
        if not (old and new and all(s.startswith(old.string[: old.end()]) for s in rule.sources)):
            groups[id(rule)] = [(0, rule, rule)]
            continue
        offset = f"{int(new[0]) - int(old[0]):+}".removesuffix("+0")
        name = f"{rule.name[: new.start()]}{{{letter}{offset}}}{rule.name[new.end() :]}"
        sources = tuple(f"{s[: old.start()]}{{{letter}}}{s[old.end() :]}" for s in rule.sources)
        key = name, sources, rule.steps, rule.kind, repr(rule.ranges)
        folded = replace(rule, name=name, sources=sources)
        groups.setdefault(key, []).append((int(old[0]), rule, folded))
    return [
        replace(folded, ranges={**folded.ranges, letter: tuple(sorted(n for n, *_ in group))})
        if len(group) > 1
        else rule
        for group in groups.values()
        for _, rule, folded in group[:1]
    ]


def fold_entries(entries: Iterable[Entry], expander: Expander) -> list[Rule]:
    modules: dict[str, list[Entry]] = {}
    for entry in entries:
        modules.setdefault(parent_of(entry.name), []).append(entry)
    rules = []
    for group in modules.values():
        module = expander.as_module(group)
        for each in [module] if module else group:
            rules.append(Rule(each.name, each.sources, each.steps, each.kind, {}, each.reason))
    for letter in "ijk":
        rules = _fold(rules, letter)
    return rules


def _quoted(value: str | Sequence[str]) -> str:
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _rule_line(rule: Rule, expander: Expander) -> str:
    parts = [f"from = {_quoted(rule.sources if rule.sources[1:] else rule.sources[0])}"]
    parts += [f"kind = {_quoted(rule.kind)}"] if rule.kind else []
    parts += [f"do = {_quoted(rule.steps)}"] if rule.steps else []
    if len(expander.indices(replace(rule, ranges={}))) != len(expander.indices(rule)):
        ranges = ", ".join(f'{letter} = "{_ranges(each)}"' for letter, each in rule.ranges.items())
        parts.append(f"for = {{ {ranges} }}")
    return f"{_quoted(rule.name)} = {{ {', '.join(parts)} }}"


def _folded_questions(
    questions: Sequence[Question], expander: Expander
) -> Iterator[tuple[str | None, str, list[str]]]:
    """Each question once for all layers: what it is about, its text, and lines that answer it."""
    groups: dict[object, list[Question]] = {}
    for each in questions:
        key = _NUMBER.sub("0", each.name or "", 1), each.text, len(each.choices)
        groups.setdefault(key, []).append(each)
    for group in groups.values():
        answers = zip(*(each.choices for each in group), strict=True)
        folded = (fold_entries((e for one in each for e in one), expander) for each in answers)
        names = [each.name for each in group if each.name is not None]
        lines = [_rule_line(rule, expander) for rules in folded for rule in rules]
        yield fold_layers(names)[0] if names else None, group[0].text, lines


def question_lines(port: Port, tensors: Mapping[str, TensorSnapshot]) -> list[str]:
    lines = []
    for name, text, answers in _folded_questions(port.questions, Expander(tensors)):
        lines += [f"{name}: {text}" if name else text, *(f"    {line}" for line in answers)]
    return lines


def report_lines(port: Port, tensors: Mapping[str, TensorSnapshot]) -> list[str]:
    """The pairing, a line for each repeated module, with the reasons."""
    lines = []
    for rule in fold_entries(port.entries, Expander(tensors)):
        ranges = [f"{letter} = {_ranges(values)}" for letter, values in rule.ranges.items()]
        details = ", ".join([*filter(None, [rule.kind]), *rule.steps, *ranges]) or "kept"
        lines.append(f"{' + '.join(rule.sources)} -> {rule.name}: {details} ({rule.reason})")
    lines += (f"{pattern}: dropped ({why})" for pattern, why in _drops(port, tensors).items())
    return lines


def _drops(port: Port, tensors: Iterable[str]) -> dict[str, str]:
    """Few globs that cover just what is dropped, each with the reason."""
    kept, found = [name for name in tensors if name not in port.dropped], dict[str, str]()
    suits: dict[str, bool] = {}
    for name, reason in port.dropped.items():
        steps = glob.escape(name).split(".")
        around = [".".join([*steps[:depth], "*"]) for depth in range(1, len(steps))]
        wide = [f"*.{steps[-1]}"] * (steps[-1] == "num_batches_tracked")
        wide += [each for one in (*around, ".".join(steps)) for each in _with_any_layer(one)]
        for pattern in wide:
            if pattern not in suits:
                suits[pattern] = not any(map(glob_matcher([pattern]), kept))
            if suits[pattern]:
                found.setdefault(pattern, reason)
                break
    return found


def _with_any_layer(pattern: str) -> tuple[str, str]:
    return _NUMBER.sub("?", pattern, 1), pattern


def plan_text(port: Port, tensors: Mapping[str, TensorSnapshot]) -> str:
    expander = Expander(tensors)
    lines = [_PREAMBLE]
    if drops := _drops(port, tensors):
        lines += ["drop = [", *(f"  {_quoted(p)},  # {why}" for p, why in drops.items()), "]", ""]
    lines.append("[tensors]")
    for rule in fold_entries(port.entries, expander):
        lines.append(f"{_rule_line(rule, expander)}  # {printable(rule.reason)}")
    if port.questions:
        lines += ["", "# Settle each open question, and then delete its line."]
    for at, (name, text, answers) in enumerate(_folded_questions(port.questions, expander), 1):
        asked = _quoted(f"{name}: {text}" if name else text)
        lines += [f'"question {at}" = {{ ask = {asked} }}', *(f"# {line}" for line in answers)]
    return "\n".join([*lines, ""])
