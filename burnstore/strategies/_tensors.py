"""Arrays, tensors and flat checkpoints."""

import struct
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from math import inf, isfinite, nan, prod
from random import Random

import numpy as np
from hypothesis import strategies as st

from ..checkpoint import Checkpoint, Scalar
from ..checkpoint.snapshot import TensorSnapshot
from ..core.arrays import Array, numpy_dtype
from ..core.dtypes import DType
from ..core.errors import OptionError
from ..core.payloads import InMemory
from ..quantization.schemes import FIRST_WITH_AXES, VALUE_BITS, Scheme, spell
from ..releases import DEFAULT_FOR_FLAT, OLDEST_WRITTEN, Release, parse_release
from ._dice import Dice, strategy_of

Shape = tuple[int, ...]
Shapes = Shape | st.SearchStrategy[Shape] | None
Choice = str | DType | Iterable[str | DType] | None

# The first is what a failing example shrinks to.
_PLAIN = (DType.F32, *(each for each in DType if each not in (DType.F32, DType.QFLOAT)))
_SIDES = (1, 2, 3, 4, 5, 0, 7, 8, 17, 33)
_MOST_ELEMENTS = 140
_FLOATS = (0.0, 1.0, -1.0, 0.5, 0.1, 1e-3, 1e10, -0.0, 5e-324, 1e308, inf, -inf, nan)

# Names that the formats themselves use are where a reader goes wrong.
FIELD_NAMES = (
    *("a", "b", "c", "weight", "bias", "gamma"),
    *("id", "param", "value", "shape", "bytes", "dtype", "item", "metadata", "größe"),
)
_NAME_PARTS = (*FIELD_NAMES, "0", "1", "2")


def chosen(given: Choice, known: Iterable[str | DType], what: str) -> list[str]:
    """One name, several, or all that are known."""
    choices = list(map(str, known))
    several = choices if given is None else [given] if isinstance(given, str | DType) else given
    names = list(map(str, several))
    if not names or not set(names) <= set(choices):
        raise OptionError(f"cannot generate the {what} {given!r}", hint=f"Use {', '.join(choices)}")
    return names


def written_release(burn: str) -> Release:
    return parse_release(burn, OLDEST_WRITTEN.minor)


def checked_shape(shape: Shapes) -> Shapes:
    if shape is None or isinstance(shape, st.SearchStrategy):
        return shape
    if not isinstance(shape, tuple | list) or not all(type(n) is int and n >= 0 for n in shape):
        hint = "Give a tuple of whole numbers, or a strategy of such tuples"
        raise OptionError(f"cannot generate the shape {shape!r}", hint=hint)
    return tuple(shape)


def draw_shape(dice: Dice, shape: Shapes, least_rank: int = 1, most_rank: int = 4) -> Shape:
    """The caller's shape, if there is one, and else a small one."""
    if shape is not None:
        return shape if isinstance(shape, tuple) else tuple(dice.draw(shape))
    sides = [dice.pick(_SIDES) for _ in range(dice.pick(range(least_rank, most_rank + 1)))]
    while prod(sides) > _MOST_ELEMENTS:
        sides[sides.index(max(sides))] = 2 if max(sides) > 2 else 1
    return tuple(sides)


def _without_infinities(array: Array) -> Array:
    with np.errstate(invalid="ignore"):
        array[~np.isfinite(array)] = 0
    return array


@cache
def _extremes(dtype: DType) -> Array:
    """The bits of the values at a type's limits, which random bits seldom hit. Zero is first."""
    unsigned, sign = f"u{dtype.itemsize}", 1 << 8 * dtype.itemsize - 1
    extremes = [0, 1, sign - 1, sign, 2 * sign - 1]
    if dtype.element == "float":
        one, infinity = np.array([1, inf], numpy_dtype(dtype)).view(unsigned).tolist()
        # After infinity comes a signalling NaN.
        extremes += (one, sign | one, infinity - 1, sign | infinity, infinity, infinity + 1)
    return np.array(extremes, unsigned)


def _array_of(bits: Array, dtype: DType, shape: Shape, finite: bool) -> Array:
    if dtype is DType.BOOL:
        bits &= 1
    array: Array = bits.view(numpy_dtype(dtype)).reshape(shape)
    return _without_infinities(array) if finite else array


def _noise(dtype: DType, shape: Shape, seed: int, finite: bool) -> Array:
    """Random bits, for more elements than can be chosen singly. The last are the extremes."""
    data, extremes = Random(seed).randbytes(prod(shape) * dtype.itemsize), _extremes(dtype)
    bits = np.frombuffer(bytearray(data), extremes.dtype)
    if len(bits) > 2 * len(extremes):
        bits[-len(extremes) :] = extremes
    return _array_of(bits, dtype, shape, finite)


def noise_tensor(name: str, dtype: DType, shape: Shape, seed: int, finite: bool) -> TensorSnapshot:
    return _snapshot(name, dtype, _noise(dtype, shape, seed, finite))


def _snapshot(name: str, dtype: DType, array: Array) -> TensorSnapshot:
    return TensorSnapshot(name, dtype, array.shape, InMemory(array.tobytes()))


def _draw_array(dice: Dice, dtype: DType, shape: Shape, finite: bool) -> Array:
    count, extremes = prod(shape), _extremes(dtype)
    if not 0 < count <= _MOST_ELEMENTS:
        # An empty tensor takes a block too, or else every failure would shrink to one.
        return _noise(dtype, shape, int.from_bytes(dice.block(4)), finite)
    if dice.chance():
        bits = np.frombuffer(bytearray(dice.block(count * dtype.itemsize)), extremes.dtype)
    else:
        bits = extremes.take(np.frombuffer(dice.block(count), "u1"), mode="wrap")
    return _array_of(bits, dtype, shape, finite)


def draw_plain(dice: Dice, dtype: DType, shape: Shape, finite: bool) -> TensorSnapshot:
    return _snapshot("tensor", dtype, _draw_array(dice, dtype, shape, finite))


def arrays(
    dtypes: Choice = None, shape: Shapes = None, *, finite: bool = False
) -> st.SearchStrategy[Array]:
    """NumPy arrays, some empty, of any bits: signalling NaNs and subnormals included."""
    types, shape = list(map(DType, chosen(dtypes, _PLAIN, "dtype"))), checked_shape(shape)
    return strategy_of(
        "arrays", lambda dice: _draw_array(dice, dice.pick(types), draw_shape(dice, shape), finite)
    )


@cache
def dtypes_of(release: Release) -> tuple[DType, ...]:
    tags = {name.lower() for name in release.dtype_names} or {"f32", "f16", "f64", "i32", "bool"}
    plain = tuple(each for each in _PLAIN if each in tags)
    return (*plain, DType.QFLOAT) if release.minor >= FIRST_WITH_AXES else plain


def draw_quantized(dice: Dice, shape: Shape, release: Release, finite: bool) -> TensorSnapshot:
    """Only schemes that every backend lays out alike: packing and blocks fill whole rows."""
    value = dice.pick(("Q8S", "Q8F", "Q4S", "Q2F"))
    row, bits = shape[-1] if shape else 1, VALUE_BITS[value]
    packed = row * bits % 32 == 0 and dice.chance()
    block = (row,) if 1 < row < 256 and 0 not in shape and dice.chance() else None
    store = "PackedU32" if packed else "Native"
    scheme = Scheme((release.minor, release.minor), value, store, block=block)
    values = _draw_array(dice, DType.I8, (prod(shape) * bits // 8,) if packed else shape, False)
    scales = _draw_array(dice, DType.F32, (prod(shape) // row if block else 1,), finite=True)
    if finite:  # so that a value times its scale is finite too
        scales = scales.clip(-1e36, 1e36)
    data = InMemory((values if packed else values >> 8 - bits).tobytes() + scales.tobytes())
    return TensorSnapshot("tensor", DType.QFLOAT, shape, data, tag=spell(scheme, release.minor))


def draw_tensor(
    dice: Dice, dtypes: Sequence[DType], shape: Shape, release: Release, finite: bool
) -> TensorSnapshot:
    dtype, stored_id = dice.pick(dtypes), dice.number(64) if dice.chance() else None
    if dtype is DType.QFLOAT:
        return draw_quantized(dice, shape, release, finite).replace(stored_id=stored_id)
    return draw_plain(dice, dtype, shape, finite).replace(stored_id=stored_id)


def _tensor_drawer(
    dtypes: Choice, shape: Shapes, release: Release, finite: bool
) -> Callable[[Dice], TensorSnapshot]:
    types = list(map(DType, chosen(dtypes, dtypes_of(release), "dtype")))
    shape = checked_shape(shape)
    return lambda dice: draw_tensor(dice, types, draw_shape(dice, shape), release, finite)


def tensors(
    dtypes: Choice = None,
    shape: Shapes = None,
    *,
    burn: str = str(DEFAULT_FOR_FLAT),
    finite: bool = False,
) -> st.SearchStrategy[TensorSnapshot]:
    """Snapshots of each dtype that the release `burn` has (quantized from 0.20), some with ids."""
    return strategy_of("tensors", _tensor_drawer(dtypes, shape, written_release(burn), finite))


def checkpoints(
    dtypes: Choice = None,
    shape: Shapes = None,
    *,
    burn: str = str(DEFAULT_FOR_FLAT),
    names: st.SearchStrategy[str] | None = None,
) -> st.SearchStrategy[Checkpoint]:
    """Flat checkpoints: tensors under any names, metadata, and scalars where `burn` has them."""
    release = written_release(burn)
    each = _tensor_drawer(dtypes, shape, release, finite=False)
    return strategy_of(
        "checkpoints", partial(draw_checkpoint, each=each, release=release, names=names)
    )


def _draw_name(dice: Dice, names: st.SearchStrategy[str] | None) -> str:
    if names is not None:
        return str(dice.draw(names))
    count = dice.pick((1, 1, 2, 3))
    return ".".join(
        dice.text() if dice.chance(0.3) else dice.pick(_NAME_PARTS) for _ in range(count)
    )


def draw_float(dice: Dice, finite: bool) -> float:
    value: float = dice.pick(_FLOATS)
    if dice.chance():
        [value] = struct.unpack("<d", dice.number(64).to_bytes(8, "little"))
    return 0.0 if finite and not isfinite(value) else value


def _draw_scalar(dice: Dice, finite: bool) -> Scalar:
    match dice.pick(("unsigned", "negative", "float", "bool")):
        case "unsigned":
            return dice.number(64)
        case "negative":
            return ~(dice.number(64) % 2**63)
        case "float":
            return draw_float(dice, finite)
    return dice.chance()


def draw_checkpoint(
    dice: Dice,
    each: Callable[[Dice], TensorSnapshot],
    release: Release,
    names: st.SearchStrategy[str] | None = None,
    counts: tuple[int, int] = (0, 5),
    finite: bool = False,
) -> Checkpoint:
    named = {_draw_name(dice, names): each(dice) for _ in dice.parts(*counts, more=0.7)}
    dice.start_part()
    metadata = {dice.text(): dice.text() for _ in dice.parts(0, 2)}
    scalars = {
        _draw_name(dice, names): _draw_scalar(dice, finite)
        for _ in dice.parts(0, 2 if release.has_scalars else 0)
    }
    return Checkpoint(
        {name: tensor.replace(name=name) for name, tensor in named.items()},
        flat_metadata=metadata,
        scalars={name: value for name, value in scalars.items() if name not in named},
    )
