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
from ..checkpoint.facts import Orientation, Origin, Target
from ..checkpoint.snapshot import TensorSnapshot
from ..core.arrays import Strided
from ..core.errors import BurnstoreError, listing, unanswered
from ..core.messages import Use
from ..core.names import with_raw_prefixes, without_raw_prefixes
from ..core.notices import Notices
from ..core.payloads import Payload
from ..core.questions import REVERSED, Question
from ..formats.marks import marked_orientation, may_have_ids_or_mark
from ..locations.base import Address, Location
from ..modules.kinds import NORM, burn_fields
from ..transforms.like import ask_about_reversed, drop_repeated_ids, is_reversed
from ..transforms.renames import rename_all
from .index import borrow, collector_paused, read_index
from .job import Job, Policy
from .memory import Wrapped, as_checkpoint, matrices_by_layout, wrap
from .options import Options

_Value = TypeVar("_Value")
_MANY_TENSORS = 10_000


class _Memory:
    """A checkpoint without its data, which keeps no file and no bytes alive.

    It holds a list for each field of the snapshots, since the collector would walk every snapshot.
    """

    def __init__(self, checkpoint: Checkpoint) -> None:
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


def remembering(arrays: Mapping[str, _Value], checkpoint: Checkpoint) -> LoadedArrays[_Value]:
    result = LoadedArrays(arrays)
    result.memory, result.layouts = _Memory(checkpoint), {}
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


def _recalled_layout(wrapped: Wrapped, source: Checkpoint, options: Options) -> Orientation:
    """Returns the source's layout, unless the user has since laid the arrays out anew."""
    layout, find = source.orientation, source.tensors.get
    if layout is Orientation.UNKNOWN or _contradicts(options, layout):
        return Orientation.UNKNOWN
    changed = [
        (new, old)
        for name, new in wrapped.tensors.items()
        if (old := find(name)) is not None and (old.shape != new.shape or type(new.data) is Strided)
    ]
    turned = [new.name for new, old in changed if is_reversed(new, old)]
    if layout is not Orientation.BURN:
        # A square shows that it was turned only while it is a view.
        is_turned = turned or any(new.ndim == 2 and new.shape == old.shape for new, old in changed)
        return Orientation.UNKNOWN if is_turned else layout
    if turned and options.like is not None:
        return Orientation.UNKNOWN
    if turned and REVERSED not in options.accept:
        raise unanswered([ask_about_reversed(turned, "the file that was loaded", layout)])
    return layout


def _note_layouts(wrapped: Wrapped, layouts: Mapping[str, Orientation]) -> None:
    """Notes the layout of each array that was loaded. A snapshot knows its own."""
    for name, layout in layouts.items():
        if name in wrapped.tensors and layout is not Orientation.UNKNOWN:
            wrapped.layouts.setdefault(name, layout)


def _recall(
    arrays: LoadedArrays[Any], wrapped: Wrapped, options: Options, marked: Orientation | None
) -> Checkpoint:
    """Puts edited arrays back into the checkpoint that they were loaded from."""
    tensors, source = wrapped.tensors, arrays.memory.checkpoint()
    layout = marked or _recalled_layout(wrapped, source, options)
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


def _require_stated_layout(wrapped: Wrapped, options: Options, target: Target | None) -> None:
    """Asks before matrices of PyTorch go into a file for Burn among others of no known layout."""
    is_for_burn = options.like is not None or (target is not None and target.format.is_burns)
    if not (is_for_burn and wrapped.layouts) or options.from_pytorch is not None:
        return
    if names := matrices_by_layout(wrapped).get(Orientation.PYTORCH):
        text = f"PyTorch's layout is known only for {listing(names)}. Are the others in it too?"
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
    if isinstance(arrays, LoadedArrays):
        with collector_paused:
            checkpoint = _recall(arrays, wrapped, options, marked)
    else:
        checkpoint = as_checkpoint(arrays, wrapped, marked)
    if checkpoint.orientation is Orientation.UNKNOWN:
        _require_stated_layout(wrapped, options, target)
    return checkpoint


def _shapes(checkpoint: Checkpoint) -> dict[str, tuple[int, ...]]:
    return {name: tensor.shape for name, tensor in checkpoint.items()}


def _read_replaced(destination: Location, options: Options) -> Checkpoint | None:
    if not (options.overwrite and isinstance(destination, Address)):
        return None
    with suppress(BurnstoreError):  # what cannot be read has nothing to hand on
        if destination.is_file():
            with closing(destination.open()) as source:
                if not may_have_ids_or_mark(source):
                    return None
            job = Job(Options(limits=options.limits), Policy(reads_in_order=True))
            with read_index(destination, job) as index:
                return index
    return None


def with_facts_of_replaced(
    given: Checkpoint, destination: Location, options: Options
) -> Checkpoint:
    """Gives arrays that know no ids those of the model that they replace, and its layout."""
    if options.like is not None or given.origin.format or given.record:
        return given
    old = _read_replaced(destination, options)
    if old is None or old.kind != "model" or old.origin.positional:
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
    kinds = {**old.module_kinds, **given.module_kinds}
    return replace(result, orientation=old.orientation, module_kinds=kinds, history=old.history)
