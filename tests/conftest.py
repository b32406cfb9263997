"""Hypothesis profiles: `quick` repeats exactly, and `--hypothesis-profile=long` explores."""

import pytest
from hypothesis import HealthCheck, Phase, settings
from servers import serve_s3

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
