"""Many files at once, on this machine's cores, on any executor, or on a Dask cluster."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Unpack

from ..core.errors import OptionError
from ..core.messages import printable
from ..locations import PathLike, is_path
from ..pipeline.arguments import check_keywords, listing_keywords, parse_options
from ..pipeline.job import Policy
from ..pipeline.keywords import BatchKeywords, ReadKeywords
from ..pipeline.outcome import Report
from ..pipeline.parsers import FormatName, parse_flag
from ..pipeline.shared_inputs import gather

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from ..reports.inventory import InventoryEntry
    from .run import BatchResult

__all__ = ["convert_many", "inventory", "upgrade"]


@listing_keywords(BatchKeywords)
def convert_many(
    sources: PathLike | Iterable[PathLike],
    out_dir: PathLike,
    *,
    to: FormatName,
    executor: "Executor | None" = None,
    **options: Unpack[BatchKeywords],
) -> list[Report]:
    """Converts files, globs and folders to the format `to`, mirroring the tree under `out_dir`.

    Returns a report for each file. A file that fails raises nothing: its `status` is "failed".
    Called again, it does only what is left. The work goes to `jobs` processes (by default one for
    each core), to the Dask scheduler at the address `cluster`, or to `executor`. `report` is a
    file for a JSON line about each source. Any of the paths may be a URL. `skip` takes globs of
    files to leave out, and `copy_others` copies those that are no checkpoints. The other options
    are those of `convert`.
    """
    check_keywords(options, BatchKeywords)
    keywords = {**options, "to": to, "out_dir": os.fsdecode(out_dir)}
    return _run(sources, keywords, executor, Policy()).reports


@listing_keywords(BatchKeywords)
def upgrade(
    source: PathLike,
    destination: PathLike,
    *,
    executor: "Executor | None" = None,
    **options: Unpack[BatchKeywords],
) -> list[Report]:
    """Mirrors a folder of Burn projects, with each checkpoint as a verified burnpack for 0.22.

    `destination` may be `source` itself: no original is changed. Returns reports as `convert_many`
    does, and takes its options. The report on a Rust file has a notice for each line to edit.
    """
    from .upgrading import lines_to_edit, upgrade_settings

    check_keywords(options, BatchKeywords)
    keywords, policy = upgrade_settings(os.fsdecode(destination), options)
    outcome = _run(source, keywords, executor, policy)
    by_source = {report.source: report for report in outcome.reports}
    for edit in lines_to_edit(outcome):
        by_source[edit.path].notices.append(printable(f"{edit.path}:{edit.line}: {edit.advice}"))
    return outcome.reports


@listing_keywords(ReadKeywords)
def inventory(
    paths: PathLike | Iterable[PathLike], stats: bool = False, **options: Unpack[ReadKeywords]
) -> list["InventoryEntry"]:
    """Lists the checkpoints among files, globs and folders, from their headers.

    A bad file raises nothing: it has an `error`. With `stats` the tensors are read too, and each
    entry's `non_finite` names those that hold a NaN or an infinity.
    """
    from .verdicts import take_inventory

    check_keywords(options, ReadKeywords)
    job = gather(parse_options(options))
    return take_inventory(_paths(paths, "`inspect`"), job, parse_flag("stats", stats))


def _paths(given: PathLike | Iterable[PathLike], for_one: str) -> list[Any]:
    paths: list[Any] = [given] if isinstance(given, str | bytes | os.PathLike) else [*given]
    if not all(map(is_path, paths)):
        hint = f"Use {for_one} for bytes and streams"
        raise OptionError("a batch takes only paths and URLs", hint=hint)
    return paths


def _run(
    sources: PathLike | Iterable[PathLike],
    keywords: dict[str, Any],
    executor: "Executor | None",
    policy: Policy,
) -> "BatchResult":
    from .run import run_batch

    given = _paths(sources, "`convert`")
    if isinstance(keywords.get("report"), bytes):  # which elsewhere stands for a file's content
        keywords["report"] = os.fsdecode(keywords["report"])
    outcome = run_batch(given, parse_options(keywords), executor, policy=policy)
    for first in outcome.reports[:1]:
        first.notices.extend(outcome.notices)
    return outcome
