"""Hypothesis strategies for tensors, models and files. They need the `fuzz` extra.

Each shrinks towards few, small tensors of zeros under short names.
"""

from importlib.util import find_spec

if find_spec("hypothesis") is None:
    raise ModuleNotFoundError(
        "burnstore.strategies needs Hypothesis: pip install 'burnstore[fuzz]'", name="hypothesis"
    )

from ._checker import check_reader
from ._damage import DamagedFile, damaged_files
from ._files import File, files
from ._records import records
from ._schemas import schemas
from ._tensors import arrays, checkpoints, tensors

__all__ = [
    "DamagedFile",
    "File",
    "arrays",
    "check_reader",
    "checkpoints",
    "damaged_files",
    "files",
    "records",
    "schemas",
    "tensors",
]
