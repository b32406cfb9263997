"""Between PyTorch's names and layout and Burn's.

Both directions make a `Plan` of moves from the same evidence, in one order of trust: the user's
rules, a schema or a live module, shapes, siblings and config.json, and last of all names.
"""

from .converting import (
    Evidence,
    for_torch_module,
    from_pytorch,
    in_burn_layout,
    in_torch_layout,
    to_pytorch,
    with_declared_kinds,
)
from .live import TorchSchema, schema_of_torch

__all__ = [
    "Evidence",
    "TorchSchema",
    "for_torch_module",
    "from_pytorch",
    "in_burn_layout",
    "in_torch_layout",
    "schema_of_torch",
    "to_pytorch",
    "with_declared_kinds",
]
