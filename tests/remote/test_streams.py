"""File objects, pipes and `-`."""

import gzip
import io
import os
import subprocess
import sys
import threading

import numpy as np
import pytest
import safetensors.numpy
from click.testing import CliRunner
from support import assert_same, bpk, mpk, param, tensor

import burnstore
from burnstore.cli import main
from burnstore.core.errors import OptionError

SMALL = {"w": np.arange(6, dtype="f4")}
RECORD = mpk({"w": param(tensor(SMALL["w"]))})


class Counting(io.RawIOBase):
    """A seekable file that gives at most 100 kB a call."""

    def __init__(self, data):
        self.inner, self.count = io.BytesIO(data), 0
        self.seek, self.tell = self.inner.seek, self.inner.tell

    def seekable(self):
        return True

    def readinto(self, buffer):
        self.count += (count := self.inner.readinto(memoryview(buffer)[:100_000]))
        return count


class Terminal(io.BytesIO):
    def isatty(self):
        return True


def run(*line, input=None):
    return CliRunner().invoke(main, list(map(str, line)), input=input)


def test_a_seekable_file_is_read_by_ranges_from_where_it_stands(arrays):
    file = Counting(b"other" + bpk(arrays))
    file.seek(5)
    with burnstore.open(file) as checkpoint:
        np.testing.assert_array_equal(checkpoint["t3"].numpy(), arrays["t3"])
        assert file.count < (1 << 20) + (128 << 10)
        file.inner.truncate(7 << 20)
        with pytest.raises(burnstore.FormatError, match="changed while"):
            checkpoint["t5"].numpy()
        file.close()
        with pytest.raises(burnstore.BurnstoreError, match="file object is closed"):
            checkpoint["t1"].numpy()


@pytest.mark.parametrize("start", [0, 3])
@pytest.mark.parametrize("kind", ["file", "bytes", "gzip"])
def test_the_usual_files_may_be_closed_before_their_tensors_are_read(tmp_path, kind, start):
    data, path = bytes(start) + bpk(SMALL), tmp_path / "m"
    path.write_bytes(gzip.compress(data) if kind == "gzip" else data)
    opener = {"file": open, "gzip": gzip.open, "bytes": lambda *_: io.BytesIO(data)}[kind]
    with opener(path, "rb") as file:
        file.read(start)
        checkpoint = burnstore.open(file)
    with checkpoint:
        np.testing.assert_array_equal(checkpoint["w"].numpy(), SMALL["w"])


@pytest.mark.parametrize("to", [None, "mpk", "mpk.gz"])
def test_a_gzip_file_gets_one_layer_of_gzip(tmp_path, to):
    with gzip.open(path := tmp_path / "m.mpk.gz", "wb") as file:
        burnstore.convert(RECORD, file, to=to)
    assert gzip.decompress(path.read_bytes()) == RECORD


def test_a_real_pipe_carries_the_file_and_nothing_else():
    line = [sys.executable, "-m", "burnstore", "convert", "-", "-", "--to", "safetensors"]
    done = subprocess.run(line, input=gzip.compress(RECORD), capture_output=True, check=True)
    assert_same(safetensors.numpy.load(done.stdout), SMALL)
    assert b"1 tensor" in done.stderr


def test_each_command_reads_standard_input_once(tmp_path):
    (named := tmp_path / "m.mpk").write_bytes(RECORD)
    burnstore.convert(RECORD, nameless := io.BytesIO(), to="bin", accept="plain-fields")
    assert "the same" in run("diff", "-", named, input=nameless.getvalue()).stdout
    assert '"w"' in run("inspect", "-", "--json", input=RECORD).stdout
    for line in (["diff", "-", "-"], ["inspect", "-", "--schema", "-"]):
        assert "only once" in run(*line, input=RECORD).stderr
    assert "--to" in run("convert", named, "-").stderr


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="this system has no named pipes")
def test_a_recorder_reads_a_pipe_once(tmp_path):
    os.mkfifo(pipe := tmp_path / "m.bin")
    data = burnstore.BinBytesRecorder().record(SMALL["w"])
    threading.Thread(target=pipe.write_bytes, args=(data,), daemon=True).start()
    np.testing.assert_array_equal(burnstore.BinFileRecorder().load(pipe), SMALL["w"])


def test_a_terminal_takes_only_text_and_gives_nothing(monkeypatch):
    for name in ("stdin", "stdout"):
        monkeypatch.setattr(sys, name, io.TextIOWrapper(Terminal()))
    for to in ("bpk", "json.gz"):
        for place in ("-", sys.stdout.buffer):
            with pytest.raises(OptionError, match="terminal"):
                burnstore.convert(RECORD, place, to=to)
    burnstore.convert(RECORD, "-", to="json")
    assert sys.stdout.buffer.getvalue().startswith(b"{")
    with pytest.raises(OptionError, match="terminal"):
        burnstore.load("-")
