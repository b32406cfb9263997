"""Telling training state from a model: by a flat file's keys, and by the names of files.

All that depends on a file's name is here. It settles only what the bytes leave open.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice, takewhile

from ..checkpoint import Scalar
from ..checkpoint.facts import TARGETS
from ..checkpoint.record import RANK
from ..checkpoint.snapshot import TensorSnapshot
from ..core.errors import FileAccessError
from ..streams.locations import LocalPath, Location

_OPTIMIZER = re.compile("optim(i[sz]er)?", re.IGNORECASE)
_SCHEDULER = re.compile("sched", re.IGNORECASE)
_MOST_GUESSES = 8
ENDINGS = tuple(f".{label}" for label in TARGETS)


def kind_of_flat(tensors: Mapping[str, TensorSnapshot], scalars: Mapping[str, Scalar]) -> str:
    """What a burnpack or a safetensors file holds, as `Checkpoint.kind` says it."""
    if any(name.endswith(f".{RANK}") for name in scalars):
        return "optimizer"
    if not tensors:
        grouped = scalars and all(name.partition(".")[0].isdigit() for name in scalars)
        return "scheduler" if grouped else "other"
    if all(name.startswith(f"{tensor.stored_id}.") for name, tensor in tensors.items()):
        return "optimizer"
    return "other" if scalars else "model"


def kind_named(file_name: str) -> str | None:
    """The training state that a file's name suggests."""
    if _SCHEDULER.search(file_name):
        return "scheduler"
    return "optimizer" if _OPTIMIZER.search(file_name) else None


def models_named_like(optimizer: Location) -> list[LocalPath]:
    """The files that are to this one as a trainer's `model-3` is to its `optim-3`."""
    name, count = _OPTIMIZER.subn("model", optimizer.basename)
    if not (count and (folder := optimizer.folder())):
        return []
    stem = next((name[: -len(end)] for end in ENDINGS if name.lower().endswith(end)), name)
    names = dict.fromkeys([name, *(stem + ending for ending in ENDINGS)])
    return [each for each in map(folder.child, names) if each.is_file()]


def models_nearby(optimizer: Location) -> Iterator[LocalPath]:
    """A few other files that may be its model. Ids are random, so a wrong guess costs only time."""
    own, alike = optimizer.basename, {each.basename for each in models_named_like(optimizer)}
    if folder := optimizer.folder():
        with suppress(FileAccessError):
            names = [name for name in folder.names() if name.lower().endswith(ENDINGS)]
            names = [name for name in names if name not in {own, *alike} and not kind_named(name)]
            names.sort(
                key=lambda name: (
                    -sum(takewhile(bool, map(str.__eq__, name, own))),
                    "model" not in name,
                )
            )
            yield from islice(filter(LocalPath.is_file, map(folder.child, names)), _MOST_GUESSES)
