"""`diff`, `verify` and `convert --verify`."""

import gzip
import json

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from click.testing import CliRunner
from support import ROOT, bpk, json_record, mpk, param

import burnstore
from burnstore.cli import main
from burnstore.streams.sinks import StreamSink

NAN, INF = float("nan"), float("inf")
FORMATS = ["bpk", "mpk", "mpk.gz", "json", "json.gz", "safetensors"]


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(name, files, *arguments):
    for path, data in files.items():
        with open(path, "wb") as file:
            file.write(data)
    return CliRunner().invoke(main, [name, *files, *arguments], catch_exceptions=False)


def diff(a, b, *arguments):
    result = command("diff", {"a": a, "b": b}, "--json", *arguments)
    found = json.loads(result.stdout)
    assert result.exit_code == (not found["same"])
    return found


def pack(values, dtype="f4"):
    return bpk({"w": np.array(values, dtype)})


@pytest.mark.parametrize(
    ("a", "b", "absolute", "relative", "mismatched"),
    [
        (pack([1, 4, 0]), pack([1.5, 5, 0]), 1, 1 / 3, 2),
        (pack([NAN, INF, -INF, 0]), pack([-NAN, INF, -INF, -0.0]), 0, 0, 0),
        (pack([NAN, 1, INF]), pack([NAN, 2, INF]), 1, 0.5, 1),
        (pack([NAN, 1]), pack([1, 9]), "nan", "nan", 2),
        (pack([INF, INF]), pack([-INF, 1]), "inf", "inf", 2),
        (pack([2**63 - 1], "i8"), pack([2**63 - 2], "i8"), 1, 2.0**-63, 1),
        (pack([-(2**63)], "i8"), pack([2**63 - 1], "i8"), 2.0**64, 2, 1),
        (pack([2**64 - 1, 3], "u8"), pack([-1, 3], "i8"), 2.0**64, 1, 1),
        (pack([2**53 + 1], "i8"), pack([2**53], "f8"), 1, 2.0**-53, 1),
        (pack([0], "u1"), pack([255], "u1"), 255, 1, 1),
        (pack([True, False], bool), pack([True, True], bool), 1, 1, 1),
        (pack([]), pack([]), 0, 0, 0),
    ],
    ids=range(12),
)
def test_errors(a, b, absolute, relative, mismatched):
    for sides in ((a, b), (b, a)):
        [entry] = diff(*sides)["tensors"]
        found = entry["max_abs_error"], entry["max_rel_error"], entry["mismatched"], entry["same"]
        assert found == (absolute, relative, mismatched, not mismatched)


def test_tolerances():
    full, half = pack([0.1, 1000.3]), pack([0.1, 1000.3], "f2")
    assert diff(full, half, "--atol", "0.3")["same"] and diff(full, half, "--rtol", "1e-3")["same"]
    assert diff(full, half, "--atol", "0.1")["tensors"][0]["mismatched"] == 1
    assert not diff(pack([1]), pack([1], "f2"))["same"]
    assert not diff(pack([1]), pack([1], "i4"), "--atol", "1")["same"]
    assert not diff(pack([INF, NAN]), pack([1, NAN]), "--rtol", "9")["same"]
    assert command("diff", {"a": full, "b": half}, "--atol", "-1").exit_code == 2


def test_names_shapes_and_scalars():
    one = np.ones(6, "f4")
    a = bpk({"x": one, "w": one, "same": one}, scalars={"step": {"UInt": 2**63 + 1}})
    scalars = {"step": {"UInt": 2**63}, "loss": {"Float": NAN}}
    b = bpk({"same": one, "w": one.reshape(2, 3), "\x1b[y": one}, scalars=scalars)
    found = diff(a, b)
    assert (found["only_in_a"], found["only_in_b"]) == (["x"], ["\x1b[y", "loss"])
    assert [(t["shape"], t["max_abs_error"]) for t in found["tensors"]] == [
        ([[6], [2, 3]], None),
        ([[6], [6]], 0),
    ]
    assert found["scalars"][0]["max_abs_error"] == 1 and diff(b, b)["same"]
    text = command("diff", {"a": a, "b": b}).stdout
    assert "only in a: x" in text and "[6] / [2, 3]" in text and "\x1b" not in text


def test_formats_whose_chunks_end_in_other_places():
    values = (np.arange(700_001) % 251).astype("f4")
    spelled = json_record({"w": param(values.astype("f2"))}, indent=None)
    same = safetensors.numpy.save({"w": values.astype("f2")})
    assert diff(gzip.compress(spelled, 1), same)["same"]
    values[-1] += 2
    for dtype in ("f8", ml_dtypes.bfloat16):
        [entry] = diff(spelled, pack(values, dtype))["tensors"]
        assert (entry["max_abs_error"], entry["mismatched"]) == (2, 1)


def test_a_quantized_tensor_is_compared_by_its_values(tmp_path):
    quantized = (ROOT / "tests/fixtures/0.21/quantized-full.mpk").read_bytes()
    burnstore.convert(quantized, "floats.bpk", dequantize=True)
    burnstore.convert(quantized, "same.bpk", verify=True)
    floats = (tmp_path / "floats.bpk").read_bytes()
    assert diff(quantized, (tmp_path / "same.bpk").read_bytes())["same"]
    assert not diff(quantized, floats)["same"] and diff(quantized, floats, "--atol", "0")["same"]
    shifted = {name: array + np.float32(2) for name, array in burnstore.load(floats).items()}
    errors = [entry["max_abs_error"] for entry in diff(quantized, bpk(shifted))["tensors"]]
    assert errors == pytest.approx([2] * len(shifted))


def test_rank_zero_is_rank_one_only_beside_a_format_of_burns():
    zero, one = (safetensors.numpy.save({"w": np.ones(shape, "f4")}) for shape in ((), (1,)))
    assert diff(zero, pack([1]))["same"] and not diff(zero, one)["same"]


def test_bincode_takes_its_names_from_the_other_side():
    named, nameless = (
        (ROOT / f"tests/fixtures/0.21/mixed-full.{ending}").read_bytes()
        for ending in ("mpk", "bin")
    )
    found = diff(nameless, named)
    assert found["same"] and [t["name"] for t in found["tensors"]] == list(burnstore.load(named))


def test_verify_finds_damage_nan_and_infinity(tmp_path):
    sound = mpk({"w": param(np.ones(9, "f4"))})
    checksum = bytearray(gzip.compress(sound))
    checksum[-6] ^= 1
    late = np.zeros(1 << 20, "f2")
    late[-3:] = NAN, INF, -INF
    files = {
        "sound.mpk": sound,
        "checksum.mpk.gz": checksum,
        "cut.bpk": pack([1, 2])[:-1],
        "late.bpk": bpk({"w": late}, scalars={"loss": {"Float": NAN}}),
        "config.json": b"{}",
    }
    for name, data in files.items():
        assert command("verify", {name: data}).exit_code == (name != "sound.mpk")
    result = command("verify", {}, ".", "--json")
    found = {each["path"][2:]: each for each in json.loads(result.stdout)}
    assert result.exit_code == 1
    assert [found[n]["status"] for n in files] == [
        "ok",
        "failed",
        "failed",
        "non-finite",
        "ignored",
    ]
    assert (found["late.bpk"]["nan"], found["late.bpk"]["inf"]) == ({"w": 1, "loss": 1}, {"w": 2})
    assert "w: infinity in 2 values" in command("verify", {}, "late.*").stdout


MIXED = {
    "w": np.array([[1.5, NAN]], "f4"),
    "count": np.array([7, -3], "i8"),
    "mask": np.array([True, False]),
    "none": np.zeros((2, 0), "f4"),
}


@pytest.mark.parametrize("to", FORMATS)
def test_a_sound_output_passes(to):
    burnstore.convert(bpk(MIXED), f"out.{to}", verify=True, dtype="f16")


@pytest.mark.parametrize("dtype", ["f16", "f32"])
@pytest.mark.parametrize("to", ["mpk", "json"])
def test_a_sound_output_without_types_passes(to, dtype):
    arrays = MIXED | {"w": np.ones(2, "f4"), "n": np.array([7], "i4"), "no": np.zeros(0, bool)}
    burnstore.convert(bpk(arrays), f"out.{to}", verify=True, dtype=dtype, burn="0.13")


@pytest.mark.parametrize("to", FORMATS)
def test_an_output_that_the_disk_changed_never_takes_its_name(to, tmp_path, monkeypatch):
    emit = StreamSink._emit

    def faulty(sink, data):
        changed = bytearray(data)
        if to == "json":
            changed = changed.replace(b"77", b"76", 1)
        elif changed:
            changed[-len(changed) // 8] ^= 1
        emit(sink, memoryview(changed))

    monkeypatch.setattr(StreamSink, "_emit", faulty)
    (old := tmp_path / f"out.{to}").write_bytes(b"old")
    with pytest.raises(burnstore.BurnstoreError, match="read back"):
        burnstore.convert(pack([77] * 5000, "u1"), old, verify=True, overwrite=True)
    assert list(tmp_path.iterdir()) == [old] and old.read_bytes() == b"old"


@pytest.mark.parametrize("record", ["0.21/awkward-full.mpk", "0.13/layers-full.mpk"])
def test_a_record_equals_its_burnpack_although_some_names_differ(record):
    source = ROOT / "tests" / "fixtures" / record
    burnstore.convert(source, "out.bpk", accept="changed-module")
    assert burnstore.load(source).keys() != burnstore.load("out.bpk").keys()
    assert command("diff", {}, str(source), "out.bpk").exit_code == 0


@pytest.mark.parametrize("ending", [*FORMATS, "bin"])
def test_verify_holds_a_named_file_to_the_schema(ending, tmp_path):
    (crate := tmp_path / "run" / "src").mkdir(parents=True)
    (crate.parent / "Cargo.toml").write_text('[package]\nname = "run"\n')
    source = "#[derive(Module)] struct Net<B> {{ {}: Linear<B> }}"
    (crate / "main.rs").write_text(source.format("fc"))
    (tmp_path / "other.rs").write_text(source.format("fc: Linear<B>, head"))
    path, arrays = f"run/model.{ending}", {"fc.weight": np.ones((2, 3), "f4")}
    burnstore.save(arrays, path, schema=crate / "main.rs")

    def status(place, schema):
        return command("verify", {}, place, "--schema", schema).exit_code

    assert (status(path, "run/src/main.rs"), status(path, "other.rs")) == (0, 1)
    assert status("run", "other.rs") == 0  # a folder may hold many models
    [verdict] = burnstore.verify(arrays, schema="other.rs")
    assert verdict.status == "failed" and "head" in verdict.error


def test_verify_holds_no_training_state_to_a_models_schema():
    names = ("mixed", "optimizer-adam", "scheduler-cosine")
    model, *states = (ROOT / f"tests/fixtures/0.21/{name}-full.mpk" for name in names)
    assert {each.status for each in burnstore.verify([model, *states], schema=model)} == {"ok"}


def test_verify_counts_faults_in_every_chunk_of_a_large_tensor(tmp_path):
    values = np.ones(1 << 20, "f4")
    values[[3, 600_000, -1]], values[[300_000, 900_000]] = np.nan, np.inf
    (path := tmp_path / "large.bpk").write_bytes(bpk({"w": values}))
    (verdict,) = burnstore.verify(path)
    assert (verdict.status, verdict.nan, verdict.inf) == ("non-finite", {"w": 3}, {"w": 2})
