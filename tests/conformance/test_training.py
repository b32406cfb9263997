"""A run stopped in an older Burn, converted, and resumed in 0.22 ends as if never stopped."""

import json
import shutil

import msgpack
import numpy as np
import pytest
from conformance.live import run_burn
from support import raw_bpk

import burnstore

SCHEDULES = {
    "adam": "linear",
    "amsgrad": "noam",
    "adamw": "exponential",
    "sgd": "cosine",
    "plain-sgd": "exponential",
    "adagrad": "step",
    "rmsprop": "composed",
    "adan": "constant",
    "muon": "linear",
}
# The backends of the two releases round differently. Losing a state costs over 1e-3.
CLOSE, FAR = 1e-5, 1e-3
MODEL = """
#[derive(Module, Debug)]
struct Model<B: Backend> { first: Linear<B>, second: Linear<B> }
"""


def answer(release, *arguments):
    return json.loads(run_burn(release, "training", *arguments).stdout)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The folder of 0.21's checkpoints, and how each run ended when nothing stopped it."""
    folder = tmp_path_factory.mktemp("trained")
    return folder, answer("0.21", "train", folder)


def migrate(source, folder, to="bpk", **options):
    reports = burnstore.convert_many(source, folder, to=to, verify=True, sync=False, **options)
    assert [(each.source, each.error) for each in reports if each.status != "converted"] == []
    return folder


def distance(resumed, whole):
    return np.abs(np.subtract(resumed["weights"], whole["weights"])).max()


def assert_resumed(resumed, whole, tolerance=CLOSE):
    assert resumed
    for case, ending in resumed.items():
        rates = whole[case]["rates"][-len(ending["rates"]) :]
        assert ending["rates"] == pytest.approx(rates, rel=1e-12), case
        assert distance(ending, whole[case]) < tolerance, case


@pytest.mark.parametrize("recorder", ["mpk", "bin"])
def test_every_optimizer_and_scheduler_resumes(trained, tmp_path, recorder):
    folder, whole = trained
    (schema := tmp_path / "model.rs").write_text(MODEL)
    out = migrate(folder / recorder, tmp_path / "out", schema=schema if recorder == "bin" else None)
    assert_resumed(answer("0.22", out, *SCHEDULES), whole)


@pytest.mark.parametrize("recorder", ["mpk", "bin"])
def test_a_named_scheduler_resumes(trained, tmp_path, recorder):
    folder, whole = trained
    out = migrate(folder / "mpk", tmp_path)
    for case, kind in SCHEDULES.items():
        source = folder / recorder / case / "checkpoint" / f"scheduler-1.{recorder}"
        destination = out / case / "checkpoint" / "scheduler-1.bpk"
        burnstore.convert(source, destination, lr_schedule=kind, overwrite=True)
    assert_resumed(answer("0.22", out, *SCHEDULES), whole)


@pytest.mark.parametrize(
    ("name", "stateless"), [("optim-1.bpk", "plain-sgd"), ("scheduler-1.bpk", "adan")]
)
def test_the_check_fails_without_the_state(trained, tmp_path, name, stateless):
    folder, whole = trained
    out = migrate(folder / "mpk", tmp_path)
    for path in out.rglob(name):
        path.write_bytes(raw_bpk({"tensors": {}}, b""))
    for case, ending in answer("0.22", out, *SCHEDULES.keys() - {stateless}).items():
        assert distance(ending, whole[case]) > FAR, case


def test_paths_lead_state_to_its_group(trained, tmp_path):
    folder, whole = trained
    migrate(folder / "mpk" / "adam", tmp_path / "grouped")
    assert distance(answer("0.22", tmp_path, "grouped")["grouped"], whole["adam"]) < CLOSE
    alone = shutil.copy(folder / "mpk" / "adam" / "checkpoint" / "optim-1.mpk", tmp_path)
    burnstore.convert(alone, tmp_path / "grouped" / "checkpoint" / "optim-1.bpk", overwrite=True)
    without_paths = run_burn("0.22", "training", tmp_path, "grouped").stdout
    assert distance(json.loads(without_paths)["grouped"], whole["adam"]) > FAR


@pytest.mark.parametrize("optimizer_dtype", [None, "f16"])
def test_a_half_precision_run_resumes_once_its_model_is_widened(trained, tmp_path, optimizer_dtype):
    folder, whole = trained
    out = migrate(folder / "half", tmp_path, dtype="f32", optimizer_dtype=optimizer_dtype)
    assert_resumed(answer("0.22", out, "adam"), whole, tolerance=3e-3)


@pytest.mark.parametrize("release", ["0.21", "0.22"])
def test_a_composed_cosine_that_was_saved_as_linear_resumes(trained, tmp_path, release):
    folder, whole = trained
    path = shutil.copytree(folder / "mpk", tmp_path / "old") / "rmsprop/checkpoint/scheduler-1.mpk"
    record = msgpack.unpackb(path.read_bytes())
    parts = record["item"]["schedulers"]
    parts[1], record["metadata"]["version"] = {"Linear": parts[1]["Cosine"]}, "0.20.1"
    path.write_bytes(msgpack.packb(record))
    if release == "0.22":
        resumed = answer(release, migrate(tmp_path / "old", tmp_path / "new"), "rmsprop")
    else:
        burnstore.convert(path, path, burn=release, lr_schedule="linear,cosine", overwrite=True)
        for each in list((tmp_path / "old").rglob("*-1.mpk")):
            each.rename(each.with_name(each.name.replace("-1", "-2")))
        resumed = answer(release, "resume", tmp_path / "old", 5)
    assert_resumed(resumed, whole)


def test_uuid_ids_and_tuple_states_resume(tmp_path):
    whole = answer("0.13", "train", tmp_path / "old")
    assert_resumed(answer("0.22", migrate(tmp_path / "old", tmp_path / "new"), *whole), whole)


def test_a_run_goes_back_from_0_22_to_0_21(trained, tmp_path):
    folder, whole = trained
    answer("0.22", migrate(folder / "mpk", tmp_path / "new"), *SCHEDULES)
    back = migrate(f"{tmp_path}/new/**/*-2.bpk", tmp_path / "back", to="mpk")
    assert_resumed(answer("0.21", "resume", back, 8), whole)
