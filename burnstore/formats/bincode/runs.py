"""Plans with which a kernel reads a long Vec, since a walk in Python costs microseconds a field."""

from typing import Any

from ... import _codec
from ...checkpoint.types import Const, Option, Struct, Tensor, Type
from ...core.dtypes import DType
from ...core.errors import BurnstoreError
from ...core.limits import Limits
from ...releases import Release
from ...schema.builtins import resolve
from .wire import VALUES_FOR_A_TENSOR

Steps = tuple[int, Any]
SHORTEST_RUN = 16
MOST_LEVELS = 8


class _TooIntricate(Exception):
    pass


def steps_for(
    item: Type, release: Release, tags: dict[int, tuple[str, DType]], limits: Limits
) -> Steps | None:
    """The kernel's steps, if each item surely holds a parameter, and too little to pass a limit."""
    values = sure_params = 0

    def step_for(layout: Type, level: int, optional: bool) -> Steps:
        nonlocal values, sure_params
        values += 1
        match resolve(layout, release) if level < MOST_LEVELS else None:
            case Const():
                return _codec.STEP_CONSTANT, None
            case Option(inner) if isinstance(resolve(inner, release), Tensor | Struct):
                return _codec.STEP_OPTION, step_for(inner, level + 1, True)
            case Struct(fields=fields):
                steps = ((name, step_for(kind, level + 1, optional)) for name, kind in fields)
                return _codec.STEP_STRUCT, tuple(steps)
            case Tensor(element, int(rank), True) if (
                0 < rank <= min(limits.rank, _codec.PLAIN_RANK)
            ):
                sure_params += not optional
                allowed = {
                    index: (name, dtype, dtype.itemsize)
                    for index, (name, dtype) in tags.items()
                    if dtype.element == element
                }
                return _codec.STEP_PARAM, (rank, allowed)
        raise _TooIntricate

    try:
        whole = step_for(item, 0, False) if tags else None
    except (_TooIntricate, BurnstoreError):
        return None
    return whole if values <= VALUES_FOR_A_TENSOR * sure_params else None
