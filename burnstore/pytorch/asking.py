"""Stopping a change of layout with its open questions, and taking their answers."""

from collections.abc import Sequence
from typing import NoReturn

from ..checkpoint import Checkpoint
from ..core.errors import ConversionError, MismatchError
from ..core.messages import Message, Use
from ..core.names import parent_of
from ..locations import locate
from .plan_file.reading import PlanFile
from .plan_file.rules import Expander
from .plan_file.writing import VERSION, questions_about
from .port import Pair, Port, Proposer


def raise_questions(port: Port, source: Checkpoint, details: Sequence[str] = ()) -> NoReturn:
    """Stops with the port's doubts as questions, together with any that were asked before."""
    questions = questions_about(port, source)
    source.notices.ask(*questions)
    hint = None
    if not all(isinstance(answer, Use) for each in questions for answer in each.answers):
        hint = Message(
            "Some answers are lines for a plan. Write the plan with {save_plan}, edit"
            " it, and pass it as {plan}"
        )
    is_about_schema = port.proposer is Proposer.MATCHING or any(
        each.name == "variant" for each in questions
    )
    error = source.notices.unanswered(MismatchError if is_about_schema else ConversionError, hint)
    error.details = tuple(details)
    raise error


def settle_by_lines(port: Port, source: Checkpoint, lines: str) -> None:
    """Takes an answer that is lines of a plan: its pairs come in, and the doubts it meets go."""
    plan = PlanFile(locate(f"version = {VERSION}\n[tensors]\n{lines}".encode()))
    expander = Expander(source)
    stated = {pair.name: pair for rule in plan.rules for pair in expander.pairs(rule)}

    def is_stated(pair: Pair) -> bool:
        own = stated.get(pair.name)
        return own is not None and (own.sources, own.all_steps) == (pair.sources, pair.all_steps)

    port.doubts = [
        doubt
        for doubt in port.doubts
        if not any(choice and all(map(is_stated, choice)) for choice in doubt.choices)
    ]
    # Another kind of module may give the same source another field.
    replaced = {(parent_of(pair.name), pair.sources) for pair in stated.values()}
    kept = {p.name: p for p in port.pairs if (parent_of(p.name), p.sources) not in replaced}
    port.pairs = list((kept | stated).values())
