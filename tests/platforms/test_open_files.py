"""Windows neither renames nor replaces a file that is open. Elsewhere that rule is imitated."""

import errno
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from support import assert_same, bpk, run_cli

import burnstore
from burnstore.streams import system
from burnstore.streams.atomic import Replacement, existing_folder

ARRAYS = {"w": np.arange(4, dtype="f4")}
HALVED = {"w": np.arange(4, dtype="f2")}
only_on_windows = pytest.mark.skipif(sys.platform != "win32", reason="needs Windows")


@pytest.fixture(autouse=True)
def windows_rule(monkeypatch):
    def replace_unless_open(old, new, replace=os.replace):
        held = {file.path for file in psutil.Process().open_files()}
        if held & {os.path.realpath(old), os.path.realpath(new)}:
            raise PermissionError(errno.EACCES, "Access is denied")
        replace(old, new)

    if sys.platform != "win32":
        monkeypatch.setattr(os, "replace", replace_unless_open)
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)


@pytest.fixture
def model(tmp_path):
    (tmp_path / "m.bpk").write_bytes(bpk(ARRAYS))
    return tmp_path / "m.bpk"


def test_a_file_that_was_read_back_takes_its_name(model):
    with Replacement(str(model), overwrite=True) as replacement:
        replacement.sink.write(b"new")
        assert replacement.read_back().read(0, 9) == b"new"
        promised = replacement.status()
        replacement.commit()
    assert (model.read_bytes(), model.stat().st_mtime_ns) == (b"new", promised.st_mtime_ns)
    assert list(model.parent.iterdir()) == [model]


def test_a_file_that_was_read_back_and_given_up_leaves_no_trace(tmp_path):
    with Replacement(str(tmp_path / "out")) as replacement:
        written = replacement.read_back()
    assert list(tmp_path.iterdir()) == []
    with pytest.raises(burnstore.BurnstoreError, match="closed"):
        written.fileno()


def test_a_target_that_someone_holds_open_is_kept(model, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    with model.open("rb"), pytest.raises(burnstore.BurnstoreError, match="cannot write"):
        burnstore.save(HALVED, model, overwrite=True)
    assert model.read_bytes() == bpk(ARRAYS) and list(model.parent.iterdir()) == [model]


def test_a_target_that_is_held_for_a_moment_is_replaced(model, monkeypatch):
    monkeypatch.setattr(system, "CAN_REPLACE_OPEN_FILES", False)
    with model.open("rb") as scanner:
        monkeypatch.setattr(time, "sleep", lambda seconds: scanner.close())
        burnstore.save(HALVED, model, overwrite=True)
    assert_same(burnstore.load(model), HALVED)


@only_on_windows
def test_a_drive_that_is_not_there(model):
    drive = next(f"{letter}:\\" for letter in "QRSTUVW" if not os.path.exists(f"{letter}:\\"))
    assert existing_folder(f"{drive}runs\\out.bpk") == drive
    with pytest.raises(burnstore.BurnstoreError, match="cannot write"):
        burnstore.convert(model, f"{drive}runs\\out.bpk")


@pytest.mark.parametrize("verify", [False, True])
def test_in_place_conversion(model, verify):
    burnstore.convert(model, model, dtype="f16", overwrite=True, verify=verify)
    assert_same(burnstore.load(model), HALVED)


@only_on_windows
def test_in_place_conversion_by_the_command(model):
    result = run_cli("convert", model, model, "--dtype", "f16", "--overwrite")
    assert result.returncode == 0, result.stderr
    assert_same(burnstore.load(model), HALVED)


def test_in_place_batch(model):
    options = {"to": "bpk", "dtype": "f16", "overwrite": True}
    with ThreadPoolExecutor(1) as executor:
        for expected in ("converted", "done"):
            (report,) = burnstore.convert_many(model, model.parent, executor=executor, **options)
            assert report.status == expected, report.error
    assert_same(burnstore.load(model), HALVED)


def test_in_place_save_like_the_file_itself(model):
    burnstore.save({"w": ARRAYS["w"] + 1}, model, like=model, overwrite=True)
    assert_same(burnstore.load(model), {"w": ARRAYS["w"] + 1})
