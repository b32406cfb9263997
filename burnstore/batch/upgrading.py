"""An upgrade: the one batch, with the settings that move whole projects to the newest Burn."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from ..core.errors import BurnstoreError, OptionError
from ..locations.base import Location
from ..pipeline.crates import NearbyCrates
from ..pipeline.job import Policy
from ..pipeline.outcome import Report
from ..releases import DEFAULT_FOR_FLAT
from .run import BatchResult
from .tasks import CopyReport
from .walk import Projects

_RECORDER = re.compile(
    r"\b((Compact|SensitiveCompact|Default|DefaultFile|(Named)?Mpk(Gz)?(File|Bytes)"
    r"|Bin(Gz)?(File|Bytes)|(Pretty)?Json(Gz)?File|PyTorchFile|SafetensorsFile)Recorder"
    r"|(Full|Half|Double)PrecisionSettings|burn(_core)?::record|with_file_checkpointer)\b"
    r"|\brecorder\s*\.(load|record)\b|\b(load|save)_file\(.*\brecorder\b"
)
_STRING = re.compile(r'"([^"\\]*)"')
_LARGEST_SOURCE = 4 << 20


class Edit(NamedTuple):
    """A line of Rust that must change for the new files."""

    path: str
    line: int
    code: str
    advice: str


def upgrade_settings(destination: str, given: Mapping[str, Any]) -> tuple[dict[str, Any], Policy]:
    """Returns the keywords and the policy of the batch that an upgrade is."""
    if destination.lower().endswith(".bpk"):
        hint = "Name a folder, or use `convert` for one file"
        raise OptionError("an upgrade writes into a folder", path=destination, hint=hint)
    preset = {"to": "bpk", "out_dir": destination, "copy_others": True, "verify": True}
    keywords = {**given, **preset, "burn": given.get("burn") or str(DEFAULT_FOR_FLAT)}
    crates = NearbyCrates(given.get("root"))
    return keywords, Policy(upgrades=True, crates=crates, schema_must_fit=False)


def lines_to_edit(outcome: BatchResult) -> list[Edit]:
    """Finds the Rust that names a recorder, which Burn no longer has, or a file that is now old."""
    burn = outcome.order.options.burn
    if burn and burn.has_records:
        return []
    projects, places = Projects(outcome.found), {e.place.name: e.place for e in outcome.found}
    outputs: dict[str | None, list[Report]] = {}
    for report in outcome.reports:
        if report.destination and report.status != "failed" and not isinstance(report, CopyReport):
            outputs.setdefault(projects.of(places[report.source]), []).append(report)
    new_names = {project: _new_names(reports) for project, reports in outputs.items()}
    edits: list[Edit] = []
    for found in outcome.found:
        is_rust = found.place.basename.endswith(".rs") and not found.passed_over
        if is_rust and 0 < found.size <= _LARGEST_SOURCE:
            names = new_names.get(None, {}) | new_names.get(projects.of(found.place), {})
            with suppress(BurnstoreError):  # its own report says that it cannot be read
                edits += _edits_in(found.place, names)
    return edits


def _last_step(path: str) -> str:
    return re.split(r"[/\\]", path)[-1]


def _new_names(reports: list[Report]) -> dict[str, list[str]]:
    """Returns the names of the outputs, by the name of their source."""
    names: dict[str, list[str]] = {}
    for each in reports:
        old, new = _last_step(each.source), _last_step(each.destination or "")
        if new != old and new not in names.setdefault(old, []):
            names[old].append(new)
    return names


def _edits_in(file: Location, new_names: Mapping[str, list[str]]) -> Iterator[Edit]:
    for number, line in enumerate(file.read_bytes().decode(errors="replace").split("\n"), 1):
        if (code := line.strip()).startswith("//"):
            continue
        old = next((n for n in map(_last_step, _STRING.findall(code)) if n in new_names), None)
        if old:
            advice = f"{old} is now {' or '.join(new_names[old])}"
            if "include_bytes!" in code:
                advice += ", which ModuleRecord::from_bytes reads"
        elif "with_file_checkpointer" in code:
            advice = "use with_default_checkpointers()"
        elif _RECORDER.search(code):
            advice = "Burn no longer has recorders: use load_file(path) and save_file(path)"
        else:
            continue
        yield Edit(file.name, number, code, advice)
