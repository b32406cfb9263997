"""Every route into Burn's layout gives the same bits, and every route back gives the source's.

The expected tensors are computed here with NumPy. A route may refuse only where a case says so.
"""

import io
import json
from dataclasses import dataclass, field

import pytest
from pytorch.ports import batch_norm, lay_out, layer, neighbours
from support import asks, assert_same

import burnstore
from burnstore import Module, nn

pytestmark = pytest.mark.filterwarnings("ignore::burnstore.BurnstoreWarning")

ROPE = {"hidden_size": 8, "num_attention_heads": 2, "rope_theta": 1e4}
ATTENTION = {f"attn.{name}_proj.weight": (8, 8) for name in "qkvo"}
ATTENTION_RUST = "struct A { q_proj: Linear, k_proj: Linear, v_proj: Linear, o_proj: Linear }"
LSTM = {f"r.weight_{side}_l0": (8, 2) for side in ("ih", "hh")}
LSTM |= {f"r.bias_{side}_l0": (8,) for side in ("ih", "hh")}
ENCODER = {"self_attn.in_proj_weight": (12, 4), "self_attn.in_proj_bias": (12,)}
ENCODER |= layer("self_attn.out_proj", 4, 4) | layer("linear1", 6, 4) | layer("linear2", 4, 6)
ENCODER |= layer("norm1", 4) | layer("norm2", 4)


class Attention(Module):
    q_proj: nn.Linear
    k_proj: nn.Linear
    v_proj: nn.Linear
    o_proj: nn.Linear


def holder(**fields):
    """An instance of a new `Module` class that has these fields."""
    types = {
        name: list[type(value[0])] if isinstance(value, list) else type(value)
        for name, value in fields.items()
    }
    return type("Net", (Module,), {"__annotations__": types})(**fields)


def attention():
    return Attention(*(nn.Linear(8, 8, bias=False) for _ in range(4)))


def torch_attention(torch):
    linears = {f"{name}_proj": torch.nn.Linear(8, 8, bias=False) for name in "qkvo"}
    return torch.nn.ModuleDict(linears)


@dataclass
class Case:
    shapes: dict
    rust: str
    module: object
    """Builds the model as a `Module`."""
    torch_fields: object
    """Builds the fields of the original torch module."""
    expected: object
    """Gives some of Burn's tensors, from the source's."""
    config: dict = field(default_factory=dict)
    options: dict = field(default_factory=dict)
    store_refuses: bool = False
    """The store is given no `rotary`, so it must stop where the order is in question."""


CASES = {
    "gaps": Case(
        layer("net.0", 4, 3) | layer("net.2", 4, 4),
        "struct Net { net: Vec<Linear> }",
        lambda: holder(net=[nn.Linear(3, 4), nn.Linear(4, 4)]),
        lambda t: {"net": t.nn.Sequential(t.nn.Linear(3, 4), t.nn.ReLU(), t.nn.Linear(4, 4))},
        lambda s: {"net.1.weight": s["net.2.weight"].T},
    ),
    "convolution": Case(
        layer("conv", 2, 2, 1, 1) | batch_norm("bn", 2),
        "struct Net { conv: Conv2d, bn: BatchNorm }",
        lambda: holder(conv=nn.Conv2d(2, 2, 1), bn=nn.BatchNorm(2)),
        lambda t: {"conv": t.nn.Conv2d(2, 2, 1), "bn": t.nn.BatchNorm2d(2)},
        lambda s: {"conv.weight": s["conv.weight"], "bn.gamma": s["bn.weight"]},
    ),
    "lstm": Case(
        LSTM,
        "struct Net { r: Lstm }",
        lambda: holder(r=nn.Lstm(2, 2)),
        lambda t: {"r": t.nn.LSTM(2, 2)},
        lambda s: {"r.cell_gate.hidden_transform.weight": s["r.weight_hh_l0"][4:6].T},
    ),
    "norm first": Case(
        {f"enc.layers.0.{name}": shape for name, shape in ENCODER.items()},
        "struct Net { enc: TransformerEncoder }",
        lambda: holder(enc=nn.TransformerEncoder(4, 6, 2, 1, norm_first=True)),
        lambda t: {
            "enc": t.nn.TransformerEncoder(
                t.nn.TransformerEncoderLayer(4, 2, 6, norm_first=True), 1, None, False
            )
        },
        lambda s: {"enc.layers.0.norm_2.gamma": s["enc.layers.0.norm1.weight"]},
        {"norm_first": True},
    ),
    "rotary": Case(
        ATTENTION,
        ATTENTION_RUST + "struct Net { attn: A }",
        lambda: holder(attn=attention()),
        lambda t: {"attn": torch_attention(t)},
        lambda s: {
            "attn.k_proj.weight": neighbours(s["attn.k_proj.weight"], 4).T,
            "attn.v_proj.weight": s["attn.v_proj.weight"].T,
        },
        ROPE,
        {"rotary": "reorder"},
        store_refuses=True,
    ),
    "norms less 1": Case(
        {"norm.weight": (8,)} | layer("fc", 3, 8),
        "struct Net { norm: RmsNorm, fc: Linear }",
        lambda: holder(norm=nn.RmsNorm(8), fc=nn.Linear(8, 3)),
        lambda t: {"norm": t.nn.RMSNorm(8), "fc": t.nn.Linear(8, 3)},
        lambda s: {"norm.gamma": s["norm.weight"] + 1},
        {"model_type": "gemma"},
    ),
    "norms less 1, and rotary": Case(
        ATTENTION | {"norm.weight": (8,)},
        ATTENTION_RUST + "struct Net { attn: A, norm: RmsNorm }",
        lambda: holder(attn=attention(), norm=nn.RmsNorm(8)),
        lambda t: {"attn": torch_attention(t), "norm": t.nn.RMSNorm(8)},
        lambda s: {
            "norm.gamma": s["norm.weight"] + 1,
            "attn.q_proj.weight": neighbours(s["attn.q_proj.weight"], 4).T,
        },
        ROPE | {"model_type": "gemma"},
        {"rotary": "reorder"},
        store_refuses=True,
    ),
}
ROUTES = ("plain", "save-plan", "plan", "match")


@pytest.fixture(params=CASES.values(), ids=list(CASES))
def case(request):
    return request.param


@pytest.fixture
def source(case, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lay_out(tmp_path, case.shapes, case.rust, case.config)


def imported(case, route, to):
    """The bytes of the output that one route gives."""
    options = {"from_pytorch": True, "schema": "net.rs", "root": "Net", **case.options}
    if route == "plan":
        imported(case, "save-plan", to)
        options = {"plan": "plan.toml", "schema": "net.rs", "root": "Net"}
    elif route == "save-plan":
        options |= {"save_plan": "plan.toml", "overwrite": True}
    elif route == "match":
        options |= {"match": True, "accept": "match"}
    burnstore.convert("hf", output := io.BytesIO(), to=to, **options)
    return output.getvalue()


@pytest.mark.parametrize("to", ["bpk", "mpk", "safetensors"])
@pytest.mark.parametrize("route", ROUTES)
def test_every_import_gives_the_same_file(case, source, route, to):
    output = imported(case, route, to)
    expected, got = case.expected(source), burnstore.load(output)
    assert_same({name: got[name] for name in expected}, expected)
    assert output == imported(case, "plain", to)


def test_a_store_gives_the_same_tensors(case, source):
    module, store = case.module(), burnstore.PytorchStore.from_file("hf")
    if case.store_refuses:
        with pytest.raises(burnstore.BurnstoreError) as caught:
            module.load_from(store)
        assert [question.name for question in caught.value.questions] == ["rotary"]
        return
    module.load_from(store)
    got = {tensor.name: tensor.numpy() for tensor in module.collect()}
    assert_same(got, burnstore.load(imported(case, "plain", "bpk")))


@pytest.mark.parametrize("to", ["bpk", "mpk", "safetensors"])
@pytest.mark.parametrize("route", ROUTES)
def test_every_export_gives_the_source(case, source, route, to):
    output = imported(case, route, to)
    assert_same(burnstore.load(output, to_pytorch=True, fuse=True), source)


@pytest.mark.parametrize("route", ROUTES)
def test_an_export_without_fuse_differs_only_in_fused_modules(case, source, route):
    back = burnstore.load(imported(case, route, "bpk"), to_pytorch=True)
    apart = {name for name in source if not name.startswith(("r.", "enc."))}
    assert_same({name: back[name] for name in apart}, {name: source[name] for name in apart})
    assert_same(back, burnstore.load(imported(case, "plain", "bpk"), to_pytorch=True))


@pytest.mark.parametrize("way", ["load_into", "store", "adapter", "schema"])
@pytest.mark.parametrize("route", ROUTES)
def test_every_way_into_the_torch_module_gives_the_source(case, source, route, way):
    torch = pytest.importorskip("torch")
    model, output = torch.nn.ModuleDict(case.torch_fields(torch)), imported(case, route, "bpk")
    if way == "schema":
        assert_same(burnstore.load(output, to_pytorch=True, schema=model), source)
        return
    if way == "load_into":
        burnstore.load_into(model, output)
    else:
        adapter = burnstore.BurnToPyTorchAdapter() if way == "adapter" else None
        burnstore.BurnpackStore.from_bytes(output, from_adapter=adapter).apply_to(model)
    assert_same({name: model.state_dict()[name].numpy() for name in source}, source)


def test_only_an_rnn_leaves_its_activation_open(tmp_path):
    """PyTorch's LSTM has no choice of activations, and its RNN has."""
    lay_out(tmp_path, LSTM, "")
    burnstore.convert(tmp_path / "hf", tmp_path / "lstm.json")
    lstm = json.loads((tmp_path / "lstm.json").read_text())["item"]["r"]
    assert list(lstm["gate_activation"]) == ["Sigmoid"]
    lay_out(tmp_path, {name: (2, *shape[1:]) for name, shape in LSTM.items()}, "")
    with asks("--accept defaults"):
        burnstore.convert(tmp_path / "hf", tmp_path / "rnn.json")
