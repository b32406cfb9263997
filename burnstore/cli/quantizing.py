"""The lines that `convert --quantize` adds to its summary."""

from collections.abc import Sequence

import click

from ..core.errors import counted
from ..core.messages import printable
from ..pipeline.doors import Report
from .display import size_text


def show_quantizing(reports: Sequence[Report]) -> None:
    done = [(report.source, each) for report in reports if (each := report.quantized)]
    if not done:
        return
    summaries = [each for _, each in done]
    source, worst = max(done, key=lambda pair: pair[1]["worst_error"] or 0)
    place = f"{worst['worst_tensor']}{f' of {source}' if len(reports) > 1 else ''}"
    lines = [
        f"{worst['scheme']}: {counted(sum(each['tensors'] for each in summaries), 'tensor')},"
        f" {size_text(sum(each['bytes_before'] for each in summaries))} to"
        f" {size_text(sum(each['bytes_after'] for each in summaries))}",
        f"worst error: {worst['worst_error']:.2%} (root mean square), in {place}",
    ]
    for burn, backends in {each["burn"]: each["backends"] for each in summaries}.items():
        seen = f"on {' and '.join(backends)}; no other" if backends else "nowhere: no"
        lines.append(f"seen to run in Burn {burn} {seen} backend was tried")
    click.echo("\n".join(f"  {printable(line)}" for line in lines))
