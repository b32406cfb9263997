"""What there is to go by in a change of layout, beside the tensors and their schema."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ..checkpoint import Checkpoint
from ..checkpoint.snapshot import TensorSnapshot
from ..core.errors import SchemaError
from ..core.limits import Limits
from ..core.messages import Message
from ..core.names import parent_of
from ..modules.clues import Clues
from ..modules.rules import KindRuleSet
from ..modules.tree import Branch, grow_tree
from .config import Config


@dataclass(frozen=True)
class Evidence:
    """What the user has said, by the options of the same names, and what selecting left out."""

    kind: Sequence[tuple[str, object]] = ()
    norm_first: bool | None = None
    rotary: str | None = None
    allow_missing: Sequence[str] = ()
    accept: Collection[str] = ()
    key: str | None = None
    strict: bool = False
    dry_run: bool = False
    limits: Limits = field(default_factory=Limits)
    left_out: Sequence[TensorSnapshot] = ()
    """Tensors of the same file that were not selected."""


class ModelView:
    """A checkpoint as a tree of modules, with all that can tell their kinds."""

    def __init__(self, checkpoint: Checkpoint, evidence: Evidence, from_torch: bool) -> None:
        require_names(checkpoint)
        self.checkpoint, self.evidence, self._from_torch = checkpoint, evidence, from_torch
        self.root = grow_tree(checkpoint.values(), checkpoint.module_kinds, evidence.limits)
        self.rules = KindRuleSet(evidence.kind)
        self.rules.check(self.root.walk(), checkpoint.notices)

    @property
    def config(self) -> Config:
        """The config.json beside a PyTorch checkpoint. It says nothing of Burn's tensors."""
        return self.checkpoint.origin.config if self._from_torch else {}

    @cached_property
    def clues(self) -> Clues:
        root = self.root
        if self.evidence.left_out:
            tensors = [*self.evidence.left_out, *self.checkpoint.values()]
            root = grow_tree(tensors, self.checkpoint.module_kinds, self.evidence.limits)
        return Clues(root, self._from_torch, self.config)

    def module_holding(self, name: str) -> Branch:
        return self.root.at(parent_of(name))


def require_names(checkpoint: Checkpoint) -> None:
    if checkpoint.origin.positional:
        raise SchemaError(
            "a bincode record holds no names, and Burn and PyTorch both go by them",
            hint=Message(
                "Pass {schema} with the model's Rust source, or with another checkpoint of it"
            ),
        )


def declared_kinds(checkpoint: Checkpoint, evidence: Evidence) -> dict[str, str]:
    """Returns what `--kind` says where the layout stays, for `--half` and for the metadata."""
    view = ModelView(checkpoint, evidence, from_torch=False)
    findings = ((branch.path, view.rules.of(branch)) for branch in view.root.walk())
    return {path: finding.kind for path, finding in findings if finding and finding.kind}
