"""What a batch needs of the system: the journal's lock, file numbers, and workers that stop."""

import errno
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import portalocker
import pytest
from support import bpk

import burnstore
from burnstore.batch import children, processes
from burnstore.batch.journal import Journal, JournalEntry
from burnstore.batch.walk import find
from burnstore.locations import locate
from burnstore.streams import system


def node(path):
    return locate(path)


def entry(output):
    return JournalEntry(output, 1, 2, os.path.abspath(f"{os.sep}source"), {"job": "a"}, False)


def is_locked(path):
    with open(path, "rb") as file:
        try:
            portalocker.lock(file, portalocker.LOCK_EX | portalocker.LOCK_NB)
        except portalocker.AlreadyLocked:
            return True
        portalocker.unlock(file)
        return False


def test_the_journal_is_locked_while_an_entry_is_appended(tmp_path, monkeypatch):
    journal, seen = Journal(node(tmp_path)), []
    assert journal.start({}) == []
    monkeypatch.setattr(system, "sync_file", lambda _: seen.append(is_locked(journal.path)))
    journal.append(entry("a"))
    assert seen == [True] and not is_locked(journal.path)


def test_appending_and_reading_wait_for_the_lock(tmp_path, monkeypatch):
    journal, asked, lock = Journal(node(tmp_path)), threading.Semaphore(0), system._lock
    journal.append(entry("a"))

    def announce(file):
        asked.release()
        return lock(file)

    with ThreadPoolExecutor(2) as pool:
        with open(journal.path, "a+b") as file, system.exclusive_lock(file):
            monkeypatch.setattr(system, "_lock", announce)
            appending, reading = pool.submit(journal.append, entry("c")), pool.submit(journal.read)
            assert asked.acquire(timeout=60) and asked.acquire(timeout=60)
            file.write(journal._line(entry("b")))
            file.flush()
        appending.result()
        assert list(reading.result())[:2] == ["a", "b"]
    assert list(journal.read()) == ["a", "b", "c"]


def test_no_entry_is_lost_to_other_writers_or_to_tidying(tmp_path):
    journal = Journal(node(tmp_path), sync=False)

    def write(writer):
        for number in range(10):
            for _ in range(3):
                journal.append(entry(f"{writer}-{number}"))
            journal.start(journal.read())

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(4)))
    assert len(journal.read()) == 40


@pytest.mark.skipif(sys.platform == "win32", reason="imitates the refusal through fcntl")
def test_a_refused_lock_is_a_notice_and_stops_the_tidying(tmp_path, monkeypatch):
    def refuse(descriptor, flags):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", refuse)
    journal = Journal(node(tmp_path))
    for _ in range(5):
        journal.append(entry("a"))
    (notice,) = journal.start(journal.read())
    assert "no locks" in notice and journal.read() == {"a": [entry("a")] * 5}


def test_a_journal_whose_file_number_keeps_changing(tmp_path, monkeypatch):
    monkeypatch.setattr(os.path, "samestat", lambda first, second: False)
    journal = Journal(node(tmp_path))
    journal.append(entry("a"))
    assert journal.read() == {"a": [entry("a")]}


def test_folders_are_told_apart_where_every_file_has_number_0(tmp_path, monkeypatch):
    def without_number(*arguments, stat=os.stat, **keywords):
        mode, _, *rest = stat(*arguments, **keywords)
        return os.stat_result((mode, 0, *rest))

    for name in ("a/b", "out"):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "m.bpk").touch()
    if sys.platform != "win32":  # where making a link takes a privilege
        (tmp_path / "a" / "loop").symlink_to(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", without_number)
        found = find([node(tmp_path)], node(tmp_path / "out"))
    assert [each.relative for each in found] == ["a/b/m.bpk"]


def test_a_worker_that_gets_no_signal_stops_and_tidies_up(tmp_path, monkeypatch):
    def interrupt_once_at_work(pool):
        assert isinstance(pool.events.get()[1], float)
        raise KeyboardInterrupt

    monkeypatch.setattr(processes._WorkerPool, "next_event", interrupt_once_at_work)
    monkeypatch.setattr(children, "ask_to_stop", lambda process: None)
    monkeypatch.setattr(children, "_PATIENCE_SECONDS", 60)
    source, out = tmp_path / "slow.bpk", tmp_path / "out"
    source.write_bytes(bpk({"w": np.random.default_rng(0).random(1 << 21, "f4")}))
    with pytest.raises(KeyboardInterrupt):
        burnstore.convert_many(source, out, to="json.gz", gzip_level=9)
    assert os.listdir(out) == [".burnstore-journal.jsonl"]
