"""Folding LoRA adapters into their weights, a band of rows at a time."""

from collections.abc import Iterator, Mapping, Sequence

from .. import _codec
from ..checkpoint import Checkpoint
from ..checkpoint.lora import factors_of, find_lora_factors, without_factors
from ..checkpoint.snapshot import TensorSnapshot
from ..checkpoint.types import Schema
from ..core.dtypes import DType
from ..core.errors import ConversionError, SchemaError
from ..core.messages import Message
from ..core.payloads import CHUNK, InMemory, Payload, in_multiples, scratch
from ..core.rearrange import transposed as turned
from .casts import Caster
from .columns import columns_by_bias, columns_test

_LARGEST_F32 = 3.4e38


class _Merged(Payload):
    """`base + scale * left @ right`, where the three tensors are all f32 or all f64."""

    __slots__ = ("_scale", "_tensors", "_transposed")

    def __init__(self, tensors: Sequence[TensorSnapshot], scale: float, transposed: bool) -> None:
        self._tensors, self._scale, self._transposed = tensors, scale, transposed
        self.nbytes = tensors[0].nbytes

    def chunks(self) -> Iterator[memoryview]:
        if not self.nbytes:
            return
        base, a, b = self._tensors
        dtype, rank = base.dtype, a.shape[1]
        if self._transposed:
            left, right = (turned(each.data, each.shape, dtype).read() for each in (b, a))
        else:
            left, right = a.data.read(), b.data.read()
        row_bytes = len(right) // rank
        with scratch(min(self.nbytes, max(CHUNK, row_bytes))) as buffer:
            for rows in in_multiples(base.data, row_bytes):
                taken, out = len(rows) // row_bytes * rank * dtype.itemsize, buffer[: len(rows)]
                _codec.add_product(rows, left[:taken], right, out, rank, self._scale, dtype)
                left = left[taken:]
                yield from InMemory(out).chunks()


def merged_tensor(
    parts: Sequence[TensorSnapshot],
    scale: float,
    transposed: bool,
    caster: Caster,
    dtype: DType,
    written_type: DType | None,
) -> TensorSnapshot:
    """Returns `base + scale * left @ right` of the three parts, as `dtype` and rounded once."""
    if abs(scale) > _LARGEST_F32:
        raise ConversionError(
            f"its LoRA update would be scaled by {scale:.3g}, which is too large for an f32",
            tensor=parts[0].name,
            hint="Check the adapter's alpha",
        )
    wide = DType.F64 if DType.F64 in (dtype, written_type) else DType.F32
    data = _Merged([caster.tensor(each, wide) for each in parts], scale, transposed)
    return caster.round_computed(parts[0].replace(dtype=wide, data=data, tag=None), dtype)


def _parts_of(checkpoint: Checkpoint, weight: str) -> list[TensorSnapshot]:
    names = (weight, *factors_of(weight))
    if missing := [name for name in names if name not in checkpoint]:
        raise ConversionError(
            f"its LoRA adapter cannot be merged without {missing[0]}",
            tensor=weight,
            hint="Save the whole adapted model, with each weight and both of its factors",
        )
    base, a, b = parts = [checkpoint[name].dequantize() for name in names]
    if not (
        all(len(each.shape) == 2 and each.dtype.element == "float" for each in parts)
        and a.shape[1] == b.shape[0] > 0
        and (a.shape[0], b.shape[1]) in (base.shape, base.shape[::-1])
    ):
        raise ConversionError(
            "its LoRA factors are not [in, rank] and [rank, out] floats",
            tensor=weight,
            details=(f"{each.name}  {each.dtype}  {list(each.shape)}" for each in parts),
            hint="Check that the adapter was trained for this model",
        )
    return parts


def merge_lora(
    checkpoint: Checkpoint,
    alpha: float,
    caster: Caster,
    schemas: Sequence[Schema],
    in_schema: Mapping[str, str],
    written_type: DType | None,
) -> Checkpoint:
    """Folds each adapter into its weight, which takes the type of its factors, as in Burn.

    `in_schema` gives the name under which the schemas know each tensor.
    """
    weights = dict.fromkeys(find_lora_factors(checkpoint).values())
    adapted = {name: _parts_of(checkpoint, name) for name in weights}
    shown = columns_by_bias(checkpoint) | {
        name: base.shape[0] != a.shape[0]
        for name, (base, a, _) in adapted.items()
        if base.shape[0] != base.shape[1]
    }
    has_columns = columns_test({in_schema[name]: each for name, each in shown.items()}, schemas)
    merged = {}
    for name, parts in adapted.items():
        _, a, _ = parts
        if (transposed := has_columns(in_schema[name])) is None:
            raise SchemaError(
                "the model has Linears with the column layout, and this square matrix does not"
                " show which way round its LoRA adapter belongs",
                tensor=name,
                hint=Message(
                    "Pass Rust source that spells out each layout as {schema}, or call"
                    " materialize() in Burn before saving"
                ),
            )
        scale = alpha / a.shape[1]
        merged[name] = merged_tensor(parts, scale, transposed, caster, a.dtype, written_type)
        if checkpoint[name].dtype is DType.QFLOAT:
            checkpoint.notices.tally(
                "these quantized weights became floats when their adapters were merged: {tensors}",
                name,
            )
    bases = without_factors(checkpoint)
    return bases.with_values(merged.get(name, tensor) for name, tensor in bases.items())
