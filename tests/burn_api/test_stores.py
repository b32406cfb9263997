import os
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
from burn_api.demo import DEMO_NAMES, One, demo, ids, values, varied
from support import assert_same, bpk, bpk_header

import burnstore
from burnstore import (
    BurnpackStore,
    FloatCastAdapter,
    HalfPrecisionAdapter,
    IdentityAdapter,
    KeyRemapper,
    Module,
    ModuleAdapter,
    PackTensor,
    PathFilter,
    SafetensorsStore,
    StoreError,
    TensorSnapshot,
    nn,
    snapshot_to_tensor,
    tensor_to_snapshot,
)
from burnstore.streams.sources import FileSource

both = pytest.mark.parametrize("kind", [BurnpackStore, SafetensorsStore])


def saved(model, kind=BurnpackStore, **settings):
    store = kind.from_bytes(**settings)
    model.save_into(store)
    return store.get_bytes()


def dtypes(snapshots):
    return {tensor.name: tensor.dtype for tensor in snapshots}


@both
def test_round_trip_with_ids(kind, tmp_path):
    source = varied()
    source.save_into(kind.from_file(tmp_path / "model"))
    [path] = tmp_path.iterdir()
    assert path.suffix == {BurnpackStore: ".bpk", SafetensorsStore: ".safetensors"}[kind]
    assert path.read_bytes() == saved(source, kind) == kind.from_file(path).get_bytes()
    for store in (kind.from_file(tmp_path / "model"), kind.from_bytes(path.read_bytes())):
        target = varied()
        assert target.load_from(store) == burnstore.ApplyResult(applied=list(values(source)))
        assert_same(values(target), values(source))
        assert ids(target) == ids(source)


def test_a_file_without_ids_leaves_the_modules_own():
    model = One(np.zeros(2, np.float32))
    before = model.only.id
    model.load_from(SafetensorsStore.from_bytes(safetensors.numpy.save({"only": np.ones(2, "f2")})))
    assert (model.only.id, model.only.dtype, model.only.value.tolist()) == (before, "f16", [1, 1])


@both
def test_overwrite_and_extension(kind, tmp_path):
    first, second = demo(), demo()
    store = kind.from_file(tmp_path / "model.v1")
    first.save_into(store)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        second.save_into(store)
    assert_same(burnstore.load(tmp_path / "model.v1"), values(first))
    with kind.from_file(tmp_path / "bare", overwrite=True, auto_extension=False) as store:
        for model in (first, second):
            model.save_into(store)
            assert store.get_snapshot("norm.beta").param_id == model.norm.beta.id
    assert sorted(os.listdir(tmp_path)) == ["bare", "model.v1"]


def test_metadata():
    metadata = bpk_header(saved(varied(), metadata={"epoch": "3"}, burn="0.20"))["metadata"]
    assert metadata == {
        "burnstore.kinds": '{"blocks.0.Conv":"Conv2d","blocks.2.Dense":"Linear",'
        '"pair.0":"BatchNorm","pair.1":"PRelu"}',
        "epoch": "3",
        "format": "burnpack",
        "producer": "burnstore",
        "version": "0.20.1",
    }
    assert "metadata" not in bpk_header(saved(demo(), clear_metadata=True))
    assert b"__metadata__" not in saved(demo(), SafetensorsStore, clear_metadata=True)


@pytest.mark.parametrize(
    ("chosen", "names"),
    [
        (PathFilter.all(), DEMO_NAMES),
        (PathFilter(names=["norm.beta"], regexes="2.w"), ["norm.beta", "linear2.weight"]),
        (PathFilter().with_regex(r"^norm\.").with_full_path("linear1.bias"), DEMO_NAMES[1:4]),
        (PathFilter(predicates=lambda path: path.endswith("gamma")), ["norm.gamma"]),
        (
            PathFilter(predicates=lambda _, on: on == "Struct:DemoModel.Struct:LayerNorm"),
            DEMO_NAMES[2:4],
        ),
    ],
)
def test_filters_on_saving_and_loading(chosen, names):
    source, target = demo(), demo()
    assert BurnpackStore.from_bytes(saved(source, filter=chosen)).keys() == sorted(names)
    before = ids(target)
    result = target.load_from(BurnpackStore.from_bytes(saved(source), filter=chosen))
    assert (result.applied, result.skipped) == (names, sorted({*DEMO_NAMES} - {*names}))
    assert ids(target) == before | {name: ids(source)[name] for name in names}


@both
def test_a_filter_that_passes_nothing_is_refused(kind):
    chosen = PathFilter(names="norm")
    with pytest.raises(burnstore.OptionError, match="passes no tensor"):
        saved(demo(), kind, filter=chosen)
    with pytest.raises(StoreError, match="passes no tensor"):
        demo().load_from(kind.from_bytes(saved(demo(), kind), filter=chosen))


class Stack(Module):
    layers: list[nn.Linear]
    conv1: nn.Conv1d


def stack():
    return Stack([nn.Linear(2, 3, bias=False)], nn.Conv1d(1, 1, 1))


@pytest.mark.parametrize("extra", ["layers.1.weight", "layers.0.bias", "conv2.weight", "scale"])
def test_a_further_layer_or_tensor_needs_consent(extra):
    data = bpk(values(stack()) | {extra: np.ones(3, "f4")})
    with pytest.raises(StoreError, match="allow_unused"):
        stack().load_from(BurnpackStore.from_bytes(data))
    with pytest.raises(StoreError, match="allow_unused"):
        burnstore.load_into(stack(), data)
    assert stack().load_from(BurnpackStore.from_bytes(data, allow_unused=True)).unused == [extra]
    assert burnstore.load_into(stack(), data, allow_unused=True).unused == [extra]
    chosen = PathFilter(names="layers.0.weight")
    assert stack().load_from(BurnpackStore.from_bytes(data, filter=chosen)).unused == [extra]


def test_only_a_store_passes_over_a_module_that_the_model_lacks():
    data = bpk(values(stack()) | {"pooler.dense.weight": np.ones(3, "f4")})
    assert stack().load_from(BurnpackStore.from_bytes(data)).unused == ["pooler.dense.weight"]
    with pytest.raises(StoreError, match="pooler"):
        burnstore.load_into(stack(), data)


@pytest.mark.parametrize("replacement", [r"linear\1", "linear$1", "linear${n}"])
def test_remapping(replacement):
    source, target = demo(), demo()
    data = bpk({name.replace("linear", "old.fc"): each for name, each in values(source).items()})
    remapper = KeyRemapper({r"^old\.": ""}).add_pattern(r"fc(?P<n>\d)", replacement)
    store = BurnpackStore.from_bytes(data, remap=remapper)
    assert store.keys() == sorted(DEMO_NAMES)
    assert store.get_snapshot("old.fc1.bias") is None
    target.load_from(store)
    assert_same(values(target), values(source))


def test_only_safetensors_remaps_on_saving_and_collisions_are_refused():
    remap = {"^norm": "ln"}
    assert "ln.beta" in safetensors.numpy.load(saved(demo(), SafetensorsStore, remap=remap))
    assert "norm.beta" in bpk_header(saved(demo(), remap=remap))["tensors"]
    with pytest.raises(burnstore.BurnstoreError, match="two tensors would get this name"):
        demo().load_from(BurnpackStore.from_bytes(saved(demo()), remap={r"\d": "1"}))


@both
def test_skipping_enum_variants(kind):
    source, target = varied(), varied()
    data = saved(source, kind, skip_enum_variants=True)
    with pytest.raises(StoreError, match=r"blocks.0.Conv.bias \(nearest: blocks.0.bias\)"):
        target.load_from(kind.from_bytes(data))
    target.load_from(kind.from_bytes(data, skip_enum_variants=True))
    assert_same(values(target), values(source))


def test_contiguous_indices():
    data = bpk(dict.fromkeys(["a.0.w", "a.10.b.3", "a.2.w", "c.1"], np.ones(1)))
    store = BurnpackStore.from_bytes(data, map_indices_contiguous=True)
    assert store.keys() == ["a.0.w", "a.1.w", "a.2.b.0", "c.0"]


def test_a_failed_load_changes_nothing():
    arrays = values(demo()) | {"linear2.bias": np.ones(3, "f4"), "extra": np.ones(1)}
    del arrays["norm.beta"]
    model = demo()
    before = values(model), ids(model)
    for settings in ({}, {"allow_partial": True}, {"validate": False}):
        with pytest.raises(StoreError) as caught:
            model.load_from(BurnpackStore.from_bytes(bpk(arrays), **settings))
        assert (caught.value.result.applied, caught.value.result.missing) == ([], ["norm.beta"])
        assert_same(values(model), before[0])
        assert ids(model) == before[1]
    store = BurnpackStore.from_bytes(
        bpk(arrays), allow_partial=True, allow_unused=True, validate=False
    )
    assert str(model.load_from(store)).splitlines() == [
        "4 applied, 0 skipped, 1 missing, 1 unused, 1 error",
        "  error: linear2.bias: the module has the shape [2], found [3]",
        "  missing: norm.beta",
        "  unused: extra",
    ]


def test_a_failure_at_the_last_tensor_changes_nothing():
    source, target = demo(), demo()
    source.linear2.bias.value[0] = 1e9
    before = values(target)
    adapter = FloatCastAdapter("f16", on_overflow="error")
    with pytest.raises(burnstore.BurnstoreError, match="linear2.bias"):
        target.load_from(BurnpackStore.from_bytes(saved(source), from_adapter=adapter))
    assert_same(values(target), before)


def test_a_bool_may_be_stored_as_a_gpu_stores_it():
    model = One(np.zeros(2, bool))
    model.load_from(BurnpackStore.from_bytes(bpk({"only": np.uint32([0, 1])})))
    assert_same(values(model), {"only": np.array([False, True])})


def test_a_file_of_pytorchs_is_imported_unless_its_layout_is_to_stay():
    weight, linear = np.float32([[1, 2], [3, 4]]), nn.Linear(2, 2, bias=False)
    data = safetensors.numpy.save({"weight": weight}, {"format": "pt"})
    for settings, expected in (({}, weight.T), ({"from_pytorch": False}, weight)):
        linear.load_from(SafetensorsStore.from_bytes(data, **settings))
        assert np.array_equal(linear.weight.value, expected)
    unmarked = safetensors.numpy.save({"weight": weight})
    linear.load_from(SafetensorsStore.from_bytes(unmarked, from_pytorch=True))
    assert np.array_equal(linear.weight.value, weight.T)


def test_wrong_uses(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent.bpk"):
        demo().load_from(BurnpackStore.from_file(tmp_path / "absent"))
    with pytest.raises(burnstore.FormatError, match="format bpk"):
        SafetensorsStore.from_bytes(saved(demo())).keys()
    with pytest.raises(burnstore.BurnstoreError, match="empty"):
        BurnpackStore.from_bytes().get_bytes()
    with pytest.raises(TypeError, match="'overwite'"):
        BurnpackStore.from_file("x", overwite=True)
    with pytest.raises(TypeError, match="not an adapter"):
        BurnpackStore.from_file("x", to_adapter=HalfPrecisionAdapter)
    with pytest.raises(ValueError, match="not a regular expression"):
        PathFilter(regexes="(")
    with pytest.raises(ValueError, match="does not cover 'BatchNorm'"):
        HalfPrecisionAdapter().without_module("BatchNorm")


class Own(Module):
    scales: list[nn.Param]


class Holder(Module):
    parts: list[Module]


def every_kind():
    convolutions = "Conv1d Conv2d Conv3d ConvTranspose1d ConvTranspose2d ConvTranspose3d"
    parts = [nn.BatchNorm(2), nn.Linear(2, 2), nn.Embedding(2, 2), nn.PRelu(), nn.GroupNorm(1, 2)]
    parts += [nn.LayerNorm(2), nn.InstanceNorm(2), nn.RmsNorm(2), nn.DeformConv2d(1, 1, 1)]
    parts += [getattr(nn, name)(1, 1, 1) for name in convolutions.split()]
    return Holder([Own([nn.Param([1.0])]), *parts, nn.Lstm(1, 1)])


def wide_parts(types):
    return {int(name.split(".")[1]) for name, dtype in types.items() if dtype == "f32"}


@pytest.mark.parametrize(
    ("adapter", "wide"),
    [
        (HalfPrecisionAdapter(), {0, 1}),
        (HalfPrecisionAdapter().with_module("Struct:BatchNorm").with_module(Own), set()),
        (HalfPrecisionAdapter().without_module("LayerNorm"), {0, 1, 6}),
    ],
)
@both
def test_one_half_adapter_serves_both_ways(kind, adapter, wide):
    source, target = every_kind(), every_kind()
    data = saved(source, kind, to_adapter=adapter)
    stored = dtypes(kind.from_bytes(data).get_all_snapshots().values())
    assert wide_parts(stored) == wide
    target.load_from(kind.from_bytes(data, from_adapter=adapter))
    expected = {
        name: array.astype("f2" if stored[name] == "f16" else "f4").astype("f4")
        for name, array in values(source).items()
    }
    assert_same(values(target), expected)


def test_float_casts_and_chains():
    chain = IdentityAdapter().chain(FloatCastAdapter.to("f16")).chain(HalfPrecisionAdapter())
    found = dtypes(varied().collect(adapter=chain))
    assert [found[name] for name in ("pair.1.alpha", "pair.0.gamma", "steps", "mask")] == [
        *("f32", "f16", "i64", "bool")
    ]
    assert dtypes(One(np.ones(1)).collect(adapter=HalfPrecisionAdapter().with_module(One))) == {
        "only": "f64"
    }


def test_overflows_share_one_warning():
    model = demo()
    model.norm.gamma.value[:] = model.linear1.bias.value[0] = 1e6
    for adapter in (HalfPrecisionAdapter(), FloatCastAdapter("f16")):
        with pytest.raises(burnstore.ConversionError, match="would overflow f16"):
            saved(model, to_adapter=adapter)
    with pytest.warns(burnstore.BurnstoreWarning, match="5 value.* infinite") as caught:
        data = saved(model, to_adapter=HalfPrecisionAdapter(on_overflow="inf"))
    assert len(caught) == 1 and np.isinf(burnstore.load(data)["norm.gamma"]).all()


class Doubling:
    def adapt(self, snapshot):
        if snapshot.kind != "LayerNorm":
            return snapshot
        return TensorSnapshot.from_array(snapshot.name, 2 * snapshot.numpy(), snapshot.param_id)

    def get_alternative_param_name(self, name, kind):
        return "scale" if (name, kind) == ("gamma", "LayerNorm") else None


def test_an_adapter_of_ones_own():
    arrays, model = values(demo()), demo()
    arrays["norm.scale"] = arrays.pop("norm.gamma").astype("f2")
    adapter = HalfPrecisionAdapter().chain(Doubling())
    result = model.load_from(BurnpackStore.from_bytes(bpk(arrays), from_adapter=adapter))
    assert result.unused == []
    assert (model.norm.gamma.dtype, model.norm.gamma.value.tolist()) == ("f32", [2] * 4)


def test_an_adapter_that_raises_or_splits():
    class Failing(ModuleAdapter):
        def adapt(self, snapshot):
            raise KeyError("no")

    class Splitting(ModuleAdapter):
        def adapt_checkpoint(self, checkpoint, schema):
            rows = zip(schema.tensors, checkpoint["both"].numpy(), strict=True)
            return replace(
                checkpoint,
                tensors={name: TensorSnapshot.from_array(name, row) for name, row in rows},
            )

    norm, data = nn.LayerNorm(1), bpk({"both": np.float16([[3], [4]])})
    adapter = Splitting().chain(HalfPrecisionAdapter())
    norm.load_from(BurnpackStore.from_bytes(data, from_adapter=adapter))
    assert_same(values(norm), {"gamma": np.float32([3]), "beta": np.float32([4])})
    with pytest.raises(StoreError, match="gamma: the adapter raised KeyError"):
        norm.load_from(BurnpackStore.from_bytes(saved(norm), from_adapter=Failing()))


def test_the_bridge_reads_a_file_only_when_asked(tmp_path, monkeypatch):
    array = np.arange(6, dtype="f4").reshape(2, 3)
    (tmp_path / "m.bpk").write_bytes(bpk({"a.b": array}))
    with BurnpackStore.from_file(tmp_path / "m") as store:
        snapshot = store.get_snapshot("a.b")
        reads, read_into = [], FileSource.read_into
        monkeypatch.setattr(FileSource, "read_into", lambda *a: reads.append(a) or read_into(*a))
        entry = snapshot_to_tensor(snapshot)
        back = tensor_to_snapshot(entry)
        for each in (entry, back):
            assert (each.name, each.dtype, each.shape, each.param_id) == (
                "a.b",
                "f32",
                (2, 3),
                1000,
            )
        assert not reads
        assert entry.bytes == back.numpy().tobytes() == array.tobytes()
        assert len(reads) == 2


def test_an_entry_of_ones_own():
    calls = []
    deferred = PackTensor("w", "i16", [2], None, lambda: calls.append(1) or b"\1\0\2\0")
    snapshot = tensor_to_snapshot(deferred)
    assert not calls and snapshot.numpy().tolist() == [1, 2] and calls
    with pytest.raises(burnstore.BurnstoreError, match="need 8 bytes, found 4"):
        PackTensor("w", "f32", [2], 5, bytes(4))


def halved(source, tmp_path, **options):
    report = burnstore.convert(source, tmp_path / "half.bpk", half=True, overwrite=True, **options)
    with burnstore.open(tmp_path / "half.bpk") as checkpoint:
        return dtypes(checkpoint.values()), " ".join(n for n in report.notices if "half=" in n)


def test_half_narrows_what_the_adapter_does(tmp_path):
    model = every_kind()
    expected = dtypes(model.collect(adapter=HalfPrecisionAdapter()))
    bare = saved(model, clear_metadata=True)
    assert halved(burnstore.NamedMpkBytesRecorder().record(model), tmp_path) == (expected, "")
    assert halved(bare, tmp_path, schema=model) == (expected, "")
    found, notices = halved(bare, tmp_path)
    assert found == expected and "cannot tell which module holds parts.0.scales.0" in notices
    assert halved((tmp_path / "half.bpk").read_bytes(), tmp_path)[0] == expected


def test_half_infers_from_pytorchs_names_and_never_widens(tmp_path):
    narrow = {"ln.weight": [2], "ln.bias": [2], "emb.weight": [2, 2], "rnn.weight_ih_l0": [2, 2]}
    wide = {"n.weight": [2], "n.bias": [2], "n.running_var": [2], "bn1.weight": [2], "token": [2]}
    arrays = {name: np.ones(shape) for name, shape in (narrow | wide).items()}
    data = bpk(arrays | {"fc.weight": np.ones((2, 2), "f2"), "ids.weight": np.ones((2, 2), "i4")})
    expected = dict.fromkeys([*narrow, "fc.weight"], "f16") | dict.fromkeys(wide, "f64")
    assert halved(data, tmp_path)[0] == expected | {"ids.weight": "i32"}
    assert halved(data, tmp_path, exclude="*running*")[0]["n.weight"] == "f64"


def test_half_goes_by_the_name_of_a_crates_own_struct_as_the_adapter_does(tmp_path):
    (source := tmp_path / "model.rs").write_text(
        "#[derive(Module)] struct RmsNorm { weight: Param<Tensor<1>> }"
        "#[derive(Module)] struct Scale { weight: Param<Tensor<1>> }"
        "#[derive(Module)] struct Net { norm: RmsNorm, scale: Scale }"
    )
    data = bpk({"norm.weight": np.ones(3, "f4"), "scale.weight": np.ones(3, "f4")})
    with burnstore.open(data, half=True, schema=source) as narrowed:
        assert dtypes(narrowed.values()) == {"norm.weight": "f16", "scale.weight": "f32"}
