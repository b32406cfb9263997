"""Reports and plans replace only an earlier one of their kind, and never a file of the run."""

import re
from collections.abc import Iterable
from contextlib import closing

from ..core.errors import OptionError
from ..core.messages import Message
from ..locations.base import Address, Location
from .options import Options, mention

_HEAD = 64 << 10
# By option: what its file is called, and how every release has begun one.
_KINDS = {
    "report": ("report", rb'\{"source": "[^\n]*", "destination": [^\n]*, "status": "'),
    "save_plan": ("plan", rb"# A plan for `burnstore "),
}


def check_side_output(option: str, options: Options, others: Iterable[object]) -> None:
    """Refuses the file that `report` or `save_plan` names, if writing it would lose anything.

    `others` are what the run reads and writes, besides the files that options name. `overwrite`
    changes nothing here, since it is given for the sake of a checkpoint.
    """
    place = getattr(options, option)
    if not isinstance(place, Address):
        return
    noun, beginning = _KINDS[option]
    hint = Message("Give {} another name", mention(option))
    named = (value for name, value in vars(options).items() if name != option)
    for other in (*others, *options.schema, *named):
        if isinstance(other, Location) and other.key == place.key:
            cause = f"the {noun} would replace an input or an output of this run"
            raise OptionError(cause, path=place.name, hint=hint)
    if not ((status := place.peek()) and status.is_file and status.size):
        return
    with closing(place.open()) as source:
        if not re.match(beginning, source.read(0, _HEAD)):
            cause = f"the {noun} would replace this file, which is not an earlier {noun}"
            raise OptionError(cause, path=place.name, hint=hint)
