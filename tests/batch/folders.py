"""Making folders of checkpoints, and running batches over them without starting a process."""

import os
import sys
from concurrent.futures import Executor, Future
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from click.testing import CliRunner
from support import bpk_header, mpk, param

import burnstore
from burnstore.batch.executors import run_on_executor
from burnstore.cli import main

JOURNAL = ".burnstore-journal.jsonl"
needs_links = pytest.mark.skipif(sys.platform == "win32", reason="a link takes a privilege there")


class Inline(Executor):
    def submit(self, function, *arguments):
        (future := Future()).set_result(function(*arguments))
        return future


def weights(value=1, count=4):
    return mpk({"w": param(np.full(count, value, "f4"))})


def native(text):
    return text.replace("/", os.sep)


def make(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def listed(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != JOURNAL)
    return sorted(path.relative_to(folder).as_posix() for path in files)


def names(path):
    return list(bpk_header(Path(path).read_bytes())["tensors"])


def reports(sources="runs", out="out", to="bpk", sync=False, **options):
    return burnstore.convert_many(sources, out, to=to, executor=Inline(), sync=sync, **options)


def statuses(*arguments, **options):
    return {Path(each.source).name: each.status for each in reports(*arguments, **options)}


def command(line):
    def run_inline(order, tasks, jobs):
        return run_on_executor(order, tasks, Inline())

    with mock.patch("burnstore.batch.run.run_locally", run_inline):
        return CliRunner().invoke(main, line.split(), catch_exceptions=False)
