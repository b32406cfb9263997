"""The weights that every benchmark uses, and the table at the end."""

import os
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import pytest
import safetensors.numpy
from click.testing import CliRunner
from conformance import live
from headlines import headline_rows
from racing import OwnClock, Race
from weights import SCHEMA, as_model, first_bytes

import burnstore
from burnstore.cli import main

ROWS = []


def pytest_addoption(parser):
    parser.addoption("--chart", metavar="SVG", help="draw the headline rows into this file")


def pytest_terminal_summary(terminalreporter, config):
    heads = ["Job", "Against", "burnstore", "Peer", "Ratio", "Target"]
    for title, rows in (("the rows that matter most", headline_rows(ROWS)), ("every row", ROWS)):
        terminalreporter.section(title)
        for cells in (heads, ["---"] * 2 + ["---:"] * 3 + ["---"], *(row.cells() for row in rows)):
            terminalreporter.line(f"| {' | '.join(cells)} |")
    if config.getoption("--chart"):
        from chart import draw

        draw(headline_rows(ROWS), config.getoption("--chart"))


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
def burn():
    """Has Burn load or save the model that a burnpack holds, and gives the seconds it took."""
    if not shutil.which("cargo"):
        pytest.skip("needs cargo")

    def run(release, extension, precision, action, path, model):
        program = live.build(release, "speed", optimised=True)
        command = [program, extension, precision, action, path, model]
        return OwnClock(subprocess.run(command, capture_output=True, check=True).stdout)

    return run


@pytest.fixture(scope="session")
def command():
    """Runs the command line in this process, which leaves out its start-up."""

    def run(*arguments, status=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return run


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
            # Through the page cache, as the peer's file is: a file that is read in has small pages.
            burnstore.save(weights, path, schema=SCHEMA, sync=False)
        return path

    return path_of
