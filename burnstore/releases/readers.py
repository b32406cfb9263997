"""The most that Burn's readers take. These are alike in every release that has the format."""

GIB = 1 << 30

BURNPACK_TENSORS = 100_000
BURNPACK_HEADER_BYTES = 100 << 20
BURNPACK_FILE_BYTES = 100 * GIB
BURNPACK_TENSOR_BYTES = 10 * GIB
SAFETENSORS_HEADER_BYTES = 100_000_000
JSON_DEPTH = 127
"""Arrays and objects within each other, in serde_json."""
