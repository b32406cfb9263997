"""Whichever request goes wrong, the result is right or one clear error."""

import gc
import multiprocessing
import random
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

import numpy as np
import pytest
import safetensors.numpy
from servers import Relay
from support import assert_same, bpk

import burnstore
from burnstore.locations import locate, uploads

SMALL = {"w": np.arange(6, dtype="f4")}
PASSING = ["hang up", "lose", "drop", "whole", "no total", 429, 500, 503]
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and SIGINT")


@pytest.fixture
def medium():
    dice = np.random.default_rng(0)
    return {f"t{number}": dice.random(12_000, np.float32) for number in range(3)}


@pytest.fixture
def relay(s3, web, monkeypatch):
    """Stands before S3, and has the `options` that lead there with no retries of botocore's."""
    monkeypatch.setattr(uploads, "_PART", 100_000)
    with Relay(s3.endpoint) as relay:
        once = {"config_kwargs": {"retries": {"total_max_attempts": 1}}}
        relay.options = s3.options | once | {"endpoint_url": relay.url}
        yield relay


def spoil_each_request(relay, run, choose):
    """Runs once undisturbed, then again for each request and each fault that `choose` gives."""
    run(None)
    for number in range(1, len(relay.requests) + 1):
        for fault in choose():
            relay.requests.clear()
            relay.fault = {number: fault}.get
            run(fault)


def assert_clear(error, name):
    assert str(error).startswith(name) and error.hint and "\n" not in error.cause


def parts_left(s3, bucket):
    name = bucket.removeprefix("s3://")
    try:
        begun = s3.client.call_s3("list_multipart_uploads", Bucket=name).get("Uploads", [])
    except FileNotFoundError:  # rclone's answer for a bucket that never had one
        return []
    places = ({"Bucket": name, "Key": each["Key"], "UploadId": each["UploadId"]} for each in begun)
    return [
        part for at in places for part in s3.client.call_s3("list_parts", **at).get("Parts", [])
    ]


def test_a_batch_from_a_web_server(web, medium, tmp_path_factory):
    web.files |= {"runs/a/m.bpk": bpk(medium), "runs/vocab.txt": (words := b"word\n" * 20_000)}

    def run(fault):
        out = tmp_path_factory.mktemp("out")
        options = {"to": "safetensors", "copy_others": True, "executor": ThreadPoolExecutor(1)}
        reports = burnstore.convert_many(f"{relay.url}/runs/", out, **options)
        if failures := [each for each in reports if each.error]:
            assert fault == 403 and all("HTTP 403" in each.error for each in failures)
            return
        assert_same(safetensors.numpy.load_file(out / "a/m.safetensors"), medium)
        assert (out / "vocab.txt").read_bytes() == words

    with Relay(web.url) as relay:
        dice = random.Random(0)
        spoil_each_request(relay, run, lambda: [403, *dice.sample(PASSING, 3)])


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("in_parts", [False, True])
def test_a_verified_conversion_within_s3(s3, bucket, relay, medium, in_parts, overwrite):
    arrays, client, dice = medium if in_parts else SMALL, s3.client, random.Random(overwrite)
    source, output = f"{bucket}/m.bpk", f"{bucket}/m.safetensors"
    client.pipe_file(source, bpk(arrays))

    def run(fault):
        if overwrite:
            client.pipe_file(output, b"old")
        try:
            options = {"overwrite": overwrite, "storage_options": relay.options}
            burnstore.convert(source, output, verify=True, **options)
        except burnstore.BurnstoreError as error:
            assert fault and not isinstance(error, FileExistsError)
            assert_clear(error, bucket)
            if "cannot be verified" not in error.cause:
                assert client.cat_file(output) == b"old" if overwrite else not client.exists(output)
        else:
            assert_same(safetensors.numpy.load(client.cat_file(output)), arrays)
        assert not parts_left(s3, bucket)
        client.rm_file(output)

    spoil_each_request(relay, run, lambda: ["lose", "damage", dice.choice([403, *PASSING])])


@pytest.mark.parametrize("in_parts", [False, True])
def test_an_upload_whose_answer_is_lost_has_succeeded(s3, bucket, relay, medium, in_parts):
    def lose_first_naming(number):
        namings = [each for each in relay.requests if each.startswith(naming)]
        return "lose" if namings == relay.requests[-1:] else None

    url, arrays = f"{bucket}/m.safetensors", medium if in_parts else SMALL
    naming = f"POST /{url[5:]}?uploadId" if in_parts else "PUT"
    relay.fault = lose_first_naming
    burnstore.save(arrays, url, storage_options=s3.options | {"endpoint_url": relay.url})
    assert sum(each.startswith(naming) for each in relay.requests) > 1
    assert_same(safetensors.numpy.load(s3.client.cat_file(url)), arrays)


def test_an_object_that_s3_damages_after_its_checksum_is_deleted(s3, bucket, relay):
    def damage_before_it_is_read(number):
        if relay.requests[-1].startswith("GET") and relay.requests[-2].startswith("PUT"):
            s3.client.pipe_file(url, s3.client.cat_file(url)[:-1] + b"!")

    url, relay.fault = f"{bucket}/m.bpk", damage_before_it_is_read
    with pytest.raises(burnstore.BurnstoreError, match="differs from what was uploaded"):
        burnstore.save(SMALL, url, verify=True, storage_options=relay.options)
    assert not s3.client.exists(url)


def test_another_store_that_damages_an_upload_keeps_the_old_object(tmp_path, monkeypatch):
    memory = pytest.importorskip("fsspec.implementations.memory")
    (place := locate(f"memory://{tmp_path.name}/m.bpk")).write_bytes(b"old")
    write = memory.MemoryFile.write
    monkeypatch.setattr(
        memory.MemoryFile, "write", lambda file, data: write(file, data[:-1] + b"!")
    )
    with pytest.raises(burnstore.BurnstoreError, match="differs from what was uploaded"):
        burnstore.save(SMALL, place.name, verify=True, overwrite=True)
    assert place.read_bytes() == b"old" and place.parent().names() == ["m.bpk"]


@posix_only
def test_ctrl_c_ends_a_stalled_upload_and_leaves_no_parts(s3, bucket, relay, tmp_path, monkeypatch):
    def stall_second_part(number):
        if "partNumber=2" in relay.requests[number - 1]:
            stalled.set()
            return "stall"

    stalled, relay.fault = threading.Event(), stall_second_part
    (tmp_path / "m.bpk").write_bytes(bpk({"w": np.ones(3 << 20, "f4")}))
    monkeypatch.setenv("AWS_ENDPOINT_URL", relay.url)
    line = [sys.executable, "-m", "burnstore", "convert", tmp_path / "m.bpk", f"{bucket}/m.bpk"]
    with subprocess.Popen(line, preexec_fn=lambda: signal.signal(2, signal.SIG_DFL)) as process:
        try:
            assert stalled.wait(60)
            process.send_signal(signal.SIGINT)
            assert process.wait(12) == 130
        finally:
            process.kill()
    assert not parts_left(s3, bucket) and not s3.client.find(bucket)


@pytest.mark.parametrize(
    "spell", [str, lambda seconds: formatdate(time.time() + seconds, usegmt=True)]
)
def test_a_busy_server_is_given_the_time_that_it_asks_for(web, site, monkeypatch, spell):
    web.files["bucket/model"], (url, options), slept = bpk(SMALL), site, []
    monkeypatch.setattr("burnstore.locations.urls.time", type("Clock", (), {"sleep": slept.append}))
    web.fault = lambda number: (429, {"Retry-After": spell(90)}) if number < 3 else None
    assert_same(burnstore.load(url, **options), SMALL)
    assert slept == pytest.approx([90, 90], abs=10)
    web.fault = lambda number: (503, {"Retry-After": spell(4000)})
    with pytest.raises(OSError, match=r"try again in \d{4} s"):
        burnstore.load(url, **options)


def test_a_dead_link_on_a_folders_page_fails_alone(web, tmp_path):
    web.files |= {"runs/a.bpk": bpk(SMALL), "runs/b.bpk": None}
    reports = burnstore.convert_many(
        f"{web.url}/runs/", tmp_path, to="mpk", executor=ThreadPoolExecutor(1)
    )
    assert [each.status for each in reports] == ["converted", "failed"]


@posix_only
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_during_a_request_reads_on(web, site, arrays):
    def hold_next_request(number):
        if not asked.is_set():
            asked.set()
            forked.wait(60)

    def read():
        assert_same({name: each.numpy() for name, each in checkpoint.items()}, arrays)

    web.files["bucket/model"], (url, options) = bpk(arrays), site
    asked, forked = threading.Event(), threading.Event()
    with burnstore.open(url, **options) as checkpoint:
        web.fault = hold_next_request
        (reader := threading.Thread(target=read)).start()
        assert asked.wait(60)
        (child := multiprocessing.get_context("fork").Process(target=read, daemon=True)).start()
        child.join(60)
        forked.set()
        reader.join()
        assert child.exitcode == 0
        read()


@posix_only
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_leaves_its_parents_connections_open(s3, bucket, arrays):
    def read(name):
        assert_same({name: checkpoint[name].numpy()}, {name: arrays[name]})
        gc.collect()

    s3.client.pipe_file(url := f"{bucket}/m.bpk", bpk(arrays))
    with burnstore.open(url, storage_options={"skip_instance_cache": True}) as checkpoint:
        (child := multiprocessing.get_context("fork").Process(target=read, args=["t2"])).start()
        child.join(60)
        assert child.exitcode == 0
        read("t5")
