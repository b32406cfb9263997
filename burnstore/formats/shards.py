"""A Hugging Face model: a folder with one file of weights, or with shards and their index.

{"metadata": {...}, "weight_map": {"<tensor>": "<shard's file name>", ...}}
"""

import json
import re
from contextlib import closing
from dataclasses import replace

from ..checkpoint import Checkpoint
from ..checkpoint.facts import KINDS_KEY, Format, Origin
from ..checkpoint.snapshot import TensorSnapshot
from ..core.errors import FormatError, NotACheckpointError, blame, damaged, listing
from ..core.limits import Limits
from ..core.messages import Message
from ..locations.base import Address
from ..streams.sources import FileSource, Intermittent, Source
from . import pt, safetensors
from .detection import HEAD, detect, is_bincode
from .marks import flat_checkpoint
from .request import Request

# The first pattern that a file matches wins. The order is that of transformers, then of diffusers.
_WEIGHTS = (
    r"model\.safetensors",
    r"model\.safetensors\.index\.json",
    r"pytorch_model\.bin",
    r"pytorch_model\.bin\.index\.json",
    r"diffusion_pytorch_model\.safetensors\.index\.json",
    r"diffusion_pytorch_model\.safetensors",
    r".*\.safetensors\.index(\.\w+)?\.json",
    r".*\.index\.json",
    r".*\.safetensors",
    r".*model.*\.bin|.*\.pth?",
)
_MOST_OPEN = 48  # macOS allows a process 256 files, and `diff` opens two models
_LEARNERS_LOG, _LEARNERS_FOLDERS = "experiment.log", {"checkpoint", "train", "valid"}
_SHARD = re.compile(r"-0*1-of-0*([2-9]|[1-9][0-9]+)\.|-0*([2-9]|[1-9][0-9]+)-of-[0-9]+\.")


def weight_files(folder: Address) -> list[str]:
    """The files that could be the folder's model."""
    names = [name for name in folder.names() if not name.startswith(".")]
    if _LEARNERS_LOG in names or {*names} >= _LEARNERS_FOLDERS:
        return []
    matches = ([name for name in names if re.fullmatch(pattern, name)] for pattern in _WEIGHTS)
    return [name for name in next(filter(None, matches), []) if not _is_record(folder.child(name))]


def _is_record(file: Address) -> bool:
    """Whether it is Burn's bincode, which has the same ending as PyTorch's files."""
    if not file.basename.endswith(".bin") or not file.is_file():
        return False
    with closing(file.open()) as source:
        return is_bincode(bytes(source.read(0, HEAD)))


def read_folder(folder: Address, request: Request) -> Checkpoint:
    if (chosen := request.weights_file) is not None:
        if not folder.encloses(chosen):
            raise FormatError(
                f"config.json points outside its folder, to {chosen}",
                hint="Put the weights beside it",
            )
        return _read_file(folder.child(chosen), request, may_be_index=True)
    found = weight_files(folder)
    if not found:
        raise NotACheckpointError(
            "this folder is not a Hugging Face model. Either Burn's Learner wrote it, or it has no"
            " model.safetensors, pytorch_model.bin or index of shards",
            hint=Message(
                "Name one file, or convert every checkpoint in the folder with {out_dir} and {to}"
            ),
        )
    if _SHARD.search(found[0]):
        raise FormatError(
            f"this folder has shards but no index of them: {listing(found)}",
            hint="Download the model's .index.json too",
        )
    if len(found) > 1:
        raise FormatError(f"this folder holds several models: {listing(found)}", hint="Name one")
    if (index := f"{found[0]}.index.json") in folder.names():
        request.notices.add(f"read {found[0]} and not {index}, as transformers does")
    return _read_file(folder.child(found[0]), request, may_be_index=True)


def _read_file(file: Address, request: Request, may_be_index: bool) -> Checkpoint:
    with blame(file.name):
        if file.exists() and not file.is_file():  # a pipe would never open
            raise FormatError("this is not a file", hint="Download the model again")
        source = file.open()
        if len(request.sources) >= _MOST_OPEN and isinstance(source, FileSource) and source.reopen:
            source = Intermittent(source)
        request.keep(source)
        head = bytes(source.read(0, HEAD))
        # Long metadata can push an index's `weight_map` out of the head.
        is_json = file.basename.endswith(".json") and head.lstrip().startswith(b"{")
        format = Format.SHARD_INDEX if is_json else detect(head)
        if format is Format.SHARD_INDEX and may_be_index:
            return read(source, replace(request, location=file))
        if format not in (Format.SAFETENSORS, Format.PT):
            raise damaged("this is neither a safetensors nor a PyTorch file")
        checkpoint = (pt.read if format is Format.PT else safetensors.read)(source, request)
    return replace(checkpoint, origin=replace(checkpoint.origin, format=format, size=source.size))


def weight_map(source: Source, limits: Limits) -> dict[str, str]:
    """Each tensor's shard, from an index."""
    limits.check("header_bytes", source.size, "bytes of index")

    def unique(pairs: list[tuple[str, object]]) -> dict[str, object]:
        if len(named := dict(pairs)) < len(pairs):
            raise damaged("the index lists a tensor twice")
        return named

    try:
        index = json.loads(source.read(0, source.size), object_pairs_hook=unique)
    except ValueError as error:
        raise damaged(f"the index is not JSON ({error})") from None
    places = index.get("weight_map") if type(index) is dict else None
    if type(places) is not dict or not places or any(type(v) is not str for v in places.values()):
        raise damaged("the index has no `weight_map` from tensors to files")
    limits.check("tensors", len(places), "tensors")
    return places


def read(source: Source, request: Request) -> Checkpoint:
    places, folder, shards = weight_map(source, request.limits), request.location.folder(), {}
    if folder is None:
        raise FormatError(
            "this is an index of shards, and the tensors are in other files beside it",
            hint="Give the index's path, so that burnstore can find them",
        )
    for shard in sorted(set(places.values())):
        if not folder.encloses(shard):
            raise FormatError(
                f"the index points outside its folder, to {shard}",
                hint="Put the shards beside the index",
            )
        shards[shard] = _read_file(folder.child(shard), request, may_be_index=False)
    for name, shard in places.items():
        if name not in shards[shard]:
            raise damaged(f"the index puts it in {shard}, which does not have it", tensor=name)
    tensors: dict[str, TensorSnapshot] = {}
    metadata: dict[str, str] = {}
    for shard, checkpoint in shards.items():
        metadata |= {
            key: text for key, text in checkpoint.flat_metadata.items() if key != KINDS_KEY
        }
        for name, tensor in checkpoint.items():
            if places.get(name, shard) == shard:
                tensors.setdefault(name, tensor)
    origins = [checkpoint.origin for checkpoint in shards.values()]
    origin = Origin(
        format=origins[0].format,
        size=source.size + sum(each.size for each in origins),
        unlisted=tuple(name for name in tensors if name not in places),
    )
    return flat_checkpoint(tensors, metadata, {}, origin)
