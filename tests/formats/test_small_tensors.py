"""Small tensors are moved many at a time, and each is still judged by itself."""

import json
import os
import sys

import numpy as np
import pytest
from click.testing import CliRunner
from safetensors.numpy import load_file, save_file
from support import assert_same

import burnstore
from burnstore.cli import main


def many(count=3000):
    random = np.random.default_rng(0)
    return {f"t{n}": random.normal(size=(n % 7, 13)).astype("f4") for n in range(count)}


def test_casting(tmp_path):
    arrays = many() | {"zeros": np.zeros(9, "f4"), "whole": np.arange(5)}
    save_file(arrays, tmp_path / "a.safetensors")
    burnstore.convert(tmp_path / "a.safetensors", tmp_path / "b.safetensors", dtype="f16")
    expected = {k: v.astype("f2") if v.dtype.kind == "f" else v for k, v in arrays.items()}
    assert_same(load_file(tmp_path / "b.safetensors"), expected)


@pytest.mark.parametrize("value,cause", [(1e9, "overflow"), (1e-7, "too small")])
def test_one_that_a_cast_would_spoil(tmp_path, value, cause):
    save_file(many() | {"t1500": np.full(20, value, "f4")}, tmp_path / "a.safetensors")
    with pytest.raises(burnstore.BurnstoreError, match=f"t1500.*{cause}"):
        burnstore.convert(tmp_path / "a.safetensors", tmp_path / "b.safetensors", dtype="f16")


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_one_that_is_not_finite(tmp_path, dtype):
    save_file(many() | {"t1500": np.array([1, 2, np.nan], dtype)}, tmp_path / "a.safetensors")
    result = CliRunner().invoke(main, ["verify", str(tmp_path / "a.safetensors")])
    assert result.exit_code == 1 and "t1500" in result.output


@pytest.fixture
def shards(tmp_path):
    arrays = {name: array for name, array in many(140).items() if array.size}
    places = {name: f"part-{place:03}.safetensors" for place, name in enumerate(arrays)}
    for name, shard in places.items():
        save_file({name: arrays[name]}, tmp_path / shard)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    return arrays


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_most_shards_hold_no_descriptor(shards, tmp_path):
    before = len(os.listdir("/proc/self/fd"))
    with burnstore.open(tmp_path) as checkpoint:
        assert_same({name: tensor.numpy() for name, tensor in checkpoint.items()}, shards)
        assert len(os.listdir("/proc/self/fd")) - before < len(shards) / 2


def test_a_resting_shard_that_changes_is_refused(shards, tmp_path):
    last = list(shards)[-1]
    with burnstore.open(tmp_path) as checkpoint:
        path = tmp_path / f"part-{len(shards) - 1:03}.safetensors"
        save_file({last: shards[last] + 1}, path)
        os.utime(path, (1, 1))
        with pytest.raises(burnstore.BurnstoreError, match="changed"):
            checkpoint[last].numpy()
