"""What happens to PyTorch's weights, and to Burn's on their way there, when no option is given."""

import io
import json

import numpy as np
import pytest
from pytorch.ports import lay_out, layer
from safetensors.numpy import save, save_file
from support import ROOT, asks, assert_same, bpk, mpk, param, run_cli

import burnstore
from burnstore import BurnstoreError

RANDOM = np.random.default_rng(0)
TRAINING = ROOT / "tests" / "fixtures" / "torch" / "training.pt"


def weights(*shape):
    return RANDOM.normal(size=shape).astype("f4")


def converted(source, to="bpk", **options):
    report = burnstore.convert(source, output := io.BytesIO(), to=to, **options)
    assert to != "bpk" or report.notices == []  # a record has one, for its constants
    return output.getvalue()


SQUARE = {"fc.weight": weights(4, 4), "fc.bias": weights(4)}
TURNED = SQUARE | {"fc.weight": SQUARE["fc.weight"].T}
MARKED = save(SQUARE, {"format": "pt"})


@pytest.mark.parametrize("to", ["bpk", "mpk", "mpk.gz", "json"])
def test_burns_formats_get_burns_layout(to):
    assert_same(burnstore.load(converted(MARKED, to)), TURNED)
    assert_same(burnstore.load(converted(MARKED, to, schema=MARKED)), TURNED)
    assert_same(burnstore.load(converted(MARKED, to, from_pytorch=False)), SQUARE)
    assert_same(burnstore.load(converted(converted(MARKED, to), "bpk")), TURNED)


def test_safetensors_and_arrays_keep_the_layout():
    assert_same(burnstore.load(converted(MARKED, "safetensors")), SQUARE)
    assert_same(burnstore.load(MARKED), SQUARE)


def test_a_batch_imports_with_each_files_config(tmp_path):
    (tmp_path / "zoo").mkdir()
    state = lay_out(
        tmp_path / "zoo", layer("proj_out", 4, 4, bias=False), "", {"model_type": "whisper"}
    )
    (tmp_path / "zoo" / "net.rs").unlink()
    (tmp_path / "zoo" / "own.mpk").write_bytes(converted(MARKED, "mpk"))
    for flags, expected in (
        ([], state["proj_out.weight"].T),
        (["--keep-layout"], state["proj_out.weight"]),
    ):
        done = run_cli("convert", "zoo", "--out-dir", "out", "--to", "bpk", *flags, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        [output] = (each for each in (tmp_path / "out").rglob("*.bpk") if each.stem != "own")
        assert_same(burnstore.load(output), {"proj_out.weight": expected})
        assert_same(burnstore.load(tmp_path / "out" / "own.bpk"), TURNED)


def test_a_training_checkpoint_asks_for_its_model():
    with asks("--key model", "--exclude 'optimizer.state.*'", "--keep-layout") as caught:
        converted(TRAINING)
    for answer in caught.value.questions[0].answers:
        assert burnstore.load(converted(TRAINING, **answer.keywords))
    assert burnstore.load(converted(TRAINING, key="model"))["fc.weight"].shape == (3, 2)


@pytest.mark.parametrize("rust", ["", "struct Net { fc: Linear }"])
@pytest.mark.parametrize(
    "fields",
    [("weight_g", "weight_v"), [f"parametrizations.weight.original{n}" for n in (0, 1)]],
)
def test_a_weight_norm_is_folded(tmp_path, fields, rust):
    gain, direction = (f"fc.{field}" for field in fields)
    state = lay_out(tmp_path, {gain: (3, 1), direction: (3, 2), "fc.bias": (3,)}, rust)
    options = {"schema": tmp_path / "net.rs"} if rust else {}
    data = converted(
        tmp_path / "hf", from_pytorch=True, save_plan=tmp_path / "plan.toml", **options
    )
    weight = state[gain] * state[direction] / np.linalg.norm(state[direction], axis=1)[:, None]
    result = burnstore.load(data)
    assert sorted(result) == ["fc.bias", "fc.weight"]
    np.testing.assert_allclose(result["fc.weight"], weight.T, rtol=1e-6)
    assert_same(burnstore.load(tmp_path / "hf", plan=tmp_path / "plan.toml"), result)
    kept = burnstore.load(converted(tmp_path / "hf", kind={gain.rpartition(".")[0]: "Param"}))
    assert_same(kept, state)


def test_a_weight_norm_stays_for_a_struct_that_has_its_parts(tmp_path):
    rust = """struct Own { weight_g: Param<Tensor<3>>, weight_v: Param<Tensor<3>> }
        struct Net { conv: Own }"""
    state = lay_out(tmp_path, {"conv.weight_g": (3, 1, 1), "conv.weight_v": (3, 2, 2)}, rust)
    assert_same(burnstore.load(converted(tmp_path / "hf", schema=tmp_path / "net.rs")), state)


def test_another_parametrization_is_asked_about():
    state = {"fc.weight_orig": weights(3, 2), "fc.weight_u": weights(3), "fc.weight_v": weights(2)}
    with asks("--kind fc Param"):
        converted(save(state, {"format": "pt"}))
    assert_same(
        burnstore.load(converted(save(state, {"format": "pt"}), kind={"fc": "Param"})), state
    )


@pytest.mark.parametrize(
    ("config", "is_refused"),
    [
        ("LinearConfig::new(4, 4).with_bias(false)", True),
        ("LinearConfig::new(4, 4).with_bias(false).with_bias(true)", False),
        ("LinearConfig::new(4, 4).with_bias(self.bias)", False),
        ("LinearConfig::new(4, 4)", False),
        (
            "if x { LinearConfig::new(4, 4) } else { LinearConfig::new(4, 4).with_bias(false) }",
            False,
        ),
    ],
)
def test_a_bias_for_a_module_that_is_built_without_one(tmp_path, config, is_refused):
    rust = f"""struct Net {{ fc: Linear, head: Linear }}
        fn init() -> Net {{
            let config = {config};
            Net {{ fc: config.init(d), head: LinearConfig::new(4, 4).with_bias(false).init(d) }}
        }}"""
    lay_out(tmp_path, layer("fc", 4, 4) | layer("head", 4, 4, bias=False), rust)
    source, schema = tmp_path / "hf", tmp_path / "net.rs"
    if not is_refused:
        assert "fc.bias" in burnstore.load(converted(source, schema=schema))
        return
    for each in (source, converted(source, kind={"head": "Linear"})):
        with pytest.raises(BurnstoreError, match=r"(?s)with_bias\(false\).*fc\.bias"):
            converted(each, schema=schema)
    assert "fc.bias" not in burnstore.load(converted(source, schema=schema, exclude="fc.bias"))


def test_tensors_that_an_index_omits(tmp_path):
    save_file(SQUARE | {"extra.0": weights(2), "extra.1": weights(2)}, tmp_path / "a.safetensors")
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": dict.fromkeys(SQUARE, "a.safetensors")}))
    with asks("--exclude 'extra.*'"):
        converted(index, "safetensors")
    assert_same(burnstore.load(converted(index, "safetensors", exclude="extra.*")), SQUARE)


def test_a_record_does_not_make_an_unknown_layout_burns():
    data = converted(save(SQUARE), "mpk")
    for each in (data, converted(data, "json"), converted(data), converted(data, "safetensors")):
        assert_same(burnstore.load(each, from_pytorch=True), TURNED)
        assert_same(burnstore.load(each, to_pytorch=True), TURNED)
        with pytest.raises(BurnstoreError, match="Burn's layout already"):
            converted(converted(each, from_pytorch=True), from_pytorch=True)


def test_a_lone_weight_in_a_record_need_not_be_an_embedding():
    weight = weights(4, 4)
    for name, kinds in (("mix", ("Linear", "Embedding")), ("q_proj", ("Linear", "Param"))):
        with asks(*(f"--kind {name} {kind}" for kind in kinds)):
            burnstore.load(mpk({name: {"weight": param(weight)}}), to_pytorch=True)
    pack = converted(mpk({"q_proj": {"weight": param(weight)}}))
    assert_same(burnstore.load(pack, to_pytorch=True), {"q_proj.weight": weight.T})
    source = save(state := {"mix.weight": weight}, {"format": "pt"})
    record = converted(source, "mpk", kind={"mix": "Embedding"})
    assert_same(burnstore.load(record, to_pytorch=True), state)


def test_widths_show_the_column_layout_of_linears_without_a_bias():
    shapes = {"embed_tokens": (16, 8), "q_proj": (8, 8), "up_proj": (32, 8), "down_proj": (8, 32)}
    columns = {f"{path}.weight": weights(*shape) for path, shape in shapes.items()}
    with asks("--kind q_proj Linear", "--kind q_proj Conv1D"):
        burnstore.load(bpk(columns), to_pytorch=True)
    assert_same(burnstore.load(bpk(columns), to_pytorch=True, kind={"q_proj": "Conv1D"}), columns)
    rows = {name: each.T if "proj" in name else each for name, each in columns.items()}
    assert_same(burnstore.load(bpk(rows), to_pytorch=True), columns)


@pytest.mark.parametrize("option", [{"kind": {"fx": "Embedding"}}, {"key": "model"}])
def test_an_option_that_does_nothing_stops(option):
    with pytest.raises(BurnstoreError, match="fx|key="):
        converted(MARKED, **option)
