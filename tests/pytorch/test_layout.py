"""Names and layout between PyTorch and Burn, with NumPy arrays in place of torch's tensors."""

import json
import re
import shlex

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from support import ROOT, asks, assert_same, bpk, bpk_header, mpk, param, run_cli

import burnstore

RANDOM = np.random.default_rng(0)


def arrays_of(shapes):
    return {name: RANDOM.random(shape, np.float32) for name, shape in shapes.items()}


def linear(path, inputs, outputs):
    return {f"{path}.weight": (outputs, inputs), f"{path}.bias": (outputs,)}


def conv1d(path, inputs, outputs):
    return {f"{path}.weight": (inputs, outputs), f"{path}.bias": (outputs,)}


@pytest.fixture
def imported(tmp_path):
    """Converts arrays of these shapes. Gives them, the result and the report."""

    def convert(shapes, rust=None, **options):
        state = arrays_of(shapes)
        save_file(state, tmp_path / "in.safetensors")
        if rust:
            options["schema"] = tmp_path / "model.rs"
            options["schema"].write_text(re.sub("(struct|enum) ", r"#[derive(Module)] \1 ", rust))
        paths = tmp_path / "in.safetensors", tmp_path / "out.bpk"
        report = burnstore.convert(*paths, from_pytorch=True, overwrite=True, **options)
        return state, burnstore.load(paths[1]), report

    return convert


def turned(state, result):
    """The matrices that were transposed. All the others must be unchanged."""
    names = {name for name in state.keys() & result.keys() if (state[name].ndim == 2)}
    changed = {name for name in names if not np.array_equal(state[name], result[name])}
    assert all(np.array_equal(state[name].T, result[name]) for name in changed)
    return {name.removesuffix(".weight") for name in changed}


def test_shapes_tell_linears_norms_and_convolutions(imported, tmp_path):
    statistics = dict.fromkeys(["weight", "bias", "running_mean", "running_var"], (3,))
    shapes = linear("embed", 2, 3) | linear("b", 3, 3) | {"c.weight": (2, 2, 1, 1), "pos": (4, 4)}
    shapes |= {f"n.{field}": shape for field, shape in statistics.items()}
    shapes |= {"n.num_batches_tracked": (), "m.weight": (3,), "m.bias": (3,), "block.gamma": (3,)}
    state, result, report = imported(shapes)
    expected = {re.sub(r"^([nm])\.bias", r"\1.beta", name): array for name, array in state.items()}
    expected = {re.sub(r"^([nm])\.weight", r"\1.gamma", k): v for k, v in expected.items()}
    expected |= {name: state[name].T for name in ("embed.weight", "b.weight")}
    del expected["n.num_batches_tracked"]
    assert_same(result, expected)
    assert report.notices == []
    kinds = bpk_header((tmp_path / "out.bpk").read_bytes())["metadata"]["burnstore.kinds"]
    assert json.loads(kinds) == {
        "embed": "Linear",
        "b": "Linear",
        "c": "Conv2d",
        "n": "BatchNorm",
        "m": "LayerNorm",
    }


@pytest.mark.parametrize(
    ("path", "kind"),
    [
        *((name, "Embedding") for name in ["wte", "shared", "embed_tokens", "tok_embeddings"]),
        *((name, "Embedding") for name in ["embed_in", "relative_attention_bias"]),
        *((name, "Linear") for name in ["lm_head", "embed_out", "output"]),
        *((name, "Linear") for name in ["q_proj", "fc1", "attn.q", "mlp.wi_0", "attn.to_out.0"]),
        *(
            (name, None)
            for name in ["a", "0", "v", "query", "patch_embed", "value_embedding", "time_embed.2"]
        ),
        # Published models use each of these for both kinds.
        *((name, None) for name in ["pos_embed", "attn.q_embed", "embedding", "time_proj", "head"]),
    ],
)
def test_a_name_decides_only_where_it_is_plain(imported, path, kind):
    shapes = {f"{path}.weight": (4, 4)}
    if kind is None:
        with pytest.raises(burnstore.BurnstoreError, match="its kind is unknown"):
            imported(shapes)
    else:
        assert turned(*imported(shapes)[:2]) == ({path} if kind == "Linear" else set())


def test_siblings_tell_a_square_conv1d_from_a_square_linear(imported):
    old = conv1d("old.c_attn", 2, 6) | conv1d("old.c_proj", 2, 2)
    new = linear("new.c_attn", 2, 6) | linear("new.c_proj", 2, 2)
    assert turned(*imported(old | new)[:2]) == {"new.c_attn", "new.c_proj"}
    assert turned(*imported(old, include="*.c_proj.weight")[:2]) == set()
    with asks("--kind pool Linear", "--kind pool Conv1D"):
        imported(old | linear("pool", 2, 2))


def test_config_json(imported, tmp_path):
    shapes = conv1d("c_proj", 2, 2) | {"table.weight": (11, 2), "lm_head.weight": (11, 2)}
    with pytest.raises(burnstore.BurnstoreError, match="2 questions"):
        imported(shapes)
    (tmp_path / "config.json").write_text('{"model_type": "gpt2", "vocab_size": 11}')
    assert turned(*imported(shapes)[:2]) == {"lm_head"}


def test_the_options_in_the_error_settle_it(tmp_path):
    shapes = {f"blocks.{n}.mix.weight": (3, 3) for n in range(3)} | {"o'd[d].weight": (2, 3)}
    save_file(state := arrays_of(shapes | linear("fc", 2, 3)), tmp_path / "a.safetensors")
    command = ["convert", tmp_path / "a.safetensors", tmp_path / "a.bpk", "--from-pytorch"]
    stopped = run_cli(*command, "--dry-run")
    assert stopped.returncode == 1
    assert "fc.weight: Linear, transposed (its bias is as long as dimension 0)" in stopped.stderr
    options = re.findall("answer: (--kind .* Linear)", stopped.stderr)
    assert len(options) == 2
    assert run_cli(*command, *shlex.split(" ".join(options))).returncode == 0
    assert len(turned(state, burnstore.load(tmp_path / "a.bpk"))) == 5


def test_the_users_rule_comes_first_and_the_most_exact_wins(imported):
    shapes = linear("a", 2, 3) | {"b.weight": (3, 3), "c.weight": (3, 3), "bare": (2, 3)}
    kind = [("a", "Embedding"), ("c.weight", "embedding"), ("*", "Linear")]
    state, result, _ = imported(shapes, kind=kind)
    assert turned(state, result) == {"b"}
    with pytest.raises(burnstore.BurnstoreError, match='"z": "RmsNorm"} matches no module'):
        imported(shapes, kind=[*kind, ("z", "RMSNorm")])
    assert turned(*imported(shapes, kind=[*kind, ("bare", "Linear")])[:2]) == {"b", "bare"}
    with pytest.raises(ValueError, match="does not suit b.weight"):
        imported(shapes, kind={"b": "Conv1d"})
    with pytest.raises(ValueError, match="not a kind of module"):
        imported(shapes, kind={"b": "Dense"})


def test_a_lone_vector(imported):
    shapes = {"n.weight": (3,)}
    for field, kind in (("gamma", "RmsNorm"), ("alpha", "PRelu")):
        for schema in (
            {"rust": f"struct M<B> {{ n: {kind}<B> }}"},
            {"schema": bpk(arrays_of({f"n.{field}": (3,)}))},
            {"kind": {"n": kind}},
        ):
            state, result, _ = imported(shapes, **schema)
            assert_same(result, {f"n.{field}": state["n.weight"]})
    with asks("--kind n RmsNorm", "--kind n PRelu", "--kind n Param"):
        imported(shapes)
    assert list(imported(shapes, kind={"n": "Param"})[1]) == ["n.weight"]


def test_a_variant_is_inserted_and_two_candidates_are_an_error(imported):
    shapes = {"b.0.weight": (2, 2, 1, 1)}
    rust = "enum L<B> { Dense(Linear<B>), Conv(Conv2d<B>) %s } struct M<B> { b: Vec<L<B>> }"
    for schema in (
        {"rust": rust % ""},
        {"schema": bpk(arrays_of({"b.0.Conv.weight": (2, 2, 1, 1)}))},
    ):
        assert list(imported(shapes, **schema)[1]) == ["b.0.Conv.weight"]
    with asks("--kind b.0 ConvTranspose2d"):
        imported(shapes, rust % ", Up(ConvTranspose2d<B>)")
    chosen = imported(shapes, rust % ", Up(ConvTranspose2d<B>)", kind={"b.0": "ConvTranspose2d"})
    assert list(chosen[1]) == ["b.0.Up.weight"]
    with pytest.raises(burnstore.SchemaError, match="Conv, Same") as caught:
        imported(shapes, rust % ", Same(Conv2d<B>)")
    rename = caught.value.questions[0].answers[-1].keywords["rename"]
    assert list(imported(shapes, rust % ", Same(Conv2d<B>)", rename=rename)[1]) == [
        "b.0.Same.weight"
    ]


def test_gaps_close_only_where_the_schema_has_none(imported, tmp_path):
    shapes = {f"{path}.{index}.weight": (2, 2) for path in "ab" for index in range(0, 11, 2)}
    rust = "struct M<B> { a: Vec<Linear<B>>, b: Vec<Option<Linear<B>>> }"
    names = {name: name for name in shapes} | {
        f"a.{2 * n}.weight": f"a.{n}.weight" for n in range(6)
    }
    flat = bpk(arrays_of(dict.fromkeys(names.values(), (2, 2))))
    for schema in ({"rust": rust}, {"schema": flat, "kind": {"*": "Linear"}}):
        state, result, _ = imported(shapes, **schema)
        assert_same(result, {names[name]: array.T for name, array in state.items()})
        assert_same(burnstore.load(tmp_path / "out.bpk", to_pytorch=True), state)


def test_a_schema_outranks_names_and_still_knows_conv1d(imported):
    shapes = {"proj.weight": (3, 3), "embed.weight": (3, 3), "own.weight": (3, 3)}
    shapes |= conv1d("h.c_fc", 2, 4) | conv1d("h.c_proj", 2, 2)
    rust = """struct Own<B> { weight: Param<Tensor<B, 2>> }
        struct H<B> { c_fc: Linear<B>, c_proj: Linear<B> }
        struct M<B> { proj: Embedding<B>, embed: Linear<B>, own: Own<B>, h: H<B> }"""
    with asks("--kind own Linear", "--kind own Param"):
        imported(shapes, rust)
    state, result, _ = imported(shapes, rust, kind={"own": "Param"})
    assert turned(state, result) == {"embed"}
    with pytest.raises(burnstore.SchemaError, match="unused: extra.weight"):
        imported(shapes | {"extra.weight": (2, 2)}, rust)


LSTM = {"r.weight_ih_l0": (8, 3), "r.weight_hh_l0": (8, 2), "r.bias_ih_l0": (8,)}


@pytest.mark.parametrize(
    ("field", "path"),
    [("Lstm<B>", "r"), ("Vec<Lstm<B>>", "r.0"), ("Option<Lstm<B>>", "r"), (None, "r")],
)
def test_gates_follow_pytorchs_order(imported, field, path):
    state, result, _ = imported(LSTM, field and f"struct M<B> {{ r: {field} }}")
    for part, gate in enumerate(["input", "forget", "cell", "output"]):
        rows, prefix = slice(2 * part, 2 * part + 2), f"{path}.{gate}_gate"
        assert np.array_equal(result[f"{prefix}.input_transform.bias"], state["r.bias_ih_l0"][rows])
        hidden = result[f"{prefix}.hidden_transform.weight"]
        assert np.array_equal(hidden, state["r.weight_hh_l0"][rows].T)


def test_fused_weights_stay_whole_where_that_is_wanted(imported):
    fields = "weight_ih_l0: Param<Tensor<B, 2>>, weight_hh_l0: Param<Tensor<B, 2>>"
    rust = f"struct R<B> {{ {fields}, bias_ih_l0: Param<Tensor<B, 1>> }} struct M<B> {{ r: R<B> }}"
    for options in ({"rust": rust}, {"kind": {"r": "Param"}}):
        state, result, _ = imported(LSTM, **options)
        assert_same(result, state)
    with pytest.raises(burnstore.BurnstoreError, match='no projection.*kind={"r": "Param"}'):
        imported(LSTM | {"r.weight_hr_l0": (2, 2)})


def test_fusing_is_asked_for_and_needs_every_part(imported, tmp_path):
    shapes = {"a.in_proj_weight": (6, 2), "a.in_proj_bias": (6,)} | linear("a.out_proj", 2, 2)
    state, _, _ = imported(shapes)
    pack = tmp_path / "out.bpk"
    apart = burnstore.load(pack, to_pytorch=True)
    assert np.array_equal(apart["a.key.weight"], state["a.in_proj_weight"][2:4])
    assert_same(burnstore.load(pack, to_pytorch=True, fuse=True), state)
    half = burnstore.load(pack, to_pytorch=True, fuse=True, dtype="f16")
    assert_same(half, {name: array.astype(np.float16) for name, array in state.items()})
    with pytest.raises(burnstore.BurnstoreError, match="made of several tensors"):
        burnstore.load(pack, to_pytorch=True, fuse=True, exclude="a.key.*")


def test_a_record_shows_its_kinds_and_its_burnpack_keeps_them(tmp_path):
    a, b, c, gamma = arrays_of({"a": (3, 3), "b": (3, 3), "c": (3, 3), "g": (3,)}).values()
    item = {
        "table": {"weight": param(a)},
        "embed": {"weight": param(b), "bias": None},
        "steps": [{"Dense": {"weight": param(c), "bias": None}}],
        "scale": {"gamma": param(gamma), "epsilon": None},
    }
    expected = {
        "table.weight": a,
        "embed.weight": b.T,
        "steps.0.weight": c.T,
        "scale.weight": gamma,
    }
    burnstore.convert(mpk(item), tmp_path / "a.bpk")
    burnstore.convert(tmp_path / "a.bpk", tmp_path / "b.bpk")
    assert (tmp_path / "a.bpk").read_bytes() == (tmp_path / "b.bpk").read_bytes()
    for source in (mpk(item), tmp_path / "a.bpk"):
        burnstore.convert(source, tmp_path / "a.safetensors", to_pytorch=True, overwrite=True)
        assert_same(load_file(tmp_path / "a.safetensors"), expected)
        with safe_open(tmp_path / "a.safetensors", "numpy") as file:
            assert file.metadata()["format"] == "pt"


def test_a_burnpack_without_kinds_is_not_guessed_at(tmp_path):
    state = arrays_of({"a.weight": (3, 3)})
    with asks("--kind a Linear", "--kind a Embedding"):
        burnstore.load(bpk(state), to_pytorch=True)
    burnstore.convert(bpk(state), tmp_path / "a.bpk", kind={"a": "Linear"})
    assert turned(state, burnstore.load(tmp_path / "a.bpk", to_pytorch=True)) == {"a"}


def test_conv1d_comes_back_even_after_a_rename(imported, tmp_path):
    state, _, _ = imported(conv1d("h.c_fc", 2, 4) | conv1d("h.c_proj", 2, 2))
    assert_same(burnstore.load(tmp_path / "out.bpk", to_pytorch=True), state)
    burnstore.convert(tmp_path / "out.bpk", tmp_path / "b.bpk", rename=("^h", "g"))
    back = burnstore.load(tmp_path / "b.bpk", to_pytorch=True, rename=("^g", "h"))
    assert_same(back, state)


def test_a_declared_param_comes_back_without_its_rule(imported, tmp_path):
    state, _, _ = imported({"weight": (2, 2), "scale": (2,)}, kind={"weight": "Param"})
    assert_same(burnstore.load(tmp_path / "out.bpk", to_pytorch=True), state)


def test_a_layout_is_not_changed_twice(imported, tmp_path):
    imported(linear("a", 2, 2))
    with pytest.raises(burnstore.BurnstoreError, match="Burn's layout already"):
        burnstore.load(tmp_path / "out.bpk", from_pytorch=True)
    burnstore.convert(tmp_path / "out.bpk", tmp_path / "a.safetensors", to_pytorch=True)
    with pytest.raises(burnstore.BurnstoreError, match="PyTorch's layout already"):
        burnstore.load(tmp_path / "a.safetensors", to_pytorch=True)


def test_tied_weights_part_ways_when_one_is_transposed():
    [table] = arrays_of({"table": (3, 3)}).values()
    item = {"embed": {"weight": param(table)}, "head": {"weight": param(table), "bias": None}}
    with burnstore.open(mpk(item), to_pytorch=True) as result:
        embed, head = result.values()
        assert embed.param_id != head.param_id
        assert np.array_equal(embed.numpy().T, head.numpy())


def test_a_field_that_is_a_keyword_in_rust(imported, tmp_path):
    flat = bpk(arrays_of(conv1d("r#final", 2, 3)))
    for schema in ({"rust": "struct M<B> { r#final: Linear<B> }"}, {"schema": flat}):
        state, result, _ = imported(linear("final", 2, 3), **schema)
        assert np.array_equal(result["r#final.weight"], state["final.weight"].T)
        assert_same(burnstore.load(tmp_path / "out.bpk", to_pytorch=True), state)


def test_types_that_the_source_does_not_define(imported):
    rust = "struct Other<B> { x: Elsewhere<B> } struct M<B> { a: Linear<B> }"
    assert turned(*imported({"a.weight": (2, 2)}, rust)[:2]) == {"a"}
    with pytest.raises(burnstore.SchemaError, match="Elsewhere"):
        imported({"x.weight": (2, 2)}, rust)


def test_a_quantized_matrix_needs_dequantize():
    source = ROOT / "tests" / "fixtures" / "0.21" / "quantized-full.mpk"
    options = {"to_pytorch": True, "kind": {"floats.0": "Linear"}}
    with pytest.raises(burnstore.BurnstoreError, match="dequantize=True"):
        burnstore.load(source, **options)
    result = burnstore.load(source, dequantize=True, **options)
    assert turned(burnstore.load(source), result) == {"floats.0"}


def test_attention_that_pytorch_has_no_module_for_is_not_fused():
    source = ROOT / "tests" / "fixtures" / "0.21" / "layers20-full.mpk"
    result = burnstore.load(source, to_pytorch=True, fuse=True)
    assert np.array_equal(result["cross.key.weight"], burnstore.load(source)["cross.key.weight"].T)
