"""The functions of the library: thin fronts on the pipeline."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Unpack

from .checkpoint import Checkpoint, Scalar
from .checkpoint.facts import Orientation
from .core.dtypes import FLOATS, FloatType, float_type
from .core.errors import OptionError, blame
from .core.notices import Notices, warn
from .keywords import (
    ConvertKeywords,
    FormatName,
    LoadKeywords,
    NameKeywords,
    listing_keywords,
    parse_options,
)
from .pipeline.doors import Report, read, write
from .pipeline.index import collector_paused
from .pipeline.options import Options, Policy, parse_flag
from .streams.locations import Input, Output
from .transforms.casts import Caster, OnOverflow, parse_on_overflow

if TYPE_CHECKING:
    from .core.arrays import Array
    from .weights.results import ApplyResult


def _warning(options: Options) -> Options:
    return replace(options, listener=warn)


@listing_keywords(LoadKeywords)
def open(source: Input, **options: Unpack[LoadKeywords]) -> Checkpoint:
    """Indexes a checkpoint of any format, and reads no tensor until it is asked for.

    `source` is a path, bytes or a binary file object. Takes the options that `load` does.
    """
    parsed = _warning(parse_options(options, LoadKeywords))
    with read(parsed.locate(source), parsed, keep_open=True) as checkpoint:
        return checkpoint.label_snapshots()


@listing_keywords(LoadKeywords)
def load(source: Input, **options: Unpack[LoadKeywords]) -> dict[str, "Array"]:
    """Reads every tensor into a writable NumPy array of its own, in the file's order.

    `source` is a path, bytes or a binary file object. The options are the command line's for
    reading, selecting, renaming and casting.
    """
    from .pipeline.memory import load_arrays

    parsed = _warning(parse_options(options, LoadKeywords))
    with collector_paused:
        with read(parsed.locate(source), parsed) as checkpoint:
            arrays = load_arrays(checkpoint, parsed.threads)
        del checkpoint  # before the collector can walk it
    return arrays


@listing_keywords(ConvertKeywords)
def save(
    arrays: Mapping[str, Any] | Any,
    destination: Output,
    *,
    like: Input | Checkpoint | None = None,
    to: FormatName | None = None,
    scalars: Mapping[str, Scalar] | None = None,
    **options: Unpack[ConvertKeywords],
) -> None:
    """Writes a mapping of names to arrays or snapshots, a `Module` or a torch module.

    `like` is a checkpoint of the same model, whose ids, tree and metadata are kept. `to` names the
    format where `destination` does not. The other options are those of `convert`.
    """
    from .pipeline.memory import from_arrays

    parsed = _warning(parse_options(options, like=like, to=to, scalars=scalars))
    place, model = parsed.locate(destination), None
    with blame(place.name):
        if not isinstance(arrays, Mapping):
            from .models import model_to_save

            model = model_to_save(arrays, parsed)
        checkpoint, parsed = model or (from_arrays(arrays, parsed.metadata), parsed)
    write(checkpoint, place, parsed)


@listing_keywords(ConvertKeywords)
def convert(
    source: Input,
    destination: Output,
    *,
    to: FormatName | None = None,
    **options: Unpack[ConvertKeywords],
) -> Report:
    """Converts one checkpoint, streaming. Each option of the command line is a keyword here.

    The source's format comes from its content, and the destination's from its name or `to`.
    """
    parsed = parse_options(options, to=to)
    return write(parsed.locate(source), parsed.locate(destination), parsed)


@listing_keywords(NameKeywords)
def load_into(
    module: Any, source: Input, *, allow_partial: bool = False, **options: Unpack[NameKeywords]
) -> "ApplyResult":
    """Loads a checkpoint of any format into a torch module, which a failure leaves as it was.

    `include`, `exclude` and `rename` act on the file's names, and `kind` on the module's. For a
    file that does not show its layout, `to_pytorch=True` says that it is Burn's, and
    `from_pytorch=True` that it is PyTorch's.
    """
    from .pytorch.evidence import Evidence
    from .weights.apply import Transfer, apply_to
    from .weights.torch_modules import TorchWeights

    given = parse_options(options, NameKeywords)
    declared = (
        Orientation.PYTORCH
        if given.from_pytorch
        else Orientation.BURN
        if given.to_pytorch
        else None
    )
    evidence = Evidence(
        given.kind, norm_first=given.norm_first, limits=given.limits, strict=given.strict
    )
    weights = TorchWeights(module, declared, evidence)
    reading = replace(given.without("kind", "from_pytorch", "to_pytorch"), dequantize=True)
    if given.schema is None:
        reading = replace(reading, schema=(weights.schema(),), policy=Policy(schema_must_fit=False))
    with read(given.locate(source), reading) as checkpoint:
        return apply_to(
            checkpoint, weights, Transfer(allow_partial=parse_flag("allow_partial", allow_partial))
        )


def cast(
    array: Any, dtype: FloatType, out: "Array | None" = None, *, on_overflow: OnOverflow = "error"
) -> "Array":
    """Casts between f16, bf16, f32 and f64, giving the bits that Burn gives.

    `out` must have the same shape and the new type. After an overflow error it holds infinities.
    """
    import numpy as np

    from .core import arrays

    new, notices = float_type(dtype), Notices()
    ways_out = 'Choose a wider type, or pass on_overflow="clamp" or "inf"'
    caster = Caster(notices, parse_on_overflow(on_overflow or "error"), ways_out)
    old, shape, data = arrays.describe(array, None)
    if old not in FLOATS:
        raise OptionError(f"an array of {old} holds no floats", hint="Use NumPy's astype")
    if out is not None and not (
        isinstance(out, np.ndarray)
        and out.flags.writeable
        and (out.shape, out.dtype) == (shape, arrays.numpy_dtype(new))
    ):
        raise OptionError(
            "`out` does not suit the result", hint=f"Give a writable {new} array of shape {shape}"
        )
    result = caster.payload(data, old, new, None)
    if out is None:
        out = arrays.array_over(result.read(), new, shape)
    elif out.flags.c_contiguous and not np.may_share_memory(out, arrays.as_array(array)):
        result.read_into(arrays.bytes_of(out))
    else:
        out[...] = arrays.array_over(result.read(), new, shape)
    notices.deliver(warn)
    return out
