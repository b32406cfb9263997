import numpy as np
import pytest
from servers import S3Server, WebServer


@pytest.fixture
def bucket(s3):
    return s3.new_bucket()


@pytest.fixture
def web(monkeypatch):
    pytest.importorskip("fsspec")
    pytest.importorskip("aiohttp")
    monkeypatch.setattr("burnstore.locations.urls._PAUSES_SECONDS", (0, 0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with WebServer() as server:
        yield server


@pytest.fixture(params=["http", "s3"])
def site(request, web, monkeypatch):
    """The web server's URL for a file, and the keywords that reach it, by either protocol."""
    if request.param == "http":
        return f"{web.url}/bucket/model", {}
    pytest.importorskip("s3fs")
    posing = S3Server(web.url, None)
    posing.confine(monkeypatch)
    once = {"config_kwargs": {"retries": {"total_max_attempts": 1}}}
    return "s3://bucket/model", {"storage_options": posing.options | once}


@pytest.fixture(scope="session")
def arrays():
    """Eight tensors of 1 MiB."""
    random = np.random.default_rng(0)
    return {f"t{number}": random.random((512, 512), np.float32) for number in range(8)}
