"""Burn's `DType` as records and burnpacks spell it: a name, or a one-entry map with a payload."""

from typing import Any

from ..core.dtypes import DType
from ..core.errors import ConversionError, FormatError
from ..core.messages import Message
from ..core.payloads import Cast, Payload
from ..quantization import encode_quantized
from ..quantization.schemes import scheme_in
from ..releases import Minors, Release, minors_where
from .snapshot import TensorSnapshot

_NAMES = {dtype: dtype.upper() for dtype in DType if dtype.itemsize} | {DType.BOOL: "Bool"}
PLAIN_TAGS = {name: dtype for dtype, name in _NAMES.items()}
_FLEX32 = "Flex32"
_BOOL_STORES = [{"Bool": store} for store in ("Native", "U8", "U32")]
_BOOL_IN_WORDS = {"Bool": "U32"}
BOOLS_AS_NUMBERS = _BOOL_STORES[1:]


def decode_tag(tag: Any, name: str) -> tuple[DType, Any]:
    """The element type, and the tag again if it says more than that."""
    if isinstance(tag, str) and tag in PLAIN_TAGS:
        return PLAIN_TAGS[tag], None
    if tag == _FLEX32:
        return DType.F32, tag
    if tag in _BOOL_STORES:
        return DType.BOOL, tag
    if isinstance(tag, dict) and list(tag) == ["QFloat"]:
        return DType.QFLOAT, tag
    raise FormatError(
        f"the dtype {tag!r} is not one of Burn's",
        tensor=name,
        hint="The file is damaged, or from a Burn newer than this burnstore",
    )


def stored_type(dtype: DType, tag: Any) -> DType:
    """The type that gives an element its size in the file."""
    return DType.U32 if tag == _BOOL_IN_WORDS else dtype


def encode_tensor(
    tensor: TensorSnapshot, release: Release, phantom: Any = None
) -> tuple[Any, Payload]:
    """The tag and the bytes that `release` expects. Refuses what it cannot hold."""
    if tensor.dtype is DType.QFLOAT:
        return encode_quantized(tensor, release, phantom)
    if tensor.dtype is DType.BOOL and release.bool_names_its_store:
        if tensor.tag == _BOOL_IN_WORDS:
            return tensor.tag, Cast(tensor.data, DType.BOOL, DType.U32)
        return tensor.tag or _BOOL_STORES[0], _as_zero_or_one(tensor.data)
    if tensor.tag == _FLEX32 and _FLEX32 in release.dtype_names:
        return _FLEX32, tensor.data
    if _NAMES[tensor.dtype] not in release.dtype_names:
        raise ConversionError(
            f"Burn {release} has no {tensor.dtype} tensors",
            tensor=tensor.name,
            hint=Message("Choose a later {burn}, or leave the tensor out with {exclude}"),
        )
    is_bool = tensor.dtype is DType.BOOL
    return _NAMES[tensor.dtype], _as_zero_or_one(tensor.data) if is_bool else tensor.data


def _as_zero_or_one(bools: Payload) -> Payload:
    """Any other byte in a Rust `bool` is undefined behaviour, and Burn does not look."""
    return Cast(bools, DType.U8, DType.BOOL)


def releases_spelling(tensor: TensorSnapshot) -> Minors:
    """The first and the last minor release that tag a tensor as this one was tagged."""
    if tensor.dtype is DType.QFLOAT:
        return scheme_in(tensor).releases
    if tensor.dtype is DType.BOOL:
        return minors_where(lambda r: r.dtype_names and r.bool_names_its_store == bool(tensor.tag))
    return minors_where(lambda release: (tensor.tag or _NAMES[tensor.dtype]) in release.dtype_names)
