"""Many files at once, on this machine's cores, on any executor, or on a Dask cluster."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Unpack

from ..core.errors import OptionError
from ..locations import PathLike, is_path
from ..pipeline.arguments import check_keywords, listing_keywords, parse_options
from ..pipeline.doors import Report
from ..pipeline.keywords import BatchKeywords
from ..pipeline.parsers import FormatName

if TYPE_CHECKING:
    from concurrent.futures import Executor

__all__ = ["convert_many"]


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
    from .run import run_batch

    given: list[Any] = [sources] if isinstance(sources, str | bytes | os.PathLike) else [*sources]
    if not all(map(is_path, given)):
        raise OptionError(
            "a batch takes only paths and URLs", hint="Use `convert` for bytes and streams"
        )
    check_keywords(options, BatchKeywords)
    keywords: dict[str, Any] = {**options, "to": to, "out_dir": os.fsdecode(out_dir)}
    if isinstance(keywords.get("report"), bytes):  # which elsewhere stands for a file's content
        keywords["report"] = os.fsdecode(keywords["report"])
    outcome = run_batch(given, parse_options(keywords), executor)
    for first in outcome.reports[:1]:
        first.notices.extend(outcome.notices)
    return outcome.reports
