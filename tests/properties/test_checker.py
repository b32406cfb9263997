"""`check_reader` passes a right reader, and finds each bug that is planted in it."""

import sys

import numpy as np
import pytest
from hypothesis import settings
from properties import readers
from properties.readers import BURNPACK_BUGS, RECORD_BUGS, BurnpackReader, RecordReader
from support import ROOT, ignoring_notices

import burnstore
from burnstore.strategies import _checker, _verdicts, check_reader

SUBJECTS = {"bpk": (BurnpackReader, BURNPACK_BUGS), "mpk": (RecordReader, RECORD_BUGS)}
FEW = {"examples": 3, "edges": (), "dtypes": "f32"}
PROGRAM = [sys.executable, "-S", readers.__file__]


def loaded(data, **options):
    with ignoring_notices():
        return burnstore.load(data, **options)


@pytest.mark.parametrize("format", SUBJECTS)
def test_the_default_settings_pass_a_right_reader_and_find_every_bug(format, monkeypatch, tmp_path):
    """The files depend on the seed alone until one fails, so all the bugs can share one run."""
    reader, bugs = SUBJECTS[format]
    hidden = {bug: _verdicts.run_callable(reader(bug), Exception) for bug in bugs}

    def judge_all(case, run, ordered):
        for bug in [bug for bug in hidden if _verdicts.find_fault(case, hidden[bug], ordered)]:
            del hidden[bug]
        return _verdicts.find_fault(case, run, ordered)

    monkeypatch.setattr(_checker, "find_fault", judge_all)
    assert check_reader(reader(), format, save_to=tmp_path) > 200
    assert list(hidden) == []
    assert list(tmp_path.iterdir()) == []


@pytest.mark.skipif(settings().derandomize, reason="minutes of shrinking: use the long profile")
@pytest.mark.parametrize(
    ("format", "bug"), [(format, bug) for format, (_, bugs) in SUBJECTS.items() for bug in bugs]
)
def test_each_bug_in_a_run_of_its_own(format, bug, tmp_path):
    with pytest.raises(AssertionError, match="The file is saved as"):
        check_reader(SUBJECTS[format][0](bug), format, save_to=tmp_path)


def test_the_failing_file_is_shrunk_and_saved(tmp_path):
    with pytest.raises(AssertionError, match=r"is f32 \[., .\], not f32 \[., .\]") as caught:
        check_reader(RecordReader("reverses shapes"), "mpk", dtypes="f32", save_to=tmp_path / "new")
    [path] = (tmp_path / "new").iterdir()
    assert str(path) in str(caught.value)
    [array] = loaded(path).values()
    assert sorted(array.shape) == [1, 2] and not array.any()


def test_a_command(tmp_path):
    assert check_reader(PROGRAM, "bpk", **FEW, save_to=tmp_path) >= 6


@pytest.mark.parametrize(
    ("code", "complaint"),
    [
        ("raise SystemExit(101)", "failed: exit status 101"),
        ("raise SystemExit('no')", "refused a valid file: exit status 1: no"),
        ("print('fine')", "must print a JSON list"),
        ("print([])", "the names differ: missing"),
        ("import time; time.sleep(60)", "still running"),
    ],
)
def test_a_command_that_fails(code, complaint, tmp_path, monkeypatch):
    monkeypatch.setattr(_checker, "_SHRINKING_SECONDS", 0)
    timeout = 0.1 if "sleep" in code else 60
    with pytest.raises(AssertionError, match=complaint):
        check_reader([*PROGRAM[:2], "-c", code], "bpk", timeout=timeout, save_to=tmp_path)


@pytest.mark.parametrize(
    ("reader", "options", "complaint"),
    [
        (lambda data: {n: a.ravel().view("u1") for n, a in loaded(data).items()}, {}, "not u8"),
        (lambda data: [*loaded(data).items()] * 2, {}, "twice"),
        (lambda data: dict.fromkeys(loaded(data), "text"), {}, "must map each name"),
        (loaded, {"refusal": KeyError}, "the reader failed: .*Error"),
    ],
)
def test_a_callable_that_fails(reader, options, complaint, tmp_path, monkeypatch):
    monkeypatch.setattr(_checker, "_SHRINKING_SECONDS", 0)
    with pytest.raises(AssertionError, match=complaint):
        check_reader(reader, "bpk", **FEW, **options, save_to=tmp_path)


def test_order_can_be_waived(tmp_path):
    options = {**FEW, "like": ROOT / "examples" / "model.mpk.gz", "save_to": tmp_path}
    assert check_reader(BurnpackReader("sorts by name"), "bpk", ordered=False, **options)


def test_quantized_tensors_as_floats_or_as_bytes(tmp_path):
    options = {**FEW, "dtypes": "qfloat", "save_to": tmp_path}
    with np.errstate(all="ignore"):
        assert check_reader(loaded, "bpk", **options)
    with ignoring_notices():
        assert check_reader(burnstore.open, "bpk", **options)


def test_bincode_of_one_model(tmp_path):
    model = ROOT / "tests" / "fuzz" / "model.rs"
    options = {**FEW, "schema": model, "refusal": burnstore.BurnstoreError, "save_to": tmp_path}
    assert check_reader(lambda data: loaded(data, schema=model), "bin", **options)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [((loaded, "bin"), "holds no names"), (("./no such program", "bpk"), "cannot run")],
)
def test_what_cannot_be_checked_is_refused(arguments, cause):
    with pytest.raises(burnstore.BurnstoreError, match=cause):
        check_reader(*arguments)
