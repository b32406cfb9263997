"""The one way from PyTorch's layout to Burn's: propose a port, check it, and carry it out."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..checkpoint import Checkpoint
from ..checkpoint.facts import Orientation
from ..checkpoint.types import Schema
from ..core.messages import Message, Placeholder, Use
from ..core.names import parent_of
from ..core.questions import MATCH, ask_to_accept
from ..modules.rules import KindRuleSet
from ..schema.fit import Fit
from ..schema.fitting import Fitting
from ..schema.infer import schema_of
from ..schema.mismatch import compare_tensors
from ..transforms.plan import apply_plan
from .align import fits
from .asking import raise_questions, settle_by_lines
from .by_name import propose_by_name
from .checks import check_port
from .evidence import Evidence, ModelView
from .live import TorchSchema, torch_model_among
from .optimizer_entries import require_model_alone
from .orientation import require_orientation
from .plan_file.reading import PlanFile, propose_by_plan, read_lines
from .plan_file.writing import plan_text, proposal_lines, report_lines
from .port import BY_PLAN, NO_PLACE, Port, Proposer, describe_recipe
from .weight_norms import Folds, add_folds, as_if_folded, find_folds

_PROPOSAL = "matching proposes these pairs. It can be wrong, so check each one"


@dataclass(frozen=True)
class ImportRequest:
    """Where an import is to lead, and who is to propose its pairs."""

    schemas: Sequence[Schema] = ()
    guide: Checkpoint | None = None
    """A Burn checkpoint whose structure to follow where there is no schema. It may differ."""
    plan: PlanFile | None = None
    match: bool = False
    saves_plan: bool = False
    keeps_conventions: bool = False
    """Whether to leave the rotary order and the scales of norms as they are, without asking."""
    irrelevant_questions: tuple[str, ...] = ()
    answered_lines: tuple[str, ...] = ()
    """Answers to the port's questions, as the lines of a plan that the questions offer."""
    fitting: Fitting | None = None
    """How to hold the result to its schema. None where the caller does that itself."""


def import_checkpoint(
    source: Checkpoint, request: ImportRequest, evidence: Evidence
) -> tuple[Checkpoint, Sequence[Schema]]:
    """Returns the tensors in Burn's layout, and the schemas that describe them."""
    require_orientation(source, Orientation.PYTORCH, _option_behind(request))
    schemas, model = request.schemas, torch_model_among(request.schemas)
    if model and not (request.plan or request.match):
        source = _with_kinds_of(model, source)
        if request.guide or not model.is_mirror:
            schemas, model = (), None
    is_mirror = model is not None and model.is_mirror
    folds: Folds = {}
    if not (request.plan or request.match or is_mirror):
        if request.fitting or not schemas:  # a store passes over what its module lacks
            require_model_alone(source, evidence.key)
        guides = [schema_of(request.guide, evidence.limits)] if request.guide else []
        folds = find_folds(source, schemas or guides, KindRuleSet(evidence.kind), evidence.limits)
    view = ModelView(as_if_folded(source, folds), evidence, from_torch=True)
    port, schema = _propose(view, schemas, request)
    # A Burn model that mirrors a live module computes as that does, as far as anything shows.
    is_alike = is_mirror and not (request.fitting and view.config)
    check_port(port, view, schema, keeps_conventions=request.keeps_conventions or is_alike)
    add_folds(port, folds)
    for lines in request.answered_lines:
        settle_by_lines(port, source, lines)
    port.doubts = [each for each in port.doubts if each.name not in request.irrelevant_questions]
    if request.saves_plan:
        source.notices.plan_file = plan_text(port, source)
    if schema and schemas and port.proposer is not Proposer.PLAN_FILE:
        schemas = [schema]

    reasons = _explain(port, source) if evidence.dry_run or request.match else []
    if port.proposer is Proposer.MATCHING:
        _require_settled(port, view, reasons)  # until then the port may lack pairs
    result = apply_plan(port.plan(source, reasons), source)
    if schemas and request.fitting:
        # A tensor without a place is the first thing to mend, so it is told before any doubt.
        result = result.with_kinds(_fit(result, schemas, port, source, request.fitting).kinds)
    _require_settled(port, view, reasons)
    return result, schemas if request.fitting else ()


def _option_behind(request: ImportRequest) -> Message:
    if request.plan:
        return Message("{plan}")
    if request.match:
        return Use(match=True)
    return Message("{save_plan}") if request.saves_plan else Use(from_pytorch=True)


def _with_kinds_of(model: TorchSchema, source: Checkpoint) -> Checkpoint:
    if not model.is_mirror:
        hint = Message("Check {schema}, or use {rename} and {exclude}")
        compare_tensors(source, model.state).require_none(model.origin, hint)
    return source.with_kinds(model.state.module_kinds)


def _propose(
    view: ModelView, schemas: Sequence[Schema], request: ImportRequest
) -> tuple[Port, Schema | None]:
    if request.plan and request.match:
        from .matching import propose_by_matching

        settled = read_lines(request.plan, view.checkpoint, for_matching=True)
        return propose_by_matching(view, schemas, settled)
    if request.plan:
        return propose_by_plan(request.plan, view.checkpoint), next(iter(schemas), None)
    if request.match and not any(fits(view.root, schema, view.rules) for schema in schemas):
        from .matching import propose_by_matching

        return propose_by_matching(view, schemas)
    if torch_model_among(schemas) and not request.match:  # which has the source's own structure
        return propose_by_name(view, ())
    if request.guide and not schemas:
        return propose_by_name(view, [schema_of(request.guide, view.evidence.limits)], exact=False)
    is_from_file = view.checkpoint.origin.format is not None
    return propose_by_name(view, schemas, unwrap=is_from_file and not request.schemas)


def _explain(port: Port, source: Checkpoint) -> list[str]:
    if port.proposer is not Proposer.EQUAL_NAMES:
        return report_lines(port, source)
    places = {name: place for place, name in enumerate(source)}
    pairs = sorted(port.pairs, key=lambda pair: places[pair.sources[0]])
    lines = [describe_recipe(each.name, each.recipe(source), each.finding, True) for each in pairs]
    return lines + [f"{name}: dropped ({reason})" for name, reason in port.dropped.items()]


def _fit(
    result: Checkpoint, schemas: Sequence[Schema], port: Port, source: Checkpoint, fitting: Fitting
) -> Fit:
    fit = fitting.fit(result, schemas)
    if fit.mismatch and port.proposer is Proposer.PLAN_FILE:
        hint = Message(
            "Correct the plan, or pass {allow_missing}", allow_missing=Placeholder("GLOB")
        )
        fit.mismatch.require_none(fit.schema.origin, hint)
    if fit.mismatch and port.proposer is Proposer.EQUAL_NAMES:
        from .mismatches import explain_import

        explain_import(port, source, fit.mismatch, fit.schema)
        hint = Message(
            "Pass {match} to pair modules whose names differ, or check {schema} and {root}",
            match=True,
        )
        fit.mismatch.require_none(fit.schema.origin, hint)
    return fit.require()


def _is_evident(port: Port) -> bool:
    """Whether a matched port has nothing left over, and only equal paths beside a plan's lines."""
    return NO_PLACE not in port.dropped.values() and all(
        len(pair.sources) == 1
        and parent_of(pair.name) == parent_of(pair.sources[0])
        and pair.sources[0].rpartition(".")[2] in ("weight", "bias", pair.name.rpartition(".")[2])
        for pair in port.pairs
        if pair.reason != BY_PLAN
    )


def _require_settled(port: Port, view: ModelView, reasons: list[str]) -> None:
    """Raises all of the port's questions at once, if it has any."""
    notices, is_matched = view.checkpoint.notices, port.proposer is Proposer.MATCHING
    if is_matched and MATCH not in view.evidence.accept and not _is_evident(port):
        notices.ask(ask_to_accept(MATCH, _PROPOSAL, proposal_lines(port, view.checkpoint)))
    elif not port.doubts:
        return
    is_explained = view.evidence.dry_run and not is_matched
    raise_questions(port, view.checkpoint, reasons if is_explained else [])
