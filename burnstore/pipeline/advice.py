"""What Burn will do with an output: refuse it, load it in other types, or compute otherwise."""

from collections.abc import Iterator

from ..checkpoint import Checkpoint
from ..checkpoint.facts import Format, Orientation, Target
from ..core.dtypes import FLOATS, DType
from ..core.errors import ConversionError, listing
from ..core.messages import Message
from ..core.questions import HALF_FLOATS
from ..formats.pieces import Piece
from ..releases import readers
from ..training.optimizers import is_state
from .job import Job
from .options import Options

# The envelope, the item, a parameter, its tensor and its bytes.
_LEVELS_ROUND_A_NAME = 5
_SPLIT_IT = Message("Write .safetensors, or split it with {include}")


def advise(checkpoint: Checkpoint, pieces: list[Piece], target: Target, job: Job) -> None:
    """Refuses `pieces` if their reader would, and tells of each surprise that it would have."""
    options = job.options
    is_respelled = target.keeps_release and target.format.has_names and not checkpoint.recast
    if is_respelled and not target.release.dtype_names:
        # Such a record spells floats and integers alike, so nobody need say which they are.
        checkpoint.notices.accepted.add(HALF_FLOATS)
    _require_readable_header(checkpoint, pieces, target)
    if target.format is Format.BURNPACK:
        _require_readable_sizes(checkpoint, pieces, target)
    is_for_burn = target.named or checkpoint.orientation is Orientation.BURN
    if target.format.is_burns or (is_for_burn and not options.to_pytorch):
        for notice in _precision(checkpoint, target, options):
            checkpoint.notices.add(notice)
    if not (options.to_pytorch or is_state(checkpoint)):
        from .crossings import tell_changes_crossed

        tell_changes_crossed(checkpoint, target, job)


def advise_export(source: Checkpoint, target: Target, job: Job) -> None:
    """Does so for PyTorch as the reader, while the source still shows Burn's modules."""
    if job.options.to_pytorch and not is_state(source):
        from .crossings import tell_changes_crossed

        tell_changes_crossed(source, target, job)


def _require_readable_header(checkpoint: Checkpoint, pieces: list[Piece], target: Target) -> None:
    if target.format is Format.JSON:
        dots = max((name.count(".") for name in checkpoint), default=0)
        if dots + _LEVELS_ROUND_A_NAME > readers.JSON_DEPTH:
            cause = f"Burn refuses JSON that nests over {readers.JSON_DEPTH} deep"
            raise ConversionError(cause, hint="Write a .mpk")
    if target.format.is_record:
        return
    header = pieces[1]  # both flat formats put only its length before it
    assert isinstance(header, bytes | bytearray)
    way_out = "Write it in parts, or with less metadata"
    if target.format is Format.SAFETENSORS:
        if len(header) > (most := readers.SAFETENSORS_HEADER_BYTES):
            cause = f"Burn and the safetensors library refuse a header over {most:,} bytes"
            raise ConversionError(cause, hint=way_out)
    elif len(header) > (most := readers.BURNPACK_HEADER_BYTES):
        cause = f"Burn refuses to load a burnpack with a header over {most >> 20} MiB"
        raise ConversionError(cause, hint=way_out)


def _require_readable_sizes(checkpoint: Checkpoint, pieces: list[Piece], target: Target) -> None:
    if len(checkpoint) > (most := readers.BURNPACK_TENSORS):
        cause = f"Burn refuses to load a burnpack of over {most:,} tensors"
        raise ConversionError(cause, hint=_SPLIT_IT)
    total = sum([each.data.nbytes for each in checkpoint.values()])
    most = readers.BURNPACK_TENSOR_BYTES
    if total <= most:
        return
    if large := [name for name, tensor in checkpoint.items() if tensor.nbytes > most]:
        raise ConversionError(
            f"Burn refuses to load a tensor over {most // readers.GIB} GiB from a burnpack:"
            f" {listing(large)}",
            hint="Write .safetensors",
        )
    total += sum(len(piece) for piece in pieces if isinstance(piece, bytes | bytearray))
    if total > (most := readers.burnpack_file_bytes(target.release)):
        cause = f"Burn refuses to load a burnpack over {most // readers.GIB} GiB"
        raise ConversionError(cause, hint=_SPLIT_IT)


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
    loads = f"Burn {release} will load the {label} as {' and '.join(map(str, types))}"
    on_loading = release.cast_on_loading
    way_out = on_loading if is_chosen else Message("pass {dtype}, or {}", on_loading, dtype="f32")
    if len(types) > 1:
        yield Message(
            "the output has mixed precision. {}, which a forward pass cannot mix, so {}",
            loads,
            way_out,
        )
    elif types[0].itemsize == 2 and not options.dtype:
        yield Message(
            "the output has half precision. {}, even into an f32 model. To compute in f32, {}",
            loads,
            way_out,
        )
    elif checkpoint.is_from_record and not options.dtype:
        yield Message(
            "the output has double precision. {}, even into an f32 model. To compute in f32, {}",
            loads,
            way_out,
        )
