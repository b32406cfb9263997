"""Making folders of checkpoints, and running batches over them without starting a process."""

import os
import pickle
import sys
from concurrent.futures import Executor, Future
from itertools import chain
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from click.testing import CliRunner
from support import bpk_header, mpk, param

import burnstore
from burnstore.batch.groups import form_groups
from burnstore.batch.local_workers import size_in_group
from burnstore.batch.work import BatchWorker
from burnstore.cli import main

JOURNAL = ".burnstore-journal.jsonl"
needs_links = pytest.mark.skipif(sys.platform == "win32", reason="a link takes a privilege there")


class Inline(Executor):
    def submit(self, function, *arguments):
        (future := Future()).set_result(function(*arguments))
        return future


def run_here(order, tasks, jobs=None):
    """Does what one worker process would, with all the tasks that can be as a single group."""
    worker = pickle.loads(pickle.dumps(BatchWorker(order)))
    for group in form_groups([*tasks], size_in_group, most=len(tasks)):
        found = chain.from_iterable(worker(pickle.loads(pickle.dumps(group)), None))
        yield from zip(group, found, strict=True)


def in_this_process():
    return mock.patch("burnstore.batch.run.run_locally", run_here)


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
    with in_this_process():
        return burnstore.convert_many(sources, out, to=to, sync=sync, **options)


def statuses(*arguments, **options):
    return {Path(each.source).name: each.status for each in reports(*arguments, **options)}


def command(line):
    with in_this_process():
        return CliRunner().invoke(main, line.split(), catch_exceptions=False)


class DyingAtSeven:
    def __call__(self, group, _progress):
        if 7 in group:
            os._exit(3)
        yield [str(number) for number in group]
