"""What arrays cannot hold, such as ids and layout, on its way from `load` to `save`."""

import gc
from collections import OrderedDict
from collections.abc import Mapping
from contextlib import closing, suppress
from copy import deepcopy
from dataclasses import replace
from itertools import repeat
from typing import Any, Self, TypeVar

from ..checkpoint import Checkpoint
from ..checkpoint.facts import Format, Orientation, Origin, Target, Voucher
from ..checkpoint.snapshot import TensorSnapshot
from ..core.arrays import Array
from ..core.collector import collector_paused
from ..core.errors import BurnstoreError, listing, unanswered
from ..core.folding import fold_layers
from ..core.messages import Use
from ..core.names import with_raw_prefixes, without_raw_prefixes
from ..core.notices import Notices
from ..core.payloads import Payload
from ..core.questions import REVERSED, Question
from ..formats.marks import marked_orientation, may_have_ids_or_mark
from ..locations.base import Address, Location
from ..modules.kinds import NORM, burn_fields
from ..pytorch.orientation import orientation_of
from ..transforms.like import ask_about_reversed, drop_repeated_ids
from ..transforms.renames import rename_all
from .index import borrow, read_index
from .job import Job, Policy
from .memory import Wrapped, as_checkpoint, matrices_by_layout, wrap
from .options import Options
from .squares import is_turned, sample_squares

_Value = TypeVar("_Value")
_MANY_TENSORS = 10_000


class _Memory:
    """A checkpoint without its data, which keeps no file and no bytes alive.

    It holds a list for each field of the snapshots, since the collector would walk every snapshot.
    """

    def __init__(self, checkpoint: Checkpoint, arrays: Mapping[str, Array]) -> None:
        self.samples = sample_squares(checkpoint.tensors, arrays)
        place = checkpoint.origin.location
        place = place if isinstance(place, Address) else None
        origin = replace(checkpoint.origin, sources=(), location=place)
        self.facts = replace(checkpoint, tensors={}, origin=origin, notices=Notices())
        tensors = checkpoint.values()
        self._names = list(checkpoint)
        self._dtypes = [each.dtype for each in tensors]
        self._shapes = [each.shape for each in tensors]
        self._ids = [each.stored_id for each in tensors]
        self._tags = [each.tag for each in tensors]

    def checkpoint(self) -> Checkpoint:
        names, no_data = self._names, repeat(Payload())
        tensors = map(
            TensorSnapshot, names, self._dtypes, self._shapes, no_data, self._ids, self._tags
        )
        return replace(self.facts, tensors=dict(zip(names, tensors, strict=True)))


class LoadedArrays(dict[str, _Value]):
    """The dict that `load` gives. It remembers the rest of its checkpoint, for `save`."""

    __slots__ = ("layouts", "memory")

    memory: _Memory
    layouts: dict[str, Orientation]
    """Of the entries that were merged in from another such dict."""

    def _like_self(self, arrays: Mapping[str, Any]) -> Self:
        result = type(self)(arrays)
        result.memory, result.layouts = self.memory, dict(self.layouts)
        return result

    def update(self, other: Any = (), /, **named: Any) -> None:
        super().update(other, **named)
        if isinstance(other, LoadedArrays):
            self.layouts |= dict.fromkeys(other, other.memory.facts.orientation) | other.layouts

    def __ior__(self, other: Any) -> Self:  # type: ignore[override]
        self.update(other)
        return self

    def __or__(self, other: Any) -> Self:  # type: ignore[override]
        return self.copy().__ior__(other) if isinstance(other, dict) else NotImplemented

    def copy(self) -> Self:
        return self._like_self(self)

    __copy__ = copy

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self._like_self(deepcopy(dict(self), memo))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles as a state dict does, so that `torch.load` takes it with no burnstore."""
        return OrderedDict, (), None, None, iter(self.items())


def remembering(arrays: Mapping[str, Array], checkpoint: Checkpoint) -> LoadedArrays[Any]:
    result = LoadedArrays[Any](arrays)
    result.memory, result.layouts = _Memory(checkpoint, arrays), {}
    if checkpoint.record and len(checkpoint) > _MANY_TENSORS and not gc.get_freeze_count():
        # This moves the record's tree to the oldest generation at once. The collector would take a
        # sixth of the load's time to walk it there.
        gc.freeze()
        gc.unfreeze()
    return result


def _take_ids(tensors: dict[str, TensorSnapshot], earlier: Mapping[str, TensorSnapshot]) -> None:
    """Gives the tensors the ids of their namesakes, and the tags that their arrays lost."""
    find = earlier.get
    for name, new in tensors.items():
        if (old := find(name)) is None:
            continue
        if old.stored_id is not None:
            new.stored_id = old.stored_id
        if old.tag is not None and new.tag is None and old.dtype is new.dtype:
            new.tag = old.tag


def _contradicts(options: Options, layout: Orientation) -> bool:
    stated = {Orientation.BURN: options.from_pytorch, Orientation.PYTORCH: options.to_pytorch}
    return bool(stated.get(layout))


def _turned(
    tensors: Mapping[str, TensorSnapshot], earlier: Checkpoint, samples: Mapping[str, Array]
) -> list[str]:
    """Returns the matrices that the user has transposed since."""
    find = earlier.tensors.get
    return [
        name
        for name, new in tensors.items()
        if len(new.shape) == 2
        and (old := find(name)) is not None
        and is_turned(new, old, samples.get(name))
    ]


def _recalled_layout(source: Checkpoint, turned: list[str], options: Options) -> Orientation:
    """Returns the source's layout, unless the user has since laid the arrays out anew."""
    layout = source.orientation
    if layout is Orientation.UNKNOWN or _contradicts(options, layout):
        return Orientation.UNKNOWN
    if turned and (layout is not Orientation.BURN or options.like is not None):
        return Orientation.UNKNOWN
    if turned and REVERSED not in options.accept:
        raise unanswered([ask_about_reversed(turned, "the file that was loaded", layout)])
    return layout


def _require_finished_port(given: Checkpoint, source: Checkpoint, turned: list[str]) -> None:
    """Asks if only a part of PyTorch's model was brought to Burn's layout by hand."""
    unturned = (given.keys() & source.keys()) - set(turned)
    has_linear = any(
        name.endswith("weight") and given[name].ndim == 2 and f"{name[:-6]}bias" in given
        for name in unturned
    )
    if has_linear or orientation_of(given.tensors, Voucher.NOBODY) is Orientation.PYTORCH:
        text = (
            f"since loading, you have transposed {listing(fold_layers(turned))}, and left other"
            " layers as PyTorch has them. Import all the arrays, or write them as they are?"
        )
        raise unanswered(
            [Question("layout", text, (Use(from_pytorch=True), Use(from_pytorch=False)))],
            hint="An import transposes each Linear, so it needs none transposed by hand",
        )


def _note_layouts(wrapped: Wrapped, layouts: Mapping[str, Orientation]) -> None:
    """Notes the layout of each array that was loaded. A snapshot knows its own."""
    for name, layout in layouts.items():
        if name in wrapped.tensors and layout is not Orientation.UNKNOWN:
            wrapped.layouts.setdefault(name, layout)


def _recall(
    arrays: LoadedArrays[Any],
    wrapped: Wrapped,
    options: Options,
    marked: Orientation | None,
    is_for_burn: bool,
) -> Checkpoint:
    """Puts edited arrays back into the checkpoint that they were loaded from."""
    tensors, source = wrapped.tensors, arrays.memory.checkpoint()
    is_open = marked is None and source.orientation is not Orientation.UNKNOWN
    turned = _turned(tensors, source, arrays.memory.samples) if is_open else []
    layout = marked or _recalled_layout(source, turned, options)
    if turned and source.orientation is Orientation.PYTORCH:
        marked = Orientation.UNKNOWN  # whatever the names that are left would suggest
        if is_for_burn and options.from_pytorch is None and not options.to_pytorch:
            _require_finished_port(Checkpoint(tensors), source, turned)
    if options.like is not None:  # which supplies all else
        _note_layouts(wrapped, dict.fromkeys(source, layout) | arrays.layouts)
        return as_checkpoint(arrays, wrapped, marked)
    _take_ids(tensors, source.tensors)
    is_whole = tensors.keys() == source.keys()
    if not is_whole:
        drop_repeated_ids(tensors, source)
    if is_whole and layout is source.orientation and not (wrapped.layouts or arrays.layouts):
        return _with_all_facts(source, tensors)
    _note_layouts(wrapped, dict.fromkeys(source, layout) | arrays.layouts)
    given = as_checkpoint(arrays, wrapped, marked)
    if source.origin.positional or given.orientation is not source.orientation:
        return given
    if is_whole:
        return _with_all_facts(source, tensors)
    return replace(
        given,
        kind=source.kind,
        flat_metadata=source.flat_metadata,
        scalars={} if source.is_from_record else source.scalars,
        origin=replace(source.origin, name=given.origin.name),
        module_kinds={**source.module_kinds, **given.module_kinds},
        history=source.history,
        recast=True,
    )


def _with_all_facts(source: Checkpoint, tensors: dict[str, TensorSnapshot]) -> Checkpoint:
    recast = source.recast or (
        source.is_from_record and any(t.dtype is not tensors[n].dtype for n, t in source.items())
    )
    origin = replace(source.origin, name=Origin.name)
    return replace(source, tensors=tensors, origin=origin, recast=recast, notices=Notices())


def _require_stated_layout(wrapped: Wrapped, options: Options) -> None:
    """Asks before matrices of PyTorch go into a file for Burn among others of no known layout."""
    if not wrapped.layouts or options.from_pytorch is not None:
        return
    if names := matrices_by_layout(wrapped).get(Orientation.PYTORCH):
        text = (
            f"Only {listing(names)} came from a source in PyTorch's layout. Are the other tensors"
            " in that layout too?"
        )
        raise unanswered(
            [Question("layout", text, (Use(from_pytorch=True),))],
            hint="If they are in Burn's, open or load these with from_pytorch=True first",
        )


def checkpoint_of(
    arrays: Mapping[str, Any], options: Options, target: Target | None = None
) -> Checkpoint:
    """Makes a checkpoint of a caller's mapping, with all that is known of where it came from."""
    if isinstance(arrays, Checkpoint):
        return borrow(arrays)
    wrapped = wrap(arrays)
    marked = marked_orientation({k: v for k, v in options.metadata.items() if v is not None})
    is_for_burn = options.like is not None or (target is not None and target.format.is_burns)
    if isinstance(arrays, LoadedArrays):
        with collector_paused:
            checkpoint = _recall(arrays, wrapped, options, marked, is_for_burn)
    else:
        checkpoint = as_checkpoint(arrays, wrapped, marked)
    if checkpoint.orientation is Orientation.UNKNOWN and is_for_burn:
        _require_stated_layout(wrapped, options)
    return checkpoint


def _shapes(checkpoint: Checkpoint) -> dict[str, tuple[int, ...]]:
    return {name: tensor.shape for name, tensor in checkpoint.items()}


def _read_replaced(
    destination: Location, options: Options
) -> tuple[Checkpoint, dict[str, Array]] | None:
    """Returns the index of the file that is there, and samples if it may have either layout."""
    if not (options.overwrite and isinstance(destination, Address)):
        return None
    with suppress(BurnstoreError):  # what cannot be read has nothing to hand on
        if destination.is_file():
            with closing(destination.open()) as source:
                if not may_have_ids_or_mark(source):
                    return None
            job = Job(Options(limits=options.limits), Policy(reads_in_order=True))
            with read_index(destination, job) as index:
                is_either = index.origin.format is Format.SAFETENSORS and not index.origin.gzipped
                return index, sample_squares(index.tensors, index) if is_either else {}
    return None


def with_facts_of_replaced(
    given: Checkpoint, destination: Location, options: Options
) -> Checkpoint:
    """Gives arrays that know no ids those of the model that they replace, and its layout."""
    if options.like is not None or given.origin.format or given.record:
        return given
    if not (replaced := _read_replaced(destination, options)):
        return given
    old, samples = replaced
    if old.kind != "model" or old.origin.positional:
        return given
    namesakes, norm_fields = {}, burn_fields(NORM)
    for name, final in rename_all(given, options.rename).items():
        path, dot, field = final.rpartition(".")
        as_norm = f"{path}{dot}{norm_fields.get(field, field)}"
        for each in (final, with_raw_prefixes(final), without_raw_prefixes(final), as_norm):
            if each in old and given[name].stored_id is None:
                namesakes[name] = old[each]
                break
    tensors = {name: each.replace() for name, each in given.items()}
    _take_ids(tensors, namesakes)
    drop_repeated_ids(tensors, namesakes)
    result = replace(given, tensors=tensors)
    is_same_model = not options.rename and _shapes(given) == _shapes(old)
    if (
        not is_same_model
        or _contradicts(options, old.orientation)
        or given.orientation not in (Orientation.UNKNOWN, old.orientation)
    ):
        return result
    if samples and old.orientation is not Orientation.UNKNOWN and _turned(tensors, old, samples):
        return replace(result, orientation=Orientation.UNKNOWN)
    kinds = {**old.module_kinds, **given.module_kinds}
    return replace(result, orientation=old.orientation, module_kinds=kinds, history=old.history)
