"""Burn 0.21 itself, built for release, through each file recorder and BurnpackStore."""

import shutil
import subprocess

import numpy as np
import pytest
from conformance import live
from racing import OwnClock, Peer, removing
from support import assert_same
from weights import first_bytes, schema_for

import burnstore

pytestmark = pytest.mark.skipif(not shutil.which("cargo"), reason="needs cargo")
# Less for the slower formats, so that five rounds of Burn stay within seconds.
MEBIBYTES = {"bpk": 64, "mpk": 64, "bin": 64, "mpk.gz": 16, "bin.gz": 16, "json": 4, "json.gz": 2}
CASES = [(name, "full") for name in MEBIBYTES] + [(n, "half") for n in MEBIBYTES if n != "bpk"]


@pytest.mark.parametrize("action", ["load", "save"])
@pytest.mark.parametrize("extension,precision", CASES)
def test_beside_burn(race, weights, scratch, extension, precision, action):
    arrays, half = first_bytes(weights, MEBIBYTES[extension] << 20), precision == "half"
    path, model, options = (
        scratch / f"m.{extension}",
        scratch / "weights.bpk",
        schema_for(extension),
    )
    burnstore.save(arrays, model)
    program = live.build("0.21", "speed", optimised=True)

    def burn(action=action):
        command = [program, extension, precision, action, path, model]
        return OwnClock(subprocess.run(command, capture_output=True, check=True).stdout)

    def load():
        return burnstore.load(path, dtype="f32" if half else None, **options)

    def save():
        burnstore.save(arrays, path, dtype="f16" if half else None, sync=False, **options)

    def check(loaded):
        stored = np.float16 if half else np.float32
        expected = {name: a.astype(stored).astype(np.float32) for name, a in arrays.items()}
        assert_same(loaded or load(), expected)

    job = f"`{action}` of `.{extension}`, {precision} precision, {MEBIBYTES[extension]} MiB"
    target = 10 if action == "save" and extension.endswith(".gz") else 3 if half else 1
    if action == "load":
        burn("save")
        race(job, load, [Peer("Burn 0.21", burn, target)], check)
    else:
        race(job, save, [Peer("Burn 0.21", burn, target)], check, removing(path))
