"""`check` commits only a draft that the user's program passes, and settles conventions by it."""

import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
from pytorch.ports import LLAMA, TALKER, lay_out, layer, llama, neighbours
from support import assert_same, run_cli

import burnstore
from burnstore import BurnstoreError, OptionError

Q, WQ = "model.layers.1.self_attn.q_proj.weight", "blocks.1.attn.wq.weight"
PORT = {"from_pytorch": True, "schema": "net.rs", "match": True}


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lay_out(tmp_path, llama(), TALKER, LLAMA | {"model_type": "llama"})


class Expecting:
    def __init__(self, **arrays):
        self.arrays, self.drafts = arrays, []

    def __call__(self, path):
        self.drafts.append(draft := burnstore.load(path))
        return all(np.array_equal(draft[name], array) for name, array in self.arrays.items())


def files():
    return sorted(each.name for each in Path().iterdir())


@pytest.mark.parametrize("answer", ["reorder", "keep"])
def test_it_settles_the_rotary_order_and_agrees_to_the_match(source, answer):
    check = Expecting(**{WQ: (neighbours(source[Q], 4) if answer == "reorder" else source[Q]).T})
    report = burnstore.convert("hf", "out.bpk", check=check, save_plan="plan.toml", **PORT)
    assert f'rotary="{answer}"' in report.plan[-1] and not report.notices
    assert files() == ["hf", "net.rs", "out.bpk", "plan.toml"]
    burnstore.convert("hf", "told.bpk", accept="match", rotary=answer, **PORT)
    assert Path("out.bpk").read_bytes() == Path("told.bpk").read_bytes()
    assert ("rotary 4" in Path("plan.toml").read_text()) == (answer == "reorder")

    right, _, spoilt = check.drafts
    for name, array in right.items():
        assert spoilt[name].shape == array.shape and np.isfinite(spoilt[name]).all()
        assert not np.array_equal(spoilt[name], array)


@pytest.mark.parametrize(
    ("check", "words"),
    [
        (lambda path: False, "no draft passed"),
        (lambda path: True, "proves nothing"),
        (lambda path: all(np.isfinite(a).all() for a in burnstore.load(path).values()), "nothing"),
        (lambda path: None, "returned None"),
        ("no-such-program-here", "cannot run the check"),
    ],
)
def test_a_check_that_proves_nothing_leaves_the_old_output(source, check, words):
    Path("out.bpk").write_bytes(b"old")
    with pytest.raises(BurnstoreError, match=words):
        burnstore.convert("hf", "out.bpk", check=check, overwrite=True, **PORT)
    assert Path("out.bpk").read_bytes() == b"old" and files() == ["hf", "net.rs", "out.bpk"]


def test_a_check_that_cannot_tell_two_drafts_apart_leaves_the_question_open(source):
    check = Expecting(**{"tok.weight": source["model.embed_tokens.weight"]})
    with pytest.raises(BurnstoreError, match="2 drafts passed") as caught:
        burnstore.convert("hf", "out.bpk", check=check, **PORT)
    assert [each.name for each in caught.value.questions] == ["rotary"]


def test_a_question_that_is_no_convention_comes_before_any_run(source):
    Path("net.rs").write_text(Path("net.rs").read_text().replace("tok:", "odd: Conv2d, tok:"))
    with pytest.raises(BurnstoreError, match="odd"):
        burnstore.convert("hf", "out.bpk", check=(check := Expecting()), **PORT)
    assert not check.drafts


def test_each_question_is_varied_by_itself_in_at_most_eight_runs(tmp_path):
    square = np.arange(9, dtype="f4").reshape(3, 3)
    state = {"mix.weight": square, "stir.weight": square + 1}
    check = Expecting(**{"mix.weight": square.T, "stir.weight": square + 1})
    burnstore.save(state, tmp_path / "out.bpk", from_pytorch=True, check=check)
    assert_same(burnstore.load(tmp_path / "out.bpk"), check.arrays)
    assert len(check.drafts) <= 8

    state |= {"whisk.weight": square, "beat.weight": square}
    with pytest.raises(BurnstoreError, match="8 runs") as caught:
        burnstore.save(
            state, tmp_path / "more.bpk", from_pytorch=True, check=(check := Expecting())
        )
    assert caught.value.questions and not check.drafts


@pytest.mark.parametrize("offset", [0, 1])
def test_it_tries_answers_that_are_lines_of_a_plan(tmp_path, monkeypatch, offset):
    monkeypatch.chdir(tmp_path)
    source = lay_out(tmp_path, llama(), TALKER, LLAMA | {"model_type": "gemma_of_our_own"})
    norms = {
        "norm.gamma": source["model.norm.weight"] + offset,
        "blocks.0.attn_norm.gamma": source["model.layers.0.input_layernorm.weight"] + offset,
        "blocks.0.ffn_norm.gamma": source["model.layers.0.post_attention_layernorm.weight"]
        + offset,
    }
    check = Expecting(**norms, **{WQ: neighbours(source[Q], 4).T})
    burnstore.convert("hf", "out.bpk", check=check, **PORT)
    assert len(check.drafts) == 5 and check("out.bpk")


@pytest.mark.parametrize("is_interleaved", [False, True])
def test_it_settles_how_fused_rows_are_laid_out(tmp_path, monkeypatch, is_interleaved):
    monkeypatch.chdir(tmp_path)
    shapes = layer("attn.query_key_value", 24, 8) | layer("attn.dense", 8, 8)
    rust = "struct Attention { q: Linear, k: Linear, v: Linear, out: Linear }"
    config = {"model_type": "our_own", "hidden_size": 8, "num_attention_heads": 2}
    source = lay_out(tmp_path, shapes, f"{rust} struct Net {{ attn: Attention }}", config)
    fused = source["attn.query_key_value.weight"]
    keys = fused.reshape(2, 3, 4, 8)[:, 1].reshape(8, 8) if is_interleaved else fused[8:16]
    burnstore.convert(
        "hf", "out.bpk", check=Expecting(**{"attn.k.weight": keys.T}), root="Net", **PORT
    )
    assert np.array_equal(burnstore.load("out.bpk")["attn.k.weight"], keys.T)


def test_a_command_gets_the_path_last_and_its_words_are_shown(source):
    np.save("wanted q.npy", neighbours(source[Q], 4).T)
    Path("check.py").write_text(
        "import sys, burnstore, numpy\n"
        f"same = numpy.array_equal(burnstore.load(sys.argv[2])['{WQ}'], numpy.load(sys.argv[1]))\n"
        "sys.exit(0 if same else 'the logits are off')"
    )
    command = ["convert", "hf", "out.bpk", "--from-pytorch", "--schema", "net.rs", "--match"]
    command += ["--check", shlex.join([sys.executable, "check.py", "wanted q.npy"])]
    failed = run_cli(*command, "--rotary", "keep")
    assert failed.returncode == 1 and "the logits are off" in failed.stderr
    passed = run_cli(*command)
    assert passed.returncode == 0 and "--rotary reorder passed" in passed.stderr


@pytest.mark.parametrize("command", ["", "'open", 3])
def test_a_command_must_have_words(source, command):
    with pytest.raises(OptionError, match="check"):
        burnstore.convert("hf", "out.bpk", check=command)


def test_a_batch_checks_each_file(tmp_path):
    for name in ("good", "bad"):
        values = np.arange(4, dtype="f4") + (name == "bad")
        burnstore.save({"w": values}, tmp_path / "in" / f"{name}.bpk")
    reports = burnstore.convert_many(
        [tmp_path / "in"],
        out_dir=tmp_path / "out",
        to="safetensors",
        check=lambda path: burnstore.load(path)["w"][0] == 0,
        jobs=2,
    )
    statuses = {Path(each.source).stem: each.status for each in reports}
    assert statuses == {"good": "converted", "bad": "failed"}
