"""Letting an open checkpoint travel to another process. Its index goes along, and no tensor."""

import copyreg
from functools import partial

from .._codec import Found, Slot
from ..checkpoint import Checkpoint
from ..core.payloads import InMemory
from ..locations.base import Address, Location
from ..streams.sources import Source, changed
from .index import read_index
from .job import Job
from .options import Options


def _reduce_slot(slot: Slot) -> tuple[type[Slot], tuple[str, bool]]:
    return Slot, (slot.name, slot.is_param)


copyreg.pickle(Slot, _reduce_slot)
copyreg.pickle(Found, _reduce_slot)  # type: ignore[arg-type]
copyreg.pickle(InMemory, lambda data: (InMemory, (bytes(data.view()),)))


def make_picklable(checkpoint: Checkpoint, location: Location, job: Job) -> None:
    """Tells what a reader unpacked how to be made again. The files themselves know already."""
    sources = checkpoint.origin.sources
    if not (isinstance(location, Address) and sources[0].reopen):
        return
    options = Options(source_burn=job.options.source_burn, key=job.options.key, limits=job.limits)
    reading = Job(options, schemas=job.schemas)
    stamps = [(each.size, each.stamp) for each in sources if each.reopen]
    for number, source in enumerate(sources):
        if source.reopen is None:
            source.stamp = stamps
            source.reopen = partial(_unpack_again, location.absolute(), reading, number)


def _unpack_again(location: Address, job: Job, number: int) -> Source:
    checkpoint = read_index(location, job)
    make_picklable(checkpoint, location, job)
    others = dict(enumerate(checkpoint.origin.sources))
    wanted = others.pop(number, None)
    for source in others.values():
        source.close()
    if wanted is None:
        raise changed(location.name)
    return wanted
