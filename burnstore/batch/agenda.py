"""What a batch has to do: each file's outputs, and which of them are done or must not be made."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from ..core.digests import digest
from ..core.errors import REPLACE_IT, BurnstoreError, OptionError
from ..core.messages import Message
from ..locations.base import Location
from ..pipeline.job import Policy
from ..pipeline.options import Options
from ..pipeline.outcome import Report
from ..pipeline.readers import is_later
from ..pipeline.shared_inputs import fingerprint, gather
from ..training.recognition import (
    ModelNames,
    is_trainers_state,
    kind_named,
    names_of_model,
    strip_ending,
)
from .clashes import settle_clashes
from .journal import COPY, Entries, JournalEntry
from .lineage import Lineage, is_derived
from .names import name_beside_burnpack, name_for_part
from .tasks import Order, Output, Referral, Task, done, ignored
from .triage import METRIC, why_not_a_checkpoint, why_not_burns
from .walk import Found

_CONVERTED_BEFORE = (
    "this file is the output of a batch with other options, and would be converted a second time",
    Message("Convert it to another folder, or by itself with {overwrite}", overwrite=True),
)
_IS_ORIGINAL = "this is an original, which an upgrade never replaces", "Upgrade to another folder"
_NAME_IS_TAKEN = "another output has this name", "Rename one of the two sources"


def make_order(out: Location, options: Options, policy: Policy) -> Order:
    """Gathers the schema and the plan once for all workers, so that a fault stops it at once."""
    if options.save_plan:
        raise OptionError(
            Message("{save_plan} is for one checkpoint, and a batch has many"),
            hint=Message("Save the plan from one file, then give it to the batch with {plan}"),
        )
    job = replace(gather(options, replace(policy, in_batch=True)), progress=None)
    return Order(out, job, fingerprint(job))


def _version_of(found: Found) -> str:
    """Returns a text that changes whenever the source, or one of its shards, is written."""
    assert found.status
    if found.shards:
        return digest([each.exact_version for each in (found.status, *found.shards)])
    return "{}/{}/{}".format(*found.status.exact_version)


class _Folder:
    """What lies beside a source, listed once however many sources there are."""

    def __init__(self, place: Location, derived: dict[str, str]) -> None:
        try:
            children = list(map(place.child, place.names()))
        except BurnstoreError:
            children = []
        self.files = {
            each.basename: each for each in children if not (derived and each.key in derived)
        }
        self.models = ModelNames(self.files)

    def named_like_model_of(self, name: str) -> list[Location]:
        alike = (self.files[each] for each in names_of_model(name) if each in self.files)
        return [each for each in alike if (status := each.peek()) and status.is_file]


class _LikelyModels(Sequence[str]):
    """The names beside a file that may be its model's. Few files are asked, so it looks late."""

    def __init__(self, folder: _Folder, name: str) -> None:
        self._folder, self._name = folder, name

    @cached_property
    def _names(self) -> tuple[str, ...]:
        alike = [each.basename for each in self._folder.named_like_model_of(self._name)]
        return tuple(dict.fromkeys([*alike, *self._folder.models.nearest(self._name)]))

    def __getitem__(self, index: Any) -> Any:
        return self._names[index]

    def __len__(self) -> int:
        return len(self._names)

    def __reduce__(self) -> tuple[object, ...]:
        return tuple, (self._names,)


class Agenda:
    def __init__(self, found: list[Found], order: Order, entries: Entries) -> None:
        self._found, self._order, self._lineage = found, order, Lineage(order.out, entries)
        self._whole_names: set[str] = set()
        """The sources that keep their ending in their output's name, as they would share that."""
        self._current: set[str] = set()
        """The burnpacks that an upgrade beside the originals has nothing to do for."""
        self._folders: dict[str, _Folder] = {}
        self._sources = {e.place.key: e for e in found if e.status and not e.passed_over}
        for each in self._sources.values():
            self._lineage.consult_above(each.place)
        self._shards = {shard.identity for each in found for shard in each.shards}
        self._writers: dict[str, list[Found]] = {}
        self._destinations = {
            key: self._destination(e) for key, e in self._sources.items() if not e.is_metric
        }
        for key, destination in self._destinations.items():
            self._writers.setdefault(destination.key, []).append(self._sources[key])
        self._derived = self._find_derived()
        if order.upgrades:
            self._derived = dict(filter(self._is_upgraded_beside, self._derived.items()))
            self._part_rivals()

    def steps(self) -> list[Task | Report]:
        """Returns each file's task that is left, or else its report. Refuses clashing names."""
        steps = settle_clashes(list(filter(None, map(self._step, self._found))), self._order.job)
        return [self._resume(step) if isinstance(step, Task) else step for step in steps]

    def refer(self, task: Task, referral: Referral) -> list[Task | Report]:
        """Returns the steps that take the place of a task which a worker has handed back."""
        assert task.output
        found, ending = self._sources[task.source.key], self._order.ending
        stem = task.output.entry.output.removesuffix(f".{ending}")
        names: dict[str | None, str] = {
            key: name_for_part(stem, key, ending) for key in referral.parts
        }
        steps: list[Task | Report] = []
        for part, name in (names or {task.part: f"{found.relative}.{ending}"}).items():
            place = self._order.out.child(name)
            output = self._output(found, place, name, digest([self._order.fingerprint, part]))
            writers = (each.place.key for each in self._writers.get(place.key, ()))
            is_taken = place.key != task.output.place.key and {*writers} - {place.key}
            if is_taken or [*names.values()].count(name) > 1:
                output = replace(output, refusal=_NAME_IS_TAKEN)
            steps.append(self._resume(replace(task, output=output, copy=None, part=part)))
        return steps

    def _is_upgraded_beside(self, keys: tuple[str, str]) -> bool:
        """Whether an earlier output is one that this upgrade would make. Any other comes along."""
        output, original = (self._sources[key].place for key in keys)
        is_beside = output.real.parent().key == original.real.parent().key
        return is_beside and output.basename.endswith(".bpk") and not why_not_burns(original)

    def _part_rivals(self) -> None:
        """Gives an output of its own to each checkpoint that would share one, or replace itself."""
        job = self._order.job
        for key, writers in self._writers.items():
            writers = [each for each in writers if each.place.key not in self._derived]
            if len(writers) < 2 and not any(each.place.key == key for each in writers):
                continue
            rivals = [each for each in writers if not why_not_a_checkpoint(each.place, job)]
            self._writers[key] = rivals
            self._current |= {
                key for each in rivals if each.place.key == key and self._is_current(each.place)
            }
            rivals = [each for each in rivals if each.place.key not in self._current]
            for each in rivals:
                keeps_name = each.relative == self._output_name(each) and each.place.key != key
                if not keeps_name and (len(rivals) > 1 or each.place.key == key):
                    self._whole_names.add(each.place.key)
                    self._destinations[each.place.key] = self._destination(each)

    def _is_current(self, burnpack: Location) -> bool:
        from ..pipeline.index import read_index

        with suppress(BurnstoreError), read_index(burnpack, self._order.job) as index:
            origin, wanted = index.origin, self._order.options.burn
            assert wanted
            is_burnpack = index.format == self._order.ending
            return is_burnpack and (origin.release == wanted or is_later(origin, wanted))
        return False

    def _output_name(self, found: Found) -> str:
        stem, ending = strip_ending(found.relative), self._order.ending
        if found.place.key not in self._whole_names:
            return f"{stem}.{ending}"
        if found.relative == f"{stem}.{ending}":
            return name_beside_burnpack(stem, self._order.options.burn)
        return f"{found.relative}.{ending}"

    def _destination(self, found: Found) -> Location:
        return self._order.out.child(self._output_name(found))

    def _find_derived(self) -> dict[str, str]:
        """Finds the sources that an earlier run made from others, each with its original."""
        keys = {each.place.real.name: key for key, each in self._sources.items()}
        made_from, times = {}, {}
        for key, each in self._sources.items():
            assert each.status
            entries = self._lineage.current(each.place, each.status)
            writers = [w.place for w in self._writers.get(key, ()) if w is not each]
            if not entries and writers and self._lineage.is_cut_short(each.place, each.status):
                entries = self._lineage.entries(each.place)
            for entry in entries:
                # In a folder that was moved, only the name is left of the original's path.
                moved = (w.key for w in writers if entry.source.endswith(w.basename))
                if original := keys.get(entry.source) or next(moved, None):
                    made_from[key], times[key] = original, entry.written_ns or entry.mtime_ns
        return {key: made_from[key] for key in made_from if is_derived(key, made_from, times)}

    def _folder(self, file: Location) -> _Folder:
        if (parent := file.parent()).name not in self._folders:
            self._folders[parent.name] = _Folder(parent, self._derived)
        return self._folders[parent.name]

    def _step(self, found: Found) -> Task | Report | None:
        """Returns None for an earlier output, which the report on its own source names."""
        place = found.place
        if found.error:
            return Report(place.name, None, "failed", error=found.error)
        if found.status and (original := self._derived.get(place.key)):
            made = self._destinations.get(original)
            is_its_output = (made and made.key == place.key) or self._is_beside(found)
            if is_its_output and not found.named:
                return None
            return ignored(place, f"a batch made it from {self._sources[original].place.name}")
        if found.status and place.key in self._current:
            is_output = any(each.place.key != place.key for each in self._writers[place.key])
            return None if is_output else Report(place.name, place.name, "done")
        copy = self._copy(found)
        if found.passed_over:
            if copy and found.is_alias:  # two runs that share a config each need theirs
                return Task(place, found.size, None, copy, instead=found.passed_over)
            return ignored(place, found.passed_over)
        if found.is_metric:
            task = Task(place, found.size, None, copy, is_metric=True)
            return task if copy else ignored(place, METRIC)
        folder, name = self._folder(place), place.basename
        destination, fingerprint = self._destinations[place.key], self._order.fingerprint
        output = self._output(found, destination, self._output_name(found), fingerprint)
        earlier = self._lineage.entries(output.place)
        is_asked_for = found.named and kind_named(name) == "optimizer"
        return Task(
            place,
            found.size,
            output,
            copy,
            was_checkpoint=any(
                entry.source == place.real.name and not entry.is_copy for entry in earlier
            ),
            is_trainers=is_trainers_state(name, folder.files) and not is_asked_for,
            models=_LikelyModels(folder, name),
        )

    def _is_beside(self, found: Found) -> bool:
        """Whether this is an upgrade that writes into the file's own folder."""
        return self._order.upgrades and self._order.out.child(found.relative).key == found.place.key

    def _copy(self, found: Found) -> Output | None:
        if not (found.status and (self._order.options.copy_others or found.is_log)):
            return None
        copy = self._output(found, self._order.out.child(found.relative), found.relative, COPY)
        return None if copy.in_place else copy

    def _output(self, found: Found, place: Location, name: str, job: str) -> Output:
        order, before, source = self._order, place.peek(), found.place
        assert found.status
        in_place = before is not None and before.identity == found.status.identity
        journal = order.out
        if in_place:
            # It is entered where every later batch will look, whichever way that comes to it.
            below = source.below(order.out)
            journal, name = (
                (journal, below) if below else (source.real.parent(), source.real.basename)
            )
        facts = {"job": job, "source": _version_of(found)}
        entry = JournalEntry(name, 0, 0, source.real.name, facts, order.options.verify)
        return Output(place, journal, entry, before, in_place)

    def _resume(self, task: Task) -> Task | Report:
        """Returns the report if the task is done, or else the task with all that a worker needs."""
        for each in task.outputs:
            current = self._lineage.current(each.place, each.before)
            if current and all(self._is_done(task, each, entry) for entry in current):
                return done(task, each, current[-1])
        output, copy = (each and self._judge(task, each) for each in (task.output, task.copy))
        is_converted = self._model_is_converted(task)
        if output is task.output and copy is task.copy and not is_converted:
            return task
        return replace(task, output=output, copy=copy, model_is_converted=is_converted)

    def _judge(self, task: Task, output: Output) -> Output:
        """Decides what a worker may do about the file that lies in an output's place."""
        before = output.before
        if not (before or output.place.key in self._current):
            return output
        is_compared = bool(before and before.is_file and not (output.in_place or output.refusal))
        # An earlier release may have had a fault, so its outputs are made again in any case.
        if any(entry.migrated for entry in self._lineage.current(output.place, before)):
            is_compared = False
        refusal = output.refusal or self._refusal(task, output)
        is_original = output.place.key in self._current and not output.refusal
        if is_original:
            refusal = _IS_ORIGINAL
        return replace(output, refusal=refusal, is_compared=is_compared, is_original=is_original)

    def _is_done(self, task: Task, output: Output, entry: JournalEntry) -> bool:
        if self._has_lost_its_source(task, entry):
            return output.has_job_of(entry)
        return output.is_made_by(entry, task.neighbours(self._order.job))

    def _has_lost_its_source(self, task: Task, entry: JournalEntry) -> bool:
        """Whether the output's source has since been converted in place."""
        source = task.source
        return bool(self._lineage.entries(source)) and any(
            later.source == entry.source == source.real.name
            and later.fingerprint.get("source") == entry.fingerprint.get("source")
            for later in self._lineage.current(source, source.peek())
        )

    def _refusal(self, task: Task, output: Output) -> tuple[str, str] | None:
        """Says why the file in an output's place is not this batch's to replace, if it is not."""
        if not output.before:
            return None
        if output.before.identity in self._shards:
            return "this file is a shard of a source", "Convert to another folder"
        current = self._lineage.current(output.place, output.before)
        if output.in_place and self._order.upgrades:
            return _IS_ORIGINAL
        if output.in_place and current:
            return _CONVERTED_BEFORE
        if self._order.options.overwrite:
            return None
        if output.in_place:
            return "this file would be replaced by its own output", REPLACE_IT
        is_stump = (output is task.output or not output.before.size) and not current
        if is_stump and self._lineage.is_cut_short(output.place, output.before):
            return None
        if not current:
            return (
                "this output exists, and the batch's journal has no record of writing it",
                REPLACE_IT,
            )
        for entry in current:
            if entry.source != output.entry.source:
                return f"this output was made from another source, {entry.source}", REPLACE_IT
            if self._has_lost_its_source(task, entry):
                return "this output's source has since been converted in place", REPLACE_IT
        return None

    def _model_is_converted(self, task: Task) -> bool:
        """Whether the source is an optimizer whose model an earlier batch has put beside it."""
        if not (task.output and kind_named(task.source.basename) == "optimizer" and task.models):
            return False
        model = self._folder(task.source).files[task.models[0]]
        return (
            model.basename.endswith(f".{self._order.ending}")
            and model.key == task.output.place.parent().child(model.basename).key
            and bool(self._lineage.current(model, model.peek()))
        )
