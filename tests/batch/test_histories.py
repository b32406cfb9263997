"""Random histories of folders, links, options, kills and reruns, in which nothing may be lost.

Each checkpoint that the user writes holds a number of its own, and each batch puts one more prefix
before the tensor's name. So a file shows where it came from, and how often it was converted.
"""

import os
import shutil
import tempfile
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import msgpack
import numpy as np
from batch.folders import JOURNAL, needs_links, reports, weights
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule
from support import bpk, bpk_header

from burnstore.batch.journal import Journal
from burnstore.core.errors import OptionError
from burnstore.streams.atomic import Replacement

FOLDERS = st.sampled_from(["runs", "runs/a", "runs/b"])
FILES = st.builds("{}/{}".format, FOLDERS, st.sampled_from(["m.bpk", "n.mpk", "m.mpk", "log"]))
SOURCES = ["runs/a", "runs/**/*", "runs/*/m.*", "runs/link", "runs/b/..", "out", "."]
KILLS = st.none() | st.integers(0, 13)
BATCHES = st.fixed_dictionaries(
    {
        "sources": st.lists(st.sampled_from(["runs"] * 4 + SOURCES), min_size=1, max_size=2),
        "out": st.sampled_from(["runs", "runs", "out", "runs/a", "runs/out"]),
        "to": st.sampled_from(["bpk", "bpk", "mpk"]),
        "rename": st.sampled_from([("^", "x."), ("^", "y.")]),
        "overwrite": st.booleans(),
        "copy_others": st.booleans(),
        "verify": st.booleans(),
    }
)


class Content(NamedTuple):
    number: int
    conversions: int
    data: bytes


def content_of(path):
    data = Path(path).read_bytes()
    if data.startswith(b"NRUB"):
        ((name, tensor),) = bpk_header(data)["tensors"].items()
        return Content(tensor["shape"][0], name.count("."), data)
    if data.startswith(b"log"):
        return Content(int(data[3:]), 0, data)
    item, depth = msgpack.unpackb(data)["item"], 0
    while "w" not in item:
        (item,), depth = item.values(), depth + 1
    return Content(item["w"]["param"]["shape"][0], depth, data)


def survey():
    paths = (Path(top, name) for top, _, names in os.walk(os.getcwd()) for name in names)
    files = (path for path in paths if path.name != JOURNAL and not path.is_symlink())
    return {str(path): content_of(path) for path in files}


class Killed(BaseException):
    pass


@contextmanager
def killed_at(moment):
    """Stops a batch before or after a step: a group's entries, or a file's sync or its name."""
    moments = count()

    def deadly(owner, name):
        step = getattr(owner, name)

        def do_or_die(*arguments):
            if next(moments) != moment:
                step(*arguments)
                if next(moments) != moment:
                    return
            raise Killed

        return mock.patch.object(owner, name, do_or_die)

    with (
        deadly(Journal, "append"),
        deadly(Replacement, "_finish"),
        deadly(Replacement, "_make_durable"),
        deadly(Replacement, "_take_name"),
        suppress(Killed),
    ):
        yield


class Histories(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.home, self.root = os.getcwd(), tempfile.mkdtemp()
        os.chdir(self.root)
        for folder in ("runs/a", "runs/b"):
            os.makedirs(folder)
        self.numbers, self.last = count(1), None
        self.outputs, self.made_from = set(), {}

    def teardown(self):
        os.chdir(self.home)
        shutil.rmtree(self.root)

    @initialize(paths=st.lists(FILES, min_size=1, max_size=3), batch=BATCHES)
    def begin(self, paths, batch):
        self.last = batch
        for path in paths:
            self.write(path)

    @rule(path=FILES)
    def write(self, path):
        number, path = next(self.numbers), Path(path).absolute()
        kinds = {".mpk": weights(count=number), ".bpk": bpk({"w": np.ones(number, "f4")})}
        path.unlink(missing_ok=True)
        path.write_bytes(kinds.get(path.suffix, b"log%d" % number))
        os.utime(path, (number, number))  # the clock may not have moved since the last one
        self.outputs.discard(str(path))

    @rule(path=FILES)
    def delete(self, path):
        Path(path).unlink(missing_ok=True)

    @rule(folder=FOLDERS, goal=st.sampled_from([".", "runs", "runs/a", "runs/b", "out"]))
    def link_folder(self, folder, goal):
        Path(folder, "link").unlink(missing_ok=True)
        Path(folder, "link").symlink_to(Path(goal).absolute())

    @rule(folder=FOLDERS, path=FILES)
    def link_file(self, folder, path):
        (link := Path(folder, f"best{Path(path).suffix}")).unlink(missing_ok=True)
        link.symlink_to(Path(path).absolute())

    @rule(batch=BATCHES, kill=KILLS)
    def run_another(self, batch, kill):
        self.last = batch
        self.run_again(kill)

    @rule(batch=BATCHES, folder=FOLDERS, kill=KILLS)
    def run_in_place(self, batch, folder, kill):
        self.run_another(batch | {"sources": [folder], "out": folder, "overwrite": True}, kill)

    @rule(change=BATCHES, name=st.sampled_from(["rename", "overwrite", "to", "sources"]))
    def run_with_one_change(self, change, name):
        self.run_another(self.last | {name: change[name]}, None)

    @rule(kill=KILLS)
    def run_again(self, kill):
        before, found = survey(), None
        try:
            with killed_at(kill):
                found = reports(**self.last)
        except OptionError as error:
            assert "same name" in str(error) and survey() == before
            return
        after = survey()
        assert after.keys() >= before.keys()
        changed = [path for path in after if after[path] != before.get(path)]
        for path in changed:
            self.check_change(path, before, after[path])
        self.outputs.update(changed)
        if found is None:
            self.made_from = {k: v for k, v in self.made_from.items() if k not in changed}
        else:
            self.check_reports(found, before, after)

    def check_change(self, path, before, new):
        """An output is one step from another file, or from the user's own file in its place."""
        steps = [
            new.conversions - old.conversions
            for place, old in before.items()
            if old.number == new.number and (place != path or path not in self.outputs)
        ]
        assert int(not new.data.startswith(b"log")) in steps
        if path in before and not self.last["overwrite"]:
            assert path in self.outputs, "the user's own file was replaced"

    def check_reports(self, found, before, after):
        converted = [os.path.realpath(each.source) for each in found if each.status == "converted"]
        assert len(converted) == len(set(converted))
        for each in found:
            assert "unexpected" not in (each.error or "")
            if each.status in ("converted", "copied", "done"):
                source, output = map(os.path.realpath, (each.source, each.destination))
                assert after[output].number == before[source].number
                if each.status != "done":
                    if output in before and not self.last["overwrite"]:
                        assert self.made_from.get(output, source) == source
                    self.outputs.add(output)
                    self.made_from[output] = source
        if "runs" in self.last["sources"] and self.last["out"] != "runs/a":
            named = {os.path.realpath(p) for r in found for p in (r.source, r.destination) if p}
            assert {path for path in before if path not in self.outputs} <= named
        again = reports(**self.last)
        assert survey() == after
        assert not {"converted", "copied"} & {each.status for each in again}


Histories.TestCase.settings = settings(stateful_step_count=20)
TestHistories = needs_links(Histories.TestCase)
