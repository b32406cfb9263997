"""`--match` proposes the right pairs, or leaves them open."""

import numpy as np
import pytest
from pytorch.ports import LLAMA, TALKER, batch_norm, lay_out, layer, llama, neighbours
from support import asks, assert_same

import burnstore

pytestmark = pytest.mark.filterwarnings("ignore::burnstore.BurnstoreWarning")
same = np.testing.assert_array_equal


@pytest.fixture
def port(tmp_path):
    def run(shapes, rust, config=None, **options):
        source = lay_out(tmp_path, shapes, rust, config)
        options = {"schema": tmp_path / "net.rs", "root": "Net", "match": True} | options
        options.setdefault("accept", "match")
        return source, burnstore.load(tmp_path / "hf", from_pytorch=True, **options)

    return run


def refuses(text):
    return pytest.raises(burnstore.BurnstoreError, match=text)


def bert(prefix="encoder.layer.0."):
    shapes = {}
    for name in ("self.query", "self.key", "self.value", "output.dense"):
        shapes |= layer(f"{prefix}attention.{name}", 4, 4)
    shapes |= layer(f"{prefix}intermediate.dense", 6, 4) | layer(f"{prefix}output.dense", 4, 6)
    norms = ("attention.output.LayerNorm", "output.LayerNorm")
    return shapes | layer(prefix + norms[0], 4) | layer(prefix + norms[1], 4)


def test_llama_gets_its_head_and_its_rotary_order(port):
    source, got = port(llama(), TALKER, LLAMA, rotary="reorder")
    of = {n[15:-7]: each for n, each in source.items() if n.startswith("model.layers.1.")}
    same(got["blocks.1.attn.wq.weight"], neighbours(of["self_attn.q_proj"], 4).T)
    same(got["blocks.1.attn.wk.weight"], neighbours(of["self_attn.k_proj"], 4).T)
    same(got["blocks.1.attn.wv.weight"], of["self_attn.v_proj"].T)
    same(got["blocks.1.ffn.glu.linear_inner.weight"], of["mlp.gate_proj"].T)
    same(got["blocks.1.ffn.back.weight"], of["mlp.down_proj"].T)
    same(got["blocks.1.ffn_norm.gamma"], of["post_attention_layernorm"])
    same(got["output.weight"], source["model.embed_tokens.weight"].T)


def test_rotary_order_is_the_authors_to_say(port):
    with asks("--rotary reorder"):
        port(llama(), TALKER, LLAMA)
    with refuses("which rows of q and k are rotated"):
        port(llama(), TALKER, LLAMA | {"qk_rope_head_dim": 2}, rotary="reorder")


def test_a_head_is_tied_only_if_it_must_be_filled_and_the_config_says_so(port):
    optional = TALKER.replace("output: Linear", "output: Option<Linear>")
    assert "output.weight" not in port(llama(), optional, LLAMA, rotary="keep")[1]
    with refuses("output: the checkpoint has no head"):
        port(llama(), TALKER, LLAMA | {"tie_word_embeddings": False}, rotary="keep")


def test_a_tied_copy_does_not_take_the_place_of_a_heads_own_layer(port):
    shapes = {"word_embeddings.weight": (9, 4)} | layer("predictions.dense", 4, 4)
    config = {"architectures": ["AlbertForMaskedLM"], "model_type": "albert"}
    source, got = port(shapes, "struct Net { words: Embedding, mlm_dense: Linear }", config)
    same(got["mlm_dense.weight"], source["predictions.dense.weight"].T)


FUSED = """
    struct Attention { qkv: Linear, out: Linear }
    struct Mlp { gate_up: Linear, down: Linear }
    struct Block { ln1: RmsNorm, attn: Attention, ln2: RmsNorm, mlp: Mlp }
    struct Net { wte: Embedding, h: Vec<Block>, ln_f: RmsNorm }
"""


def test_joining_reorders_only_q_and_k_and_can_be_undone(port, tmp_path):
    source, got = port(llama(), FUSED, LLAMA, rotary="reorder")
    q, k, v = (source[f"model.layers.0.self_attn.{each}_proj.weight"] for each in "qkv")
    same(got["h.0.attn.qkv.weight"], np.concatenate([neighbours(q, 4), neighbours(k, 4), v]).T)
    options = {"schema": tmp_path / "net.rs", "match": True, "accept": "match", "rotary": "reorder"}
    burnstore.convert(tmp_path / "hf", tmp_path / "a.bpk", from_pytorch=True, **options)
    back = burnstore.load(tmp_path / "a.bpk", to_pytorch=True, fuse=True)
    assert_same(dict(sorted(back.items())), dict(sorted(source.items())))


@pytest.mark.parametrize("name", ["c_attn", "query_key_value"])
def test_a_fused_layer_is_split_unless_its_heads_may_be_interleaved(name, port):
    shapes = {f"attn.{name}.weight": (4, 12), f"attn.{name}.bias": (12,)}
    shapes |= layer("attn.c_proj", 4, 4)
    rust = "struct A { q: Linear, k: Linear, v: Linear, o: Linear } struct Net { attention: A }"
    if name != "c_attn":
        with refuses("attention.q"):
            port(shapes, rust)
        return
    source, got = port(shapes, rust, {"model_type": "gpt2"})
    same(got["attention.k.weight"], source["attn.c_attn.weight"][:, 4:8])
    same(got["attention.v.bias"], source["attn.c_attn.bias"][8:])
    same(got["attention.o.weight"], source["attn.c_proj.weight"])


def test_the_code_tells_which_numbered_matrix_is_the_gate(port):
    rust = TALKER.replace("glu: SwiGlu, back: Linear", "w1: Linear, w2: Linear, w3: Linear")
    rust += """impl Feed { fn forward(&self, x: Tensor<3>) -> Tensor<3> {
        let gate = self.w2.forward(x.clone());
        self.w3.forward(silu(gate) * self.w1.forward(x)) } }"""
    source, got = port(llama(1), rust, LLAMA, rotary="keep")
    for ours, theirs in {"w1": "up", "w2": "gate", "w3": "down"}.items():
        expected = source[f"model.layers.0.mlp.{theirs}_proj.weight"].T
        same(got[f"blocks.0.ffn.{ours}.weight"], expected)


def test_matrices_that_nothing_tells_apart_are_asked_about(port):
    rust = TALKER.replace("glu: SwiGlu, back: Linear", "a: Linear, b: Linear, c: Linear")
    with refuses(r"blocks\.\{0\.\.1\}\.ffn\.a"):
        port(llama(), rust, LLAMA, rotary="keep")


@pytest.mark.parametrize(("first", "norm"), [(None, "norm_1"), (True, "norm_2")])
def test_the_norms_of_burns_encoder_follow_their_use(first, norm, port):
    rust = "struct Net { stack: TransformerEncoder }"
    source, got = port(bert(), rust, norm_first=first, accept=["match", "norm-order"])
    expected = source["encoder.layer.0.attention.output.LayerNorm.weight"]
    same(got[f"stack.layers.0.{norm}.gamma"], expected)


def test_an_unused_pooler_does_not_take_an_absent_layers_place(port):
    rust = "struct Net { stack: TransformerEncoder, extra: Linear }"
    for name in ("pooler.dense", "unheard_of"):
        with asks("--allow-missing 'extra.*'"):
            port(bert() | layer(name, 4, 4), rust)
        assert (
            "extra.weight" not in port(bert() | layer(name, 4, 4), rust, allow_missing="extra.*")[1]
        )


def test_what_a_layer_has_no_field_for_heads_the_proposal(port):
    shapes = llama() | {f"model.layers.{i}.self_attn.q_norm.weight": (4,) for i in (0, 1)}
    with asks("--accept match") as caught:
        port(shapes, TALKER, LLAMA, rotary="keep", accept=())
    guess, dropped, *_ = caught.value.questions[0].details
    assert guess.startswith("guess: ")
    assert dropped.startswith("dropped: model.layers.*.self_attn.q_norm.*")


def test_gemmas_norms_get_their_one_unless_the_code_adds_it(port):
    config = LLAMA | {"model_type": "gemma"}
    source, got = port(llama(1), TALKER, config, rotary="keep")
    same(got["norm.gamma"], source["model.norm.weight"] + 1)
    own = TALKER.replace("RmsNorm", "Rms") + "struct Rms { weight: Param<Tensor<1>> }"
    own = f"use burn::{{module::Param, tensor::Tensor}};{own}"
    with refuses("minus 1"):
        port(llama(1), own, config, rotary="keep")
    own += "impl Rms { fn forward(&self, x: Tensor<1>) { x * (self.weight.val() + 1.0) } }"
    same(port(llama(1), own, config, rotary="keep")[1]["norm.weight"], source["model.norm.weight"])


def test_a_sequential_becomes_fields_in_the_order_of_their_use(port):
    shapes = layer("body.0", 3, 2, 1, 1) | batch_norm("body.1", 3) | layer("body.10", 4, 3, 1, 1)
    rust = "struct Net { widen: Conv2d, norm: BatchNorm, stem: Conv2d }"
    code = "self.widen.forward(self.norm.forward(self.stem.forward(x)))"
    with refuses("several ways"):  # it could be either order
        port(shapes, f"{rust} impl Net {{ fn forward(&self, x: T) {{ {code} }} }}")
    rust = "struct Net { norm: BatchNorm, widen: Conv2d, stem: Conv2d }"
    source, got = port(shapes, f"{rust} impl Net {{ fn forward(&self, x: T) {{ {code} }} }}")
    same(got["widen.weight"], source["body.10.weight"])


def test_a_shortcut_does_not_make_a_block_a_bottleneck(port):
    shapes = {f"layer.0.{name}.weight": (2, 2, 1, 1) for name in ("conv1", "conv2", "downsample.0")}
    rust = """
        struct Basic { conv1: Conv2d, conv2: Conv2d, skip: Option<Conv2d> }
        struct Deep { conv1: Conv2d, conv2: Conv2d, conv3: Conv2d, skip: Option<Conv2d> }
        enum Block { Deep(Deep), Basic(Basic) }
        struct Net { blocks: Vec<Block> }"""
    source, got = port(shapes, rust)
    same(got["blocks.0.Basic.skip.weight"], source["layer.0.downsample.0.weight"])


def test_numbers_that_count_otherwise_do_not_mislead(port):
    shapes = {f"{name}.weight": (2, 2, 1) for name in ("conv1", "conv2")}
    source, got = port(shapes, "struct Net { conv0: Conv1d, conv1: Conv1d }")
    same(got["conv1.weight"], source["conv2.weight"])
    with refuses("conv3"):
        rust = "struct Net { conv1: Conv1d, conv2: Conv1d, conv3: Conv1d }"
        port(shapes | {"stem.weight": (2, 2, 1)}, rust)


def test_a_list_whose_widths_chain_backwards_is_asked_about(port):
    shapes = layer("up.0.conv", 2, 4, 1) | layer("up.1.conv", 4, 8, 1)
    with refuses("the Vec may be reversed"):
        port(shapes, "struct Step { conv: Conv1d } struct Net { steps: Vec<Step> }")


def test_a_bare_matrix_is_never_turned_by_guess(port):
    rust = "use burn::{module::Param, tensor::Tensor}; struct Net { mix: Param<Tensor<2>> }"
    source, got = port({"model.mix": (3, 3)}, rust)
    same(got["mix"], source["model.mix"])
    with asks("--kind mix Linear", "--kind mix Conv1D"):
        port({"mix": (3, 3)}, "struct Net { mix: Linear }")


def test_a_matrix_of_the_authors_own_layer_goes_by_the_code(port):
    rust = "use burn::{module::Param, tensor::Tensor}; struct Own { weight: Param<Tensor<2>> }"
    rust += "struct Net { proj: Own }"
    with asks("--kind proj Linear", "--kind proj Param"):
        port({"proj.weight": (3, 3)}, rust)
    rust += "impl Own { fn forward(&self, x: T) { x.matmul(self.weight.val().transpose()) } }"
    source, got = port({"proj.weight": (3, 3)}, rust)
    assert_same(got, source)


def test_a_mirror_of_the_source_needs_no_matching(port):
    rust = "use burn::{module::Param, tensor::Tensor}; struct Net { attn: Own }"
    rust += "struct Own { in_proj_weight: Param<Tensor<2>>, out_proj: Linear }"
    source, got = port({"attn.in_proj_weight": (6, 2), "attn.out_proj.weight": (2, 2)}, rust)
    same(got["attn.in_proj_weight"], source["attn.in_proj_weight"])


def test_a_checkpoint_can_be_the_schema(port, tmp_path):
    _, expected = port(llama(), TALKER, LLAMA, rotary="keep")
    burnstore.save({n: np.zeros_like(a) for n, a in expected.items()}, tmp_path / "blank.bpk")
    options = {"rotary": "keep", "schema": tmp_path / "blank.bpk", "root": None}
    options["kind"] = {"*_proj": "Linear"}
    got = port(llama(), TALKER, LLAMA, **options)[1]
    assert_same(dict(sorted(got.items())), dict(sorted(expected.items())))


@pytest.mark.parametrize("prefix", ["module.", "_orig_mod.", "module._orig_mod."])
@pytest.mark.parametrize(
    "options", [{}, {"match": False}, {"match": False, "schema": None, "root": None}]
)
def test_wrappers_prefixes_are_understood(prefix, options, port):
    source, got = port(layer(f"{prefix}fc", 3, 2), "struct Net { fc: Linear }", **options)
    same(got["fc.weight"], source[f"{prefix}fc.weight"].T)


@pytest.mark.parametrize(
    ("shapes", "rust", "told"),
    [
        ({"c.weight_orig": (2, 2, 1)}, "c: Conv1d", "remove the parametrization"),
        ({"embed.weight": (9, 2)}, "embed: Embedding, lm_head: Linear", "ties the head"),
        ({f"{n}.weight": (2, 2) for n in "qkv"}, "qkv: Linear", "must be joined"),
        ({"qkv.weight": (6, 2)}, "q: Linear, k: Linear, v: Linear", "must be split"),
        ({"q.weight": (2, 2)}, "q: Linear, rope: RotaryEncoding", 'rotary="reorder"'),
        (bert(), "stack: TransformerEncoder", r"missing: stack\.layers\.N\.norm_1\.gamma"),
        (llama(), "a: Linear", r"model\.layers\.\{0\.\.1\}\.mlp\.up_proj\.weight \[12, 8\]"),
    ],
)
def test_without_match_each_case_is_named_and_no_rename_is_offered(shapes, rust, told, port):
    with refuses(told) as caught:
        port(shapes, f"struct Net {{ {rust} }}", LLAMA, match=False)
    assert "nearest" not in str(caught.value)
    assert "rename=" not in str(caught.value)


def test_an_identical_path_wins_over_the_same_words(port):
    names = ("attn_token_to_image", "attn_image_to_token")
    shapes = {f"{a}.{n}_proj.weight": (2, 2) for a in names for n in "qkv"} | layer(
        "neck.0", 2, 2, 1
    )
    rust = "struct A { q_proj: Linear, k_proj: Linear, v_proj: Linear }"
    source, got = port(
        shapes, f"{rust} struct Net {{ {names[1]}: A, {names[0]}: A, neck0: Conv1d }}"
    )
    same(got[f"{names[0]}.k_proj.weight"], source[f"{names[0]}.k_proj.weight"].T)


def test_a_gap_does_not_unsettle_its_neighbours(port):
    shapes = (
        layer("a.body.0", 2, 2) | layer("a.body.1", 2, 2) | layer("b.0", 2, 2) | layer("b.1", 2, 2)
    )
    rust = "struct Two { one: Linear, two: Linear } struct A { body: Two, gone: Conv1d }"
    with asks() as caught:
        port(shapes, f"{rust} struct Net {{ a: A, b: Two }}")
    assert [each.text.partition(":")[0] for each in caught.value.questions] == ["a.gone"]


def test_nested_sequentials_align_in_order(port):
    shapes = layer("body.0.0", 8, 2) | layer("body.0.2", 2, 4) | layer("body.1.0", 2, 2, 1)
    rust = "struct Glu { wide: Linear, back: Linear } struct Net { feed: Glu, last: Conv1d }"
    source, got = port(shapes, rust)
    same(got["feed.back.weight"], source["body.0.2.weight"].T)


def test_a_vec_leaves_the_ends_of_a_sequential_to_its_neighbours(port):
    shapes = {name: shape for at in range(4) for name, shape in layer(f"net.{at}", 2, 2).items()}
    source, got = port(shapes, "struct Net { input: Linear, hidden: Vec<Linear>, output: Linear }")
    same(got["hidden.1.weight"], source["net.2.weight"].T)


def test_the_order_of_use_is_followed_into_other_methods(port):
    rust = """struct Net { b: Linear, a: Linear } impl Net {
        fn first(&self, x: T) -> T { self.a.forward(x) }
        fn forward(&self, x: T) -> T { self.b.forward(self.first(x)) } }"""
    with refuses("several ways"):
        port(layer("net.0", 2, 2) | layer("net.2", 2, 2), rust)


def test_a_linear_and_a_pointwise_convolution_are_one_another(port):
    shapes = layer("to_q", 3, 2) | layer("to_k", 3, 2, 1, 1)
    source, got = port(shapes, "struct Net { q: Conv2d, k: Linear }")
    same(got["q.weight"], source["to_q.weight"][..., None, None])
    same(got["k.weight"], source["to_k.weight"][..., 0, 0].T)


def test_a_long_proposal_fits_a_screen(port):
    names = [a + b for a in "abcdefgh" for b in "xyzjmnpr"]
    shapes = {name: (2,) for each in names for name in layer(f"{each}.ln", 2)}
    fields = ", ".join(f"{each}: A" for each in names)
    with asks("--accept match") as caught:
        rust = f"struct A {{ norm: LayerNorm }} struct Net {{ {fields} }}"
        port(shapes | layer("extra", 2, 2), rust, accept=())
    dropped, pairs, rest = caught.value.questions[0].details
    assert dropped.startswith("dropped: extra.*")
    assert pairs.endswith("and 63 like it")
    assert "65 lines" in rest


def test_a_root_of_countless_fields_is_passed_over(port):
    doubling = "".join(f"struct S{i + 1} {{ a: S{i}, b: S{i} }}" for i in range(40))
    rust = f"struct Net {{ fc: Linear }} struct S0 {{ a: Conv1d }} {doubling}"
    assert "fc.weight" in port(layer("lin", 2, 4), rust, root=None)[1]


def test_a_pair_that_no_name_proves_is_never_silent(port):
    shapes, rust = layer("classifier", 3, 4), "struct Net { fc: Linear }"
    with asks("--accept match") as caught:
        port(shapes | layer("stem", 4, 2, 3, 3), rust.replace("fc", "stem: Conv2d, fc"), accept=())
    assert caught.value.questions[0].details[0].startswith("guess: classifier -> fc")
