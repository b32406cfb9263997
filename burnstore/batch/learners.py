"""The folder of Burn's `Learner`, whose checkpoints are not safe without their logs.

    checkpoint/model-3.mpk  train/epoch-3/Loss.log  valid/epoch-3/Loss.log

On resuming, the `Learner` reads the logs for its best epoch, and deletes the older checkpoints.
"""

import posixpath
import re
from contextlib import suppress
from itertools import count

from ..core.errors import BurnstoreError
from ..locations.base import Location
from ..training.recognition import is_learners_model
from .skips import Skips
from .tasks import Order, Task
from .walk import Found, find

_SPLITS = ("train", "valid")
_EPOCH = re.compile("epoch-([0-9]+)")
_EPOCH_IN_PATH = re.compile("(?<=/)epoch-[0-9]+(?=/|$)")
_LOST = (
    "this is a run of Burn's Learner, which finds its best epoch from the logs in train/ and"
    " valid/. The output lacks them, so resuming there can delete the best checkpoint. Name the"
    " folder that holds checkpoint/, and skip no logs"
)


def _is_model(found: Found) -> bool:
    name = found.place.basename
    if not (found.status and name.startswith("model-")) or found.passed_over:
        return False
    return is_learners_model(found.place.absolute().parent().basename, name)


def _run_of(model: Location) -> Location:
    """Returns the folder that holds checkpoint/, named as the user would, where that can be."""
    folder = model.parent()
    return (folder if folder.basename == "checkpoint" else folder.absolute()).parent()


def with_logs(found: list[Found], out: Location, skips: Skips) -> list[Found]:
    """Marks the logs of each `Learner`, and adds those that the user's paths did not take in."""
    runs: dict[str, Found] = {}
    for model in filter(_is_model, found):
        run, folder = posixpath.split(posixpath.dirname(model.relative))
        if folder == "checkpoint":  # or else the logs would lie outside the output folder
            runs[run] = model
    homes = {
        posixpath.join(relative, split) + "/": (_run_of(model.place).child(split), model)
        for relative, model in runs.items()
        for split in _SPLITS
    }
    logs = {
        home + log.relative: log._replace(relative=home + log.relative, is_log=True)
        for home, (folder, model) in homes.items()
        if model.is_globbed and _epochs(folder)
        for log in find([folder], out, skips)
        if _EPOCH.fullmatch(log.relative.partition("/")[0])
    }

    def is_log(name: str) -> bool:
        return any(name[: each.start()] in homes for each in _EPOCH_IN_PATH.finditer(name))

    marked = [each._replace(is_log=True) if is_log(each.relative) else each for each in found]
    known = {each.relative for each in found}
    skipped = tuple(f"{each.relative}/" for each in found if each.passed_over and not each.status)
    return marked + [
        log for name, log in logs.items() if name not in known and not name.startswith(skipped)
    ]


def notices_of_logs(found: list[Found], tasks: list[Task], order: Order) -> dict[str, list[str]]:
    """Says for each of a `Learner`'s models what about the logs would spoil a resumed run."""
    copied = {task.copy.place.parent().key for task in tasks if task.copy}
    linked = {order.out.child(each.relative).absolute().name for each in found if each.is_link}
    runs: dict[str, list[Found]] = {}
    for model in filter(_is_model, found):
        runs.setdefault(model.place.absolute().parent().name, []).append(model)
    notices: dict[str, list[str]] = {}
    for models in runs.values():
        run = _run_of(models[0].place)
        new_run = order.out.child(models[0].relative).absolute().parent().parent()
        homes = (
            new_run.child(f"{split}/epoch-{epoch}")
            for split in _SPLITS
            if new_run.child(split).name not in linked
            for epoch in _epochs(run.child(split))
        )
        is_lost = any(home.key not in copied and not home.peek() for home in homes)
        told = [_LOST] if is_lost else list(filter(None, [_notice_of_gap(run, new_run)]))
        notices |= dict.fromkeys((model.place.name for model in models), told)
    return notices


def _notice_of_gap(run: Location, new_run: Location) -> str | None:
    valid, train = _epochs(run.child("valid")), _epochs(run.child("train"))
    present = valid | _epochs(new_run.child("valid"))  # the user may have closed the gap there
    gap = next(epoch for epoch in count(1) if epoch not in present)
    if gap > max(present, default=0):
        return None
    harm = (
        f"the validation logs lack valid/epoch-{gap}. A resumed Learner ranks epochs only up to"
        " there, so it can delete the best checkpoint"
    )
    if len(valid) == len(train) and max(valid) == max(train) + 1:
        return (
            f"{harm}. Early releases of Burn skipped that number. In the output, subtract 1 from"
            " the number of each later folder in valid/"
        )
    return f"{harm}. Restore the missing logs, or keep the best checkpoint elsewhere"


def _epochs(logs: Location) -> set[int]:
    """Returns the epochs that have a folder in train/ or valid/."""
    with suppress(BurnstoreError):
        return {int(match[1]) for match in map(_EPOCH.fullmatch, logs.names()) if match}
    return set()
