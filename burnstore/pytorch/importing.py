"""The imports that go through a port: matched, read from a plan file, or saved to one."""

from collections.abc import Sequence
from dataclasses import replace

from ..checkpoint import Checkpoint
from ..checkpoint.facts import Orientation, Usage
from ..checkpoint.types import Schema
from ..core.errors import BurnstoreError, ConversionError, MismatchError, counted, listing
from ..core.names import fold_layers, parent_of
from ..core.notices import Notices
from ..locations.base import Location
from ..schema.settings import BURNS_ROTARY
from ..streams.sinks import Sink
from ..transforms.plan import Plan
from .align import fits
from .checks.rotary import doubt_about_rotary, reorder_rotary
from .config import mentions_rotary, stores_norms_less_one
from .evidence import Evidence
from .exporting import pair_import
from .matching import match_modules
from .orientation import require_orientation
from .plan_file.reading import read_port
from .plan_file.writing import plan_text, question_lines, report_lines
from .port import NO_PLACE, Port, Question, port_of

_MOST_LINES = 60


def match_port(
    checkpoint: Checkpoint, schemas: Sequence[Schema], evidence: Evidence
) -> tuple[Port, Schema]:
    require_orientation(checkpoint, Orientation.PYTORCH, "--from-pytorch")
    port, schema = match_modules(checkpoint, schemas, evidence)
    if port.questions:
        port = _by_equal_names(checkpoint, schema, evidence) or port
    settle_rotary(port, checkpoint, evidence, schema.usage)
    return port, schema


def _by_equal_names(checkpoint: Checkpoint, schema: Schema, evidence: Evidence) -> Port | None:
    """The port of a model that mirrors its source, provided that it leaves nothing in doubt."""
    root, rules = evidence.modules_of(checkpoint)
    if stores_norms_less_one(checkpoint, evidence.config) or not fits(root, schema, rules):
        return None
    try:
        pairing, _ = pair_import(replace(checkpoint, notices=Notices()), [schema], evidence)
    except BurnstoreError:
        return None
    is_plain = not (pairing.custom or pairing.doubts or pairing.notices)
    return port_of(pairing, checkpoint) if is_plain else None


def saved_port(checkpoint: Checkpoint, location: Location) -> Port:
    require_orientation(checkpoint, Orientation.PYTORCH, "--plan")
    return read_port(location, checkpoint)


def settle_rotary(port: Port, checkpoint: Checkpoint, evidence: Evidence, usage: Usage) -> None:
    if evidence.rotary == "reorder":
        reorder_rotary(port, checkpoint, evidence)
    elif not evidence.rotary and (
        doubt := doubt_about_rotary(port, checkpoint, evidence.config, usage)
    ):
        port.questions.append(Question(doubt))


def save_port(port: Port, checkpoint: Checkpoint, location: Location, overwrite: bool) -> None:
    location.check_writable(overwrite, read_back=False)
    text = plan_text(port, checkpoint).encode(errors="replace")
    with location.create(overwrite, sync=False) as draft:
        sink = draft if isinstance(draft, Sink) else draft.sink
        sink.write(text)
        sink.flush()
        if not isinstance(draft, Sink):
            draft.commit()


def plan_port(
    port: Port, checkpoint: Checkpoint, model: str, saved: Location | None, explain: bool
) -> Plan:
    """The plan of a port that has no open question. `saved` is where it was written, if it was."""
    if port.questions:
        lines = question_lines(port, checkpoint)
        rest = len(lines) - _MOST_LINES
        where = saved.name if saved else "the file that --save-plan FILE writes"
        raise MismatchError(
            f"{counted(sum(not line.startswith(' ') for line in lines), 'question')} must be"
            f" settled to port this to {model}",
            details=[*lines[:_MOST_LINES], *[f"and {rest:,} more lines"] * (rest > 0)],
            hint=f"Pass the options named, or answer in {where} and pass that with --plan instead"
            " of --match",
        )
    if lost := [name for name, why in port.dropped.items() if why is NO_PLACE]:
        modules = dict.fromkeys(parent_of(n) if n.endswith(("weight", "bias")) else n for n in lost)
        checkpoint.notices.add(
            f"left out what {model} has no place for: {listing(fold_layers(modules), 10)}"
        )
    return port.plan(checkpoint, report_lines(port, checkpoint) if explain else ())


def tell_what_is_needed(
    port: Port, checkpoint: Checkpoint, evidence: Evidence, schema: Schema | None
) -> None:
    """For an import by equal names, whose values may still be wrong for Burn's own modules."""
    usage, config = schema.usage if schema else Usage(), evidence.config
    if stores_norms_less_one(checkpoint, config) and not usage.adding_one:
        checkpoint.notices.add(
            "this model stores the scales of norms less 1, and Burn's norms do not add the 1:"
            ' --match, or `do = ["add 1"]` in a plan, adds it'
        )
    if evidence.rotary or not (doubt := doubt_about_rotary(port, checkpoint, config, usage)):
        return
    if BURNS_ROTARY in usage.rotary and mentions_rotary(config):
        cause, _, hint = doubt.partition(". ")
        raise ConversionError(cause, hint=hint)
    if mentions_rotary(config):
        checkpoint.notices.add(doubt)
