"""Telling a file's format from its first bytes, and naming what is no checkpoint at all."""

import codecs
import re

from ..core.errors import FormatError, NotACheckpointError
from .catalogue import FORMATS, SHARDS, TORCH, Format

HEAD = 4096
_BINCODE = re.compile(rb"\x03f(32|64)[\x01-\x20][a-z]|[\x10-\x20]half::")
_MSGPACK = re.compile(rb"[\x82\x83](\xa8metadata|\xa4item|\xa2_b)")
_JSON_RECORD = re.compile(
    r'\s*\{(\s*"(metadata|item|_b)"|.*"metadata"\s*:\s*\{\s*"(float|int|settings)")', re.DOTALL
)
_WEB_PAGE = re.compile(r"\s*<(!doctype html|!--|html|head|body|\?xml)", re.IGNORECASE)
_NOT_CHECKPOINTS = [
    (rb"GGUF", "a GGUF model"),
    (rb"\x93NUMPY", "a NumPy array"),
    (rb"\x89HDF", "an HDF5 file"),
    (rb"\x08[\x01-\x0f]\x12", "an ONNX model"),
]
_READS = "burnstore reads Burn's records and burnpacks, safetensors and PyTorch files"


def is_safetensors(head: bytes) -> bool:
    """Asked first, because a header's length can begin like any other format."""
    return head[4:8] == bytes(4) and head[8:9] == b"{"


def is_bincode(head: bytes) -> bool:
    """It has no magic number, but opens with Rust's names for a float and an integer type."""
    return bool(_BINCODE.match(head))


def text_encoding(head: bytes) -> tuple[str, int]:
    """The encoding of JSON text, and the length of its byte-order mark."""
    for encoding in ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8"):
        if head.startswith(mark := "\ufeff".encode(encoding)):
            return encoding, len(mark)
        if head.startswith(tuple(first.encode(encoding) for first in "{ \t\r\n")):
            return encoding, 0
    return "utf-8", 0


def detect(head: bytes) -> Format:
    """`head` is the first `HEAD` bytes, after gzip."""
    if is_safetensors(head):
        return FORMATS["safetensors"]
    if head.startswith(b"NRUB"):
        return FORMATS["bpk"]
    if _MSGPACK.match(head):
        return FORMATS["mpk"]
    if is_bincode(head):
        return FORMATS["bin"]
    if re.match(rb"PK\x03\x04|\x80[\x02-\x05]", head):
        return TORCH
    encoding, mark = text_encoding(head)
    text = codecs.decode(head[mark:], encoding, "replace")
    if re.match(r"\s*\{", text) and re.search(r'"weight_map"\s*:\s*\{\s*"', text):
        return SHARDS
    if _JSON_RECORD.match(text) or (len(head) == HEAD and text.strip() in ("", "{")):
        return FORMATS["json"]
    if head[8:10] == b'{"' and b"\0" in head[:8]:  # with a length that no file has
        return FORMATS["safetensors"]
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
    if _WEB_PAGE.match(text):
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
        f"this is no known checkpoint format (it starts with {bytes(head[:8])!r})", hint=_READS
    )
