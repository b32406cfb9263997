"""File systems and sandboxes that refuse an optional call, imitated by making that call fail."""

import errno
import os
import stat
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import assert_same, bpk

import burnstore
from burnstore.streams import system
from burnstore.streams.atomic import Replacement

ARRAYS = {"w": np.arange(1 << 19, dtype="f4")}  # large enough for the kernel to be asked to copy
REFUSALS = ["EINVAL", "ENOSYS", "EOPNOTSUPP", "EPERM"]
syncs_with_fsync = pytest.mark.skipif(
    sys.platform in ("win32", "darwin"), reason="this system syncs with a call of its own"
)


def failing(code):
    def fail(*_arguments, **_keywords):
        raise OSError(getattr(errno, code), os.strerror(getattr(errno, code)))

    return fail


@pytest.fixture(params=["nameless", "named"], autouse=True)
def temporary_file(request, monkeypatch):
    if request.param == "named":
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    elif not hasattr(os, "O_TMPFILE"):
        pytest.skip("only Linux has nameless files")


def replace_with(path, data, **options):
    with Replacement(str(path), **options) as replacement:
        replacement.sink.write(data)
        return replacement.commit()


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize("code", REFUSALS)
@pytest.mark.parametrize(
    "call", ["fchmod", "fchown", "fsync", "link", "sched_getaffinity", "copy_file_range"]
)
def test_a_conversion_does_without(call, code, exists, tmp_path, monkeypatch):
    source, out = tmp_path / "in.bpk", tmp_path / "out.bpk"
    source.write_bytes(bpk(ARRAYS))
    if exists:
        out.write_bytes(b"old")
    monkeypatch.setattr(os, call, failing(code), raising=False)
    burnstore.convert(source, out, overwrite=exists, verify=True)
    assert_same(burnstore.load(out), ARRAYS)
    assert sorted(tmp_path.iterdir()) == [source, out]


def test_a_batch_resumes_without_links_or_syncing(tmp_path, monkeypatch):
    (tmp_path / "m.bpk").write_bytes(bpk(ARRAYS))
    for call in ("link", "fsync"):
        monkeypatch.setattr(os, call, failing("ENOSYS"))
    with ThreadPoolExecutor(1) as executor:
        for expected in ("converted", "done"):
            (report,) = burnstore.convert_many(
                tmp_path / "m.bpk", tmp_path / "out", to="mpk", executor=executor
            )
            assert report.status == expected


def test_without_links_a_name_that_was_taken_meanwhile_is_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "link", failing("EPERM"))
    out = tmp_path / "out"
    with Replacement(str(out)) as replacement:
        out.write_bytes(b"theirs")
        with pytest.raises(FileExistsError):
            replacement.commit()
    assert out.read_bytes() == b"theirs" and list(tmp_path.iterdir()) == [out]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no permission bits")
@pytest.mark.parametrize("call", ["fchmod", "link"])
def test_a_private_file_stays_private_without(call, tmp_path, monkeypatch):
    (out := tmp_path / "out").touch(0o600)
    monkeypatch.setattr(os, call, failing("EPERM"))
    replace_with(out, b"new", overwrite=True)
    assert (out.read_bytes(), stat.S_IMODE(out.stat().st_mode)) == (b"new", 0o600)


def test_a_durable_write_has_no_notice(tmp_path):
    assert replace_with(tmp_path / "new" / "out", b"new") == []


@syncs_with_fsync
@pytest.mark.parametrize("code", REFUSALS)
def test_a_refused_sync_is_a_notice_only_if_it_was_wanted(code, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", failing(code))
    (notice,) = replace_with(tmp_path / "a", b"new")
    assert "may not survive a power cut" in notice
    assert replace_with(tmp_path / "b", b"new", sync=False) == []


@syncs_with_fsync
def test_every_new_folder_is_synced_or_noticed(tmp_path, monkeypatch):
    folders = set()

    def sync_only_files(descriptor):
        if stat.S_ISDIR((status := os.fstat(descriptor)).st_mode):
            folders.add(status.st_ino)
            failing("EINVAL")()

    monkeypatch.setattr(os, "fsync", sync_only_files)
    (notice,) = replace_with(tmp_path / "a" / "b" / "out", b"new")
    assert "folder could not be synced" in notice
    assert folders == {(tmp_path / name).stat().st_ino for name in (".", "a", "a/b")}


@syncs_with_fsync
@pytest.mark.parametrize("code", ["EIO", "ENOSPC", "EDQUOT", "EROFS"])
def test_a_failing_disk_is_no_refusal(code, tmp_path, monkeypatch):
    (out := tmp_path / "out").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", failing(code))
    with pytest.raises(burnstore.BurnstoreError, match="cannot write"):
        replace_with(out, b"new", overwrite=True)
    assert out.read_bytes() == b"old" and list(tmp_path.iterdir()) == [out]


@pytest.mark.parametrize("is_granted", [True, False])
def test_macos_is_asked_to_empty_the_drives_cache(is_granted, monkeypatch):
    fcntl = pytest.importorskip("fcntl", reason="imitates macOS through fcntl")
    calls = []

    def control(descriptor, command):
        calls.append((descriptor, command))
        if not is_granted:
            failing("ENOTSUP")()

    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        patch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
        patch.setattr(fcntl, "fcntl", control)
        patch.setattr(os, "fsync", calls.append)
        assert system.sync_file(7) is is_granted
    assert calls == ([(7, 51)] if is_granted else [(7, 51), 7])
