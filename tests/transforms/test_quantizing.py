"""`--quantize`: what it takes, what it leaves and refuses, and what it tells."""

import io
import json

import numpy as np
import pytest
import safetensors.numpy
from click.testing import CliRunner
from support import ROOT, assert_same, bpk, bpk_header, ignoring_notices

import burnstore
from burnstore.cli import main
from burnstore.core.payloads import InMemory, Payload
from burnstore.quantization import codes
from burnstore.quantization.schemes import Scheme

FIXTURES = ROOT / "tests" / "fixtures"


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype("f4")


def model():
    return {
        "embedding.weight": noise(9, 64),
        "norm.gamma": noise(64),
        "norm.beta": noise(64),
        "fc.weight": noise(64, 96),
        "fc.bias": noise(96),
        "conv.weight": noise(4, 2, 32),
    }


def convert(arrays, **options):
    out = io.BytesIO()
    report = burnstore.convert(bpk(arrays), out, **{"to": "bpk"} | options)
    return out.getvalue(), report


def dtypes(data):
    with ignoring_notices(), burnstore.open(data) as checkpoint:
        return {name: str(tensor.dtype) for name, tensor in checkpoint.items()}


def quantized_in(data):
    return {name for name, dtype in dtypes(data).items() if dtype == "qfloat"}


def relative_error(exact, restored):
    return np.linalg.norm(exact - restored) / np.linalg.norm(exact)


@pytest.mark.parametrize("block", [32, 8, 0])
@pytest.mark.parametrize(("width", "bits", "most"), [("q8", 8, 0.01), ("q4", 4, 0.12)])
def test_the_report_gives_the_true_sizes_and_the_worst_error(width, bits, most, block):
    data, report = convert(model(), quantize=width, block=block)
    restored, names = burnstore.load(data), ["embedding.weight", "fc.weight"]
    errors = {name: relative_error(model()[name], restored.pop(name)) for name in names}
    assert_same(restored, {name: array for name, array in model().items() if name not in names})
    count, summary = 9 * 64 + 64 * 96, report.quantized
    assert (summary["tensors"], summary["bytes_before"]) == (2, 4 * count)
    assert summary["bytes_after"] == count * bits // 8 + 4 * (count // block if block else 2)
    assert summary["worst_tensor"] == max(errors, key=errors.get)
    assert summary["worst_error"] == pytest.approx(max(errors.values()), rel=1e-3)
    assert summary["worst_error"] < most
    assert report.notices == []


def test_one_scale_a_tensor_beats_the_plain_one():
    exact = model()["fc.weight"]
    plain = np.abs(exact).max() / 7
    ours = burnstore.load(convert(model(), quantize="q4", block=0)[0])["fc.weight"]
    assert relative_error(exact, ours) < 0.8 * relative_error(exact, np.rint(exact / plain) * plain)


@pytest.mark.parametrize("cast", [{"dtype": "f16"}, {"half": True}])
def test_what_is_kept_is_still_cast(cast):
    found = dtypes(convert(model(), quantize="q4", keep="embedding.*", **cast)[0])
    assert found == dict.fromkeys(model(), "f16") | {"fc.weight": "qfloat"}


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f64"])
def test_it_follows_a_transpose_of_any_float_type(dtype):
    torch = {"fc.weight": noise(96, 64), "fc.bias": noise(96)}
    source = burnstore.load(convert(torch, dtype=dtype)[0])
    turned = {"fc.weight": np.ascontiguousarray(source["fc.weight"].astype("f4").T)}
    out = io.BytesIO()
    burnstore.save(source, out, to="bpk", from_pytorch=True, quantize="q4")
    expected = burnstore.load(convert(turned, quantize="q4")[0])
    assert_same(burnstore.load(out.getvalue(), include="*.weight"), expected)


def test_what_is_left_a_float_is_named():
    arrays = {"odd.weight": noise(32, 40), "own.table": noise(4, 32), "fc.weight": noise(2, 32)}
    data, report = convert(arrays | {"empty.weight": noise(0, 32)}, quantize="q8")
    assert quantized_in(data) == {"fc.weight"}
    rows, undecided = sorted(report.notices, key=lambda text: ("own" in text, "odd" in text))
    assert "not a multiple of 32" in rows
    assert "schema= or kind=" in undecided


def test_a_schema_or_a_kind_decides(tmp_path):
    source = "#[derive(Module)] struct Own { weight: Param<Tensor<2>> }"
    (tmp_path / "m.rs").write_text(source + "#[derive(Module)] struct M { a: Own, b: Linear }")
    arrays = {"a.weight": noise(2, 32), "b.weight": noise(2, 32)}
    assert quantized_in(convert(arrays, quantize="q8", schema=tmp_path / "m.rs")[0]) == {"b.weight"}
    header = bpk_header(convert(arrays, quantize="q8", kind={"a": "Embedding"})[0])["tensors"]
    assert [header[name]["dtype"]["QFloat"]["value"] for name in arrays] == ["Q8F", "Q8S"]


@pytest.mark.parametrize("block", [32, 0])
@pytest.mark.parametrize("special", [np.nan, -np.inf, 1e300])
def test_a_value_without_a_code_names_its_tensor(special, block, tmp_path):
    weight = noise(64, 96).astype("f8")
    weight[63, 95] = special
    with pytest.raises(burnstore.BurnstoreError, match=r"fc\.weight: it holds a NaN.*keep="):
        burnstore.save({"fc.weight": weight}, tmp_path / "m.bpk", quantize="q4", block=block)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("block", [32, 0])
def test_zeros_stay_zeros(block):
    zeros = {"fc.weight": np.zeros((3, 64), "f4")}
    data, report = convert(zeros, quantize="q4", block=block)
    assert_same(burnstore.load(data), zeros)
    assert report.quantized["worst_error"] == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"to": "safetensors"}, "Write .bpk"),
        ({"to_pytorch": True}, "contradict"),
        ({"to": "mpk", "burn": "0.18"}, 'burn="0.19" or later'),
        ({"block": 256}, "multiple of 8 up to 248"),
        ({"block": 4}, "multiple of 8 up to 248"),
    ],
)
def test_what_burn_could_not_run_is_refused(options, message):
    with pytest.raises(burnstore.BurnstoreError, match=message):
        convert(model(), quantize="q4", **options)


@pytest.mark.parametrize("ending", ["bpk", "mpk.gz", "json", "bin"])
@pytest.mark.parametrize("release", ["0.19", "0.20", "0.21"])
def test_each_release_gets_the_tag_that_it_writes_itself(release, ending, tmp_path):
    path, arrays = tmp_path / f"m.{ending}", {"fc.weight": noise(2, 32)}
    (schema := tmp_path / "m.rs").write_text("#[derive(Module)] struct M<B> { fc: Linear<B> }")
    options = {"quantize": "q8", "block": 16, "burn": release, "schema": schema, "verify": True}
    burnstore.save(arrays, path, **options)
    with (
        burnstore.open(FIXTURES / release / "packed-full.mpk") as burns,
        burnstore.open(path, schema=schema) as ours,
    ):
        assert ours["fc.weight"].tag["QFloat"] == burns["floats.1"].tag["QFloat"] | {"value": "Q8S"}


def test_quantized_weights_are_left_unless_they_are_dequantized():
    once = convert(model(), quantize="q8")[0]
    with pytest.raises(burnstore.ConversionError, match="dequantize=True"):
        burnstore.convert(once, io.BytesIO(), to="bpk", quantize="q4")
    report = burnstore.convert(once, io.BytesIO(), to="bpk", quantize="q4", dequantize=True)
    assert report.quantized["tensors"] == 2


def test_verify_sees_a_wrong_scale(tmp_path, monkeypatch):
    chunks, passes = codes.Coded.chunks, []

    def damaged_once(self):
        *first, last = map(bytearray, chunks(self))
        last[-1] ^= not passes
        passes.append(self)
        return map(memoryview, [*first, last])

    monkeypatch.setattr(codes.Coded, "chunks", damaged_once)
    with pytest.raises(burnstore.BurnstoreError, match="does not read back"):
        burnstore.save(model(), tmp_path / "m.bpk", quantize="q4", verify=True)


class Ragged(Payload):
    def __init__(self, data, step):
        self.data, self.step, self.nbytes = memoryview(data), step, len(data)

    def chunks(self):
        return (self.data[n : n + self.step] for n in range(0, self.nbytes, self.step))


@pytest.mark.parametrize("block", [(32,), (24,), None])
@pytest.mark.parametrize("step", [4, 100, 1000])
def test_neither_chunks_nor_a_second_pass_change_a_byte(step, block, monkeypatch):
    floats, scheme = noise(7, 96).tobytes(), Scheme((22, 22), "Q4F", "PackedU32", block=block)
    whole = codes.Coded(InMemory(floats), scheme, "w", 0).read()
    assert codes.Coded(Ragged(floats, step), scheme, "w", 0).read() == whole
    monkeypatch.setattr(codes, "_MOST_SCALE_BYTES_HELD", 0)
    assert codes.Coded(Ragged(floats, step), scheme, "w", 0).read() == whole


def test_a_batch_sums_up_and_leaves_optimizer_state(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "model.bpk").write_bytes(bpk(model()))
    (tmp_path / "in" / "other.bpk").write_bytes(bpk({"fc.weight": noise(2, 32)}))
    moments = {"7.momentum.moment_1": noise(64, 96), "7.momentum.moment_2": noise(64, 96)}
    (tmp_path / "in" / "optim.bpk").write_bytes(bpk(moments, scalars={"7.__rank": {"UInt": 2}}))
    arguments = [tmp_path / "in", "--out-dir", tmp_path / "out", "--report", tmp_path / "lines"]
    flags = ["--to", "bpk", "--quantize", "q4", "--verify", "--jobs", "1"]
    result = CliRunner().invoke(main, ["convert", *map(str, arguments), *flags])
    assert result.exit_code == 0, result.output
    assert "q4 in blocks of 32: 3 tensors, 27.1 kB to 4.2 kB" in result.output
    assert "seen to run in Burn 0.22 on Flex" in result.output
    assert_same(burnstore.load(tmp_path / "out" / "optim.bpk"), moments)
    lines = map(json.loads, (tmp_path / "lines").read_text().splitlines())
    assert sorted(line.get("quantized", {}).get("tensors", 0) for line in lines) == [0, 1, 2]


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_threads_write_what_one_thread_does(dtype, monkeypatch):
    """The table is shared out in parts, the small Linear whole, and the large one not at all."""
    shapes = {"embed_tokens": (9001, 200), "q_proj": (200, 80), "up_proj": (4000, 200)}
    arrays = {f"{name}.weight": noise(*shape).astype(dtype) for name, shape in shapes.items()}

    def with_threads(count):
        monkeypatch.setattr("burnstore.pipeline.job.usable_threads", lambda: count)
        source, out = safetensors.numpy.save(arrays, {"format": "pt"}), io.BytesIO()
        options = {"to": "bpk", "from_pytorch": True, "quantize": "q4", "block": 40}
        summary = burnstore.convert(source, out, **options).quantized
        return out.getvalue(), summary["tensors"], round(summary["worst_error"], 6)

    assert with_threads(3) == with_threads(1)
    assert with_threads(3)[1] == 3
    arrays["embed_tokens.weight"][-1, -1] = np.nan
    with pytest.raises(burnstore.ConversionError, match="embed_tokens.weight.*NaN"):
        with_threads(3)
