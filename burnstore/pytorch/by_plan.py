"""Working out the recipes of Burn's tensors from the plan file that imported them."""

from collections.abc import Mapping
from dataclasses import replace

from ..checkpoint import Checkpoint
from ..checkpoint.recipes import TRANSPOSE
from ..checkpoint.snapshot import TensorSnapshot
from ..checkpoint.types import Schema
from ..core.dtypes import Shape
from ..core.errors import ConversionError, abridged, listing
from ..core.folding import fold_layers
from ..core.messages import Message
from ..core.payloads import Payload
from ..modules.kinds import torch_fields
from ..transforms.operations import WEIGHT_NORM, Permute, Reshape, Rows, parse_step
from .by_structure import Reconstruction
from .checks import check_port
from .evidence import Evidence, ModelView, require_names
from .live import TorchSchema
from .plan_file.reading import PlanFile
from .plan_file.rules import Expander, Rule
from .port import WEIGHT_NORMS, Pair, Port, Proposer


def _needs_original(cause: str, tensor: str) -> ConversionError:
    hint = Message("Pass the original checkpoint as {schema}")
    return ConversionError(cause, tensor=tensor, hint=hint)


def _sources_of(rule: Rule, burn: Expander) -> list[str]:
    """Returns the names of the PyTorch tensors behind those that the rule made."""
    names, fields = [], torch_fields(rule.kind)
    for source in rule.sources:
        backwards = Rule(source, (rule.name,), ranges=rule.ranges)
        for pair in burn.pairs(backwards):
            path, _, field = pair.name.rpartition(".")
            is_module = pair.name.count(".") > source.count(".")
            names.append(f"{path}.{fields.get(field, field)}" if is_module else pair.name)
    return names


def _pairs_in(rule: Rule, original: Expander) -> list[Pair]:
    """Returns the rule's pairs, or none if the original checkpoint lacks its sources."""
    try:
        return original.pairs(rule)
    except ConversionError:
        return []


def _shape_before(pair: Pair, shape: Shape) -> Shape:
    """Follows the steps backwards. After a split, the source has at least the rows returned."""
    if pair.sources[1:]:
        raise _needs_original("the plan does not show the sizes of the joined rows", pair.name)
    for step in reversed(pair.all_steps):
        operation = parse_step(step)
        if isinstance(operation, Reshape):
            raise _needs_original("the plan does not show its shape before reshaping", pair.name)
        if step == TRANSPOSE:
            shape = shape[::-1]
        elif isinstance(operation, Permute) and sorted(operation.axes) == [*range(len(shape))]:
            shape = tuple(shape[operation.axes.index(axis)] for axis in range(len(shape)))
        elif isinstance(operation, Rows):
            shape = (operation.stop, *shape[1:])
    return shape


def _blank(name: str, shape: Shape, like: TensorSnapshot) -> TensorSnapshot:
    return TensorSnapshot(name, like.dtype, shape, Payload())


def _infer_sources(
    rule: Rule, tensors: Mapping[str, TensorSnapshot], burn: Expander
) -> list[tuple[Pair, TensorSnapshot]]:
    """Returns the rule's pairs, each with its source as far as Burn's tensor shows that."""
    like = next(iter(tensors.values()))
    names = Expander({name: _blank(name, (), like) for name in _sources_of(rule, burn)})
    found = []
    for pair in names.pairs(rule):
        if WEIGHT_NORM in pair.steps:  # which stays folded
            endings = (gain for gain, _ in WEIGHT_NORMS if pair.sources[0].endswith(gain))
            source = pair.sources[0].removesuffix(next(endings, "weight")) + "weight"
            pair = replace(pair, sources=(source,), steps=pair.steps[1:])
        if (tensor := tensors.get(pair.name)) is not None:
            found.append((pair, _blank(pair.sources[0], _shape_before(pair, tensor.shape), tensor)))
    return found


def _pair_up(
    plan: PlanFile, tensors: Mapping[str, TensorSnapshot], original: Mapping[str, TensorSnapshot]
) -> tuple[list[Pair], dict[str, TensorSnapshot]]:
    """Returns the plan's pairs, and those of their sources that the original does not have."""
    known, burn = Expander(original), Expander(tensors)
    pairs, inferred = dict[str, Pair](), dict[str, TensorSnapshot]()
    for rule in plan.rules:
        with plan.blame_line(rule.name):
            if not (own := _pairs_in(rule, known)):
                for pair, source in _infer_sources(rule, tensors, burn):
                    own.append(pair)
                    earlier = inferred.get(source.name, source)
                    inferred[source.name] = max(earlier, source, key=lambda each: each.shape)
            for pair in own:
                if pairs.setdefault(pair.name, pair) is not pair:
                    raise ConversionError(f"{pair.name} is made twice", hint="Correct the plan")
    return list(pairs.values()), {n: each for n, each in inferred.items() if n not in original}


def _require_covered(
    plan: PlanFile, pairs: list[Pair], weights: Checkpoint, whole: set[str]
) -> None:
    made = {pair.name for pair in pairs}
    unplanned = [f"not in the plan: {n}" for n in fold_layers(n for n in weights if n not in made)]
    absent = [f"not in the file: {n}" for n in fold_layers(sorted(made - whole))]
    if unplanned or absent:
        raise ConversionError(
            f"these are not the tensors that {plan.name} makes",
            details=abridged([*unplanned, *absent]),
            hint=Message("Give each tensor a rule in the plan, or leave it out with {exclude}"),
        )


def _tell_differences(
    port: Port, inferred: list[str], model: TorchSchema, weights: Checkpoint
) -> None:
    used = {name for pair in port.pairs for name in pair.sources} | model.buffers
    if dropped := [name for name in model.state if name not in used]:
        names = listing(fold_layers(dropped))
        weights.notices.add(f"the plan leaves these out, so take them from the original: {names}")
    if inferred:
        names = listing(fold_layers(inferred))
        weights.notices.add(
            f"the original model lacks these tensors, so change its config to use them: {names}"
        )


def reconstruct_by_plan(
    weights: Checkpoint, plan: PlanFile, schema: Schema | None, evidence: Evidence
) -> Reconstruction:
    """Imports by the plan, on paper. `schema` may be the original checkpoint, for its sizes."""
    require_names(weights)
    model = schema if isinstance(schema, TorchSchema) else None
    original = model.state if model else Checkpoint({})
    whole = {each.name: each for each in evidence.left_out} | weights.tensors
    pairs, inferred = _pair_up(plan, whole, original)
    _require_covered(plan, pairs, weights, set(whole))
    state = replace(original, tensors=original.tensors | inferred, notices=weights.notices)
    port = Port(Proposer.PLAN_FILE, pairs)
    if model:
        _tell_differences(port, list(inferred), model, weights)
    if model or evidence.rotary:  # an import would have added the steps that these call for
        view = ModelView(state, replace(evidence, left_out=()), from_torch=True)
        check_port(port, view, None, keeps_conventions=False)
    chosen = [pair for pair in port.pairs if pair.name in weights]
    return Reconstruction(
        {pair.name: pair.recipe(state) for pair in chosen},
        {pair.name: pair.finding for pair in chosen},
        port.doubts,
    )
