"""From Burn's names and layout to PyTorch's, where no PyTorch model is at hand."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from ...schema.types import Enum, Items, Option, Schema, Struct, Type, Vec
from .clues import Clues
from .fused import GATES, LAYERS, PROJECTIONS, SIDES
from .kinds import CONV1D, NORM, PARAM, Rules, Verdict, suits, torch_fields
from .moves import Move, Plan
from .tree import Branch

_CUSTOM = Verdict(PARAM, "its module is no built-in")
_BURN_LAYERS = {
    frozenset(name.partition(".")[0] for name in names.values()): names for names in LAYERS.values()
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


def _layer_children(branch: Branch) -> dict[str, Branch] | None:
    """The children of a transformer layer, under PyTorch's names."""
    names = _BURN_LAYERS.get(frozenset(branch.children))
    if not (names and _holds_linears(branch.children["pwff"], {"linear_inner", "linear_outer"})):
        return None
    inner = {f"pwff.{name}": child for name, child in branch.children["pwff"].children.items()}
    return {theirs: (branch.children | inner)[ours] for theirs, ours in names.items()}


def _inside(layout: Type | None, step: str) -> Type | None:
    """The type of a child, where the schema names it. Built-in modules are not entered."""
    match layout:
        case Option():
            return _inside(layout.inner, step)
        case Struct(fields=parts) | Enum(variants=parts):
            return dict(parts).get(step)
        case Items() if step.isdecimal() and int(step) < len(layout.items):
            return layout.items[int(step)]
        case Vec():
            return layout.item
    return None


def _is_variant(branch: Branch, layout: Type | None) -> bool:
    """Whether the only child is an enum's variant: without a schema, by its capital letter."""
    if branch.leaves or len(branch.children) != 1:
        return False
    while isinstance(layout, Option):
        layout = layout.inner
    [name] = branch.children
    if (branch.kind, name) == ("InstanceNorm", "group_norm"):  # a level that only Burn 0.13 has
        return True
    if isinstance(layout, Enum):
        return name in dict(layout.variants)
    return name[:1].isupper() and not (isinstance(layout, Struct) and layout.name)


class _Planner:
    def __init__(
        self,
        clues: Clues,
        rules: Rules,
        fuse: bool,
        origins: Mapping[str, Move] | None,
        kinds_complete: bool,
    ) -> None:
        self._clues, self._rules, self._fuse = clues, rules, fuse
        self._origins, self._kinds_complete = origins, kinds_complete

    def _was_inserted(self, branch: Branch) -> bool:
        """A file that came from PyTorch records each tensor that was given a variant."""
        if self._origins is None:
            return True
        [variant] = branch.children
        names = (each.prefix + field for each in branch.walk() for field in each.leaves)
        origin = self._origins.get(next(names))
        return origin is not None and variant not in origin.torch.split(".")

    def sites(self, branch: Branch, prefix: str, layout: Type | None) -> Iterator[_Site]:
        if self._fuse and (fused := list(_fused_sites(branch, prefix))):
            yield from fused
            return
        yield _Site(branch, prefix)
        unnamed = _is_variant(self._clues.whole(branch), layout) and self._was_inserted(branch)
        children = (self._fuse and _layer_children(branch)) or branch.children
        for name, child in children.items():
            inner = prefix if unnamed else f"{prefix}{name}."
            yield from self.sites(child, inner, _inside(layout, child.name))

    def verdict(self, site: _Site) -> Verdict:
        branch, reason = site.branch, "the file or the schema says so"
        if ruled := self._rules.of(branch):
            return ruled
        if site.linear:
            return self._clues.linear(branch, "it is part of a module that PyTorch fuses")
        if not (branch.kind and suits(branch.kind, branch)):
            if self._kinds_complete and branch.rank("weight") == 2:
                return _CUSTOM
            return self._clues.of(branch)
        if branch.kind == "Linear" and self._origins is None:
            return self._clues.linear(branch, reason)
        return Verdict(branch.kind, reason)

    def move(self, site: _Site, field: str, verdict: Verdict) -> Move:
        branch, name = site.branch, site.branch.prefix + field
        ruled = self._rules.of_matrix(branch, field)
        turn = (ruled or verdict).kind == "Linear" and bool(ruled or field == "weight")
        origin = (self._origins or {}).get(name)
        if origin and (self._fuse or not origin.fused):
            if ruled or self._rules.of(branch):
                return replace(origin, verdict=ruled or verdict, transposed=turn)
            kind = verdict.kind if turn == origin.transposed else None
            if origin.transposed or not kind:
                is_norm = field == "gamma" and origin.torch.endswith("weight")
                kept = CONV1D if branch.kind == "Linear" else NORM if is_norm else PARAM
                kind = "Linear" if origin.transposed else kept
            return replace(origin, verdict=replace(origin.verdict, kind=kind))
        usual = (torch_fields(verdict.kind).get(field, field), 0, 1)
        torch, part, parts = site.joins.get(field, usual)
        return Move(site.prefix + torch, name, ruled or verdict, turn, part, parts)


def plan_export(
    root: Branch,
    clues: Clues,
    rules: Rules,
    fuse: bool,
    schema: Schema | None,
    origins: Mapping[str, Move] | None,
) -> Plan:
    complete = schema is not None and schema.has_constants
    plan, planner = Plan(from_torch=False), _Planner(clues, rules, fuse, origins, complete)
    for site in planner.sites(root, "", schema.root if schema else None):
        if not site.branch.leaves:
            continue
        verdict = planner.verdict(site)
        moves = [planner.move(site, field, verdict) for field in site.branch.leaves]
        by_field = dict(zip(site.branch.leaves, moves, strict=True))
        if by_field.get("weight", moves[0]).verdict.kind is None:
            plan.undecided.append((site.branch, verdict))
        elif verdict is _CUSTOM and origins is None:
            plan.custom.append(site.branch.path)
        plan.moves += moves
    return plan


def kinds_for_torch(moves: list[Move]) -> dict[str, str]:
    """By PyTorch's paths, so that the way back needs no clues."""
    return {
        move.torch.rpartition(".")[0]: kind
        for move in moves
        if (kind := move.verdict.kind) and kind != NORM
        if move.torch.rpartition(".")[2] == "weight"
    }
