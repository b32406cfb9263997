"""Which page shows which result. The command line and the results themselves both draw here."""

from functools import singledispatch

from ..checkpoint import Checkpoint
from ..core.shown import Shown
from ..pipeline.outcome import Report
from .comparison import Comparison
from .comparison_page import draw_comparison
from .description import Description, describe
from .description_page import draw_description
from .page import Page
from .report_page import draw_report, draw_verdict
from .traces import TraceComparison, draw_trace_comparison
from .verdict import Verdict


@singledispatch
def draw(result: Shown, page: Page) -> None:
    """Adds a result's lines to a page. A result of a higher layer registers its own way."""
    raise NotImplementedError(type(result).__name__)


draw.register(Checkpoint, lambda checkpoint, page: draw_description(describe(checkpoint), page))
draw.register(Description, draw_description)
draw.register(Comparison, draw_comparison)
draw.register(TraceComparison, draw_trace_comparison)
draw.register(Report, draw_report)
draw.register(Verdict, draw_verdict)


def page_of(result: Shown) -> Page:
    """Draws a result for a REPL or a notebook, which have no other place for its notices."""
    page = Page()
    draw(result, page)
    if isinstance(result, Comparison):
        for notice in result.notices:
            page.add_line(f"notice: {notice}", "yellow", is_whole=True)
    return page
