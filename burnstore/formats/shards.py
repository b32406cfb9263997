"""A Hugging Face model: a folder with one file of weights, or with shards and their index.

{"metadata": {...}, "weight_map": {"<tensor>": "<shard's file name>", ...}}
"""

import json
import os
import re
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from ..core.checkpoint import KINDS_KEY, Checkpoint
from ..core.errors import FormatError, NotACheckpointError, access_error, blame, damaged, listing
from ..streams.sources import Source
from .catalogue import SHARDS, Request
from .detection import HEAD, detect, text_encoding

# The first pattern that a file matches wins, so safetensors are preferred to pickles.
_WEIGHTS = (
    r"model\.safetensors\.index\.json",
    r"model\.safetensors",
    r"pytorch_model\.bin\.index\.json",
    r"pytorch_model\.bin",
    r"diffusion_pytorch_model\.safetensors(\.index\.json)?",
    r".*\.safetensors\.index\.json",
    r".*\.index\.json",
    r".*\.safetensors",
    r".*model.*\.bin|.*\.pth?",
)
_SHARD = re.compile(r"-0*1-of-0*([2-9]|[1-9][0-9]+)\.|-0*([2-9]|[1-9][0-9]+)-of-[0-9]+\.")


def read_folder(path: str, request: Request) -> Checkpoint:
    try:
        names = sorted(name for name in os.listdir(path) if not name.startswith("."))
    except OSError as error:
        raise access_error(error, path, "read") from None
    matches = ([name for name in names if re.fullmatch(pattern, name)] for pattern in _WEIGHTS)
    found = next(filter(None, matches), [])
    if not found:
        raise NotACheckpointError(
            "this folder holds no model.safetensors, pytorch_model.bin or index of shards",
            hint="Name a file, or convert all that the folder holds with --out-dir and --to",
        )
    if _SHARD.search(found[0]):
        raise FormatError(
            f"this folder has shards but no index of them: {listing(found)}",
            hint="Download the model's .index.json too",
        )
    if len(found) > 1:
        raise FormatError(f"this folder holds several models: {listing(found)}", hint="Name one")
    return _read_file(os.path.join(path, found[0]), request, may_be_index=True)


def _read_file(path: str, request: Request, may_be_index: bool) -> Checkpoint:
    with blame(path):
        if os.path.exists(path) and not os.path.isfile(path):  # a pipe would never open
            raise FormatError("this is not a file", hint="Download the model again")
        source = request.open(path)
        found = detect(bytes(source.read(0, HEAD)))
        if found.family != "foreign" or (found is SHARDS and not may_be_index):
            raise damaged("this is neither a safetensors nor a PyTorch file")
        checkpoint: Checkpoint = found.codec.read(source, request)
    size = checkpoint.size or source.size
    return replace(checkpoint, format=checkpoint.format or found.name, size=size)


def _weight_map(source: Source, request: Request) -> dict[str, str]:
    request.limits.check("header_bytes", source.size, "bytes of index")
    encoding, mark = text_encoding(bytes(source.read(0, 8)))

    def unique(pairs: list[tuple[str, object]]) -> dict[str, object]:
        if len(named := dict(pairs)) < len(pairs):
            raise damaged("the index gives one name twice")
        return named

    try:
        index = json.loads(
            source.read(mark, source.size).decode(encoding), object_pairs_hook=unique
        )
    except ValueError as error:
        raise damaged(f"the index is not JSON ({error})") from None
    places = index.get("weight_map") if type(index) is dict else None
    if type(places) is not dict or not places or any(type(v) is not str for v in places.values()):
        raise damaged("the index has no `weight_map` from tensors to files")
    request.limits.check("tensors", len(places), "tensors")
    return places


def _stays_inside(folder: Path, shard: str) -> bool:
    """The hub's cache links <model>/snapshots/<revision>/<file> to <model>/blobs/<hash>."""
    spelled = PureWindowsPath(shard)  # which knows both separators, and drives
    if spelled.anchor or ".." in spelled.parts or not shard.isprintable():
        return False
    home = Path(os.path.realpath(folder))
    path = Path(os.path.realpath((home / shard).parent)) / spelled.name
    if Path(os.path.realpath(home / shard)).is_relative_to(home):
        return True
    if not (path.is_relative_to(home) and os.path.islink(path)):
        return False
    target = os.path.realpath((path.parent / os.readlink(path)).parent)
    blobs = (up.with_name("blobs") for up in home.parents if up.name == "snapshots")
    return any(target == str(each) for each in blobs)


def read(source: Source, request: Request) -> Checkpoint:
    places = _weight_map(source, request)
    if not os.path.isfile(source.name):
        raise FormatError(
            "this is an index of shards, which lie in other files", hint="Give its path"
        )
    folder, shards = os.path.dirname(source.name), {}
    for shard in sorted(set(places.values())):
        if not _stays_inside(Path(folder), shard):
            raise FormatError(
                f"the index points outside its folder, to {shard}",
                hint="Put the shards beside the index",
            )
        path = os.path.normpath(os.path.join(folder, shard))
        shards[shard] = _read_file(path, request, may_be_index=False)
    for name, shard in places.items():
        if name not in shards[shard]:
            raise damaged(f"the index puts it in {shard}, which does not have it", tensor=name)
    tensors = {}
    metadata: dict[str, str] = {}
    for shard, checkpoint in shards.items():
        metadata |= {key: text for key, text in checkpoint.metadata.items() if key != KINDS_KEY}
        for name, tensor in checkpoint.items():
            if places.get(name) == shard:
                tensors[name] = tensor
            elif name not in places:
                request.notices.tally("left out what the index does not list: {tensors}", name)
    size = source.size + sum(checkpoint.size for checkpoint in shards.values())
    return Checkpoint(tensors, next(iter(shards.values())).format, metadata=metadata, size=size)
