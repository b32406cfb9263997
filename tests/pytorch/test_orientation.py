"""A layout is known from evidence, or settled by the user or the target, or the work stops."""

import io
from contextlib import nullcontext

import numpy as np
import pytest
from safetensors.numpy import save
from support import ROOT, asks, assert_same, bpk, ignoring_notices

import burnstore
from burnstore import BurnstoreError, nn

RANDOM = np.random.default_rng(0)


def arrays(**shapes):
    return {n.replace("__", "."): RANDOM.random(shape, np.float32) for n, shape in shapes.items()}


def saved(given, to="bpk", **options):
    burnstore.save(given, output := io.BytesIO(), to=to, **options)
    return output.getvalue()


SQUARE = arrays(fc__weight=(3, 3), fc__bias=3)
BURN = SQUARE | arrays(up__weight=(3, 5), up__bias=5, norm__gamma=3, norm__beta=3)
TORCH = SQUARE | arrays(up__weight=(5, 3), up__bias=5, norm__weight=3, norm__bias=3)
BY_BURN = {"format": "safetensors", "producer": "burn", "version": "0.21.0"}


@pytest.mark.parametrize(
    ("data", "refused"),
    [
        (save(SQUARE), []),
        (save(SQUARE, {"format": "pt"}), ["to_pytorch"]),
        (save(BURN), ["from_pytorch"]),
        (save(TORCH), ["to_pytorch"]),
        (save(SQUARE | arrays(norm__gamma=3, norm__beta=3), BY_BURN), ["from_pytorch"]),
        # Burn's own store, with its adapter for PyTorch.
        (save(TORCH, BY_BURN), ["to_pytorch"]),
        (save(SQUARE, BY_BURN), []),
        (bpk(SQUARE), ["from_pytorch"]),
        # Old BERT has Burn's names, and GPT-2 its shapes.
        (save(arrays(up__weight=(5, 3), up__bias=5, norm__gamma=3, norm__beta=3)), []),
        (save(arrays(up__weight=(3, 5), up__bias=5, norm__weight=3, norm__bias=3)), []),
        *((save(SQUARE, {"format": f}), ["from_pytorch", "to_pytorch"]) for f in ("flax", "mlx")),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else "+".join(value),
)
def test_a_file_is_refused_just_where_it_shows_the_wrong_layout(data, refused):
    for option in ("from_pytorch", "to_pytorch"):
        if option in refused:
            with pytest.raises(BurnstoreError, match="layout already|neither Burn's nor PyTorch's"):
                burnstore.load(data, **{option: True})
        else:
            with ignoring_notices():
                result = burnstore.load(data, **{option: True}, kind={"fc": "Linear"})
            assert "fc.weight" not in result or np.array_equal(
                result["fc.weight"], SQUARE["fc.weight"].T
            )


@pytest.mark.parametrize("to", ["bpk", "mpk", "json.gz", "safetensors"])
def test_pytorchs_layout_is_remembered_in_every_format(to):
    burnstore.convert(
        save(SQUARE, {"format": "pt"}), first := io.BytesIO(), to=to, from_pytorch=False
    )
    burnstore.convert(first.getvalue(), second := io.BytesIO(), to="bpk", from_pytorch=False)
    for data in (first.getvalue(), second.getvalue()):
        with pytest.raises(BurnstoreError, match="PyTorch's layout already"):
            burnstore.load(data, to_pytorch=True)
        assert np.array_equal(
            burnstore.load(data, from_pytorch=True)["fc.weight"], SQUARE["fc.weight"].T
        )


def test_conventional_names_need_no_notice_and_strict_stops_there():
    state = {f"layers.{n}.q_proj.weight": SQUARE["fc.weight"] for n in (0, 1, 2, 5)}
    data = save(state | arrays(wte__weight=(4, 3), final_norm__weight=3) | SQUARE)
    result = burnstore.load(data, from_pytorch=True)
    assert np.array_equal(result["layers.5.q_proj.weight"], SQUARE["fc.weight"].T)
    assert result["wte.weight"].shape == (4, 3) and "final_norm.gamma" in result
    with asks("--kind 'layers.*.q_proj' Linear"):
        burnstore.load(data, from_pytorch=True, strict=True)
    kind = {"layers.*.q_proj": "Linear", "wte": "Embedding", "final_norm": "RmsNorm"}
    assert "final_norm.gamma" in burnstore.load(data, from_pytorch=True, strict=True, kind=kind)


def test_a_conventional_name_decides_on_the_way_to_pytorch_too():
    data = bpk(state := arrays(lm_head__weight=(3, 3)))
    assert_same(
        burnstore.load(data, to_pytorch=True), {"lm_head.weight": state["lm_head.weight"].T}
    )
    with asks("--kind lm_head Embedding"):
        burnstore.load(data, to_pytorch=True, strict=True)


TWO = arrays(a__weight=(3, 3), a__bias=3, b__weight=(3, 3), b__bias=3)
COLUMN = "LinearConfig::new(3, 3).with_layout(LinearLayout::Col).init(device)"
ROW = "LinearConfig::new(3, 3).init(device)"


@pytest.mark.parametrize(
    "body",
    [
        f"let a = {COLUMN}; let b = {ROW}; Self {{ a, b }}",
        f"Net {{ b: {ROW}, a: {COLUMN} }}",
        f"let fc = {COLUMN}; let first = fc; let fc = {ROW}; Self {{ a: first, b: fc }}",
        f"let make = || {COLUMN}; Self {{ a: make(), b: plain(device) }}",
        "let both = LinearConfig::new(3, 3);"
        " Self { a: both.clone().with_layout(nn::LinearLayout::Col).init(d), b: both.init(d) }",
    ],
)
def test_rust_source_shows_the_column_layout(body, tmp_path):
    (source := tmp_path / "net.rs").write_text(
        "#[derive(Module)] struct Net { a: Linear, b: Linear }"
        f" impl Net {{ fn new(device: &Device) -> Self {{ {body} }} }}"
        f" fn plain(device: &Device) -> Linear {{ {ROW} }}"
    )
    expected = TWO | {"b.weight": TWO["b.weight"].T}
    assert_same(burnstore.load(save(TWO), from_pytorch=True, schema=source), expected)
    assert_same(burnstore.load(bpk(expected), to_pytorch=True, schema=source), TWO)


def test_a_layout_that_the_source_computes_is_not_guessed(tmp_path):
    (source := tmp_path / "net.rs").write_text(
        "#[derive(Module)] struct Net { a: Linear, b: Linear } fn new(way: LinearLayout) -> Net"
        f" {{ Net {{ a: LinearConfig::new(3, 3).with_layout(way).init(d), b: {ROW} }} }}"
    )
    with asks("--kind a Linear", "--kind a Conv1D"):
        burnstore.load(save(TWO), from_pytorch=True, schema=source)


def test_a_module_shows_the_column_layout():
    class Net(burnstore.Module):
        a: nn.Linear
        b: nn.Linear

    net = Net(nn.Linear(3, 3, layout="col"), nn.Linear(3, 3))
    net.load_from(burnstore.PytorchStore.from_bytes(save(TWO)))
    assert np.array_equal(net.a.weight.value, TWO["a.weight"])
    assert np.array_equal(net.b.weight.value, TWO["b.weight"].T)
    assert_same(burnstore.load(saved(net, "safetensors", to_pytorch=True)), TWO)


def test_a_checkpoints_oblong_linears_speak_for_its_square_ones():
    state = SQUARE | arrays(out__weight=(2, 3), out__bias=2)
    assert_same(burnstore.load(save(state), from_pytorch=True, schema=bpk(state)), state)
    state |= arrays(up__weight=(5, 3), up__bias=5)
    mixed = bpk(state | {"up.weight": state["up.weight"].T})
    with asks("--kind fc Linear", "--kind fc Conv1D"):
        burnstore.load(save(state), from_pytorch=True, schema=mixed)


def layer(norms):
    state = arrays(self_attn__in_proj_weight=(6, 2), self_attn__in_proj_bias=6)
    state |= arrays(self_attn__out_proj__weight=(2, 2), self_attn__out_proj__bias=2)
    if norms == 3:
        state |= {name.replace("self_", "multihead_"): each for name, each in state.items()}
    state |= arrays(
        linear1__weight=(4, 2), linear1__bias=4, linear2__weight=(2, 4), linear2__bias=2
    )
    for n in range(1, norms + 1):
        state |= {f"norm{n}.{field}": np.full(2, n, "f4") for field in ("weight", "bias")}
    return {f"stack.layers.0.{name}": array for name, array in state.items()}


def order(result, norms):
    """The number of PyTorch's norm that each of Burn's holds."""
    return [result[f"stack.layers.0.norm_{n + 1}.gamma"][0] for n in range(norms)]


@pytest.mark.parametrize(
    ("name", "first"), [("TransformerEncoder", [2, 1]), ("TransformerDecoder", [2, 3, 1])]
)
def test_norm_first_comes_from_the_option_or_the_source_or_is_asked_for(name, first, tmp_path):
    state, usual = layer(norms := len(first)), sorted(first)
    data, source = save(state), tmp_path / "net.rs"
    with asks("--norm-first", "--no-norm-first"):
        burnstore.load(data, from_pytorch=True)
    assert order(burnstore.load(data, from_pytorch=True, norm_first=False), norms) == usual
    for setting, expected in (
        ("", usual),
        (".with_norm_first(true)", first),
        (".with_norm_first(x)", None),
    ):
        source.write_text(
            f"#[derive(Module)] struct Net {{ stack: {name} }} fn main() {{ train(Config::new("
            f"{name}Config::new(2, 4, 1, 1){setting})); }}"
            " impl Config { fn init(&self) -> Net { Net { stack: self.stack.init(d) } } }"
        )
        with nullcontext() if expected else asks("--norm-first"):
            assert order(burnstore.load(data, from_pytorch=True, schema=source), norms) == expected
    for to, options in (("bpk", {}), ("mpk", {"norm_first": True})):
        burnstore.convert(data, output := io.BytesIO(), to=to, from_pytorch=True, norm_first=True)
        assert order(burnstore.load(output.getvalue()), norms) == first
        assert_same(burnstore.load(output.getvalue(), to_pytorch=True, fuse=True, **options), state)


def test_the_order_of_norms_survives_a_rename():
    burnstore.convert(
        save(layer(2)), pack := io.BytesIO(), to="bpk", from_pytorch=True, norm_first=True
    )
    burnstore.convert(pack.getvalue(), moved := io.BytesIO(), to="bpk", rename={"^stack": "a.b"})
    back = burnstore.load(moved.getvalue(), to_pytorch=True, fuse=True)
    assert back["a.b.layers.0.norm1.weight"][0] == 1


def test_a_hugging_face_folder_is_a_schema(tmp_path):
    (tmp_path / "model.safetensors").write_bytes(save(TORCH, {"format": "pt"}))
    burn = burnstore.load(save(TORCH), from_pytorch=True, schema=tmp_path)
    assert np.array_equal(burn["up.weight"], TORCH["up.weight"].T)
    assert_same(burnstore.load(bpk(burn), to_pytorch=True, schema=tmp_path), TORCH)
    with pytest.raises(burnstore.SchemaError, match="missing: (up|norm)"):
        burnstore.load(save(SQUARE), schema=tmp_path)


def test_files_of_the_first_release_still_know_their_way_back():
    folder = ROOT / "tests" / "fixtures" / "released"
    original = burnstore.load(folder / "torch-source.safetensors")
    assert_same(burnstore.load(folder / "from-pytorch.bpk", to_pytorch=True, fuse=True), original)
