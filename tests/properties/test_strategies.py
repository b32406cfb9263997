"""The strategies reach what they promise, and shrink to what a person would have written."""

import io

import numpy as np
import pytest
from fuzz.checks import contents
from fuzz.seeds import MODEL, generated
from hypothesis import Phase, find, settings
from hypothesis import strategies as st
from support import ROOT, ignoring_notices

import burnstore
from burnstore import DType, strategies
from burnstore.checkpoint.facts import TARGETS
from burnstore.strategies._aim import take_aim
from burnstore.strategies._damage import draw_damage
from burnstore.strategies._files import WRITTEN, _converted, aimed_files, holds
from burnstore.strategies._lies import lies_for
from burnstore.strategies._tapes import replaying_dice

SEARCH = settings(max_examples=2000, derandomize=True, database=None)
REAL = ROOT / "tests" / "fixtures" / "0.21" / "mixed-full.mpk"


def read_back(file):
    with ignoring_notices():
        return burnstore.open(file.data, schema=file.schema)


def test_every_dtype_is_reached():
    assert {tensor.dtype for tensor in generated(strategies.tensors(), 200)} == set(DType)


def test_every_format_and_release_is_reached():
    unseen = {*TARGETS, *(f"0.{minor}" for minor in range(13, 23))}

    def completes(file):
        unseen.difference_update((file.format, file.burn))
        return not unseen

    find(strategies.files(), completes, settings=settings(SEARCH, phases=[Phase.generate]))
    assert not unseen


@pytest.mark.parametrize("format", ["bpk", "mpk"])
def test_what_gpu_backends_and_training_write_is_reached(format):
    files = strategies.files(format, str(TARGETS[format].release), edges="no-huge")
    models = list(map(read_back, generated(files, 1000)))
    tags = [tensor.tag for model in models for tensor in model.values()]
    for tag in ("Flex32", {"Bool": "Native"}, {"Bool": "U8"}, {"Bool": "U32"}):
        assert tag in tags
    assert {model.kind for model in models} >= {"model", "optimizer", "scheduler"}


@pytest.mark.parametrize("format", ["bpk", "mpk", "json", "bin"])
def test_training_state_of_every_release_is_read_back(format):
    for release in WRITTEN.values():
        aim = take_aim(edges=["optimizer", "scheduler"])
        if holds(TARGETS[format].format, release, aim):
            for edge in aim.edges(TARGETS[format], release):
                for file in generated(aimed_files({format: [release]}, aim, edge), 4):
                    state = read_back(file)
                    assert contents(state) == contents(file.checkpoint)
                    assert repr(sorted(state.scalars.items())) == repr(
                        sorted(file.checkpoint.scalars.items())
                    )


def test_a_generated_model_has_the_bytes_that_converting_it_gives():
    for file in generated(strategies.files(["bpk", "mpk", "json", "bin"], edges=()), 100):
        assert _converted(file.checkpoint, TARGETS[file.format], WRITTEN[file.burn]) == file.data


@pytest.mark.parametrize("format", ["bpk", "mpk.gz", "json", "bin", "safetensors"])
def test_we_refuse_each_false_claim(format):
    [file] = generated(strategies.files(format, "0.21", dtypes="f32", shape=(2, 3), edges=()), 1)
    for kind in lies_for(TARGETS[format].format):
        damaged = draw_damage(replaying_dice([])[0], file, kind)
        assert not damaged.truncated or (format, kind) == ("bin", "negative sides")
        with pytest.raises(burnstore.BurnstoreError):
            burnstore.open(damaged.data, schema=file.schema)


def test_an_array_shrinks_to_one_element():
    array = find(strategies.arrays(), lambda array: array.size, settings=SEARCH)
    assert (array.dtype, array.shape) == ("f4", (1,))


def test_a_record_shrinks_to_one_zero_in_one_field():
    file = find(strategies.files("mpk"), lambda file: file.checkpoint, settings=SEARCH)
    assert {name: array.tolist() for name, array in burnstore.load(file.data).items()} == {"a": [0]}
    assert file.rust.endswith("struct Model<B: Backend> {\n    a: Param<Tensor<B, 1>>,\n}\n")


def test_damage_shrinks_to_one_change_to_one_tensor():
    damaged = strategies.damaged_files(strategies.files("safetensors"))
    file = find(damaged, lambda file: not (file.truncated or file.invalid), settings=SEARCH)
    assert (file.damage, len(file.original.checkpoint)) == (("bit 0 flipped at 0",), 1)


@pytest.mark.parametrize("format", ["bin", "bpk"])
def test_files_of_ones_own_model(format):
    for file in generated(strategies.files(format, schema=MODEL), 10):
        arrays = burnstore.open(file.data, schema=file.schema)
        assert "first.weight" in arrays and arrays.keys() == file.checkpoint.keys()


@pytest.mark.parametrize("dtypes", [["f32"], ["bf16", "u8"], ["i64", "bool"], ["qfloat"]])
def test_files_keep_to_their_dtypes(dtypes):
    files = generated(strategies.files(dtypes=dtypes), 20)
    assert {tensor.dtype for file in files for tensor in read_back(file).values()} == set(dtypes)


def test_files_keep_to_their_shapes_and_are_finite():
    shapes = {(2, 3), (500,)}
    files = strategies.files(
        dtypes=["f16", "f64"], shape=st.sampled_from(sorted(shapes)), finite=True
    )
    arrays = [
        tensor.numpy() for file in generated(files, 25) for tensor in read_back(file).values()
    ]
    assert {array.shape for array in arrays} == shapes
    assert all(np.isfinite(array).all() for array in arrays)


def test_the_tensors_of_a_built_in_agree(tmp_path):
    kinds = ("Linear", "Conv2d", "ConvTranspose2d", "BatchNorm", "BiLstm", "TransformerEncoder")
    fields = "".join(f"field_{index}: {kind}<B>, " for index, kind in enumerate(kinds))
    (source := tmp_path / "model.rs").write_text(
        f"#[derive(Module)] struct Model<B: Backend> {{ {fields} }}"
    )
    for file in generated(strategies.files("mpk", "0.21", schema=source, dtypes="f32"), 6):
        model = burnstore.open(file.data, schema=source)  # which checks each built-in's shapes
        rows = model["field_4.forward.cell_gate.hidden_transform.weight"].shape[0]
        assert model["field_4.reverse.input_gate.input_transform.weight"].shape[1] == rows


def test_a_shape_is_fitted_to_the_ranks_of_ones_own_model():
    for record in generated(strategies.records(MODEL, shape=(5,), dtypes="f16"), 3):
        assert (record["first.weight"].dtype, record["first.weight"].shape) == ("f16", (1, 5))


@pytest.mark.parametrize("format", ["bpk", "mpk", "bin", "safetensors"])
def test_files_like_a_real_model(format):
    def outline(model):
        return {name: (t.dtype.element, t.shape, t.param_id) for name, t in model.items()}

    schema = ROOT / "tests" / "conformance" / "program" / "models" / "mixed.rs"
    options = {"like": REAL, "schema": schema if format == "bin" else None, "finite": True}
    files = generated(strategies.files(format, "0.21", dtypes="f16", **options), 4)
    with burnstore.open(REAL) as real:
        for model in map(read_back, files):
            assert outline(model) == outline(real)
            floats = [t.numpy() for t in model.values() if t.dtype.element == "float"]
            assert all(array.dtype == "f2" and np.isfinite(array).all() for array in floats)
    assert len({file.data for file in files}) > 1


def test_records_like_a_flat_model():
    burnstore.save(
        {"a.w": np.ones((2, 3), "f8"), "n": np.ones(4, "u1")}, flat := io.BytesIO(), to="bpk"
    )
    for record in generated(strategies.records(like=flat.getvalue()), 3):
        assert [(n, t.dtype, t.shape) for n, t in record.items()] == [
            ("a.w", "f64", (2, 3)),
            ("n", "u8", (4,)),
        ]


def test_edges_are_rare_and_files_are_seldom_empty():
    files = generated(strategies.files("bpk", dtypes="u8", shape=(1,)), 60)
    assert 1 <= sum(bool(file.edge) for file in files) <= 35
    assert sum(not file.checkpoint for file in files) <= 10


@pytest.mark.parametrize("format", ["bpk", "mpk", "json.gz", "bin", "safetensors"])
def test_each_edge_is_what_it_says_and_we_read_it(format):
    aim, release = take_aim(dtypes="u8"), WRITTEN["0.21"]
    spellings = set()
    for edge in aim.edges(TARGETS[format], release):
        [file] = generated(aimed_files({format: [release]}, aim, edge), 1)
        model = read_back(file)
        assert contents(model) == contents(file.checkpoint), edge
        match edge.name:
            case "length" | "huge":
                assert model["edge"].nbytes == edge.size
            case "side":
                assert model["edge"].shape[-1] == edge.size
            case "name":
                assert max(map(len, model)) == edge.size
            case "many" | "empty":
                assert len(model) - edge.size in (0, 1)
            case "hole":
                assert next(iter(model)) == "edge.1"
            case "padding":
                assert (10 + int.from_bytes(file.data[6:10], "little")) % 256 == edge.size
            case _:
                assert file.data not in spellings, edge
                spellings.add(file.data)


@pytest.mark.parametrize(
    "make",
    [
        lambda: strategies.files("onnx"),
        lambda: strategies.files("mpk", "0.22"),
        lambda: strategies.files(burn="0.12"),
        lambda: strategies.records(burn="0.22"),
        lambda: strategies.files("safetensors", dtypes="qfloat"),
        lambda: strategies.records(burn="0.13", dtypes="bf16"),
        lambda: strategies.files(dtypes="float"),
        lambda: strategies.files(shape=(2, -1)),
        lambda: strategies.files(edges="odd"),
        lambda: strategies.files(edges="no-odd"),
        lambda: strategies.files(like=REAL, shape=(2,)),
        lambda: generated(strategies.arrays("qfloat")),
    ],
)
def test_what_cannot_be_generated_is_refused(make):
    with pytest.raises(burnstore.BurnstoreError, match="cannot generate|has no|Drop `shape`"):
        make()
