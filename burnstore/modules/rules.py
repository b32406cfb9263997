"""The user's `--kind` rules, which come before all other evidence of a module's kind."""

import re
from collections.abc import Iterable, Sequence

from ..core.errors import OptionError, listing
from ..core.folding import exact_glob
from ..core.messages import Message, Use
from ..core.names import glob_matcher
from ..core.notices import Notices
from .kinds import Finding, kind_called, suits
from .tree import Branch


def glob_for_module(branch: Branch) -> str:
    """Returns a glob for just this module. The root's path is empty, so its weight stands in."""
    return exact_glob(branch.path or ("weight" if "weight" in branch.leaves else ""))


class _KindRule:
    def __init__(self, pattern: str, name: object) -> None:
        kind = kind_called(name)
        if kind is None:
            raise OptionError(
                f"{name!r} is not a kind of module",
                hint="Use Linear, Embedding, Conv1D (GPT-2's), LayerNorm, RmsNorm, PRelu, another"
                " of Burn's modules, or Param to leave its tensors alone",
            )
        self.pattern, self.kind, self.matches = pattern, kind, glob_matcher([pattern])
        self.finding = Finding(kind, Use(kind=(pattern, kind)), stated=True)

    def names(self, branch: Branch) -> bool:
        own = (branch.prefix + f for f in ("weight", "gamma", "alpha") if f in branch.leaves)
        return any(map(self.matches, (branch.path, *own)))

    def names_matrix(self, branch: Branch, field: str) -> bool:
        """A bare matrix must be meant, so a glob that ends in a star passes over it."""
        return (
            field != "weight"
            and branch.rank(field) == 2
            and not self.pattern.endswith("*")
            and self.matches(branch.prefix + field)
        )


class KindRuleSet:
    """A rule covers the modules that it suits. Of several, the one with the most text wins."""

    def __init__(self, given: Sequence[tuple[str, object]]) -> None:
        rules = (_KindRule(pattern, kind) for pattern, kind in reversed(given))
        self._rules = sorted(rules, key=lambda rule: -len(re.sub("[*?]", "", rule.pattern)))

    def of(self, branch: Branch) -> Finding | None:
        for rule in self._rules:
            if rule.names(branch) and suits(rule.kind, branch):
                return rule.finding
        return None

    def of_matrix(self, branch: Branch, field: str) -> Finding | None:
        for rule in self._rules:
            if rule.names_matrix(branch, field):
                return rule.finding
        return None

    def check(self, branches: Iterable[Branch], notices: Notices) -> None:
        """Refuses a rule that suits none of the modules that it names."""
        if not self._rules:
            return
        branches = list(branches)
        for rule in self._rules:
            named = [branch for branch in branches if rule.names(branch)]
            if any(suits(rule.kind, branch) for branch in named) or any(
                rule.names_matrix(branch, field) for branch in branches for field in branch.leaves
            ):
                continue
            held = [leaf.tensor for branch in named for leaf in branch.leaves.values()]
            if not held:
                option = rule.finding.reason
                notices.idle[option] = Message("{} matches no module that holds tensors", option)
                continue
            shapes = listing(f"{tensor.name} {list(tensor.shape)}" for tensor in held)
            raise OptionError(
                Message("{} does not suit {}", rule.finding.reason, shapes),
                hint="Check the glob and the kind (GPT-2's layer is Conv1D, with a capital D)",
            )
