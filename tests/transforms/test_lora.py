"""LoRA adapters are merged, follow their weights, or stop a conversion; they are never lost."""

import io
import json

import numpy as np
import pytest
from click.testing import CliRunner
from support import assert_same, bpk, ignoring_notices

import burnstore
from burnstore import nn
from burnstore.cli import main

FACTORS = ["fc.weight.lora.a", "fc.weight.lora.b"]


def whole_numbers(*shape):
    """So that every order of summing gives the same floats."""
    return np.random.default_rng(shape).integers(-4, 5, shape).astype("f4")


def adapted(path, inputs, outputs, rank=2, columns=False):
    weight = whole_numbers(inputs, outputs)
    return {
        f"{path}.weight": np.ascontiguousarray(weight.T) if columns else weight,
        f"{path}.weight.lora.a": whole_numbers(inputs, rank),
        f"{path}.weight.lora.b": whole_numbers(rank, outputs),
        f"{path}.bias": whole_numbers(outputs),
    }


def tuned_weight(arrays, path, alpha):
    a, b = (arrays[f"{path}.weight.lora.{factor}"] for factor in "ab")
    return whole_numbers(len(a), b.shape[1]) + np.float32(alpha / len(b)) * (a @ b)


TUNED = adapted("fc", 3, 5)
BASE = {name: array for name, array in TUNED.items() if name not in FACTORS}
MERGED = BASE | {"fc.weight": tuned_weight(TUNED, "fc", 8)}


class Net(nn.Module):
    fc: nn.Linear

    def __init__(self):
        self.fc = nn.Linear(3, 5)


@pytest.fixture
def schema(tmp_path):
    (tmp_path / "model.rs").write_text("#[derive(Module)] struct Net { fc: Linear }")
    return tmp_path / "model.rs"


def convert(arrays, **options):
    out = io.BytesIO()
    report = burnstore.convert(bpk(arrays), out, **{"to": "bpk"} | options)
    with ignoring_notices():
        return burnstore.load(out.getvalue()), report.notices


def test_each_adapter_has_its_own_rank_and_layout_and_the_weight_keeps_its_id():
    arrays = adapted("big", 700, 900, 4) | adapted("turned", 6, 3, 1, columns=True)
    with burnstore.open(bpk(arrays), merge_lora=8) as merged:
        assert list(merged) == ["big.weight", "big.bias", "turned.weight", "turned.bias"]
        assert np.array_equal(merged["big.weight"].numpy(), tuned_weight(arrays, "big", 8))
        assert np.array_equal(merged["turned.weight"].numpy(), tuned_weight(arrays, "turned", 8).T)
        assert merged["turned.weight"].param_id == 1004


def test_a_square_matrix_among_column_layouts_is_not_guessed():
    arrays = adapted("square", 4, 4) | adapted("turned", 6, 3, columns=True)
    with pytest.raises(burnstore.SchemaError, match=r"square\.weight.*schema="):
        burnstore.load(bpk(arrays), merge_lora=8)


def test_the_result_has_the_type_of_the_factors():
    arrays = TUNED | {name: TUNED[name].astype("f2") for name in FACTORS}
    merged = burnstore.load(bpk(arrays), merge_lora=8)
    assert_same(merged, MERGED | {"fc.weight": MERGED["fc.weight"].astype("f2")})


def test_merged_weights_go_to_pytorch_and_to_a_record(schema):
    torch, _ = convert(TUNED, to="safetensors", to_pytorch=True, merge_lora=8, schema=schema)
    assert_same(torch, MERGED | {"fc.weight": MERGED["fc.weight"].T})
    assert_same(convert(TUNED, to="mpk", merge_lora=8, schema=schema)[0], MERGED)


@pytest.mark.parametrize(
    "options",
    [
        {"to_pytorch": True},
        {"from_pytorch": True},
        {"to": "mpk"},
        {"burn": "0.21"},
        {"to": "safetensors", "burn": "0.21"},
        {"include": "*.weight"},
        {"exclude": "*.a"},
        {"rename": (r"\.weight\.lora\.a", ".lora_A.weight")},
    ],
)
def test_what_would_lose_an_adapter_stops_and_both_ways_out_work(options):
    with pytest.raises(burnstore.BurnstoreError, match=r"fc\.weight\. Pass merge_lora="):
        convert(TUNED, **options)
    if options.keys() & {"from_pytorch", "exclude", "rename"}:
        return
    for way_out, expected in ({"merge_lora": 8}, MERGED), ({"exclude": "*.lora.[ab]"}, BASE):
        found, notices = convert(TUNED, **options, **way_out)
        weight = found["fc.weight"].T if "to_pytorch" in options else found["fc.weight"]
        assert np.array_equal(weight, expected["fc.weight"])
        assert not [text for text in notices if text.startswith("--exclude")]


@pytest.mark.parametrize("ending", ["bpk", "safetensors"])
def test_a_schema_lets_adapters_through(ending, schema):
    for described_by in (schema, bpk(BASE), bpk(TUNED), Net):
        assert convert(TUNED, to=ending, schema=described_by, burn="0.22")[1] == []
        assert_same(convert(TUNED, to=ending, schema=described_by)[0], TUNED)
    assert_same(convert(BASE, to=ending, schema=bpk(TUNED))[0], BASE)


@pytest.mark.parametrize("pattern", [r"^old\.weight$", r"^old\.weight"])
def test_adapters_follow_a_renamed_weight(pattern, schema):
    rename = [(pattern, "fc.weight"), ("old.bias", "fc.bias")]
    found, notices = convert(adapted("old", 3, 5), rename=rename, schema=schema)
    assert (list(found), notices) == (list(TUNED), [])
    assert_same(found, TUNED)


def test_adapters_follow_a_raw_identifier(tmp_path):
    (tmp_path / "m.rs").write_text("#[derive(Module)] struct Net { r#type: Linear }")
    found, _ = convert(adapted("type", 3, 5), schema=tmp_path / "m.rs")
    assert_same(found, adapted("r#type", 3, 5))


def test_selecting_takes_adapters_alone_or_with_their_weights():
    two = TUNED | adapted("other", 2, 4)
    assert list(convert(two, include="fc.*.lora.*")[0]) == FACTORS
    found, notices = convert(two, include=["fc.weight", "fc.weight.lora.*"])
    assert (list(found), notices) == (["fc.weight", *FACTORS], [])
    found, notices = convert(two, exclude="other.weight.lora.*", merge_lora=8)
    assert notices == []
    assert_same(found, MERGED | {name: two[name] for name in ("other.weight", "other.bias")})


def test_factors_are_cast_as_their_weight_is():
    found, [notice] = convert(TUNED, half=True)
    assert {array.dtype.name for array in found.values()} == {"float16"}
    assert "half precision" in notice
    found, _ = convert(adapted("fc", 3, 32), half=True, quantize="q8")
    assert [name for name, array in found.items() if array.itemsize == 2] == [*FACTORS, "fc.bias"]
    found, _ = convert(TUNED, dtype="f16", keep="fc.weight")
    assert [name for name, array in found.items() if array.itemsize == 2] == ["fc.bias"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"fc.weight": None}, r"without fc\.weight\."),
        ({FACTORS[1]: None}, r"without fc\.weight\.lora\.b"),
        ({FACTORS[1]: whole_numbers(3, 5)}, "factors are not"),
        ({FACTORS[0]: whole_numbers(4, 2)}, "factors are not"),
        ({FACTORS[0]: whole_numbers(3)}, "factors are not"),
        ({FACTORS[0]: whole_numbers(3, 2).astype("i4")}, "factors are not"),
    ],
)
def test_an_adapter_that_does_not_fit_is_refused(changes, message):
    arrays = {name: array for name, array in (TUNED | changes).items() if array is not None}
    with pytest.raises(burnstore.BurnstoreError, match=message):
        burnstore.load(bpk(arrays), merge_lora=8)


@pytest.mark.parametrize("path", ["block", "weight"])
def test_a_field_of_the_users_called_lora_is_no_adapter(path):
    own = {f"{path}.{field}": whole_numbers(2, 2) for field in ("base", "lora.a", "lora.b")}
    assert_same(convert(own)[0], own)
    with pytest.raises(burnstore.ConversionError, match="no LoRA adapter to merge"):
        convert(own, merge_lora=8)


def test_a_store_never_loads_the_untuned_weight_in_silence(tmp_path):
    net, store = Net(), burnstore.BurnpackStore.from_bytes
    with pytest.raises(burnstore.BurnstoreError, match="merge_lora=ALPHA"):
        net.load_from(store(bpk(TUNED), allow_partial=True))
    with pytest.raises(burnstore.BurnstoreError, match="merge_lora=ALPHA"):
        net.load_from(store(bpk(adapted("x", 3, 5)), remap=[(r"x\.(\w+)$", r"fc.\1")]))
    with pytest.warns(burnstore.BurnstoreWarning, match="untuned"):
        net.load_from(store(bpk(TUNED), filter=burnstore.PathFilter().with_regex("(weight|bias)$")))
    assert np.array_equal(net.fc.weight.value, BASE["fc.weight"])
    assert net.load_from(store(bpk(TUNED), merge_lora=8)).unused == []
    assert np.array_equal(net.fc.weight.value, MERGED["fc.weight"])


def test_a_store_merges_by_the_modules_layout():
    net, arrays = Net(), adapted("fc", 4, 4, columns=True)
    net.fc = nn.Linear(4, 4, layout="col")
    net.load_from(burnstore.BurnpackStore.from_bytes(bpk(arrays), merge_lora=8))
    stored = net.into_record()["fc.weight"].numpy()
    assert np.array_equal(stored, tuned_weight(arrays, "fc", 8).T)


def test_loading_a_weight_without_its_adapter_warns():
    with pytest.warns(burnstore.BurnstoreWarning, match="merge_lora=ALPHA"):
        assert list(burnstore.load(bpk(TUNED), include="*.weight")) == ["fc.weight"]


def test_a_torch_module_gets_the_merged_weight():
    torch = pytest.importorskip("torch")
    module = torch.nn.ModuleDict({"fc": torch.nn.Linear(3, 5)})
    with pytest.raises(burnstore.BurnstoreError, match="merge_lora=ALPHA"):
        burnstore.load_into(module, bpk(TUNED))
    burnstore.load_into(module, bpk(TUNED), merge_lora=8)
    assert np.array_equal(module.fc.weight.detach().numpy().T, MERGED["fc.weight"])


def test_inspect_tells_of_adapters(tmp_path):
    (path := tmp_path / "tuned.bpk").write_bytes(bpk(TUNED))
    assert "LoRA adapters on 1 weight" in CliRunner().invoke(main, ["inspect", str(path)]).output
    tensors = json.loads(CliRunner().invoke(main, ["inspect", str(path), "--json"]).output)[
        "tensors"
    ]
    assert [each["name"] for each in tensors if each.get("adapts") == "fc.weight"] == FACTORS
