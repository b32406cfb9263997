"""The one list of checks that judges a port, whoever proposed it.

A check changes the port where it finds the fact that it needs, and otherwise adds a doubt.
"""

from ...checkpoint.types import Schema
from ..evidence import ModelView
from ..port import Port
from .kinds import check_kinds, check_own_structs, check_parametrizations
from .norms import check_norm_offsets, check_norm_order
from .rotary import check_rotary

_LAYOUT_CHECKS = (check_own_structs, check_kinds, check_norm_order)
_CONVENTION_CHECKS = (check_norm_offsets, check_rotary)


def check_layout(port: Port, view: ModelView, schema: Schema | None) -> None:
    """Runs the checks that also hold where the Burn model computes just as the PyTorch one does."""
    for check in _LAYOUT_CHECKS:
        check(port, view, schema)


def check_port(port: Port, view: ModelView, schema: Schema | None, keeps_conventions: bool) -> None:
    """Runs every check. With `keeps_conventions`, values change only if the user asks."""
    check_layout(port, view, schema)
    if schema is None:  # which would have a place for them, or refuse them
        check_parametrizations(port, view, may_keep=keeps_conventions)
    if view.evidence.rotary or not keeps_conventions:
        for check in _CONVENTION_CHECKS:
            check(port, view, schema)
