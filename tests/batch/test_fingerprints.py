"""A batch goes by the facts that shaped an output, and never by paths or comments."""

import json
import shutil
from pathlib import Path

from batch.folders import JOURNAL, make, statuses, weights

from burnstore.pipeline.arguments import parse_options
from burnstore.pipeline.shared_inputs import fingerprint, gather

PLAN = b'version = 1\n[tensors]\na = "b"\n'
MODEL = b"#[derive(Module)] struct Net<B: Backend> { a: Linear<B> }"


def fingerprint_of(**options):
    return fingerprint(gather(parse_options(options)))


def test_each_option_that_shapes_an_output_has_a_fingerprint_of_its_own():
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
    assert len({fingerprint_of(**each) for each in choices}) == len(choices)


def test_other_options_leave_it_alone():
    idle = {"skip": "x", "copy_others": True, "storage_options": {"key": "k"}, "progress": print}
    assert fingerprint_of(**idle) == fingerprint_of()
    assert fingerprint_of(metadata={"a": "1", "b": "2"}) == fingerprint_of(
        metadata={"b": "2", "a": "1"}
    )


def test_a_plan_counts_by_its_rules():
    plans = {"a.toml": PLAN, "b.toml": b"# why\n" + PLAN, "c.toml": PLAN.replace(b'"b"', b'"c"')}
    make(Path(), plans)
    first, commented, other = (fingerprint_of(plan=name) for name in plans)
    assert first == commented != other


def test_rust_source_counts_by_its_types():
    sources = {"a.rs": MODEL, "b.rs": b"// why\n" + MODEL, "c.rs": MODEL.replace(b"a:", b"b:")}
    make(Path(), sources)
    first, commented, other = (fingerprint_of(schema=name) for name in sources)
    assert first == commented != other


def test_a_clone_of_a_finished_batch_is_done_with_or_without_its_journal(runs):
    make(runs, {"a/model.mpk": weights()})
    statuses()
    for name in ("runs", "out"):
        shutil.copytree(name, Path("clone", name), copy_function=shutil.copyfile)
    assert statuses("clone/runs", "clone/out") == {"model.mpk": "done"}
    Path("clone/out", JOURNAL).unlink()
    assert statuses("clone/runs", "clone/out") == {"model.mpk": "done"}


def test_an_output_that_was_not_verified_is_verified_where_it_lies(runs):
    make(runs, {"model.mpk": weights()})
    for verify, status in ((False, "converted"), (True, "done")):
        assert statuses(verify=verify) == {"model.mpk": status}
        newest = Path("out", JOURNAL).read_text().splitlines()[-1]
        assert json.loads(newest)["verified"] is verify
