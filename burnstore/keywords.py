"""The keywords of the library: their types, for checkers and for `help`, and their checking.

Each flag of the command line is the keyword of the same name. None stands for the default.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from math import isfinite
from numbers import Real
from typing import Any, Literal, TypeAlias, TypedDict, TypeVar

from .checkpoint import Checkpoint, Scalar
from .checkpoint.facts import OWN_PREFIX
from .checkpoint.types import Schema
from .core.dtypes import FloatType, float_type
from .core.errors import ConversionError, OptionError
from .core.limits import Limits
from .formats.registry import target_called
from .locations import PathLike, is_path, locate
from .locations.base import Location
from .pipeline.options import KindRules, Options, parse_flag, parse_pairs
from .releases import OLDEST_WRITTEN, parse_release
from .streams.sources import Progress
from .training.schedulers import Schedule, parse_schedule
from .transforms.casts import OnOverflow, parse_on_overflow
from .transforms.renames import compile_rename

Globs: TypeAlias = str | Iterable[str]
Regex: TypeAlias = str | re.Pattern[str]
Renames: TypeAlias = Mapping[Any, str] | Iterable[tuple[Regex, str]] | tuple[Regex, str]
FormatName = Literal["bpk", "mpk", "mpk.gz", "bin", "bin.gz", "json", "json.gz", "safetensors"]
_Function = TypeVar("_Function", bound=Callable[..., Any])


class ReadKeywords(TypedDict, total=False):
    schema: object
    root: str | None
    source_burn: str | None
    key: str | int | None
    limits: Limits | None
    storage_options: Mapping[str, Any] | None
    progress: Progress | None


class NameKeywords(ReadKeywords, total=False):
    include: Globs | None
    exclude: Globs | None
    rename: Renames | None
    from_pytorch: bool | None
    to_pytorch: bool | None
    kind: KindRules | None
    norm_first: bool | None
    strict: bool | None
    merge_lora: float | None


class DiffKeywords(NameKeywords, total=False):
    fuse: bool | None
    match: bool | None
    rotary: Literal["reorder", "keep"] | None
    allow_missing: Globs | None
    plan: PathLike | None


class LoadKeywords(DiffKeywords, total=False):
    save_plan: PathLike | None
    dtype: FloatType | None
    half: bool | None
    keep: Globs | None
    on_overflow: OnOverflow | None
    dequantize: bool | None
    optimizer_dtype: FloatType | None


class ConvertKeywords(LoadKeywords, total=False):
    quantize: Literal["q8", "q4"] | None
    block: int | None
    metadata: Mapping[str, str | None] | None
    burn: str | None
    lr_schedule: Schedule | None
    gzip_level: Literal[0, 1, 2, 3, 4, 5, 6, 7, 8, 9] | None
    overwrite: bool | None
    dry_run: bool | None
    verify: bool | None
    sync: bool | None


class BatchKeywords(ConvertKeywords, total=False):
    copy_others: bool | None
    skip: Globs | None


def listing_keywords(keywords: type) -> Callable[[_Function], _Function]:
    """Shows a function's `**options` to `help` and to editors as the keywords that they are."""

    def decorate(function: _Function) -> _Function:
        signature, defaults = inspect.signature(function), vars(Options())
        *own, rest = signature.parameters.values()
        for name, hint in keywords.__annotations__.items():
            default = defaults.get(name) if isinstance(defaults.get(name), int | str) else None
            text = getattr(hint, "__forward_arg__", hint)
            own.append(
                rest.replace(name=name, kind=rest.KEYWORD_ONLY, annotation=text, default=default)
            )
        vars(function)["__signature__"] = signature.replace(parameters=own)
        return function

    return decorate


def _require(given: Any, is_right: bool, name: str, hint: str) -> Any:
    if not is_right:
        raise OptionError(f"{given!r} is no value of {name}", hint=hint)
    return given


def _globs(given: Any) -> tuple[str, ...]:
    globs = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    _require(given, all(isinstance(glob, str) for glob in globs), "a glob", "Give strings")
    return globs


def _scalars(given: Mapping[str, Any]) -> dict[str, Scalar]:
    scalars = {
        name: getattr(value, "item", lambda value=value: value)() for name, value in given.items()
    }
    for name, number in scalars.items():
        fits = isinstance(number, float) or (
            isinstance(number, int) and -(1 << 63) <= number < 1 << 64
        )
        _require(
            number,
            fits and isinstance(name, str),
            f"the scalar {name!r}",
            "Give a float, bool or 64-bit int",
        )
    return scalars


def _is_text(given: object) -> bool:
    """Bytes of a command line that are not UTF-8 arrive as lone surrogates, which no file holds."""
    return isinstance(given, str) and given.encode(errors="ignore").decode() == given


def parse_metadata(given: Any, verbatim: bool = False) -> dict[str, str | None]:
    """Each key with its text, or with None to remove it.

    Empty text removes a key too, and burnstore's own keys are refused. With `verbatim`, for fronts
    that may be handed all of another file's metadata, both are stored.
    """
    edits = {}
    for key, text in parse_pairs(given):
        if not (_is_text(key) and (text is None or _is_text(text))):
            raise ConversionError(
                f"the metadata {key!r} is not text", hint="Give strings that UTF-8 can spell"
            )
        if key.startswith(OWN_PREFIX) and (text is None or not verbatim):
            raise OptionError(
                f"burnstore keeps the metadata `{key}` itself, so that it stays true",
                hint=f"Choose a key that does not start with `{OWN_PREFIX}`",
            )
        edits[key] = text if verbatim else text or None
    return edits


def _schema(given: Any, place: Callable[[object], Location]) -> dict[str, Any]:
    """The options for one schema, or for several pieces of Rust source."""
    items = list(given) if isinstance(given, list | tuple) else [given]
    if all(isinstance(each, Schema) for each in items):
        return {"schema": tuple(items) or None}
    first, *more = items
    _require(given, not more or all(map(is_path, items)), "--schema", "Give one model, or paths")
    if not (is_path(first) or isinstance(first, Checkpoint | bytes)):
        from .burn_api.models import schema_of_model

        if schema := schema_of_model(first):
            return {"schema": (schema,)}
    return {
        "schema": first if isinstance(first, Checkpoint) else place(first),
        "more_rust": tuple(map(place, more)),
    }


_PARSERS: dict[str, Callable[[Any], Any]] = {
    "root": lambda given: _require(given, isinstance(given, str), "--root", "Name a Rust type"),
    "key": str,
    "limits": lambda given: _require(
        given, isinstance(given, Limits), "limits", "Pass Limits(...)"
    ),
    "source_burn": parse_release,
    "burn": lambda given: parse_release(given, OLDEST_WRITTEN.minor),
    "to": target_called,
    "rename": lambda given: tuple(compile_rename(*pair) for pair in parse_pairs(given)),
    "kind": parse_pairs,
    "on_overflow": parse_on_overflow,
    "lr_schedule": parse_schedule,
    "gzip_level": lambda given: _require(given, given in range(10), "--gzip-level", "Use 0 to 9"),
    "rotary": lambda given: _require(
        given, given in ("reorder", "keep"), "--rotary", "Use reorder or keep"
    ),
    "quantize": lambda given: _require(given, given in ("q8", "q4"), "--quantize", "Use q8 or q4"),
    "block": lambda given: _require(
        given, type(given) is int and given >= 0, "--block", "Use 0 or more"
    ),
    "merge_lora": lambda given: float(
        _require(
            given,
            not isinstance(given, bool) and isinstance(given, Real) and isfinite(given),
            "--merge-lora",
            "Give the adapters' alpha",
        )
    ),
    "progress": lambda given: _require(given, callable(given), "progress", "Give a function"),
    "metadata": parse_metadata,
    "storage_options": dict,
    "scalars": _scalars,
    **dict.fromkeys(("dtype", "optimizer_dtype"), float_type),
    **dict.fromkeys(("keep", "include", "exclude", "allow_missing", "skip"), _globs),
}


def check_keywords(given: Mapping[str, Any], keywords: type) -> None:
    if unknown := sorted(given.keys() - keywords.__annotations__.keys()):
        expected = ", ".join(sorted(keywords.__annotations__))
        raise TypeError(f"unexpected keyword {unknown[0]!r}; expected {expected}")


def parse_options(
    given: Mapping[str, Any], keywords: type = ConvertKeywords, **own: Any
) -> Options:
    """Checks a caller's `**options` against `keywords`. `own` are the front's named parameters."""
    check_keywords(given, keywords)
    values = {name: value for name, value in {**given, **own}.items() if value is not None}
    place, parsed = partial(locate, storage_options=values.get("storage_options")), dict[str, Any]()
    for name, value in values.items():
        if name == "schema":
            parsed |= _schema(value, place)
        elif name in ("like", "plan", "save_plan"):
            parsed[name] = value if isinstance(value, Checkpoint) else place(value)
        else:
            parsed[name] = _PARSERS[name](value) if name in _PARSERS else parse_flag(name, value)
    return Options(**parsed)
