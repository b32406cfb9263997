"""An upload appears whole or not at all."""

import tracemalloc

import numpy as np
import pytest
import safetensors.numpy
from click.testing import CliRunner
from support import assert_same, bpk

import burnstore
from burnstore import nn
from burnstore.cli import main
from burnstore.core.errors import ConversionError, OptionError
from burnstore.locations import uploads

SMALL = {"w": np.arange(6, dtype="f4")}


@pytest.fixture(params=["s3", "memory"])
def store(request, tmp_path, monkeypatch):
    """A folder's URL, with fsspec's own client. Parts are small, which rclone allows."""
    monkeypatch.setattr(uploads, "_PART", 1 << 20)
    if request.param == "s3":
        return request.getfixturevalue("bucket"), request.getfixturevalue("s3").client
    return f"memory://{tmp_path.name}", pytest.importorskip("fsspec").filesystem("memory")


def traces(folder, client):
    """The objects in a folder, and the uploads to it that were begun and not ended."""
    if not folder.startswith("s3://"):
        return client.find(folder)
    begun = client.call_s3("list_multipart_uploads", Bucket=folder.removeprefix("s3://"))
    return client.find(folder) + [each["Key"] for each in begun.get("Uploads", [])]


@pytest.mark.parametrize("verify", [False, True])
def test_an_upload_in_parts(store, arrays, verify):
    folder, client = store
    url, seen = f"{folder}/deep/m.safetensors", []

    def look(stage, done, total):
        seen.append(client.exists(url))

    report = burnstore.convert(bpk(arrays), url, verify=verify, progress=look)
    assert_same(safetensors.numpy.load(client.cat_file(url)), arrays)
    assert seen and not any(seen) and len(traces(folder, client)) == 1
    assert (report.destination, report.bytes_written) == (url, client.size(url))


def test_an_upload_holds_only_a_few_parts(bucket, s3, monkeypatch):
    monkeypatch.setattr(uploads, "_PART", 1 << 20)
    large = {"w": np.ones(6 << 20, "f4")}
    burnstore.save(SMALL, f"{bucket}/warm.bpk")
    tracemalloc.start()
    try:
        burnstore.save(large, f"{bucket}/m.bpk")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < s3.client.size(f"{bucket}/m.bpk") / 2


def test_an_object_is_replaced_only_if_asked(store):
    folder, client = store
    url = f"{folder}/m.safetensors"
    client.pipe_file(url, b"old")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        burnstore.save(SMALL, url)
    assert client.cat_file(url) == b"old"
    burnstore.save(SMALL, url, overwrite=True)
    burnstore.convert(url, url, dtype="f64", overwrite=True)
    assert_same(safetensors.numpy.load(client.cat_file(url)), {"w": SMALL["w"].astype("f8")})


def test_an_object_that_appears_meanwhile_is_kept(store, arrays):
    folder, client = store
    url = f"{folder}/m.bpk"
    with pytest.raises(FileExistsError):
        burnstore.save(arrays, url, progress=lambda *_: client.pipe_file(url, b"theirs"))
    assert client.cat_file(url) == b"theirs" and len(traces(folder, client)) == 1


@pytest.mark.parametrize("error", [KeyboardInterrupt, OSError])
def test_a_failed_upload_leaves_the_old_object_and_no_parts(store, arrays, error):
    folder, client = store
    client.pipe_file(url := f"{folder}/m.bpk", b"old")

    def fail_late(stage, done, total):
        if done > total / 2:
            assert len(traces(folder, client)) == 2
            raise error

    with pytest.raises(error):
        burnstore.save(arrays, url, overwrite=True, progress=fail_late)
    assert client.cat_file(url) == b"old" and len(traces(folder, client)) == 1


def test_a_part_that_is_refused_ends_the_upload(s3, bucket, arrays, monkeypatch):
    monkeypatch.setattr(uploads, "_PART", 1 << 20)
    system = type(s3.client)
    call = system._call_s3

    async def refuse_third(self, method, *arguments, **keywords):
        if keywords.get("PartNumber") == 3:
            raise ConnectionResetError("reset by peer")
        return await call(self, method, *arguments, **keywords)

    monkeypatch.setattr(system, "_call_s3", refuse_third)
    options = s3.options | {"skip_instance_cache": True}
    monkeypatch.setattr(
        system, "call_s3", pytest.importorskip("fsspec.asyn").sync_wrapper(refuse_third)
    )
    with pytest.raises(burnstore.BurnstoreError, match="cannot write: the connection failed"):
        burnstore.save(arrays, f"{bucket}/m.bpk", storage_options=options)
    assert traces(bucket, s3.client) == []


def test_an_output_that_reads_back_wrong_never_appears(store, arrays, monkeypatch):
    folder, client = store
    monkeypatch.setattr("burnstore.core.payloads.Comparer.same_bytes", lambda *_: False)
    with pytest.raises(ConversionError, match="does not read back"):
        burnstore.save(arrays, f"{folder}/m.bpk", verify=True)
    assert traces(folder, client) == []


def test_places_that_take_no_file(s3, bucket, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    s3.client.pipe_file(f"{bucket}/folder/x", b"x")
    for place, words in {
        "new/": "names a folder",
        "new/.": "names a folder",
        f"{bucket}/new/": "names a folder",
        f"{bucket}/folder": "is a directory",
        f"{bucket}-not/m": "the bucket exists",
        f"{s3.endpoint}/m": "can only be read",
        "hf://owner/name/m": "cannot write to",
        "nonsense://a/m": "not known",
    }.items():
        with pytest.raises(burnstore.BurnstoreError, match=words):
            burnstore.save(SMALL, place, to="bpk")
    with pytest.raises(OSError, match="cannot write: the server refused"):
        burnstore.save(SMALL, f"{bucket}/m.bpk", storage_options=s3.options | {"secret": "wrong"})
    assert not list(tmp_path.iterdir())


def test_the_command_line_goes_by_the_environment(s3, bucket):
    s3.client.pipe_file(f"{bucket}/m.bpk", bpk(SMALL))
    result = CliRunner().invoke(main, ["convert", f"{bucket}/m.bpk", f"{bucket}/m.safetensors"])
    assert result.stdout.startswith(f"{bucket}/m.safetensors: 1 tensor")
    assert_same(safetensors.numpy.load(s3.client.cat_file(f"{bucket}/m.safetensors")), SMALL)


def test_a_file_url_is_a_path(tmp_path):
    burnstore.save(SMALL, (path := tmp_path / "a b.safetensors").as_uri())
    assert_same(safetensors.numpy.load_file(path), SMALL)


def test_stores_and_recorders_add_their_extensions(store):
    folder, client = store
    saved, recorder = nn.Linear(2, 3), burnstore.DefaultRecorder()
    burnstore.BurnpackStore.from_file(f"{folder}/a").collect_from(saved)
    recorder.record(saved, f"{folder}/b")
    assert [name.rpartition("/")[2] for name in client.find(folder)] == ["a.bpk", "b.mpk"]
    burnstore.BurnpackStore.from_file(f"{folder}/a").apply_to(loaded := nn.Linear(2, 3))
    for each in (loaded, nn.Linear(2, 3).load_file(f"{folder}/b", recorder)):
        np.testing.assert_array_equal(each.weight, saved.weight)


def test_an_onnx_output_is_pointed_to_pytorch():
    with pytest.raises(OptionError, match=r"graph.*to_pytorch=True.*torch\.onnx\.export"):
        burnstore.save(SMALL, "model.onnx")
