"""Which of the changes between Burn's releases a conversion crosses, and for which modules."""

from collections.abc import Iterator, Sequence

from ..checkpoint import Checkpoint
from ..checkpoint.facts import Target
from ..checkpoint.types import (
    Builtin,
    Collapsing,
    EnumType,
    Items,
    Option,
    Schema,
    Struct,
    Type,
    Vec,
)
from ..core.errors import BurnstoreError, listing
from ..core.limits import Limits
from ..core.messages import Message
from ..core.notices import Notices
from ..core.questions import CHANGED_MODULE, ask_to_accept
from ..modules.kinds import NORMS
from ..releases import LAST_KNOWN, minor_of
from ..releases.changes import CHANGES, Change, Harm
from ..releases.modules import CONSTANTS
from ..schema.builtins import builtin_type
from ..schema.infer import tree_of
from .job import Job

_TENSORLESS = frozenset(" ".join(CONSTANTS.values()).split())
_NAMED = 3


def tell_changes_crossed(checkpoint: Checkpoint, target: Target, job: Job) -> None:
    """Tells of each change between the two releases that concerns the model."""
    origin, new = checkpoint.origin, target.release.minor
    old = origin.release.minor if origin.release else minor_of(origin.stamp)
    # A safetensors file that stays one is for the same reader as before.
    if old is None or (origin.format is target.format and not (target.named or origin.release)):
        return
    crossed = [change for change in CHANGES if change.lies_between(min(old, LAST_KNOWN), new)]
    if job.options.to_pytorch:
        crossed = [change for change in crossed if change.reaches_pytorch and old < new]
    if not crossed:
        return
    kinds = {kind for change in crossed for kind in change.modules.split()}
    shown = _modules_shown(checkpoint, kinds, target, job)
    for change in crossed:
        paths = [path for kind in change.modules.split() for path in shown[kind]]
        if change.dropped_field:
            paths = _with_field(checkpoint, paths, change.dropped_field, present=old < new)
        if change.added_field and old > new:
            paths = _with_all_parts(checkpoint, change.modules, change.added_field, change.since)
        elif change.added_field:
            paths = _with_field(checkpoint, paths, change.added_field, present=False)
        if paths:
            _tell(change, paths, old < new, job, checkpoint.notices)


def _tell(change: Change, paths: list[str], is_upward: bool, job: Job, notices: Notices) -> None:
    """Asks, gives a notice or only a reason, by the harm and by what the Rust source shows."""
    kinds = f"{change.modules} {change.configs}".split()
    calls = [call for each in job.schemas[:1] for call in each.config_calls if call.module in kinds]
    text = _describe(change, paths, is_upward)
    if change.harm is Harm.TOTAL:
        notices.ask(ask_to_accept(CHANGED_MODULE, text))
    elif (change.dropped_field or change.added_field) and not is_upward:  # the file shows it
        notices.add(text)
    elif change.applies_to and calls:
        if places := [call.place for call in calls if change.applies_to(call.settings)]:
            notices.add(Message("{}: {}", listing(places, _NAMED), text))
    elif change.harm is Harm.HIDDEN:
        notices.add(Message("{}: {}", calls[0].place, text) if calls else text)
    else:
        notices.reasons.append(text)


def _describe(change: Change, paths: list[str], is_upward: bool) -> str:
    places = listing((path or "the top module" for path in paths), _NAMED)
    way_out = change.upward if is_upward else change.downward
    return Message(
        "from Burn 0.{} on, {}. This may affect {}. {}", change.since, change.what, places, way_out
    )


def _with_field(checkpoint: Checkpoint, paths: list[str], field: str, present: bool) -> list[str]:
    if not paths:
        return paths
    step = f".{field}."
    holders = {f".{name}".rpartition(step)[0][1:] for name in checkpoint if step in f".{name}"}
    return [path for path in paths if (path in holders) == present]


def _with_all_parts(checkpoint: Checkpoint, kind: str, field: str, minor: int) -> list[str]:
    """Finds the built-ins that hold tensors under `field` by names alone, which need no schema."""
    layout, step = builtin_type(kind, minor), f".{field}."
    assert isinstance(layout, Struct)
    holders = (f".{name}".rpartition(step)[0][1:] for name in checkpoint if step in f".{name}")
    paths = list(dict.fromkeys(holders))
    for name, part in layout.fields:
        if isinstance(part, Builtin):
            paths = _with_field(checkpoint, paths, name, present=True)
    return paths


def _modules_shown(
    checkpoint: Checkpoint, kinds: set[str], target: Target, job: Job
) -> dict[str, list[str]]:
    """Returns the paths of the modules of each of these kinds."""
    known = dict(checkpoint.module_kinds.items())
    schemas = [checkpoint.schema] if checkpoint.schema else job.schemas
    if not (known or schemas or checkpoint.is_from_record):
        known = _kinds_by_clues(checkpoint, job.limits)
    if kinds & _TENSORLESS:
        known |= _tensorless_modules(checkpoint, job.schemas or schemas, target, job)
    shown: dict[str, list[str]] = {kind: [] for kind in kinds}
    for path, kind in known.items():
        if kind in shown:
            shown[kind].append(path)
    return shown


def _kinds_by_clues(checkpoint: Checkpoint, limits: Limits) -> dict[str, str]:
    from ..modules.findings import ModuleKinds

    kinds = ModuleKinds(checkpoint, limits, is_complete=False)
    findings = ((module.path, kinds.of(module)) for module in kinds.root.walk())
    # Every norm has the same tensors, so a norm's kind is only the likeliest.
    return {path: each.kind for path, each in findings if each.kind and each.kind not in NORMS}


def _tensorless_modules(
    checkpoint: Checkpoint, schemas: Sequence[Schema], target: Target, job: Job
) -> dict[str, str]:
    """Finds modules such as pools, which only a schema can show. `*` stands for any index."""
    found = [dict(_tensorless_in(schema.root, "")) for schema in schemas]
    if all(each == found[0] for each in found):
        return found[0] if found else {}
    from ..schema.fit import best_fit

    try:
        fit = best_fit(
            schemas, tree_of(checkpoint, job.limits, schemas), checkpoint, target.release
        )
    except BurnstoreError:  # the names are no longer the schema's, so no root can be told
        return {}
    return dict(_tensorless_in(fit.schema.root, ""))


def _tensorless_in(layout: Type, path: str) -> Iterator[tuple[str, str]]:
    match layout:
        case Builtin(name) if name in _TENSORLESS:
            yield path[1:], name
        case Struct(fields=parts) | EnumType(variants=parts):
            for step, part in parts:
                yield from _tensorless_in(part, f"{path}.{step}")
        case Items(items):
            for index, item in enumerate(items):
                yield from _tensorless_in(item, f"{path}.{index}")
        case Vec(item):
            yield from _tensorless_in(item, f"{path}.*")
        case Option(inner) | Collapsing(inner):
            yield from _tensorless_in(inner, path)
