"""Burn's own `Learner` trains in 0.21, and resumes in 0.22 from the folder that we upgrade."""

import shutil

import numpy as np
import pytest
from click.testing import CliRunner
from conformance.live import run_burn

import burnstore
from burnstore.cli import main

EPOCHS, BEST = 8, 2
# The backends round differently, and a half-precision record rounds the weights and the moments.
TOLERANCE = {"full": 1e-4, "half": 5e-3}


def logged(run, split, metric, epochs):
    """The value at each step. Burn 0.22 ends a log with the epoch's mean, which is left out."""
    logs = (run / split / f"epoch-{epoch}" / f"{metric}.log" for epoch in epochs)
    lines = (line for log in logs for line in log.read_text().splitlines()[:4])
    return np.array([float(line.split(",")[0]) for line in lines])


def kept_epochs(run, name="model"):
    return {int(path.stem.split("-")[1]) for path in (run / "checkpoint").glob(f"{name}-*")}


def upgrade(folder, epochs, precision):
    """Trains that many epochs in 0.21, and upgrades the run with no option."""
    run, new = folder / "run", folder / "new"
    run_burn("0.21", "learner", run, epochs, precision)
    for command in ("upgrade", "diff"):
        result = CliRunner().invoke(main, [command, str(run), str(new)])
        assert result.exit_code == 0, result.output
    return new


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """The run that nothing stopped."""
    run = tmp_path_factory.mktemp("whole")
    run_burn("0.21", "learner", run, EPOCHS, "full")
    losses = [logged(run, "valid", "Loss", [epoch]).mean() for epoch in range(1, EPOCHS + 1)]
    assert np.argmin(losses) + 1 == BEST
    return run


@pytest.mark.parametrize("precision", TOLERANCE)
@pytest.mark.parametrize("stopped", [BEST - 1, BEST + 2])
def test_the_run_goes_on_as_if_never_stopped(whole, tmp_path, stopped, precision):
    new = upgrade(tmp_path, stopped, precision)
    run_burn("0.22", "learner", new, EPOCHS, stopped)
    for split, metric, within in (
        ("train", "Loss", TOLERANCE[precision]),
        ("valid", "Loss", TOLERANCE[precision]),
        ("train", "Learning_Rate", 1e-12),
    ):
        found, wanted = (logged(each, split, metric, range(1, EPOCHS + 1)) for each in (new, whole))
        assert len(found) == 4 * EPOCHS
        np.testing.assert_allclose(found, wanted, rtol=within, err_msg=f"{split} {metric}")
    for name in ("model", "optim", "scheduler"):
        assert kept_epochs(new, name) >= {BEST, EPOCHS - 1, EPOCHS} == kept_epochs(whole, name)


def test_without_its_logs_the_learner_deletes_the_best_epoch(tmp_path):
    new = upgrade(tmp_path, BEST - 1, "full")
    for split in ("train", "valid"):
        shutil.rmtree(new / split)
    run_burn("0.22", "learner", new, EPOCHS, BEST - 1)
    assert EPOCHS in kept_epochs(new) and BEST not in kept_epochs(new)


def test_the_run_does_not_resume_with_the_integers_of_a_half_record(tmp_path):
    new = upgrade(tmp_path, 1, "half")
    model = new / "checkpoint" / "model-1.bpk"
    narrow = burnstore.load(tmp_path / "run" / "checkpoint" / "model-1.mpk")["order"]
    arrays = burnstore.load(model)
    assert (narrow.dtype, arrays["order"].dtype) == ("i2", "i4")
    burnstore.save(arrays | {"order": narrow}, model, like=model, overwrite=True)
    assert burnstore.load(model)["order"].dtype == "i2"
    assert run_burn("0.22", "learner", new, EPOCHS, 1, check=False).returncode


def test_the_check_fails_with_another_epochs_optimizer(whole, tmp_path):
    new = upgrade(tmp_path, 4, "full")
    shutil.copy(new / "checkpoint" / "optim-3.bpk", new / "checkpoint" / "optim-4.bpk")
    run_burn("0.22", "learner", new, EPOCHS, 4)
    found, wanted = (logged(each, "train", "Loss", [EPOCHS]) for each in (new, whole))
    assert not np.allclose(found, wanted, rtol=max(TOLERANCE.values()))
