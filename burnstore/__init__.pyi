from . import nn
from .api import cast, convert, diff, inspect, load, load_into, open, save, verify
from .batch import convert_many, inventory, upgrade
from .burn_api.module.classes import Module
from .burn_api.recorders.by_format import (
    BinBytesRecorder,
    BinFileRecorder,
    BinGzFileRecorder,
    BytesRecorder,
    CompactRecorder,
    DebugRecordSettings,
    DefaultFileRecorder,
    DefaultRecorder,
    FileRecorder,
    JsonGzFileRecorder,
    NamedMpkBytesRecorder,
    NamedMpkFileRecorder,
    NamedMpkGzFileRecorder,
    NoStdInferenceRecorder,
    NoStdTrainingRecorder,
    PrettyJsonFileRecorder,
    SensitiveCompactRecorder,
)
from .burn_api.recorders.failures import RecorderError
from .burn_api.recorders.recorder import Recorder
from .burn_api.recorders.settings import (
    DoublePrecisionSettings,
    FullPrecisionSettings,
    HalfPrecisionSettings,
    PrecisionSettings,
)
from .burn_api.stores.entries import PackTensor, snapshot_to_tensor, tensor_to_snapshot
from .burn_api.stores.store import BurnpackStore, ModuleStore, PytorchStore, SafetensorsStore
from .burn_api.weights.adapters import (
    ChainAdapter,
    FloatCastAdapter,
    HalfPrecisionAdapter,
    IdentityAdapter,
    ModuleAdapter,
)
from .burn_api.weights.filters import KeyRemapper, PathFilter
from .burn_api.weights.results import ApplyError, ApplyResult, StoreError
from .burn_api.weights.torch_adapters import BurnToPyTorchAdapter, PyTorchToBurnAdapter
from .checkpoint import Checkpoint
from .checkpoint.snapshot import TensorSnapshot
from .core.dtypes import DType
from .core.errors import (
    BurnstoreError,
    BurnstoreWarning,
    ConversionError,
    FormatError,
    OptionError,
    SchemaError,
)
from .core.limits import Limits
from .pipeline.doors import Report
from .reports.comparison import Comparison, Difference
from .reports.description import Description, TensorDescription
from .reports.verdict import Verdict

__version__: str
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
    "Comparison",
    "ConversionError",
    "DType",
    "DebugRecordSettings",
    "DefaultFileRecorder",
    "DefaultRecorder",
    "Description",
    "Difference",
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
    "NoStdInferenceRecorder",
    "NoStdTrainingRecorder",
    "OptionError",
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
    "TensorDescription",
    "TensorSnapshot",
    "Verdict",
    "cast",
    "convert",
    "convert_many",
    "diff",
    "inspect",
    "inventory",
    "load",
    "load_into",
    "nn",
    "open",
    "save",
    "snapshot_to_tensor",
    "tensor_to_snapshot",
    "upgrade",
    "verify",
]
