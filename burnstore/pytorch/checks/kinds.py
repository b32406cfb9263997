"""Checks that each module's kind is known, since the kind decides what is transposed."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain

from ...checkpoint.types import Schema
from ...core.errors import listing
from ...core.folding import fold_layers, globs_covering
from ...core.messages import Use
from ...core.names import parent_of
from ...modules.kinds import CONV1D, NORMS, PARAM, Finding, burn_fields
from ...schema.builtins import structs_holding
from ..evidence import ModelView
from ..port import OWN_STRUCT, Doubt, Pair, Port

_MATRIX_RIVALS = ("Linear", "Embedding")
_VECTOR_RIVALS = ("LayerNorm", "RmsNorm", "PRelu", PARAM)
OWN_MATRIX = Finding(
    None,
    "a struct of your own holds it, and nothing shows whether your code expects it transposed",
    ("Linear", PARAM),
)
_PARAMETRIZED = re.compile(r"(^|\.)(weight_(g|orig)|parametrizations\.\w+\.original0?)$")


def check_own_structs(port: Port, view: ModelView, schema: Schema | None) -> None:
    """Doubts each Linear's matrix that goes into a struct of the user's own.

    Such a struct may multiply by the matrix as PyTorch stores it, or as Burn's Linear does.
    """
    if schema is None:
        return
    for index, pair in enumerate(port.pairs):
        if pair.finding == OWN_STRUCT and _may_be_turned(pair, view, schema):
            port.pairs[index] = replace(pair, finding=OWN_MATRIX)


def _may_be_turned(pair: Pair, view: ModelView, schema: Schema) -> bool:
    source = view.checkpoint[pair.sources[-1]]
    if len(source.shape) != 2:
        return False
    known = (schema.tensors or {}).get(pair.name)
    if known and len(set(known.shape)) > 1:  # its shape has settled that already
        return False
    kind = view.clues.of(view.module_holding(source.name)).kind
    own_field = pair.name.rpartition(".")[2]
    owners = structs_holding(schema, pair.name)[-2:]
    is_turned_in_code = any((owner.name, own_field) in schema.usage.turned for owner in owners)
    return kind != "Embedding" and not (is_turned_in_code and kind != CONV1D)


def check_kinds(port: Port, view: ModelView, schema: Schema | None) -> None:
    """Asks about each module whose kind is undecided."""
    pairs_of: dict[str, list[Pair]] = {}
    findings: dict[str, Finding] = {}
    for pair in port.pairs:
        if is_doubtful(pair.finding):
            subject = _deciding_tensor(pair, view)
            findings[subject] = pair.finding
            pairs_of.setdefault(subject, []).append(pair)
    for doubt, subjects, kinds in doubt_kinds(findings, view):
        pairs = [pair for subject in subjects for pair in pairs_of[subject]]
        choices = tuple(tuple(_as_kind(pair, kind) for pair in pairs) for kind in kinds)
        port.doubts.append(replace(doubt, choices=choices))


def _as_kind(pair: Pair, kind: str) -> Pair:
    path, dot, own_field = pair.name.rpartition(".")
    if own_field == pair.sources[0].rpartition(".")[2]:
        pair = replace(pair, name=path + dot + burn_fields(kind).get(own_field, own_field))
    return pair.with_kind(kind)


def is_doubtful(finding: Finding) -> bool:
    return finding.guessed or (finding.kind is None and bool(finding.choices))


def _deciding_tensor(pair: Pair, view: ModelView) -> str:
    """Returns the name of the tensor for which a `--kind` would be given."""
    module = view.module_holding(pair.sources[-1])
    weight = module.leaves.get("weight")
    return weight.tensor.name if weight else pair.sources[-1]


def doubt_kinds(
    findings: Mapping[str, Finding], view: ModelView
) -> Iterator[tuple[Doubt, list[str], tuple[str, ...]]]:
    """Yields a doubt for each group of layers that must be asked about, in either direction.

    `findings` has the doubtful modules, each under the name of its main tensor. A doubt comes with
    the names of its tensors and the kinds that it offers.
    """
    asked: dict[Finding, list[str]] = {}
    for name, finding in findings.items():
        if view.evidence.strict or not finding.kind:
            asked.setdefault(finding, []).append(name)
    for finding, names in asked.items():
        for pattern, group in _covering_globs(names, view).items():
            tensor = view.checkpoint[group[0]]
            is_matrix = len(tensor.shape) == 2 and finding.kind not in NORMS
            kinds = finding.choices if finding.kind is None else ()
            kinds = kinds or (_MATRIX_RIVALS if is_matrix else _VECTOR_RIVALS)
            more = f" and {len(group) - 1:,} like it" if len(group) > 1 else ""
            state = (
                "its kind is unknown, because"
                if finding.kind is None
                else f"it seems to be {finding.kind}, but only because"
            )
            text = f"{tensor.name} {list(tensor.shape)}{more}: {state} {finding.reason}"
            options = tuple(Use(kind=(pattern, kind)) for kind in kinds)
            yield Doubt("kind", text, options=options), group, kinds


def _covering_globs(names: list[str], view: ModelView) -> dict[str, list[str]]:
    """Returns globs for `--kind` that name just these tensors' modules, or the bare tensors."""
    subjects = {_subject_of(name): name for name in names}
    others = (
        branch.path for branch in view.root.walk() if branch.leaves and branch.path not in subjects
    )
    bare = (name for name in view.checkpoint if {name, parent_of(name)}.isdisjoint(subjects))
    covering = globs_covering(subjects, chain(others, bare))
    return {pattern: [subjects[each] for each in group] for pattern, group in covering.items()}


def _subject_of(name: str) -> str:
    path, _, own_field = name.rpartition(".")
    return path if path and own_field in ("weight", "gamma", "alpha") else name


def check_parametrizations(port: Port, view: ModelView, may_keep: bool) -> None:
    """Asks about the tensors from which PyTorch computes a weight, as spectral norm and pruning do.

    With `may_keep`, the Burn model is known to mirror them, and a notice is enough.
    """
    names = [
        pair.sources[0]
        for pair in port.pairs
        if pair.kind == PARAM and not pair.finding.stated and _PARAMETRIZED.search(pair.sources[0])
    ]
    if not names:
        return
    text = (
        f"PyTorch computes weights from {listing(fold_layers(names))}, and Burn's modules take only"
        " the weight. Remove the parametrization before saving, unless a struct of your own"
        " computes it"
    )
    if may_keep:
        view.checkpoint.notices.add(text)
        return
    paths = {parent_of(name) or name for name in names}
    others = (each.path for each in view.root.walk() if each.leaves and each.path not in paths)
    rules = [(glob, PARAM) for glob in globs_covering(sorted(paths), others)]
    port.doubts.append(Doubt("kind", text, options=(Use(kind=rules),)))
