"""Symbolic links, which an upgrade keeps as links. One to a checkpoint leads to its output."""

import os
from collections.abc import Iterator
from dataclasses import replace

from ..core.errors import BurnstoreError
from ..locations.base import Location
from ..pipeline.outcome import Report
from ..training.recognition import strip_ending
from .names import name_beside_burnpack
from .tasks import CopyReport, Order, ignored
from .triage import why_not_a_checkpoint
from .walk import Found

_LEADS_OUTSIDE = "it links to a folder elsewhere, so any checkpoints there were not upgraded"


def set_links_aside(found: list[Found], order: Order) -> tuple[list[Found], list[Found]]:
    """Separates the links to keep. One that is the only way to a checkpoint is a source instead."""
    sources: list[Found] = []
    links: list[Found] = []
    for each in found:
        if not each.is_link:
            sources.append(each)
        elif _is_source(each, order):
            sources.append(each._replace(is_link=False))
        else:
            links.append(each)
    return sources, links


def _is_source(link: Found, order: Order) -> bool:
    if link.status and not link.passed_over:
        return not why_not_a_checkpoint(link.place, order.job)
    return bool(link.error)


def mirror_links(
    links: list[Found], sources: list[Found], reports: list[Report], order: Order
) -> Iterator[Report]:
    """Makes each link in the output folder, once the reports tell where their files went."""
    if not links:
        return
    names = {each.place.key: each.place.name for each in sources if not each.passed_over}
    by_source: dict[str, list[Report]] = {}
    for report in reports:
        by_source.setdefault(report.source, []).append(report)
    for link in links:
        told = by_source.get(names.get(link.place.key, ""), [])
        made = (each for each in told if each.destination not in (None, each.source))
        converted = [each for each in made if not isinstance(each, CopyReport)]
        if any(each.status == "failed" for each in told):
            yield ignored(link.place, f"it links to {told[0].source}, which failed")
        elif converted:
            stem = strip_ending(link.place.real.basename)
            for each in converted:
                output = order.job.locate(each.destination)
                ending = output.basename.removeprefix(stem) if len(converted) > 1 else ""
                name = strip_ending(link.relative) + (ending or f".{order.ending}")
                if name == link.relative and _is_itself(link, order):
                    name = name_beside_burnpack(strip_ending(name), order.options.burn)
                yield _make(link, order.out.child(name), output, order)
        elif _is_itself(link, order):
            yield ignored(link.place, "it is a link")
        else:
            yield _mirror(link, order)


def _is_itself(link: Found, order: Order) -> bool:
    """Whether the upgrade writes into the link's own folder."""
    return order.out.child(link.relative).parent().key == link.place.parent().key


def _mirror(link: Found, order: Order) -> Report:
    """Leads to the copy of what lies in the tree, and otherwise to the same place as before."""
    top = link.place
    for _ in link.relative.split("/"):
        top = top.parent()
    inner = link.place.below(top)
    target = link.place.real if inner is None else order.out.child(inner or os.curdir)
    report = _make(link, order.out.child(link.relative), target, order)
    if inner is None and link.place.is_folder():
        report.notices.append(_LEADS_OUTSIDE)
    return report


def _make(link: Found, place: Location, target: Location, order: Order) -> Report:
    report, options = CopyReport(link.place.name, place.name, "copied"), order.options
    if place.is_link() and place.key == target.key:
        return replace(report, status="done")
    if options.dry_run:
        return replace(report, status="planned", plan=[f"would link it to {target.name}"])
    # A link in the output folder is ours to move, as when `best` names a later epoch.
    replaces = not _is_itself(link, order) and (options.overwrite or place.is_link())
    try:
        place.link_to(target, replaces, is_relative=target.is_within(order.out))
    except BurnstoreError as error:
        return replace(report, status="failed", error=str(error))
    return report
