"""Declaring modules, the built-ins, and a module's own methods."""

import copy
import dataclasses
import pickle
from typing import Any, ClassVar

import msgpack
import numpy as np
import pytest
from burn_api.demo import DEMO_NAMES, Block, DemoModel, One, demo, ids, values, varied
from support import assert_same

import burnstore
from burnstore import Module, NamedMpkBytesRecorder, TensorSnapshot, nn
from burnstore.releases import modules


def test_names_follow_burn():
    assert list(values(demo())) == DEMO_NAMES
    assert list(values(varied())) == [
        *("blocks.0.Conv.weight", "blocks.0.Conv.bias"),
        *("blocks.2.Dense.weight", "blocks.2.Dense.bias"),
        *(f"pair.0.{name}" for name in ("gamma", "beta", "running_mean", "running_var")),
        *("pair.1.alpha", "steps", "mask", "scale"),
    ]
    assert varied().collect(skip_enum_variants=True)[2].name == "blocks.2.weight"


def test_num_params_counts_floats_only():
    assert demo().num_params() == 8 * 4 + 4 + 4 + 4 + 4 * 2 + 2
    assert varied().num_params() == (18 + 2) + (6 + 3) + 8 + 1 + 2


@pytest.mark.parametrize(("burn", "rate"), [("0.20", [None, None]), ("0.21", None)])
def test_constants_are_laid_out_for_the_release(burn, rate):
    class Sized(Module):
        sizes: tuple[int, int]
        table: np.ndarray
        linear: nn.Linear
        shared: ClassVar[int] = 3

    model = Sized((1, 2), np.ones(3), nn.Linear(1, 1, bias=False))
    item = msgpack.unpackb(NamedMpkBytesRecorder(burn=burn).record(model))["item"]
    assert list(item) == ["sizes", "table", "linear"]
    assert (item["sizes"], item["table"], item["linear"]["bias"]) == (rate, None, None)


def test_own_init_inheritance_defaults_and_text_annotations():
    class Inner(Module):
        linear: nn.Linear = nn.Linear(2, 2)

    class Base(Module):
        first: "Inner" = dataclasses.field(default_factory=Inner)

    class Outer(Base):
        layers: "list[Inner]"
        apply: nn.Linear

        def __init__(self, depth):
            super().__init__()
            self.layers = [Inner() for _ in range(depth)]
            self.apply = nn.Linear(1, 1, bias=False)

    found = ids(Outer(2))
    assert [name for name in found if name.endswith("weight")] == [
        *("first.linear.weight", "layers.0.linear.weight", "layers.1.linear.weight", "apply.weight")
    ]
    assert len(set(found.values())) == 7


def test_a_dataclass_is_a_module_too():
    @dataclasses.dataclass(frozen=True)
    class Frozen(Module):
        linear: nn.Linear

    source, target = Frozen(nn.Linear(2, 2)), Frozen(nn.Linear(2, 2))
    assert_same(values(target.load_record(source.into_record())), values(source))


def test_open_and_recursive_fields_need_an_instance(tmp_path):
    class Generic(Module):
        inner: Module
        extra: Any

    class Tree(Module):
        linear: nn.Linear
        children: "list[Tree]"

    leaf = Tree(nn.Linear(1, 1, bias=False), [])
    for model in (Generic(leaf, [nn.PRelu(), 3]), Tree(nn.Linear(1, 2), [leaf])):
        burnstore.save(values(model), tmp_path / "m.mpk", schema=model, overwrite=True)
        assert_same(burnstore.load(tmp_path / "m.mpk"), values(model))
        with pytest.raises(burnstore.SchemaError, match="Pass an instance"):
            burnstore.load(tmp_path / "m.mpk", schema=type(model))


def test_a_class_or_an_instance_is_a_schema(tmp_path):
    model, path = demo(), tmp_path / "model.bin"
    burnstore.save(values(model), path, schema=DemoModel)
    for schema in (DemoModel, model):
        assert_same(burnstore.load(path, schema=schema), values(model))
    model.linear2 = nn.Linear(4, 3)
    with pytest.raises(burnstore.SchemaError, match="linear2.weight"):
        burnstore.load(path, schema=model)


@pytest.mark.parametrize("extension", ["bpk", "bin", "safetensors"])
def test_save_takes_a_module(tmp_path, extension):
    source, path = varied(), tmp_path / f"model.{extension}"
    burnstore.save(source, path)
    with burnstore.open(path, schema=type(source)) as checkpoint:
        target = varied().load_record(checkpoint)
    assert_same(values(target), values(source))
    assert ids(target) == ids(source)


class Keyed(Module):
    layers: dict[str, nn.Linear]


class Counted(Module):
    count: int


class Typed(Module):
    steps: nn.Param[int]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: DemoModel(linear1=nn.Linear(1, 1)), "no value for its field 'norm'"),
        (lambda: One(other=1), "no field 'other'"),
        (lambda: One(1, 2), "has 1 fields"),
        (lambda: One(3), "One.only is declared as an nn.Param"),
        (lambda: DemoModel(*[nn.Linear(1, 1)] * 3), "norm is declared as a LayerNorm"),
        (lambda: Keyed({}), "use a list"),
        (lambda: Counted([nn.Linear(1, 1)]), "would not be saved"),
        (lambda: setattr(demo(), "extra", nn.Linear(1, 1)), "would not be saved"),
        (lambda: Typed(nn.Param([0.5])), "Param of int elements"),
        (lambda: Block(Other=nn.Relu()), "one of Conv, Dense, Plain"),
        (lambda: Block.Conv(nn.Linear(1, 1)), "declared as a Conv2d"),
        (lambda: nn.Conv2d(3, 3), "takes"),
        (lambda: nn.Conv2d(1, 1, 3, padding_out=1), "no setting 'padding_out'"),
        (lambda: nn.Gru(1, 1, input_forget=True), "no setting 'input_forget'"),
    ],
)
def test_mistakes_are_refused(mistake, message):
    with pytest.raises(TypeError, match=message):
        mistake()


def test_assigning_an_array_keeps_the_id():
    model = demo()
    before = model.linear1.weight.id
    model.linear1.weight = np.zeros((8, 4), np.float32)
    assert (model.linear1.weight.id, model.linear1.weight.value.any()) == (before, False)
    assert nn.Param([1.0]).dtype == "f32" and nn.Param(np.ones(1)).dtype == "f64"


def test_values_are_the_same_however_late_they_are_drawn():
    model = varied()
    copies = [copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    saved = values(model)
    assert np.array_equal(model.blocks[0].value.weight.value, saved["blocks.0.Conv.weight"])
    for each in copies:
        assert_same(values(each), saved)
        assert ids(each) == ids(model)


def test_numpy_seeds_the_values_but_not_the_ids():
    models = []
    for _ in range(2):
        np.random.seed(1)
        models.append(demo())
    assert_same(*map(values, models))
    assert not set(ids(models[0]).values()) & set(ids(models[1]).values())


def test_every_builtin_module_has_a_class():
    assert all(issubclass(getattr(nn, row[0]), Module) for row in modules.MODULES + modules.ENUMS)
    assert repr(nn.Dropout(0.5)) == "Dropout(0.5)"


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.Conv1d(4, 6, 3, groups=2), (6, 2, 3)),
        (lambda: nn.Conv2d([4, 6], [3, 1]), (6, 4, 3, 1)),
        (lambda: nn.Conv2d(channels=(4, 6), kernel_size=3, padding="same"), (6, 4, 3, 3)),
        (lambda: nn.Conv3d(channels_in=4, channels_out=6, kernel_size=2), (6, 4, 2, 2, 2)),
        (lambda: nn.ConvTranspose2d(4, 6, 3, groups=2), (4, 3, 3, 3)),
        (lambda: nn.DeformConv2d([4, 6], 3, weight_groups=2), (6, 2, 3, 3)),
    ],
)
def test_convolution_shapes(make, shape):
    assert (make().weight.shape, make().bias.shape) == (shape, (6,))


@pytest.mark.parametrize(
    ("make", "deviation"),
    [
        (lambda: nn.Linear(400, 100).weight, 1 / 20 / 3**0.5),
        (lambda: nn.Conv2d(16, 300, 5).weight, 1 / 20 / 3**0.5),
        (lambda: nn.ConvTranspose2d(300, 16, 5).weight, 1 / 20 / 3**0.5),
        (lambda: nn.Embedding(200, 200).weight, 1),
        (lambda: nn.Lstm(600, 200).cell_gate.input_transform.weight, 1 / 20),
        (lambda: nn.Initializer.KaimingNormal(2, True).init([200, 200], 1, 100), 0.2),
        (lambda: nn.Initializer.XavierUniform(1).init([200, 200], 100, 100), 0.1),
    ],
)
def test_initial_values_have_burns_spread(make, deviation):
    value = make().value
    assert value.dtype == np.float32
    assert value.std() == pytest.approx(deviation, rel=0.03)
    assert abs(value.mean()) < deviation / 20


def test_fixed_and_orthogonal_initial_values():
    found = {name: set(array) for name, array in values(nn.BatchNorm(2)).items()}
    assert found == {"gamma": {1}, "beta": {0}, "running_mean": {0}, "running_var": {1}}
    assert nn.PRelu().alpha.value.tolist() == [0.25]
    matrix = nn.Initializer.Orthogonal(2).init([3, 5]).value
    np.testing.assert_allclose(matrix @ matrix.T, 4 * np.eye(3), atol=1e-5)


def test_a_record_shares_no_memory_with_any_module():
    source, first, second = demo(), demo(), demo()
    source.norm.gamma.value[:] = 2
    expected, record = values(source), source.into_record()
    source.norm.gamma.value[:] = 3
    first.load_record(record).norm.gamma.value[:] = 4
    assert_same(values(second.load_record(record)), expected)
    assert ids(second) == ids(source)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda model: setattr(model, "head", nn.Linear(1, 1)), "unused: head.bias"),
        (
            lambda model: setattr(model.blocks[2].value, "bias", None),
            "missing: blocks.2.Dense.bias",
        ),
        (lambda model: setattr(model, "scale", np.ones(3)), r"shape \[2\], found \[3\]"),
        (lambda model: model.blocks.reverse(), "the variant Dense, and the module has Conv"),
    ],
)
def test_a_record_must_fit_exactly(change, message):
    source, target = varied(), varied()
    change(source)
    before = values(target)
    with pytest.raises(burnstore.SchemaError, match=message):
        target.load_record(source.into_record())
    assert_same(values(target), before)


def test_a_variant_without_tensors_must_agree_too():
    record = nn.Lstm(1, 1, hidden_activation=nn.Relu()).into_record()
    with pytest.raises(burnstore.SchemaError, match="hidden_activation: the record has.*Relu"):
        nn.Lstm(1, 1).load_record(record)


def test_a_shared_param_cannot_take_two_values():
    shared = nn.Linear(4, 4)
    tied = DemoModel(shared, nn.LayerNorm(4), shared)
    tied.load_record(tied.into_record())
    with pytest.raises(burnstore.BurnstoreError, match="the same Param as linear1.weight"):
        tied.load_record(DemoModel(nn.Linear(4, 4), nn.LayerNorm(4), nn.Linear(4, 4)).into_record())


def test_apply_loads_what_fits_and_reports_the_rest():
    model = demo()
    given = {"norm.gamma": np.full(4, 7.0), "norm.beta": np.ones(5), "other": np.ones(1)}
    given["linear2.bias"] = np.ones(2, np.int32)
    result = model.apply(TensorSnapshot.from_array(*item) for item in given.items())
    assert (result.applied, result.unused) == (["norm.gamma"], ["other"])
    assert result.missing == ["linear1.bias", "linear1.weight", "linear2.weight"]
    assert [(error.path, error.kind) for error in result.errors] == [
        ("norm.beta", "ShapeMismatch"),
        ("linear2.bias", "DTypeMismatch"),
    ]
    assert not result.is_success() and model.norm.gamma.value.tolist() == [7] * 4
