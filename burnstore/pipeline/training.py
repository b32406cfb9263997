"""Optimizer and scheduler records as the burnpacks that Burn 0.22 resumes from."""

from ..core.checkpoint import Checkpoint
from ..formats.catalogue import Target
from .reading import Job


def as_training_pack(checkpoint: Checkpoint, target: Target, job: Job) -> Checkpoint:
    """The readers already give optimizer state the names of 0.22."""
    return checkpoint
