"""Proving a conversion by the user's own check, which also settles open conventions."""

import re
import subprocess
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

import numpy as np

from ..checkpoint import Checkpoint
from ..core.arrays import bytes_of, numpy_dtype
from ..core.dtypes import FLOATS, DType
from ..core.errors import BurnstoreError, ConversionError, OptionError, access_error, counted
from ..core.messages import Message, Use, join_messages
from ..core.payloads import Payload
from ..core.questions import MATCH, Question
from ..locations import locate
from ..locations.base import Location
from .arguments import with_answer
from .job import Job
from .parsers import CheckFunction

MOST_RUNS = 8
_LAST_LINES, _LAST_BYTES = 12, 8 << 10
_CONVENTION_OPTIONS = {"rotary", "norm_first", "kind"}
_TO_FILL_IN = re.compile(r'do = .* [A-Z_]{3,}[" ]')
_NO_CONVENTIONS = ("pair", "variant")

Attempt = Callable[[Job, Location | None, bool], None]
"""Converts the source by a job: to a draft, or else to nowhere. The flag spoils the weights."""


class _Shuffled(Payload):
    """Other values of the same range, so that a check fails only if it looks at results."""

    __slots__ = ("_dtype", "_inner")

    def __init__(self, inner: Payload, dtype: DType) -> None:
        self._inner, self._dtype, self.nbytes = inner, dtype, inner.nbytes

    def chunks(self) -> Iterator[memoryview]:
        for chunk in self._inner.chunks():
            values = np.frombuffer(chunk, numpy_dtype(self._dtype))
            shuffled = values[::-1].copy()
            if np.array_equal(shuffled, values):
                shuffled /= 2
            yield bytes_of(shuffled)


def spoil(checkpoint: Checkpoint) -> Checkpoint:
    """Keeps every name, shape and type, and changes the values of every float tensor."""
    return checkpoint.with_values(
        each.replace(data=_Shuffled(each.data, each.dtype)) if each.dtype in FLOATS else each
        for each in checkpoint.values()
    )


@dataclass(frozen=True)
class _Candidate:
    """A job that raises no question, and the answers that it was given for that."""

    job: Job
    answers: tuple[str, ...] = ()

    def given(self, answer: str) -> "_Candidate":
        if isinstance(answer, Use):
            job = replace(self.job, options=with_answer(self.job.options, answer))
        else:
            job = self.job.with_policy(answered_lines=(*self.job.policy.answered_lines, answer))
        return _Candidate(job, (*self.answers, answer))

    @property
    def label(self) -> str:
        if not self.answers:
            return "the draft"
        lines = (each if isinstance(each, Use) else each.split("\n")[0] for each in self.answers)
        return Message("the draft with {}", join_messages(" and ", lines))


def _alternatives(question: Question) -> Sequence[str]:
    """Returns the answers that a check can choose among: options, and lines of a plan."""
    if question.name in _NO_CONVENTIONS:
        return []
    offered = (each for each in question.answers if not isinstance(each, Use))
    lines = [each for each in offered if not _TO_FILL_IN.search(each)]
    if len(lines) > 1:  # then an option only repeats one of them
        return lines
    options = (each for each in question.answers if isinstance(each, Use))
    return [*(each for each in options if each.keywords.keys() <= _CONVENTION_OPTIONS), *lines]


def _candidates(start: _Candidate, attempt: Attempt) -> Iterator[_Candidate]:
    """Yields each way to answer all the questions. One answer may raise or settle others."""
    try:
        attempt(start.job, None, False)
    except BurnstoreError as error:
        if not (error.questions and all(map(_alternatives, error.questions))):
            raise
        # Options go first, since the lines that are offered depend on them.
        answers = min(map(_alternatives, error.questions), key=lambda a: not isinstance(a[0], Use))
        if not set(answers).isdisjoint(start.answers):
            raise
        for answer in answers:
            yield from _candidates(start.given(answer), attempt)
    else:
        yield start


def _run_command(words: Sequence[str], draft: Path) -> list[str] | None:
    with TemporaryFile() as output:
        try:
            status = subprocess.call(
                [*words, str(draft)], stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
        except OSError as error:
            raise access_error(error, words[0], "run the check") from None
        output.seek(max(output.seek(0, 2) - _LAST_BYTES, 0))
        lines = [line for line in output.read().decode(errors="replace").splitlines() if line]
    return [f"exit status {status}", *lines[-_LAST_LINES:]] if status else None


def _find_failure(check: Sequence[str] | CheckFunction, draft: Path) -> list[str] | None:
    """Runs the check. Returns what it said if it failed, and None if it passed."""
    if not callable(check):
        return _run_command(check, draft)
    verdict: object = check(draft)
    if verdict is None:
        cause = Message("the function given as {check} returned None")
        raise OptionError(
            cause, hint="Return True if the model's outputs are right, and False if not"
        )
    return None if verdict else ["it returned False"]


def _list_candidates(job: Job, attempt: Attempt) -> list[_Candidate]:
    found = list(islice(_candidates(_Candidate(job), attempt), MOST_RUNS))
    if len(found) == MOST_RUNS:  # one run is for the spoilt draft
        why = f"The check cannot try all their answers in {MOST_RUNS} runs, so answer some"
        raise _with_questions(job, attempt, why)
    return found


def _with_questions(job: Job, attempt: Attempt, hint: str) -> BurnstoreError:
    """Returns the error that has the job's open questions, with why they are still open."""
    try:
        attempt(job, None, False)
    except BurnstoreError as error:
        error.hint = Message("{}. {}", hint, error.hint) if error.hint else hint
        return error
    raise AssertionError("only questions give several candidates")


def prove(job: Job, attempt: Attempt, file_name: str, folder: str | None) -> tuple[Job, str]:
    """Returns the job whose draft alone passes the check, and a line that says so.

    Each draft is called `file_name`, and lies below `folder` for as long as it is checked.
    """
    check = job.options.check
    assert check
    job = replace(job, options=with_answer(job.options, Use(accept=MATCH)))

    def try_out(candidate: _Candidate, spoils: bool = False) -> list[str] | None:
        try:
            scratch = TemporaryDirectory(prefix=".burnstore-check-", dir=folder)
        except OSError as error:
            raise access_error(error, folder or file_name, "write a draft") from None
        with scratch as path:
            draft = Path(path, file_name).absolute()
            attempt(candidate.job, locate(draft), spoils)
            return _find_failure(check, draft)

    candidates, passed, details = _list_candidates(job, attempt), [], list[str]()
    for candidate in candidates:
        if failure := try_out(candidate):
            details += [Message("{}: {}", candidate.label, failure[0])]
            details += (f"    {line}" for line in failure[1:])
        else:
            passed.append(candidate)
    if not passed:
        raise ConversionError(
            "no draft passed the check, so nothing was written",
            details=details,
            hint=Message(
                "Review the pairs with {dry_run}, or compare your model's layers with a trace to"
                " find the first that differs",
                dry_run=True,
            ),
        )
    if not try_out(passed[0], spoils=True):
        raise ConversionError(
            "the check also passes a draft whose weights were scrambled, so it proves nothing",
            hint="Make it load the path in its last argument, and fail if an output is wrong",
        )
    if len(passed) > 1:
        why = f"{len(passed)} drafts passed, so give the check a longer input or a tighter bound"
        raise _with_questions(job, attempt, why)
    wrong = len(candidates) - 1
    failed = f"{counted(wrong, 'other')} and a scrambled one" if wrong else "a scrambled one"
    return passed[0].job, Message("checked: {} passed, and {} failed", passed[0].label, failed)
