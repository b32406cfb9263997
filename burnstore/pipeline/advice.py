"""Notices about what Burn will do with an output."""

from collections.abc import Iterator
from itertools import chain

from ..checkpoint import Checkpoint
from ..checkpoint.facts import Format, Orientation, Target
from ..core.dtypes import FLOATS, DType
from ..core.errors import listing
from ..core.messages import Message
from ..formats.pieces import Piece
from ..releases import readers
from ..training.optimizers import is_state
from .crossings import changes_crossed
from .job import Job
from .options import Options

_ON_32_BITS = "on a 32-bit target, such as wasm32, Burn"
# The envelope, the item, a parameter, its tensor and its bytes.
_LEVELS_ROUND_A_NAME = 5


def advise(checkpoint: Checkpoint, pieces: list[Piece], target: Target, job: Job) -> None:
    """Adds a notice for each surprise that the reader of `pieces` would have."""
    notices, options = _header_limits(checkpoint, pieces, target), job.options
    is_for_burn = target.named or checkpoint.orientation is Orientation.BURN
    if target.format.is_burns or (is_for_burn and not options.to_pytorch):
        sizes = _size_limits(checkpoint, pieces, target)
        notices = chain(notices, sizes, _precision(checkpoint, target, options))
    if not (options.to_pytorch or is_state(checkpoint)):
        notices = chain(notices, changes_crossed(checkpoint, target, job))
    for notice in notices:
        checkpoint.notices.add(notice)


def advise_export(source: Checkpoint, target: Target, job: Job) -> None:
    """Adds the notices for PyTorch as the reader, while the source still shows Burn's modules."""
    if job.options.to_pytorch and not is_state(source):
        for notice in changes_crossed(source, target, job):
            source.notices.add(notice)


def _in_gib(nbytes: int) -> str:
    return f"{round(nbytes / readers.GIB)} GiB"


def _header_limits(checkpoint: Checkpoint, pieces: list[Piece], target: Target) -> Iterator[str]:
    if target.format is Format.JSON:
        dots = max((name.count(".") for name in checkpoint), default=0)
        if dots + _LEVELS_ROUND_A_NAME > readers.JSON_DEPTH:
            yield f"Burn refuses JSON that nests over {readers.JSON_DEPTH} deep; write a .mpk"
    if target.format.is_record:
        return
    header = pieces[1]  # both flat formats put only its length before it
    assert isinstance(header, bytes | bytearray)
    way_out = "write it in parts, or with less metadata"
    if target.format is Format.SAFETENSORS:
        if len(header) > (most := readers.SAFETENSORS_HEADER_BYTES):
            yield f"Burn and the safetensors library refuse a header over {most:,} bytes; {way_out}"
        return
    if len(header) > (most := readers.BURNPACK_HEADER_BYTES):
        yield f"Burn refuses to load a burnpack with a header over {most >> 20} MiB; {way_out}"
    if len(checkpoint) > (most := readers.BURNPACK_TENSORS):
        yield (
            Message(
                "Burn refuses to load a burnpack of over {} tensors; write .safetensors; or"
                " pass {include} to split it",
                f"{most:,}",
            )
        )


def _size_limits(checkpoint: Checkpoint, pieces: list[Piece], target: Target) -> Iterator[str]:
    """What no target takes, and otherwise what only a 32-bit one does not."""
    most = readers.ALLOCATION_BYTES_32_BIT
    total = sum(tensor.nbytes for tensor in checkpoint.values())
    if total > most // 2:  # a header and padding matter only near a limit
        total += sum(len(piece) for piece in pieces if isinstance(piece, bytes | bytearray))
    if total <= most:
        return
    large = {name: tensor.nbytes for name, tensor in checkpoint.items() if tensor.nbytes > most}
    if target.format is Format.BURNPACK:
        largest = readers.BURNPACK_TENSOR_BYTES
        if refused := [name for name, nbytes in large.items() if nbytes > largest]:
            large = {name: nbytes for name, nbytes in large.items() if nbytes <= largest}
            yield (
                f"Burn refuses to load a tensor over {_in_gib(largest)} from a burnpack:"
                f" {listing(refused)}; write .safetensors"
            )
        if total > readers.BURNPACK_FILE_BYTES:
            yield (
                Message(
                    "Burn refuses to load a burnpack over {}; write .safetensors; or pass"
                    " {include} to split it",
                    _in_gib(readers.BURNPACK_FILE_BYTES),
                )
            )
    way_out = "for such a target, narrow or quantize it"
    if large:
        yield (
            f"{_ON_32_BITS} cannot load a tensor of {_in_gib(most)} or more: {listing(large)};"
            f" {way_out}"
        )
    if total > (most := readers.ADDRESSES_32_BIT):
        yield f"{_ON_32_BITS} cannot load a checkpoint of {_in_gib(most)} or more; {way_out}"


def _precision(checkpoint: Checkpoint, target: Target, options: Options) -> Iterator[str]:
    """A recorder casts to the backend's float type. Later stores keep the file's."""
    release = target.release
    if target.format.is_record or not release.keeps_stored_dtypes or is_state(checkpoint):
        return
    found = {tensor.dtype for tensor in checkpoint.values()}
    types = sorted(found.intersection(FLOATS), key=lambda each: (each.itemsize, each))
    is_chosen = options.dtype or options.half
    if types in ([], [DType.F32]) or not (checkpoint.origin.format or is_chosen):
        return  # the types of arrays in memory are the caller's own choice
    label = "burnpack" if target.format is Format.BURNPACK else "file"
    loads = f"Burn {release} will load the {label} as {' and '.join(types)}"
    on_loading = release.cast_on_loading
    way_out = on_loading if is_chosen else Message("pass {dtype}, or {}", on_loading, dtype="f32")
    if len(types) > 1:
        yield Message(
            "this is mixed precision, and {}, which a forward pass cannot mix; {}", loads, way_out
        )
    elif types[0].itemsize == 2 and not options.dtype:
        yield Message("this is half precision, and {}, even into an f32 model; {}", loads, way_out)
    elif checkpoint.is_from_record and not options.dtype:
        yield Message(
            "this is double precision, and {}, even into an f32 model; {}", loads, way_out
        )
