"""`upgrade`, and `inspect` and `diff` of folders, on the S3 server."""

import numpy as np
from click.testing import CliRunner
from support import bpk_header, mpk, param

from burnstore.cli import main

WEIGHT = np.arange(6, dtype="f2").reshape(2, 3)
RUNS = ("run[1]", "lr?x=1", "a::b")


def record(weight):
    return mpk({"fc": {"weight": param(weight), "bias": None}}, precision="Half")


def run(line):
    return CliRunner().invoke(main, line.split())


def test_a_bucket_is_listed_upgraded_and_compared(s3, bucket):
    client = s3.client
    for name in RUNS:
        client.pipe_file(f"{bucket}/old/{name}/checkpoint/model-1.mpk", record(WEIGHT))
        client.pipe_file(f"{bucket}/old/{name}/train/epoch-1/Loss.log", b"1,2\n")
    listed = run(f"inspect {bucket}/old").output
    assert "3 checkpoints" in listed and all(name in listed for name in RUNS)

    assert run(f"upgrade {bucket}/old {bucket}/new --jobs 1").exit_code == 0
    for name in RUNS:
        data = client.cat_file(f"{bucket}/new/{name}/checkpoint/model-1.bpk")
        assert list(bpk_header(data)["tensors"]) == ["fc.weight"]
        assert data.endswith(WEIGHT.astype("f4").tobytes())
        assert client.cat_file(f"{bucket}/new/{name}/train/epoch-1/Loss.log") == b"1,2\n"
    assert "6 already done" in run(f"upgrade {bucket}/old/ {bucket}/new/").output

    assert run(f"diff {bucket}/old {bucket}/new/").exit_code == 0
    client.pipe_file(f"{bucket}/old/{RUNS[1]}/checkpoint/model-1.mpk", record(WEIGHT + 1))
    differing = run(f"diff {bucket}/old/ {bucket}/new")
    assert differing.exit_code == 1 and RUNS[1] in differing.output
