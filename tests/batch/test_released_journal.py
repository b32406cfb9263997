"""Journals of version 1 as its first release wrote them, and digests of the options since."""

import json
import os
from hashlib import blake2b
from pathlib import Path

import pytest
from batch.folders import JOURNAL, make, statuses, weights
from support import ROOT

from burnstore.batch.agenda import make_order
from burnstore.locations import locate
from burnstore.pipeline.arguments import parse_options
from burnstore.pipeline.keywords import BatchKeywords

RELEASED = ROOT / "tests" / "fixtures" / "released"
CASES = json.loads((RELEASED / "journal-digests.json").read_text())


def order_for(**options):
    return make_order(node_at(locate("out")), parse_options(options, BatchKeywords, to="bpk"))


def digest_of(**options):
    return order_for(**options).options_digest


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["digest"][:6])
def test_the_options_have_their_released_digests(case, monkeypatch):
    monkeypatch.chdir(RELEASED)
    assert digest_of(**case["options"]) == case["digest"]


def test_a_batch_that_the_release_finished_is_done(runs):
    make(runs, {"a/model-1.mpk": weights(), "a/optim-1.mpk": weights()})
    lines = [{"burnstore_journal": 1}]
    for stem, inputs in {"model": ["model"], "optim": ["optim", "model"]}.items():
        make(Path("out"), {f"a/{stem}-1.bpk": b"never read"})
        found = [os.stat(runs / f"a/{each}-1.mpk") for each in inputs]
        stamps = [(each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in found]
        line = {
            "output": f"a/{stem}-1.bpk",
            "size": 10,
            "mtime_ns": os.stat(f"out/a/{stem}-1.bpk").st_mtime_ns,
            "source": os.path.realpath(runs / f"a/{stem}-1.mpk"),
            "inputs": blake2b(ascii(stamps).encode(), digest_size=12).hexdigest(),
            "options": CASES[0]["digest"],
            "verified": False,
        }
        lines.append(line)
    Path("out", JOURNAL).write_text("".join(json.dumps(line) + "\n" for line in lines))
    assert set(statuses().values()) == {"done"}
    assert set(statuses(dtype="f16").values()) == {"converted"}


def test_each_option_that_shapes_an_output_has_a_digest_of_its_own():
    choices = [
        {},
        {"metadata": {"a": "1"}},
        {"metadata": {"a": ""}},
        {"quantize": "q8"},
        {"quantize": "q8", "block": 0},
        {"merge_lora": 0},
        {"rotary": "keep"},
        {"norm_first": False},
        {"allow_missing": "head.*"},
    ]
    assert len({digest_of(**each) for each in choices}) == len(choices)
    idle = {"skip": "x", "copy_others": True, "storage_options": {"key": "k"}, "progress": print}
    assert digest_of(**idle) == CASES[0]["digest"]
    assert digest_of(metadata={"a": "1", "b": "2"}) == digest_of(metadata={"b": "2", "a": "1"})


def test_a_plan_counts_by_its_content_and_travels_with_the_order():
    make(Path(), {"a.toml": b"# one", "b.toml": b"# one", "c.toml": b"# two"})
    assert digest_of(plan="a.toml") == digest_of(plan="b.toml") != digest_of(plan="c.toml")
    order = order_for(plan="a.toml")
    os.remove("a.toml")
    assert order.options.plan.read_bytes() == b"# one"
