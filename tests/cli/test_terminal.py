"""What a person sees at 80 columns and 24 lines."""

import os
import re
import subprocess
import sys
from contextlib import redirect_stdout, suppress
from io import BytesIO, TextIOWrapper

import click
import numpy as np
import pytest
from support import bpk

from burnstore.cli import main

ROW = np.arange(6, dtype="f4")
LAYERS = {
    f"encoder.layers.{n}.{part}.{field}": ROW + n
    for n in range(24)
    for part in ("query", "key", "value", "output", "inner", "outer")
    for field in ("weight", "bias")
} | {"head.weight": np.zeros((9, 192), "f4")}
AWKWARD = {
    "unrelated": {f"{chr(97 + n % 26)}{chr(97 + n // 26)}.w": ROW for n in range(300)},
    "nested": {f"a.{n}.b.{m}.w": ROW[: m + 1] for n in range(9) for m in range(6)} | {"a": ROW},
    "shapes": {f"conv{n}": np.ones(n, "i2") for n in range(90)},
    "ids": {f"{10**18 + 7 * n}.moment_{m}": ROW for n in range(50) for m in (1, 2)},
    "long": {f"{'模' * 70}.{n}.\x1b[2J{'x' * 200}": ROW * np.nan for n in range(40)},
    "deep": {".".join("a" * n): np.ones((1,) * (n % 9), "?") for n in range(1, 70)},
    "extremes": {"a": np.array([-1.7e308, 1.7e308]), "b": np.array([0, 5e-324]), "c": ROW[:0]},
    "empty": {},
}


class Terminal(TextIOWrapper):
    def isatty(self):
        return True


@pytest.fixture
def show(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("LINES", "24")

    def run(command, *files, flags=(), encoding="utf-8"):
        for name, arrays in zip("ab", files, strict=False):
            (tmp_path / name).write_bytes(bpk(arrays))
        screen = Terminal(BytesIO(), encoding, write_through=True)
        with redirect_stdout(screen), suppress(SystemExit):
            main([command, *"ab"[: len(files)], *flags])
        text = screen.buffer.getvalue().decode(encoding)
        assert "\x1b[2J" not in text
        return click.unstyle(text).splitlines()

    return run


def assert_fits(lines):
    assert 0 < len(lines) < 24
    assert max(len(line) + line.count("模") for line in lines) <= 80


def row(lines, start):
    [found] = [line for line in lines if line.startswith(start)]
    return found.split()


def test_layers_are_folded_with_their_share(show):
    lines = show("inspect", LAYERS)
    assert_fits(lines)
    assert row(lines, "encoder.layers.{0..23} ")[1:] == ["288", "[6]", "6.9", "kB", "████", "50%"]
    assert row(lines, "  key.bias")[1] == "24"


def test_the_statistics_of_folded_layers_are_numpys(show):
    cells = row(show("inspect", LAYERS, flags=["--stats"]), "encoder.layers.{0..23} ")
    values = np.concatenate([each for name, each in LAYERS.items() if "layers" in name])
    expected = [f"{each:.3g}" for each in (values.mean(), values.std(), values.min(), values.max())]
    assert [*cells[-5:-2], cells[-1]] == expected
    counts = np.histogram(values, 9)[0]
    assert cells[-2] == "".join(" ▁▂▃▄▅▆▇█"[round(8 * n / counts.max())] for n in counts)


@pytest.mark.parametrize("name", AWKWARD)
def test_any_names_fit_the_screen(name, show):
    arrays = AWKWARD[name]
    assert_fits(show("inspect", arrays))
    assert_fits(show("inspect", arrays, flags=["--stats"]))
    assert_fits(show("diff", arrays, {name: np.ones(6, "f2") for name in [*arrays][::2]} | LAYERS))


def test_all_gives_every_whole_name(show):
    arrays = LAYERS | {"x" * 75: ROW}
    for lines in (
        show("inspect", arrays, flags=["--all"]),
        show("inspect", arrays, flags=["--all", "--stats"]),
        show("diff", arrays, arrays, flags=["--all"]),
    ):
        assert max(map(len, lines)) <= 80
        assert {line.split()[0] for line in lines} >= arrays.keys()


def test_diff_shows_the_ten_worst_and_always_the_worst_error(show):
    a, b = ({f"t{n}": ROW + side * n for n in range(30)} for side in (0, 1))
    for flags in ([], ["--atol", "99"]):
        lines = show("diff", a, b, flags=flags)
        assert re.findall(r"^t(\d+)", "\n".join(lines), re.M) == list(map(str, range(29, 19, -1)))
        assert row(lines, "t29")[1:3] == ["29", "████████"]
        assert "worst error: 29 in t29" in lines
    assert show("diff", a, a) == ["worst error: 0", "the same: 30 tensors"]


def test_a_terminal_without_blocks_gets_ascii(show):
    assert "####" in row(show("inspect", LAYERS, encoding="latin-1"), "head")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize("arguments", [["--help"], ["inspect", "a", "--json"]])
def test_a_full_disk_on_standard_output(arguments, tmp_path):
    (tmp_path / "a").write_bytes(bpk(LAYERS))
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "burnstore", *arguments]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, cwd=tmp_path)
    assert done.returncode == 1
    assert re.fullmatch("error: standard output: cannot write: no space.*\n", done.stderr)
