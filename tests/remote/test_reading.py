"""Reading from a server: how much is fetched, and what becomes of each fault."""

import io
import json
import random
import sys
import traceback
import zipfile

import numpy as np
import pytest
import safetensors.numpy
from click.testing import CliRunner
from servers import SECRET
from support import assert_same, bpk, ignoring_notices, mpk, param, tensor

import burnstore
from burnstore.cli import main
from burnstore.core.errors import OptionError
from burnstore.locations import locate
from burnstore.streams import ranges

KEY = "bucket/model"


def test_listing_and_one_tensor_fetch_little_more(web, site, arrays):
    web.files[KEY], (url, options) = bpk(arrays), site
    with burnstore.open(url, **options) as checkpoint:
        assert list(checkpoint) == list(arrays) and web.sent <= 64 << 10
        np.testing.assert_array_equal(checkpoint["t5"].numpy(), arrays["t5"])
    assert web.sent < (1 << 20) + (128 << 10) and len(web.requests) <= 3
    with pytest.raises(burnstore.BurnstoreError, match="closed"):
        checkpoint["t5"].numpy()


@pytest.mark.parametrize("count, size", [(3000, 100), (200, 10_000)])
def test_many_small_tensors_share_requests(web, count, size):
    small = {f"p{number}": np.full(size, number, "f4") for number in range(count)}
    web.files[KEY] = mpk({name: param(tensor(array)) for name, array in small.items()})
    assert_same(burnstore.load(f"{web.url}/{KEY}"), small)
    assert len(web.requests) <= 12 and web.sent < 1.1 * len(web.files[KEY])


@pytest.fixture
def tiny_ranges(monkeypatch):
    """The largest range is of 256 bytes, and five of those are kept."""
    for name in ("SMALLEST", "_SHORT", "_LARGEST", "_LEAD", "_KEPT"):
        monkeypatch.setattr(ranges, name, getattr(ranges, name) >> 15)


@pytest.mark.parametrize("step", [32, 250, 5000])
def test_reading_straight_through_fetches_each_byte_once(tiny_ranges, step):
    fetched = []

    def fetch(start, end):
        fetched.append(end - start)
        return bytes(end - start)

    list(ranges.RangedSource("x", 10_000, fetch, in_parallel=True).chunks(step))
    assert sum(fetched) == 10_000 and len(fetched) < 60


@pytest.mark.parametrize("in_parallel", [False, True])
def test_any_order_of_reads_gives_the_right_bytes_in_bounded_memory(tiny_ranges, in_parallel):
    dice = random.Random(0)
    data, offset = dice.randbytes(20_000), 0
    sources = [
        ranges.RangedSource("x", len(data), lambda a, b: data[a:b], in_parallel) for _ in range(5)
    ]
    for source in (each for each in sources for _ in range(100)):
        offset = dice.randrange(len(data)) if dice.random() < 0.2 else offset % len(data)
        count = dice.choice([0, 1, 20, 100, 1000])
        assert source.read(offset, count) == data[offset : offset + count]
        offset += count
        assert (
            sum(len(one.data or b"") for each in sources for one in each._by_start) <= 3 * 5 * 256
        )


def test_a_missing_object(bucket, web):
    for url in (f"{bucket}/no.bpk", f"{bucket}-not/no.bpk", f"{web.url}/no.bpk", "memory://no.bpk"):
        with pytest.raises(FileNotFoundError, match=f"^{url}: cannot read: no such file"):
            burnstore.load(url)


def test_an_empty_object(web, site):
    web.files[KEY], (url, options) = b"", site
    with pytest.raises(burnstore.FormatError, match="the file is empty"):
        burnstore.load(url, **options)


@pytest.mark.parametrize("status, words", [(403, "refused with HTTP 403"), (500, "HTTP 500")])
def test_a_refusal(web, site, status, words):
    web.fault, (url, options) = lambda number: status, site
    with pytest.raises(burnstore.BurnstoreError, match=f"^{url}: cannot read: .*{words}"):
        burnstore.load(url, **options)


@pytest.mark.parametrize("fault", ["drop", 503])
def test_a_passing_fault_does_no_harm(web, site, arrays, fault):
    web.files[KEY], (url, options) = bpk(arrays), site
    web.fault = lambda number: fault if number % 3 == 1 else None
    assert_same(burnstore.load(url, **options), arrays)


def test_a_connection_that_keeps_dropping(web, site, arrays, tmp_path):
    web.files[KEY], (url, options) = bpk(arrays), site
    web.fault = lambda number: "drop" if number > 3 else None
    with pytest.raises(OSError, match=f"^{url}: cannot read: the connection failed"):
        burnstore.convert(url, tmp_path / "out.safetensors", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("honoured", [0, 2])
def test_a_server_that_ignores_ranges_is_downloaded_from_once(web, site, arrays, honoured):
    web.files[KEY], (url, options) = bpk(arrays), site
    web.fault = lambda number: "whole" if number > honoured else None
    with burnstore.open(url, **options) as checkpoint:
        assert_same({name: each.numpy() for name, each in checkpoint.items()}, arrays)
    assert len(web.requests) <= honoured + 3


@pytest.mark.parametrize("protocol", ["s3", "memory", "http"])
@pytest.mark.parametrize("change", ["values", "size", "deleted"])
def test_an_object_that_changes_is_refused(request, arrays, protocol, change):
    if protocol == "http":
        web = request.getfixturevalue("web")
        url, put, delete = f"{web.url}/m", web.files.__setitem__, web.files.pop
        name = "m"
    else:
        folder = request.getfixturevalue("bucket") if protocol == "s3" else "memory://changing"
        url = name = f"{folder}/m"
        system = pytest.importorskip("fsspec").filesystem(protocol)
        put, delete = system.pipe_file, system.rm_file
    few = {name: arrays[name][:64] for name in ("t0", "t1")}
    put(name, bpk(few))
    with burnstore.open(url) as checkpoint:
        if change == "deleted":
            delete(name)
        else:
            put(name, bpk({key: -each for key, each in few.items()} if change == "values" else {}))
        with pytest.raises(burnstore.FormatError, match="while it was being read"):
            checkpoint["t1"].numpy()


@pytest.mark.parametrize(
    "url, shown",
    [
        ("https://me:hush@host/a.bpk?sig=hush#hush", "https://host/a.bpk"),
        ("HTTPS://hush@host:8/a@b/c.bpk?hush", "https://host:8/a@b/c.bpk"),
        ("ftp://me:hu/s@h@host/a.bpk", "ftp://host/a.bpk"),
        ("sftp://me:hu?sh#@host/a.bpk", "sftp://host/a.bpk"),
        ("s3://key:hu/sh@bucket/a.bpk?token=hush", "s3://bucket/a.bpk"),
        ("s3://bucket/model-?.bpk", "s3://bucket/model-?.bpk"),
        ("abfs://box@account.net/a.bpk?sig=hush", "abfs://box@account.net/a.bpk"),
        ("zip://a.bpk::https://me:hush@host/all.zip?hush", "zip://a.bpk::https://host/all.zip"),
        ("hf://me:hush@owner/name@main", "hf://owner/name@main"),
    ],
)
def test_a_name_has_no_secret(url, shown):
    place = locate(url)
    assert place.name == shown and "hush" not in repr(place)


@pytest.mark.parametrize("fault", [None, 403, 404, 500, "drop"])
def test_no_secret_reaches_a_message(web, tmp_path, fault):
    web.files["m.bpk"], web.fault = bpk({"w": np.ones(2, "f4")}), lambda number: fault
    url = f"{web.url.replace('//', '//me:hush-word@')}/m.bpk?signature=hush-sign"
    burnstore.save({"v": np.ones(2, "f4")}, other := tmp_path / "other.bpk")
    for line in (["inspect", url], ["diff", url, other], ["convert", url, tmp_path / "m.mpk"]):
        result = CliRunner().invoke(main, list(map(str, line)))
        assert result.output and "hush" not in result.output
        assert ("error:" in result.output) == bool(fault)
    assert all(path.endswith("?signature=hush-sign") for path in web.requests)
    assert "hush" not in repr(burnstore.BurnpackStore.from_file(url))


@pytest.mark.parametrize(
    "wrong",
    [
        {"secret": "hush-hush"},
        {"key": "hush-hush"},
        {"config_kwargs": {"retries": {"mode": "hush\nhush"}}},
    ],
)
def test_no_storage_option_reaches_a_traceback(s3, bucket, wrong):
    s3.client.pipe_file(f"{bucket}/m.bpk", bpk({}))
    with pytest.raises(burnstore.BurnstoreError) as caught:
        burnstore.load(f"{bucket}/m.bpk", storage_options=s3.options | wrong)
    text = "".join(traceback.format_exception(caught.value))
    assert "hush" not in text and SECRET not in text


def test_options_can_be_split_by_protocol(s3, bucket, web):
    web.files["m"] = bpk(small := {"w": np.ones(2, "f4")})
    options = {"s3": s3.options, "http": {"params": {"sign": "hush"}}}
    report = burnstore.convert(f"{web.url}/m", f"{bucket}/m.safetensors", storage_options=options)
    assert_same(safetensors.numpy.load(s3.client.cat_file(report.destination)), small)
    assert web.requests == ["/m?sign=hush"]


@pytest.mark.parametrize(
    "url, package", [("memory://m.bpk", "fsspec"), ("hf://owner/name", "huggingface_hub")]
)
def test_without_the_extra_the_message_says_what_to_install(monkeypatch, url, package):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(OptionError, match=r"pip install 'burnstore\[remote\]'"):
        burnstore.load(url)


def sharded_gpt2():
    """Its square matrix is told from a Linear's only by config.json."""
    state = {"h.0.attn.c_proj.weight": np.arange(4, dtype="f4").reshape(2, 2)}
    state["h.0.attn.c_proj.bias"] = np.ones(2, "f4")
    places = {name: f"part {number}.safetensors" for number, name in enumerate(state)}
    files = {
        file: safetensors.numpy.save({name: state[name]}, {"format": "pt"})
        for name, file in places.items()
    }
    files["model.safetensors.index.json"] = json.dumps({"weight_map": places}).encode()
    return state, files | {"config.json": b'{"model_type": "gpt2"}'}


def test_a_folder_of_shards_with_its_config(s3, bucket, web):
    state, files = sharded_gpt2()
    for name, data in files.items():
        s3.client.pipe_file(f"{bucket}/gpt/{name}", data)
        web.files[f"gpt/{name}"] = data
    index = "gpt/model.safetensors.index.json"
    urls = [f"{bucket}/gpt", f"{bucket}/gpt/", f"{bucket}/{index}"]
    for url in (*urls, f"{web.url}/gpt/", f"{web.url}/{index}?sign=x"):
        with ignoring_notices():
            assert_same(burnstore.load(url, from_pytorch=True), state)
    assert "/gpt/config.json?sign=x" in web.requests


@pytest.mark.parametrize("shard", ["../other.safetensors", "/x", "x::file:///etc/passwd"])
def test_an_index_cannot_point_elsewhere(web, shard):
    web.files["a/m.index.json"] = json.dumps({"weight_map": {"w": shard}}).encode()
    with pytest.raises(burnstore.FormatError, match="points outside"):
        burnstore.load(f"{web.url}/a/m.index.json")


def test_a_schema_and_a_likeness_at_urls(web):
    weight = np.ones((2, 3), "f4")
    web.files["m.mpk"] = mpk({"fc": {"weight": param(tensor(weight)), "bias": None}})
    url, nameless = f"{web.url}/m.mpk", io.BytesIO()
    with ignoring_notices():
        burnstore.save({"fc.weight": weight}, nameless, like=url, to="bin", accept="plain-fields")
    assert b"3ecd49cdicpea" in nameless.getvalue()
    assert_same(burnstore.load(nameless.getvalue(), schema=url), {"fc.weight": weight})


def test_a_chain_of_urls(web):
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as file:
        file.writestr("in/m.bpk", bpk(small := {"w": np.ones(2, "f4")}))
    web.files["all.zip"] = archive.getvalue()
    assert_same(burnstore.load(f"zip://in/m.bpk::{web.url}/all.zip"), small)
