"""The functions of the library: thin fronts on the pipeline."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from io import IOBase
from os import fsdecode
from typing import TYPE_CHECKING, Any, Literal, Unpack, overload

from .checkpoint import Checkpoint, Scalar
from .checkpoint.facts import Orientation
from .core.dtypes import FLOATS, FloatType, float_type
from .core.errors import OptionError, blame
from .core.notices import Notices, warn
from .core.payloads import Span
from .keywords import (
    ConvertKeywords,
    DiffKeywords,
    FormatName,
    LoadKeywords,
    NameKeywords,
    ReadKeywords,
    listing_keywords,
    parse_metadata,
    parse_options,
)
from .locations import Input, Output, PathLike, is_path
from .pipeline.doors import Report, read, write
from .pipeline.index import collector_paused
from .pipeline.options import Options, Policy, parse_flag
from .transforms.casts import Caster, OnOverflow, parse_on_overflow

if TYPE_CHECKING:
    from .burn_api.weights.results import ApplyResult
    from .core.arrays import Array
    from .reports.description import Description
    from .reports.diff import Comparison
    from .reports.verify import Verdict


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


@overload
def load(
    source: Input, *, framework: Literal["numpy"] = "numpy", **options: Unpack[LoadKeywords]
) -> dict[str, "Array"]: ...
@overload
def load(
    source: Input, *, framework: Literal["torch"], **options: Unpack[LoadKeywords]
) -> dict[str, Any]: ...
@listing_keywords(LoadKeywords)
def load(
    source: Input,
    *,
    framework: Literal["numpy", "torch"] = "numpy",
    **options: Unpack[LoadKeywords],
) -> dict[str, Any]:
    """Reads every tensor into a writable NumPy array or torch tensor of its own, in file order.

    `source` is a path, bytes or a binary file object. The options are the command line's for
    reading, selecting, renaming and casting. `framework` changes no name and no layout.
    """
    from .core.frameworks import as_torch, require_torch
    from .pipeline.memory import load_arrays

    if framework == "torch":
        require_torch()
    elif framework not in ("numpy", None):
        raise OptionError(f"{framework!r} is no value of framework", hint='Use "numpy" or "torch"')
    parsed = _warning(parse_options(options, LoadKeywords))
    if options.keys() <= {*ReadKeywords.__annotations__, "rename"}:
        # Every tensor is wanted as it is stored, so it can be kept as soon as it is seen.
        parsed = replace(parsed, policy=Policy(visitor=Span.read))
    with collector_paused:
        with read(parsed.locate(source), parsed) as checkpoint:
            arrays = load_arrays(checkpoint, parsed.threads, parsed.progress)
        del checkpoint  # before the collector can walk it
    return (
        {name: as_torch(each) for name, each in arrays.items()} if framework == "torch" else arrays
    )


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
    format where `destination` does not. The other options are those of `convert`, but that empty
    text in `metadata` is stored: None removes a key.
    """
    from .pipeline.memory import from_arrays

    metadata = parse_metadata(options.pop("metadata", None) or {}, verbatim=True)
    parsed = _warning(parse_options(options, like=like, to=to, scalars=scalars))
    parsed = replace(parsed, metadata=metadata)
    given = {key: text for key, text in metadata.items() if text is not None}
    place, model = parsed.locate(destination), None
    with blame(place.name):
        if not isinstance(arrays, Mapping):
            from .burn_api.models import model_to_save

            model = model_to_save(arrays, parsed)
        checkpoint, parsed = model or (from_arrays(arrays, given), parsed)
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
    from .burn_api.weights.apply import Transfer, apply_to
    from .burn_api.weights.torch_modules import TorchWeights
    from .pytorch.evidence import Evidence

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
        partly = parse_flag("allow_partial", allow_partial)
        return apply_to(
            checkpoint, weights, Transfer(allow_partial=partly, progress=given.progress)
        )


@listing_keywords(ReadKeywords)
def inspect(source: Input, stats: bool = False, **options: Unpack[ReadKeywords]) -> "Description":
    """Lists a checkpoint's format, metadata, scalars and tensors, as `inspect --json` does.

    Only with `stats` does it read the data, for each tensor's range, NaNs and infinities.
    """
    from .reports.description import describe_file

    parsed = _warning(parse_options(options, ReadKeywords))
    return describe_file(parsed.locate(source), parsed, parse_flag("stats", stats))


@listing_keywords(DiffKeywords)
def diff(
    a: Input,
    b: Input,
    atol: float | None = None,
    rtol: float | None = None,
    **options: Unpack[DiffKeywords],
) -> "Comparison":
    """Compares two checkpoints of any formats by name. The result's `same` is the verdict.

    Two values agree if |a - b| <= atol + rtol * max(|a|, |b|). Options that rename or change layout
    act on `a`, so those that converted `a` to `b` will check that conversion.
    """
    from .reports.diff import Tolerance, compare_files

    parsed = parse_options(options, DiffKeywords)
    return compare_files(parsed.locate(a), parsed.locate(b), parsed, Tolerance(atol, rtol))


@listing_keywords(ReadKeywords)
def verify(
    paths: PathLike | Iterable[PathLike], **options: Unpack[ReadKeywords]
) -> list["Verdict"]:
    """Reads every checkpoint among files, globs and folders, for damage, NaN and infinity.

    A bad file raises nothing: its `status` is "failed" or "non-finite".
    """
    from .batch.verdicts import verify_many

    is_many = isinstance(paths, Iterable) and not isinstance(paths, str | bytes | IOBase)
    given: list[Any] = [*paths] if is_many else [paths]  # type: ignore[misc]
    if not all(map(is_path, given)):
        raise OptionError("`verify` takes only paths", hint="Use inspect(source, stats=True)")
    return verify_many(list(map(fsdecode, given)), parse_options(options, ReadKeywords))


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
