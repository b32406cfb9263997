"""Modules that PyTorch arranges otherwise than Burn: attention, recurrent layers, transformers."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from ..core.errors import ConversionError
from ..core.messages import Message
from ..core.names import join_path, parent_of
from ..modules.kinds import PARAM
from ..modules.rules import glob_for_module
from ..modules.tree import Branch, Leaf

PROJECTIONS = ("query", "key", "value")
_APART = ("q_proj_weight", "k_proj_weight", "v_proj_weight")
# In the order of PyTorch's rows, which is not the order of Burn's fields.
GATES = {
    "Lstm": ("input_gate", "forget_gate", "cell_gate", "output_gate"),
    "Gru": ("reset_gate", "update_gate", "new_gate"),
    "Rnn": ("gate",),
}
SIDES = {"ih": "input_transform", "hh": "hidden_transform"}
_SHARED = {
    "linear1": "pwff.linear_inner",
    "linear2": "pwff.linear_outer",
    "norm1": "norm_1",
    "norm2": "norm_2",
}
LAYERS = {
    "TransformerEncoderLayer": {"self_attn": "mha", **_SHARED},
    "TransformerDecoderLayer": {
        "self_attn": "self_attn",
        "multihead_attn": "cross_attn",
        **_SHARED,
        "norm3": "norm_3",
    },
}
# With `norm_first`, a Burn layer opens with its last norm, where PyTorch opens with its first.
_NORMS_IF_FIRST = {
    "TransformerEncoderLayer": {"norm1": "norm_2", "norm2": "norm_1"},
    "TransformerDecoderLayer": {"norm1": "norm_3", "norm2": "norm_1", "norm3": "norm_2"},
}
_RECURRENT = re.compile("(weight|bias)_(ih|hh|hr)(?:_l([0-9]{1,4}))?(_reverse)?")


def layer_names(kind: str, norm_first: bool) -> dict[str, str]:
    """Maps PyTorch's name for each child of a transformer layer to Burn's."""
    return LAYERS[kind] | (_NORMS_IF_FIRST[kind] if norm_first else {})


def _derived(source: Branch, kind: str | None, children: dict[str, Branch] | None = None) -> Branch:
    return Branch(source.prefix, {}, children or {}, kind, source.parent, derived=True)


def _refusal(branch: Branch, leaf: Leaf, cause: str) -> ConversionError:
    return ConversionError(
        cause,
        tensor=leaf.tensor.name,
        hint=Message(
            "Pass {kind} to keep its tensors as they are", kind=(glob_for_module(branch), PARAM)
        ),
    )


def _part(branch: Branch, leaf: Leaf, rank: int, part: int, parts: int) -> Leaf:
    if len(leaf.shape) != rank or leaf.shape[0] % parts:
        raise _refusal(branch, leaf, f"{list(leaf.shape)} cannot be split into {parts} parts")
    return Leaf(leaf.tensor, part, parts)


def _is_attention(branch: Branch) -> bool:
    if branch.rank("in_proj_weight") == 2:
        return True
    return _APART[0] in branch.leaves and all(branch.rank(field) == 2 for field in _APART)


def _attention(branch: Branch) -> Branch:
    form, left = _derived(branch, "MultiHeadAttention"), dict(branch.leaves)
    joined = {field: left.pop(f"in_proj_{field}", None) for field in ("weight", "bias")}
    for part, name in enumerate(PROJECTIONS):
        linear = form.children[name] = _derived(branch, "Linear")
        if not joined["weight"]:
            linear.leaves["weight"] = left.pop(f"{name[0]}_proj_weight")
        for field, leaf in joined.items():
            if leaf:
                linear.leaves[field] = _part(branch, leaf, 1 + (field == "weight"), part, 3)
    form.leaves = left
    return _adopting(form, branch, {"out_proj": "output"})


def _adopting(form: Branch, source: Branch, names: dict[str, str]) -> Branch:
    for name, child in source.children.items():
        holder, (*steps, last) = form, names.get(name, name).split(".")
        for step in steps:
            holder = holder.children.setdefault(step, _derived(source, "PositionWiseFeedForward"))
        if last in holder.children:
            raise ConversionError("two modules would get this name", tensor=source.prefix + last)
        is_linear = name in names and child.rank("weight") == 2 and "norm" not in name
        holder.children[last] = replace(child, kind="Linear", derived=True) if is_linear else child
    return form


def _recurrent_layers(branch: Branch) -> list[Branch]:
    cells: dict[int, dict[str, dict[tuple[str, str], Leaf]]] = {}
    for field, leaf in branch.leaves.items():
        if not (match := _RECURRENT.fullmatch(field)):
            return []
        if match[2] == "hr":
            raise _refusal(branch, leaf, "Burn's Lstm has no projection (proj_size)")
        layer = cells.setdefault(int(match[3] or 0), {})
        layer.setdefault("reverse" if match[4] else "forward", {})[match[1], match[2]] = leaf
    layers = []
    for _, directions in sorted(cells.items()):
        both = {direction: _cell(branch, leaves) for direction, leaves in directions.items()}
        first = next(iter(both.values()))
        layers.append(_derived(branch, f"Bi{first.kind}", both) if len(both) == 2 else first)
    return layers


def _cell(branch: Branch, leaves: dict[tuple[str, str], Leaf]) -> Branch:
    hidden = leaves.get(("weight", "hh"))
    shape = hidden.shape if hidden else ()
    kinds = (
        kind
        for kind, gates in GATES.items()
        if len(shape) == 2 and shape[0] == len(gates) * shape[1]
    )
    if (kind := next(kinds, None)) is None:
        cause = "no weight_hh of shape [4H, H], [3H, H] or [H, H] shows the gates of this layer"
        raise _refusal(branch, hidden or next(iter(leaves.values())), cause)
    cell, gates = _derived(branch, kind), GATES[kind]
    for part, name in enumerate(gates):
        gate = cell.children[name] = _derived(branch, "GateController")
        for (field, side), leaf in leaves.items():
            linear = gate.children.setdefault(SIDES[side], _derived(branch, "Linear"))
            linear.leaves[field] = _part(branch, leaf, 1 + (field == "weight"), part, len(gates))
    return cell


def burn_forms(branch: Branch) -> Iterator[Branch]:
    """Yields each way in which a Burn model could hold this PyTorch module, the usual first."""
    if _is_attention(branch):
        yield _attention(branch)
    elif not branch.children and (layers := _recurrent_layers(branch)):
        if len(layers) == 1:
            yield layers[0]
        stack = _derived(branch, None, {str(at): layer for at, layer in enumerate(layers)})
        yield stack
        yield _derived(branch, None, {"layers": stack})
    for kind, names in LAYERS.items():
        is_layer = branch.children.keys() == names.keys() and not branch.leaves
        if is_layer and _is_attention(branch.children["self_attn"]):
            yield _adopting(_derived(branch, kind), branch, names)


def kinds_of_parts(sources: Mapping[str, str]) -> dict[str, str]:
    """Returns the kinds of the Burn modules that hold the parts of PyTorch's fused modules.

    `sources` gives the PyTorch name that each Burn tensor comes from.
    """
    kinds, feed_forwards = {}, []
    cells = {gates[0]: kind for kind, gates in GATES.items()}
    for name, source in sources.items():
        if not name.endswith(".weight"):
            continue
        holder, _, role = parent_of(name).rpartition(".")
        torch_field = source.rpartition(".")[2]
        if role == "query" and torch_field in ("in_proj_weight", "q_proj_weight"):
            kinds[holder] = "MultiHeadAttention"
        elif role == SIDES["hh"] and torch_field.startswith("weight_hh"):
            kinds[holder] = "GateController"
            cell, _, gate = holder.rpartition(".")
            if gate in cells:
                kinds[cell] = cells[gate]
                if torch_field.endswith("_reverse") and cell.rpartition(".")[2] == "reverse":
                    kinds[parent_of(cell)] = f"Bi{cells[gate]}"
        elif role == "linear_inner" and f".{source}".endswith(".linear1.weight"):
            feed_forwards.append(holder)
    for feed_forward in feed_forwards:
        layer = parent_of(feed_forward)
        for kind, names in LAYERS.items():
            if kinds.get(join_path(layer, names["self_attn"])) == "MultiHeadAttention":
                kinds |= {layer: kind, feed_forward: "PositionWiseFeedForward"}
    return kinds
