"""From Burn's names and layout to PyTorch's, where no PyTorch model is at hand."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from ..checkpoint import Checkpoint
from ..checkpoint.facts import TorchName
from ..checkpoint.types import Enum, Schema, Struct, Type
from ..core.names import names_variant
from ..modules.clues import Clues, bias_axis
from ..modules.rules import CONV1D, NORM, PARAM, Finding, Rules, for_columns, suits, torch_fields
from ..modules.tree import Branch
from ..releases.modules import INSTANCE_NORM_LEVEL
from ..schema.builtins import child_type, without_options
from ..schema.settings import COLUMNS, NORM_FIRST, setting_at
from .evidence import Evidence
from .fused import GATES, LAYERS, PROJECTIONS, SIDES, layer_names
from .pairs import Pair, Pairing

_CUSTOM = Finding(PARAM, "its module is no built-in")
_BURN_LAYERS = {
    frozenset(name.partition(".")[0] for name in names.values()): kind
    for kind, names in LAYERS.items()
}


@dataclass(frozen=True)
class _Site:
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
    """The gates of a recurrent cell in PyTorch's order; none for any other module."""
    for gates in GATES.values():
        if branch.children.keys() == set(gates) and not branch.leaves:
            sides = set(SIDES.values())
            return gates if all(_holds_linears(g, sides) for g in branch.children.values()) else ()
    return ()


def _directions(branch: Branch) -> dict[str, Branch]:
    """The cells of a recurrent layer, by the suffix that PyTorch gives them."""
    if _gates(branch):
        return {"": branch}
    if branch.children.keys() == {"forward", "reverse"} and not branch.leaves:
        both = {"": branch.children["forward"], "_reverse": branch.children["reverse"]}
        return both if all(map(_gates, both.values())) else {}
    return {}


def _stack(branch: Branch) -> list[dict[str, Branch]]:
    """One recurrent layer, or a list of them that one PyTorch module could be."""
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


def _fused_sites(branch: Branch, prefix: str) -> Iterator[_Site]:
    if _is_attention(branch):
        alike = len({branch.children[name].shape("weight") for name in PROJECTIONS}) == 1
        for part, name in enumerate(PROJECTIONS):
            weight = ("in_proj_weight", part, 3) if alike else (f"{name[0]}_proj_weight", 0, 1)
            joins = {"weight": weight, "bias": ("in_proj_bias", part, 3)}
            yield _Site(branch.children[name], prefix, joins, linear=True)
        yield _Site(branch.children["output"], f"{prefix}out_proj.", linear=True)
    for number, layer in enumerate(_stack(branch)):
        for suffix, cell in layer.items():
            gates = _gates(cell)
            for part, gate in enumerate(gates):
                for side, name in SIDES.items():
                    joins = {
                        each: (f"{each}_{side}_l{number}{suffix}", part, len(gates))
                        for each in ("weight", "bias")
                    }
                    yield _Site(cell.children[gate].children[name], prefix, joins, linear=True)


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
    if isinstance(layout, Enum):
        return name in dict(layout.variants)
    return names_variant(name) and not (isinstance(layout, Struct) and layout.name)


@dataclass
class _Exporter:
    clues: Clues
    rules: Rules
    evidence: Evidence
    fuse: bool
    schema: Schema | None
    history: Mapping[str, TorchName] | None
    pairing: Pairing

    def _was_inserted(self, branch: Branch) -> bool:
        """Whether PyTorch lacked this variant. History records each tensor that was given one."""
        if self.history is None:
            return True
        [variant] = branch.children
        names = (each.prefix + field for each in branch.walk() for field in each.leaves)
        torch = self.history.get(next(names))
        return torch is not None and variant not in torch.name.split(".")

    def _children(self, branch: Branch) -> dict[str, Branch]:
        """A module's children under PyTorch's names, which differ only in a transformer layer."""
        if not (self.fuse and (kind := _layer_kind(branch))):
            return branch.children
        first = order_in_history(self.history, branch.prefix)
        if first is None:
            told = setting_at(self.schema, NORM_FIRST, branch.path, None)
            first = self.evidence.normalises_first(branch.path, [told], self.pairing)
        inner = {f"pwff.{name}": child for name, child in branch.children["pwff"].children.items()}
        names = layer_names(kind, first)
        return {theirs: (branch.children | inner)[ours] for theirs, ours in names.items()}

    def sites(self, branch: Branch, prefix: str, layout: Type | None) -> Iterator[_Site]:
        if self.fuse and (fused := list(_fused_sites(branch, prefix))):
            yield from fused
            return
        yield _Site(branch, prefix)
        unnamed = _is_variant(self.clues.whole(branch), layout) and self._was_inserted(branch)
        for name, child in self._children(branch).items():
            inner = prefix if unnamed else f"{prefix}{name}."
            yield from self.sites(child, inner, child_type(layout, child.name))

    def finding(self, site: _Site) -> Finding:
        branch, reason = site.branch, "the file or the schema says so"
        if ruled := self.rules.of(branch):
            return ruled
        if site.linear:
            return self.clues.linear(branch, "it is part of a module that PyTorch fuses")
        if not (branch.kind and suits(branch.kind, branch)):
            is_custom = self.schema and self.schema.has_constants and branch.rank("weight") == 2
            return _CUSTOM if is_custom else self.clues.of(branch)
        if branch.kind != "Linear" or self.history is not None:
            return Finding(branch.kind, reason)
        if self.schema and self.schema.settings and bias_axis(branch) is None:
            columns = setting_at(self.schema, COLUMNS, branch.path, False)
            return for_columns(Finding("Linear", reason), columns)
        return self.clues.linear(branch, reason)

    def pair(self, site: _Site, field: str, finding: Finding) -> Pair:
        branch, name = site.branch, site.branch.prefix + field
        ruled = self.rules.of_matrix(branch, field)
        turn = (ruled or finding).kind == "Linear" and bool(ruled or field == "weight")
        torch = (self.history or {}).get(name)
        if torch and torch.recipe and not (ruled or self.rules.of(branch)):
            turn = torch.transposed
        if torch and (self.fuse or not torch.fused):
            if ruled or self.rules.of(branch):
                return Pair(torch._replace(transposed=turn), name, ruled or finding)
            kind = finding.kind if turn == torch.transposed else None
            if torch.transposed or not kind:
                is_norm = field == "gamma" and torch.name.endswith("weight")
                kept = CONV1D if branch.kind == "Linear" else NORM if is_norm else PARAM
                kind = "Linear" if torch.transposed else kept
            return Pair(torch, name, Finding(kind, "the file records its origin"))
        usual = (torch_fields(finding.kind).get(field, field), 0, 1)
        own, part, parts = site.joins.get(field, usual)
        return Pair(TorchName(site.prefix + own, turn, part, parts), name, ruled or finding)


def order_in_history(history: Mapping[str, TorchName] | None, prefix: str) -> bool | None:
    """Whether a transformer layer was imported as one that normalises first, if it was imported."""
    torch = (history or {}).get(f"{prefix}norm_1.gamma")
    return None if torch is None or not torch.fused else not torch.name.endswith("norm1.weight")


def pair_for_torch(
    checkpoint: Checkpoint, schema: Schema | None, evidence: Evidence, fuse: bool
) -> Pairing:
    """Pairs each tensor with its name in PyTorch, and settles the doubts."""
    (root, rules), pairing = evidence.modules_of(checkpoint), Pairing(from_torch=False)
    clues = evidence.clues(checkpoint, root, from_torch=False)
    exporter = _Exporter(clues, rules, evidence, fuse, schema, checkpoint.history, pairing)
    for site in exporter.sites(root, "", schema.root if schema else None):
        if not site.branch.leaves:
            continue
        finding = exporter.finding(site)
        pairs = {field: exporter.pair(site, field, finding) for field in site.branch.leaves}
        decided = pairs.get("weight", next(iter(pairs.values()))).finding
        if decided.kind is None or decided.guessed:
            pairing.doubts.append((site.branch, finding))
        elif finding is _CUSTOM and checkpoint.history is None:
            pairing.custom.append(site.branch.path)
        pairing.pairs += pairs.values()
    pairing.settle(root, checkpoint.notices, evidence.dry_run, evidence.strict)
    return pairing
