"""Bytes that leave a value open. Each stops with answers that work, and none is guessed."""

import gzip
import json

import msgpack
import numpy as np
import pytest
from support import ROOT, asks, assert_same, bpk, json_record, mpk, param, raw_bpk

import burnstore

FIXTURES = ROOT / "tests" / "fixtures"


def text(string):
    return bytes([len(string)]) + string.encode()


def old_tensor(array):
    return bytes([array.size]) + array.tobytes() + bytes([array.ndim, *array.shape])


def bincode(version, item):
    settings = "FullPrecisionSettings"
    recorder = f"burn_core::record::file::BinFileRecorder<burn_core::record::settings::{settings}>"
    return b"".join(map(text, ("f32", "i32", recorder, version, settings))) + item


def old_param(values):
    return {"id": "3ecd49cdicpea", "param": {"value": values, "shape": [len(values)]}}


@pytest.mark.parametrize("ending", ["mpk", "json", "bpk", "safetensors", "mpk.gz"])
def test_a_second_checkpoint_in_a_file_is_not_dropped(tmp_path, ending):
    first = FIXTURES / "0.21" / f"mixed-full.{ending}"
    second = (FIXTURES / "0.21" / "optimizer-adam-full.mpk").read_bytes()
    (both := tmp_path / f"both.{ending}").write_bytes(first.read_bytes() + second)
    with asks("--accept stray-bytes"):
        burnstore.convert(both, tmp_path / "out.bpk")
    assert_same(burnstore.load(both, accept="stray-bytes"), burnstore.load(first))
    for harmless in (bytes(5000), b" \r\n" * 100, b"junk"):
        assert_same(burnstore.load(first.read_bytes() + harmless), burnstore.load(first))


def test_a_second_record_inside_gzip_is_not_dropped():
    record = (FIXTURES / "0.21" / "mixed-full.mpk").read_bytes()
    with asks("--accept stray-bytes"):
        burnstore.load(gzip.compress(record) * 2)


@pytest.mark.parametrize(
    ("answer", "value"),
    [("null-is-minus-inf", -np.inf), ("null-is-inf", np.inf), ("null-is-nan", np.nan)],
)
def test_the_user_says_what_null_was(answer, value):
    source = json_record({"mask": old_param([0.5, None]), "w": old_param([1.5])}, version="0.13.2")
    with asks(f"--accept {answer}"):
        burnstore.load(source)
    np.testing.assert_equal(burnstore.load(source, accept=answer)["mask"], [0.5, value])
    assert burnstore.load(source, exclude="mask")["w"].tolist() == [1.5]


def test_nan_is_not_written_as_null(tmp_path):
    with pytest.raises(burnstore.ConversionError, match="NaN"):
        burnstore.convert(bpk({"w": np.float32([np.nan])}), tmp_path / "a.json", burn="0.13")
    assert not any(tmp_path.iterdir())


def test_half_floats_against_integers(tmp_path):
    def half(values):
        return mpk({"own": old_param(values)}, version="0.13.2", precision="Half")

    assert_same(burnstore.load(half([0, 1, 1023])), {"own": np.int16([0, 1, 1023])})
    assert burnstore.load(half([0x3C00, 0xBC00]))["own"].tolist() == [1, -1]
    with asks("--accept half-floats"):
        burnstore.load(source := half([0x3C00, 2048]))
    assert burnstore.load(source, accept="half-floats")["own"][0] == 1
    (schema := tmp_path / "net.rs").write_text(
        "#[derive(Module)] struct Net<B: Backend> { own: Param<Tensor<B, 1, Int>> }"
    )
    assert burnstore.load(source, schema=schema)["own"].tolist() == [0x3C00, 2048]
    burnstore.convert(source, tmp_path / "same.mpk")
    assert (tmp_path / "same.mpk").read_bytes() == source


def test_small_integers_in_old_half_bincode_are_no_floats():
    class Net(burnstore.Module):
        positions: burnstore.nn.Param[int]

    recorder = burnstore.BinBytesRecorder(burnstore.HalfPrecisionSettings, burn="0.13")
    data = recorder.record(Net(burnstore.nn.Param(np.arange(64))).into_record())
    with pytest.warns(burnstore.BurnstoreWarning):
        assert burnstore.load(data)["param_0"].tolist() == list(range(64))


def test_strings_are_not_dropped_unasked(tmp_path):
    source = mpk({"w": param(np.ones(2, "f4")), "vocabulary": "abc"})
    with asks("--accept lost-values"):
        burnstore.convert(source, tmp_path / "a.bpk")
    assert burnstore.convert(source, tmp_path / "a.bpk", accept="lost-values").tensors == 1


@pytest.mark.parametrize("tag", [{"Bool": "U8"}, {"Bool": "Native"}])
@pytest.mark.parametrize("release", ["0.20", "0.22"])
def test_a_true_bool_is_written_as_one(tmp_path, tag, release):
    entry = {"dtype": tag, "shape": [3], "data_offsets": [0, 3]}
    source = raw_bpk({"tensors": {"mask": entry}}, bytes([0, 2, 255]))
    burnstore.convert(source, tmp_path / "out.bpk", burn=release)
    assert list((tmp_path / "out.bpk").read_bytes()[-3:]) == [0, 1, 1]


def state(version, first_rank, fields):
    """An optimizer's record of a matrix and a vector, as Burn's source lays it out."""
    entries = b"\x02"
    for digit, moment in (("1", np.ones((2, 3), "f4")), ("2", np.ones(3, "f4"))):
        entries += text(digit * 8 + "-1111-4111-8111-111111111111")
        entries += bytes([0, moment.ndim - first_rank]) + fields(moment)
    return bincode(version, entries)


def adam(moment):
    return b"\x07" + old_tensor(-moment) + old_tensor(moment)


@pytest.mark.parametrize(
    ("version", "first_rank", "fields", "names"),
    [
        ("0.7.0", 1, lambda m: b"\0" + adam(m), "moment_1 moment_2"),
        ("0.8.0", 1, lambda m: b"\1" + old_tensor(m) + adam(m), "grad_last_step moment_1 moment_2"),
        ("0.8.0", 1, lambda m: b"\0\1" + old_tensor(-m), "velocity"),
        ("0.9.0", 1, adam, "moment_1 moment_2"),
        ("0.12.1", 1, adam, "moment_1 moment_2"),
        ("0.13.0", 1, adam, "moment_1 moment_2"),  # a development build
        ("0.13.2", 0, adam, "moment_1 moment_2"),
    ],
)
def test_optimizer_state_of_early_releases(tmp_path, version, first_rank, fields, names):
    burnstore.convert(source := state(version, first_rank, fields), tmp_path / "optim.bpk")
    with burnstore.open(tmp_path / "optim.bpk") as result:
        assert {name.split(".")[-1] for name in result} == set(names.split())
        for name, tensor in result.items():
            assert result.scalars[name.split(".")[0] + ".__rank"] == len(tensor.shape)
    burnstore.convert(source, tmp_path / "optim.bin")
    assert (tmp_path / "optim.bin").read_bytes() == source


@pytest.mark.parametrize(("optimizer", "field"), [("Sgd", "velocity"), ("AdaGrad", "sum")])
def test_sgd_against_adagrads_first_step(tmp_path, optimizer, field):
    def fields_in(source, **options):
        return {name.split(".")[-1] for name in burnstore.load(source, **options)}

    source = state("0.13.2", 0, lambda moment: b"\1" + old_tensor(moment))
    with asks("--accept sgd", "--accept adagrad"):
        burnstore.load(source)
    assert fields_in(source, accept=optimizer.lower()) == {field}
    (schema := tmp_path / "main.rs").write_text(
        "#[derive(Module)] struct Net<B: Backend> { fc: Linear<B> }\n"
        f"fn train() {{ let optimizer = {optimizer}Config::new().init(); }}"
    )
    assert fields_in(source, schema=schema) == {field}
    last_is_negative = source[:-6] + np.float32(-1).tobytes() + source[-2:]
    assert fields_in(last_is_negative) == {"velocity"}


def test_a_cut_model_is_not_taken_for_a_scheduler(tmp_path):
    data = (FIXTURES / "0.21" / "scheduler-linear-full.bin").read_bytes()
    for name in ("model-3.bin", "scheduler-3.bin"):
        (tmp_path / name).write_bytes(data)
    with asks("--accept scheduler"):
        burnstore.convert(tmp_path / "model-3.bin", tmp_path / "a.bpk")
    burnstore.convert(tmp_path / "model-3.bin", tmp_path / "a.bpk", accept="scheduler")
    assert burnstore.convert(tmp_path / "scheduler-3.bin", tmp_path / "b.bpk").notices == []
    assert (tmp_path / "a.bpk").read_bytes() == (tmp_path / "b.bpk").read_bytes()


class Attention(burnstore.Module):
    q: burnstore.nn.Linear
    k: burnstore.nn.Linear


@pytest.mark.parametrize("ending", ["bpk", "mpk"])
def test_the_order_of_an_import_names_no_bincode(tmp_path, ending):
    weights = {f"{name}.weight": np.ones((4, 4), "f4") for name in "kq"}
    start = tmp_path / f"start.{ending}"
    burnstore.convert(
        bpk(weights, {"format": "pt"}), start, from_pytorch=True, kind=("*", "Linear")
    )
    tuned = Attention(*(burnstore.nn.Linear(4, 4, bias=False) for _ in "qk"))
    with pytest.raises(burnstore.SchemaError, match="order.*Rust source"):
        burnstore.load(burnstore.BinBytesRecorder().record(tuned.into_record()), schema=start)


def test_a_named_record_needs_its_source_to_become_bincode(tmp_path):
    layer = {"weight": param(np.ones((2, 2), "f4")), "bias": None}
    with asks("--accept plain-fields"):
        burnstore.convert(mpk({"fc": layer}), tmp_path / "a.bin")
    schema = tmp_path / "net.rs"
    schema.write_text("#[derive(Module)] struct Net<B: Backend> { fc: Option<Linear<B>> }")
    burnstore.convert(mpk({"fc": layer}), tmp_path / "a.bin", schema=schema)
    assert b"Settings\x01\x0d3ecd49cdicpea" in (tmp_path / "a.bin").read_bytes()


LSTM = """#[derive(Module)] struct Net<B: Backend> { lstm: Lstm<B> }
fn init() { LstmConfig::new(2, 2, false)%s.init(d) }"""


def lstm():
    gates = ("input", "forget", "output", "cell")
    names = (f"lstm.{g}_gate.{t}_transform.weight" for g in gates for t in ("input", "hidden"))
    return bpk({name: np.ones((2, 2), "f4") for name in names})


@pytest.mark.parametrize(
    ("setting", "variant"),
    [("", "Tanh"), (".with_cell_activation(ActivationConfig::Relu)", "Relu")],
)
def test_an_activation_comes_from_the_source(tmp_path, setting, variant):
    (schema := tmp_path / "net.rs").write_text(LSTM % setting)
    assert burnstore.convert(lstm(), tmp_path / "a.json", schema=schema).notices == []
    layer = json.loads((tmp_path / "a.json").read_text())["item"]["lstm"]
    assert ([*layer["cell_activation"]], [*layer["gate_activation"]]) == ([variant], ["Sigmoid"])


def test_a_computed_activation_is_not_guessed(tmp_path):
    (schema := tmp_path / "net.rs").write_text(LSTM % ".with_cell_activation(self.cell.clone())")
    with pytest.raises(burnstore.SchemaError, match=r"cell_activation.*net\.rs:2"):
        burnstore.convert(lstm(), tmp_path / "a.json", schema=schema)


def test_a_record_loses_no_scalar_and_no_last_copy_of_metadata(tmp_path):
    (schema := tmp_path / "net.rs").write_text(
        "#[derive(Module)] struct Net<B: Backend> { fc: Linear<B> }"
    )
    path = tmp_path / "model.mpk"
    path.write_bytes(
        bpk({"fc.weight": np.ones((2, 2), "f4")}, {"licence": "MIT"}, {"heat": {"Float": 1.5}})
    )
    with asks("--exclude heat", "--metadata licence ''") as caught:
        burnstore.convert(path, path, schema=schema, overwrite=True)
    answers = {k: v for each in caught.value.questions for k, v in each.answers[0].keywords.items()}
    burnstore.convert(path, path, schema=schema, overwrite=True, **answers)
    assert list(msgpack.unpackb(path.read_bytes())["item"]) == ["fc"]


def crate(folder, release, fields="fc: Linear<B>"):
    (folder / "app" / "src").mkdir(parents=True)
    (folder / "app" / "Cargo.toml").write_text(
        f'[package]\nname = "app"\nversion = "0.1.0"\n[dependencies]\nburn = "{release}"\n'
    )
    (folder / "app" / "src" / "lib.rs").write_text(
        f"use burn::nn::Linear;\n#[derive(Module)] pub struct Net<B: Backend> {{ {fields} }}"
    )
    return folder / "app"


@pytest.mark.parametrize(
    ("asked", "source", "output", "written"),
    [
        ("0.13", "bpk", "mpk", "0.13"),
        ("0.16", "bpk", "bin", "0.16"),
        ("0.16", "mpk", "json", "0.16"),
        ("0.19", "bpk", "bpk", "0.19"),
        ("0.19", "mpk", "bpk", "0.22"),
        ("0.22", "bpk", "mpk", "0.21"),
    ],
)
def test_the_output_is_for_the_crate_that_will_load_it(tmp_path, asked, source, output, written):
    weight = np.ones((2, 2), "f4")
    sources = {
        "bpk": bpk({"fc.weight": weight}),
        "mpk": mpk({"fc": {"weight": param(weight), "bias": None}}),
    }
    options = {"schema": crate(tmp_path, asked), "dry_run": True}
    report = burnstore.convert(sources[source], tmp_path / f"a.{output}", **options)
    assert f"would write {output} for Burn {written}:" in report.plan


@pytest.mark.parametrize("field", ["gen", "r#gen"])
def test_a_field_is_spelled_as_its_source_spells_it(tmp_path, field):
    source = mpk({"gen": {"weight": param(np.ones((2, 2), "f4")), "bias": None}})
    schema = crate(tmp_path, "0.21", f"{field}: Linear<B>")
    burnstore.convert(source, tmp_path / "a.bpk", schema=schema)
    with asks() as caught:
        burnstore.convert(source, tmp_path / "b.bpk")
    answer = caught.value.questions[0].answers[field == "gen"]
    burnstore.convert(source, tmp_path / "b.bpk", **answer.keywords)
    for name in ("a.bpk", "b.bpk"):
        assert list(burnstore.load(tmp_path / name)) == [f"{field}.weight"]
