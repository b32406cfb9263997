"""Reading a source and all that lies beside it, once, before any step runs."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack
from dataclasses import field, replace

from ..checkpoint import Checkpoint
from ..checkpoint.facts import Orientation, Target
from ..core.errors import BurnstoreError, SchemaError
from ..core.frozen import frozen
from ..core.messages import Message
from ..core.names import with_raw_prefixes
from ..locations.base import Address, Location
from ..training.optimizers import is_state, owners
from ..training.recognition import is_learners_model
from ..training.shapes import misshapen_states
from .adapters import ask_about_adapter_beside, open_adapter
from .index import borrow, read_index
from .job import Job
from .naming import read_with_names
from .neighbours import Neighbours
from .parts import SeveralPartsError, keys_of, take_part


@frozen
class ModelBeside:
    """The model that an optimizer's state belongs to, as far as it was found."""

    index: Checkpoint | None = None
    name: str = ""
    is_converted: bool = False
    """Whether it already has the names that this run would give it."""
    problem: str | None = None
    """Why the file that is named like the model could not be used."""
    is_namesake: bool = False
    """Whether its name says that it is this optimizer's model, as its ids do."""
    stranger: str | None = None
    """The model that the names pair it with, if that has none of its ids."""


@frozen
class SourceInputs:
    """A source as its file has it, with all else that decides what becomes of it."""

    checkpoint: Checkpoint
    like: Checkpoint | None = None
    model: ModelBeside = field(default_factory=ModelBeside)
    adapter: Checkpoint | None = None


def gather_source(
    source: Location | Checkpoint,
    job: Job,
    files: ExitStack,
    target: Target | None = None,
    spool_folder: str | None = None,
    neighbours: Neighbours | None = None,
) -> SourceInputs:
    """Indexes a source, and reads what lies beside it. `files` closes what stays open."""
    model = None
    if isinstance(source, Checkpoint):  # which stays the caller's to close
        neighbours = neighbours or Neighbours(source.origin.location)
        checkpoint = borrow(source, job.options.accept)
    else:
        neighbours = neighbours or Neighbours(source, crates=job.policy.crates)
        needs_names = target is not None and target.format.has_names
        checkpoint = read_with_names(source, job, spool_folder, neighbours, needs_names)
        files.callback(checkpoint.origin.close)  # not the checkpoint, so its index can be freed
        checkpoint, model = _chosen_part(checkpoint, job, target)
        ask_about_adapter_beside(checkpoint, job, neighbours)
    needs_config = _may_need_config(checkpoint, job) or imports_by_default(checkpoint, job, target)
    if needs_config and checkpoint.origin.location:
        origin = replace(checkpoint.origin, config=neighbours.config)
        checkpoint = replace(checkpoint, origin=origin)
    if not model and target and needs_parameter_paths(checkpoint, target, job):
        model = find_model(checkpoint, job, neighbours)
    return SourceInputs(
        checkpoint, _read_like(job), model or ModelBeside(), open_adapter(job, files)
    )


def _chosen_part(
    whole: Checkpoint, job: Job, target: Target | None
) -> tuple[Checkpoint, ModelBeside | None]:
    """Takes the wanted part of a combined record. An optimizer comes with the model in there."""
    key = job.options.key if job.policy.part is None else job.policy.part
    if key is None:
        if target and job.policy.upgrades and (keys := keys_of(whole)):
            raise SeveralPartsError(keys)
        return whole, None
    part, model = take_part(whole, key)
    if model is None or not (wanted := owners(part)):
        return part, None
    name = f"its part {model.origin.part}"
    if wanted.isdisjoint(each.param_id for each in model.values()):
        return part, ModelBeside(stranger=name)
    return part, ModelBeside(model, name)


def imports_by_default(checkpoint: Checkpoint, job: Job, target: Target | None) -> bool:
    """Whether PyTorch's weights go to one of Burn's formats, and no option speaks of layout."""
    options = job.options
    is_stated = (
        options.from_pytorch is not None or options.to_pytorch or "format" in options.metadata
    )
    is_for_burn = target is not None and target.format.is_burns
    return is_for_burn and not is_stated and checkpoint.orientation is Orientation.PYTORCH


def _may_need_config(checkpoint: Checkpoint, job: Job) -> bool:
    options = job.options
    if options.asks_for_port or job.plan or job.adapter:
        return True
    needs_weights = job.changes_layout or job.dequantizes or options.quantize
    may_be_imported = job.policy.may_change_layout or options.like is not None
    return checkpoint.orientation is not Orientation.BURN and bool(needs_weights or may_be_imported)


def _read_like(job: Job) -> Checkpoint | None:
    like = job.options.like
    if like is None or isinstance(like, Checkpoint):
        return like if like is None else borrow(like)
    # Its tensors are never read, and it may be the very file that is about to be replaced.
    with read_index(like, job) as index:
        return index


def needs_parameter_paths(checkpoint: Checkpoint, target: Target, job: Job) -> bool:
    """Whether the output is an optimizer's flat file, whose paths must come from its model."""
    if target.format.is_record or checkpoint.kind == "scheduler" or not is_state(checkpoint):
        return False
    return bool(checkpoint.record or (job.options.rename and job.policy.in_batch))


def find_model(optimizer: Checkpoint, job: Job, neighbours: Neighbours) -> ModelBeside:
    """Looks for the first neighbour that has some of the optimizer's parameter ids."""
    wanted, problem, stranger = owners(optimizer), None, None
    if not wanted:
        return ModelBeside()

    def candidates() -> Iterator[Address]:
        yield from neighbours.namesakes
        if not paths_in_schema(job, wanted):
            yield from neighbours.nearby

    for file in candidates():
        try:
            is_namesake = file in neighbours.namesakes
            with read_with_names(file, job, None, neighbours, needs_names=False) as model:
                ids = {each.param_id for each in model.values()} - {None}
            if is_state(model) or wanted.isdisjoint(ids):
                if is_namesake and ids and not is_state(model):
                    stranger = stranger or file.basename
                continue
            if stranger and is_learners_model(file.absolute().parent().basename, stranger):
                break  # a Learner loads the model of the same epoch, whichever has the ids
            if not is_namesake and misshapen_states(optimizer, model):
                continue  # seeded ids are the same in other models
            if model.origin.positional:
                raise SchemaError("it is bincode, which has no names")
            return ModelBeside(
                model, file.basename, neighbours.model_is_converted, None, is_namesake
            )
        except BurnstoreError as error:
            if file in neighbours.namesakes:
                problem = problem or Message("{} was not usable ({})", file.basename, error.cause)
    return ModelBeside(problem=problem, stranger=stranger)


def paths_in_schema(job: Job, wanted: Collection[int]) -> dict[int, str]:
    """Returns the paths of the wanted ids in a checkpoint that was given as the schema."""
    if job.policy.in_batch:  # whose schema stands for the models of every run
        return {}
    return {
        tensor.param_id: with_raw_prefixes(name)
        for schema in job.schemas
        for name, tensor in (schema.tensors or {}).items()
        if tensor.param_id is not None and tensor.param_id in wanted
    }
