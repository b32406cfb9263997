"""The options as typed keywords. tools/generate_keywords.py writes this file from options.py."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, TypedDict

if TYPE_CHECKING:
    from ..core.dtypes import FloatType
    from ..core.limits import Limits
    from ..locations import PathLike
    from ..streams.sources import Progress
    from ..training.schedulers import Schedule
    from .parsers import Check, Globs, KindRules, Renames


class ReadKeywords(TypedDict, total=False):
    schema: object
    root: str | None
    source_burn: str | None
    key: str | int | None
    limits: Limits | None
    storage_options: Mapping[str, Any] | None
    progress: Progress | None
    accept: Globs | None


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
    adapter: PathLike | None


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
    on_overflow: Literal["error", "inf", "clamp"] | None
    dequantize: bool | None
    optimizer_dtype: FloatType | None


class ConvertKeywords(LoadKeywords, total=False):
    quantize: Literal["q8", "q4"] | None
    block: int | None
    metadata: Mapping[str, str | None] | None
    burn: str | None
    lr_schedule: Schedule | None
    gzip_level: int | None
    overwrite: bool | None
    dry_run: bool | None
    verify: bool | None
    check: Check | None
    sync: bool | None


class BatchKeywords(ConvertKeywords, total=False):
    jobs: int | None
    cluster: str | None
    copy_others: bool | None
    skip: Globs | None
    report: PathLike | None
