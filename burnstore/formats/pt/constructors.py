"""The fixed list of what a pickle may construct. Each entry is ours: none is imported or run."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ...core.dtypes import NUMPY_NAMES, DType
from ...core.limits import Limits
from .pickles import Inert, Name, Pairs

SAVE_STATE = "Save the state dict instead: torch.save(model.state_dict(), path)"
_AS_PLAIN = "Save it as a dense tensor of floats, integers or bools"

_STORAGES = {
    "DoubleStorage": DType.F64,
    "FloatStorage": DType.F32,
    "HalfStorage": DType.F16,
    "BFloat16Storage": DType.BF16,
    "LongStorage": DType.I64,
    "IntStorage": DType.I32,
    "ShortStorage": DType.I16,
    "CharStorage": DType.I8,
    "ByteStorage": DType.U8,
    "BoolStorage": DType.BOOL,
    "UntypedStorage": DType.U8,
}
_FOREIGN_WIDTHS = {
    "ComplexDoubleStorage": 16,
    "ComplexFloatStorage": 8,
    "QInt32Storage": 4,
    **dict.fromkeys(("QInt8Storage", "QUInt8Storage", "QUInt4x2Storage", "QUInt2x4Storage"), 1),
}
_DTYPES = {f"torch.{name}": dtype for dtype, name in NUMPY_NAMES.items()}

# Settings that training scripts save beside their weights.
_HARMLESS = frozenset(
    {"argparse.Namespace", "types.SimpleNamespace", "torch.device", "torch.Size", "_codecs.encode"}
    | {"numpy.dtype", "torch.torch_version.TorchVersion"}
    | {f"datetime.{name}" for name in ("date", "datetime", "timedelta", "timezone")}
    | {
        f"{module}.{name}"
        for modules, names in (
            ("builtins __builtin__", "set frozenset bytes bytearray complex range slice"),
            ("numpy.core.multiarray numpy._core.multiarray", "scalar _reconstruct"),
            ("numpy.core.numeric numpy._core.numeric", "_frombuffer"),
            ("pathlib pathlib._local", "PosixPath WindowsPath"),
        )
        for module in modules.split()
        for name in names.split()
    }
)
_UNREAD_TENSORS = {
    "torch._utils._rebuild_qtensor": ("is quantized by PyTorch", "Save its .dequantize()"),
    "torch._utils._rebuild_sparse_tensor": ("is sparse", "Save its .to_dense()"),
    "torch._utils._rebuild_nested_tensor": ("is nested", _AS_PLAIN),
    "torch._utils._rebuild_meta_tensor_no_storage": (
        "was on the meta device, so it has no values",
        "Save the model after loading its weights",
    ),
}


@dataclass(frozen=True, slots=True)
class Storage:
    """`start` counts bytes into the storage `key`, for a view of it in a very old file."""

    key: str
    dtype: DType | str
    start: int = 0


@dataclass(frozen=True, slots=True)
class Tensor:
    """The offset and the strides count elements."""

    storage: Storage
    dtype: DType
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


def _size(given: Any) -> int:
    if type(given) is not int or not 0 <= given < 1 << 63:
        raise ValueError
    return given


class Constructors:
    """Each raises TypeError or ValueError for arguments that torch would not have written."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._copied = 0
        self.storage_sizes: dict[str, tuple[int, int]] = {}
        """The count and the width of each storage's elements."""
        self._known: dict[str, Callable[..., Any]] = {
            "collections.OrderedDict": self._dict,
            "collections.Counter": lambda *_: Inert("a Counter"),
            "collections.defaultdict": lambda *_: Pairs([]),
            "torch._utils._rebuild_tensor": self._tensor,
            "torch._utils._rebuild_tensor_v2": self._tensor,
            "torch._utils._rebuild_tensor_v3": self._typed_tensor,
            "torch._utils._rebuild_parameter": _parameter,
            "torch._utils._rebuild_parameter_with_state": _parameter,
            "torch.nn.parameter.Parameter": _parameter,
            "torch._tensor._rebuild_from_type_v2": self._with_attributes,
        }

    def construct(self, name: str, arguments: tuple[Any, ...]) -> Any:
        if known := self._known.get(name):
            return known(*arguments[:9])
        if name in _HARMLESS:
            return Inert(name)
        if name in _UNREAD_TENSORS:
            cause, hint = _UNREAD_TENSORS[name]
            return Inert(name, (f"this tensor {cause}", hint))
        cause = f"this is a pickled {name}, and burnstore runs no pickled code"
        return Inert(name, (cause, SAVE_STATE))

    def storage(self, described: Any) -> Any:
        if type(described) is not tuple or type(described[0]) is not str:
            raise TypeError
        if described[0] == "module":  # the older layout keeps a class beside its source code
            return described[1]
        label, kind, key, _, count, *rest = described[:6]
        if label != "storage" or type(kind) is not Name or type(key) is not str:
            raise TypeError
        name = kind.text.rpartition(".")[2]
        dtype = _STORAGES.get(name)
        width = dtype.itemsize if dtype else _FOREIGN_WIDTHS[name]
        known_count, known_width = self.storage_sizes.setdefault(key, (_size(count), width))
        if known_count * known_width != count * width:
            raise ValueError
        self._limits.check("tensors", len(self.storage_sizes), "storages")
        start = _size(rest[0][1]) * width if rest and type(rest[0]) is tuple else 0
        return Storage(key, dtype or name.removesuffix("Storage"), start)

    def _dict(self, entries: Any = ()) -> Pairs:
        """Python 2 passed the entries as an argument."""
        self._copied += len(entries)
        self._limits.check("values", self._copied, "values")
        return Pairs([part for key, value in entries for part in (key, value)])

    def _tensor(
        self,
        storage: Any,
        offset: Any,
        shape: Any,
        strides: Any,
        _requires_grad: Any = None,
        _hooks: Any = None,
        flags: Any = None,
        *,
        dtype: DType | str | None = None,
    ) -> Tensor | Inert:
        if type(storage) is Inert and storage.refusal:
            return storage
        if not (type(storage) is Storage and type(shape) is type(strides) is tuple):
            raise TypeError
        if len(shape) != len(strides):
            raise ValueError
        self._limits.check("rank", len(shape), "dimensions")
        dtype = dtype or storage.dtype
        if not isinstance(dtype, DType):
            return Inert(dtype, (f"Burn has no tensors of type {dtype}", _AS_PLAIN))
        if type(flags) is Pairs and flags.flat:
            return Inert("a view", ("this tensor is a negated view", "Save its .clone()"))
        sizes, steps = tuple(map(_size, shape)), tuple(map(_size, strides))
        return Tensor(storage, dtype, _size(offset), sizes, steps)

    def _typed_tensor(self, *arguments: Any) -> Tensor | Inert:
        if type(dtype := arguments[6]) is not Name:
            raise TypeError
        return self._tensor(
            *arguments[:6], *arguments[7:], dtype=_DTYPES.get(dtype.text, dtype.text)
        )

    def _with_attributes(self, rebuild: Any, _class: Any, arguments: Any, _state: Any) -> Any:
        if type(rebuild) is not Name or type(arguments) is not tuple or "from_type" in rebuild.text:
            raise TypeError
        return self.construct(rebuild.text, arguments)


def _parameter(tensor: Any, *_: Any) -> Any:
    if type(tensor) not in (Tensor, Inert):
        raise TypeError
    return tensor
