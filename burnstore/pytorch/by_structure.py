"""Working out the recipes of Burn's tensors where no PyTorch model is at hand."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ..checkpoint.recipes import TRANSPOSE, History, PlainForm, Recipe
from ..checkpoint.types import EnumType, Schema, Struct, Type
from ..core.errors import ConversionError
from ..core.names import names_variant
from ..modules.kinds import CONV1D, NORM, PARAM, Finding, for_columns, suits, torch_fields
from ..modules.tree import Branch
from ..modules.vocabulary import hints_at_table
from ..releases.modules import INSTANCE_NORM_LEVEL
from ..schema.builtins import child_type, without_options
from ..schema.settings import COLUMNS, NORM_FIRST, setting_at
from .checks.kinds import OWN_MATRIX, doubt_kinds, is_doubtful
from .checks.norms import decide_norm_order
from .evidence import ModelView
from .fused import GATES, LAYERS, PROJECTIONS, SIDES, layer_names
from .port import Doubt
from .undoing import keep_apart

_BURN_LAYERS = {
    frozenset(name.partition(".")[0] for name in names.values()): kind
    for kind, names in LAYERS.items()
}


@dataclass(frozen=True)
class _TorchSite:
    """A Burn module, and its prefix in PyTorch. `joins` are its parts of fused tensors."""

    branch: Branch
    prefix: str
    joins: dict[str, tuple[str, int, int]] = field(default_factory=dict)
    linear: bool = False


def _holds_linears(branch: Branch, names: set[str]) -> bool:
    return (
        not branch.leaves
        and branch.children.keys() == names
        and all(
            child.rank("weight") == 2
            and child.leaves.keys() <= {"weight", "bias"}
            and not child.children
            for child in branch.children.values()
        )
    )


def _is_attention(branch: Branch) -> bool:
    """PyTorch's has as many heads for keys as for queries, which CrossAttention need not."""
    return _holds_linears(branch, {*PROJECTIONS, "output"}) and (
        len({child.leaves["weight"].shape[1] for child in branch.children.values()}) == 1
    )


def _gates(branch: Branch) -> tuple[str, ...]:
    """Returns the gates of a recurrent cell in PyTorch's order. Other modules have none."""
    for gates in GATES.values():
        if branch.children.keys() == set(gates) and not branch.leaves:
            sides = set(SIDES.values())
            return gates if all(_holds_linears(g, sides) for g in branch.children.values()) else ()
    return ()


def _directions(branch: Branch) -> dict[str, Branch]:
    """Returns the cells of a recurrent layer, by the suffix that PyTorch gives them."""
    if _gates(branch):
        return {"": branch}
    if branch.children.keys() == {"forward", "reverse"} and not branch.leaves:
        both = {"": branch.children["forward"], "_reverse": branch.children["reverse"]}
        return both if all(map(_gates, both.values())) else {}
    return {}


def _stack(branch: Branch) -> list[dict[str, Branch]]:
    """Returns the recurrent layers of a module, if one PyTorch module could hold them all."""
    if layer := _directions(branch):
        return [layer]
    items = [branch.children.get(str(index)) for index in range(len(branch.children))]
    layers = [_directions(item) if item else {} for item in items]
    if branch.leaves or not layers or not all(layers):
        return []

    def outline(layer: dict[str, Branch], side: str) -> tuple[int, ...]:
        gate = next(iter(layer[""].children.values()))
        return (len(layer), len(layer[""].children), *gate.children[side].leaves["weight"].shape)

    directions, gates, size, _ = outline(layers[0], SIDES["hh"])
    follows = (directions, gates, directions * size, size)
    return layers if all(outline(layer, SIDES["ih"]) == follows for layer in layers[1:]) else []


def _fused_sites(branch: Branch, prefix: str) -> Iterator[_TorchSite]:
    if _is_attention(branch):
        alike = len({branch.children[name].shape("weight") for name in PROJECTIONS}) == 1
        for part, name in enumerate(PROJECTIONS):
            weight = ("in_proj_weight", part, 3) if alike else (f"{name[0]}_proj_weight", 0, 1)
            joins = {"weight": weight, "bias": ("in_proj_bias", part, 3)}
            yield _TorchSite(branch.children[name], prefix, joins, linear=True)
        yield _TorchSite(branch.children["output"], f"{prefix}out_proj.", linear=True)
    for number, layer in enumerate(_stack(branch)):
        for suffix, cell in layer.items():
            gates = _gates(cell)
            for part, gate in enumerate(gates):
                for side, name in SIDES.items():
                    joins = {
                        each: (f"{each}_{side}_l{number}{suffix}", part, len(gates))
                        for each in ("weight", "bias")
                    }
                    yield _TorchSite(cell.children[gate].children[name], prefix, joins, linear=True)


def _layer_kind(branch: Branch) -> str | None:
    kind = _BURN_LAYERS.get(frozenset(branch.children))
    is_layer = kind and _holds_linears(branch.children["pwff"], {"linear_inner", "linear_outer"})
    return kind if is_layer else None


def _is_variant(branch: Branch, layout: Type | None) -> bool:
    """Whether the only child is an enum's variant: without a schema, by its capital letter."""
    if branch.leaves or len(branch.children) != 1:
        return False
    layout, [name] = without_options(layout), branch.children
    if (branch.kind, name) == ("InstanceNorm", INSTANCE_NORM_LEVEL):
        return True
    if isinstance(layout, EnumType):
        return name in dict(layout.variants)
    return names_variant(name) and not (isinstance(layout, Struct) and layout.name)


REMEMBERED = Finding(None, "the file records its origin")


class Reconstruction(NamedTuple):
    """The import that would have given a checkpoint, for an export to undo."""

    recipes: dict[str, Recipe]
    findings: dict[str, Finding]
    """The kind of each tensor's module."""
    doubts: list[Doubt]


class _Reconstructor:
    def __init__(self, view: ModelView, schema: Schema | None, fuse: bool) -> None:
        self._view, self._schema, self._fuse = view, schema, fuse
        self._history = view.checkpoint.history
        self.doubts: list[Doubt] = []

    def _remembered_under(self, branch: Branch) -> Iterator[Recipe | None]:
        names = (each.prefix + field for each in branch.walk() for field in each.leaves)
        return map((self._history or {}).get, names)

    def _was_inserted(self, branch: Branch) -> bool:
        """Whether PyTorch lacked this variant. History records each tensor that was given one."""
        if self._history is None:
            return True
        [variant] = branch.children
        recipe = next(self._remembered_under(branch))
        return recipe is not None and variant not in recipe.sources[0][0].split(".")

    def _is_to_fuse(self, branch: Branch) -> bool:
        """A module whose origin is remembered goes back to that, whatever its structure."""
        return self._fuse and not any(self._remembered_under(branch))

    def _children(self, branch: Branch) -> dict[str, Branch]:
        """Returns a module's children under PyTorch's names, which differ in transformers."""
        if not ((kind := _layer_kind(branch)) and self._is_to_fuse(branch)):
            return branch.children
        told = setting_at(self._schema, NORM_FIRST, branch.path, None)
        is_first, doubt = decide_norm_order(branch.path, [told], self._view.evidence)
        if doubt:
            self.doubts.append(doubt)
        inner = {f"pwff.{name}": child for name, child in branch.children["pwff"].children.items()}
        names = layer_names(kind, is_first)
        return {theirs: (branch.children | inner)[ours] for theirs, ours in names.items()}

    def sites(self, branch: Branch, prefix: str, layout: Type | None) -> Iterator[_TorchSite]:
        if (
            self._fuse
            and (fused := list(_fused_sites(branch, prefix)))
            and self._is_to_fuse(branch)
        ):
            yield from fused
            return
        yield _TorchSite(branch, prefix)
        unfiltered = self._view.clues.unfiltered(branch)
        drops_variant = _is_variant(unfiltered, layout) and self._was_inserted(branch)
        for name, child in self._children(branch).items():
            inner = prefix if drops_variant else f"{prefix}{name}."
            yield from self.sites(child, inner, child_type(layout, child.name))

    def finding(self, site: _TorchSite) -> Finding:
        branch, clues, schema = site.branch, self._view.clues, self._schema
        reason = "the file or the schema says so"
        if ruled := self._view.rules.of(branch):
            return ruled
        if site.linear:
            return clues.linear(branch, "it is part of a module that PyTorch fuses")
        if not (branch.kind and suits(branch.kind, branch)):
            is_own = schema and schema.has_constants and branch.rank("weight") == 2
            return OWN_MATRIX if is_own else clues.of(branch)
        if self._is_lone_weight(branch):
            return clues.of(branch)
        if branch.kind != "Linear" or self._history is not None:
            return Finding(branch.kind, reason)
        if schema and schema.settings and branch.bias_axis is None:
            columns = setting_at(schema, COLUMNS, branch.path, False)
            return for_columns(Finding("Linear", reason), columns)
        return clues.linear(branch, reason)

    def _is_lone_weight(self, branch: Branch) -> bool:
        """A record shows any struct that holds only a `weight` as an Embedding."""
        schema = self._schema
        if branch.kind != "Embedding" or self._history is not None:
            return False
        is_inferred = schema is not None and schema.release is not None
        return is_inferred and not hints_at_table(branch.path)

    def recipe(self, site: _TorchSite, field: str, finding: Finding) -> tuple[Recipe, Finding]:
        """Returns one tensor's recipe, and the finding that explains it."""
        branch, tensor = site.branch, site.branch.leaves[field].tensor
        ruled_alone = self._view.rules.of_matrix(branch, field)
        finding = ruled_alone or finding
        is_matrix = len(tensor.shape) == 2 and bool(ruled_alone or field == "weight")
        usual = (torch_fields(finding.kind).get(field, field), 0, 1)
        own, part, parts = site.joins.get(field, usual)
        plain = PlainForm(site.prefix + own, finding.kind == "Linear" and is_matrix, part, parts)
        remembered = (self._history or {}).get(tensor.name)
        if remembered is None:
            return plain.recipe(tensor.shape, site.linear), finding
        if remembered.fused and not self._fuse:
            remembered = keep_apart(remembered, tensor, plain.source)
        if not finding.stated:
            return remembered, _finding_behind(remembered, field, branch.kind)
        if form := remembered.plain_form():
            form = form._replace(transposed=plain.transposed)
            return form.recipe(tensor.shape, remembered.fused), finding
        return remembered, finding


def _finding_behind(recipe: Recipe, field: str, recorded: str | None) -> Finding:
    """Returns the kind of the PyTorch module that a remembered recipe shows."""
    if recorded == "Linear" and field == "weight" and recipe.steps[-1:] != (TRANSPOSE,):
        return Finding(CONV1D, REMEMBERED.reason)
    is_norm = field == "gamma" and recipe.sources[0][0].endswith("weight")
    return Finding(recorded or (NORM if is_norm else PARAM), REMEMBERED.reason)


def reconstruct_by_structure(view: ModelView, schema: Schema | None, fuse: bool) -> Reconstruction:
    """Gives each tensor its remembered recipe, or else the usual one for its module's kind."""
    reconstructor = _Reconstructor(view, schema, fuse)
    result = Reconstruction({}, {}, reconstructor.doubts)
    doubtful: dict[str, Finding] = {}
    for site in reconstructor.sites(view.root, "", schema.root if schema else None):
        leaves = site.branch.leaves
        if not leaves:
            continue
        finding = reconstructor.finding(site)
        for step, leaf in leaves.items():
            name = leaf.tensor.name
            result.recipes[name], result.findings[name] = reconstructor.recipe(site, step, finding)
        main = (leaves.get("weight") or next(iter(leaves.values()))).tensor.name
        if is_doubtful(result.findings[main]):
            doubtful[main] = result.findings[main]
    result.doubts.extend(doubt for doubt, _, _ in doubt_kinds(doubtful, view))
    _refuse_shared_names(result.recipes, view.checkpoint.history or {})
    return result


def _refuse_shared_names(recipes: Mapping[str, Recipe], history: History) -> None:
    """Two tensors may go back to one only where an import is known to have copied it."""
    first_to_claim: dict[tuple[str, int], str] = {}
    for name, recipe in recipes.items():
        if not (plain := recipe.plain_form()):
            continue
        rival = first_to_claim.setdefault((plain.source, plain.part), name)
        if rival != name and not (name in history or rival in history):
            cause = f"{rival} and {name} would both get this name"
            raise ConversionError(cause, tensor=plain.source, hint="Exclude all but one")
