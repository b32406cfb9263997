"""Results in a REPL and in a notebook, and the measures of `diff`."""

import html
import io
import re
import runpy

import numpy as np
import pytest
from support import ROOT, bpk

import burnstore

ROW = np.arange(6, dtype="f4")
MARKUP = "<script>&\x1b[31m"
LAYERS = {f"layers.{n}.weight": ROW + n for n in range(40)} | {MARKUP: ROW}


def test_every_result_shows_the_same_text_in_both_places(tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("LINES", "24")
    (path := tmp_path / "a.bpk").write_bytes(bpk(LAYERS))
    with burnstore.open(path) as checkpoint:
        results = [
            (checkpoint, "layers.{0..39}.weight"),
            (burnstore.inspect(path, stats=True), "histogram"),
            (burnstore.diff(path, LAYERS | {MARKUP: -ROW}), "-1.000000"),
            (burnstore.convert(path, io.BytesIO(), to="bpk"), "41 tensors"),
            (burnstore.verify(path)[0], "ok, 41 tensors"),
            (burnstore.inventory(tmp_path), "1 checkpoint (1 bpk)"),
        ]
        assert checkpoint._ipython_key_completions_() == list(LAYERS)
    for result, expected in results:
        text, page = repr(result), result._repr_html_()
        assert expected in text and "\x1b" not in text and len(text.splitlines()) < 24
        assert "<script" not in page
        assert html.unescape(re.sub("<[^>]*>", "", page)) == text


def test_a_comparison_is_no_bool():
    with pytest.raises(TypeError, match="same"):
        bool(burnstore.diff({"w": ROW}, {"w": ROW}))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i2", "i8"])
def test_rms_error_and_cosine_are_numpys(dtype):
    a, b = (np.random.default_rng(seed).normal(9, 50, 700_001).astype(dtype) for seed in (0, 1))
    [found] = burnstore.diff({"w": a}, {"w": b}).tensors
    a, b = a.astype("f8"), b.astype("f8")
    assert found.rms_error == pytest.approx(np.sqrt(np.mean((a - b) ** 2)), 1e-10)
    assert found.cosine == pytest.approx(a @ b / np.linalg.norm(a) / np.linalg.norm(b), 1e-9)


def test_the_measures_at_their_edges_and_the_ranking():
    spike, masked = np.float32([0, 0, 0, 0, 0, 2]), np.float32([-np.inf, 1, 1, 1])
    pairs = {
        "zeros": (0 * ROW, 0 * ROW),
        "spike": (ROW, ROW + spike),
        "from_zero": (0 * ROW, ROW / 4),
        "shifted": (ROW, ROW + 1),
        "masked": (masked, masked * np.float32([1, 1, 1, 0])),
        "nan": (ROW, ROW * np.nan),
    }
    comparison = burnstore.diff(*({n: pair[side] for n, pair in pairs.items()} for side in (0, 1)))
    found = {each.name: (each.rms_error, each.cosine) for each in comparison.tensors}
    assert (found["zeros"], found["from_zero"][1]) == ((0, 1), 0)
    assert found["masked"] == pytest.approx((0.5, (2 / 3) ** 0.5))
    assert np.isnan(found["nan"]).all()
    names = [each.name for each in comparison.ranked]
    assert names == ["nan", "shifted", "spike", "from_zero", "masked"]


def test_inspect_gives_the_mean_and_the_deviation():
    [found] = burnstore.inspect({"w": np.float32([1, np.nan, 2, 6])}, stats=True).tensors
    assert (found.mean, found.std) == pytest.approx((3, np.std([1, 2, 6])))
    assert found.histogram == np.histogram([1, 2, 6], 9)[0].tolist()


def test_the_example_measures_how_far_each_layer_moved(tmp_path):
    example = runpy.run_path(str(ROOT / "examples" / "drift.py"))
    for epoch in (1, 2, 10):
        arrays = {"a.weight": ROW, "b.weight": ROW + epoch, "b.bias": ROW[:2]}
        burnstore.save(arrays, tmp_path / f"model-{epoch}.bpk")
    epochs, distances = example["distances_in"](tmp_path)
    assert epochs == [1, 2, 10]
    assert distances["a"] == [0, 0, 0]
    assert distances["b"] == pytest.approx(np.array([0, 1, 9]) * (6 / 8) ** 0.5)
    pytest.importorskip("matplotlib")
    example["plot"](epochs, distances, tmp_path / "drift.png")
    assert (tmp_path / "drift.png").read_bytes().startswith(b"\x89PNG")
