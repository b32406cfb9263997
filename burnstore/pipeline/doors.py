"""The two ways into the pipeline. Each gathers, lets the steps decide, and only then acts."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from ..checkpoint import Checkpoint
from ..checkpoint.facts import Format, Target
from ..core.collector import collector_paused
from ..core.errors import BurnstoreError, ExistingFileError, blame
from ..core.messages import Message, printable
from ..core.notices import Notices
from ..core.spools import spooling_in
from ..formats.registry import for_release, target_for, write_format
from ..locations.base import Location, Status
from ..locations.preloaded import Preloaded
from ..streams.sources import mode_for_output
from .advice import advise, advise_export
from .closures import computed_once
from .decision import Decision
from .extras import tell_of_lost_metadata
from .gather import SourceInputs, gather_source
from .idle import refuse_idle_options
from .index import borrow
from .job import Job
from .naming import with_own_source
from .neighbours import Neighbours
from .options import Options
from .outcome import Report
from .output import fill
from .pickling import make_picklable
from .quantizing import summarise_quantizing
from .readers import settle_reader
from .side_outputs import check_side_output
from .steps import run_steps

if TYPE_CHECKING:
    from .layouts import Layouts


@contextmanager
def read(
    source: Location | Checkpoint,
    job: Job,
    require: Callable[[Checkpoint], None] | None = None,
    keep_open: bool = False,
) -> Iterator[Checkpoint]:
    """Gives the source with the options applied and no tensor read, and closes it afterwards.

    `require` may refuse the file before anything is changed. With `keep_open` it is closed only
    after an error, and its later notices reach the listener.
    """
    listener = job.policy.listener
    check_side_output("save_plan", job.options, [source])
    with ExitStack() as files:
        inputs = gather_source(source, job, files)
        notice_idle_key([inputs.checkpoint], job)
        if keep_open and isinstance(source, Location):
            make_picklable(inputs.checkpoint, source, job)
        with blame(inputs.checkpoint.origin.name):
            if require:
                require(inputs.checkpoint)
            with _deciding(inputs.checkpoint.notices, job):
                checkpoint = run_steps(inputs, job)
            del inputs
            yield checkpoint
        if listener:
            checkpoint.notices.deliver(listener)
        if keep_open:
            checkpoint.notices.listener = listener
            files.pop_all()


def write(
    source: Location | Checkpoint,
    destination: Location,
    job: Job,
    neighbours: Neighbours | None = None,
    layouts: "Layouts | None" = None,
) -> Report:
    """Writes the source, with the options applied, whole or not at all.

    `layouts` has earlier decisions of the same job, one of which may hold for this source too.
    """
    started, options, written = time.perf_counter(), job.options, 0
    target = for_release(_target_at(destination, options), options.burn)
    is_binary = target.gzipped or target.format is not Format.JSON
    spool_folder = destination.check_writable(options.overwrite, options.verify, is_binary)
    place = source.origin.location if isinstance(source, Checkpoint) else source
    check_side_output("save_plan", options, [place, destination])
    replaced = _source_to_replace(place, destination) if options.overwrite else None
    with ExitStack() as files, spooling_in(spool_folder):
        decide = partial(
            _decide, destination, target, job, files, spool_folder, neighbours, replaced is not None
        )
        if layouts and neighbours and isinstance(source, Preloaded) and not replaced:
            decision = files.enter_context(layouts.deciding(source, job, neighbours, decide))
        else:
            decision = decide(source, None)
        checkpoint, origin = decision.checkpoint, decision.origin
        name = source.name if isinstance(source, Preloaded) else origin.name
        if destination.only_compares or not options.dry_run:
            mode = mode_for_output(origin.sources)
            with (
                blame(name if origin.sources else destination.name),
                destination.create(options.overwrite, options.sync, options.verify, mode) as draft,
            ):
                written = fill(
                    draft, decision.pieces, checkpoint, decision.target, job, spool_folder
                )
                files.close()  # Windows cannot replace a file that is open
                draft.last_check = partial(_require_same, destination, replaced)
                lacks = draft.commit()
        else:
            lacks = []
    notices = decision.notices
    for notice in lacks:
        notices.add(notice)
    told = list(notices)
    if job.policy.listener:
        notices.deliver(job.policy.listener)
    return Report(
        name,
        destination.name,
        "planned" if options.dry_run else "converted",
        len(checkpoint),
        origin.size,
        written,
        time.perf_counter() - started,
        told,
        plan=_describe_plan(checkpoint, decision.target, options) + decision.proof,
        quantized=summarise_quantizing(checkpoint, options, decision.target.release),
    )


def _decide(
    destination: Location,
    target: Target,
    job: Job,
    files: ExitStack,
    spool_folder: str | None,
    neighbours: Neighbours | None,
    is_in_place: bool,
    source: Location | Checkpoint,
    on_indexed: Callable[[], None] | None,
) -> Decision:
    """Gathers, and runs every step. `files` closes what stays open."""
    options, proof = job.options, list[str]()
    inputs = gather_source(source, job, files, target, spool_folder, neighbours)
    if on_indexed:
        on_indexed()
    origin, notices = inputs.checkpoint.origin, inputs.checkpoint.notices
    if not isinstance(source, Checkpoint):
        notice_idle_key([inputs.checkpoint], job)
    with blame(origin.name if origin.sources else destination.name):
        like = origin if inputs.like is None else inputs.like.origin
        target = settle_reader(target, like, job, notices)
        job, advising = with_own_source(job, inputs.checkpoint, target, neighbours)
        advise_export(inputs.checkpoint, target, job)
        inputs = replace(
            inputs,
            checkpoint=computed_once(inputs.checkpoint, target, options, spool_folder, files),
        )
        with _deciding(notices, job):
            if options.check and (destination.only_compares or not options.dry_run):
                job, proof = _prove(inputs, job, target, spool_folder)
            with collector_paused:
                checkpoint = run_steps(inputs, job, target)
                del inputs  # the index of a large source takes as much room as the result's
                pieces = write_format(checkpoint, target)
            refuse_idle_options(notices, job)
            if target.format.is_record:
                tell_of_lost_metadata(checkpoint, options, is_in_place)
            advise(checkpoint, pieces, target, advising)
    return Decision(origin, notices, checkpoint, target, pieces, proof)


def _prove(
    inputs: SourceInputs, job: Job, target: Target, folder: str | None
) -> tuple[Job, list[str]]:
    """Returns the job with the answers that its check settles, and a line on the outcome."""
    from .proving import prove, spoil

    notices = inputs.checkpoint.notices
    notices.require_answers()

    def attempt(trial: Job, place: Location | None, spoils: bool) -> None:
        source = borrow(inputs.checkpoint, trial.options.accept)
        if spoils and trial.options.quantize:  # whose result has few floats left to spoil
            source, spoils = spoil(source), False
        try:
            checkpoint = run_steps(replace(inputs, checkpoint=source), trial, target)
            checkpoint = spoil(checkpoint) if spoils else checkpoint
            pieces = write_format(checkpoint, target)
            source.notices.require_answers()
        finally:
            notices.plan_file = source.notices.plan_file
        refuse_idle_options(source.notices, trial)
        if place:
            with place.create(overwrite=False, sync=False, read_back=True) as draft:
                fill(draft, pieces, checkpoint, target, trial, folder)
                draft.commit()

    job, outcome = prove(job, attempt, f"draft.{target.label}", folder)
    notices.accepted.update(job.options.accept)
    return job, [printable(outcome)]


def notice_idle_key(sources: Sequence[Checkpoint], job: Job) -> None:
    """Tells if `--key` was given although none of the sources has entries."""
    has_entries = any(s.origin.format is Format.PT or s.origin.part is not None for s in sources)
    if job.options.key is not None and not (has_entries or job.policy.in_batch):
        text = Message(
            "{key} was not used: only a .pt file or a combined record has parts. To select"
            " tensors, use {include}"
        )
        sources[0].notices.idle["key"] = text


@contextmanager
def _deciding(notices: Notices, job: Job) -> Iterator[None]:
    """Ends the steps: raises their questions, and saves the plan file, which is for answering."""
    try:
        yield
        notices.require_answers()
    except BurnstoreError as error:
        if error.questions:
            _save_plan(notices, job.options)
        raise
    _save_plan(notices, job.options)


def _save_plan(notices: Notices, options: Options) -> None:
    if options.save_plan and notices.plan_file is not None:
        text = notices.plan_file.encode(errors="replace")
        with options.save_plan.stream() as sink:
            sink.write(text)


def _source_to_replace(source: Location | None, destination: Location) -> Status | None:
    """Returns the destination's status if it is the source, or a file of the source's folder."""
    is_in_place = source and source.key in (destination.key, destination.parent().key)
    return destination.peek() if is_in_place else None


def _require_same(destination: Location, before: Status | None) -> None:
    """Keeps old weights from replacing those that were saved while they were being converted."""
    now = before and destination.peek()
    if before and now and (now.version, now.identity) != (before.version, before.identity):
        raise ExistingFileError(
            "something else wrote this file after the conversion began, so it was left alone",
            path=destination.name,
            hint="Convert it again",
        )


def _target_at(destination: Location, options: Options) -> Target:
    target = options.to or target_for(destination)
    return replace(target, gzipped=False) if destination.gzips else target


def _describe_plan(checkpoint: Checkpoint, target: Target, options: Options) -> list[str]:
    if not options.dry_run:
        return [printable(line) for line in checkpoint.notices.reasons if options.match]
    release = f" for Burn {target.release}" if target.format.is_burns else ""
    lines = [*checkpoint.notices.reasons, f"would write {target.label}{release}:"]
    lines += (f"  {name}  {each.dtype}  {list(each.shape)}" for name, each in checkpoint.items())
    lines += (f"  {name}  = {value}" for name, value in checkpoint.scalars.items())
    return [printable(line) for line in lines]
