"""Quantizing all-MiniLM-L6-v2, beside NumPy with plain scales and beside Burn's own quantizer."""

import json
import re
import shutil
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from conformance import live, minilm
from conftest import ROWS
from racing import Peer, Row, removing

import burnstore

widths = pytest.mark.parametrize("width", ["q8", "q4"])
SPEEDS, ERRORS, SIZES = {"q8": 3, "q4": 1.5}, {"q8": 1, "q4": 0.9}, {"q8": 0.29, "q4": 0.165}
SENTENCES = """
    The old bridge was closed after the storm last winter.
    She cut the bread and put it on the table.
    Interest rates rose again, and house prices began to fall.
    Our team lost the final game by a single goal.
    The doctor told him to rest for three more weeks.
    A small program reads each file and checks its size.
    Why do birds fly south when the days grow short?
    He plays the piano in a bar near the station.
    The court will hear the case early in the spring.
    Water turns to ice when the night is cold enough.
    They walked across the desert with very little to eat.
    Please send me the report before you leave the office.
    The new phone has a larger screen and better battery.
    Light from that star takes many years to reach us.
    My brother keeps two horses on a farm up north.
    The king raised an army and marched on the city.
"""


class Figure(Row):
    """Two plain numbers, and the most that their ratio should be."""

    def cells(self):
        ratio = self.ours / self.theirs
        missed = " **missed**" if self.target and ratio > self.target else ""
        target = f"≤ {self.target}{missed}" if self.target else ""
        return [
            self.job,
            self.peer,
            f"{self.ours:.5g}",
            f"{self.theirs:.5g}",
            f"{ratio:.3f}×",
            target,
        ]


@pytest.fixture(scope="module")
def floats(folder):
    return minilm.convert(folder / "minilm.bpk")


@widths
def test_conversion(race, floats, scratch, width):
    exact, path = burnstore.load(floats), scratch / "small.bpk"
    matrices = [array for array in exact.values() if array.ndim == 2]
    options = {"from_pytorch": True, "rename": minilm.RENAMES, "quantize": width, "sync": False}
    job = f"MiniLM from PyTorch to a {width} `.bpk`"

    def check(_):
        error = minilm.error_against_plain_scales(exact, burnstore.load(path), width)
        ROWS.append(Figure(f"{job}, error", "absmax scales", error, 1, ERRORS[width]))
        race.size(job, "f32", path.stat().st_size, floats.stat().st_size, SIZES[width])

    def plain():
        return [minilm.with_plain_scales(matrix, width) for matrix in matrices]

    def peaks():
        return [np.abs(matrix.reshape(-1, 32)).max(1) for matrix in matrices]

    peers = [
        Peer("NumPy: absmax scales and codes, in memory", plain, SPEEDS[width]),
        Peer("NumPy: the scales alone", peaks),
    ]
    ours = partial(burnstore.convert, minilm.download(), path, **options)
    race(job, ours, peers, check, removing(path))


def tokens():
    """Each sentence has ten words of the vocabulary and a stop, so none needs padding."""
    text = Path(minilm.download("tokenizer.json")).read_text(encoding="utf-8")
    vocabulary = json.loads(text)["model"]["vocab"]
    lines = (re.findall(r"\w+|[.?]", line.lower()) for line in SENTENCES.strip().splitlines())
    return [[vocabulary[word] for word in ("[CLS]", *words, "[SEP]")] for words in lines]


@widths
@pytest.mark.skipif(not shutil.which("cargo"), reason="needs cargo")
def test_beside_burns_quantizer(floats, scratch, width):
    """The mean cosine to the f32 model's sentence vectors, with all three run on Flex."""
    program, rows = live.build("0.22", "minilm", optimised=True), tokens()
    (scratch / "tokens.json").write_text(json.dumps(rows))

    def directions(weights, *quantizing):
        command = [program, weights, scratch / "tokens.json", *quantizing]
        printed = subprocess.run(command, capture_output=True, check=True).stdout
        vectors = np.reshape(json.loads(printed), (len(rows), -1))
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    ours, burns = minilm.convert(scratch / "ours.bpk", quantize=width), scratch / "burns.bpk"
    exact, found = directions(floats), [directions(ours), directions(floats, width, burns)]
    cosines = [(exact * each).sum(1).mean() for each in found]
    job, peer = f"MiniLM in {width}", "Burn 0.22's quantizer"
    ROWS.append(Figure(f"{job}, cosine to f32", peer, *cosines, None))
    ROWS.append(Figure(f"{job}, MB", peer, *(p.stat().st_size / 1e6 for p in (ours, burns)), None))
