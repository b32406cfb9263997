"""Which tensors a cast reaches, and what it says of lost values."""

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from fuzz.builders import saved
from support import assert_same

import burnstore
from burnstore import BurnstoreError, BurnstoreWarning


def test_a_cast_leaves_integers_alone():
    values = [1.5, -2]
    arrays = {"a": np.array(values, ml_dtypes.bfloat16), "b": np.array(values, "f4")}
    integers = {"c": np.array([2**40, -1])}
    expected = dict.fromkeys(arrays, np.array(values, "f2")) | integers
    assert_same(
        safetensors.numpy.load(saved(arrays | integers, to="safetensors", dtype="f16")), expected
    )


def test_overflow_is_an_error_and_underflow_a_notice(tmp_path):
    with pytest.raises(BurnstoreError, match=r"fc\.weight: .*f16") as caught:
        burnstore.save({"fc.weight": np.array([1, 1e5], "f4")}, tmp_path / "a.bpk", dtype="f16")
    assert caught.value.tensor == "fc.weight" and not any(tmp_path.iterdir())
    tiny = {"norm.running_var": np.array([1e-8, 0, 1, 1e-8, 1e-8], "f4")}
    with pytest.warns(BurnstoreWarning, match=r"\b3 .*zero.*norm\.running_var"):
        burnstore.save(tiny, tmp_path / "a.bpk", dtype="f16")
