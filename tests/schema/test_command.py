"""`burnstore schema`. That Burn compiles its Rust is tested in tests/conformance."""

import json
import shlex

import numpy as np
import pytest
from click.testing import CliRunner
from formats.bincode_bytes import module
from schema.checkpoints import MODELS, write_model
from support import ROOT, assert_same, ignoring_notices

import burnstore
from burnstore.cli import main


def run(*arguments, status=0):
    result = CliRunner().invoke(main, ["schema", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stderr if status else result.stdout


def test_a_checkpoint_is_folded_by_layer(tmp_path):
    source = write_model("language", tmp_path)
    assert "  encoder.layers.{0..1}\n" in run(source)
    assert "  embed_tokens: Embedding (weight f32 [9, 4])\n" in run(tmp_path, "--from-pytorch")
    [root] = json.loads(run(source, "--json", "--include", "encoder.*"))["roots"]
    [layers] = root["children"][0]["children"][0]["children"]
    assert (layers["name"], layers["count"]) == ("{0..1}", 2)


def test_a_crate_shows_its_top_structs(tmp_path):
    code = module("fc: Linear<B>, act: Relu", "Block") + module("w: Mystery<B>", "Other")
    (tmp_path / "a.rs").write_text(code + module("blocks: Vec<Block<B>>, head: Option<Block<B>>"))
    roots = json.loads(run(tmp_path, "--json"))["roots"]
    assert [root["type"] for root in roots] == ["Model", "Other"]
    assert "`Mystery<B>` is unknown" in roots[1]["children"][0]["unknown"]
    assert run(tmp_path, "--root", "Model").splitlines()[1:] == [
        "  blocks.{n}: Block",
        "    fc: Linear (weight rank 2, bias? rank 1)",
        "  head?: Block, as above",
    ]


@pytest.mark.parametrize("burn", ["0.16", "0.22"])
@pytest.mark.parametrize("name", sorted(MODELS.keys() - {"long", "misnamed"}))
def test_printed_rust_is_a_schema_that_changes_no_name(name, burn, tmp_path):
    source = write_model(name, tmp_path)
    (rust := tmp_path / "model.rs").write_text(
        run(source, "--rust", "--from-pytorch", "--no-norm-first", "--burn", burn)
    )
    with ignoring_notices():
        fitted = burnstore.load(source, from_pytorch=True, schema=rust)
        assert_same(fitted, burnstore.load(source, from_pytorch=True, norm_first=False))


def test_what_shapes_do_not_tell_is_marked():
    rust = run(ROOT / "examples/model.mpk.gz", "--rust", "--root", "Net")
    assert "pub fn init(device: &Device) -> Net {" in rust
    assert "// TODO: stride, padding, dilation, groups\n        conv1: " in rust


@pytest.mark.parametrize("name", ["a-b.weight", "self.weight", "a.0x.weight"])
def test_a_name_that_rust_cannot_have(name, tmp_path):
    burnstore.save({name: np.ones(2, "f4")}, tmp_path / "a.bpk")
    hint = run(tmp_path / "a.bpk", "--rust", status=1).partition(" pass ")[2].strip()
    assert "pub weight" in run(tmp_path / "a.bpk", "--rust", *shlex.split(hint.removesuffix(".")))


def test_an_import_gives_such_a_name_the_nearest_field(tmp_path):
    source = write_model("misnamed", tmp_path)
    (rust := tmp_path / "model.rs").write_text(run(source, "--rust", "--from-pytorch"))
    with ignoring_notices():
        burnstore.convert(source, tmp_path / "a.bpk", from_pytorch=True, schema=rust)
        assert "attention.self_.query.weight" in burnstore.load(tmp_path / "a.bpk")
        assert_same(burnstore.load(tmp_path / "a.bpk", to_pytorch=True), burnstore.load(source))


def test_wrong_usage(tmp_path):
    (tmp_path / "a.rs").write_text(module("fc: Linear<B>"))
    for options in (["--rust"], ["--from-pytorch"], ["--rust", "--json"]):
        assert run(tmp_path, *options, status=2).startswith("error: ")
    assert "no names" in run(ROOT / "tests/fixtures/0.16/convnet-full.bin", "--rust", status=1)
