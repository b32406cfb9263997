"""What a batch has to do: each file's outputs, and which of them are done or must not be made."""

from dataclasses import replace

from ..core.errors import BurnstoreError, OptionError
from ..locations.nodes import Carried, Node
from ..pipeline.doors import Report
from ..pipeline.options import Options, Policy
from ..pipeline.schemas import with_schemas
from ..training.recognition import (
    ModelNames,
    is_trainers_state,
    kind_named,
    names_of_model,
    strip_ending,
)
from .clashes import settle_clashes
from .digest import digest, options_digest
from .journal import Entries, Entry
from .lineage import Lineage, is_derived
from .tasks import Order, Output, Task, done, ignored
from .walk import Found

BATCH = Policy(threaded=False, options_fit_each_file=False, model_options_reach_state=False)
"""Every core is busy already, and one set of options serves models and state alike."""
_COPY = "copy"
"""In place of the options' digest, since no option shapes a copy."""
_OVERWRITE = "Pass --overwrite (overwrite=True) to replace it"
_CONVERTED_BEFORE = (
    "this file is the output of a batch with other options, and would be converted a second time",
    "Convert it to another folder, or by itself with --overwrite",
)


def make_order(out: Node, options: Options) -> Order:
    """Reads the schema and the plan once for all workers, so that a fault stops it at once."""
    if options.save_plan:
        raise OptionError(
            "--save-plan is for one checkpoint, and a batch has many",
            hint="Save the plan from one file, then give it to the batch with --plan",
        )
    options = with_schemas(replace(options, progress=None, listener=None))
    plan = options.plan and Carried(options.plan)
    options = replace(options, policy=BATCH, plan=plan, more_rust=())
    return Order(out, options, options_digest(options))


def make_agenda(found: list[Found], order: Order, entries: Entries) -> list[Task | Report]:
    """For each file, the task that is left to do, or else its report. Refuses clashing names."""
    agenda = _Agenda(found, order, entries)
    steps = settle_clashes([step for step in map(agenda.step, found) if step], order.options)
    return [agenda.resume(step) if isinstance(step, Task) else step for step in steps]


class _Folder:
    """What lies beside a source, listed once however many sources there are."""

    def __init__(self, node: Node, derived: dict[str, str]) -> None:
        try:
            children = list(map(node.child, node.names()))
        except BurnstoreError:
            children = []
        self.files = {
            each.basename: each for each in children if not (derived and each.key in derived)
        }
        self.models = ModelNames(self.files)

    def named_like_model_of(self, name: str) -> list[Node]:
        alike = (self.files[each] for each in names_of_model(name) if each in self.files)
        return [each for each in alike if (status := each.peek()) and status.is_file]


class _Agenda:
    def __init__(self, found: list[Found], order: Order, entries: Entries) -> None:
        self._order, self._lineage = order, Lineage(order.out, entries)
        self._folders: dict[str, _Folder] = {}
        self._sources = {e.node.key: e for e in found if e.status and not e.passed_over}
        for each in self._sources.values():
            self._lineage.consult_above(each.node)
        self._shards = {shard.identity for each in found for shard in each.shards}
        self._writers: dict[str, list[Found]] = {}
        self._destinations = {key: self._destination(e) for key, e in self._sources.items()}
        for key, destination in self._destinations.items():
            self._writers.setdefault(destination.key, []).append(self._sources[key])
        self._derived = self._find_derived()

    def _output_name(self, found: Found) -> str:
        return f"{strip_ending(found.relative)}.{self._order.ending}"

    def _destination(self, found: Found) -> Node:
        return self._order.out.child(self._output_name(found))

    def _find_derived(self) -> dict[str, str]:
        """The sources that an earlier run made from other sources, each with its original."""
        keys = {each.node.real.name: key for key, each in self._sources.items()}
        made_from, times = {}, {}
        for key, each in self._sources.items():
            assert each.status
            entries = self._lineage.current(each.node, each.status)
            writers = [w.node for w in self._writers.get(key, ()) if w is not each]
            if not entries and writers and self._lineage.is_cut_short(each.node, each.status):
                entries = self._lineage.entries(each.node)
            for entry in entries:
                # In a folder that was moved, only the name is left of the original's path.
                moved = (w.key for w in writers if entry.source.endswith(w.basename))
                if original := keys.get(entry.source) or next(moved, None):
                    made_from[key], times[key] = original, entry.written_ns or entry.mtime_ns
        return {key: made_from[key] for key in made_from if is_derived(key, made_from, times)}

    def _folder(self, file: Node) -> _Folder:
        if (parent := file.parent()).name not in self._folders:
            self._folders[parent.name] = _Folder(parent, self._derived)
        return self._folders[parent.name]

    def step(self, found: Found) -> Task | Report | None:
        """None for an earlier output that the report on its own source names."""
        node = found.node
        if found.error:
            return Report(node.name, None, "failed", error=found.error)
        if found.status and (original := self._derived.get(node.key)):
            if self._destinations[original].key == node.key and not found.named:
                return None
            return ignored(node, f"a batch made it from {self._sources[original].node.name}")
        copy = self._copy(found)
        if found.passed_over:
            if copy and found.is_alias:  # two runs that share a config each need theirs
                return Task(node, found.size, None, copy, instead=found.passed_over)
            return ignored(node, found.passed_over)
        folder, name = self._folder(node), node.basename
        # An optimizer's output holds paths from the model beside it.
        others = folder.named_like_model_of(name)[:1]
        if self._order.options.match and (config := folder.files.get("config.json")):
            others.append(config)  # it tells the size of a head, and whether a head is tied
        statuses = found.status, *found.shards, *(each.peek() for each in others)
        inputs = digest([each.fingerprint for each in statuses if each])
        output = self._output(found, self._destinations[node.key], self._output_name(found), inputs)
        earlier = self._lineage.entries(output.node)
        is_asked_for = found.named and kind_named(name) == "optimizer"
        return Task(
            node,
            found.size,
            output,
            copy,
            was_checkpoint=any(
                entry.source == node.real.name and entry.options != _COPY for entry in earlier
            ),
            is_trainers=is_trainers_state(name, folder.files) and not is_asked_for,
        )

    def _copy(self, found: Found) -> Output | None:
        if not (self._order.options.copy_others and found.status):
            return None
        node, inputs = self._order.out.child(found.relative), digest([found.status.fingerprint])
        copy = self._output(found, node, found.relative, inputs)
        return None if copy.in_place else replace(copy, entry=replace(copy.entry, options=_COPY))

    def _output(self, found: Found, node: Node, name: str, inputs: str) -> Output:
        order, before, source = self._order, node.peek(), found.node
        assert found.status
        in_place = before is not None and before.identity == found.status.identity
        journal = order.out
        if in_place:
            # It is entered where every later batch will look, whichever way that comes to it.
            below = source.below(order.out)
            journal, name = (
                (journal, below) if below else (source.real.parent(), source.real.basename)
            )
        made_from = source.real.name, inputs, order.options_digest
        entry = Entry(name, 0, 0, *made_from, order.options.verify)
        return Output(node, journal, entry, before, in_place)

    def resume(self, task: Task) -> Task | Report:
        """The report if the task is done, and else the task with all that a worker must know."""
        for each in task.outputs:
            current = self._lineage.current(each.node, each.before)
            if current and all(self._is_done(task, each, entry) for entry in current):
                return done(task, each, current[-1])
        output, copy = (
            each and replace(each, refusal=each.refusal or self._refusal(task, each))
            for each in (task.output, task.copy)
        )
        return self._with_models(replace(task, output=output, copy=copy))

    def _is_done(self, task: Task, output: Output, entry: Entry) -> bool:
        if self._has_lost_its_source(task, entry):
            return entry.options == output.entry.options
        return output.is_made_by(entry)

    def _has_lost_its_source(self, task: Task, entry: Entry) -> bool:
        """Whether the output's source has since been converted in place."""
        source = task.source
        return bool(self._lineage.entries(source)) and any(
            later.source == entry.source == source.real.name and later.inputs == entry.inputs
            for later in self._lineage.current(source, source.peek())
        )

    def _refusal(self, task: Task, output: Output) -> tuple[str, str] | None:
        """Why what lies in an output's place is not this batch's to replace."""
        if not output.before:
            return None
        if output.before.identity in self._shards:
            return "this file is a shard of a source", "Convert to another folder"
        current = self._lineage.current(output.node, output.before)
        if output.in_place and current:
            return _CONVERTED_BEFORE
        if self._order.options.overwrite:
            return None
        if output.in_place:
            return "this file would be replaced by its own output", _OVERWRITE
        is_stump = (output is task.output or not output.before.size) and not current
        if is_stump and self._lineage.is_cut_short(output.node, output.before):
            return None
        if not current:
            return "this output exists, and is not one that the journal knows", _OVERWRITE
        for entry in current:
            if entry.source != output.entry.source:
                return f"this output was made from another source, {entry.source}", _OVERWRITE
            if self._has_lost_its_source(task, entry):
                return "this output's source has since been converted in place", _OVERWRITE
        return None

    def _with_models(self, task: Task) -> Task:
        if not task.output:
            return task
        folder, name = self._folder(task.source), task.source.basename
        names = [each.basename for each in folder.named_like_model_of(name)]
        task = replace(task, models=tuple(dict.fromkeys([*names, *folder.models.nearest(name)])))
        if not (task.models and kind_named(name) == "optimizer" and task.output):
            return task
        model = folder.files[task.models[0]]
        is_converted = (
            model.basename.endswith(f".{self._order.ending}")
            and model.key == task.output.node.parent().child(model.basename).key
            and bool(self._lineage.current(model, model.peek()))
        )
        return replace(task, model_is_converted=is_converted)
