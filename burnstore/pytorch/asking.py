"""Stopping a change of layout with its open questions."""

from collections.abc import Sequence
from typing import NoReturn

from ..checkpoint import Checkpoint
from ..core.errors import ConversionError, MismatchError
from ..core.messages import Message, Use
from .plan_file.writing import questions_about
from .port import Port, Proposer


def raise_questions(port: Port, source: Checkpoint, details: Sequence[str] = ()) -> NoReturn:
    """Stops with the port's doubts as questions, together with any that were asked before."""
    questions = questions_about(port, source)
    source.notices.ask(*questions)
    hint = None
    if not all(isinstance(answer, Use) for each in questions for answer in each.answers):
        hint = Message(
            "An answer that is no option is a line of a plan. Write the plan with {save_plan}, edit"
            " it, and pass it as {plan}"
        )
    is_about_schema = port.proposer is Proposer.MATCHING or any(
        each.name == "variant" for each in questions
    )
    error = source.notices.unanswered(MismatchError if is_about_schema else ConversionError, hint)
    error.details = tuple(details)
    raise error
