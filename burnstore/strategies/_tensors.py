"""Arrays, tensors and flat checkpoints."""

from collections.abc import Iterable
from math import prod

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_strategies

from ..checkpoint import Checkpoint
from ..checkpoint.facts import OWN_PREFIX
from ..checkpoint.snapshot import TensorSnapshot
from ..core.arrays import Array, numpy_dtype
from ..core.dtypes import DType
from ..core.errors import OptionError
from ..core.payloads import InMemory
from ..quantization.schemes import FIRST_WITH_AXES, VALUE_BITS, Scheme, spell
from ..releases import DEFAULT_FOR_FLAT, OLDEST_WRITTEN, Release, parse_release

Shape = tuple[int, ...]
Shapes = Shape | st.SearchStrategy[Shape] | None
Choice = str | DType | Iterable[str | DType] | None

# The first is what a failing example shrinks to.
_PLAIN = (DType.F32, *(each for each in DType if each not in (DType.F32, DType.QFLOAT)))
_SIDES = st.sampled_from((1, 2, 3, 4, 5, 0, 7, 8, 17, 33))
_MOST_ELEMENTS = 140
SEEDS = st.integers(0, 2**32 - 1)

# Names that the formats themselves use are where a reader goes wrong.
FIELD_NAMES = (
    *("a", "b", "c", "weight", "bias", "gamma"),
    *("id", "param", "value", "shape", "bytes", "dtype", "item", "metadata", "größe"),
)
TEXT = st.text(st.characters(codec="utf-8"), max_size=40)
# Hypothesis draws strings from our source too, and these mean something to a reader.
_RESERVED = (OWN_PREFIX, "format", "producer", "version", "__metadata__")
_KEYS = TEXT.map(lambda key: f"_{key}" if key.startswith(_RESERVED) else key)
PARAM_IDS = st.integers(0, 2**64 - 1)
_PARTS = st.sampled_from((*FIELD_NAMES, "0", "1", "2")) | _KEYS
_NAMES = st.lists(_PARTS, min_size=1, max_size=3).map(".".join)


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


def _small(sides: list[int]) -> Shape:
    while prod(sides) > _MOST_ELEMENTS:
        sides[sides.index(max(sides))] = 2 if max(sides) > 2 else 1
    return tuple(sides)


def shapes(least_rank: int = 1, most_rank: int = 4) -> st.SearchStrategy[Shape]:
    return st.lists(_SIDES, min_size=least_rank, max_size=most_rank).map(_small)


def checked_shape(shape: Shapes) -> Shapes:
    if shape is None or isinstance(shape, st.SearchStrategy):
        return shape
    if not isinstance(shape, tuple | list) or not all(type(n) is int and n >= 0 for n in shape):
        hint = "Give a tuple of whole numbers, or a strategy of such tuples"
        raise OptionError(f"cannot generate the shape {shape!r}", hint=hint)
    return tuple(shape)


def draw_shape(draw: st.DrawFn, shape: Shapes) -> Shape:
    return shape if isinstance(shape, tuple) else tuple(draw(shapes() if shape is None else shape))


def _without_infinities(array: Array) -> Array:
    with np.errstate(invalid="ignore"):
        array[~np.isfinite(array)] = 0
    return array


def _noise(dtype: DType, shape: Shape, seed: int, finite: bool) -> Array:
    """Random bits, for more elements than Hypothesis can choose. The last are a type's extremes."""
    data = bytearray(np.random.default_rng(seed).bytes(prod(shape) * dtype.itemsize))
    bits, element = np.frombuffer(data, f"u{dtype.itemsize}"), numpy_dtype(dtype)
    sign = 1 << 8 * dtype.itemsize - 1
    extremes = [1, sign - 1, sign, 2 * sign - 1]
    if dtype.element == "float":
        infinity = int(np.array(np.inf, element).view(bits.dtype))
        extremes += (infinity, infinity + 1)  # the second is a signalling NaN
    if len(bits) > 2 * len(extremes):
        bits[-len(extremes) :] = np.array(extremes, bits.dtype)
    if dtype is DType.BOOL:
        bits &= 1
    array: Array = bits.view(element).reshape(shape)
    return _without_infinities(array) if finite else array


def noise_tensor(name: str, dtype: DType, shape: Shape, seed: int, finite: bool) -> TensorSnapshot:
    return TensorSnapshot.from_array(name, _noise(dtype, shape, seed, finite))


def draw_array(draw: st.DrawFn, dtype: DType, shape: Shape, finite: bool) -> Array:
    element, count = numpy_dtype(dtype), prod(shape)
    if not 0 < count <= _MOST_ELEMENTS:
        return _noise(dtype, shape, draw(SEEDS) if count else 0, finite)
    if dtype is DType.BOOL or draw(st.booleans()):
        # Values chosen as numbers favour the edges of a type, which random bits seldom hit.
        drawn_as = np.dtype("u2") if dtype is DType.BF16 else element
        array: Array = draw(numpy_strategies.arrays(drawn_as, shape)).view(element)
    else:
        size = count * dtype.itemsize
        array = np.ndarray(shape, element, bytearray(draw(st.binary(min_size=size, max_size=size))))
    return _without_infinities(array) if finite else array


@st.composite
def arrays(
    draw: st.DrawFn, dtypes: Choice = None, shape: Shapes = None, *, finite: bool = False
) -> Array:
    """NumPy arrays, some empty, of any bits: signalling NaNs and subnormals included."""
    dtype = DType(draw(st.sampled_from(chosen(dtypes, _PLAIN, "dtype"))))
    return draw_array(draw, dtype, draw_shape(draw, shape), finite)


def dtypes_of(release: Release) -> list[str]:
    tags = {name.lower() for name in release.dtype_names} or {"f32", "f16", "f64", "i32", "bool"}
    plain = [str(each) for each in _PLAIN if each in tags]
    return plain + [str(DType.QFLOAT)] * (release.minor >= FIRST_WITH_AXES)


def _quantized(draw: st.DrawFn, shape: Shape, release: Release, finite: bool) -> TensorSnapshot:
    """Only schemes that every backend lays out alike: packing and blocks fill whole rows."""
    value = draw(st.sampled_from(("Q8S", "Q8F", "Q4S", "Q2F")))
    row, bits = shape[-1] if shape else 1, VALUE_BITS[value]
    packed = row * bits % 32 == 0 and draw(st.booleans())
    block = (row,) if 1 < row < 256 and 0 not in shape and draw(st.booleans()) else None
    store = "PackedU32" if packed else "Native"
    scheme = Scheme((release.minor, release.minor), value, store, block=block)
    values = draw(arrays("i8", (prod(shape) * bits // 8,) if packed else shape))
    scales = draw(arrays("f32", (prod(shape) // row if block else 1,), finite=True))
    if finite:  # so that a value times its scale is finite too
        scales = scales.clip(-1e36, 1e36)
    data = InMemory((values if packed else values >> 8 - bits).tobytes() + scales.tobytes())
    return TensorSnapshot("tensor", DType.QFLOAT, shape, data, tag=spell(scheme, release.minor))


@st.composite
def tensors(
    draw: st.DrawFn,
    dtypes: Choice = None,
    shape: Shapes = None,
    *,
    burn: str = str(DEFAULT_FOR_FLAT),
    finite: bool = False,
) -> TensorSnapshot:
    """Snapshots of each dtype that the release `burn` has (quantized from 0.20), some with ids."""
    release = written_release(burn)
    dtype = draw(st.sampled_from(chosen(dtypes, dtypes_of(release), "dtype")))
    if dtype == DType.QFLOAT:
        tensor = _quantized(draw, draw_shape(draw, shape), release, finite)
    else:
        tensor = TensorSnapshot.from_array("tensor", draw(arrays(dtype, shape, finite=finite)))
    return tensor.replace(stored_id=draw(st.none() | PARAM_IDS))


@st.composite
def checkpoints(
    draw: st.DrawFn,
    dtypes: Choice = None,
    shape: Shapes = None,
    *,
    burn: str = str(DEFAULT_FOR_FLAT),
    names: st.SearchStrategy[str] = _NAMES,
) -> Checkpoint:
    """Flat checkpoints: tensors under any names, metadata, and scalars where `burn` has them."""
    return draw_checkpoint(draw, tensors(dtypes, shape, burn=burn), written_release(burn), names)


def draw_checkpoint(
    draw: st.DrawFn,
    each: st.SearchStrategy[TensorSnapshot],
    release: Release,
    names: st.SearchStrategy[str] = _NAMES,
    counts: tuple[int, int] = (0, 5),
    finite: bool = False,
) -> Checkpoint:
    named = draw(st.dictionaries(names, each, min_size=counts[0], max_size=counts[1]))
    metadata = draw(st.dictionaries(_KEYS, TEXT, max_size=2))
    floats = st.floats(allow_nan=not finite, allow_infinity=not finite)
    values = st.integers(-(2**63), 2**64 - 1) | floats | st.booleans()
    scalars = draw(st.dictionaries(names, values, max_size=2 if release.has_scalars else 0))
    return Checkpoint(
        {name: tensor.replace(name=name) for name, tensor in named.items()},
        flat_metadata=metadata,
        scalars={name: value for name, value in scalars.items() if name not in named},
    )
