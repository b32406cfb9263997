"""What there is to go by in a change of layout, beside the tensors and their schema."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any

from ..checkpoint import Checkpoint
from ..checkpoint.snapshot import TensorSnapshot
from ..core.errors import BurnstoreError, SchemaError
from ..core.limits import Limits
from ..locations.base import Location
from ..modules.clues import Clues
from ..modules.rules import Rules
from ..modules.tree import Branch, grow
from .pairs import Pairing

_LARGEST_CONFIG = 16 << 20
_UNTOLD = (
    "nothing tells whether {} normalise first, so their norms were paired as if not. If they do,"
    " Burn uses them in another order: pass --norm-first, or else --no-norm-first"
)


@dataclass(frozen=True)
class Evidence:
    rules: Sequence[tuple[str, object]] = ()
    left_out: Sequence[TensorSnapshot] = ()
    """Tensors of the same file that were not selected."""
    config: Mapping[str, Any] = field(default_factory=dict)
    norm_first: bool | None = None
    limits: Limits = field(default_factory=Limits)
    dry_run: bool = False
    strict: bool = False
    rotary: str | None = None
    allow_missing: Sequence[str] = ()

    def modules_of(self, checkpoint: Checkpoint) -> tuple[Branch, Rules]:
        """The tree of modules, and the user's rules once they are checked against it."""
        require_names(checkpoint)
        root, rules = (
            grow(checkpoint.values(), checkpoint.module_kinds, self.limits),
            Rules(self.rules),
        )
        rules.check(root.walk(), checkpoint.notices)
        return root, rules

    def clues(self, checkpoint: Checkpoint, root: Branch, from_torch: bool) -> Clues:
        if self.left_out:
            root = grow(
                [*self.left_out, *checkpoint.values()], checkpoint.module_kinds, self.limits
            )
        return Clues(root, from_torch, self.config)

    def normalises_first(self, path: str, told: Iterable[bool | None], pairing: Pairing) -> bool:
        """Whether a transformer layer does: by the option, or else by the first who knows."""
        known = [answer for answer in (self.norm_first, *told) if answer is not None]
        if not known:
            pairing.note(_UNTOLD, path)
        elif len(set(known)) > 1:
            notice = (
                "the options and the models disagree on whether {} normalise first; took it that"
            )
            pairing.note(f"{notice} they do{'' if known[0] else ' not'}", path)
        return any(known[:1])


def require_names(checkpoint: Checkpoint) -> None:
    if checkpoint.origin.positional:
        raise SchemaError(
            "a bincode record holds no names, and Burn and PyTorch both go by them",
            hint="Pass --schema with the model's Rust source, or with another checkpoint of it",
        )


def config_beside(location: Location | None) -> dict[str, Any]:
    """A Hugging Face model's config.json. It is only a clue, so a bad one is as good as none."""
    folder = location.folder() if location else None
    if folder and (file := folder.child("config.json")).is_file():
        text = bytearray()
        # A dropped connection must not change the result.
        with suppress(*[BurnstoreError] * file.is_local), closing(file.open()) as source:
            text = source.read(0, _LARGEST_CONFIG)
        with suppress(ValueError, RecursionError):
            if isinstance(config := json.loads(text), dict):
                return config
    return {}
