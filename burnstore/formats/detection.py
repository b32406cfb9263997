"""Telling a file's format from its first bytes, and naming what is no checkpoint at all."""

import re

from ..checkpoint.facts import Format
from ..core.errors import FormatError, NotACheckpointError
from ..streams.text import decode_text

HEAD = 4096
_BINCODE = re.compile(rb"\x03f(32|64)[\x01-\x20][a-z]|[\x10-\x20]half::")
# A map whose first key is a record's, with the length of each in any of its widths.
_MSGPACK = re.compile(
    rb"([\x82-\x8f]|(\xde|\xdf\0\0)\0[\x02-\x0f])"
    rb"([\xa2\xa4\xa8]|(\xd9|\xda\0|\xdb\0\0\0)[\x02\x04\x08])(metadata|item|_b)"
)
# The patterns below are compiled on first use, as most files are told before it comes to them.
_JSON_RECORD = r'(?s)\s*\{(\s*"(metadata|item|_b)"|.*"metadata"\s*:\s*\{\s*"(float|int|settings)")'
# Burn's TensorData, or before 0.14 its DataSerialize, in MessagePack or in JSON.
_BARE_TENSOR = (
    rb"\x83\xa5bytes[\xc4-\xc6\x90-\x9f\xdc\xdd]|\x82\xa5value[\x90-\x9f\xdc\xdd]"
    rb'|\s*\{\s*"(bytes|value)"\s*:\s*\[\s*[-0-9]'
)
_WEB_PAGE = r"(?i)\s*<(!doctype html|!--|html|head|body|\?xml)"
_NOT_CHECKPOINTS = [
    (rb"GGUF", "a GGUF model"),
    (rb"\x93NUMPY", "a NumPy array"),
    (rb"\x89HDF", "an HDF5 file"),
    (rb"\x08[\x01-\x0f]\x12", "an ONNX model"),
]
_READS = "burnstore reads Burn's records and burnpacks, safetensors and PyTorch files"


def is_safetensors(head: bytes) -> bool:
    """Whether a header's length and its JSON come first. The length can mimic any other format."""
    return head[4:8] == bytes(4) and head[8:].lstrip()[:1] == b"{"


def is_bincode(head: bytes) -> bool:
    """Whether it opens with Rust's names for a float and an integer type, its only signature."""
    return bool(_BINCODE.match(head))


def is_torch_tar(head: bytes) -> bool:
    """Whether it is a tar that opens with a member of torch.save's, perhaps after a PAX header."""
    names = (head[start : start + 100].rstrip(b"\0") for start in (0, 1024))
    return head[257:262] == b"ustar" and b"sys_info" in names


def detect(head: bytes) -> Format:
    """The format of a file whose first `HEAD` bytes, after gzip, are `head`."""
    if is_safetensors(head):
        return Format.SAFETENSORS
    if is_torch_tar(head):
        return Format.PT
    if head.startswith(b"NRUB"):
        return Format.BURNPACK
    if _MSGPACK.match(head):
        return Format.MSGPACK
    if is_bincode(head):
        return Format.BINCODE
    if re.match(rb"PK\x03\x04|\x80[\x02-\x05]|L119547037146038801333356L", head):
        return Format.PT
    text = decode_text(head)
    if re.match(r"\s*\{", text) and re.search(r'"weight_map"\s*:\s*\{\s*"', text):
        return Format.SHARD_INDEX
    if re.match(_JSON_RECORD, text) or (
        len(head) == HEAD and text.strip("\ufffd").strip() in ("", "{")
    ):
        return Format.JSON
    if head[8:10] == b'{"' and b"\0" in head[:8]:  # with a length that no file has
        return Format.SAFETENSORS
    raise _unknown(head, text)


def _unknown(head: bytes, text: str) -> FormatError:
    if not head:
        return NotACheckpointError("the file is empty", hint="Save or download it again")
    if text.startswith("version https://git-lfs"):
        return FormatError(
            "this is a Git LFS pointer, not the file that it stands for",
            hint="Run `git lfs pull` in its repository",
        )
    if re.match(r'\s*\{\s*"StateNamed"', text) or b"\xaaStateNamed" in head[:16]:
        return FormatError(
            "this is a state saved by Burn 0.6 or earlier, which predates records",
            hint="Load it with the Burn that wrote it, and save a record with Burn 0.7 or later",
        )
    if re.match(rb"[\x92\x93]\x95[\xa3\xb0-\xbf](f32|f64|half::)", head):
        return FormatError(
            "this is a MessagePack record without field names, from an early Burn",
            hint="Load it with the Burn that wrote it, and save it with NamedMpkGzFileRecorder",
        )
    if re.match(_BARE_TENSOR, head):
        return NotACheckpointError(
            "this is a tensor that serde saved alone, with no recorder",
            hint="Load it in Rust, and save it with a recorder or a store",
        )
    if re.match(_WEB_PAGE, text):
        return NotACheckpointError(
            "this is an HTML or XML page, not a checkpoint",
            hint="A download probably failed: fetch the raw file again",
        )
    for pattern, what in _NOT_CHECKPOINTS:
        if re.match(pattern, head):
            return NotACheckpointError(f"this is {what}, not a checkpoint", hint=_READS)
    if re.match(r"\s*[{\[]", text):
        return NotACheckpointError("this is JSON, but not a Burn record", hint=_READS)
    return NotACheckpointError(
        f"this is not a known checkpoint format (it starts with {bytes(head[:8])!r})", hint=_READS
    )
