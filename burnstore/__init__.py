"""Read, write and convert the checkpoints of the Burn deep-learning framework."""

from importlib import import_module as _import_module

# Each name is imported on first use, so that the command line starts at once. Type checkers read
# __init__.pyi instead, and a test keeps the two alike.
_NAMES = {
    "api": "cast convert load open save",
    "batch": "convert_many",
    "core.checkpoint": "Checkpoint",
    "core.dtypes": "DType",
    "core.errors": "BurnstoreError BurnstoreWarning FormatError SchemaError",
    "core.limits": "Limits",
    "core.snapshot": "TensorSnapshot",
    "module.base": "Module",
    "nn": "nn",
    "pipeline.converting": "Report",
    "pytorch": "BurnToPyTorchAdapter PyTorchToBurnAdapter PytorchStore load_into",
    "recorders.base": "Recorder",
    "recorders.errors": "RecorderError",
    "recorders.formats": """
        BytesRecorder BinBytesRecorder NamedMpkBytesRecorder
        FileRecorder BinFileRecorder BinGzFileRecorder JsonGzFileRecorder PrettyJsonFileRecorder
        NamedMpkFileRecorder NamedMpkGzFileRecorder
        DefaultFileRecorder DefaultRecorder CompactRecorder SensitiveCompactRecorder
    """,
    "recorders.settings": """
        PrecisionSettings HalfPrecisionSettings FullPrecisionSettings DoublePrecisionSettings
    """,
    "stores.adapters": """
        ModuleAdapter ChainAdapter FloatCastAdapter HalfPrecisionAdapter IdentityAdapter
    """,
    "stores.base": "ModuleStore BurnpackStore SafetensorsStore",
    "stores.bridge": "PackTensor snapshot_to_tensor tensor_to_snapshot",
    "stores.paths": "KeyRemapper PathFilter",
    "stores.results": "ApplyError ApplyResult StoreError",
}
_HOMES = {name: home for home, names in _NAMES.items() for name in names.split()}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = _import_module(f"{__name__}.{_HOMES[name]}")
    value = globals()[name] = home if name == _HOMES[name] else getattr(home, name)
    return value


def __dir__() -> list[str]:
    return __all__
