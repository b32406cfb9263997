"""Holding a checkpoint to its schema, as far as the user's options ask."""

from collections.abc import Sequence

from ..checkpoint import Checkpoint
from ..checkpoint.types import Schema
from ..core.errors import MismatchError, abridged, listing
from ..core.folding import fold_layers
from ..core.frozen import frozen
from ..core.limits import Limits
from ..core.messages import Message
from ..core.names import glob_matcher
from ..releases import Release
from .fit import Fit, best_fit_for
from .infer import tree_of
from .settings import unwanted_biases


@frozen
class Fitting:
    limits: Limits
    reader: Release | None
    """The release that the user named as the reader of the output."""
    allow_missing: Sequence[str]

    def fit(self, checkpoint: Checkpoint, schemas: Sequence[Schema]) -> Fit:
        """Returns the best fit, less the missing tensors that are allowed. It may be a misfit."""
        tree = tree_of(checkpoint, self.limits, schemas)
        fit = best_fit_for(schemas, tree, checkpoint, self.reader)
        mismatch, may_lack = fit.mismatch, glob_matcher(self.allow_missing)
        if lacking := [name for name in mismatch.missing if may_lack(name)]:
            mismatch.missing = [name for name in mismatch.missing if not may_lack(name)]
            names = listing(fold_layers(lacking))
            checkpoint.notices.add(f"the output lacks {names}, so load it with allow_partial(true)")
        if not mismatch and (biases := unwanted_biases(checkpoint, fit.schema)):
            hint = Message(
                "Burn would skip them without an error. Build those modules with a bias, or use"
                " {exclude} on any that is all zeros"
            )
            cause = f"{fit.schema.origin} says with_bias(false), but the file has these biases"
            raise MismatchError(cause, details=abridged(fold_layers(biases)), hint=hint)
        mismatch.add_shapes(checkpoint, fit.schema.tensors or {})
        return fit
