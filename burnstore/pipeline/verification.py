"""Reading a file to its last byte: an output against what was to be written, or any file alone."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from ..core.checkpoint import Checkpoint
from ..core.dtypes import DType
from ..core.errors import BurnstoreError, ConversionError, blame, damaged, listing
from ..core.payloads import Cast, Payload
from ..core.releases import Release
from ..core.snapshot import TensorSnapshot
from ..core.tags import encode_tensor
from ..formats.catalogue import Target
from ..streams.sources import Input, Progress, Source
from .options import Options
from .reading import Job, read


def in_step(first: Payload, second: Payload) -> Iterator[tuple[memoryview, memoryview]]:
    """Equally long pieces of two equally long payloads, wherever their own chunks end."""
    others, other = second.chunks(), memoryview(b"")
    for chunk in first.chunks():
        while chunk:
            while not other:
                other = next(others)
            count = min(len(chunk), len(other))
            yield chunk[:count], other[:count]
            chunk, other = chunk[count:], other[count:]
    for _ in others:  # a payload makes its last checks after its last chunk
        pass


def same_bytes(first: Payload, second: Payload) -> bool:
    # Comparing memoryviews goes an element at a time, where `startswith` is a memcmp.
    return first.nbytes == second.nbytes and all(
        bytes(one).startswith(other) for one, other in in_step(first, second)
    )


def _fault(meant: TensorSnapshot, found: TensorSnapshot, release: Release) -> str | None:
    if found.shape != meant.shape:
        return f"its shape is {list(found.shape)}, not {list(meant.shape)}"
    if None not in (found.stored_id, meant.stored_id) and found.param_id != meant.param_id:
        return "its parameter id is another"
    expected, actual = meant.data, found.data
    if found.dtype is not meant.dtype:
        if release.dtype_names:
            return f"its type is {found.dtype}, not {meant.dtype}"
        # Before 0.14 a tensor has no type of its own, and a half float is spelled as its bits.
        if meant.dtype.element == "int":
            is_int = found.dtype.element == "int"
            expected = Cast(expected, meant.dtype, found.dtype if is_int else DType.U16)
    elif meant.dtype is DType.QFLOAT:
        tag, expected = encode_tensor(meant, release)
        found_tag, actual = encode_tensor(found, release)
        if tag != found_tag:
            return "its quantization scheme is another"
    return None if same_bytes(expected, actual) else "its values are not the same"


def _faults(meant: Checkpoint, found: Checkpoint, target: Target) -> Iterator[tuple[str, str]]:
    """Each fault's place and cause."""
    by_order = target.format.module == "bincode"  # which holds no names
    if len(found) != len(meant) if by_order else found.keys() != meant.keys():
        yield "", f"it has other tensors: {listing(sorted(found.keys() ^ meant.keys()))}"
        return
    counterparts = found.values() if by_order else map(found.__getitem__, meant)
    for tensor, counterpart in zip(meant.values(), counterparts, strict=True):
        if cause := _fault(tensor, counterpart, target.release):
            yield tensor.name, cause
    # A record of the user's own types may narrow a number, or nest it under another name.
    if target.format.family != "record" or meant.kind in ("optimizer", "scheduler"):
        for name, value in meant.scalars.items():
            other = found.scalars.get(name)
            if other != value and not (other != other and value != value):
                yield name, f"it is {other}, not {value}"


def verify_output(checkpoint: Checkpoint, written: Source, target: Target, job: Job) -> None:
    """Raises unless `written` reads back as `checkpoint`, bit for bit."""
    is_bincode = target.format.module == "bincode"
    needs_schema = not checkpoint.positional and checkpoint.kind != "scheduler"
    options = Options(
        schema=checkpoint.schema if is_bincode and needs_schema else None,
        source_burn=target.release if is_bincode else None,
        limits=job.options.limits,
    )
    hint = "Nothing was written. Check the disk and try again, or choose another format"
    try:
        found = read(written, Job(options, job.progress, job.spool_folder))
    except BurnstoreError as error:
        cause = f"the output cannot be read back: {error.cause}"
        raise ConversionError(cause, path=written.name, tensor=error.tensor, hint=hint) from None
    with found:
        for place, cause in _faults(checkpoint, found, target):
            cause = f"the output does not read back as it was meant: {cause}"
            raise ConversionError(cause, path=written.name, tensor=place or None, hint=hint)
    checkpoint.require_unchanged()


@dataclass
class Verdict:
    """`status` is "ok", "non-finite", "failed" or "ignored". `nan` and `inf` count by name."""

    path: str
    status: str
    tensors: int = 0
    bytes_read: int = 0
    nan: dict[str, int] = field(default_factory=dict)
    inf: dict[str, int] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    error: str | None = None


def verify_file(source: Input, options: Options, progress: Progress | None = None) -> Verdict:
    """Raises for damage. Opening a gzipped file inflates all of it, and checks its checksum."""
    from ..core.statistics import measure

    with read(source, Job(options, progress)) as checkpoint, blame(checkpoint.path):
        verdict = Verdict(checkpoint.path, "ok", len(checkpoint), checkpoint.size)
        total, done = sum(tensor.nbytes for tensor in checkpoint.values()), 0
        for name, tensor in checkpoint.items():
            found = measure(tensor)
            if tensor.dtype is DType.BOOL and (found.max or 0) > 1:
                raise damaged("it holds a bool that is neither 0 nor 1", tensor=name)
            if found.nan:
                verdict.nan[name] = found.nan
            if found.inf:
                verdict.inf[name] = found.inf
            done += tensor.nbytes
            if progress:
                progress("reading", done, total)
        for name, value in checkpoint.scalars.items():
            if not math.isfinite(value):
                (verdict.nan if math.isnan(value) else verdict.inf)[name] = 1
        checkpoint.require_unchanged()
    verdict.notices = list(checkpoint.notices)
    if verdict.nan or verdict.inf:
        verdict.status = "non-finite"
    return verdict
