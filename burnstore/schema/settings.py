"""The settings of Burn's built-ins that change what their tensors mean, and that no file stores.

`Schema.settings` keys each by a module's path, by `Struct::field`, or by `ANYWHERE` for all that it
does not list. None stands for a value that the model's code computes.
"""

from collections.abc import Iterable

from ..checkpoint.types import Schema, Struct
from ..core.names import parent_of
from .builtins import child_type, without_options

COLUMNS = "columns"
"""A Linear with the column layout stores its matrix as [out, in]."""
NORM_FIRST = "norm_first"
"""A transformer layer that normalises first uses its norms in another order."""
HAS_BIAS = "bias"
"""Burn skips the stored bias of a module that is built without one, and reports nothing."""
ANYWHERE = "*"

# The members of `Usage.rotary`.
SOME_ROTARY, BURNS_ROTARY = "some", "Burn's"


def setting_at(schema: Schema | None, setting: str, path: str, default: bool | None) -> bool | None:
    """The value of a setting for the built-in at `path`."""
    if not (schema and schema.settings):
        return default
    place, layout = ANYWHERE, without_options(schema.root)
    for step in path.split("."):
        if isinstance(layout, Struct):
            place = f"{layout.name}::{step.removeprefix('r#')}"
        layout = without_options(child_type(layout, step))
    # A Linear within another built-in is made by Burn, and not by the model's code.
    places = [path] if setting == COLUMNS and layout is None else [path, place, ANYWHERE]
    if setting == HAS_BIAS:  # which is the config of one field, and tells nothing of the others
        places = [] if layout is None else [place]
    keys = [(setting, each) for each in places]
    return next((schema.settings[key] for key in keys if key in schema.settings), default)


def unwanted_biases(names: Iterable[str], schema: Schema) -> list[str]:
    """Returns the biases of the modules that the model's code builds without one."""
    if not any(setting == HAS_BIAS for setting, _ in schema.settings):
        return []
    biases = (name for name in names if name.endswith((".bias", ".beta")))
    return [name for name in biases if setting_at(schema, HAS_BIAS, parent_of(name), True) is False]
