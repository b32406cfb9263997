"""A URL goes out as it was given, and no key is read as a glob, a query or a chain."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.numpy
from click.testing import CliRunner
from servers import S3Server
from support import assert_same, bpk

import burnstore
from burnstore.cli import main

PIECES = [
    *("a", "b c", "é", "+", "%", "%2F", "%20", "&", "=", "@", ":", "::", "::zip", "#", ";", "'"),
    *("?", "?x=1", "*", "[1]", "{a,b}", "~", "<", "$"),
]
SPELLINGS = ["%2F", "%2f", "%27", "'", "%40", "@", "%7E", "~", "+", "%20", "%3A", ":", "%41", ","]
SEEDS = range(4)


def model(number):
    return {"w": np.full(2, number, "f4")}


def batch(source, out, **options):
    with ThreadPoolExecutor(1) as executor:
        return burnstore.convert_many(source, out, to="safetensors", executor=executor, **options)


def awkward_keys(seed, odd_steps=()):
    """Twelve keys. The number in each last step keeps their outputs apart."""
    dice = random.Random(seed)

    def name():
        return "".join(dice.choices(PIECES, k=dice.randint(1, 3)))

    folders = [name(), name(), name(), *odd_steps]
    return [
        "/".join([*dice.choices(folders, k=dice.randrange(3)), f"{name()}{number}.bpk"])
        for number in range(12)
    ]


def assert_each_is_converted(reports, keys, **options):
    assert [each.error or each.status for each in reports] == ["converted"] * len(keys)
    for number, key in enumerate(keys):
        (report,) = (each for each in reports if each.source.endswith(f"runs/{key}"))
        assert_same(burnstore.load(report.destination, **options), model(number))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("store", ["s3", "memory"])
def test_any_key_is_written_listed_and_read(request, tmp_path, store, seed):
    top = request.getfixturevalue("bucket") if store == "s3" else f"memory://{tmp_path.name}"
    client = pytest.importorskip("fsspec").filesystem(store, use_listings_cache=False)
    keys = awkward_keys(seed)
    for number, key in enumerate(keys):
        burnstore.save(model(number), f"{top}/runs/{key}", verify=True)
    assert sorted(each.partition("/runs/")[2] for each in client.find(top)) == sorted(keys)
    assert_each_is_converted(batch(f"{top}/runs", f"{top}/out[1]?x=*"), keys)
    assert {each.status for each in batch(f"{top}/runs/", f"{top}/out[1]?x=*")} == {"done"}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("store", ["s3", "memory"])
def test_keys_that_no_disk_could_hold_get_their_reports(web, tmp_path, monkeypatch, store, seed):
    """rclone keeps objects on a disk, so the web server poses as S3 here."""
    keys = awkward_keys(seed, ["", "", ".", ".."])
    keys.append(f"{keys[0]}/below an object.bpk")
    files = {f"bucket/runs/{key}": bpk(model(number)) for number, key in enumerate(keys)}
    out = f"memory://{tmp_path.name}"
    if store == "s3":
        pytest.importorskip("s3fs")
        (posing := S3Server(web.url, None)).confine(monkeypatch)
        web.files |= files | {"bucket/runs/": b""}
        reports = batch("s3://bucket/runs", out, storage_options={"s3": posing.options})
    else:
        memory = pytest.importorskip("fsspec").filesystem("memory")
        del files[f"bucket/runs/{keys.pop()}"]
        for name, data in files.items():
            memory.pipe_file(f"/{tmp_path.name}-{name}", data)
        reports = batch(f"{out}-bucket/runs", out)
    assert_each_is_converted(reports, keys)
    assert not any("/../" in each.destination for each in reports)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_web_address_goes_out_as_given_also_after_a_redirect(web, seed):
    dice = random.Random(seed)
    for _ in range(10):
        path, query = ("".join(dice.choices(SPELLINGS, k=4)) for _ in range(2))
        target = f"/a::b//{path}.bpk?name={query}&Signature=a/b?c"
        web.requests.clear()
        web.fault = lambda number, target=target: (
            (302, {"Location": target}) if number == 1 else 403
        )
        with pytest.raises(OSError, match="HTTP 403"):
            burnstore.load(f"{web.url}/old{target}#fragment")
        assert web.requests == [f"/old{target}", target]


def test_only_what_no_request_can_hold_is_escaped(web):
    web.files["c d.bpk"] = bpk(model(1))
    web.fault = {1: (302, {"Location": "c d.bpk"})}.get
    assert_same(burnstore.load(f"{web.url}/a é.bpk"), model(1))
    assert web.requests == ["/a%20%C3%A9.bpk", "/c%20d.bpk"]


def test_a_web_folder_with_awkward_names_and_a_signature(web, tmp_path):
    keys = awkward_keys(0)
    web.files |= {f"runs/{key}": bpk(model(number)) for number, key in enumerate(keys)}
    batch(f"{web.url}/runs/?sign=x%2F", out := f"memory://{tmp_path.name}")
    for number, key in enumerate(keys):
        assert_same(burnstore.load(f"{out}/{key.removesuffix('bpk')}safetensors"), model(number))
    assert all(each.endswith("?sign=x%2F") for each in web.requests)


def test_the_proxy_variables_are_obeyed(web, monkeypatch):
    web.files["m.bpk"] = bpk(model(1))
    monkeypatch.setenv("http_proxy", web.url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    assert_same(burnstore.load(f"{web.url}/m.bpk"), model(1))
    assert web.requests == [f"{web.url}/m.bpk"]  # only a proxy is told the whole URL


@pytest.mark.parametrize("signature", ["X-Amz-Date={0}&X-Amz-Signature={0}", "se={0}&sig={0}"])
def test_another_query_is_another_source_but_another_signature_is_not(web, tmp_path, signature):
    def convert(run, weights, renewal):
        web.files["m.bpk"] = bpk(model(weights))
        (report,) = batch(f"{web.url}/m.bpk?run={run}&{signature.format(renewal)}", tmp_path)
        return report.error or report.status

    assert convert("hush", 1, "a") == "converted"
    assert convert("hush", 1, "b") == "done"
    assert convert("hush", 2, "c") == "converted"
    assert "made from another source" in convert("other", 3, "c")
    assert_same(safetensors.numpy.load_file(tmp_path / "m.safetensors"), model(2))
    assert "hush" not in (tmp_path / ".burnstore-journal.jsonl").read_text()


@pytest.mark.parametrize(
    "line",
    [
        "{url}",
        "schema {url} --json",
        "schema {url} {url}",
        "inspect {url} {url} --json",
        "convert {url} {url} --to={url}",
        "convert {url} {url} --dtype {url}",
        "convert {url} --out-dir memory://hidden --to bpk --jobs {url}",
    ],
)
def test_no_output_of_a_command_has_a_secret(web, line):
    web.files["m.bpk"] = bpk({"fc.weight": np.ones((2, 3), "f4")})
    url = f"{web.url.replace('//', '//me:hush@')}/m.bpk?sig='hush\""
    result = CliRunner().invoke(main, line.format(url=url).split())
    assert "127.0.0.1" in result.output and "hush" not in result.output
