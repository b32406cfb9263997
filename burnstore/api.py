"""The functions of the library: thin fronts on the pipeline."""

from collections.abc import Iterable, Mapping
from io import IOBase
from os import fsdecode
from typing import TYPE_CHECKING, Any, Literal, Unpack, overload

from .checkpoint import Checkpoint, Scalar
from .checkpoint.facts import Orientation
from .core.dtypes import FLOATS, FloatType, float_type
from .core.errors import OptionError, blame
from .core.notices import Notices, warn
from .core.payloads import Span
from .locations import Input, Output, PathLike, is_path, locate
from .pipeline.arguments import check_keywords, listing_keywords, parse_options
from .pipeline.doors import Report, read, write
from .pipeline.gather import gather
from .pipeline.index import collector_paused
from .pipeline.job import Job, Policy
from .pipeline.keywords import (
    ConvertKeywords,
    DiffKeywords,
    LoadKeywords,
    NameKeywords,
    ReadKeywords,
)
from .pipeline.names import evidence_in
from .pipeline.parsers import FormatName, parse_flag, parse_metadata
from .transforms.casts import Caster, OnOverflow, parse_on_overflow

if TYPE_CHECKING:
    from .burn_api.weights.results import ApplyResult
    from .core.arrays import Array
    from .reports.description import Description
    from .reports.diff import Comparison
    from .reports.verify import Verdict


def _job(given: Mapping[str, Any], keywords: type, **policy: Any) -> Job:
    """Checks a function's `**options`, and gathers the inputs that they name."""
    check_keywords(given, keywords)
    return gather(parse_options(given), Policy(**policy))


@listing_keywords(LoadKeywords)
def open(source: Input, **options: Unpack[LoadKeywords]) -> Checkpoint:
    """Indexes a checkpoint of any format, and reads no tensor until it is asked for.

    `source` is a path, bytes or a binary file object. Takes the options that `load` does.
    """
    job = _job(options, LoadKeywords, listener=warn, may_change_layout=True)
    with read(job.locate(source), job, keep_open=True) as checkpoint:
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
    job = _job(options, LoadKeywords, listener=warn)
    if options.keys() <= {*ReadKeywords.__annotations__, "rename"}:
        # Every tensor is wanted as it is stored, so it can be kept as soon as it is seen.
        job = job.with_policy(visitor=Span.read)
    with collector_paused:
        with read(job.locate(source), job) as checkpoint:
            arrays = load_arrays(checkpoint, job.threads, job.progress)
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

    check_keywords(options, ConvertKeywords)
    metadata = parse_metadata(options.pop("metadata", None) or {}, verbatim=True)
    given: dict[str, Any] = {**options, "like": like, "to": to, "scalars": scalars}
    place, model = locate(destination, options.get("storage_options")), None
    with blame(place.name):
        if not isinstance(arrays, Mapping):
            from .burn_api.models import model_to_save

            model = model_to_save(arrays, given)
        stored = {key: text for key, text in metadata.items() if text is not None}
        checkpoint, given = model or (from_arrays(arrays, stored), given)
    write(checkpoint, place, gather(parse_options(given, metadata=metadata), Policy(listener=warn)))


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
    check_keywords(options, ConvertKeywords)
    job = gather(parse_options({**options, "to": to}))
    return write(job.locate(source), job.locate(destination), job)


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

    check_keywords(options, NameKeywords)
    given, declared = parse_options(options), None
    if given.from_pytorch or given.to_pytorch:
        declared = Orientation.PYTORCH if given.from_pytorch else Orientation.BURN
    weights = TorchWeights(module, declared, evidence_in(given))
    # These speak of the module, so the file is read without them.
    about_module = ("kind", "from_pytorch", "to_pytorch", "schema")
    reading = {name: value for name, value in options.items() if name not in about_module}
    job = gather(
        parse_options(reading, schema=given.schema or (weights.schema(),)),
        Policy(dequantizes=True, schema_must_fit=bool(given.schema)),
    )
    transfer = Transfer(
        allow_partial=parse_flag("allow_partial", allow_partial), progress=job.progress
    )
    with read(job.locate(source), job) as checkpoint:
        return apply_to(checkpoint, weights, transfer)


@listing_keywords(ReadKeywords)
def inspect(source: Input, stats: bool = False, **options: Unpack[ReadKeywords]) -> "Description":
    """Lists a checkpoint's format, metadata, scalars and tensors, as `inspect --json` does.

    Only with `stats` does it read the data, for each tensor's range, NaNs and infinities.
    """
    from .reports.description import describe_file

    job = _job(options, ReadKeywords, listener=warn)
    return describe_file(job.locate(source), job, parse_flag("stats", stats))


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

    job = _job(options, DiffKeywords)
    return compare_files(job.locate(a), job.locate(b), job, Tolerance(atol, rtol))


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
    return verify_many(list(map(fsdecode, given)), _job(options, ReadKeywords))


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
