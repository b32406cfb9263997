"""Read, write and convert the checkpoints of the Burn deep-learning framework."""

from importlib import import_module as _import_module

# Each name is imported on first use, so that the command line starts at once. Type checkers read
# __init__.pyi instead, and a test keeps the two alike.
_NAMES = {
    "api": "cast convert diff inspect load load_into open save trace verify",
    "batch": "convert_many inventory upgrade",
    "checkpoint": "Checkpoint",
    "checkpoint.snapshot": "TensorSnapshot",
    "core.dtypes": "DType",
    "core.errors": """
        BurnstoreError BurnstoreWarning ConversionError FormatError OptionError SchemaError
    """,
    "core.limits": "Limits",
    "burn_api.module.classes": "Module",
    "nn": "nn",
    "pipeline.outcome": "Report",
    "reports.comparison": "Comparison Difference",
    "reports.description": "Description TensorDescription",
    "reports.verdict": "Verdict",
    "burn_api.recorders.recorder": "Recorder",
    "burn_api.recorders.failures": "RecorderError",
    "burn_api.recorders.by_format": """
        BytesRecorder BinBytesRecorder NamedMpkBytesRecorder
        FileRecorder BinFileRecorder BinGzFileRecorder JsonGzFileRecorder PrettyJsonFileRecorder
        NamedMpkFileRecorder NamedMpkGzFileRecorder
        DefaultFileRecorder DefaultRecorder CompactRecorder SensitiveCompactRecorder
        NoStdTrainingRecorder NoStdInferenceRecorder DebugRecordSettings
    """,
    "burn_api.recorders.settings": """
        PrecisionSettings HalfPrecisionSettings FullPrecisionSettings DoublePrecisionSettings
    """,
    "burn_api.stores.store": "ModuleStore BurnpackStore PytorchStore SafetensorsStore",
    "burn_api.stores.entries": "PackTensor snapshot_to_tensor tensor_to_snapshot",
    "burn_api.weights.adapters": """
        ModuleAdapter ChainAdapter FloatCastAdapter HalfPrecisionAdapter IdentityAdapter
    """,
    "burn_api.weights.filters": "KeyRemapper PathFilter",
    "burn_api.weights.results": "ApplyError ApplyResult StoreError",
    "burn_api.weights.torch_adapters": "BurnToPyTorchAdapter PyTorchToBurnAdapter",
}
_HOMES = {name: home for home, names in _NAMES.items() for name in names.split()}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> object:
    if name == "__version__":
        return _import_module("importlib.metadata").version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = _import_module(f"{__name__}.{_HOMES[name]}")
    value = globals()[name] = home if name == _HOMES[name] else getattr(home, name)
    return value


def __dir__() -> list[str]:
    return __all__
