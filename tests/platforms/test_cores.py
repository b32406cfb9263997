"""The number of usable cores, with made-up control groups in place of the system's."""

import errno
import os
import sys

import pytest

from burnstore.streams import system
from burnstore.streams.workers import usable_threads

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has control groups")

VERSION_2 = "30 20 0:26 {root} {folder} rw,nosuid shared:4 - cgroup2 cgroup2 rw"
VERSION_1 = "31 20 0:27 {root} {folder} rw - cgroup cgroup rw,cpu,cpuacct"


@pytest.fixture(autouse=True)
def machine_with_64_cores(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: set(range(16)))
    monkeypatch.setattr(system, "_OWN_PROCESS", str(tmp_path))


def version_1(quota):
    return {"cpu.cfs_quota_us": f"{quota}\n", "cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("group", "mount", "root", "files", "cores"),
    [
        ("0::/", VERSION_2, "/", {"cpu.max": "200000 100000\n"}, 2),
        ("0::/", VERSION_2, "/", {"cpu.max": "250000 100000\n"}, 3),
        ("0::/", VERSION_2, "/", {"cpu.max": "1000 100000\n"}, 1),
        ("0::/", VERSION_2, "/", {"cpu.max": "max 100000\n"}, 16),
        ("0::/", VERSION_2, "/", {"cpu.max": "3200000 100000\n"}, 16),
        ("0::/", VERSION_2, "/", {"cpu.max": "1 0\n"}, 16),
        ("0::/a/b", VERSION_2, "/", {"a/cpu.max": "3 1", "a/b/cpu.max": "5 1"}, 3),
        ("0::/a/b", VERSION_2, "/", {"a/b/cpu.max": "5 1", "a/other/cpu.max": "1 1"}, 5),
        ("0::/pod/job", VERSION_2, "/pod", {"job/cpu.max": "6 1"}, 6),
        ("4:cpu,cpuacct:/box\n0::/", VERSION_1, "/box", version_1(400000), 4),
        ("4:cpu,cpuacct:/", VERSION_1, "/", version_1(-1), 16),
        ("nonsense", VERSION_2, "/", {"cpu.max": "1 1"}, 16),
    ],
)
def test_a_quota_limits_the_cores(group, mount, root, files, cores, tmp_path):
    folder = tmp_path / "groups"
    (tmp_path / "cgroup").write_text(f"{group}\n")
    (tmp_path / "mountinfo").write_text(mount.format(root=root, folder=folder) + "\n")
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    assert (system.usable_cores(), usable_threads()) == (cores, min(cores, 4))


def test_all_cores_count_where_nothing_can_be_asked(monkeypatch):
    def refuse(process):
        raise OSError(errno.EPERM, "refused")

    monkeypatch.setattr(os, "sched_getaffinity", refuse)
    assert system.usable_cores() == 64
