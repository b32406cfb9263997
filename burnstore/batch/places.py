"""Whether a path that the user gave is one checkpoint, or a folder with checkpoints in it."""

from typing import TYPE_CHECKING

from ..checkpoint import Checkpoint
from ..locations.base import Location
from ..pipeline.job import Job
from ..pipeline.neighbours import Neighbours

if TYPE_CHECKING:
    from ..reports.comparison import Comparison
    from ..reports.diff import Tolerance


def is_collection(place: Location) -> bool:
    """Whether it is a glob, or a folder that is not one Hugging Face model."""
    if place.is_folder():
        return not _holds_one_model(place)
    return "*" in place.globbable and not place.peek()


def compare_places(
    first: Location | Checkpoint, second: Location | Checkpoint, job: Job, tolerance: "Tolerance"
) -> "Comparison":
    """Compares two checkpoints, or two folders of them."""
    from ..reports.diff import compare_files

    folders = [side for side in (first, second) if isinstance(side, Location) and side.is_folder()]
    if len(folders) < 2 or not any(map(is_collection, folders)):
        return compare_files(first, second, job, tolerance)
    from .differences import FolderPair

    return FolderPair(folders[0].remembering(), folders[1].remembering(), job, tolerance).compare()


def _holds_one_model(folder: Location) -> bool:
    """Whether a folder is one Hugging Face model, rather than a place with checkpoints in it."""
    from ..formats.shards import weight_files

    address = folder.folder()
    weights = weight_files(address) if address else []
    if not weights:
        return False
    names = folder.names()
    if any(
        n in ("Cargo.toml", "checkpoint") or n.endswith((".mpk", ".mpk.gz", ".bpk")) for n in names
    ):
        return False
    if "config.json" not in names and any(child.is_folder() for child in folder.children()):
        return False
    is_sharded = "-of-" in weights[0]
    return len(weights) == 1 or is_sharded or "transformers_weights" in Neighbours(folder).config
