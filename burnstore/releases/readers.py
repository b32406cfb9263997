"""The most that Burn's readers take."""

from . import Release

GIB = 1 << 30

BURNPACK_TENSORS = 100_000
BURNPACK_HEADER_BYTES = 100 << 20
BURNPACK_TENSOR_BYTES = 10 * GIB
SAFETENSORS_HEADER_BYTES = 100_000_000
JSON_DEPTH = 127
"""Arrays and objects within each other, in serde_json."""


def burnpack_file_bytes(release: Release) -> int:
    return (500 if release.minor >= 23 else 100) * GIB
