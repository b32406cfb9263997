"""The fixed list of what a pickle may construct. Each entry is ours: none is imported or run."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Any

from ...core.dtypes import BY_TORCH_NAME, NUMPY_NAMES, DType
from ...core.limits import Limits
from ..unreadable import UnreadableEntry, foreign_type
from .pickles import Inert, Name, Pairs, named

SAVE_STATE = "Save the state dict instead: torch.save(model.state_dict(), path)"
_AS_PLAIN = "Save it as a dense tensor of floats, integers or bools"
QUANTIZED = UnreadableEntry(
    "quantized",
    "this is quantized by PyTorch",
    "Convert the model that it was made from, or save each weight's .dequantize()",
)
_BY_BITSANDBYTES = UnreadableEntry(
    "quantized", "this is quantized by bitsandbytes", "Convert the model that it was made from"
)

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
_NUMPY_CODES = {
    f"{dtype.value[0]}{dtype.itemsize}": dtype for dtype in NUMPY_NAMES if dtype != "bf16"
}

# Functions and lower-case classes that make the settings which scripts save beside their weights.
_HARMLESS = frozenset(
    {"torch.device", "torch.serialization._get_layout", "_codecs.encode", "numpy.dtype"}
    | {"functools.partial", "collections.deque", "re._compile", "array._array_reconstructor"}
    | {f"datetime.{name}" for name in ("date", "time", "datetime", "timedelta", "timezone")}
    | {
        f"{module}.{name}"
        for modules, names in (
            ("builtins __builtin__", "set frozenset bytes bytearray complex slice getattr object"),
            ("builtins __builtin__", "range xrange"),
            ("numpy.core.multiarray numpy._core.multiarray", "scalar _reconstruct"),
            ("numpy.core.numeric numpy._core.numeric", "_frombuffer"),
            ("numpy.random._pickle", "__randomstate_ctor __generator_ctor __bit_generator_ctor"),
        )
        for module in modules.split()
        for name in names.split()
    }
)
_UNREAD_TENSORS = {
    "torch._utils._rebuild_qtensor": QUANTIZED,
    "torch._utils._rebuild_sparse_tensor": UnreadableEntry(
        "sparse", "this tensor is sparse", "Save its .to_dense()"
    ),
    "torch._utils._rebuild_nested_tensor": UnreadableEntry(
        "nested", "this tensor is nested", _AS_PLAIN
    ),
    "torch._utils._rebuild_meta_tensor_no_storage": UnreadableEntry(
        "meta",
        "this tensor was on the meta device, so it has no values",
        "Save the model after loading its weights",
    ),
    **{
        f"torch.nn.parameter.Uninitialized{name}": UnreadableEntry(
            "uninitialized", "this tensor has no values yet", "Run the model once before saving it"
        )
        for name in ("Parameter", "Buffer")
    },
}
_QUANTIZING_PACKAGES = ("torchao", "optimum.quanto", "quanto", "bitsandbytes", "hqq")
_NEGATED = UnreadableEntry("negated", "this tensor is a negated view", "Save its .clone()")


def pickled(name: str) -> UnreadableEntry:
    cause = f"this is a pickled {name}, and burnstore runs no pickled code"
    return UnreadableEntry("object", cause, SAVE_STATE)


@dataclass(frozen=True, slots=True)
class Storage:
    """`start` counts bytes into the storage `key`, for a view of it in a very old file."""

    key: str
    dtype: DType | str
    start: int = 0
    inline: bytes | None = None
    """The bytes, where the pickle itself holds them."""


@dataclass(frozen=True, slots=True)
class PickledTensor:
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
        self._copied = self._inline_bytes = 0
        self.storage_sizes: dict[str, tuple[int, int]] = {}
        """The count and the width of each storage's elements."""
        self._known: dict[str, Callable[..., Any]] = {
            "collections.OrderedDict": self._dict,
            "collections.defaultdict": lambda *_: Pairs([]),
            "torch._utils._rebuild_tensor": self._tensor,
            "torch._utils._rebuild_tensor_v2": self._tensor,
            "torch._utils._rebuild_tensor_v3": self._typed_tensor,
            "torch._utils._rebuild_parameter": _parameter,
            "torch._utils._rebuild_parameter_with_state": _parameter,
            "torch.nn.parameter.Parameter": _parameter,
            "torch._tensor._rebuild_from_type": self._with_attributes,
            "torch._tensor._rebuild_from_type_v2": self._with_attributes,
            "torch._utils._rebuild_wrapper_subclass": _wrapper,
            "torch._utils._rebuild_device_tensor_from_cpu_tensor": _parameter,
            "torch._utils._rebuild_device_tensor_from_numpy": self._from_numpy,
            "torch._utils._rebuild_xla_tensor": self._from_numpy,
            "copyreg._reconstructor": _reconstructed,
            "copy_reg._reconstructor": _reconstructed,
        }

    def construct(self, name: str, arguments: tuple[Any, ...]) -> Any:
        if known := self._known.get(name):
            return known(*arguments[:9])
        if name in _UNREAD_TENSORS:
            return Inert(name, arguments, _UNREAD_TENSORS[name])
        is_class = name.rpartition(".")[2].lstrip("_")[:1].isupper()
        return Inert(name, arguments, None if is_class or name in _HARMLESS else pickled(name))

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
    ) -> PickledTensor | Inert:
        if type(storage) is Inert and storage.refusal:
            return storage
        if not (type(storage) is Storage and type(shape) is type(strides) is tuple):
            raise TypeError
        if len(shape) != len(strides):
            raise ValueError
        self._limits.check("rank", len(shape), "dimensions")
        dtype = dtype or storage.dtype
        if not isinstance(dtype, DType):
            return Inert(dtype, (shape,), foreign_type(dtype))
        if type(flags) is Pairs and flags.flat:
            return Inert("a view", (shape,), _NEGATED)
        sizes, steps = tuple(map(_size, shape)), tuple(map(_size, strides))
        return PickledTensor(storage, dtype, _size(offset), sizes, steps)

    def _typed_tensor(self, *arguments: Any) -> PickledTensor | Inert:
        if type(dtype := arguments[6]) is not Name:
            raise TypeError
        return self._tensor(
            *arguments[:6], *arguments[7:], dtype=BY_TORCH_NAME.get(dtype.text, dtype.text)
        )

    def _with_attributes(self, rebuild: Any, _class: Any, arguments: Any, state: Any) -> Any:
        if type(rebuild) is not Name or type(arguments) is not tuple or "from_type" in rebuild.text:
            raise TypeError
        return _parameter(self.construct(rebuild.text, arguments), state)

    def _from_numpy(self, array: Any, dtype: Any, *_: Any) -> PickledTensor | Inert:
        """How torch saved a tensor of an XLA device until 2.4."""
        if type(array) is not Inert or type(dtype) is not Name:
            raise TypeError
        if array.state is None:  # protocol 5
            data, element, shape, order = array.arguments[:4]
        else:
            _, shape, element, is_fortran, data = array.state
            order = "F" if is_fortran is True else "C"
        if type(data) is Inert and type(text := data.arguments[0]) is str:
            data = text.encode("latin-1")
        if type(element) is not Inert or type(shape) is not tuple or type(data) is not bytes:
            raise TypeError
        self._inline_bytes += len(data)
        self._limits.check("header_bytes", self._inline_bytes, "bytes of arrays")
        self._limits.check("rank", len(shape), "dimensions")
        stored = _NUMPY_CODES.get(code) if type(code := element.arguments[0]) is str else None
        # NumPy has no bf16, so such a tensor was widened, and stays so.
        if stored is None or element.state[1] == ">" or order not in ("C", "F"):
            return Inert(dtype.text, (shape,), foreign_type(dtype.text))
        sizes = tuple(map(_size, shape))
        strides = (
            prod(sizes[:at] if order == "F" else sizes[at + 1 :]) for at in range(len(sizes))
        )
        return PickledTensor(Storage("", stored, inline=data), stored, 0, sizes, tuple(strides))


def _parameter(tensor: Any, *rest: Any) -> Any:
    if type(tensor) not in (PickledTensor, Inert):
        raise TypeError
    attributes = named(rest[-1], most=64) if rest else {}
    if any(attributes.get(name) is not None for name in ("quant_state", "SCB")):
        return Inert("a parameter", (getattr(tensor, "shape", ()),), _BY_BITSANDBYTES)
    return tensor


def _wrapper(cls: Any, *arguments: Any) -> Inert:
    """A tensor of a class that keeps its values in its own way."""
    if type(cls) is not Name:
        raise TypeError
    refusal = pickled(cls.text)._replace(what="subclass", hint=_AS_PLAIN)
    for package in _QUANTIZING_PACKAGES:
        if cls.text.startswith(f"{package}."):
            refusal = QUANTIZED._replace(cause=f"this is quantized by {package}")
    return Inert(cls.text, arguments, refusal)


def _reconstructed(cls: Any, _base: Any, value: Any) -> Inert:
    """How protocol 1 makes an object."""
    if type(cls) is not Name:
        raise TypeError
    entries = value if type(value) is Pairs else Pairs([])
    return Inert(cls.text, (value,), entries=entries, items=value if type(value) is list else [])
