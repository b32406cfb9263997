"""The functions of the library: thin fronts on the pipeline."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from io import IOBase
from os import fsdecode
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, Unpack, overload

from .checkpoint import Checkpoint, Scalar
from .core.collector import collector_paused
from .core.dtypes import FLOATS, FloatType, float_type
from .core.errors import BurnstoreError, OptionError, blame
from .core.notices import Notices, warn
from .core.payloads import Span
from .formats.registry import target_for
from .locations import Input, Output, PathLike, is_path, locate
from .locations.base import Location
from .pipeline.arguments import check_keywords, listing_keywords, parse_options
from .pipeline.doors import read, write
from .pipeline.job import Job, Policy
from .pipeline.keywords import (
    ConvertKeywords,
    DiffKeywords,
    LoadKeywords,
    NameKeywords,
    ReadKeywords,
)
from .pipeline.options import Options
from .pipeline.outcome import Report
from .pipeline.parsers import FormatName, parse_flag, parse_metadata
from .pipeline.shared_inputs import gather
from .transforms.casts import Caster, OnOverflow, parse_on_overflow

if TYPE_CHECKING:
    from .burn_api.weights.results import ApplyResult
    from .core.arrays import Array
    from .reports.comparison import Comparison
    from .reports.description import Description
    from .reports.verdict import Verdict

Weights: TypeAlias = Input | Mapping[str, Any]
"""A file of any kind, a `Checkpoint`, or a mapping of names to arrays or snapshots."""


def _job(given: Mapping[str, Any], keywords: type, **policy: Any) -> Job:
    """Checks a function's `**options`, and gathers the inputs that they name."""
    check_keywords(given, keywords)
    return gather(_parse(given), Policy(**policy))


def _parse(given: Mapping[str, Any], **parsed: Any) -> Options:
    """Parses keywords, among which a mapping of arrays may stand for a checkpoint."""
    models = (name for name in ("like", "schema") if isinstance(given.get(name), Mapping))
    checkpoints = {name: _in_memory(given[name], Options()) for name in models}
    return parse_options({**given, **checkpoints}, **parsed)


def _in_memory(arrays: Mapping[str, Any], options: Options) -> Checkpoint:
    from .pipeline.loaded import checkpoint_of

    return checkpoint_of(arrays, options)


def _source(given: Weights, job: Job) -> Location | Checkpoint:
    """Returns a location, or a checkpoint whose snapshots are not the caller's own."""
    if not isinstance(given, Mapping):
        return job.locate(given)
    checkpoint = _in_memory(given, job.options)
    if not isinstance(given, Checkpoint):
        return checkpoint
    return replace(checkpoint, tensors={name: each.replace() for name, each in given.items()})


@listing_keywords(LoadKeywords)
def open(source: Weights, **options: Unpack[LoadKeywords]) -> Checkpoint:
    """Indexes a checkpoint of any format, and reads no tensor until it is asked for.

    `source` is a path, bytes, a binary file object, a `Checkpoint` or a mapping of arrays. Takes
    the options that `load` does.
    """
    job = _job(options, LoadKeywords, listener=warn, may_change_layout=True)
    with read(_source(source, job), job, keep_open=True) as checkpoint:
        if isinstance(source, Checkpoint):  # whose files stay the caller's to close
            checkpoint = replace(checkpoint, origin=replace(checkpoint.origin, sources=()))
        return checkpoint.hand_over()


@overload
def load(
    source: Weights, *, framework: Literal["numpy"] = "numpy", **options: Unpack[LoadKeywords]
) -> dict[str, "Array"]: ...
@overload
def load(
    source: Weights, *, framework: Literal["torch"], **options: Unpack[LoadKeywords]
) -> dict[str, Any]: ...
@listing_keywords(LoadKeywords)
def load(
    source: Weights,
    *,
    framework: Literal["numpy", "torch"] = "numpy",
    **options: Unpack[LoadKeywords],
) -> dict[str, Any]:
    """Reads every tensor into a writable NumPy array or torch tensor of its own, in file order.

    `source` is whatever `open` takes. The options are the command line's for reading, selecting,
    renaming and casting. `framework` changes no name and no layout. The dict remembers the ids,
    layout and metadata, so that `save` keeps them.
    """
    from .core.frameworks import as_torch, require_torch
    from .pipeline.loaded import remembering
    from .pipeline.memory import load_arrays

    if framework == "torch":
        require_torch()
    elif framework not in ("numpy", None):
        raise OptionError(
            f"{framework!r} is not a valid value of framework", hint='Use "numpy" or "torch"'
        )
    job = _job(options, LoadKeywords, listener=warn)
    if options.keys() <= {*ReadKeywords.__annotations__, "rename"}:
        # Every tensor is wanted as it is stored, so it can be kept as soon as it is seen.
        job = job.with_policy(visitor=Span.read)
    with collector_paused:
        with read(_source(source, job), job) as checkpoint:
            arrays = load_arrays(checkpoint, job.threads, job.progress)
        arrays = remembering(arrays, checkpoint)
        if framework == "torch":
            arrays.update({name: as_torch(each) for name, each in arrays.items()})
        del checkpoint  # before the collector can walk it
    return arrays


def _to_write(arrays: Mapping[str, Any], place: Location, job: Job) -> Checkpoint:
    from .pipeline.loaded import checkpoint_of, with_facts_of_replaced

    with blame(place.name):
        checkpoint = checkpoint_of(arrays, job.options, job.options.to or target_for(place))
        return with_facts_of_replaced(checkpoint, place, job.options)


@listing_keywords(ConvertKeywords)
def save(
    arrays: Mapping[str, Any] | Any,
    destination: Output,
    *,
    like: Weights | None = None,
    to: FormatName | None = None,
    scalars: Mapping[str, Scalar] | None = None,
    **options: Unpack[ConvertKeywords],
) -> None:
    """Writes a mapping of names to arrays or snapshots, a `Module` or a torch module.

    `like` is a checkpoint of the same model, whose ids, tree and metadata are kept. The dict of
    `load` needs none, and other arrays take the ids of the file that they replace. `to` names the
    format where `destination` does not. The other options are those of `convert`, but that empty
    text in `metadata` is stored: None removes a key.
    """
    check_keywords(options, ConvertKeywords)
    metadata = parse_metadata(options.pop("metadata", None) or {}, verbatim=True)
    given: dict[str, Any] = {**options, "like": like, "to": to, "scalars": scalars}
    place = locate(destination, options.get("storage_options"))
    if not isinstance(arrays, Mapping):
        from .burn_api.models import model_to_save

        with blame(place.name):
            arrays, given = model_to_save(arrays, given) or (arrays, given)
    job = gather(_parse(given, metadata=metadata), Policy(listener=warn))
    write(_to_write(arrays, place, job), place, job)


@listing_keywords(ConvertKeywords)
def convert(
    source: Weights,
    destination: Output,
    *,
    to: FormatName | None = None,
    **options: Unpack[ConvertKeywords],
) -> Report:
    """Converts one checkpoint, streaming. Each option of the command line is a keyword here.

    The source's format comes from its content, and the destination's from its name or `to`.
    """
    check_keywords(options, ConvertKeywords)
    job = gather(_parse({**options, "to": to}))
    if isinstance(source, Mapping):
        return write(_to_write(source, job.locate(destination), job), job.locate(destination), job)
    return write(job.locate(source), job.locate(destination), job)


@listing_keywords(NameKeywords)
def load_into(
    module: Any,
    source: Weights,
    *,
    allow_partial: bool = False,
    allow_unused: bool = False,
    **options: Unpack[NameKeywords],
) -> "ApplyResult":
    """Loads any checkpoint into a `Module` or a torch module, which a failure leaves as it was.

    The names must agree, unless `allow_partial` lets the file lack tensors or `allow_unused` lets
    it have more. `include`, `exclude` and `rename` act on the file's names, and `kind` on the
    module's. For a file that does not show its layout, `to_pytorch=True` says that it is Burn's,
    and `from_pytorch=True` that it is PyTorch's.
    """
    from .burn_api.models import load_model, weights_to_load
    from .burn_api.weights.apply import Transfer

    check_keywords(options, NameKeywords)
    given = _parse(options)
    weights = weights_to_load(module, given)
    # These speak of the module, so the file is read without them.
    about_module = ("kind", "from_pytorch", "to_pytorch", "schema")
    reading = {name: value for name, value in options.items() if name not in about_module}
    job = gather(
        parse_options(reading, schema=given.schema or (weights.schema(),)),
        Policy(dequantizes=True, schema_must_fit=bool(given.schema), may_change_layout=True),
    )
    transfer = Transfer(
        allow_partial=parse_flag("allow_partial", allow_partial),
        allow_unused=parse_flag("allow_unused", allow_unused),
        keeps_dtypes=True,
        progress=job.progress,
    )
    with read(_source(source, job), job) as checkpoint:
        return load_model(checkpoint, weights, transfer, given)


@listing_keywords(ReadKeywords)
def inspect(source: Weights, stats: bool = False, **options: Unpack[ReadKeywords]) -> "Description":
    """Lists a checkpoint's format, metadata, scalars and tensors, as `inspect --json` does.

    Only with `stats` does it read the data, for each tensor's range, NaNs and infinities.
    """
    from .reports.description import describe_file

    job = _job(options, ReadKeywords, listener=warn)
    return describe_file(_source(source, job), job, parse_flag("stats", stats))


@listing_keywords(DiffKeywords)
def diff(
    a: Weights,
    b: Weights,
    atol: float | None = None,
    rtol: float | None = None,
    **options: Unpack[DiffKeywords],
) -> "Comparison":
    """Compares two checkpoints of any formats by name. The result's `same` is the verdict.

    Two values agree if |a - b| <= atol + rtol * max(|a|, |b|). Options that rename or change layout
    act on `a`, so those that converted `a` to `b` will check that conversion.

    Of a trace and a port's outputs, `first` is the first layer that differs by more than rounding.
    Of two folders, `files` has each pair, and `only_in_a` and `only_in_b` have the files with none.
    """
    from .batch.places import compare_places
    from .reports.diff import Tolerance

    job = _job(options, DiffKeywords)
    return compare_places(_source(a, job), _source(b, job), job, Tolerance(atol, rtol))


@listing_keywords(ReadKeywords)
def verify(
    paths: PathLike | Iterable[PathLike] | Mapping[str, Any], **options: Unpack[ReadKeywords]
) -> list["Verdict"]:
    """Reads every checkpoint among files, globs and folders, for damage, NaN and infinity.

    A bad file raises nothing: its `status` is "failed" or "non-finite". A `Checkpoint` or a mapping
    of arrays counts as one file.
    """
    from .batch.verdicts import verify_many

    if isinstance(paths, Mapping):
        from .reports.verify import Verdict, verify_file

        job = _job(options, ReadKeywords)
        checkpoint = _in_memory(paths, job.options)
        try:
            return [verify_file(checkpoint, job)]
        except BurnstoreError as error:
            return [Verdict(checkpoint.origin.name, "failed", error=str(error))]
    is_many = isinstance(paths, Iterable) and not isinstance(paths, str | bytes | IOBase)
    given: list[Any] = [*paths] if is_many else [paths]  # type: ignore[misc]
    if not all(map(is_path, given)):
        raise OptionError("`verify` takes only paths", hint="Use inspect(source, stats=True)")
    return verify_many(list(map(fsdecode, given)), _job(options, ReadKeywords))


def trace(module: Any, inputs: Any, destination: Output, *, overwrite: bool = False) -> None:
    """Runs a torch module in eval mode, and saves its inputs, each layer's output and its own.

    `inputs` is a tensor, a tuple of arguments or a mapping of keywords. The tensors are called
    `input`, each layer's path, and `output`. `diff` compares a port's outputs with the file, and
    names the first layer that differs.
    """
    import json

    from .checkpoint.facts import TRACE_KEY
    from .pytorch.tracing import record_layers

    recorded = record_layers(module, inputs)
    metadata = {TRACE_KEY: json.dumps(list(recorded))}
    save(recorded, destination, metadata=metadata, from_pytorch=False, overwrite=overwrite)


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
