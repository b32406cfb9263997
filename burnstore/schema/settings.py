"""The settings of Burn's built-ins that change what their tensors mean, and that no file stores.

`Schema.settings` keys each by a module's path, by `Struct::field`, or by `ANYWHERE` for all that it
does not list. None stands for a value that the model's code computes.
"""

from ..checkpoint.types import Schema, Struct
from .builtins import child_type, without_options

COLUMNS = "columns"
"""A Linear with the column layout stores its matrix as [out, in]."""
NORM_FIRST = "norm_first"
"""A transformer layer that normalises first uses its norms in another order."""
ANYWHERE = "*"

# The members of `Usage.rotary`.
SOME_ROTARY, BURNS_ROTARY, HALVES_ROTARY = "some", "Burn's", "halves"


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
    keys = [(setting, each) for each in places]
    return next((schema.settings[key] for key in keys if key in schema.settings), default)
