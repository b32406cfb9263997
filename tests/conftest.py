"""What every test shares.

Of the Hypothesis profiles, `quick` repeats exactly, and `--hypothesis-profile=long` explores.
"""

import re
import sys
from collections import Counter

import pytest
from hypothesis import HealthCheck, Phase, settings
from servers import serve_s3

from burnstore.core.messages import Message

_COMMON = {"deadline": None, "suppress_health_check": list(HealthCheck), "print_blob": True}
_COMMON["phases"] = set(Phase) - {Phase.explain}  # it takes longer than the shrinking
settings.register_profile("quick", max_examples=25, derandomize=True, database=None, **_COMMON)
settings.register_profile("long", max_examples=2000, derandomize=False, **_COMMON)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """One for the session, since fsspec keeps the client that the environment first gave it."""
    with serve_s3(tmp_path_factory.mktemp("s3")) as server:
        yield server


def pytest_terminal_summary(terminalreporter):
    """Says in a few lines why tests were skipped. `-rs` lists each one."""
    reports = terminalreporter.stats.get("skipped", [])
    reasons = Counter(
        re.sub(r"\b0\.\d+", "a release", report.longrepr[2].removeprefix("Skipped: "))
        for report in reports
    )
    for reason, count in reasons.most_common(6):
        terminalreporter.line(f"skipped {count}: {reason}")
    if rest := sum(count for _, count in reasons.most_common()[6:]):
        terminalreporter.line(f"skipped {rest} for other reasons, which -rs lists")


def _guarding_spellings(operation):
    """Fails any test in which burnstore makes plain text of a message, and so loses its flags."""

    def guarded(message, other):
        caller = sys._getframe(1).f_globals["__name__"]
        if caller.startswith("burnstore.") and caller != Message.__module__:
            assert message == message.for_shell, f"{caller} lost a spelling of {message!r}"
        return operation(message, other)

    return guarded


Message.__format__ = _guarding_spellings(str.__format__)
Message.__add__ = _guarding_spellings(str.__add__)
