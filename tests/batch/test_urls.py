"""Batches from and to an S3 server on the loopback address."""

import json
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import numpy as np
import pytest
from batch.folders import JOURNAL, command, listed, make, reports, statuses, weights
from servers import KEY, SECRET
from support import bpk, bpk_header

import burnstore
from burnstore.batch.journal import Journal, JournalEntry
from burnstore.locations import locate
from burnstore.locations.uploads import Upload

RUN = {"a/m.mpk": weights(1), "a/config.json": b"{}", "b/m 2.mpk": weights(2)}


@pytest.fixture
def bucket(s3):
    url = s3.new_bucket()
    s3.client.pipe({f"{url}/runs/{name}": data for name, data in RUN.items()})
    return url


def held(s3, folder):
    paths = s3.client.find(folder)
    return {path.split("/", 2)[2]: s3.client.cat(path) for path in paths}


def test_a_tree_is_mirrored_in_a_bucket_and_resumes_there(s3, bucket):
    arguments = f"{bucket}/runs/", f"{bucket}/out"
    options = {"copy_others": True, "verify": True, "storage_options": s3.options}
    first = reports(*arguments, report=f"{bucket}/report.jsonl", **options)
    assert [each.status for each in first] == ["copied", "converted", "converted"]
    (journal, text), *outputs = sorted(held(s3, f"{bucket}/out").items())
    assert journal.startswith(f"{JOURNAL}.d/") and len(text.splitlines()) == 4
    assert [name for name, _ in outputs] == ["a/config.json", "a/m.bpk", "b/m 2.bpk"]
    assert outputs[2][1].endswith(np.full(4, 2, "f4").tobytes())
    report = s3.client.cat(f"{bucket}/report.jsonl")
    assert len(report.splitlines()) == 3
    assert not any(secret.encode() in text + report for secret in (KEY, SECRET))

    s3.client.pipe(f"{bucket}/runs/a/m.mpk", weights(3))
    s3.client.pipe(f"{bucket}/out/a/config.json", b"[]")
    expected = {"config.json": "failed", "m.mpk": "converted", "m 2.mpk": "done"}
    assert statuses(*arguments, **options) == expected


def test_globs_and_folders_between_a_bucket_and_a_disk(s3, bucket, runs):
    for expected in ("converted", "done"):
        assert set(statuses(f"{bucket}/**/m*.mpk").values()) == {expected}
        assert set(statuses("out", f"{bucket}/back", to="json").values()) == {expected}
    assert listed("out") == ["runs/a/m.bpk", "runs/b/m 2.bpk"]
    assert command(f"verify {bucket}/back {bucket}/runs/*/m.mpk").stdout.endswith("3 ok\n")
    s3.client.pipe(f"{bucket}/back/model.bin", b"")
    assert command(f"verify {bucket}/back").exit_code == 1
    assert set(statuses([f"{bucket}/gone", f"{bucket}/*.bpk"]).values()) == {"failed"}


@pytest.mark.parametrize("has_arrived", [False, True])
def test_a_kill_around_an_upload_converts_in_place_once(s3, bucket, monkeypatch, has_arrived):
    def die(upload, commit=Upload.commit):
        is_output = upload._name.endswith(".bpk")
        notices = commit(upload) if has_arrived or not is_output else []
        if is_output:
            raise KeyboardInterrupt
        return notices

    folder, options = f"{bucket}/own", {"rename": ("^", "net."), "overwrite": True}
    s3.client.pipe(f"{folder}/m.bpk", bpk({"w": np.ones(2, "f4")}))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Upload, "commit", die)
        statuses(folder, folder, **options)
    assert statuses(folder, folder, **options) == {"m.bpk": "done" if has_arrived else "converted"}
    assert list(bpk_header(s3.client.cat(f"{folder}/m.bpk"))["tensors"]) == ["net.w"]


def test_folding_the_journal_loses_no_entry_of_another_writer(bucket):
    def journal():
        return Journal(locate(f"{bucket}/out"))

    def entry(name):
        return JournalEntry(name, 1, 2, "source", {"job": "a"}, False)

    def tidy_while_others_work(pieces):
        journal().append(entry("b"))
        journal().finish()
        journal().append(entry("c"))
        return tidy(pieces)

    (first := journal()).append(entry("a"))
    tidy, first._tidy = first._tidy, tidy_while_others_work
    first.finish()
    assert sorted(journal().read()) == ["a", "b", "c"]


def test_no_secret_reaches_a_message_a_report_or_a_journal(s3, bucket):
    wrong = s3.options | {"secret": "wrong-secret"}
    with pytest.raises(burnstore.BurnstoreError) as refusal:
        statuses(f"{bucket}/runs", f"{bucket}/out", storage_options=wrong)
    statuses(f"{bucket}/runs", storage_options=wrong, report="refused.jsonl")
    s3.client.pipe(f"{bucket}/open.mpk", weights())
    signed = s3.client.url(f"{bucket}/open.mpk")
    assert signed.startswith(s3.endpoint) and KEY in signed
    statuses([signed, signed.replace("open", "gone")], report="signed.jsonl")
    assert json.loads(Path("refused.jsonl").read_text())["status"] == "failed"
    texts = [str(refusal.value), *(path.read_text() for path in Path().rglob("*.jsonl"))]
    assert not any(word in text for word in ("wrong-secret", "Signature=", KEY) for text in texts)


def test_a_web_servers_folder_is_walked(runs):
    pytest.importorskip("aiohttp")
    handler = partial(SimpleHTTPRequestHandler, directory=make(runs, RUN))
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            found = [statuses(f"http://127.0.0.1:{server.server_port}/") for _ in range(2)]
        finally:
            server.shutdown()
    assert [each["m.mpk"] for each in found] == ["converted", "done"]
    assert listed("out") == ["a/m.bpk", "b/m 2.bpk"]


def test_a_file_system_in_memory_is_not_left_to_other_processes(runs):
    memory = pytest.importorskip("fsspec").filesystem("memory")
    make(runs, RUN)
    try:
        for expected in ("converted", "done"):
            found = burnstore.convert_many("runs", "memory://batch-test", to="bpk", skip="*.json")
            assert [each.status for each in found] == ["ignored", expected, expected]
        assert memory.cat("batch-test/a/m.bpk").startswith(b"NRUB")
    finally:
        memory.rm("batch-test", recursive=True)
