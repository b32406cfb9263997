"""Batches on a real Dask cluster, whose every socket is on the loopback address."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from support import bpk, run_cli

import burnstore

distributed = pytest.importorskip("distributed", reason="needs the cluster extra")
psutil = pytest.importorskip("psutil", reason="comes with the cluster extra")

# Dask serves HTTP even without a dashboard, and on every interface unless it is told not to.
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
NOISE = np.random.default_rng(0).random(1 << 15, "f4")


def eventually(find):
    deadline = time.monotonic() + 120
    while not (found := find()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """The scheduler's address, and two workers, each in a current folder of its own."""
    folder, processes = tmp_path_factory.mktemp("cluster"), []
    environment = os.environ | {"DASK_TEMPORARY_DIRECTORY": str(folder)}
    environment |= {"AWS_EC2_METADATA_DISABLED": "true", "AWS_DEFAULT_REGION": "us-east-1"}

    def start(name, *arguments):
        (folder / name).mkdir()
        command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK]
        with open(folder / f"{name}.log", "wb") as log:
            options = {"cwd": folder / name, "env": environment, "stdout": log, "stderr": log}
            processes.append(psutil.Popen(command, **options))

    def address():
        with suppress(OSError, ValueError):
            return json.loads((folder / "scheduler.json").read_text())["address"]

    try:
        start(
            "scheduler", "scheduler", "--port", "0", "--scheduler-file", folder / "scheduler.json"
        )
        for name in ("a", "b"):
            start(name, "worker", eventually(address), "--nthreads", "1", "--no-nanny")
        with distributed.Client(address(), set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        sockets = [each for process in processes for each in process.net_connections()]
        assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}
        yield address(), processes[1:]
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
            process.wait()


def make_runs(folder, count):
    folder.mkdir()
    for number in range(count):
        (folder / f"{number}.bpk").write_bytes(bpk({"w": NOISE + number}))
    (folder / "config.json").write_text("{}")


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_worker_that_cannot_see_the_files_says_so_at_once(cluster, tmp_path):
    address, (seeing, _) = cluster
    make_runs(Path(seeing.cwd(), "runs"), 1)
    # The one path leads each process into its own current folder.
    arguments = ["/proc/self/cwd/runs", "--out-dir", tmp_path, "--to", "mpk", "--cluster", address]
    result = run_cli("convert", *arguments, cwd=seeing.cwd())
    assert result.returncode == 1 and result.stderr.count("cannot see /proc/self/cwd/runs") == 1
    assert "tcp://127.0.0.1:" in result.stderr and not list(tmp_path.glob("*.mpk"))


def test_a_bad_file_fails_alone(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_runs(tmp_path / "runs", 2)
    os.truncate("runs/0.bpk", 1000)
    reports = burnstore.convert_many("runs", "out", to="mpk", cluster=cluster[0])
    assert [(each.source.replace(os.sep, "/"), each.status) for each in reports] == [
        ("runs/0.bpk", "failed"),
        ("runs/1.bpk", "converted"),
        ("runs/config.json", "ignored"),
    ]


def test_with_urls_the_workers_need_no_shared_folder(cluster, s3):
    bucket, client = s3.new_bucket(), s3.client
    client.pipe({f"{bucket}/runs/{n}.bpk": bpk({"w": NOISE + n}) for n in range(4)})
    options = {"to": "safetensors", "cluster": cluster[0], "storage_options": s3.options}
    for expected in ("converted", "done"):
        reports = burnstore.convert_many(f"{bucket}/runs", f"{bucket}/out", **options)
        assert [each.error or each.status for each in reports] == [expected] * 4
    for number in range(4):
        assert client.cat(f"{bucket}/out/{number}.safetensors").endswith((NOISE + number).tobytes())


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGSTOP")
def test_a_worker_killed_midway_costs_no_file(cluster, tmp_path):
    """Last of those that use the cluster, which it leaves a worker short."""
    address, (victim, _) = cluster
    make_runs(tmp_path / "runs", 6)
    for file in (tmp_path / "runs").glob("*.bpk"):  # a small file would be read at once and closed
        file.write_bytes(file.read_bytes() + bytes(4 << 20))
    arguments = ["convert", "runs", "--out-dir", "out", "--to", "json.gz", "--gzip-level", "9"]
    command = [sys.executable, "-m", "burnstore", *arguments, "--cluster", address, "--verify"]

    def caught_in_a_file():
        victim.send_signal(signal.SIGSTOP)
        if any(file.path.endswith(".bpk") for file in victim.open_files()):
            return True
        victim.send_signal(signal.SIGCONT)
        assert batch.poll() is None

    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as batch:
        try:
            eventually(caught_in_a_file)
        finally:
            victim.kill()
        summary, _ = batch.communicate()
    assert batch.returncode == 0 and "failed" not in summary
    for number in range(6):
        found = burnstore.load(tmp_path / "out" / f"{number}.json.gz")["w"]
        assert found.tobytes() == (NOISE + number).tobytes()
    assert run_cli(*arguments, cwd=tmp_path).stdout == "6 already done, 1 passed over\n"


def test_without_dask_the_message_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(burnstore.BurnstoreError, match=r"pip install 'burnstore\[cluster\]'"):
        burnstore.convert_many([], tmp_path, to="bpk", cluster="tcp://127.0.0.1:8786")


def test_a_cluster_that_adapts_from_no_workers_starts_one(tmp_path):
    make_runs(tmp_path / "runs", 2)
    loopback = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=0, processes=False, **loopback) as cluster:
        cluster.adapt(minimum=0, maximum=1, interval="100ms")
        options = {"to": "mpk", "cluster": cluster.scheduler_address}
        reports = burnstore.convert_many(tmp_path / "runs", tmp_path / "out", **options)
    assert [each.status for each in reports] == ["converted", "converted", "ignored"]
