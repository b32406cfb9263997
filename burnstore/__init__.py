"""Read, write and convert the checkpoints of the Burn deep-learning framework."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .api import cast, convert, load, open, save
    from .core.checkpoint import Checkpoint
    from .core.dtypes import DType
    from .core.errors import BurnstoreError, BurnstoreWarning, FormatError, SchemaError
    from .core.limits import Limits
    from .core.snapshot import TensorSnapshot
    from .pipeline.converting import Report

__all__ = [
    "BurnstoreError",
    "BurnstoreWarning",
    "Checkpoint",
    "DType",
    "FormatError",
    "Limits",
    "Report",
    "SchemaError",
    "TensorSnapshot",
    "cast",
    "convert",
    "load",
    "open",
    "save",
]

# Each name is imported on first use, so that the command line starts at once.
_HOMES = {
    "api": "cast convert load open save",
    "core.checkpoint": "Checkpoint",
    "core.dtypes": "DType",
    "core.errors": "BurnstoreError BurnstoreWarning FormatError SchemaError",
    "core.limits": "Limits",
    "core.snapshot": "TensorSnapshot",
    "pipeline.converting": "Report",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for home, names in _HOMES.items():
            if name in names.split():
                value = globals()[name] = getattr(import_module(f"{__name__}.{home}"), name)
                return value
        if name == "nn":
            return import_module(f"{__name__}.nn")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
