"""An open checkpoint, or one of its snapshots, can be sent to another process."""

import gzip
import io
import os
import pickle
import subprocess
import sys
from copy import deepcopy
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
from servers import KEY, SECRET
from support import ROOT, assert_same, bpk, ignoring_notices

import burnstore

FIXTURES = ROOT / "tests" / "fixtures"
WEIGHT = np.arange(6, dtype="f4").reshape(2, 3)


def values(checkpoint):
    return {name: each.numpy() for name, each in checkpoint.items()}


@pytest.mark.parametrize("folder", ["0.13", "0.21", "0.22", "torch"])
def test_a_copy_of_each_of_burns_and_torchs_files_is_like_the_original(folder):
    copied = 0
    paths = [each for each in sorted((FIXTURES / folder).iterdir()) if each.is_file()]
    for path in paths[:: len(paths) // 20 + 1]:
        with ignoring_notices():
            try:
                checkpoint = burnstore.open(path, accept=["half-floats", "null-is-nan"])
            except burnstore.BurnstoreError:  # it needs a schema or a key
                continue
            with checkpoint, pickle.loads(pickle.dumps(checkpoint)) as copy:
                assert_same(values(copy), values(checkpoint))
                for fact in ("format", "kind", "metadata", "orientation", "module_kinds"):
                    assert getattr(copy, fact) == getattr(checkpoint, fact)
                if checkpoint.record and checkpoint.format.startswith("mpk"):
                    burnstore.save(copy, again := io.BytesIO(), to="mpk")
                    burnstore.save(checkpoint, once := io.BytesIO(), to="mpk")
                    assert again.getvalue() == once.getvalue()
        copied += 1
    assert copied > 3


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_worker_in_another_folder_gets_the_options_applied(tmp_path, monkeypatch, pack):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m").write_bytes(pack(bpk({"fc.weight": WEIGHT, "big": np.ones(1 << 16, "f4")})))
    options = {"rename": {"fc": "head"}, "dtype": "f16", "kind": {"head": "Linear"}}
    with ignoring_notices(), burnstore.open("m", to_pytorch=True, **options) as checkpoint:
        sent = pickle.dumps((checkpoint, checkpoint["head.weight"]))
    assert len(sent) < 20_000
    code = "import pickle, sys; whole, one = pickle.load(sys.stdin.buffer);"
    code += "pickle.dump([whole['head.weight'].numpy(), one.numpy()], sys.stdout.buffer)"
    line = [sys.executable, "-c", code]
    done = subprocess.run(line, input=sent, cwd=ROOT, capture_output=True, check=True)
    for array in pickle.loads(done.stdout):
        assert_same({"w": array}, {"w": WEIGHT.T.astype("f2")})


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("where", ["path", "web"])
def test_a_source_that_changed_is_refused(request, tmp_path, where, pack):
    def put(array):
        data = pack(bpk({"w": array}))
        if where == "web":
            (web := request.getfixturevalue("web")).files["m"] = data
            return f"{web.url}/m"
        (new := tmp_path / "new").write_bytes(data)
        os.utime(new, (0, 0))
        return new.replace(tmp_path / "m")

    with burnstore.open(put(WEIGHT)) as checkpoint:
        sent = pickle.dumps(checkpoint["w"])
    twice_sent = pickle.loads(pickle.dumps(pickle.loads(sent)))
    np.testing.assert_array_equal(twice_sent.numpy(), WEIGHT)
    del twice_sent
    put(-WEIGHT)
    with pytest.raises(burnstore.FormatError, match="changed after"):
        pickle.loads(sent).numpy()


def test_bytes_cannot_be_opened_again():
    with burnstore.open(bpk({"w": WEIGHT})) as checkpoint, pytest.raises(TypeError, match="a path"):
        pickle.dumps(checkpoint)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_pickle_has_no_keys_and_its_copy_uses_those_of_its_process(s3, bucket, pack):
    s3.client.pipe_file(url := f"{bucket}/m", pack(bpk({"w": WEIGHT})))
    with burnstore.open(url, storage_options={"s3": s3.options}, dtype="f16") as checkpoint:
        sent = pickle.dumps((checkpoint, burnstore.load(url, storage_options=s3.options)))
    assert KEY.encode() not in sent and SECRET.encode() not in sent
    assert_same(values(pickle.loads(sent)[0]), {"w": WEIGHT.astype("f2")})


@pytest.mark.parametrize(
    "spelling, options",
    [
        ("http://me:hush@{}/m", {}),
        ("http://{}/m?run=hush", {}),
        ("http://{}/m", {"headers": {"Authorization": "hush"}}),
    ],
)
def test_the_secrets_of_a_web_address_reach_only_child_processes(web, spelling, options):
    web.files["m"], url = bpk({"w": WEIGHT}), spelling.format(web.url.removeprefix("http://"))
    with burnstore.open(url, storage_options=options) as checkpoint:
        stored, piped = pickle.dumps(checkpoint), ForkingPickler.dumps(checkpoint)
        assert_same(values(deepcopy(checkpoint)), {"w": WEIGHT})
    assert_same(values(pickle.loads(piped)), {"w": WEIGHT})
    assert b"hush" not in stored
    with pytest.raises(burnstore.BurnstoreError, match="was pickled"):
        values(pickle.loads(stored))
