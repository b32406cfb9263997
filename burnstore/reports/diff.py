"""Two checkpoints of any formats, side by side, a chunk at a time."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from numbers import Real

from ..checkpoint import Checkpoint, Scalar
from ..checkpoint.facts import TRACE_KEY
from ..checkpoint.record import Node, children_of
from ..checkpoint.snapshot import TensorSnapshot
from ..core.dtypes import DType, burn_shape
from ..core.errors import ConversionError, OptionError, SchemaError, blame, counted, listing
from ..core.folding import fold_layers
from ..core.frozen import frozen
from ..core.messages import Message
from ..core.payloads import Comparer
from ..locations.base import Location
from ..pipeline.job import Job
from ..pipeline.progress import tracked
from ..schema.mismatch import compare_names
from ..training import optimizers
from ..transforms.renames import rename_all
from .comparison import Comparison as Comparison
from .comparison import Difference as Difference
from .labels import strings_among, variants_among
from .sides import Side, open_both
from .tally import Tally
from .traces import (
    Deviation,
    TraceComparison,
    call_order,
    is_rounding,
    measure_deviation,
    without_ones,
)


@frozen
class Tolerance:
    """Two values agree if |a - b| <= atol + rtol * max(|a|, |b|). None means not given."""

    atol: float | None = None
    rtol: float | None = None

    def __post_init__(self) -> None:
        bounds = [bound for bound in (self.atol, self.rtol) if bound is not None]
        if not all(isinstance(bound, Real) and 0 <= float(bound) < math.inf for bound in bounds):
            raise OptionError("a tolerance is negative or not finite", hint="Give 0 or more")


def _compare(
    a: TensorSnapshot, b: TensorSnapshot, tolerance: Tolerance, comparer: Comparer
) -> Difference:
    result = Difference(a.name, [str(a.dtype), str(b.dtype)], [list(a.shape), list(b.shape)])
    if burn_shape(a.shape) != burn_shape(b.shape):
        return result
    tally = Tally(tolerance.atol, tolerance.rtol)
    alike = a.dtype is b.dtype and (a.dtype is not DType.QFLOAT or a.tag == b.tag)
    if not (alike and comparer.same_bytes(a.data, b.data)):
        tally.add_tensors(a, b)
    tally.fill(result, math.prod(a.shape))
    # A tolerance is how one compares a checkpoint with its cast.
    excused = tolerance != Tolerance() and a.dtype.element == b.dtype.element
    result.same = not result.mismatched and a.shape == b.shape and (a.dtype is b.dtype or excused)
    return result


def _compare_scalars(name: str, a: Scalar, b: Scalar, tolerance: Tolerance) -> Difference:
    types = [next(k.__name__ for k in (bool, int, float) if isinstance(v, k)) for v in (a, b)]
    result = Difference(name, types, [[], []])
    tally = Tally(tolerance.atol, tolerance.rtol)
    if a != b:
        tally.add_scalars(a, b)
    tally.fill(result, 1)
    result.same = not result.mismatched and (types[0] == types[1] or tolerance != Tolerance())
    return result


def _scalars(checkpoint: Checkpoint, other: Checkpoint) -> Mapping[str, Scalar]:
    """A record's scalars, under the names that a flat file would give them."""
    are_counters = all(s.record and type(s.record.item) is int for s in (checkpoint, other))
    if not checkpoint.record or are_counters:
        return checkpoint.scalars
    if checkpoint.kind == "scheduler":
        from ..training import schedulers

        state = schedulers.state_of(checkpoint)
        scalars = schedulers.as_scalars(state)
        # Of the schedules that a bare counter could be, those count that the other side has.
        is_told = other.record and other.kind == "scheduler"
        theirs = schedulers.as_scalars(schedulers.state_of(other)) if is_told else other.scalars
        shared = {name: value for name, value in scalars.items() if name in theirs}
        return shared if shared and len(state.readings) > 1 else scalars
    if checkpoint.kind == "optimizer" or optimizers.is_lbfgs(checkpoint):
        return optimizers.flatten(checkpoint).scalars
    return checkpoint.scalars


def _unlike(name: str, *sides: str) -> Difference:
    return Difference(name, list(sides), [[], []])


def _compare_lengths(a: Node, b: Node, path: str = "") -> Iterator[Difference]:
    """Yields the lists whose lengths differ. Fields come and go with releases."""
    ours, theirs = dict(children_of(a)), dict(children_of(b))
    if type(a) is type(b) is list and len(a) != len(b):
        yield _unlike(path, *(counted(len(side), "item") for side in (a, b)))
    for step in filter(theirs.__contains__, ours):
        yield from _compare_lengths(ours[step], theirs[step], f"{path}.{step}".lstrip("."))


def _compare_texts(
    ours: dict[str, str], theirs: dict[str, str], show: Callable[[str], str]
) -> Iterator[Difference]:
    for name, text in ours.items():
        if theirs.get(name, text) != text:
            yield _unlike(name, show(text), show(theirs[name]))


def _compare_structure(a: Side, b: Side, job: Job, result: Comparison) -> None:
    """Adds what is neither tensor nor number."""
    if a.verbatim and b.verbatim and a.verbatim.release == b.verbatim.release:
        gaps = [
            [*(gap for gap, _, _ in each.tensors), each.tail.rstrip()]
            for each in (a.verbatim, b.verbatim)
        ]
        if gaps[0] != gaps[1] and not job.options.selection:
            result.scalars.append(_unlike("the bytes between the tensors", "bytes", "bytes"))
    if a.verbatim or b.verbatim:
        return
    records = a.checkpoint.record, b.checkpoint.record
    if records[0] and records[1]:
        result.scalars += _compare_lengths(records[0].item, records[1].item)
    variants = variants_among(a.labels), variants_among(b.labels)
    result.scalars += _compare_texts(*variants, "variant {}".format)
    # Only a flat optimizer has paths, and one that lacks them loads all the same.
    if a.checkpoint.kind != "optimizer" or not any(s.checkpoint.is_from_record for s in (a, b)):
        strings = strings_among(a.labels), strings_among(b.labels)
        names = compare_names(*strings)
        result.only_in_a += names.unused
        result.only_in_b += names.missing
        result.scalars += _compare_texts(*strings, repr)


def _require_labels_compared(unread: Side, other: Side) -> None:
    """Refuses to call a bincode record the same as another whose labels it may not have."""
    if not unread.verbatim:
        return
    # A variant that holds a tensor is part of that tensor's name.
    holders = {name[: dot.start()] for name in other.checkpoint for dot in re.finditer(r"\.", name)}
    if unseen := [name for name in other.labels if name not in holders]:
        raise SchemaError(
            "the tensors agree, but these enum variants and strings could not be compared, because"
            f" a .bin needs the model's types to read them: {listing(fold_layers(unseen))}",
            path=unread.checkpoint.origin.name,
            hint=Message(
                "Pass {schema} with the model's Rust source, or leave them out with {exclude}"
            ),
        )


def _compare_ids(a: Checkpoint, b: Checkpoint) -> Iterator[Difference]:
    """Yields the parameters whose ids differ, so that an optimizer's state would not find them."""
    for name, tensor in a.items():
        if tensor.param_id is None or name not in b:
            continue
        other = b[name].param_id
        if other != tensor.param_id and (other is not None or b.origin.release):
            yield _unlike(f"the id of {name}", str(tensor.param_id), str(other))


def _compare_layers(a: Checkpoint, b: Checkpoint, job: Job, tolerance: Tolerance) -> Comparison:
    """Compares the layers of a trace with those that a port has saved, in call order."""
    trace, outputs = (a, b) if TRACE_KEY in a.flat_metadata else (b, a)
    order = call_order(trace)
    order = list(rename_all(order, job.options.rename if trace is a else ()).values())
    result, inherited, last = TraceComparison(), Deviation(0.0), -1
    result.sources = a.origin.name, b.origin.name
    for place, name in enumerate(dict.fromkeys([*order, *trace])):
        if name not in trace or name not in outputs:
            continue
        expected, found = trace[name], outputs[name]
        if is_comparable := without_ones(expected.shape) == without_ones(found.shape):
            found = found.replace(shape=expected.shape)
        pair = (expected, found) if trace is a else (found, expected)
        result.tensors.append(difference := _compare(*pair, tolerance, Comparer()))
        deviation = measure_deviation(expected, found) if is_comparable else None
        result.errors[name] = deviation.whole if deviation else None
        is_exact = is_comparable and not difference.mismatched
        difference.same = is_exact
        if deviation and tolerance == Tolerance() and expected.dtype.element == "float":
            difference.same = is_exact or is_rounding(deviation, inherited, place - last)
            if difference.same:
                inherited, difference.mismatched = Deviation(*map(max, inherited, deviation)), 0
        last = place
    if all(re.match(r"input($|[:@])", name) for name in result.errors):
        raise ConversionError(
            "the trace and the outputs have no layer in common",
            hint=f"Save each output under its name in the trace, such as {listing(order[::-1], 3)}",
        )
    result.first = next((each.name for each in result.tensors if not each.same), None)
    result.same = result.first is None
    if unknown := [name for name in outputs if name not in trace]:
        result.notices.append(f"not compared, as the trace lacks them: {listing(unknown)}")
    halves = {"f16", "bf16"}.intersection(t for each in result.tensors for t in each.dtype)
    if halves and not result.same and tolerance == Tolerance():
        result.notices.append(
            f"{min(halves)} rounds more than f32: run both in f32, or give a tolerance"
        )
    a.require_unchanged()
    b.require_unchanged()
    return result


def _name_of(side: Location | Checkpoint) -> str:
    return side.origin.name if isinstance(side, Checkpoint) else side.name


def compare_files(
    first: Location | Checkpoint,
    second: Location | Checkpoint,
    job: Job,
    tolerance: Tolerance,
    compares_ids: bool = False,
) -> Comparison:
    """Compares all that Burn loads, by name. Metadata, order and by default ids do not count."""
    result = Comparison()
    result.sources = _name_of(first), _name_of(second)
    with ExitStack() as stack, blame(" or ".join(result.sources)):
        sides = open_both(first, second, job, stack)
        a, b = (side.checkpoint for side in sides)
        if any(TRACE_KEY in side.flat_metadata for side in (a, b)):
            return _compare_layers(a, b, job, tolerance)
        ours, theirs = _scalars(a, b), _scalars(b, a)
        names = compare_names({**a, **ours}, {**b, **theirs})
        result.only_in_a, result.only_in_b = names.unused, names.missing
        shared, comparer = [tensor for name, tensor in a.items() if name in b], Comparer()
        for tensor in tracked(shared, "comparing", job.progress):
            result.tensors.append(_compare(tensor, b[tensor.name], tolerance, comparer))
        a.require_unchanged()
        b.require_unchanged()
        result.scalars = [
            _compare_scalars(n, ours[n], theirs[n], tolerance) for n in ours if n in theirs
        ]
        _compare_structure(sides[0], sides[1], job, result)
        if compares_ids:
            result.scalars += _compare_ids(a, b)
    result.notices += [
        Message("{}: {}", side.origin.name, notice) for side in (a, b) for notice in side.notices
    ]
    result.same = not (result.only_in_a or result.only_in_b) and all(
        each.same for each in (*result.tensors, *result.scalars)
    )
    if result.same:
        _require_labels_compared(sides[0], sides[1])
        _require_labels_compared(sides[1], sides[0])
    return result
