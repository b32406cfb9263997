"""Small files are committed in groups, with the promises that hold for one file."""

import errno
import os
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from batch.folders import JOURNAL, DyingAtSeven, listed, make, reports, statuses, weights

import burnstore
from burnstore import _codec
from burnstore.batch import groups
from burnstore.batch.processes import run_in_workers
from burnstore.streams import group_sync, system

NAMES = ["a/1", "a/2", "b/3"]
OUTPUTS = [f"{name}.bpk" for name in NAMES]
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="watches Linux's calls")


@pytest.fixture
def three(runs):
    return make(runs, {f"{name}.mpk": weights(int(name[-1])) for name in NAMES})


def assert_right(outputs):
    for name in outputs:
        assert burnstore.load(f"out/{name}")["w"][0] == int(Path(name).stem)


def kind_of(descriptor):
    if stat.S_ISDIR(os.fstat(descriptor).st_mode):
        return "folder"
    return "journal" if os.readlink(f"/proc/self/fd/{descriptor}").endswith(JOURNAL) else "data"


@on_linux
def test_the_order_is_journal_data_names_folders(three, monkeypatch):
    seen, fsync = [], os.fsync

    def watch(descriptor):
        entries = len(Path("out", JOURNAL).read_text().splitlines()) - 1
        seen.append((kind_of(descriptor), entries, len(listed("out"))))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", watch)
    monkeypatch.setattr("burnstore.batch.work._LONGEST_HELD_SECONDS", 600)
    assert set(statuses(sync=True).values()) == {"converted"}
    # The folders are a/, b/, and the one that has gained those two.
    assert seen == [("journal", 3, 0), *[("data", 3, 0)] * 3, *[("folder", 3, 3)] * 3]


@on_linux
@pytest.mark.parametrize("nameless", [True, False])
@pytest.mark.parametrize(("failing", "lost"), [(0, OUTPUTS), (1, OUTPUTS[:1]), (3, OUTPUTS[2:])])
def test_a_disk_that_is_full_at_any_sync(three, monkeypatch, failing, lost, nameless):
    calls, fsync = iter(range(99)), os.fsync

    def fill_up(descriptor):
        if next(calls) == failing:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    monkeypatch.setattr("burnstore.batch.work._LONGEST_HELD_SECONDS", 600)
    if not nameless:
        monkeypatch.delattr(os, "O_TMPFILE")
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fill_up)
        failed = [each for each in reports(sync=True) if each.status == "failed"]
    assert [each.destination for each in failed] == [f"out/{name}" for name in lost]
    assert all("no space left" in each.error for each in failed)
    assert listed("out") == sorted({*OUTPUTS} - {*lost})
    assert [each.status for each in reports()] == [
        "converted" if name in lost else "done" for name in OUTPUTS
    ]
    assert_right(OUTPUTS)


@pytest.fixture
def at_once(three, monkeypatch, tmp_path):
    """Has even three files synced with one call, however busy this machine is."""
    (tmp_path / "meminfo").write_text("MemFree: 9 kB\nDirty: 4 kB\nWriteback: 0 kB\n")
    monkeypatch.setattr(group_sync, "_MEMORY_REPORT", tmp_path / "meminfo")
    monkeypatch.setattr(group_sync, "FEWEST_FILES", 2)
    monkeypatch.setattr(group_sync, "_FIRST_LINUX_TO_REPORT", (0, 0))
    monkeypatch.setattr(system, "is_on_a_disk", lambda _: True)
    monkeypatch.setattr("burnstore.batch.work._LONGEST_HELD_SECONDS", 600)
    seen, fsync, syncfs = [], os.fsync, _codec.sync_file_system

    def watch(kind, call, descriptor):
        seen.append((kind, len(listed("out"))))
        return call(descriptor)

    monkeypatch.setattr(os, "fsync", lambda file: watch(kind_of(file), fsync, file))
    monkeypatch.setattr(_codec, "sync_file_system", lambda file: watch("all", syncfs, file))
    return seen


@on_linux
def test_many_files_are_synced_at_once_in_the_same_order(at_once):
    assert [(each.status, each.notices) for each in reports(sync=True)] == [("converted", [])] * 3
    assert at_once == [("journal", 0), ("all", 0), ("folder", 0), ("all", 3), ("folder", 3)]
    assert_right(OUTPUTS)


@on_linux
@pytest.mark.parametrize("obstacle", ["another writer", "no report", "an old Linux", "no disk"])
def test_each_file_is_synced_where_one_wait_is_slow_or_unsafe(at_once, monkeypatch, obstacle):
    if obstacle == "another writer":
        group_sync._MEMORY_REPORT.write_text("MemFree: 9 kB\nDirty: 4000000 kB\n")
    elif obstacle == "no report":
        group_sync._MEMORY_REPORT.unlink()
    elif obstacle == "an old Linux":
        monkeypatch.setattr(group_sync, "_FIRST_LINUX_TO_REPORT", (999, 0))
    else:
        monkeypatch.setattr(system, "is_on_a_disk", lambda _: False)
    assert set(statuses(sync=True).values()) == {"converted"}
    assert at_once == [("journal", 0), *[("data", 0)] * 3, *[("folder", 3)] * 3]


@on_linux
def test_a_failed_write_in_a_shared_sync_fails_only_its_own_file(at_once, monkeypatch):
    def fail_the_second(descriptor):
        if kind_of(descriptor) == "data" and next(calls) == 1:
            raise OSError(errno.EIO, os.strerror(errno.EIO))

    calls = iter(range(99))
    monkeypatch.setattr(_codec, "sync_file_system", lambda _: False)
    monkeypatch.setattr(os, "fsync", fail_the_second)
    assert list(statuses(sync=True).values()) == ["converted", "failed", "converted"]
    assert listed("out") == [OUTPUTS[0], OUTPUTS[2]]


@on_linux
@pytest.mark.parametrize("moment", [0, 1])
def test_a_batch_that_is_stopped_in_a_shared_sync_goes_on(at_once, monkeypatch, moment):
    def stop(_descriptor):
        if next(calls) == moment:
            raise KeyboardInterrupt
        return True

    calls = iter(range(99))
    monkeypatch.setattr(_codec, "sync_file_system", stop)
    with pytest.raises(KeyboardInterrupt):
        reports(sync=True)
    assert listed("out") == (OUTPUTS if moment else [])
    assert set(statuses().values()) == {"done" if moment else "converted"}
    assert_right(OUTPUTS)


def test_a_file_that_appears_while_its_group_waits_is_kept(three, monkeypatch):
    def sync_file(_descriptor):
        make(Path("out"), {"a/2.bpk": b"mine"})
        return True

    monkeypatch.setattr(system, "sync_file", sync_file)
    assert list(statuses(sync=True).values()) == ["converted", "failed", "converted"]
    assert Path("out/a/2.bpk").read_bytes() == b"mine"


def test_only_the_files_of_an_unsynced_folder_get_the_notice(three, monkeypatch):
    monkeypatch.setattr(system, "sync_folder", lambda folder: Path(folder).name != "b")
    assert [len(each.notices) for each in reports(sync=True)] == [0, 0, 1]


def test_a_worker_that_dies_in_a_group_fails_one_item():
    events = run_in_workers(DyingAtSeven(), [[5, 7, 9], [1]], lambda _, cause: cause, jobs=1)
    assert dict(events) == {5: "5", 7: "its worker ended with status 3", 9: "9", 1: "1"}


@on_linux
def test_a_group_keeps_within_the_limit_on_open_files(runs):
    make(runs, {f"{number}.mpk": weights(number) for number in range(300)})
    line = f"ulimit -n 40; {sys.executable} -m burnstore convert runs --out-dir out --to bpk"
    subprocess.run(f"{line} --jobs 1 --no-sync", shell=True, check=True, capture_output=True)
    assert_right(f"{number}.bpk" for number in range(300))


def test_workers_verify_and_compare_as_one_process_does(three, monkeypatch):
    statuses()
    make(three, {"a/2.mpk": weights(np.nan), "cut.mpk": weights()[:-9], "log": b"text"})

    def look():
        pairs = burnstore.diff("runs", "out").files
        stats = [each.non_finite for each in burnstore.inventory("runs/a", stats=True)]
        return burnstore.verify("runs"), [(each.a, each.same) for each in pairs], stats

    verdicts, pairs, stats = alone = look()
    assert [each.status for each in verdicts] == ["ok", "non-finite", "ok", "failed", "ignored"]
    assert [same for _, same in pairs] == [True, False, True] and stats == [[], ["w"]]
    started = []
    monkeypatch.setattr(groups, "usable_cores", lambda: 2)
    monkeypatch.setattr(groups, "_WEIGHT_OF_A_START", 1)
    monkeypatch.setattr(groups, "_WEIGHT_OF_A_FORK", 1)
    monkeypatch.setattr(
        "burnstore.batch.processes.run_in_workers",
        lambda *arguments: started.append(True) or run_in_workers(*arguments),
    )
    assert look() == alone and len(started) == 3


FORKING = """
import atexit, os, signal, sys, threading
from batch.folders import DyingAtSeven
from burnstore.batch.processes import run_in_workers

forks = []
os.register_at_fork(after_in_parent=lambda: forks.append(True))
atexit.register(print, "exit")
print("buffered", end=" ")
if sys.argv[1] == "a thread":
    threading.Thread(target=threading.Event().wait, daemon=True).start()
if sys.argv[1] == "no SIGCHLD":
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
try:
    results = dict(run_in_workers(DyingAtSeven(), [[5, 7, 9], [1]], lambda *_: "lost", jobs=2))
finally:
    print("unwound", end=" ")
print(len(forks), *(results[number] for number in (1, 5, 7, 9)), end=" ")
"""


@on_linux
@pytest.mark.parametrize(("caller", "forks"), [("plain", 2), ("no SIGCHLD", 2), ("a thread", 0)])
def test_only_a_single_thread_forks_and_no_copy_runs_the_callers_code(caller, forks):
    alone = {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-c", FORKING, caller]
    result = subprocess.run(command, env=os.environ | alone, capture_output=True, check=True)
    assert result.stdout.decode() == f"buffered unwound {forks} 1 5 lost 9 exit\n"
