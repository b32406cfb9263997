"""How many files the fuzzer tries, and how many its strategies make."""

import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from fuzz.seeds import generated
from hypothesis import strategies as st
from properties import readers
from racing import Peer, on_cores

import burnstore
from burnstore import strategies

FILES, EXAMPLES = 100, 500
# A right reader, which computes until it has had the processor for 100 ms.
READER = f"""
import sys, time
sys.path.insert(0, {str(Path(readers.__file__).parent)!r})
import readers
while time.process_time() < 0.1:
    pass
readers.main(sys.argv[1])
"""
# How fast `strategies.files` was, against the peer below, while it built strategies in each draw.
FORMER_RATIOS = {"bpk": 0.061, "mpk": 0.145}


def test_a_command_of_100_ms(race, scratch):
    command = [sys.executable, "-S", "-c", READER]
    burnstore.save({"a": np.zeros(1, "f4")}, path := scratch / "model.bpk")

    def only_start():
        for _ in range(FILES):
            subprocess.run([*command, path], capture_output=True, check=True)

    def check(count):
        assert count == FILES

    with on_cores(2) as cores:
        race(
            f"`check_reader` of a command of 100 ms, {FILES} files, {cores}",
            lambda: strategies.check_reader(command, "bpk", files=FILES, save_to=scratch),
            [Peer("a loop that only starts it", only_start, 1.6)],
            check,
            rounds=3,
        )


@pytest.mark.parametrize("format", FORMER_RATIOS)
def test_examples(race, format):
    def save(data):
        burnstore.save({"a": np.frombuffer(data, "f4")}, output := io.BytesIO(), to=format)
        return output.getvalue()

    def check(files):
        assert len(files) == EXAMPLES
        assert all(burnstore.open(file.data).keys() == file.checkpoint.keys() for file in files)

    one_tensor = st.binary(min_size=64, max_size=64).map(save)
    peer = Peer(
        "Hypothesis's bytes, then `save`",
        lambda: generated(one_tensor, EXAMPLES),
        3 * FORMER_RATIOS[format],
    )
    race(
        f'{EXAMPLES} examples of `strategies.files("{format}")`',
        lambda: generated(strategies.files(format), EXAMPLES),
        [peer],
        check,
    )
