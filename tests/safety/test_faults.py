"""Whatever goes wrong, the destination holds the old file or the whole new one."""

import errno
import gc
import os
import signal
import stat
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import support
from fuzz.builders import saved, sparse_bpk
from support import assert_same, ignoring_notices

import burnstore
from burnstore.core.payloads import CHUNK
from burnstore.streams.atomic import PARTIAL_SUFFIX
from burnstore.streams.sinks import FileSink
from burnstore.streams.sources import FileSource

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="uses fork, rlimits and /proc"),
    # The tests of Dask leave idle threads, whose locks a child that only converts never takes.
    pytest.mark.filterwarnings("ignore:This process .* is multi-threaded:DeprecationWarning"),
]

OLD = b"the old file"
ARRAYS = {"a": np.random.default_rng(0).random(3 * CHUNK // 4, "f4"), "b": np.arange(9, dtype="f4")}
OUTPUTS = ["bpk", "mpk", "mpk.gz", "json", "safetensors"]
NOBODY = 65534


@pytest.fixture
def source(tmp_path_factory):
    path = tmp_path_factory.mktemp("source") / "model.mpk"
    path.write_bytes(support.mpk({name: support.param(array) for name, array in ARRAYS.items()}))
    yield path
    path.unlink()


@pytest.fixture(params=["nameless", "named"])
def temporary_file(request, monkeypatch):
    """Linux's nameless files, and what other systems have to do instead."""
    if request.param == "named":
        monkeypatch.delattr(os, "O_TMPFILE")


def old_file(folder, suffix="bpk"):
    path = folder / f"out.{suffix}"
    path.write_bytes(OLD)
    return path


def assert_untouched(path):
    assert path.read_bytes() == OLD
    assert list(path.parent.iterdir()) == [path]


def in_child(work):
    """The exit status of a forked process, and the message of its error."""
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            work()
            os._exit(0)
        except BaseException as error:
            os.write(writer, f"{isinstance(error, burnstore.BurnstoreError)}: {error}".encode())
        finally:
            os._exit(1)
    os.close(writer)
    with open(reader) as pipe:
        message = pipe.read()
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), message


def after_reading(monkeypatch, nbytes, action):
    """Acts once, when that many bytes of any file have been read."""
    read_into, copy, done = FileSource.read_into, FileSink.copy, []

    def count(amount):
        done.append(amount)
        if sum(done[:-1]) < nbytes <= sum(done):
            action()
        return amount

    def watched_read(self, offset, out):
        read_into(self, offset, out)
        count(len(out))

    monkeypatch.setattr(FileSource, "read_into", watched_read)
    monkeypatch.setattr(FileSink, "copy", lambda *arguments: count(copy(*arguments)))
    return done


def limit_file_size(size):
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


@pytest.mark.parametrize("suffix", OUTPUTS)
@pytest.mark.parametrize("room", [0, CHUNK + 7])
def test_no_room_while_writing(source, tmp_path, suffix, room, temporary_file):
    out = old_file(tmp_path, suffix)

    def work():
        limit_file_size(room)
        burnstore.convert(source, out, overwrite=True)

    assert in_child(work)[1].startswith(f"True: {out}: cannot write: file too large")
    assert_untouched(out)


def test_no_room_to_inflate(tmp_path):
    out = old_file(tmp_path)
    data = saved({"w": np.tile(ARRAYS["a"], 4)}, to="mpk.gz")

    def work():
        limit_file_size(6 * CHUNK)
        burnstore.convert(data, out, overwrite=True)

    assert f"True: <bytes>: cannot unpack it into {tmp_path}: file too large" in in_child(work)[1]
    assert_untouched(out)


@pytest.mark.parametrize("call", ["open", "fsync", "replace"])
def test_a_disk_that_is_full_at_another_step(source, tmp_path, monkeypatch, call, temporary_file):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    out = old_file(tmp_path)
    with monkeypatch.context() as patch, pytest.raises(burnstore.BurnstoreError) as caught:
        patch.setattr(os, call, full)
        burnstore.convert(source, out, overwrite=True)
    assert str(caught.value).startswith(f"{out}: cannot write: no space left on device. Free")
    assert caught.value.errno == errno.ENOSPC
    assert_untouched(out)


@pytest.mark.parametrize(("suffix", "stop"), [("bpk", "SIGKILL"), ("mpk.gz", "SIGINT")])
def test_a_signal_before_any_call_to_the_system(source, tmp_path, suffix, stop, temporary_file):
    out = tmp_path / f"out.{suffix}"
    source.write_bytes(support.bpk({"a": ARRAYS["a"][:40_000], "b": ARRAYS["b"]}))
    burnstore.convert(source, out)
    new, outcomes = out.read_bytes(), []

    def work():
        def count(_frame, event, function):
            nonlocal calls
            of_a_file = hasattr(getattr(function, "__self__", None), "fileno")
            if event == "c_call" and (function.__module__ == "posix" or of_a_file):
                calls += function.__name__ not in ("fspath", "lstat", "stat", "fileno")
                if calls > len(outcomes):
                    sys.setprofile(None)
                    os.kill(os.getpid(), signal.Signals[stop])

        calls = 0
        gc.freeze()  # Python drops an interrupt in the finalizer of another test's file
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.setprofile(count)
        burnstore.convert(source, out, overwrite=True)

    status = None
    while status != 0:
        out.write_bytes(OLD)
        status, _ = in_child(work)
        outcomes.append({OLD: "old", new: "new"}.get(out.read_bytes()))
        for left in set(tmp_path.iterdir()) - {out}:
            assert left.name.endswith(PARTIAL_SUFFIX)
            # Where files can be nameless, one is left only between its link and its rename.
            assert not hasattr(os, "O_TMPFILE") or left.read_bytes() == new
            left.unlink()
    assert outcomes.count("old") > 8 and outcomes.count("new") > 1
    assert outcomes == sorted(outcomes, reverse=True)


@pytest.fixture
def large_source(tmp_path_factory):
    yield (path := sparse_bpk(tmp_path_factory.mktemp("large") / "large.bpk", 64 << 30))
    path.unlink()


def test_ctrl_c_is_heard_inside_a_large_tensor(large_source, tmp_path):
    out = old_file(tmp_path, "json.gz")
    command = [sys.executable, "-m", "burnstore", "convert", large_source, out, "--overwrite"]

    def hear_interrupts():  # a background job inherits deafness
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(command, stderr=subprocess.PIPE, preexec_fn=hear_interrupts) as process:
        try:
            counters = Path(f"/proc/{process.pid}/io")
            while int(counters.read_text().split()[1]) < 20 * CHUNK:
                with pytest.raises(subprocess.TimeoutExpired):
                    process.wait(0.02)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=60)[1].strip() == b"interrupted"
        finally:
            process.kill()
    assert process.returncode == 130
    assert_untouched(out)


@pytest.mark.parametrize("call", ["load", "load cast", "bpk", "mpk.gz"])
def test_little_is_read_after_ctrl_c(tmp_path, monkeypatch, call):
    path = sparse_bpk(tmp_path / "large.bpk", size := 512 * CHUNK)
    done = after_reading(monkeypatch, CHUNK, lambda: signal.raise_signal(signal.SIGINT))
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            if call.startswith("load"):
                burnstore.load(path, dtype="f16" if "cast" in call else None)
            else:
                burnstore.convert(path, tmp_path / f"out.{call}")
    finally:
        signal.signal(signal.SIGINT, handler)
    assert sum(done) < size / 2
    assert list(tmp_path.iterdir()) == [path]
    path.unlink()


@pytest.mark.parametrize("existing", [False, True])
def test_a_read_only_folder(existing, temporary_file):
    data = support.bpk({"b": ARRAYS["b"]})
    with tempfile.TemporaryDirectory() as name:  # pytest's own folders admit no other user
        folder = Path(name)
        burnstore.convert(data, folder / "out.bpk")  # imports all, while that is still allowed
        out = old_file(folder) if existing else folder / "new" / "out.bpk"
        folder.chmod(0o555)

        def work():
            if os.geteuid() == 0:
                os.setuid(NOBODY)
            burnstore.convert(data, out, overwrite=True)

        message = in_child(work)[1]
        folder.chmod(0o700)
        assert message.startswith(f"True: {out}: cannot write: permission denied. Check")
        assert [path.name for path in folder.iterdir()] == ["out.bpk"]
        assert not existing or out.read_bytes() == OLD


@pytest.mark.parametrize("how", ["shrank", "changed"])
@pytest.mark.parametrize("suffix", ["bpk", "json", None])
def test_a_source_that_changes_while_it_is_read(source, tmp_path, monkeypatch, how, suffix):
    def change():
        if how == "shrank":
            os.truncate(source, CHUNK)
        else:
            with source.open("r+b") as file:
                os.pwrite(file.fileno(), b"other", 2 * CHUNK)

    out = old_file(tmp_path, suffix)
    os.utime(source, (0, 0))  # clocks are coarse
    after_reading(monkeypatch, CHUNK, change)
    with pytest.raises(burnstore.FormatError, match="the file (shrank|changed) while") as caught:
        burnstore.convert(source, out, overwrite=True) if suffix else burnstore.load(source)
    assert caught.value.path == str(source)
    assert_untouched(out)


@pytest.mark.parametrize("method", ["numpy", "view"])
def test_a_source_that_shrinks_after_it_is_opened(source, method):
    with burnstore.open(source) as checkpoint:
        os.truncate(source, CHUNK)
        with pytest.raises(burnstore.FormatError, match="shrank"):
            getattr(checkpoint["a"], method)()


@pytest.mark.parametrize("method", ["numpy", "view"])
def test_a_source_that_is_written_over_after_it_is_opened(source, method):
    os.utime(source, (0, 0))
    with burnstore.open(source) as checkpoint:
        source.write_bytes(bytes(source.stat().st_size))
        with pytest.raises(burnstore.FormatError, match="changed"):
            getattr(checkpoint["a"], method)()


@pytest.mark.parametrize("overwrite", [False, True])
def test_two_writers_to_one_path(tmp_path, monkeypatch, overwrite, temporary_file):
    """Both have written all their bytes before either takes the name."""
    out, barrier, fsync = tmp_path / "out.bpk", threading.Barrier(2, timeout=60), os.fsync
    models = [{"w": np.full(CHUNK // 2 + number, number, "f4")} for number in (1, 2)]

    def meet(descriptor):
        if stat.S_ISREG(os.fstat(descriptor).st_mode):
            barrier.wait()
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", meet)
    with ThreadPoolExecutor(2) as pool:
        writers = [pool.submit(burnstore.save, each, out, overwrite=overwrite) for each in models]
    errors = [writer.exception() for writer in writers]
    result = burnstore.load(out)
    winner = int(result["w"][0]) - 1
    assert_same(result, models[winner])
    assert errors[winner] is None and list(tmp_path.iterdir()) == [out]
    if overwrite:
        assert errors == [None, None]
    else:
        assert isinstance(errors[1 - winner], FileExistsError)
        assert "overwrite=True" in str(errors[1 - winner])


@pytest.mark.parametrize("dangling", [False, True])
def test_a_symbolic_link_stays_and_its_target_is_written(
    source, tmp_path, dangling, temporary_file
):
    (tmp_path / "elsewhere").mkdir()
    target, link = tmp_path / "elsewhere" / "blob", tmp_path / "latest.bpk"
    link.symlink_to("elsewhere/blob")
    if not dangling:
        target.write_bytes(OLD)
        with pytest.raises(FileExistsError):
            burnstore.convert(source, link)
    burnstore.convert(source, link, overwrite=not dangling)
    assert link.is_symlink() and list(target.parent.iterdir()) == [target]
    assert_same(burnstore.load(target), ARRAYS)


def test_a_loop_of_links(source, tmp_path):
    (link := tmp_path / "loop.bpk").symlink_to("loop.bpk")
    with pytest.raises(burnstore.BurnstoreError, match="too many levels of symbolic links"):
        burnstore.convert(source, link, overwrite=True)
    assert link.is_symlink()


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_a_replaced_file_keeps_its_permissions(source, tmp_path, mode, temporary_file):
    out = old_file(tmp_path)
    out.chmod(mode)
    if os.geteuid() == 0:
        os.chown(out, NOBODY, NOBODY)
    before = out.stat()
    burnstore.convert(source, out, overwrite=True)
    after = out.stat()
    assert (after.st_mode, after.st_uid, after.st_gid) == (before.st_mode, *before[4:6])
    assert_same(burnstore.load(out), ARRAYS)


@pytest.mark.parametrize(
    ("suffix", "burn", "dtype"),
    [("bpk", None, None), ("bpk", None, "f64"), ("json.gz", None, None), ("mpk", "0.13", None)],
)
def test_threads_share_one_open_checkpoint(tmp_path, suffix, burn, dtype):
    random, path = np.random.default_rng(0), tmp_path / f"model.{suffix}"
    arrays = {f"w{index}": random.random(8_000 * index + 1, "f4") for index in range(8)}
    with ignoring_notices():
        burnstore.save(arrays, path, burn=burn)

    def read(turn):
        tensor = checkpoint[name := f"w{turn % 8}"]
        ways = (tensor.numpy, tensor.view, lambda: b"".join(map(bytes, tensor.chunks())))
        return bytes(ways[turn % 3]()) == arrays[name].astype("f8" if dtype else "f4").tobytes()

    with burnstore.open(path, dtype=dtype) as checkpoint, ThreadPoolExecutor(8) as pool:
        assert all(pool.map(read, range(96)))
