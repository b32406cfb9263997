"""Handing arrays to PyTorch, which is imported only when it is asked for."""

from typing import Any

from .arrays import Array
from .errors import BurnstoreError


def require_torch() -> Any:
    try:
        import torch
    except ImportError as error:
        raise BurnstoreError(
            "torch tensors need PyTorch, which cannot be imported",
            hint="Install it: pip install torch",
        ) from error
    return torch


def as_torch(array: Array) -> Any:
    """A tensor over the array's own memory. torch takes bf16 from NumPy only as its bits."""
    torch = require_torch()
    if array.dtype.kind == "V":
        return torch.from_numpy(array.view("i2")).view(torch.bfloat16)
    return torch.from_numpy(array)
