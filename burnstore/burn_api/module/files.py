"""Burn 0.22's `save_file` and `load_file`, which take no recorder and mean a burnpack."""

import os
from dataclasses import replace

from ...checkpoint.facts import TARGETS, Format
from ...core.errors import FormatError, OptionError
from ...core.notices import warn
from ...locations import PathLike, is_path, locate
from ...locations.base import Address, Location
from ...pipeline.arguments import parse_options
from ...pipeline.doors import read, write
from ...pipeline.job import Job, Policy
from ...pipeline.parsers import parse_flag
from ..weights.apply import Transfer, collect
from .loads import apply_record
from .survey import Survey

_BURNPACK = TARGETS[Format.BURNPACK.value]


def with_extension(path: Location, format: Format) -> Location:
    """Adds the format's extension. As in Burn, a name that has any keeps it."""
    if os.path.splitext(path.basename)[1]:
        return path
    if not (path.basename and isinstance(path, Address)):
        raise OptionError("this path names no file", path=path.name, hint="Add a file's name")
    return path.with_basename(f"{path.basename}.{format.value}")


def _locate(path: PathLike) -> Location:
    if not is_path(path):
        raise TypeError(f"expected a path, not a {type(path).__name__}")
    return locate(path)


def save_burnpack(survey: Survey, path: PathLike) -> None:
    place = with_extension(_locate(path), Format.BURNPACK)
    ending = next((label for label in TARGETS if place.basename.endswith(f".{label}")), "bpk")
    if ending != "bpk":
        raise OptionError(
            f"without a recorder this writes a burnpack, which is not a .{ending} file",
            path=place.name,
            hint="Pass that format's recorder, or use burnstore.save",
        )
    job = Job(parse_options({}, to=_BURNPACK, overwrite=True), Policy(listener=warn))
    write(collect(survey, Transfer()), place, job)


def load_burnpack(survey: Survey, path: PathLike, allow_unused: bool) -> None:
    place = _locate(path)
    place = place if place.is_file() else with_extension(place, Format.BURNPACK)
    transfer = Transfer(
        allow_unused=parse_flag("allow_unused", allow_unused), has_allow_partial=False
    )
    with read(place, Job(policy=Policy(listener=warn, may_change_layout=True))) as checkpoint:
        if checkpoint.origin.format is not Format.BURNPACK:
            raise FormatError(
                f"this is in the format {checkpoint.format}, and no burnpack",
                hint="Pass that format's recorder, or use burnstore.load_into",
            )
        release = checkpoint.origin.release or transfer.release
        apply_record(checkpoint, survey, replace(transfer, release=release))
