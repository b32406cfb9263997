import gzip
import json

import ml_dtypes
import msgpack
import numpy as np
import pytest
from burn_api.demo import DemoModel, One, Varied, demo, ids, values, varied
from support import asks, assert_same, mpk, param

import burnstore
from burnstore import (
    BinBytesRecorder,
    DoublePrecisionSettings,
    FullPrecisionSettings,
    HalfPrecisionSettings,
    NamedMpkBytesRecorder,
    NamedMpkFileRecorder,
    RecorderError,
    nn,
)

EXTENSIONS = {
    "BinFileRecorder": "bin",
    "BinGzFileRecorder": "bin.gz",
    "JsonGzFileRecorder": "json.gz",
    "PrettyJsonFileRecorder": "json",
    "NamedMpkFileRecorder": "mpk",
    "NamedMpkGzFileRecorder": "mpk.gz",
    "DefaultFileRecorder": "mpk",
    "DefaultRecorder": "mpk",
    "CompactRecorder": "mpk",
    "SensitiveCompactRecorder": "bin.gz",
}
IN_MEMORY = [BinBytesRecorder, NamedMpkBytesRecorder]


@pytest.mark.parametrize("name", EXTENSIONS)
def test_files_round_trip(tmp_path, name):
    recorder, source = getattr(burnstore, name)(), varied()
    recorder.record(source.into_record(), tmp_path / "new" / "model")
    assert recorder.file_extension() == EXTENSIONS[name]
    assert [path.name for path in (tmp_path / "new").iterdir()] == [f"model.{EXTENSIONS[name]}"]
    expected = {
        key: array.astype("f2").astype("f4") if "Compact" in name and array.dtype == "f4" else array
        for key, array in values(source).items()
    }
    through_record = varied().load_record(recorder.load(tmp_path / "new" / "model", Varied))
    for target in (through_record, varied().load_file(tmp_path / "new" / "model", recorder)):
        assert_same(values(target), expected)
        assert ids(target) == ids(source)


@pytest.mark.parametrize("burn", ["0.13", "0.16", "0.21"])
@pytest.mark.parametrize("kind", IN_MEMORY)
@pytest.mark.parametrize("settings", [HalfPrecisionSettings, DoublePrecisionSettings()])
def test_recording_again_gives_equal_bytes(kind, settings, burn):
    recorder = kind(settings, burn=burn)
    first = recorder.record(varied().into_record())
    record = recorder.load(first, Varied)
    assert recorder.record(record) == first
    assert recorder.record(varied().load_record(record).into_record()) == first


@pytest.mark.parametrize(
    ("settings", "floats", "integers"),
    [
        (HalfPrecisionSettings, "F16", "I16"),
        (FullPrecisionSettings, "F32", "I32"),
        (DoublePrecisionSettings, "F64", "I64"),
    ],
)
def test_settings_convert_on_saving(settings, floats, integers):
    root = msgpack.unpackb(NamedMpkBytesRecorder(settings).record(varied()))
    tags = [root["item"][name]["param"]["dtype"] for name in ("scale", "steps", "mask")]
    assert tags == [floats, integers, {"Bool": "Native"}]
    assert root["metadata"]["int"] == integers.lower()
    assert root["metadata"]["format"] == (
        "burn_core::record::memory::NamedMpkBytesRecorder"
        f"<burn_core::record::settings::{settings.__name__}>"
    )


def test_loading_casts_to_the_settings_and_then_to_the_module():
    data = mpk({"only": param(np.float32([1.0001]))})
    record = NamedMpkBytesRecorder(HalfPrecisionSettings).load(data, One)
    assert record["only"].dtype == "f16"
    assert_same(values(One(np.zeros(1)).load_record(record)), {"only": np.float64([1])})


def test_overflow(tmp_path):
    recorder = NamedMpkFileRecorder(HalfPrecisionSettings)
    with pytest.raises(RecorderError, match="only: 1 finite value would overflow f16"):
        One(np.float32([1e5, 1])).save_file(tmp_path / "m", recorder)
    recorder = NamedMpkFileRecorder(HalfPrecisionSettings, on_overflow="inf")
    with pytest.warns(burnstore.BurnstoreWarning, match="overflowed f16.*only"):
        One(np.float32([1e5, 1])).save_file(tmp_path / "m", recorder)
    with pytest.raises(RecorderError, match="only: 1 integer will not fit in i16"):
        One(np.int64([1 << 15])).save_file(tmp_path / "m", recorder)
    assert burnstore.load(tmp_path / "m.mpk")["only"].tolist() == [np.inf, 1]
    assert len(list(tmp_path.iterdir())) == 1

    (tmp_path / "m.mpk").write_bytes(mpk({"only": param(np.int32([1 << 15]))}))
    with pytest.raises(RecorderError, match="will not fit in i16"):
        recorder.load(tmp_path / "m")


def test_a_record_from_before_0_14():
    def old(value):
        tensor = {"value": value, "shape": [2]}
        return {"id": "0b1b3c8e-7c1e-4a5d-9b3f-000000000001", "param": tensor}

    inner = dict.fromkeys(["num_groups", "num_channels", "epsilon", "affine"])
    inner |= {"gamma": old([15360, 49152]), "beta": old([0, 15360])}
    data = mpk({"group_norm": inner}, version="0.13.2", precision="Half")
    recorder = NamedMpkBytesRecorder(HalfPrecisionSettings)
    for like in (None, nn.InstanceNorm, nn.InstanceNorm(2)):
        model = nn.InstanceNorm(2).load_record(recorder.load(data, like))
        assert_same(values(model), {"gamma": np.float32([1, -2]), "beta": np.float32([0, 1])})


@pytest.mark.parametrize("kind", IN_MEMORY)
@pytest.mark.parametrize(
    "array", [np.float32([[1, 2, 3], [4, 5, 6]]).T, np.int32([-1]), np.array([True, False])]
)
def test_a_bare_array_is_a_record(kind, array):
    data = kind().record(array)
    for like in (np.ndarray, array, None):
        assert_same({"": kind().load(data, like)}, {"": array})


def test_a_bare_array_has_no_id_and_takes_the_type_of_an_example():
    recorder = NamedMpkBytesRecorder(HalfPrecisionSettings)
    data = recorder.record(np.float32([1.5]))
    expected = {"bytes": np.float16([1.5]).tobytes(), "shape": [1], "dtype": "F16"}
    assert msgpack.unpackb(data)["item"] == expected
    assert recorder.load(data).dtype == np.float16
    assert recorder.load(data, np.empty(1, np.float32)).dtype == np.float32


@pytest.mark.parametrize("kind", IN_MEMORY)
def test_plain_data(kind):
    recorder = kind(HalfPrecisionSettings)
    item = {"step": 300, "shift": np.int32(-3), "pair": (0.5, "text"), "all": [np.ones(2)] * 2}
    like = {"step": int, "shift": np.int32, "pair": (float, str), "all": [np.ndarray]}
    loaded = recorder.load(recorder.record(item), like)
    assert [array.dtype for array in loaded.pop("all")] == [np.float16] * 2
    assert loaded == {"step": 300, "shift": -3, "pair": (0.5, "text")}
    assert recorder.load_item(recorder.save_item(item), like)["all"][1].dtype == np.float64
    assert recorder.load(recorder.record(7), int) == 7


@pytest.mark.parametrize("kind", IN_MEMORY)
def test_a_modules_item_round_trips(kind):
    model, recorder = varied(), kind()
    data = recorder.record(model)
    item = recorder.load_item(data, Varied)
    assert (item["scale"].id, item["head"]) == (model.scale.id, None)
    assert recorder.save_item(item, like=Varied) == data


@pytest.mark.parametrize("kind", IN_MEMORY)
def test_a_module_inside_plain_data(kind):
    source, target = varied(), varied()
    data = kind().record({"epoch": 3, "model": source})
    state = kind().load(data, {"epoch": int, "model": Varied})
    assert_same(values(target.load_record(state["model"])), values(source))
    assert (state["epoch"], ids(target)) == (3, ids(source))


def test_bincode_refuses_what_has_no_type():
    with pytest.raises(RecorderError):
        BinBytesRecorder().record({"step": -1})
    with pytest.raises(RecorderError, match="cannot hold this set"):
        BinBytesRecorder().record({"step": set()})
    with pytest.warns(burnstore.BurnstoreWarning):
        record = BinBytesRecorder().load(BinBytesRecorder().record(demo()))
    with pytest.raises(burnstore.SchemaError, match=r"recorder.load\(source, Model\)"):
        demo().load_record(record)


def test_json_is_pretty_only_without_gzip(tmp_path):
    demo().save_file(tmp_path / "m", burnstore.PrettyJsonFileRecorder())
    record = burnstore.PrettyJsonFileRecorder().load(tmp_path / "m")
    burnstore.JsonGzFileRecorder().record(record, tmp_path / "m")
    pretty = (tmp_path / "m.json").read_text()
    compact = gzip.decompress((tmp_path / "m.json.gz").read_bytes()).decode()
    assert pretty.startswith('{\n  "metadata"') and "\n" not in compact
    assert json.loads(pretty)["item"] == json.loads(compact)["item"]


def test_file_names(tmp_path):
    recorder = burnstore.NamedMpkGzFileRecorder()
    for number, name in enumerate(["run.1", "run.2", "a.mpk.gz", "b.mpk", "run"]):
        recorder.record(np.int32([number]), tmp_path / name)
    recorder.record(np.int32([9]), tmp_path / "run.2")
    stems = sorted(path.name.removesuffix(".mpk.gz") for path in tmp_path.iterdir())
    assert stems == ["a", "b", "run", "run.1", "run.2"]
    # Burn would have written "run.3" to run.mpk.gz.
    found = [recorder.load(tmp_path / name)[0] for name in ("run.1", "run.2", "a", "run.3")]
    assert found == [0, 9, 2, 4]


def test_failures_tell_missing_from_damaged_from_mismatched(tmp_path):
    recorder, path = NamedMpkFileRecorder(), tmp_path / "model.mpk"
    with pytest.raises(RecorderError, match="model.mpk") as missing:
        recorder.load(tmp_path / "model")
    path.write_bytes(NamedMpkBytesRecorder().record(demo())[:-40])
    with pytest.raises(RecorderError, match="model.mpk") as damaged:
        recorder.load(path)
    varied().save_file(path, recorder)
    with pytest.raises(RecorderError, match="linear1.weight") as mismatched:
        demo().load_file(path, recorder)
    kinds = (FileNotFoundError, burnstore.FormatError, burnstore.SchemaError)
    for caught, kind in zip((missing, damaged, mismatched), kinds, strict=True):
        assert [each for each in kinds if isinstance(caught.value, each)] == [kind]


@pytest.mark.parametrize("kind", [getattr(burnstore, name) for name in list(EXTENSIONS)[:6]])
@pytest.mark.parametrize("cut", [0, 30])
def test_a_failure_names_the_metadata_that_differs(tmp_path, kind, cut):
    varied().save_file(tmp_path / "m", kind(HalfPrecisionSettings, burn="0.16"))
    [path] = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[: -cut or None])
    with pytest.raises(RecorderError) as caught:
        kind().load(tmp_path / "m", DemoModel)
    assert "float type is half::binary16::f16, and the recorder's f32" in str(caught.value)
    assert "Burn version is 0.16.0, and the recorder's 0.21.0" in str(caught.value)


def test_another_format_is_refused():
    with pytest.raises(RecorderError, match="format mpk, and BinBytesRecorder reads bin"):
        BinBytesRecorder().load(NamedMpkBytesRecorder().record(demo()), DemoModel)
    with pytest.raises(burnstore.BurnstoreError, match="0.22 cannot read .bin"):
        BinBytesRecorder(burn="0.22")


def test_a_tensor_that_f16_would_spoil_needs_consent():
    model = One(np.float32([1e-9, 2e-9]))
    with asks("--accept underflow"):
        NamedMpkBytesRecorder(HalfPrecisionSettings).record(model)
    data = NamedMpkBytesRecorder(HalfPrecisionSettings, accept="underflow").record(model)
    assert burnstore.load(data)["only"].tolist() == [0, 0]


def test_a_module_too_narrow_for_a_record_is_left_alone():
    model = One(np.float16([1]))
    with pytest.raises(burnstore.ConversionError, match="overflow f16"):
        model.load_record(One(np.float32([1e5])).into_record())
    assert model.only.value.tolist() == [1]


@pytest.mark.parametrize(("kind", "bits"), [(np.float16, 0x3E00), (ml_dtypes.bfloat16, 0x3FC0)])
def test_half_scalars_are_stored_as_their_bits(kind, bits):
    """The crate `half` derives its serialization from the u16 inside."""
    for recorder in (NamedMpkBytesRecorder(), burnstore.BinBytesRecorder()):
        data = recorder.record({"scale": kind(1.5)})
        assert data == recorder.record({"scale": np.uint16(bits)})
        for like in (kind, kind(0)):
            scale = recorder.load(data, {"scale": like})["scale"]
            assert (type(scale), scale) == (kind, 1.5)
