"""Plans that select and rename, by globs, by regular expressions and by closing gaps."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import islice

from ..checkpoint import Checkpoint
from ..core.errors import ConversionError, OptionError, listing
from ..core.messages import Message, Use
from ..core.names import Selection, glob_matcher
from ..core.notices import Notices
from .plan import Plan, plan_names

Rename = tuple[re.Pattern[str], str]
_RUST_GROUP = re.compile(r"\$(?:\{(\w+)\}|([0-9]+|[A-Za-z_]\w*)|\$)")
_MOST_COMPARED = 2000


def notice_idle_globs(
    names: Collection[str], option: str, globs: Sequence[str], notices: Notices
) -> None:
    """Tells of each glob of an option that matches none of the names."""
    for glob in globs:
        if not any(map(glob_matcher([glob]), names)):
            _note_idle(Use(**{option: glob}), glob, names, notices)


def _note_idle(option: str, pattern: str, names: Collection[str], notices: Notices) -> None:
    from difflib import get_close_matches

    literal = re.sub(r"[^\w.]", "", pattern)
    nearest = list(islice((name for name in names if literal in name), 3))
    nearest = nearest or get_close_matches(literal, islice(names, _MOST_COMPARED), cutoff=0)
    hint = f"; the nearest names are {listing(nearest)}" if nearest else ""
    notices.idle[option] = Message("{} matches no tensor{}", option, hint)


def notice_idle_selection(names: Collection[str], selection: Selection, notices: Notices) -> None:
    notice_idle_globs(names, "include", selection.include, notices)
    notice_idle_globs(names, "exclude", selection.exclude, notices)


def select_names(checkpoint: Checkpoint, selection: Selection) -> set[str]:
    """Returns the tensors and scalars that the globs keep. Refuses to keep no tensor."""
    kept = set(filter(selection.matcher(), [*checkpoint, *checkpoint.scalars]))
    if checkpoint and kept.isdisjoint(checkpoint):
        raise ConversionError(
            Message("{include} and {exclude} leave no tensor"),
            hint=f"A glob must cover a whole name, such as {listing(checkpoint, 3)}",
        )
    return kept


def plan_selection(checkpoint: Checkpoint, kept: Collection[str]) -> Plan:
    names, scalars = (
        {n: n for n in part if n in kept} for part in (checkpoint, checkpoint.scalars)
    )
    return plan_names(checkpoint, names, scalars)


def compile_rename(pattern: str | re.Pattern[str], text: str) -> Rename:
    r"""A rule whose text names a group as Python does (`\1`) or as Rust does (`$1`, `${name}`)."""
    try:
        compiled = re.compile(pattern)
        python = _RUST_GROUP.sub(lambda m: rf"\g<{m[1] or m[2]}>" if m[1] or m[2] else "$", text)
        compiled.sub(python, "")
        text.encode()
    except UnicodeError:  # such bytes of a command line arrive as lone surrogates
        raise OptionError(f"the new name {text!r} is not UTF-8", hint="Give it in UTF-8") from None
    except (re.error, IndexError, TypeError) as error:
        raise OptionError(
            f"cannot rename {pattern!r} to {text!r}: {error}",
            hint=r"Give a Python regular expression, \1 or $1 for its first group, and $$ for $",
        ) from None
    return compiled, python


def rename_all(
    names: Iterable[str], rules: Sequence[Rename], notices: Notices | None = None
) -> dict[str, str]:
    """Old name to new, each rule acting on the result of the last. `notices` hears of idle ones."""
    result = {name: name for name in names}
    for pattern, text in rules:
        if notices is not None and not any(map(pattern.search, result.values())):
            _note_idle(Use(rename=pattern.pattern), pattern.pattern, result.values(), notices)
        result = {old: _replace_all(pattern, text, name) for old, name in result.items()}
    return result


def _replace_all(pattern: re.Pattern[str], text: str, name: str) -> str:
    """Replaces as Rust does, which takes no empty match where another match has just ended."""
    if all(match[0] for match in pattern.finditer(name)):
        return pattern.sub(text, name)
    parts: list[str] = []
    done = start = 0
    while start <= len(name) and (match := pattern.search(name, start)):
        if match[0] or not parts or match.start() > done:
            parts += name[done : match.start()], match.expand(text)
            done = match.end()
        start = match.end() + (not match[0])
    return "".join([*parts, name[done:]])


def plan_renames(
    checkpoint: Checkpoint, rules: Sequence[Rename], notices: Notices | None = None
) -> Plan:
    if not rules:
        return Plan()
    new = rename_all([*checkpoint, *checkpoint.scalars], rules, notices)
    names, scalars = ({n: new[n] for n in part} for part in (checkpoint, checkpoint.scalars))
    return plan_names(checkpoint, names, scalars)


def plan_contiguous_indices(checkpoint: Checkpoint, is_kept: Callable[[str], bool]) -> Plan:
    """Numbers the items of each list from 0, closing the gaps that tensorless layers leave."""
    paths = [tuple(name.split(".")) for name in checkpoint]
    seen: dict[tuple[str, ...], set[str]] = {}
    for path in paths:
        for depth, step in enumerate(path):
            if step.isascii() and step.isdigit():
                seen.setdefault(path[:depth], set()).add(step)
    closed = {
        (*parent, step): str(index)
        for parent, steps in seen.items()
        if not is_kept(".".join(parent))
        for index, step in enumerate(sorted(steps, key=lambda step: (len(step), step)))
    }
    new = (".".join(closed.get(p[: n + 1], step) for n, step in enumerate(p)) for p in paths)
    return plan_names(checkpoint, dict(zip(checkpoint, new, strict=True)))
