"""Selecting and renaming."""

import fnmatch
import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from ..core.checkpoint import Checkpoint
from ..core.errors import ConversionError, OptionError, listing
from ..core.snapshot import TensorSnapshot
from ..schema.kinds import kinds_after_renaming

Rename = tuple[re.Pattern[str], str]


def glob_matcher(globs: Sequence[str]) -> Callable[[str], bool]:
    """A glob covers the whole name, and its `*` crosses dots."""
    pattern = re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)")
    return lambda name: pattern.match(name) is not None


def notice_idle_globs(checkpoint: Checkpoint, option: str, globs: Sequence[str]) -> None:
    for glob in globs:
        if not any(map(glob_matcher([glob]), [*checkpoint, *checkpoint.scalars])):
            checkpoint.notices.add(f"{option} '{glob}' matches no tensor")


def select(checkpoint: Checkpoint, include: Sequence[str], exclude: Sequence[str]) -> Checkpoint:
    included, excluded = glob_matcher(include or ["*"]), glob_matcher(exclude)
    kept = [tensor for name, tensor in checkpoint.items() if included(name) and not excluded(name)]
    if checkpoint and not kept:
        raise ConversionError(
            "--include and --exclude leave no tensor",
            hint=f"A glob must cover a whole name, such as {listing(checkpoint, 3)}",
        )
    notice_idle_globs(checkpoint, "--include", include)
    notice_idle_globs(checkpoint, "--exclude", exclude)
    scalars = {k: v for k, v in checkpoint.scalars.items() if included(k) and not excluded(k)}
    if len(kept) == len(checkpoint) and len(scalars) == len(checkpoint.scalars):
        return checkpoint
    return replace(checkpoint.with_names(kept), scalars=scalars)


def compile_rename(pattern: str | re.Pattern[str], text: str) -> Rename:
    try:
        compiled = re.compile(pattern)
        compiled.sub(text, "")
    except (re.error, IndexError, TypeError) as error:
        raise OptionError(
            f"cannot rename {pattern!r} to {text!r}: {error}",
            hint=r"Give a Python regular expression, and \1 for its first group",
        ) from None
    return compiled, text


def renamed(tensor: TensorSnapshot, name: str) -> TensorSnapshot:
    if name == tensor.name:
        return tensor
    return tensor.replace(name=name, kinds=kinds_after_renaming(tensor, name))


def rename(checkpoint: Checkpoint, rules: Sequence[Rename]) -> Checkpoint:
    names = {name: name for name in [*checkpoint, *checkpoint.scalars]}
    for pattern, text in rules:
        if not any(map(pattern.search, names.values())):
            checkpoint.notices.add(f"--rename '{pattern.pattern}' matches no tensor")
        names = {old: pattern.sub(text, name) for old, name in names.items()}
    if all(old == name for old, name in names.items()):
        return checkpoint
    scalars = {names[name]: value for name, value in checkpoint.scalars.items()}
    if len(scalars) < len(checkpoint.scalars):
        raise ConversionError("two scalars would get one name", hint="Change --rename")
    result = checkpoint.with_names(renamed(each, names[each.name]) for each in checkpoint.values())
    return replace(result, scalars=scalars)
