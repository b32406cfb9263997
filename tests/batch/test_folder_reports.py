"""`inspect`, `verify` and `diff` of folders."""

import gzip
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from batch.folders import JOURNAL, command, make, native, weights
from batch.test_upgrade import BINCODE, FIXTURES, ONE, adam, crate, upgrade
from support import json_record, mpk, param, tensor

import burnstore


def model(value=1.0, param_id=ONE):
    return mpk({"fc": {"weight": param(np.full((2, 3), value, "f2"), param_id)}}, precision="Half")


@pytest.fixture
def project(runs):
    epochs = {f"p/run/checkpoint/model-{epoch}.mpk": model() for epoch in range(8, 12)}
    return make(runs, crate("p/") | epochs | {"p/web.bin": BINCODE, "p/target/m.mpk": model()})


def test_an_inventory_is_in_numeric_order_and_folds_epochs(project):
    found = burnstore.inventory("runs")
    assert [Path(each.path).stem for each in found] == [
        *(f"model-{n}" for n in range(8, 12)),
        "web",
    ]
    first = found[0]
    assert (first.format, first.kind, first.burn_version) == ("mpk", "model", "0.20.1")
    assert (first.dtypes, first.tensors, first.bytes) == (["f16"], 1, len(model()))
    screen = command("inspect runs").stdout
    assert screen == repr(found) + "\n" and len(screen.splitlines()) == 6
    assert native("checkpoint/model-{8..11}.mpk") in screen
    assert len(json.loads(command("inspect runs/p/web.bin runs/p/run --json").stdout)) == 5


def test_an_inventory_fits_a_terminal_with_every_name_whole(runs, monkeypatch):
    run, name = "r" * 60, f"{'n' * 50}.mpk"
    make(runs, {f"{run}/{name}": model(), f"{run}/m.bin": BINCODE})
    monkeypatch.setenv("COLUMNS", "80")
    assert max(map(len, command("inspect runs").stdout.splitlines())) > 80  # a pipe gets whole rows
    monkeypatch.setattr("burnstore.cli.screen.is_terminal", lambda: True)
    lines = command("inspect runs").stdout.splitlines()
    assert max(map(len, lines)) <= 80 and all(lines)
    assert native(f"runs/{run}") in lines and f"  {name}" in lines


def test_a_damaged_file_is_listed_and_an_archive_is_not(runs):
    make(runs, {"cut.mpk": model()[:-9], "data.zip": b"PK\x03\x04", "m.mpk": model()})
    assert [bool(each.error) for each in burnstore.inventory("runs")] == [True, False]
    assert command("inspect runs").exit_code == 1


def test_the_first_epoch_and_layer_that_are_not_finite_are_named(project):
    state = adam()
    state[ONE]["V1"]["Rank2"]["momentum"]["moment_2"] = tensor(np.full((2, 3), np.inf, "f4"))
    later = {"model-10.mpk": model(np.nan), "model-11.mpk": model(np.nan)}
    make(project / "p/run/checkpoint", later | {"optim-9.mpk": mpk(state)})
    assert "non-finite" not in command("inspect runs").stdout
    assert "epoch 9, in fc.weight (momentum.moment_2)" in command("inspect runs --stats").stdout
    assert "fc.weight (momentum.moment_2): infinity in 6" in command("verify runs").stdout


def test_verify_folds_what_is_ok(runs):
    make(runs, {f"m-{epoch:02}.mpk": model(np.nan if epoch == 9 else 1) for epoch in range(1, 12)})
    lines = command("verify runs").stdout.splitlines()
    assert lines[0] == native("runs/m-{01..08,10..11}.mpk: ok, 1 tensor") and len(lines) == 4
    assert len(command("verify runs --all").stdout.splitlines()) == 13


TEXT = json_record({"w": {"id": ONE, "param": {"bytes": [0] * 4, "shape": [1], "dtype": "F32"}}})


@pytest.mark.parametrize(
    "data",
    [gzip.compress(model()[:99]) + gzip.compress(model()[99:]), b"\xef\xbb\xbf" + TEXT],
    ids=["two members", "byte-order mark"],
)
def test_verify_says_what_burn_cannot_load(runs, data):
    make(runs, {"odd": data, "plain": TEXT})
    odd, plain = burnstore.verify("runs")
    assert "Burn cannot load" in odd.notices[0] and not plain.notices
    assert not burnstore.convert(data, "m.mpk").notices


@pytest.mark.parametrize(
    "change, told",
    [
        (lambda: os.remove("new/p/run/checkpoint/model-9.bpk"), "model-9.mpk"),
        (lambda: os.remove("runs/p/run/checkpoint/model-9.mpk"), "model-9.bpk"),
        (lambda: os.remove("new/p/Cargo.toml"), "Cargo.toml"),
        (lambda: Path("new/p/src/lib.rs").write_bytes(b"//"), "other bytes"),
        (lambda: Path("new/p/web.bpk").write_bytes(b"NRUB"), "cannot be compared"),
        (lambda: Path("runs/p/run/checkpoint/model-9.mpk").write_bytes(model(2)), "fc.weight"),
        (
            lambda: Path("runs/p/run/checkpoint/model-9.mpk").write_bytes(model(1, "08" + ONE[2:])),
            "id",
        ),
    ],
    ids=range(7),
)
def test_a_diff_of_folders_accepts_widening_and_nothing_else(project, change, told):
    upgrade()
    os.remove(Path("new", JOURNAL))
    result = command("diff runs new")
    verdict = "the same: 7 files, 4 of them with equal values in other types\n"
    assert (result.exit_code, result.output) == (0, verdict)
    change()
    result = command("diff runs new")
    assert result.exit_code == 1 and told in result.stdout


def test_a_diff_of_folders_needs_no_other_files_after_a_plain_batch(runs):
    make(runs, {"m.mpk": weights(0.1), "notes": b"x"})
    for dtype, is_same in (("f64", True), ("f16", False)):
        command(f"convert runs --out-dir {dtype} --to safetensors --dtype {dtype}")
        assert burnstore.diff("runs", dtype).same is is_same


@pytest.mark.parametrize("release", ["0.13", "0.16", "0.19", "0.21"])
def test_all_that_burn_wrote_equals_its_upgrade(runs, release):
    runs.mkdir()
    for glob in ("*-full.mpk", "*-half.mpk*", "*.bpk", "optimizer-adam*.bin", "scheduler*.bin"):
        for path in (FIXTURES / release).glob(glob):
            shutil.copy(path, runs)
    failed = [
        Path(each.source).name
        for each in upgrade(accept=["changed-module", "half-floats"])
        if each.error
    ]
    assert all(name.startswith(("quantized", "packed", "ragged")) for name in failed), failed
    found = burnstore.diff("runs", "new", accept="half-floats")
    assert [pair.a for pair in found.files if not pair.same] == []
    assert sorted(found.only_in_a) == sorted(failed) and len(found.files) > 20
