"""The functions of the library: thin fronts on the pipeline."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from .core.checkpoint import Checkpoint, Scalar
from .core.dtypes import FLOATS, float_type
from .core.errors import OptionError, blame
from .core.notices import Notices
from .pipeline.changing import change
from .pipeline.converting import Report, convert_file
from .pipeline.options import CHANGING, READING, parse_options
from .pipeline.reading import Job, collector_paused, labelled, read
from .pipeline.writing import Output, choose_format, choose_target, prepare, write
from .streams.sources import Input, name_of
from .transforms.casting import cast_payload

if TYPE_CHECKING:
    from .core.arrays import Array


def open(source: Input, **options: Any) -> Checkpoint:
    """Indexes a checkpoint of any format, and reads no tensor until it is asked for.

    `source` is a path, bytes or a binary file object. Takes the options that `load` does.
    """
    job = Job(parse_options(options, READING | CHANGING))
    checkpoint = read(source, job)
    try:
        with blame(checkpoint.path):
            checkpoint = change(checkpoint, job)
        checkpoint.notices.warn(from_now_on=True)
    except BaseException:
        checkpoint.close()
        raise
    return checkpoint


def load(source: Input, **options: Any) -> dict[str, "Array"]:
    """Reads every tensor into a writable NumPy array of its own, in the file's order.

    `source` is a path, bytes or a binary file object. The options are the command line's for
    reading, selecting, renaming and casting, such as `schema`, `include` and `dtype`.
    """
    from .pipeline.loading import load_arrays

    job = Job(parse_options(options, READING | CHANGING))
    with collector_paused():
        with read(source, job) as checkpoint, blame(checkpoint.path):
            arrays = load_arrays(change(checkpoint, job, with_kinds_known=False), job.threads)
        notices = checkpoint.notices
        del checkpoint  # before the collector can walk it
    notices.warn()
    return arrays


def save(
    arrays: Mapping[str, Any] | Any,
    destination: Output,
    *,
    like: Input | Checkpoint | None = None,
    to: str | None = None,
    metadata: Mapping[str, str] | None = None,
    scalars: Mapping[str, Scalar] | None = None,
    **options: Any,
) -> None:
    """Writes a mapping of names to arrays or snapshots, a `Module` or a torch module.

    `like` is a checkpoint of the same model, whose ids, tree and metadata are kept. `to` names the
    format where `destination` does not. The other options are those of `convert`.
    """
    from .pipeline.loading import from_arrays, modelled_on, with_extras

    if hasattr(arrays, "named_modules"):
        from .pytorch import saving_module

        arrays, options = saving_module(arrays, options)
    elif hasattr(arrays, "_burnstore_record"):
        arrays = arrays._burnstore_record()
    job = Job(parse_options(options))
    chosen = choose_format(destination, to, job.options)
    with blame(name_of(destination)):
        checkpoint = from_arrays(arrays)
        if not checkpoint.resources:
            checkpoint = replace(checkpoint, path=name_of(destination))
        if isinstance(like, Checkpoint):
            checkpoint = modelled_on(checkpoint, like)
        elif like is not None:
            with read(like, job) as model:
                checkpoint = modelled_on(checkpoint, labelled(model))
        checkpoint = with_extras(checkpoint, metadata, scalars, chosen.family == "record")
        target = choose_target(checkpoint, chosen, job.options.burn)
        write(prepare(checkpoint, target, job), destination, target, job)
    checkpoint.notices.warn()


def convert(source: Input, destination: Output, *, to: str | None = None, **options: Any) -> Report:
    """Converts one checkpoint, streaming. Each option of the command line is a keyword here.

    The source's format comes from its content, and the destination's from its name or `to`.
    """
    return convert_file(source, destination, parse_options(options), to)


def cast(
    array: Any, dtype: Any, out: "Array | None" = None, *, on_overflow: str = "error"
) -> "Array":
    """Casts between f16, bf16, f32 and f64, giving the bits that Burn gives.

    `out` must have the same shape and the new type. After an overflow error it holds infinities.
    """
    import numpy as np

    from .core import arrays

    new, notices = float_type(dtype), Notices()
    policy = parse_options({"on_overflow": on_overflow}).on_overflow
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
    result = cast_payload(data, old, new, None, policy, notices)
    if out is None:
        out = arrays.over(result.read(), new, shape)
    elif out.flags.c_contiguous and not np.may_share_memory(out, arrays.as_array(array)):
        result.read_into(arrays.bytes_of(out))
    else:
        out[...] = arrays.over(result.read(), new, shape)
    notices.warn()
    return out
