"""Finding where each PyTorch module goes in a Burn model, with a schema or without one."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ..checkpoint.types import (
    CONST,
    EnumType,
    Items,
    Option,
    Schema,
    Struct,
    Tensor,
    Type,
    Unknown,
    Vec,
)
from ..core.dtypes import burn_shape
from ..core.errors import listing
from ..core.frozen import frozen_with_slots
from ..core.messages import Use
from ..core.names import is_index, names_variant
from ..modules.clues import why_dropped
from ..modules.kinds import PARAM, burn_kind
from ..modules.rules import KindRuleSet, glob_for_module
from ..modules.tree import Branch
from ..releases import DEFAULT_FOR_RECORDS
from ..schema.builtins import child_type, field_for, resolve
from ..schema.mismatch import only_reading
from ..schema.roots import likeliest_root
from .fused import burn_forms
from .port import Doubt

_WRAPPERS = ("module", "_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module")
_ALIASES = {"weight": ("weight", "gamma", "alpha"), "bias": ("bias", "beta")}


@frozen_with_slots
class Site:
    """A PyTorch module, and its prefix in Burn."""

    branch: Branch
    prefix: str
    derived: bool
    """Whether the prefix comes from taking a fused module apart."""
    kind: str | None = None
    """What the schema has there."""
    fields: dict[str, str] | None = None
    """The schema's name for each tensor that it has a place for; None if it lacks the module."""


@dataclass
class Alignment:
    sites: list[Site] = field(default_factory=list)
    faults: int = 0
    doubts: list[Doubt] = field(default_factory=list)

    def add(self, other: "Alignment") -> None:
        self.sites += other.sites
        self.faults += other.faults
        self.doubts += other.doubts

    def outline(self) -> list[object]:
        return [(site.prefix, site.kind, site.fields) for site in self.sites]

    def count_placed(self) -> int:
        """Counts the tensors that have a place."""
        return sum(len(site.fields or ()) for site in self.sites)


def _forms(branch: Branch, rules: KindRuleSet) -> Iterator[Branch]:
    ruled = rules.of(branch)
    return iter(()) if branch.derived or (ruled and ruled.kind == PARAM) else burn_forms(branch)


def _wrapped(branch: Branch) -> Branch | None:
    """Returns the module inside a wrapper such as DataParallel's, if this is one."""
    is_wrapper = len(branch.children) == 1 and not branch.leaves
    return next(
        (branch.children.get(n) for n in _WRAPPERS if is_wrapper and n in branch.children), None
    )


def usual_sites(
    branch: Branch,
    rules: KindRuleSet,
    prefix: str = "",
    derived: bool = False,
    unwrap: bool = False,
) -> Iterator[Site]:
    """Yields the sites without a schema: paths stay as they are, except inside fused modules."""
    # Further down, `module` is as likely to be a field's own name.
    while unwrap and (inner := _wrapped(branch)) and not (prefix and inner.name == "module"):
        branch = inner
    branch = next(_forms(branch, rules), branch)
    derived |= branch.derived
    yield Site(branch, prefix, derived)
    for name, child in branch.children.items():
        yield from usual_sites(child, rules, f"{prefix}{name}.", derived, unwrap)


def _as_they_are(branch: Branch, prefix: str, derived: bool) -> Iterator[Site]:
    yield Site(branch, prefix, derived)
    for name, child in branch.children.items():
        yield from _as_they_are(child, f"{prefix}{name}.", derived)


def resolved_type(layout: Type) -> Type:
    """An unknown type takes nothing here. Fitting the result reports it, if it matters."""
    return CONST if isinstance(layout, Unknown) else resolve(layout, DEFAULT_FOR_RECORDS)


def _plain(layout: Type) -> Type:
    layout = resolved_type(layout)
    return _plain(layout.inner) if isinstance(layout, Option) else layout


def has_tensors(layout: Type, always: bool) -> bool:
    """Whether a field of this type holds a tensor: always, or at least for some value."""
    match layout := resolved_type(layout):
        case Struct():
            return any(has_tensors(kind, always) for _, kind in layout.fields)
        case Items():
            return any(has_tensors(kind, always) for kind in layout.items)
        case EnumType():
            return (all if always else any)(has_tensors(k, always) for _, k in layout.variants)
        case Option(inner) | Vec(inner):
            return not always and has_tensors(inner, always)
    return isinstance(layout, Tensor)


def _variants(layout: Type, branch: Branch) -> dict[str, Type]:
    """Returns the variants of an enum, which a file shows as a struct. Other types have none."""
    if isinstance(layout, EnumType):
        return dict(layout.variants)
    if not isinstance(layout, Struct) or layout.name is not None:
        return {}
    fields = dict(layout.fields)
    shown = fields.keys() & {*branch.children, *branch.leaves}
    return fields if not shown and all(names_variant(name) for name in fields) else {}


class _Aligner:
    def __init__(self, schema: Schema, rules: KindRuleSet) -> None:
        self._schema, self._rules = schema, rules

    def align(self, layout: Type, branch: Branch, prefix: str, derived: bool) -> Alignment:
        layout = _plain(layout)
        if (inner := _wrapped(branch)) and (
            isinstance(layout, Vec) or child_type(layout, inner.name) is None
        ):
            return self.align(layout, inner, prefix, derived)
        if variants := _variants(layout, branch):
            return self._variant(variants, branch, prefix, derived)
        best = None
        for trial in self._trials(layout, branch, prefix, derived):
            if best is None or trial.faults < best.faults:
                best = trial
            if not best.faults:
                break
        return best or self._unplaced(branch, prefix, derived)

    def _trials(
        self, layout: Type, branch: Branch, prefix: str, derived: bool
    ) -> Iterator[Alignment]:
        for forms in ([branch], _forms(branch, self._rules)):
            for form in forms:
                for fields, names in self._arrangements(layout, form):
                    yield self._place(layout, fields, names, form, prefix, derived or form.derived)

    def _arrangements(
        self, layout: Type, branch: Branch
    ) -> Iterator[tuple[dict[str, Type], dict[str, str]]]:
        """Yields the schema's fields, with each way to rename the children of a Sequential."""
        indices = sorted(filter(is_index, branch.children), key=int)
        match layout:
            case Struct():
                yield dict(layout.fields), {}
            case Items():
                fields = {str(index): kind for index, kind in enumerate(layout.items)}
                yield fields, {}
                holders = [name for name, kind in fields.items() if has_tensors(kind, False)]
                if len(holders) == len(indices):
                    yield fields, dict(zip(indices, holders, strict=True))
            case Vec():
                closes = has_tensors(layout.item, always=True)
                names = {name: str(at) if closes else name for at, name in enumerate(indices)}
                places = [*names.values(), *filter(is_index, branch.leaves)]
                yield dict.fromkeys(places, layout.item), names

    def _place(
        self,
        layout: Type,
        fields: dict[str, Type],
        names: dict[str, str],
        branch: Branch,
        prefix: str,
        derived: bool,
    ) -> Alignment:
        result, free, placed = Alignment(), dict(fields), {}
        for name, leaf in branch.leaves.items():
            for alias in _ALIASES.get(name, (name, f"r#{name}", field_for(name))):
                if alias not in free or (alias != name and alias in branch.leaves):
                    continue
                if isinstance(wanted := _plain(free[alias]), Tensor):
                    placed[name] = alias
                    del free[alias]
                    result.faults += not self._could_be(leaf.shape, wanted, prefix + alias)
                    break
            else:
                result.faults += not why_dropped(branch, name, leaf)
        result.sites.append(Site(branch, prefix, derived, self._kind(layout, prefix), placed))
        for name, child in branch.children.items():
            name = f"r#{name}" if f"r#{name}" in free else names.get(name, name)
            name = field_for(name) if name not in free and field_for(name) in free else name
            if name in free:
                result.add(self.align(free.pop(name), child, f"{prefix}{name}.", derived))
            else:
                result.add(self._unplaced(child, f"{prefix}{name}.", derived))
        result.faults += sum(has_tensors(kind, always=True) for kind in free.values())
        return result

    def _could_be(self, shape: tuple[int, ...], wanted: Tensor, name: str) -> bool:
        shape = burn_shape(shape)
        if self._schema.tensors is not None:
            known = self._schema.tensors.get(name)
            return known is not None and burn_shape(known.shape) in (shape, shape[::-1])
        return wanted.rank is None or (wanted.rank or 1) == len(shape)

    def _kind(self, layout: Type, prefix: str) -> str | None:
        if isinstance(layout, Struct) and layout.builtin:
            return layout.name
        # A flat file without kinds shows every module as a struct of bare tensors.
        return self._schema.kinds.get(prefix[:-1], PARAM if self._schema.has_constants else None)

    def _unplaced(self, branch: Branch, prefix: str, derived: bool) -> Alignment:
        sites = list(_as_they_are(branch, prefix, derived))
        faults = sum(
            not why_dropped(site.branch, *item)
            for site in sites
            for item in site.branch.leaves.items()
        )
        return Alignment(sites, faults)

    def _variant(
        self, variants: dict[str, Type], branch: Branch, prefix: str, derived: bool
    ) -> Alignment:
        if named := variants.keys() & {*branch.children, *branch.leaves}:
            fields = {name: variants[name] for name in named}
            return self._place(Struct(None, ()), fields, {}, branch, prefix, derived)
        trials = {
            name: self.align(kind, branch, f"{prefix}{name}.", derived)
            for name, kind in variants.items()
            if has_tensors(kind, always=False)
        }
        if not trials:
            return self._unplaced(branch, prefix, derived)
        fewest = min(trial.faults for trial in trials.values())
        best = {name: trial for name, trial in trials.items() if trial.faults == fewest}
        ruled = self._rules.of(branch)
        kind = burn_kind(ruled.kind if ruled else branch.kind)
        best = {name: each for name, each in best.items() if each.sites[0].kind == kind} or best
        result = next(iter(best.values()))
        if len(best) > 1 and not fewest:
            result.doubts.append(_two_variants(branch, best))
        return result


def _two_variants(branch: Branch, trials: dict[str, Alignment]) -> Doubt:
    kinds = [trial.sites[0].kind for trial in trials.values()]
    if len(set(kinds)) == len(kinds) and not {None, PARAM} & set(kinds):
        options = [Use(kind=(glob_for_module(branch), kind)) for kind in kinds]
    else:
        pattern = f"^{re.escape(branch.prefix)}"
        literal = branch.prefix.replace("\\", "\\\\").replace("$", "$$")
        options = [Use(rename=(pattern, f"{literal}{name}.")) for name in trials]
    text = f"{branch.path} fits several variants of its enum: {listing(trials)}"
    return Doubt("variant", text, options=tuple(options))


def fits(root: Branch, schema: Schema, rules: KindRuleSet) -> bool:
    return not _Aligner(schema, rules).align(schema.root, root, "", False).faults


def align(root: Branch, schemas: Sequence[Schema], rules: KindRuleSet) -> tuple[Alignment, Schema]:
    """Aligns with the candidate root that fits, or else with the one that takes most tensors."""
    trials = [(one, _Aligner(one, rules).align(one.root, root, "", False)) for one in schemas]
    if whole := [(schema, trial) for schema, trial in trials if not trial.faults]:
        schema, chosen = only_reading(whole, Alignment.outline)
    else:
        scores = [(trial.count_placed(), trial.faults) for _, trial in trials]
        sites = _as_they_are(root, "", False)
        names = [site.prefix + name for site in sites for name in site.branch.leaves]
        schema, chosen = trials[likeliest_root(schemas, names, scores)]
    return chosen, schema
