"""Steps that move or compute values, each beside the nearest conversion without it."""

import shutil
import subprocess
import sys
from functools import partial

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from racing import MIB, Peer, peak_memory, removing
from support import assert_same

import burnstore


@pytest.mark.parametrize("axes", [(1, 2, 0), (2, 1, 0)])
def test_permuting(race, part, scratch, axes):
    source, out = scratch / "in.safetensors", scratch / "out.bpk"
    array = np.resize(part["matrices.0"], (8, 2048, 32, 64)).astype(ml_dtypes.bfloat16)
    arrays = {f"t{place}": each for place, each in enumerate(array)}
    safetensors.numpy.save_file(arrays, source)

    def by_plan(name, *steps):
        rules = (
            f'{key} = {{ from = "{key}", kind = "Param", do = {list(steps)} }}' for key in arrays
        )
        plan = scratch / f"{name}.toml"
        plan.write_text("\n".join(["version = 1", "[tensors]", *rules]))
        return partial(burnstore.convert, source, out, plan=plan, sync=False)

    step = f"permute {' '.join(map(str, axes))}"
    expected = {name: each.transpose(axes) for name, each in arrays.items()}
    race(
        f"A plan's `{step}`, 8 tensors of 8 MiB",
        by_plan("ours", step),
        [Peer("its `transpose`", by_plan("peer", "reshape 2048 2048", "transpose"), 0.7)],
        lambda _: assert_same(burnstore.load(out), expected),
        removing(out),
    )


def test_transposing_a_huge_matrix(race, part, scratch):
    source, out = scratch / "in.safetensors", scratch / "out.bpk"
    matrix = np.resize(part["matrices.0"], (32768, 8192))
    safetensors.numpy.save_file({"fc.weight": matrix, "fc.bias": matrix[:, 0].copy()}, source)
    peak = peak_memory("-m", "burnstore", "convert", source, out, "--from-pytorch")
    with burnstore.open(out) as written:
        assert np.array_equal(written["fc.weight"].view()[::97], matrix.T[::97])
    race.size("Peak memory, transposing a tensor of 1 GiB", "the bound", peak, 128 * MIB, 1)


def test_merging_in_a_batch(race, weights, scratch):
    random, arrays, merged = np.random.default_rng(0), {}, {}
    for place in range(26):
        name, weight = f"layers.{place}.weight", np.resize(weights["matrices.0"], (768, 3072))
        a, b = random.random((768, 16), "f4"), random.random((16, 3072), "f4")
        arrays |= {name: weight, f"{name}.lora.a": a, f"{name}.lora.b": b}
        merged[name] = weight + 2 * a @ b
    for name in ("a", "b"):
        burnstore.save(arrays, scratch / "in" / f"{name}.bpk")
    out = scratch / "out"

    def batch(*arguments):
        line = ["convert", scratch / "in", "--out-dir", out, "--to", "bpk", *arguments]
        subprocess.run([sys.executable, "-m", "burnstore", *line], capture_output=True, check=True)

    def check(_):
        for name, array in burnstore.load(out / "b.bpk").items():
            np.testing.assert_allclose(array, merged[name], rtol=1e-5)

    race(
        "A batch of two 250 MB files with `--merge-lora`",
        partial(batch, "--merge-lora", "32"),
        [Peer("the batch without it", batch, 0.4)],
        check,
        partial(shutil.rmtree, out, ignore_errors=True),
    )


def test_one_scale_for_each_tensor(race, part, scratch):
    source, out = scratch / "in.bpk", scratch / "out.bpk"
    arrays = {f"layers.{place}.linear.weight": each for place, each in enumerate(part.values())}
    burnstore.save(arrays, source)
    convert = partial(burnstore.convert, source, out, quantize="q8", sync=False)

    def check(_):
        for name, array in burnstore.load(out).items():
            exact, step = arrays[name], np.abs(arrays[name]).max() / 127
            plain = np.round(exact / step) * step
            assert np.linalg.norm(array - exact) <= 1.001 * np.linalg.norm(plain - exact)

    race(
        "`--quantize q8 --block 0`, 64 MiB",
        partial(convert, block=0),
        [Peer("the same in blocks", convert, 0.25)],
        check,
        removing(out),
    )


def test_checking_a_pt(race, torch, weights, stored, scratch):
    source, out = scratch / "in.pt", scratch / "out.safetensors"
    torch.save({name: torch.from_numpy(array) for name, array in weights.items()}, source)
    race(
        "`.pt` to `.safetensors`, with its CRC-32",
        lambda: burnstore.convert(source, out),
        [
            Peer(
                "the same from `.safetensors`",
                partial(burnstore.convert, stored("safetensors"), out),
            )
        ],
        lambda _: assert_same(burnstore.load(out), weights),
        removing(out),
    )
