# Each name is imported as itself, or Jedi would take it for private.
from . import nn as nn
from .api import cast as cast
from .api import convert as convert
from .api import diff as diff
from .api import inspect as inspect
from .api import load as load
from .api import load_into as load_into
from .api import open as open
from .api import save as save
from .api import trace as trace
from .api import verify as verify
from .batch import convert_many as convert_many
from .batch import inventory as inventory
from .batch import upgrade as upgrade
from .burn_api.module.classes import Module as Module
from .burn_api.recorders.by_format import BinBytesRecorder as BinBytesRecorder
from .burn_api.recorders.by_format import BinFileRecorder as BinFileRecorder
from .burn_api.recorders.by_format import BinGzFileRecorder as BinGzFileRecorder
from .burn_api.recorders.by_format import BytesRecorder as BytesRecorder
from .burn_api.recorders.by_format import CompactRecorder as CompactRecorder
from .burn_api.recorders.by_format import DebugRecordSettings as DebugRecordSettings
from .burn_api.recorders.by_format import DefaultFileRecorder as DefaultFileRecorder
from .burn_api.recorders.by_format import DefaultRecorder as DefaultRecorder
from .burn_api.recorders.by_format import FileRecorder as FileRecorder
from .burn_api.recorders.by_format import JsonGzFileRecorder as JsonGzFileRecorder
from .burn_api.recorders.by_format import NamedMpkBytesRecorder as NamedMpkBytesRecorder
from .burn_api.recorders.by_format import NamedMpkFileRecorder as NamedMpkFileRecorder
from .burn_api.recorders.by_format import NamedMpkGzFileRecorder as NamedMpkGzFileRecorder
from .burn_api.recorders.by_format import NoStdInferenceRecorder as NoStdInferenceRecorder
from .burn_api.recorders.by_format import NoStdTrainingRecorder as NoStdTrainingRecorder
from .burn_api.recorders.by_format import PrettyJsonFileRecorder as PrettyJsonFileRecorder
from .burn_api.recorders.by_format import SensitiveCompactRecorder as SensitiveCompactRecorder
from .burn_api.recorders.failures import RecorderError as RecorderError
from .burn_api.recorders.recorder import Recorder as Recorder
from .burn_api.recorders.settings import DoublePrecisionSettings as DoublePrecisionSettings
from .burn_api.recorders.settings import FullPrecisionSettings as FullPrecisionSettings
from .burn_api.recorders.settings import HalfPrecisionSettings as HalfPrecisionSettings
from .burn_api.recorders.settings import PrecisionSettings as PrecisionSettings
from .burn_api.stores.entries import PackTensor as PackTensor
from .burn_api.stores.entries import snapshot_to_tensor as snapshot_to_tensor
from .burn_api.stores.entries import tensor_to_snapshot as tensor_to_snapshot
from .burn_api.stores.store import BurnpackStore as BurnpackStore
from .burn_api.stores.store import ModuleStore as ModuleStore
from .burn_api.stores.store import PytorchStore as PytorchStore
from .burn_api.stores.store import SafetensorsStore as SafetensorsStore
from .burn_api.weights.adapters import ChainAdapter as ChainAdapter
from .burn_api.weights.adapters import FloatCastAdapter as FloatCastAdapter
from .burn_api.weights.adapters import HalfPrecisionAdapter as HalfPrecisionAdapter
from .burn_api.weights.adapters import IdentityAdapter as IdentityAdapter
from .burn_api.weights.adapters import ModuleAdapter as ModuleAdapter
from .burn_api.weights.filters import KeyRemapper as KeyRemapper
from .burn_api.weights.filters import PathFilter as PathFilter
from .burn_api.weights.results import ApplyError as ApplyError
from .burn_api.weights.results import ApplyResult as ApplyResult
from .burn_api.weights.results import StoreError as StoreError
from .burn_api.weights.torch_adapters import BurnToPyTorchAdapter as BurnToPyTorchAdapter
from .burn_api.weights.torch_adapters import PyTorchToBurnAdapter as PyTorchToBurnAdapter
from .checkpoint import Checkpoint as Checkpoint
from .checkpoint.snapshot import TensorSnapshot as TensorSnapshot
from .core.dtypes import DType as DType
from .core.errors import BurnstoreError as BurnstoreError
from .core.errors import BurnstoreWarning as BurnstoreWarning
from .core.errors import ConversionError as ConversionError
from .core.errors import FormatError as FormatError
from .core.errors import OptionError as OptionError
from .core.errors import SchemaError as SchemaError
from .core.limits import Limits as Limits
from .pipeline.outcome import Report as Report
from .reports.comparison import Comparison as Comparison
from .reports.comparison import Difference as Difference
from .reports.description import Description as Description
from .reports.description import TensorDescription as TensorDescription
from .reports.verdict import Verdict as Verdict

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
    "trace",
    "upgrade",
    "verify",
]
