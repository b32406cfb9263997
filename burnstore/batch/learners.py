"""The folder of Burn's `Learner`, whose checkpoints are not safe without their logs.

    checkpoint/model-3.mpk  train/epoch-3/Loss.log  valid/epoch-3/Loss.log

On resuming, the `Learner` reads the logs for its best epoch, and deletes the older checkpoints.
"""

from contextlib import suppress
from functools import cache

from ..core.errors import BurnstoreError
from ..core.messages import Message
from ..locations.base import Location
from ..training.recognition import is_learners_model
from .tasks import Order, Task
from .walk import Found

_HARM = (
    "this is a run of Burn's Learner, which finds its best epoch from the logs in train/ and"
    " valid/. The output lacks them, so resuming there can delete the best checkpoint"
)


def notices_of_lost_logs(found: list[Found], tasks: list[Task], order: Order) -> dict[str, str]:
    """A notice for each of a `Learner`'s models whose logs will not lie beside its output."""
    copied = {task.copy.place.parent().key for task in tasks if task.copy}
    runs: dict[str, Location] = {}

    @cache
    def loses_logs(run: str, new_run: str) -> bool:
        homes = (runs[new_run].child(epoch) for epoch in _epochs(runs[run]))
        return any(home.key not in copied and not home.peek() for home in homes)

    way_out: str = Message("add {copy_others} to bring them along", copy_others=True)
    if order.options.copy_others:
        way_out = "name the folder that holds checkpoint/, and skip no logs"
    notices: dict[str, str] = {}
    warning = Message("{}; {}", _HARM, way_out)
    for each in (each for each in found if each.status and not each.passed_over):
        folder = each.place.absolute().parent()
        if is_learners_model(folder.basename, each.place.basename):
            run = folder.parent()
            new_run = order.out.child(each.relative).absolute().parent().parent()
            runs |= {run.name: run, new_run.name: new_run}
            if loses_logs(run.name, new_run.name):
                notices[each.place.name] = warning
    return notices


def _epochs(run: Location) -> list[str]:
    """The folders of logs, by their paths below the run."""
    epochs: list[str] = []
    for split in ("train", "valid"):
        with suppress(BurnstoreError):
            names = run.child(split).names()
            epochs += (f"{split}/{name}" for name in names if name.startswith("epoch-"))
    return epochs
