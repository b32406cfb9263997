"""Which tensors a cast reaches, and what it says of lost values."""

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from fuzz.builders import saved
from support import ROOT, asks, assert_same, bpk

import burnstore
from burnstore import BurnstoreError


def test_a_cast_leaves_integers_alone():
    values = [1.5, -2]
    arrays = {"a": np.array(values, ml_dtypes.bfloat16), "b": np.array(values, "f4")}
    integers = {"c": np.array([2**40, -1])}
    expected = dict.fromkeys(arrays, np.array(values, "f2")) | integers
    assert_same(
        safetensors.numpy.load(saved(arrays | integers, to="safetensors", dtype="f16")), expected
    )


def test_overflow_is_an_error_and_harmless_zeros_are_quiet(tmp_path):
    with pytest.raises(BurnstoreError, match=r"fc\.weight: .*f16") as caught:
        burnstore.save({"fc.weight": np.array([1, 1e5], "f4")}, tmp_path / "a.bpk", dtype="f16")
    assert caught.value.tensor == "fc.weight" and not any(tmp_path.iterdir())
    tiny = {"norm.running_var": np.array([1e-8, 0, 1, 1e-8, 1e-8], "f4")}
    assert burnstore.convert(bpk(tiny), tmp_path / "a.bpk", dtype="f16").notices == []


@pytest.mark.parametrize("size", [1e-9, 1e-7, 1e-6, 1.5e-6, 2e-6, 3e-6, 1e-5, 1e-2])
@pytest.mark.parametrize("dtype", ["f4", "f8", ml_dtypes.bfloat16])
@pytest.mark.parametrize("is_turned", [False, True])
def test_a_cast_stops_where_numpy_measures_over_one_percent(size, dtype, is_turned):
    weight = (np.random.default_rng(0).normal(size=(600, 500)) * size).astype(dtype)
    weight[:550] = 0  # the first chunk shows nothing
    exact = weight.astype("f8")
    error = np.linalg.norm(exact.astype("f2") - exact) / np.linalg.norm(exact)
    source = bpk({"fc.weight": weight}, {"format": "pt"})
    options = {"from_pytorch": True, "kind": ("fc", "Linear")} if is_turned else {}
    if error <= 0.01:
        assert burnstore.load(source, dtype="f16", **options)["fc.weight"].dtype == "f2"
        return
    with asks("--keep fc.weight", "--dtype bf16") as caught:
        burnstore.load(source, dtype="f16", **options)
    assert f"{error:.0%} off" in str(caught.value)


@pytest.mark.parametrize("cast", [{"dtype": "f16"}, {"half": True, "kind": ("fc", "Linear")}])
def test_each_answer_saves_a_tensor_that_is_too_small(tmp_path, cast):
    source = bpk({"fc.weight": np.full((2, 3), 1e-7, "f4"), "fc.bias": np.full(3, 1e-9, "f4")})
    with asks() as caught:
        burnstore.convert(source, out := tmp_path / "a.bpk", **cast)
    assert not out.exists()
    for answer in caught.value.questions[0].answers:
        burnstore.convert(source, out, overwrite=True, **cast | answer.keywords)
        assert np.allclose(burnstore.load(out)["fc.weight"].astype("f4") / 1e-7, 1, atol=0.01)
    burnstore.convert(source, out, overwrite=True, accept="underflow", **cast)
    assert burnstore.load(out)["fc.weight"].dtype == "f2"


def test_a_half_recorder_spoils_no_tensor_unasked(tmp_path):
    layer = burnstore.nn.Linear(2, 2, bias=False)
    layer.weight.value[...] = 1e-7
    with pytest.raises(BurnstoreError, match="weight: .*too small for f16.*19% off"):
        burnstore.CompactRecorder().record(layer.into_record(), tmp_path / "model")
    assert not any(tmp_path.iterdir())


def test_a_row_is_not_judged_as_a_tensor():
    table = np.float32([[1e-8, 1e-8], [1, 2]])
    with burnstore.open(bpk({"table": table}), dtype="f16") as checkpoint:
        assert checkpoint["table"][0].tolist() == [0, 0]


def test_second_moments_stay_wide_unless_their_own_option_asks(tmp_path):
    source = ROOT / "tests/fixtures/0.21/optimizer-adam-full.mpk"
    for options, wide in [
        ({"dtype": "f16"}, {"moment_2"}),
        ({"dtype": "bf16"}, set()),
        ({"optimizer_dtype": "f16"}, set()),
    ]:
        burnstore.convert(source, out := tmp_path / "a.bpk", overwrite=True, **options)
        state = burnstore.load(out)
        assert {name.split(".")[-1] for name in state if state[name].itemsize == 4} == wide
