"""The weights that every benchmark uses, and the table at the end."""

import os
import shutil
import tempfile
from functools import cache
from pathlib import Path

import pytest
import safetensors.numpy
from racing import Race
from weights import SCHEMA, as_model, first_bytes

import burnstore

ROWS = []


def pytest_addoption(parser):
    parser.addoption("--chart", metavar="SVG", help="draw the headline rows into this file")


def pytest_terminal_summary(terminalreporter, config):
    heads = ["Job", "Against", "burnstore", "Peer", "Ratio", "Target"]
    terminalreporter.section("burnstore beside its peers")
    for cells in (heads, ["---"] * 2 + ["---:"] * 3 + ["---"], *(row.cells() for row in ROWS)):
        terminalreporter.line(f"| {' | '.join(cells)} |")
    if config.getoption("--chart"):
        from chart import draw

        draw(ROWS, config.getoption("--chart"))


@pytest.fixture
def race(benchmark):
    os.sync()  # so that no benchmark pays for the writes of the one before
    return Race(benchmark, ROWS)


@pytest.fixture(scope="session")
def torch():
    module = pytest.importorskip("torch")
    module.set_num_threads(1)
    return module


@pytest.fixture(scope="session")
def folder():
    """Beside the checkout's files rather than in the temporary folder, which may be RAM."""
    with tempfile.TemporaryDirectory(prefix=".bench-", dir=Path(__file__).parent) as path:
        yield Path(path)


@pytest.fixture
def scratch(folder):
    path = Path(tempfile.mkdtemp(dir=folder))
    yield path
    shutil.rmtree(path)


@pytest.fixture(scope="session")
def weights():
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("distilbert/distilgpt2", "model.safetensors")
    return as_model(safetensors.numpy.load_file(path).values())


@pytest.fixture(scope="session")
def part(weights):
    """64 MiB of the weights, for peers that are too slow for all of them."""
    return first_bytes(weights, 64 << 20)


@pytest.fixture(scope="session")
def stored(weights, folder):
    """The path of all the weights in a format, written on first use."""

    @cache
    def path_of(extension):
        path = folder / f"weights.{extension}"
        if extension == "safetensors":
            safetensors.numpy.save_file(weights, path)
        else:
            burnstore.save(weights, path, schema=SCHEMA)
        return path

    return path_of
