"""Plan files, and their operations, against NumPy."""

import json
import shutil
import tomllib

import numpy as np
import pytest
from click.testing import CliRunner
from pytorch.ports import LLAMA, TALKER, lay_out, llama, neighbours
from support import assert_same

import burnstore
from burnstore.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::burnstore.BurnstoreWarning")
MATCH = (
    "convert hf a.bpk --from-pytorch --schema net.rs --match --accept match --save-plan plan.toml"
)


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def cli(line):
    return CliRunner().invoke(main, line.split())


def carry_out(folder, shapes, rules, head="version = 1"):
    source = lay_out(folder, shapes, "")
    (folder / "plan.toml").write_text(f"{head}\n[tensors]\n{rules}\n")
    burnstore.convert("hf", "a.bpk", plan="plan.toml", overwrite=True, sync=False)
    return source, burnstore.load("a.bpk")


def assert_undone(source):
    back = burnstore.load("a.bpk", to_pytorch=True, fuse=True)
    assert_same(dict(sorted(back.items())), dict(sorted(source.items())))


def test_a_saved_plan_is_short_and_serves_a_batch_of_any_depth(tmp_path):
    source = lay_out(tmp_path, llama(3), TALKER, LLAMA)
    result = cli(f"{MATCH} --rotary reorder")
    assert "model.layers.{i}.self_attn.q_proj -> blocks.{i}.attn.wq" in result.output
    assert len(tomllib.loads((tmp_path / "plan.toml").read_text())["tensors"]) == 12
    assert_undone(source)
    (tmp_path / "in").mkdir()
    shutil.copy("hf/model.safetensors", "in/three.safetensors")
    lay_out(tmp_path, llama(5), "")
    shutil.copy("hf/model.safetensors", "in/five.safetensors")
    result = cli("convert in --out-dir out --to bpk --plan plan.toml -j 1")
    assert result.exit_code == 0, result.output
    assert_same(burnstore.load("out/three.bpk"), burnstore.load("a.bpk"))
    assert "blocks.4.attn.wq.weight" in burnstore.load("out/five.bpk")


def test_a_batch_matches_again_after_the_config_has_changed(tmp_path):
    source = lay_out(tmp_path, llama(2), TALKER, LLAMA)
    line = "convert hf --out-dir out --to bpk --from-pytorch --schema net.rs -j 1"
    line += " --match --accept match"
    assert cli(f"{line} --rotary reorder").exit_code == 0
    (tmp_path / "hf" / "config.json").write_text(
        json.dumps(LLAMA | {"num_attention_heads": 4, "num_key_value_heads": 2})
    )
    assert "1 converted" in cli(f"{line} --rotary reorder").output
    rows = source["model.layers.0.self_attn.q_proj.weight"]  # a head of two has no other order
    assert (burnstore.load("out/model.bpk")["blocks.0.attn.wq.weight"] == rows.T).all()


def test_an_open_question_is_saved_and_its_answer_can_be_pasted(tmp_path):
    source = lay_out(tmp_path, {"a.weight": (2, 3), "b.weight": (2, 3)}, "struct Net { c: Linear }")
    assert cli(MATCH).exit_code == 1
    lines = (tmp_path / "plan.toml").read_text().splitlines()
    [at] = (at for at, line in enumerate(lines) if "ask =" in line)
    result = cli("convert hf a.bpk --plan plan.toml")
    assert f"line {at + 1}: this question is open" in result.output
    (tmp_path / "plan.toml").write_text("\n".join([*lines[:at], lines[at + 2][2:]]))
    assert "a.weight" in cli("convert hf a.bpk --plan plan.toml").output  # it must be dropped
    assert cli("convert hf a.bpk --plan plan.toml --exclude a.*").exit_code == 0
    assert_same(burnstore.load("a.bpk"), {"c.weight": source["b.weight"].T})


@pytest.mark.parametrize(
    ("shape", "steps", "expected"),
    [
        ((3, 4), ["transpose"], lambda x: x.T),
        ((3, 4), ["reshape 2 -1 1"], lambda x: x.reshape(2, 6, 1)),
        ((70, 80, 90), ["permute 2 0 1"], lambda x: x.transpose(2, 0, 1)),
        ((600, 701), ["rotary 100"], lambda x: neighbours(x, 100)),
        ((12,), ["rotary 4 8"], lambda x: np.concatenate([neighbours(x[:8], 4), x[8:]])),
        ((300_000,), ["add -0.5"], lambda x: x - 0.5),
        ((4, 6), ["transpose", "rotary 6", "reshape 24"], lambda x: neighbours(x.T, 6).ravel()),
    ],
)
def test_each_operation_and_its_way_back(shape, steps, expected, tmp_path):
    source, got = carry_out(tmp_path, {"x": shape}, f'y = {{ from = "x", do = {steps} }}')
    assert_same(got, {"y": expected(source["x"])})
    assert_undone(source)


def test_columns_are_split_and_joined_again(tmp_path):
    rule = '"y{i}" = { from = "x", do = ["transpose", "split {i} {i+1}"], for = { i = "0,1" } }'
    source, got = carry_out(tmp_path, {"x": (3, 2)}, rule)
    assert_same(got, {"y0": source["x"].T[:1], "y1": source["x"].T[1:]})
    assert_undone(source)


def test_indices_splits_joins_and_copies(tmp_path):
    shapes = {"s.1.w": (2,), "s.3.w": (2,), "stack": (3, 2), "a": (1, 2), "b": (3, 2)}
    rules = """
        "t.{i+1}" = "s.{2*i+1}.w"
        "row.{i}" = { from = "stack", do = ["split {i} {i+1}", "reshape 2"], for = { i = "0..2" } }
        both = { from = ["b", "a"] }
        again = "a"
    """
    source, got = carry_out(tmp_path, shapes, rules)
    expected = {"t.1": source["s.1.w"], "t.2": source["s.3.w"]}
    expected |= {f"row.{at}": row for at, row in enumerate(source["stack"])}
    expected |= {"both": np.concatenate([source["b"], source["a"]]), "again": source["a"]}
    assert_same(got, expected)
    assert_undone(source)


@pytest.mark.parametrize(
    ("names", "gain"),
    [
        (("weight_g", "weight_v"), (300, 1, 1)),
        (("parametrizations.weight.original0", "parametrizations.weight.original1"), (1, 1, 30)),
    ],
)
def test_weight_norm_is_folded(names, gain, tmp_path):
    shapes = {f"c.{names[0]}": gain, f"c.{names[1]}": (300, 20, 30), "c.bias": (300,)}
    rule = 'conv = { from = "c", kind = "Conv1d", do = ["weight_norm"] }'
    source, got = carry_out(tmp_path, shapes, rule)
    g, v = (source[f"c.{name}"].astype("f8") for name in names)
    axes = tuple(axis for axis, size in enumerate(gain) if size == 1)
    expected = g * v / np.linalg.norm(v, axis=axes, keepdims=True)
    np.testing.assert_allclose(got["conv.weight"], expected, rtol=1e-6)
    assert_undone({"c.weight": got["conv.weight"], "c.bias": source["c.bias"]})


@pytest.mark.parametrize(
    ("rule", "told"),
    [
        ('y = { from = "x", do = ["flip"] }', "'flip' is not an operation"),
        ('y = { from = "x", do = ["reshape 5"] }', "cannot give the shape"),
        ('y = { from = "x", do = ["split 1 9"] }', "cannot take rows"),
        ('y = { from = "x", do = ["rotary 2"] }', "cannot find heads"),
        ('y = { from = "x", do = ["reshape 6", "transpose"] }', "cannot transpose"),
        ('"y.{i}" = "z.{i}"', "matches nothing"),
        ('"y.{i}" = "x"', "gives i a value"),
        ('"y.{i**2}" = "x"', "not of the form"),
        ('y.z = { from = "x" }', "in quotes"),
        ('y = { from = "x", kind = "Dense" }', "not a kind of module"),
        ("y = { from = 3 }", "takes a string"),
    ],
)
def test_a_bad_rule_is_refused_with_its_line(rule, told, tmp_path):
    with pytest.raises(burnstore.BurnstoreError, match=f"plan.toml: line 4: .*{told}"):
        carry_out(tmp_path, {"x": (3, 2)}, f'fine = "x"\n{rule}')


@pytest.mark.parametrize(
    ("head", "told"),
    [
        ("version = 2", "line 1: .*version 1"),
        ('version = 1\ndrop = ["z*"]', "line 2: .*matches nothing"),
    ],
)
def test_a_bad_head_is_refused_with_its_line(head, told, tmp_path):
    with pytest.raises(burnstore.BurnstoreError, match=told):
        carry_out(tmp_path, {"x": (3, 2)}, 'y = "x"', head)
