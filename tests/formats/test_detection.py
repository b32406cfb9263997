"""Files as people have them read like clean ones, and what is no checkpoint is named."""

import gzip
import json
import os
import sys

import msgpack
import numpy as np
import pytest
import safetensors.numpy
import support
from fuzz.builders import saved
from support import assert_same, run_cli

import burnstore
from burnstore.checkpoint.facts import TARGETS

ARRAYS = {
    "größe.weight": np.arange(6, dtype="f4").reshape(2, 3) / 7,
    "größe.bias": np.array([-1, 0.5, 3e20], "f4"),
}
ITEM = {"größe": {name.split(".")[1]: support.param(array) for name, array in ARRAYS.items()}}
RUST = """\
use burn::prelude::*;

/// Une couche — one layer.
#[derive(Module, Debug)]
pub struct Model<B: Backend> {
    größe: nn::Linear<B>, // the only field
}
"""


@pytest.fixture
def schema(tmp_path):
    (path := tmp_path / "model.rs").write_text(RUST, encoding="utf-8")
    return path


@pytest.mark.parametrize("format", TARGETS)
@pytest.mark.parametrize("name", ["MODEL.MPK", "model.safetensors", "model.json.gz", "model"])
def test_the_content_tells_the_format(tmp_path, schema, format, name):
    (path := tmp_path / name).write_bytes(saved(ARRAYS, to=format, schema=schema))
    with burnstore.open(path, schema=schema) as checkpoint:
        assert checkpoint.format == format
    assert_same(burnstore.load(path, schema=schema), ARRAYS)


@pytest.mark.parametrize("format", TARGETS)
def test_a_destination_in_upper_case(tmp_path, schema, format):
    burnstore.convert(support.mpk(ITEM), path := tmp_path / f"M.{format.upper()}", schema=schema)
    with burnstore.open(path, schema=schema) as checkpoint:
        assert checkpoint.format == format


@pytest.mark.parametrize("format", ["mpk", "bin", "json", "bpk", "safetensors"])
def test_several_gzip_members(schema, format):
    data = saved(ARRAYS, to=format, schema=schema)
    members = map(gzip.compress, (b"", data[:1], data[1:200], b"", data[200:]))
    assert_same(burnstore.load(b"".join(members), schema=schema), ARRAYS)


@pytest.mark.parametrize("stray", [b"\0", b"}\n", b"\xc1" * 5000, support.mpk(None)])
@pytest.mark.parametrize("format", ["mpk", "json", "mpk.gz", "json.gz", "bpk", "safetensors"])
def test_stray_bytes_are_left_out(format, stray):
    assert_same(burnstore.load(saved(ARRAYS, to=format) + stray, accept="stray-bytes"), ARRAYS)


def reordered(node):
    if isinstance(node, dict):
        return {key: reordered(node[key]) for key in reversed(node)}
    return node


def spelled(root, **style):
    return json.dumps(root, default=list, **style)


RESPELLINGS = {
    "byte-order mark": lambda root: spelled(root).encode("utf-8-sig"),
    "CRLF": lambda root: (spelled(root, indent=2) + "\n").replace("\n", "\r\n").encode(),
    "CR": lambda root: spelled(root, indent=2).replace("\n", "\r").encode(),
    "tabs": lambda root: spelled(root, indent="\t", ensure_ascii=False).encode(),
    "wide spacing": lambda root: f"\n\n {spelled(root, separators=(' , ', ' : '))} \n\n".encode(),
    "a page of space first": lambda root: b" " * 5000 + spelled(root).encode(),
    "sorted keys": lambda root: spelled(root, sort_keys=True).encode(),
    "reversed keys": lambda root: spelled(reordered(root)).encode(),
    "a key of someone else's first": lambda root: spelled({"$schema": "x", **root}).encode(),
    "reversed keys in MessagePack": lambda root: msgpack.packb(reordered(root)),
    **{
        f"{encoding}{' with a mark' if mark else ''}": (
            lambda root, mark=mark, encoding=encoding: (
                mark + spelled(root, indent=1, ensure_ascii=False)
            ).encode(encoding)
        )
        for encoding in ("utf-16-le", "utf-16-be", "utf-32-le")
        for mark in ("", "\ufeff")
    },
}


@pytest.mark.parametrize("how", RESPELLINGS)
@pytest.mark.parametrize("version", ["0.13.2", "0.20.1"])
@pytest.mark.parametrize("wrap", [bytes, gzip.compress])
def test_a_record_that_another_tool_saved(schema, how, version, wrap):
    def param(array):
        untyped = {"value": array.ravel().tolist(), "shape": list(array.shape)}
        return support.param(untyped if version < "0.14" else array)

    item = {"größe": {name.split(".")[1]: param(array) for name, array in ARRAYS.items()}}
    data = wrap(RESPELLINGS[how](support.record(item, version)))
    assert_same(burnstore.load(data), ARRAYS)


@pytest.mark.parametrize("with_schema", [True, False])
def test_keys_in_another_order_do_not_reorder_bincode(tmp_path, schema, with_schema):
    """Bincode is read by position, so a Linear's bias must not come first."""
    root = support.record(ITEM if with_schema else ITEM["größe"])
    for name, sort_keys in (("clean.bin", False), ("resorted.bin", True)):
        data = spelled(root, sort_keys=sort_keys).encode()
        options = {"schema": schema} if with_schema else {"accept": "plain-fields"}
        burnstore.convert(data, tmp_path / name, **options)
    assert (tmp_path / "resorted.bin").read_bytes() == (tmp_path / "clean.bin").read_bytes()


@pytest.mark.parametrize(
    "source",
    [
        RUST.encode("utf-8-sig"),
        RUST.encode("utf-16"),
        ("\ufeff" + RUST).encode("utf-16-be"),
        RUST.encode("utf-16-le"),
        RUST.replace("\n", "\r\n").encode(),
        RUST.replace("    ", "\t").replace("<", " < ").replace("::", " :: ").encode(),
        RUST.replace("Module, Debug", "\n  Debug,\n  Module,\n").rstrip().encode(),
        RUST.encode().replace("—".encode(), b"\x97"),
    ],
    ids=["mark", "16", "16-be", "16 with no mark", "CRLF", "spacing", "order", "cp1252 comment"],
)
def test_rust_source_that_another_editor_saved(schema, source):
    data = saved(ARRAYS, to="bin", schema=schema)
    (other := schema.with_name("MODEL.RS")).write_bytes(source)
    assert_same(burnstore.load(data, schema=other), ARRAYS)


NAMES = ["mes modèles/époque 1 [final]", "-模型 *", "e\u0301 %s {0}"]


@pytest.mark.parametrize("stem", NAMES + ["caf\udce9"] * (sys.platform == "linux"))
def test_paths_with_spaces_and_accents(tmp_path, stem):
    if sys.platform == "win32":  # which allows no star in a name
        stem = stem.replace("*", "+")
    source, schema, out = (tmp_path / f"{stem}.{suffix}" for suffix in ("bin", "rs", "bpk"))
    source.parent.mkdir(exist_ok=True)
    schema.write_text(RUST, encoding="utf-8")
    burnstore.save(ARRAYS, source, schema=schema)
    result = run_cli("convert", source, out, "--schema", schema, env=os.environ | {"LC_ALL": "C"})
    assert result.returncode == 0, result.stderr
    assert_same(burnstore.load(out), ARRAYS)


LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"4d" * 32 + b"\nsize 12345\n"


@pytest.mark.parametrize(
    ("data", "named"),
    [
        (LFS, "Git LFS pointer.*git lfs pull"),
        (b"\xef\xbb\xbf" + LFS.replace(b"\n", b"\r\n"), "Git LFS pointer"),
        (b"<!DOCTYPE html>\n<html><title>404</title>", "HTML"),
        (b"\r\n\r\n\n<html lang='en'>", "HTML"),
        (b"<!-- a proxy -->\n<HTML><BODY>Forbidden", "HTML"),
        ("<!doctype html><html>".encode("utf-16"), "HTML"),
        (gzip.compress(b"<!doctype html><html>", mtime=0), "HTML"),
        (b"", "empty"),
        (gzip.compress(b"", mtime=0), "empty"),
    ],
)
@pytest.mark.parametrize("name", ["model.mpk.gz", "model.safetensors"])
def test_what_is_no_checkpoint_is_named(tmp_path, data, named, name):
    (path := tmp_path / name).write_bytes(data)
    with pytest.raises(burnstore.FormatError) as caught:
        burnstore.load(path)
    assert caught.value.path == str(path)
    assert caught.match(f"{name}: .*{named}")


ESCAPES = "[bold red]x[/]\x1b]0;title\x07\x1b[2J\x9b1m\r\n\u202e"
SHOWN = r"[bold red]x[/]\x1b]0;title\x07\x1b[2J\x9b1m\r\n\u202e"


def run_on_a_terminal(*arguments):
    """Click strips escape codes from a pipe, which would hide them from this test."""
    import pty
    import subprocess
    from contextlib import suppress

    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "burnstore", *map(str, arguments)]
    environment = os.environ | {"COLUMNS": "400", "PYTHONUTF8": "1"}
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # how Linux ends a terminal
            while more := os.read(ours, 65536):
                shown += more
    os.close(ours)
    return shown.decode()


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
@pytest.mark.parametrize(
    "command",
    [
        "inspect odd.bpk",
        "inspect odd.bpk --stats",
        "inspect stamped.mpk",
        "inspect cut.bpk",
        "verify .",
        "diff odd.bpk stamped.mpk",
        "convert odd.bpk out.mpk --dry-run",
        "convert odd.bpk out.bpk --dtype f16",
        "convert odd.bpk out.bpk --schema stamped.mpk",
        "convert . --out-dir out --to safetensors --jobs 1",
    ],
)
def test_names_reach_the_terminal_as_text(tmp_path, monkeypatch, command):
    odd = support.bpk(
        {ESCAPES: np.full(1, 1e9, "f4")}, {ESCAPES: ESCAPES}, {ESCAPES + "!": {"UInt": 1}}
    )
    (tmp_path / "odd.bpk").write_bytes(odd)
    (tmp_path / "cut.bpk").write_bytes(odd[:-1])
    (tmp_path / f"{ESCAPES.replace('/', '')}.bpk").write_bytes(odd[:-1])
    (tmp_path / "stamped.mpk").write_bytes(support.mpk(ITEM, version=ESCAPES))
    monkeypatch.chdir(tmp_path)
    shown = run_on_a_terminal(*command.split())
    assert SHOWN in shown and "Traceback" not in shown
    assert not any(code in shown for code in ("\x1b]0", "\x07", "\x1b[2J", "\x9b", "\u202e"))


@pytest.mark.parametrize(
    "shard",
    [
        "../secret.safetensors",
        "{outside}",
        "sub/../../secret.safetensors",
        "link",
        "up/secret.safetensors",
    ],
)
def test_a_shard_index_cannot_point_outside_its_folder(tmp_path, shard):
    safetensors.numpy.save_file(ARRAYS, outside := tmp_path / "secret.safetensors")
    (folder := tmp_path / "model").joinpath("sub").mkdir(parents=True)
    if sys.platform != "win32":
        (folder / "link").symlink_to(outside)
        (folder / "up").symlink_to(tmp_path)
    elif shard.startswith(("link", "up/")):
        pytest.skip("making a link takes a privilege on Windows")
    index = {"weight_map": dict.fromkeys(ARRAYS, shard.format(outside=outside))}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(burnstore.FormatError, match="outside its folder"):
        burnstore.load(folder)


def test_a_tensor_without_a_recorder_is_named():
    tensor = {"bytes": bytes(4), "shape": [1], "dtype": "F32"}
    early = {"value": [0.5], "shape": [1]}
    dumps = [*map(msgpack.packb, (tensor, early))]
    dumps += (json.dumps(each, default=list).encode() for each in (tensor, early))
    for data in dumps:
        with pytest.raises(burnstore.FormatError, match="with no recorder"):
            burnstore.load(data)


@pytest.mark.parametrize("beside", [[], ["experiment.log", "pretrained.safetensors"]])
def test_a_learners_folder_is_no_hugging_face_model(beside, tmp_path):
    burnstore.BinFileRecorder().record(burnstore.nn.Linear(3, 2), tmp_path / "model")
    for name in beside:
        burnstore.save({"w": np.ones(2)}, tmp_path / name, to="safetensors")
    with pytest.raises(burnstore.FormatError, match="Learner wrote it.*Name one file"):
        burnstore.load(tmp_path)
