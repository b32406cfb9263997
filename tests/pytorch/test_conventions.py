"""What the rows of a matrix mean, by family. The expected rows follow transformers' own code."""

import numpy as np
import pytest
from pytorch.ports import lay_out, layer, neighbours
from support import asks, assert_same

import burnstore

same = np.testing.assert_array_equal
APART = """
    struct Attention { wq: Linear, wk: Linear, wv: Linear, wo: Linear }
    struct Net { blocks: Vec<Attention> }
"""
HEADS = {"hidden_size": 32, "num_attention_heads": 4}


@pytest.fixture
def port(tmp_path):
    def run(shapes, rust, config, lines=None, **options):
        source = lay_out(tmp_path, shapes, rust, config)
        options = {"schema": tmp_path / "net.rs", "root": "Net", "accept": "match"} | options
        if lines:
            options["plan"] = tmp_path / "plan.toml"
            options["plan"].write_text(f"version = 1\n[tensors]\n{lines}")
        burnstore.convert(
            tmp_path / "hf", tmp_path / "a.bpk", match=True, overwrite=True, **options
        )
        back = burnstore.load(tmp_path / "a.bpk", to_pytorch=True, fuse=True)
        assert_same(dict(sorted(back.items())), dict(sorted(source.items())))
        return source, burnstore.load(tmp_path / "a.bpk")

    return run


def attention(path="layers.0.self_attn"):
    return {f"{path}.{each}_proj.weight": (32, 32) for each in "qkvo"}


def fused(name, rows=96):
    return layer(f"h.0.attn.{name}", rows, 32) | layer("h.0.attn.out_proj", 32, 32)


def partly(rows, turned):
    heads = rows.reshape(-1, 8, 32).copy()
    heads[:, :turned] = [neighbours(head[:turned], turned) for head in heads]
    return heads.reshape(rows.shape)


@pytest.mark.parametrize(
    ("config", "name", "rows", "keys"),
    [
        ({"model_type": "phi3"}, "qkv_proj", 96, range(32, 64)),
        ({"model_type": "phi3", "num_key_value_heads": 2}, "qkv_proj", 64, range(32, 48)),
        ({"model_type": "bloom"}, "query_key_value", 96, np.arange(96).reshape(4, 3, 8)[:, 1]),
        ({"model_type": "codegen"}, "qkv_proj", 96, np.arange(96).reshape(4, 3, 8)[:, 2]),
        ({"model_type": "gpt_bigcode", "multi_query": True}, "c_attn", 48, range(32, 40)),
        (
            {"model_type": "falcon", "new_decoder_architecture": True, "num_kv_heads": 2},
            "query_key_value",
            64,
            np.arange(64).reshape(2, 4, 8)[:, 2],
        ),
    ],
)
def test_a_fused_layer_is_split_as_its_family_lays_it_out(port, config, name, rows, keys):
    source, got = port(fused(name, rows), APART, HEADS | config, rotary="keep")
    same(got["blocks.0.wk.weight"], source[f"h.0.attn.{name}.weight"][np.ravel(keys)].T)
    same(got["blocks.0.wk.bias"], source[f"h.0.attn.{name}.bias"][np.ravel(keys)])


def test_an_unlisted_family_is_asked_for_its_layout_and_each_answer_works(port):
    with asks() as caught:
        port(fused("qkv"), APART, HEADS)
    [question] = caught.value.questions
    assert question.name == "fused-rows"
    layouts = (np.arange(32, 64), np.arange(96).reshape(4, 3, 8)[:, 1].ravel())
    for answer, keys in zip(question.answers, layouts, strict=True):
        source, got = port(fused("qkv"), APART, HEADS, answer)
        same(got["blocks.0.wk.weight"], source["h.0.attn.qkv.weight"][keys].T)


def test_interleaved_heads_do_not_go_unasked_into_a_plain_qkv(port):
    rust = "struct Attention { qkv: Linear, wo: Linear } struct Net { blocks: Vec<Attention> }"
    with asks() as caught:
        port(fused("query_key_value"), rust, HEADS | {"model_type": "bloom"})
    [question] = caught.value.questions
    source, got = port(fused("query_key_value"), rust, HEADS, question.answers[1])
    rows = source["h.0.attn.query_key_value.weight"].reshape(4, 3, 8, 32).swapaxes(0, 1)
    same(got["blocks.0.qkv.weight"], rows.reshape(96, 32).T)


def test_a_tower_may_put_up_before_the_gate(port):
    rust = "struct Net { gate: Linear, up: Linear, down: Linear }"
    for path, gate in (("audio_embed.encoders.0.feed_forward_in", 1), ("model.layers.0.mlp", 0)):
        shapes = layer(f"{path}.gate_up_proj", 12, 4) | layer(f"{path}.down_proj", 4, 6)
        source, got = port(shapes, rust, {"model_type": "phi4_multimodal"})
        same(got["gate.weight"], np.split(source[f"{path}.gate_up_proj.weight"], 2)[gate].T)


@pytest.mark.parametrize(
    ("config", "turned"),
    [
        ({"model_type": "llama"}, 8),
        ({"model_type": "phi"}, 4),
        ({"model_type": "phi", "partial_rotary_factor": 0.75}, 6),
        ({"layer_types": ["a"], "rope_parameters": {"a": {"partial_rotary_factor": 0.5}}}, 4),
    ],
)
def test_only_the_rotated_part_of_a_head_is_reordered(port, config, turned):
    source, got = port(attention(), APART, HEADS | config, rotary="reorder")
    same(got["blocks.0.wq.weight"], partly(source["layers.0.self_attn.q_proj.weight"], turned).T)


def test_interleaved_heads_that_stay_fused_are_reordered_in_place(port):
    rust = "struct A { query_key_value: Linear, wo: Linear } struct Net { blocks: Vec<A> }"
    config = HEADS | {"model_type": "gpt_neox", "rotary_pct": 0.5}
    source, got = port(fused("query_key_value"), rust, config, rotary="reorder")
    rows = source["h.0.attn.query_key_value.weight"].reshape(4, 3, 8, 32).copy()
    rows[:, :2] = partly(rows[:, :2], 4)
    same(got["blocks.0.query_key_value.weight"], rows.reshape(96, 32).T)


def test_a_tower_has_its_own_heads_and_may_rotate_nothing(port):
    shapes = attention("language_model.layers.0.self_attn") | attention("vision.layers.0.self_attn")
    rust = APART.replace("Net", "Tower") + "struct Net { language_model: Tower, vision: Tower }"
    towers = {"text_config": HEADS | {"model_type": "llama"}}
    towers["vision_config"] = {"model_type": "clip_vision_model", "num_attention_heads": 2}
    source, got = port(shapes, rust, {"model_type": "llava"} | towers, rotary="reorder")
    text, vision = (
        source[f"{n}.layers.0.self_attn.q_proj.weight"] for n in ("language_model", "vision")
    )
    same(got["language_model.blocks.0.wq.weight"], neighbours(text, 8).T)
    same(got["vision.blocks.0.wq.weight"], vision.T)


@pytest.mark.parametrize(
    "config", [{"model_type": "cohere"}, {"model_type": "helium"}, {"rope_interleave": True}]
)
def test_a_checkpoint_that_pairs_neighbours_can_only_stay_or_go_to_halves(port, config):
    with pytest.raises(burnstore.BurnstoreError, match="pair neighbours already"):
        port(attention(), APART, HEADS | config, rotary="reorder")
    with asks("--rotary keep") as caught:
        port(attention(), APART, HEADS | config)
    source, got = port(attention(), APART, HEADS | config, caught.value.questions[0].answers[0])
    same(neighbours(got["blocks.0.wk.weight"].T, 8), source["layers.0.self_attn.k_proj.weight"])


def test_the_name_of_a_rust_function_proves_nothing(port):
    with asks("--rotary reorder", "--rotary keep"):
        port(attention(), APART + "fn rotate_half() {}", HEADS | {"model_type": "llama"})


def test_a_head_is_tied_by_the_config_or_the_family_and_is_otherwise_asked_about(port):
    shapes, rust = {"embed_tokens.weight": (9, 4)}, "struct Net { tok: Embedding, output: Linear }"
    nested = {"model_type": "new", "text_config": {"tie_word_embeddings": True}}
    for config in ({"model_type": "gemma"}, nested):
        source, got = port(shapes, rust, config)
        same(got["output.weight"], source["embed_tokens.weight"].T)
    with asks("--allow-missing 'output.*'") as caught:
        port(shapes, rust, {"model_type": "llama"})
    assert len(caught.value.questions[0].answers) == 1
    with asks() as caught:
        port(shapes, rust, {"model_type": "new"})
    [question] = caught.value.questions
    assert question.name == "tied-head"
    source, got = port(shapes, rust, {"model_type": "new"}, question.answers[0])
    same(got["output.weight"], source["embed_tokens.weight"].T)


def test_the_norms_of_an_unlisted_family_are_asked_about(port):
    case = {"ln_f.weight": (4,)}, "struct Net { norm: RmsNorm }", {"model_type": "new"}
    with asks("--accept norm-offset") as caught:
        port(*case)
    source, got = port(*case, caught.value.questions[0].answers[0])
    same(got["norm.gamma"], source["ln_f.weight"] + 1)
    same(port(*case, accept=["match", "norm-offset"])[1]["norm.gamma"], source["ln_f.weight"])


@pytest.mark.parametrize("axes", [(0, 2, 1), (1, 0, 2), (2, 1, 0)])
def test_rows_of_a_permuted_tensor(tmp_path, axes):
    whole = lay_out(tmp_path, {"a": (3, 4, 600), "b": (3, 600)}, "")
    steps = [f"permute {' '.join(map(str, axes))}", f"split 1 {3 if axes[0] < 2 else 500}"]
    lines = f"a = {{ from = 'a', do = {steps} }}\n"
    lines += "b = { from = 'b', do = ['transpose', 'split 9 400'] }"
    (tmp_path / "plan.toml").write_text(f"version = 1\n[tensors]\n{lines}")
    got = burnstore.load(tmp_path / "hf", plan=tmp_path / "plan.toml")
    same(got["a"], whole["a"].transpose(axes)[1 : 3 if axes[0] < 2 else 500])
    same(got["b"], whole["b"].T[9:400])
