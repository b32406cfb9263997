from . import nn
from .api import cast, convert, load, open, save
from .batch import convert_many
from .core.checkpoint import Checkpoint
from .core.dtypes import DType
from .core.errors import BurnstoreError, BurnstoreWarning, FormatError, SchemaError
from .core.limits import Limits
from .core.snapshot import TensorSnapshot
from .module.base import Module
from .pipeline.converting import Report
from .pytorch import BurnToPyTorchAdapter, PytorchStore, PyTorchToBurnAdapter, load_into
from .recorders.base import Recorder
from .recorders.errors import RecorderError
from .recorders.formats import (
    BinBytesRecorder,
    BinFileRecorder,
    BinGzFileRecorder,
    BytesRecorder,
    CompactRecorder,
    DefaultFileRecorder,
    DefaultRecorder,
    FileRecorder,
    JsonGzFileRecorder,
    NamedMpkBytesRecorder,
    NamedMpkFileRecorder,
    NamedMpkGzFileRecorder,
    PrettyJsonFileRecorder,
    SensitiveCompactRecorder,
)
from .recorders.settings import (
    DoublePrecisionSettings,
    FullPrecisionSettings,
    HalfPrecisionSettings,
    PrecisionSettings,
)
from .stores.adapters import (
    ChainAdapter,
    FloatCastAdapter,
    HalfPrecisionAdapter,
    IdentityAdapter,
    ModuleAdapter,
)
from .stores.base import BurnpackStore, ModuleStore, SafetensorsStore
from .stores.bridge import PackTensor, snapshot_to_tensor, tensor_to_snapshot
from .stores.paths import KeyRemapper, PathFilter
from .stores.results import ApplyError, ApplyResult, StoreError

__all__ = [
    "ApplyError",
    "ApplyResult",
    "BinBytesRecorder",
    "BinFileRecorder",
    "BinGzFileRecorder",
    "BurnToPyTorchAdapter",
    "BurnpackStore",
    "BurnstoreError",
    "BurnstoreWarning",
    "BytesRecorder",
    "ChainAdapter",
    "Checkpoint",
    "CompactRecorder",
    "DType",
    "DefaultFileRecorder",
    "DefaultRecorder",
    "DoublePrecisionSettings",
    "FileRecorder",
    "FloatCastAdapter",
    "FormatError",
    "FullPrecisionSettings",
    "HalfPrecisionAdapter",
    "HalfPrecisionSettings",
    "IdentityAdapter",
    "JsonGzFileRecorder",
    "KeyRemapper",
    "Limits",
    "Module",
    "ModuleAdapter",
    "ModuleStore",
    "NamedMpkBytesRecorder",
    "NamedMpkFileRecorder",
    "NamedMpkGzFileRecorder",
    "PackTensor",
    "PathFilter",
    "PrecisionSettings",
    "PrettyJsonFileRecorder",
    "PyTorchToBurnAdapter",
    "PytorchStore",
    "Recorder",
    "RecorderError",
    "Report",
    "SafetensorsStore",
    "SchemaError",
    "SensitiveCompactRecorder",
    "StoreError",
    "TensorSnapshot",
    "cast",
    "convert",
    "convert_many",
    "load",
    "load_into",
    "nn",
    "open",
    "save",
    "snapshot_to_tensor",
    "tensor_to_snapshot",
]
