"""Telling the Linears with the column layout, whose matrix Burn transposes as it loads it."""

from collections.abc import Callable, Mapping, Sequence

from ..checkpoint import Checkpoint
from ..checkpoint.types import Schema
from ..core.names import parent_of
from ..modules.widths import output_axes
from ..schema.settings import COLUMNS, setting_at


def columns_by_bias(checkpoint: Checkpoint) -> dict[str, bool]:
    """Tells whether each weight is stored as [out, in], where a bias or a width shows that."""
    return {name: axis == 0 for name, axis in output_axes(checkpoint).items()}


def columns_test(
    shown: Mapping[str, bool], schemas: Sequence[Schema]
) -> Callable[[str], bool | None]:
    """Whether a Linear's weight is stored as [out, in], by what shapes have `shown` or by code.

    Where neither tells, a model that is seen to use that layout leaves it open, with None.
    """
    telling = [schema for schema in schemas if any(s == COLUMNS for s, _ in schema.settings)]
    otherwise = None if any(shown.values()) else False

    def has_columns(name: str) -> bool | None:
        if name in shown:
            return shown[name]
        answers = {setting_at(schema, COLUMNS, parent_of(name), False) for schema in telling}
        return answers.pop() if len(answers) == 1 else None if answers else otherwise

    return has_columns
