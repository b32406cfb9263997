"""What a caller holds the generated models to: dtypes, shapes, or another model's tensors."""

from dataclasses import dataclass, replace
from typing import Any

from ..checkpoint import Checkpoint
from ..checkpoint.facts import Format, Target
from ..checkpoint.types import Schema
from ..core.dtypes import DOUBLE, FLOATS, FULL, HALF, DType, Precision
from ..core.errors import OptionError
from ..core.payloads import Payload
from ..formats.envelope import PRECISIONS
from ..pipeline.arguments import parse_options
from ..pipeline.doors import read
from ..pipeline.job import Job
from ..pipeline.shared_inputs import gather
from ..releases import Release
from ._edges import NAMING, SHAPING, STATES, TAGGING, Edge, edge_names, edges_of
from ._tensors import Choice, Shapes, checked_shape, chosen, dtypes_of


@dataclass(frozen=True, repr=False)
class Aim:
    schemas: tuple[Schema, ...]
    dtypes: tuple[DType, ...] | None
    shape: Shapes
    finite: bool
    quantized: bool
    like: Checkpoint | None
    """That model's index, without its data."""
    edge_names: frozenset[str]

    @property
    def schema(self) -> Schema | None:
        """The likeliest root. Only its types count, not its sizes."""
        return replace(self.schemas[0], tensors=None, example=None) if self.schemas else None

    def dtypes_in(self, format: Format, release: Release) -> list[DType]:
        """Those of the wanted dtypes that such a file can hold."""
        held = list(dtypes_of(release))
        if not release.dtype_names:
            held += (DType.I16, DType.I64)
        if not format.is_burns:  # Burn's own reader of safetensors refuses u16
            held = [each for each in held if each not in (DType.U16, DType.QFLOAT)]
        if self.dtypes is None:
            return [each for each in held if self.quantized or each is not DType.QFLOAT]
        return [each for each in held if each in self.dtypes]

    def precisions(self, format: Format, release: Release) -> list[Precision]:
        """The pairs of a float and an integer type that a model can have in such a file."""
        held, named = self.dtypes_in(format, release), self.dtypes or ()
        floats = [each for each in named if each in FLOATS]
        integers = [each for each in named if each.element == "int"]
        if not held or any(kind and not set(kind) & set(held) for kind in (floats, integers)):
            return []
        usual = [
            each
            for each in (FULL, HALF, DOUBLE)
            if (not floats or each.floats in floats) and (not integers or each.integers in integers)
        ]
        if not (release.dtype_names and (floats or integers)):
            return usual
        return [
            PRECISIONS[float_type]._replace(floats=float_type, integers=integer_type)
            for float_type in [each for each in held if each in floats] or [DType.F32]
            for integer_type in [each for each in held if each in integers]
            or [PRECISIONS[float_type].integers]
        ]

    def edges(self, target: Target, release: Release) -> list[Edge]:
        """The edges that such a file can have without leaving the aim."""
        names, held = set(self.edge_names), self.dtypes_in(target.format, release)
        floats = {each.floats for each in self.precisions(target.format, release)} & set(held)
        names -= {name for name, (dtype, _) in TAGGING.items() if dtype not in held}
        if self.like is not None or held == [DType.QFLOAT]:
            names -= SHAPING | NAMING | STATES
        if not floats:
            names -= STATES
        if self.shape is not None:
            names -= SHAPING | STATES
        if self.schemas:
            names -= {"name", "hole", "empty", "scalars", *STATES}
        return edges_of(sorted(names), target, release)


def take_aim(
    *,
    schema: Any = None,
    root: str | None = None,
    dtypes: Choice = None,
    shape: Shapes = None,
    finite: bool = False,
    quantized: bool = False,
    like: Any = None,
    edges: Choice = None,
) -> Aim:
    """Checks a strategy's arguments, and reads the files that they name."""
    if like is not None and shape is not None:
        raise OptionError("`like` already gives each tensor its shape", hint="Drop `shape`")
    job = gather(parse_options({"schema": schema, "root": root}))
    return Aim(
        job.schemas,
        None if dtypes is None else tuple(map(DType, chosen(dtypes, DType, "dtype"))),
        checked_shape(shape),
        finite,
        quantized,
        _index_of_like(like, job),
        frozenset(edge_names(edges)),
    )


def _index_of_like(like: Any, job: Job) -> Checkpoint | None:
    if like is None or isinstance(like, Checkpoint):
        return like if like is None else _without_data(like)
    with read(job.locate(like), job) as model:
        return _without_data(model)


def _without_data(model: Checkpoint) -> Checkpoint:
    return replace(
        model,
        tensors={name: tensor.replace(data=Payload()) for name, tensor in model.items()},
        origin=replace(model.origin, location=None, sources=()),
    )
