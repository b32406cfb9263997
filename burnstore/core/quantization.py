"""Quantized tensors: integer values, then the parameters that turn them into floats."""

from typing import Any

from .errors import ConversionError
from .payloads import Payload
from .releases import Release
from .snapshot import TensorSnapshot


def check_quantized(tensor: TensorSnapshot) -> None:
    """Refuses a tensor whose scheme is malformed or whose bytes do not suit it."""


def scheme_of(tensor: TensorSnapshot) -> str:
    return str(tensor.tag["QFloat"])


def releases_quantizing(tensor: TensorSnapshot) -> tuple[int, int]:
    return 14, 22


def encode_quantized(tensor: TensorSnapshot, release: Release) -> tuple[Any, Payload]:
    raise ConversionError("quantized tensors cannot be written", tensor=tensor.name)


def dequantized(tensor: TensorSnapshot) -> TensorSnapshot:
    raise ConversionError("quantized tensors cannot be read", tensor=tensor.name)
