"""`check_reader` passes a right reader, and finds each bug that is planted in it."""

import json
import sys
import threading
import time

import numpy as np
import pytest
import safetensors
from hypothesis import settings
from hypothesis import strategies as st
from properties import readers
from properties.past_readers import SAFETENSORS_BUGS, SafetensorsReader
from properties.readers import BURNPACK_BUGS, RECORD_BUGS, BurnpackReader, RecordReader
from support import ROOT, ignoring_notices

import burnstore
from burnstore.strategies import _search, check_reader
from burnstore.strategies._checker import write_corpus

SUBJECTS = {"bpk": (BurnpackReader, BURNPACK_BUGS), "mpk": (RecordReader, RECORD_BUGS)}
SUBJECTS["safetensors"] = SafetensorsReader, SAFETENSORS_BUGS
FEW = {"examples": 3, "edges": (), "dtypes": "f32"}
PROGRAM = [sys.executable, "-S", readers.__file__]


def loaded(data, **options):
    with ignoring_notices():
        return burnstore.load(data, **options)


@pytest.fixture
def unshrunk(monkeypatch):
    monkeypatch.setattr(_search, "_SHRINKING_SECONDS", 0)


@pytest.mark.parametrize("format", SUBJECTS)
def test_the_default_settings_pass_a_right_reader(format, tmp_path):
    assert check_reader(SUBJECTS[format][0](), format, ordered=True, save_to=tmp_path) > 300
    assert list(tmp_path.iterdir()) == []


@pytest.mark.usefixtures("unshrunk")
@pytest.mark.parametrize(
    ("format", "bug"), [(format, bug) for format, (_, bugs) in SUBJECTS.items() for bug in bugs]
)
def test_the_default_settings_find_each_bug(format, bug, tmp_path):
    ordered = bug == "sorts by name"
    for seed in range(1 if settings().derandomize else 20):
        with pytest.raises(AssertionError, match="The file is saved as"):
            check_reader(
                SUBJECTS[format][0](bug), format, ordered=ordered, seed=seed, save_to=tmp_path
            )


@pytest.mark.usefixtures("unshrunk")
@pytest.mark.parametrize("seed", range(5))
def test_a_rate_that_needs_an_f64_is_not_left_to_chance(seed, tmp_path):
    reader = SUBJECTS["mpk"][0]("rounds scalars to an f32")
    with pytest.raises(AssertionError, match="The file is saved as"):
        check_reader(reader, "mpk", edges="scheduler", examples=1, seed=seed, save_to=tmp_path)


def test_the_safetensors_library_passes(tmp_path):
    def read(data):
        return {n: (t["dtype"], t["shape"], t["data"]) for n, t in safetensors.deserialize(data)}

    assert check_reader(read, "safetensors", refusal=safetensors.SafetensorError, save_to=tmp_path)


@pytest.mark.parametrize("format", ["bpk", "mpk", "json.gz", "safetensors"])
def test_our_own_reader_passes_for_every_release(format, tmp_path):
    options = {"refusal": burnstore.BurnstoreError, "ordered": True, "save_to": tmp_path}
    with ignoring_notices():
        assert check_reader(burnstore.open, format, "all", edges="no-huge", examples=20, **options)


def test_the_failing_file_is_shrunk_and_saved(tmp_path):
    with pytest.raises(AssertionError, match=r"is f32 \[., .\], not f32 \[., .\]") as caught:
        check_reader(RecordReader("reverses shapes"), "mpk", dtypes="f32", save_to=tmp_path / "new")
    path, beside = sorted((tmp_path / "new").iterdir())
    assert str(path) in str(caught.value)
    [array] = loaded(path).values()
    assert sorted(array.shape) == [1, 2] and not array.any()
    [tensor] = json.loads(beside.read_text())["tensors"]
    assert (tensor["name"], tensor["shape"], tensor["hex"]) == ("a", list(array.shape), "00" * 8)


@pytest.mark.usefixtures("unshrunk")
@pytest.mark.parametrize(
    "bug", ["rounds ids to a double", "wraps the count at 64 bits", "overflows its stack"]
)
def test_a_saved_failure_is_replayed(bug, tmp_path):
    with pytest.raises(AssertionError) as found:
        check_reader(BurnpackReader(bug), "bpk", save_to=tmp_path)
    [path] = tmp_path.glob("*.bpk")
    with pytest.raises(AssertionError) as replayed:
        check_reader(BurnpackReader(bug), "bpk", replay=path)
    assert str(replayed.value).split("\n")[0] == str(found.value).split("\n")[0]
    assert check_reader(BurnpackReader(), "bpk", replay=path) == 1


@pytest.mark.parametrize("format", SUBJECTS)
def test_a_corpus_has_the_results_of_an_independent_reader(format, tmp_path):
    count, reader = write_corpus(tmp_path, format, files=120), SUBJECTS[format][0]
    duties = {json.loads(path.read_text())["must"] for path in tmp_path.glob("*.expected.json")}
    assert duties == {"read", "refuse", "read or refuse", "not crash"}
    assert count == len(list(tmp_path.glob(f"*.{format}"))) == 120
    assert check_reader(reader(), format, replay=tmp_path, ordered=True) == 120
    with pytest.raises(AssertionError, match="must refuse"):
        check_reader(reader("trusts the shape"), format, replay=tmp_path)


def files_tried(**options):
    tried = []
    check_reader(lambda data: tried.append(data) or BurnpackReader()(data), "bpk", **options)
    return tried


def test_a_budget_and_a_seed_decide_the_files():
    first = files_tried(files=30)
    assert len(set(first)) == 30
    assert set(files_tried(files=30, jobs=3)) == set(first) != set(files_tried(files=30, seed=1))
    assert len(files_tried(**FEW, files=150)) == 150 > len(files_tried(**FEW))
    assert files_tried(seconds=1e-9) == first[:1]


def test_jobs_run_at_once():
    together = threading.Barrier(2, timeout=30)

    def read(data):
        together.wait()
        return BurnpackReader()(data)

    assert check_reader(read, "bpk", files=4, jobs=2) == 4


def test_a_strategy_of_shapes():
    shapes = set()

    def read(data):
        tensors = BurnpackReader()(data)
        shapes.update(tuple(shape) for _, shape, *_ in tensors.values())
        return tensors

    check_reader(read, "bpk", shape=st.sampled_from([(2, 3), (9,)]), files=10)
    assert shapes == {(2, 3), (9,)}


def test_a_command(tmp_path):
    assert check_reader(PROGRAM, "bpk", **FEW, files=16, save_to=tmp_path) == 16


@pytest.mark.parametrize(
    ("code", "complaint"),
    [
        ("raise SystemExit(101)", "failed: exit status 101"),
        ("raise SystemExit('no')", "refused a valid file: exit status 1: no"),
        ("raise ValueError('no')", "an uncaught error, which is not a refusal: .*ValueError: no"),
        ("raise SystemExit('thread \\'main\\' panicked at a.rs:1:1')", "an uncaught error"),
        ("raise SystemExit('Error: no\\n    at f (a.js:1:1)\\n\\nNode.js v22.1.0')", "an uncaught"),
        ("raise SystemExit('Error: no\\n    at f (a.js:1:1)')", "refused a valid file"),
        ("raise SystemExit('==1==ERROR: AddressSanitizer: SEGV')", "a sanitizer's report"),
        ("import os; os.kill(os.getpid(), 15)", "failed: (signal|exit status) 15"),
        ("print('{\"tensors\": {}}')", "must print a JSON list"),
        ("print('fine')", "must print a JSON list"),
        ("print([])", "the names differ: missing"),
        ("import time; time.sleep(60)", "still running"),
    ],
)
@pytest.mark.usefixtures("unshrunk")
def test_a_command_that_fails(code, complaint, tmp_path):
    timeout = 0.1 if "sleep" in code else 60
    with pytest.raises(AssertionError, match=complaint):
        check_reader([*PROGRAM[:2], "-c", code], "bpk", timeout=timeout, files=1, save_to=tmp_path)


@pytest.mark.usefixtures("unshrunk")
@pytest.mark.parametrize(
    ("code", "refusal", "complaint"),
    [
        ("raise SystemExit(3)", 3, "refused a valid file: exit status 3"),
        ("raise SystemExit(1)", [2, 3], "failed: exit status 1"),
        ("raise ValueError", 1, "refused a valid file"),
        ("raise SystemExit('a.c:3:5: runtime error: shift')", 1, "a sanitizer's report"),
    ],
)
def test_the_status_of_a_refusal_can_be_named(code, refusal, complaint, tmp_path):
    with pytest.raises(AssertionError, match=complaint):
        check_reader([*PROGRAM[:2], "-c", code], "bpk", refusal=refusal, files=1, save_to=tmp_path)


@pytest.mark.skipif(sys.platform == "win32", reason="needs process groups")
@pytest.mark.usefixtures("unshrunk")
def test_a_reader_that_hangs_is_ended_with_its_children(tmp_path):
    command = ["sh", "-c", f"(sleep 0.5; touch '{tmp_path}/survived') & wait"]
    with pytest.raises(AssertionError, match="still running"):
        check_reader(command, "bpk", timeout=0.1, files=1, save_to=tmp_path)
    time.sleep(0.8)
    assert not (tmp_path / "survived").exists()


@pytest.mark.parametrize(
    ("reader", "options", "complaint"),
    [
        (lambda data: {n: a.ravel().view("u1") for n, a in loaded(data).items()}, {}, "not u8"),
        (lambda data: [*loaded(data).items()] * 2, {}, "twice"),
        (lambda data: dict.fromkeys(loaded(data), "text"), {}, "must map each name"),
        (loaded, {"refusal": KeyError}, "the reader failed: .*Error"),
    ],
)
@pytest.mark.usefixtures("unshrunk")
def test_a_callable_that_fails(reader, options, complaint, tmp_path):
    with pytest.raises(AssertionError, match=complaint):
        check_reader(reader, "bpk", **FEW, **options, save_to=tmp_path)


def test_a_damaged_file_may_give_any_names(tmp_path):
    (path := tmp_path / "a.bpk").write_bytes(b"damaged")
    expected = {"must": "not crash", "format": "bpk", "burn": "0.22"}
    (tmp_path / "a.bpk.expected.json").write_text(json.dumps(expected))
    assert check_reader(lambda _: {7: ("u8", (1,), b"x")}, "bpk", replay=path) == 1
    with pytest.raises(AssertionError, match=r"as u8 \[2\] with 1 bytes"):
        check_reader(lambda _: {7: ("u8", (2,), b"x")}, "bpk", replay=path)


def test_order_is_not_checked_unless_asked(tmp_path):
    options = {**FEW, "like": ROOT / "examples" / "model.mpk.gz", "save_to": tmp_path}
    assert check_reader(BurnpackReader("sorts by name"), "bpk", **options)


def test_quantized_tensors_as_floats_or_as_bytes(tmp_path):
    options = {**FEW, "dtypes": "qfloat", "save_to": tmp_path}
    with np.errstate(all="ignore"):
        assert check_reader(loaded, "bpk", **options)
    with ignoring_notices():
        assert check_reader(burnstore.open, "bpk", **options)


@pytest.mark.usefixtures("unshrunk")
def test_quantized_tensors_may_be_refused_unless_named(tmp_path):
    def read(data):
        if b"QFloat" in data:
            raise ValueError("quantized")
        return BurnpackReader()(data)

    assert check_reader(read, "bpk", edges=(), examples=20, save_to=tmp_path)
    with pytest.raises(AssertionError, match="refused a valid file"):
        check_reader(read, "bpk", dtypes="qfloat", save_to=tmp_path)


def test_bincode_of_one_model(tmp_path):
    model = ROOT / "tests" / "fuzz" / "model.rs"
    options = {**FEW, "schema": model, "refusal": burnstore.BurnstoreError, "save_to": tmp_path}
    assert check_reader(lambda data: loaded(data, schema=model), "bin", **options)


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        ((loaded, "bin"), {}, "holds no names"),
        (("./no such program", "bpk"), {}, "cannot run"),
        (([], "bpk"), {}, "is empty"),
        ((loaded, "bpk"), {"refusal": 3}, "a callable cannot refuse"),
        ((PROGRAM, "bpk"), {"refusal": ValueError}, "a command cannot refuse"),
        ((PROGRAM, "bpk"), {"refusal": 0}, "a command cannot refuse"),
        ((loaded, "bpk"), {"files": 0}, "cannot use 0 files"),
        ((loaded, "bpk"), {"seconds": -1}, "cannot wait"),
        ((loaded, "bpk"), {"replay": ROOT / "README.md"}, "README.md.expected.json"),
        ((loaded, "bpk"), {"replay": ROOT / "examples"}, "no file here"),
    ],
)
def test_what_cannot_be_checked_is_refused(arguments, options, cause):
    with pytest.raises(burnstore.BurnstoreError, match=cause):
        check_reader(*arguments, **options)
