"""Showing a port, folded by layer: as a report, as questions, or as a plan file."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain

from ...checkpoint.snapshot import TensorSnapshot
from ...core.folding import (
    LAYER_INDEX,
    exact_glob,
    format_indices,
    glob_for_any_layer,
    group_by_layer,
)
from ...core.messages import Message, for_shell, printable
from ...core.names import glob_matcher, parent_of
from ...core.questions import Question
from ..port import Doubt, Pair, Port
from .rules import Expander, Rule, escape_braces

VERSION = 1
_SCREEN = 40
_LAST_NAME = re.compile(r"[^.]+(?:\.[0-9]+)*$")
_INNER_NUMBER = re.compile(r"(?<=[a-z_])(0|[1-9][0-9]{0,8})(?![^.])")
_PREAMBLE = f"""\
# A plan for `burnstore convert --plan`. Each line of [tensors] makes a Burn tensor or module:
#   from   PyTorch's tensor or module; several are joined by rows
#   kind   as for --kind: a Linear's weight is transposed last, and a norm's becomes gamma
#   do     split START STOP, reshape SIZE..., permute AXIS..., rotary HEAD, unrotary HEAD,
#          deinterleave ROWS..., interleave ROWS..., add NUMBER, transpose, weight_norm
#   {{i}}    every index that the source has, or those under `for`; {{2*i+1}} and {{3-i}} work too
version = {VERSION}
"""


def _fold(rules: list[Rule], letter: str) -> list[Rule]:
    """Joins the rules that differ only in their first number, on both sides alike."""
    groups: dict[object, list[tuple[int, Rule, Rule]]] = {}
    for rule in rules:
        old = LAYER_INDEX.search(rule.sources[0])
        new = LAYER_INDEX.search(rule.name) or _INNER_NUMBER.search(rule.name)
        if not (old and new and all(s.startswith(old.string[: old.end()]) for s in rule.sources)):
            groups[id(rule)] = [(0, rule, rule)]
            continue
        offset = f"{int(new[0]) - int(old[0]):+}".removesuffix("+0")
        name = f"{rule.name[: new.start()]}{{{letter}{offset}}}{rule.name[new.end() :]}"
        sources = tuple(f"{s[: old.start()]}{{{letter}}}{s[old.end() :]}" for s in rule.sources)
        key = name, sources, rule.steps, rule.kind, repr(rule.ranges), rule.is_guess
        folded = replace(rule, name=name, sources=sources)
        groups.setdefault(key, []).append((int(old[0]), rule, folded))
    # TOML takes a key only once, so of several groups that would share a name one is folded.
    result, keys = [], set()
    for group in groups.values():
        folded = group[0][2]
        if len(group) > 1 and folded.name not in keys:
            keys.add(folded.name)
            indices = tuple(sorted(index for index, _, _ in group))
            result.append(replace(folded, ranges={**folded.ranges, letter: indices}))
        else:
            result += (rule for _, rule, _ in group)
    return result


def fold_pairs(pairs: Iterable[Pair], expander: Expander) -> list[Rule]:
    """Returns few rules that stand for the pairs: one for a module, and one for all its layers."""
    modules: dict[str, list[Pair]] = {}
    for pair in pairs:
        modules.setdefault(parent_of(pair.name), []).append(pair)
    rules = []
    for group in modules.values():
        if module := expander.as_module(group):
            group = [module]
        for each in group:
            reason = each.reason or for_shell(each.finding.reason)
            name, sources = escape_braces(each.name), tuple(map(escape_braces, each.sources))
            rules.append(Rule(name, sources, each.steps, each.kind, {}, reason, each.is_guess))
    for letter in "ijk":
        rules = _fold(rules, letter)
    return rules


def _quoted(value: str | Sequence[str]) -> str:
    """Spells TOML, and escapes what an editor would not show."""
    text = json.dumps(value, ensure_ascii=False)
    return "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in text)


def _rule_line(rule: Rule, expander: Expander) -> str:
    parts = [f"from = {_quoted(rule.sources if rule.sources[1:] else rule.sources[0])}"]
    parts += [f"kind = {_quoted(rule.kind)}"] if rule.kind else []
    parts += [f"do = {_quoted(rule.steps)}"] if rule.steps else []
    if len(expander.indices(replace(rule, ranges={}))) != len(expander.indices(rule)):
        ranges = ", ".join(
            f'{letter} = "{format_indices(each)}"' for letter, each in rule.ranges.items()
        )
        parts.append(f"for = {{ {ranges} }}")
    return f"{_quoted(rule.name)} = {{ {', '.join(parts)} }}"


def _fold_doubts(port: Port, expander: Expander) -> Iterator[tuple[Doubt, str, list[str]]]:
    """Yields each doubt once for all layers, with its text and its answers as lines of a plan."""
    groups = group_by_layer(
        port.doubts,
        lambda doubt: doubt.subject or "",
        lambda doubt: (doubt.text, doubt.options, len(doubt.choices)),
    )
    for subject, doubts in groups:
        answers = []
        for choice in zip(*(doubt.choices for doubt in doubts), strict=True):
            rules = fold_pairs(chain.from_iterable(choice), expander)
            answers.append("\n".join(_rule_line(rule, expander) for rule in rules))
        first = doubts[0]
        yield first, Message("{}: {}", subject, first.text) if subject else first.text, answers


def questions_about(port: Port, tensors: Mapping[str, TensorSnapshot]) -> list[Question]:
    """Turns the doubts into questions. One about a pair offers lines as well as options."""
    questions = []
    for doubt, text, lines in _fold_doubts(port, Expander(tensors)):
        if len(doubt.options) > 1 and doubt.subject is None:
            lines = []
        questions.append(Question(doubt.name, text, (*lines, *doubt.options), doubt.details))
    return questions


def _describe(rule: Rule) -> str:
    ranges = [f"{letter} = {format_indices(values)}" for letter, values in rule.ranges.items()]
    details = ", ".join([*filter(None, [rule.kind]), *rule.steps, *ranges]) or "kept"
    line = f"{' + '.join(rule.sources)} -> {rule.name}: {details} ({rule.reason})"
    return f"guess: {line}" if rule.is_guess else line


def _drop_lines(port: Port, tensors: Iterable[str]) -> list[str]:
    return [f"dropped: {pattern} ({why})" for pattern, why in _drops(port, tensors).items()]


def report_lines(port: Port, tensors: Mapping[str, TensorSnapshot]) -> list[str]:
    """Describes the port in a line for each repeated module: guesses, then drops, then the rest."""
    rules = fold_pairs(port.pairs, Expander(tensors))
    guesses = [_describe(rule) for rule in rules if rule.is_guess]
    others = [_describe(rule) for rule in rules if not rule.is_guess]
    return [*guesses, *_drop_lines(port, tensors), *others]


def _once_each(rules: Iterable[Rule]) -> list[str]:
    """Gives one line to all the rules that pair the same last names in the same way."""
    groups: dict[object, list[Rule]] = {}
    for rule in rules:
        ends = (_LAST_NAME.findall(name)[-1:] for name in (rule.name, *rule.sources))
        verbs = tuple(step.split()[0] for step in rule.steps)
        groups.setdefault((*map(tuple, ends), rule.kind, verbs), []).append(rule)
    return [
        _describe(first) + (f", and {len(more):,} like it" if more else "")
        for first, *more in groups.values()
    ]


def proposal_lines(port: Port, tensors: Mapping[str, TensorSnapshot]) -> list[str]:
    """Fits `report_lines` on a screen. Every sort of guess, and all that is dropped, stays."""
    if len(lines := report_lines(port, tensors)) <= _SCREEN:
        return lines
    rules = fold_pairs(port.pairs, Expander(tensors))
    doubtful = [*_once_each(rule for rule in rules if rule.is_guess), *_drop_lines(port, tensors)]
    changed = (rule for rule in rules if rule.steps or rule.sources != (rule.name,))
    others = _once_each(rule for rule in changed if not rule.is_guess)
    rest = Message("{save_plan} writes all {} lines, with these and the rest", f"{len(lines):,}")
    return [*doubtful, *others[: max(_SCREEN - len(doubtful) - 1, 0)], rest]


def _drops(port: Port, tensors: Iterable[str]) -> dict[str, str]:
    """Returns few globs that cover just what is dropped, each with the reason."""
    kept, found = [name for name in tensors if name not in port.dropped], dict[str, str]()
    holding_kept = {
        name[: end + 1] for name in kept for end, char in enumerate(name) if char == "."
    }
    spares_kept = cache(lambda pattern: not any(map(glob_matcher([pattern]), kept)))
    for name, reason in port.dropped.items():
        prefixes = (name[: end + 1] for end, char in enumerate(name) if char == ".")
        # The outermost module that is dropped whole, or else the tensor alone.
        stem = next((each for each in prefixes if each not in holding_kept), name)
        star = "" if stem == name else "*"
        wider = [glob_for_any_layer(stem) + star]
        if name.endswith(".num_batches_tracked"):
            wider.insert(0, "*.num_batches_tracked")
        found.setdefault(next(filter(spares_kept, wider), exact_glob(stem) + star), reason)
    return found


def plan_text(port: Port, tensors: Mapping[str, TensorSnapshot]) -> str:
    """Returns the plan file. A pair that is in doubt appears only among the answers."""
    expander = Expander(tensors)
    lines = [_PREAMBLE]
    if drops := _drops(port, tensors):
        lines += ["drop = [", *(f"  {_quoted(p)},  # {why}" for p, why in drops.items()), "]", ""]
    lines.append("[tensors]")
    offered = (pair for doubt in port.doubts for choice in doubt.choices for pair in choice)
    in_doubt = {(parent_of(pair.name), pair.sources) for pair in offered}
    settled = (pair for pair in port.pairs if (parent_of(pair.name), pair.sources) not in in_doubt)
    for rule in fold_pairs(settled, expander):
        lines.append(f"{_rule_line(rule, expander)}  # {printable(rule.reason)}")
    if port.doubts:
        lines += ["", "# Settle each open question, and then delete its line."]
    for number, (doubt, text, answers) in enumerate(_fold_doubts(port, expander), 1):
        lines.append(f'"question {number}" = {{ ask = {_quoted(for_shell(text))} }}')
        lines += (f"# {line}" for answer in answers for line in answer.split("\n"))
        if not answers:
            lines += (
                f"# or save the plan again with {printable(for_shell(each))}"
                for each in doubt.options
            )
    return "\n".join([*lines, ""])
