"""`inspect`, `diff` and `verify` as functions, and `progress`."""

import io
from importlib.metadata import version

import numpy as np
import pytest
from click.testing import CliRunner
from support import ROOT, bpk, ignoring_notices

import burnstore
from burnstore import ConversionError, OptionError, SchemaError, nn
from burnstore.cli import main

SQUARE = np.arange(9, dtype="f4").reshape(3, 3)
ROW = np.arange(3, dtype="f4")
TORCH = {
    "net.fc.weight": SQUARE,
    "net.fc.bias": ROW,
    "net.norm.weight": ROW + 1,
    "net.norm.bias": ROW + 2,
    "net.type.weight": SQUARE + 1,
    "net.type.bias": ROW,
}
BURN = {
    "fc.weight": SQUARE.T,
    "fc.bias": ROW,
    "norm.gamma": ROW + 1,
    "norm.beta": ROW + 2,
    "type.weight": SQUARE.T + 1,
    "type.bias": ROW,
}
IMPORT = {"from_pytorch": True, "rename": {r"^net\.": ""}}


def test_the_version():
    assert burnstore.__version__ == version("burnstore")


def test_inspect():
    data = bpk({"w": np.array([[1, np.nan, -4, np.inf]], "f2")}, {"k": "v"}, {"n": {"UInt": 3}})
    found = burnstore.inspect(data)
    assert (found.format, found.burn_version) == ("bpk", None)
    assert (found.metadata, found.scalars) == ({"k": "v"}, {"n": 3})
    [w] = found.tensors
    assert (w.name, w.dtype, w.shape, w.param_id, w.nbytes) == ("w", "f16", (1, 4), 1000, 8)
    assert w.min is w.nan is None
    [w] = burnstore.inspect(io.BytesIO(data), stats=True).tensors
    assert (w.min, w.max, w.nan, w.inf) == (-4, 1, 1, 1)


def test_verify(tmp_path):
    (tmp_path / "a.bpk").write_bytes(bpk({"w": ROW}))
    (tmp_path / "b.bpk").write_bytes(bpk({"w": ROW * np.nan}))
    (tmp_path / "c.bpk").write_bytes(bpk({"w": ROW})[:-1])
    found = burnstore.verify(tmp_path)
    assert [each.status for each in found] == ["ok", "non-finite", "failed"]
    assert found[1].nan == {"w": 3}
    assert burnstore.verify([tmp_path / "a.bpk", str(tmp_path / "c.bpk")]) == found[::2]


def test_diff():
    a, b = bpk({"w": ROW, "x": ROW}), bpk({"w": ROW + 0.5, "y": ROW})
    found = burnstore.diff(a, b)
    assert (found.same, found.only_in_a, found.only_in_b) == (False, ["x"], ["y"])
    assert (found.tensors[0].max_abs_error, found.tensors[0].mismatched) == (0.5, 3)
    assert burnstore.diff(a, b, atol=0.5, include="w").same
    assert burnstore.diff(a, b, exclude=["w"], rename=("x", "y")).same
    assert burnstore.diff(a, b, include="y").only_in_b == ["y"]
    with pytest.raises(ConversionError, match="nothing to compare"):
        burnstore.diff(a, b, include="z")
    with pytest.raises(OptionError):
        burnstore.diff(a, b, atol="1")
    with pytest.raises(TypeError):
        burnstore.diff(a, b, dtype="f16")


@pytest.fixture
def source(tmp_path):
    burnstore.save(TORCH, tmp_path / "torch.safetensors", metadata={"format": "pt"})
    return tmp_path / "torch.safetensors"


@pytest.mark.parametrize("to", ["bpk", "mpk", "safetensors"])
def test_diff_checks_an_import_against_its_source(to, source, tmp_path):
    def saved(arrays):
        with ignoring_notices():
            burnstore.save(arrays, tmp_path / f"burn.{to}", overwrite=True)
        return tmp_path / f"burn.{to}"

    assert burnstore.diff(source, saved(BURN), **IMPORT).same
    assert burnstore.diff(source, saved(BURN), **IMPORT, exclude="net.norm.*").same
    wrong = burnstore.diff(source, saved(BURN | {"fc.weight": SQUARE}), **IMPORT)
    assert [each.name for each in wrong.tensors if not each.same] == ["fc.weight"]
    extra = burnstore.diff(source, saved(BURN | {"x": ROW}), **IMPORT, include="net.*")
    assert (extra.same, extra.only_in_b) == (False, ["x"])


def test_diff_finds_the_side_to_convert(source, tmp_path):
    path = tmp_path / "burn.bpk"
    path.write_bytes(bpk(BURN))
    assert burnstore.diff(path, source, **IMPORT).same
    assert burnstore.diff(source, path, to_pytorch=True, rename=("^", "net.")).same
    command = ["diff", str(source), str(path), "--from-pytorch"]
    assert CliRunner().invoke(main, command).exit_code == 1
    assert CliRunner().invoke(main, [*command, "--rename", r"^net\.", ""]).exit_code == 0


@pytest.mark.parametrize("to", ["bpk", "safetensors"])
@pytest.mark.parametrize("options", [{"rename": ("^", "m.")}, {"exclude": ["1818*", "*.bias"]}])
@pytest.mark.parametrize("name", ["layers-full.mpk", "optimizer-adam-full.mpk"])
def test_the_options_that_changed_a_record_check_the_result(name, options, to, tmp_path):
    record = ROOT / "tests" / "fixtures" / "0.13" / name
    if "exclude" in options:  # the one glob that matches in this file
        options = {"exclude": options["exclude"][name.startswith("layers")]}
    burnstore.convert(record, tmp_path / f"a.{to}", accept="changed-module", **options)
    assert burnstore.diff(record, tmp_path / f"a.{to}", **options).same
    assert not burnstore.diff(record, tmp_path / f"a.{to}").same


def test_bincode_takes_the_converted_names(source, tmp_path):
    class Model(burnstore.Module):
        fc: nn.Linear

    path, options = tmp_path / "a.bin", IMPORT | {"include": "net.fc.*"}
    burnstore.convert(source, path, schema=Model, **options)
    assert burnstore.diff(source, path, schema=Model, **options).same
    with pytest.raises(SchemaError, match="no names"):
        burnstore.diff(path, source, rename=("a", "b"))


@pytest.mark.parametrize(
    "call",
    [
        lambda path, **given: burnstore.load(path, **given),
        lambda path, **given: burnstore.load(path, dtype="f64", **given),
        lambda path, **given: burnstore.inspect(path, stats=True, **given),
        lambda path, **given: burnstore.diff(path, path, **given),
        lambda path, **given: burnstore.verify(path, **given),
        lambda path, **given: burnstore.convert(path, io.BytesIO(), to="mpk", **given),
        lambda path, **given: burnstore.save(BURN, io.BytesIO(), to="bpk", **given),
    ],
)
@pytest.mark.filterwarnings("ignore::burnstore.BurnstoreWarning")
def test_progress_rises_to_its_total(call, large):
    calls = []
    call(large, progress=lambda *arguments: calls.append(arguments))
    stages, done, totals = zip(*calls, strict=True)
    assert len(calls) > 1
    assert len(set(stages)) == len(set(totals)) == 1
    assert list(done) == sorted(done)
    assert done[0] < done[-1] == totals[0]


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    path = tmp_path_factory.mktemp("large") / "a.bpk"
    path.write_bytes(bpk({"w": np.zeros(17 << 18, "f4"), "v": np.zeros(1 << 13, "f4"), "b": ROW}))
    return path
