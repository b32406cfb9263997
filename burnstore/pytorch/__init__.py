"""PyTorch in the library: the adapters, `PytorchStore`, and live modules. torch stays optional."""

from .adapters import BurnToPyTorchAdapter, PyTorchToBurnAdapter
from .modules import TorchWeights, load_into, saving_module
from .store import PytorchStore

__all__ = [
    "BurnToPyTorchAdapter",
    "PyTorchToBurnAdapter",
    "PytorchStore",
    "TorchWeights",
    "load_into",
    "saving_module",
]
