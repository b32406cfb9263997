"""Burn itself on `Flex`, built for release: 0.21's recorders, and burnpacks in 0.21 and 0.22."""

from functools import partial

import numpy as np
import pytest
from racing import Peer, removing
from support import assert_same
from weights import first_bytes, schema_for

import burnstore

# Less for the slower formats, so that five rounds of Burn stay within seconds.
MEBIBYTES = {"bpk": 64, "mpk": 64, "bin": 64, "mpk.gz": 16, "bin.gz": 16, "json": 4, "json.gz": 2}
CASES = [("0.22", "bpk", "full"), *(("0.21", name, "full") for name in MEBIBYTES)]
CASES += [("0.21", name, "half") for name in ("mpk", "mpk.gz", "bin.gz")]


@pytest.mark.parametrize("action", ["load", "save"])
@pytest.mark.parametrize("release,extension,precision", CASES)
def test_beside_burn(race, burn, weights, scratch, release, extension, precision, action):
    arrays, half = first_bytes(weights, MEBIBYTES[extension] << 20), precision == "half"
    path, model, options = (
        scratch / f"m.{extension}",
        scratch / "weights.bpk",
        schema_for(extension),
    )
    burnstore.save(arrays, model)
    sync = release == "0.22"  # as that release does

    def load():
        return burnstore.load(path, dtype="f32" if half else None, **options)

    def save():
        burnstore.save(arrays, path, dtype="f16" if half else None, sync=sync, **options)

    def check(loaded):
        stored = np.float16 if half else np.float32
        expected = {name: a.astype(stored).astype(np.float32) for name, a in arrays.items()}
        assert_same(loaded or load(), expected)

    job = f"`{action}` of `.{extension}`, {precision} precision, {MEBIBYTES[extension]} MiB"
    target = 10 if action == "save" and extension.endswith(".gz") else 3 if half else 1
    peer = Peer(
        f"Burn {release}", partial(burn, release, extension, precision, action, path, model), target
    )
    if action == "load":
        burn(release, extension, precision, "save", path, model)
        race(job, load, [peer], check)
    else:
        race(f"{job}, durably" if sync else job, save, [peer], check, removing(path))
