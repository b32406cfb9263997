"""The most that Burn's readers take. These are alike in every release that has the format."""

GIB = 1 << 30

BURNPACK_TENSORS = 100_000
BURNPACK_HEADER_BYTES = 100 << 20
BURNPACK_FILE_BYTES = 100 * GIB
BURNPACK_TENSOR_BYTES = 10 * GIB
SAFETENSORS_HEADER_BYTES = 100_000_000
JSON_DEPTH = 127
"""Arrays and objects within each other, in serde_json."""
ALLOCATION_BYTES_32_BIT = 2 * GIB - 1
"""Rust's `isize::MAX`, which bounds a tensor in any format. Burnpack's own limit there is 2 GiB."""
ADDRESSES_32_BIT = 4 * GIB - 1
