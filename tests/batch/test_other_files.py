"""The files that are no checkpoints: copied, skipped, passed over, or failed for being wiped."""

import gzip
import io
import os
import pickle
import sys
import zipfile
from optparse import Values
from pathlib import Path

import pytest
from batch.folders import command, listed, make, needs_links, reports, statuses, weights

import burnstore

RUN = {
    "checkpoint/model-1.mpk": weights(),
    "config.json": b'{"epochs": 3}',
    "experiment.log": b"",
    "valid/epoch-1/Loss.log": b"0.5,32\n",
}
LOGS = sorted(RUN)[1:]


def test_copies_are_whole_and_resume_like_outputs(runs):
    make(runs, RUN | {"data.npy": b"\x93NUMPY" + os.urandom(3 << 20)})
    assert set(statuses(copy_others=True, verify=True).values()) == {"converted", "copied"}
    assert listed("out") == sorted(["checkpoint/model-1.bpk", "data.npy", *LOGS])
    for name in ("data.npy", *LOGS):
        assert Path("out", name).read_bytes() == (runs / name).read_bytes()
    make(runs, {"experiment.log": b"more", "valid/epoch-1/Loss.log": b"0.4,32\n0.3,32\n"})
    make(Path("out"), {"experiment.log": b"resumed here"})
    assert statuses(copy_others=True, dtype="f16") == {
        "model-1.mpk": "converted",
        "config.json": "done",
        "data.npy": "done",
        "experiment.log": "failed",
        "Loss.log": "copied",
    }
    assert Path("out/experiment.log").read_bytes() == b"resumed here"


def test_damage_and_shards_and_journals_are_not_copied(runs):
    make(runs, {"a.mpk": weights(), "cut.bin": weights()[:-5], "model.pt": b""})
    statuses(out="runs", to="json")
    statuses(copy_others=True)
    assert listed("out") == ["a.bpk"]


def test_nothing_is_copied_onto_itself_or_by_a_dry_run(runs):
    make(runs, RUN)
    assert statuses(copy_others=True, dry_run=True)["config.json"] == "planned"
    assert statuses(out="runs", copy_others=True, overwrite=True)["config.json"] == "ignored"
    assert not os.path.exists("out")


def test_a_copy_and_an_output_of_one_name_are_refused(runs):
    make(runs, {"model.mpk": weights(), "model.json": b"{}", "config.json": b"{}"})
    with pytest.raises(burnstore.BurnstoreError, match="same name"):
        statuses(to="json", copy_others=True)
    statuses(to="json", copy_others=True, skip="model.json")
    assert Path("out/config.json").read_bytes() == b"{}"


@pytest.mark.skipif(sys.platform == "win32", reason="needs permissions")
def test_a_copy_is_as_private_as_its_source(runs):
    make(runs, {"token": b"secret"})
    (runs / "token").chmod(0o600)
    statuses(copy_others=True)
    assert os.stat("out/token").st_mode & 0o777 == 0o600


@needs_links
def test_a_config_that_runs_share_is_copied_for_each(runs):
    make(runs, {"a/config.json": b"{}", "a/m.mpk": weights(), "b/m.mpk": weights()})
    (runs / "b/config.json").symlink_to("../a/config.json")
    (runs / "b/best.mpk").symlink_to("m.mpk")
    statuses(copy_others=True)
    assert listed("out") == ["a/config.json", "a/m.bpk", "b/config.json", "b/m.bpk"]


@pytest.mark.parametrize(
    "arguments, way_out",
    [
        ("runs --out-dir out", None),
        ("runs/**/*.mpk --out-dir out", None),
        ("runs/checkpoint --out-dir out/checkpoint --copy-others", "Name the folder"),
        ("runs --out-dir out --copy-others --skip *.log", "skip no logs"),
        ("runs --out-dir out --copy-others", None),
        ("runs --out-dir runs", None),
    ],
)
def test_a_learners_run_that_would_lose_its_logs_gets_a_notice(runs, arguments, way_out):
    make(runs, RUN | {"checkpoint/model-2.mpk": weights()})
    for _ in range(2):
        notices = command(f"convert {arguments} --to bpk").stderr
        assert notices.count("delete the best checkpoint") == bool(way_out)
        assert (way_out or "") in notices


@pytest.mark.parametrize(
    "glob, left",
    [
        ("optim-*", ["a/model-1", "b/deep/model-1"]),
        ("**/optim-*.mpk", ["a/model-1", "b/deep/model-1"]),
        ("b/", ["a/model-1", "a/optim-1", "optim-2"]),
        ("runs/a/*", ["b/deep/model-1", "optim-2"]),
        ("b/**/model-1.mpk", ["a/model-1", "a/optim-1", "optim-2"]),
        ("*run*", ["a/model-1", "a/optim-1", "b/deep/model-1", "optim-2"]),
    ],
)
def test_skipping(runs, glob, left):
    stems = ["a/model-1", "a/optim-1", "b/deep/model-1", "optim-2"]
    make(runs, {f"{stem}.mpk": weights() for stem in stems})
    if left == stems:
        with pytest.raises(burnstore.ConversionError, match="matches no file"):
            reports(skip=glob, copy_others=True)
        return
    found = reports(skip=glob, copy_others=True)
    assert listed("out") == [f"{stem}.bpk" for stem in left]
    assert any(glob in notice for each in found for notice in each.notices)


WIPED = [
    b"",
    bytes(9000),
    gzip.compress(b""),
    gzip.compress(bytes(9000)),
    b"\n<!DOCTYPE html><title>Sign in</title>",
    b'<?xml version="1.0"?><Error><Code>AccessDenied</Code></Error>',
    b'{"error":"JournalEntry not found"}',
    b"404: Not Found",
]


@pytest.mark.parametrize("data", WIPED, ids=range(len(WIPED)))
def test_a_wiped_file_fails_if_it_is_named_like_a_checkpoint(runs, data):
    failing = ["a.bin", "b.bin.gz", "c.json.gz", "d.pt", "e.PTH", "f.ckpt", "model-3.json"]
    make(runs, dict.fromkeys([*failing, "config.json", "index.html", "._d.pt"], data))
    assert [name for name, status in statuses().items() if status != "ignored"] == failing
    assert command("verify runs").stdout.endswith("3 passed over, 7 failed\n")


def test_other_data_under_such_names_is_passed_over_unless_it_was_a_checkpoint(runs):
    other = {"tokens.bin": bytes(range(256)), "data.json.gz": gzip.compress(b'{"a": "error"}')}
    make(runs, other | {"last": weights()})
    assert list(statuses().values()) == ["ignored", "converted", "ignored"]
    make(runs, {"last": b""})
    assert statuses()["last"] == "failed"


@pytest.mark.parametrize(
    "line",
    [
        "verify runs",
        "convert runs --out-dir out --to bpk",
        "convert runs --out-dir out --to bpk --copy-others",
    ],
)
def test_a_run_that_found_no_checkpoint_exits_with_1(runs, line):
    make(runs, {"config.json": b"{}"})
    for _ in range(2):
        result = command(line)
        assert result.exit_code == 1 and "no checkpoint was found" in result.stderr


def test_a_named_file_is_not_passed_over_in_silence(runs):
    make(runs, {"m.mpk": weights(), "notes": b"hello"})
    result = command("convert runs/m.mpk runs/notes --out-dir out --to bpk")
    assert result.exit_code == 0 and "notes: passed over: this is not a known" in result.stderr


def as_torch_saves(value):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps(value, 2))
    return file.getvalue()


def test_a_hugging_face_trainers_folder(runs):
    state = {
        "training_args.bin": as_torch_saves(Values({"lr": 0.1})),
        "rng_state_0.pth": as_torch_saves({"numpy": Values()}),
        "scheduler.pt": as_torch_saves({"last_epoch": 5}),
        "optimizer.pt": as_torch_saves({"state": {}}),
        "trainer_state.json": b"{}",
    }
    make(runs, state | {"model.mpk": weights()})
    assert statuses() == dict.fromkeys(state, "ignored") | {"model.mpk": "converted"}
    assert statuses(copy_others=True) == dict.fromkeys(state, "copied") | {"model.mpk": "done"}
    (runs / "optimizer.pt").unlink()
    assert command("verify runs").exit_code == 0
    make(runs, {"whole_model.pt": state["training_args.bin"][:-9], "optimizer.pt": b""})
    assert statuses()["whole_model.pt"] == statuses()["optimizer.pt"] == "failed"


def test_progress_stays_with_the_caller(runs):
    make(runs, {"a.mpk": weights(), "b.mpk": weights(count=99)})
    seen, total = [], len(weights()) + len(weights(count=99))
    burnstore.convert_many(
        "runs", "out", to="bpk", jobs=1, progress=lambda *each: seen.append(each)
    )
    assert seen == sorted(seen) and seen[-1] == ("converting", total, total)


def test_a_learners_log_is_copied_whatever_it_holds_and_a_checkpoint_beside_it_converted(runs):
    make(runs, RUN | {"valid/epoch-1/Odd.log": b"NRUB", "valid/epoch-1/best.mpk": weights()})
    found = statuses()
    assert (found["Odd.log"], found["best.mpk"]) == ("copied", "converted")
    assert Path("out/valid/epoch-1/Odd.log").read_bytes() == b"NRUB"
