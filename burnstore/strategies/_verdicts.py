"""Running someone's reader on one file, and telling what it got wrong."""

import json
import subprocess
from collections.abc import Callable, Mapping, Sequence
from math import prod
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

from ..checkpoint.facts import TARGETS, Format
from ..checkpoint.snapshot import TensorSnapshot
from ..core.dtypes import NUMPY_NAMES, DType, Shape
from ..core.errors import BurnstoreError, FormatError, OptionError
from ..schema.mismatch import compare_names
from ._damage import DamagedFile
from ._files import File

Errors = type[BaseException] | tuple[type[BaseException], ...]
_DTYPES = {name: dtype for dtype, name in NUMPY_NAMES.items()} | {str(d): d for d in DType}


class Seen(NamedTuple):
    """A tensor as a reader gave it."""

    name: str
    dtype: str
    shape: Shape
    data: bytes


class Refusal(NamedTuple):
    reason: str


class Crash(NamedTuple):
    """Any end that is neither a list of tensors nor a refusal."""

    reason: str


Outcome = list[Seen] | Refusal | Crash
Run = Callable[[bytes, str], Outcome]
"""Takes a file's bytes and the name of its format."""


def _seen(name: str, value: Any) -> Seen:
    if isinstance(value, tuple):
        dtype, shape, data = value
        dtype = str(dtype).lower()
        return Seen(name, str(_DTYPES.get(dtype, dtype)), tuple(shape), memoryview(data).tobytes())
    tensor = value if isinstance(value, TensorSnapshot) else TensorSnapshot.from_array(name, value)
    return Seen(name, str(tensor.dtype), tensor.shape, b"".join(map(bytes, tensor.chunks())))


def run_callable(reader: Callable[[bytes], Any], refusal: Errors) -> Run:
    def ended_by(error: Exception) -> Outcome:
        refused = isinstance(error, refusal) and not isinstance(error, MemoryError)
        return (Refusal if refused else Crash)(f"{type(error).__name__}: {error}")

    def run(data: bytes, _format: str) -> Outcome:
        try:
            result = reader(data)
            pairs = list(result.items() if isinstance(result, Mapping) else result or ())
        except Exception as error:
            return ended_by(error)
        try:
            return [_seen(name, value) for name, value in pairs]
        except FormatError as error:  # a snapshot is read only now
            return ended_by(error)
        except (BurnstoreError, TypeError, ValueError) as error:
            return Crash(f"it must map each name to an array or to (dtype, shape, bytes): {error}")

    return run


def run_command(command: Sequence[str], folder: Path, timeout: float) -> Run:
    def run(data: bytes, format: str) -> Outcome:
        (path := folder / f"model.{format}").write_bytes(data)
        try:
            ended = subprocess.run(
                [*command, str(path)],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=timeout,
                check=False,
            )
        except subprocess.TimeoutExpired:
            return Crash(f"it was still running after {timeout:g} seconds")
        except OSError as error:
            raise OptionError(
                f"cannot run {command[0]!r}: {error.strerror}",
                hint='Give the program and its arguments as a list, such as ["./reader", "--list"]',
            ) from None
        if status := ended.returncode:
            said = ended.stderr.decode(errors="replace").strip()[-500:]
            return (Refusal if status == 1 else Crash)(f"exit status {status}: {said}")
        try:
            return [
                _seen(each["name"], (each["dtype"], each["shape"], bytes.fromhex(each["hex"])))
                for each in json.loads(ended.stdout)
            ]
        except (KeyError, TypeError, ValueError) as error:
            return Crash(f"it must print a JSON list of {{name, dtype, shape, hex}}: {error!r}")

    return run


def find_fault(case: File | DamagedFile, run: Run, ordered: bool) -> str | None:
    """What the reader did wrong with this file, if anything."""
    file = case.original if isinstance(case, DamagedFile) else case
    outcome = run(case.data, file.format)
    if isinstance(outcome, Crash):
        return f"the reader failed: {outcome.reason}"
    if isinstance(outcome, Refusal):
        return f"the reader refused a valid file: {outcome.reason}" if case is file else None
    if not isinstance(case, DamagedFile):
        return _difference(outcome, file, ordered)
    # A cut may take nothing but padding, and other damage may leave another valid file.
    if case.truncated and (difference := _difference(outcome, file, ordered)):
        return f"the reader accepted a file that is cut short, and {difference}"
    for name, dtype, shape, data in outcome:
        itemsize = dtype.itemsize if isinstance(dtype, DType) else 0
        is_shape = all(isinstance(side, Integral) and side >= 0 for side in shape)
        if not is_shape or (itemsize and prod(shape) * itemsize != len(data)):
            return f"the reader gave {name!r} as {dtype} {list(shape)} with {len(data):,} bytes"
    return None


def _difference(seen: list[Seen], file: File, ordered: bool) -> str | None:
    names, wanted = [each.name for each in seen], file.checkpoint
    if mismatch := compare_names(dict.fromkeys(map(repr, names)), dict.fromkeys(map(repr, wanted))):
        return f"the names differ: {'; '.join(mismatch.lines())}"
    if len(names) > len(wanted):
        return f"the reader gave {max(names, key=names.count)!r} twice"
    for name, dtype, shape, data in seen:
        tensor = wanted[name]
        right = _seen(name, tensor if dtype == DType.QFLOAT else tensor.dequantize())
        if (dtype, shape) != (right.dtype, right.shape):
            return f"{name!r} is {right.dtype} {list(right.shape)}, not {dtype} {list(shape)}"
        if len(data) != len(right.data):
            return f"{name!r} has {len(right.data):,} bytes, not {len(data):,}"
        if data != right.data:
            size = tensor.dtype.itemsize or 1
            at = next(at for at, byte in enumerate(data) if byte != right.data[at]) // size * size
            was, got = right.data[at : at + size].hex(), data[at : at + size].hex()
            return f"{name!r} has {was} at byte {at:,}, not {got}"
    format = TARGETS[file.format].format
    # An empty tensor shares its offset with the next, so a burnpack does not show its place.
    placed = {name for name in wanted if format is not Format.BURNPACK or wanted[name].nbytes}
    if ordered and format.keeps_order:
        given, stored = (filter(placed.__contains__, each) for each in (names, wanted))
        for early, due in zip(given, stored, strict=True):
            if early != due:
                return f"the order differs: {due!r} comes before {early!r} in the file"
    return None
