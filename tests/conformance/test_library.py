"""Python modules load what Burn wrote, and Burn loads what each recorder and store writes."""

import json

import numpy as np
import pytest
from burn_api.demo import ids, values
from conformance.frozen import array_of, fixtures
from conformance.live import chosen_releases, run_burn
from conformance.mirrors import MIRRORS, floats, struct
from support import assert_same, ignoring_notices, inflated

import burnstore
from burnstore import BurnpackStore, HalfPrecisionAdapter, SafetensorsStore

RECORDERS = {
    "mpk": burnstore.NamedMpkFileRecorder,
    "mpk.gz": burnstore.NamedMpkGzFileRecorder,
    "bin": burnstore.BinFileRecorder,
    "bin.gz": burnstore.BinGzFileRecorder,
    "json": burnstore.PrettyJsonFileRecorder,
    "json.gz": burnstore.JsonGzFileRecorder,
    "mpk-bytes": burnstore.NamedMpkBytesRecorder,
    "bin-bytes": burnstore.BinBytesRecorder,
}
SETTINGS = {
    "half": burnstore.HalfPrecisionSettings,
    "full": burnstore.FullPrecisionSettings,
    "double": burnstore.DoublePrecisionSettings,
}
STORES = {"bpk": BurnpackStore, "safetensors": SafetensorsStore}
FIXTURES = fixtures(*MIRRORS)
# With no release chosen, one case is enough to report the skip.
LIVE = [each for each in FIXTURES if each.release in chosen_releases()] or FIXTURES[:1]


def mirror(fixture):
    model = MIRRORS[fixture.model]()
    if (fixture.release, fixture.model) == ("0.14", "awkward"):
        model.empty = floats(2, 1)  # that release cannot load an empty tensor
    return model


def recorder_of(fixture, **keywords):
    return RECORDERS[fixture.format](SETTINGS[fixture.precision], burn=fixture.release, **keywords)


def save(model, fixture, path):
    """Writes the model in the fixture's format and precision, for its release."""
    if not fixture.is_record:
        model.save_into(STORES[fixture.extension].from_file(path, burn=fixture.release))
    elif fixture.format.endswith("-bytes"):
        path.write_bytes(recorder_of(fixture).record(model.into_record()))
    else:
        model.save_file(path, recorder_of(fixture))


def load(model, fixture):
    if not fixture.is_record:
        # These safetensors files have no metadata to tell their release.
        store = STORES[fixture.extension].from_file(fixture.path, burn=fixture.release)
        assert not model.load_from(store).unused
        return model
    source = fixture.path.read_bytes() if fixture.format.endswith("-bytes") else fixture.path
    return model.load_record(recorder_of(fixture).load(source, type(model)))


def assert_reported(report, arrays, numbers):
    """Burn's report lists tensors in field order. Its backends differ in their integer types."""
    for reported, (name, array) in zip(report["tensors"], arrays.items(), strict=True):
        expected = array_of(reported)
        if name == "column.weight":  # Burn reports this layout as it computes with it
            expected = expected.T
        if array.dtype.kind == "i":
            expected = expected.astype(np.int64)
            array = array.astype(np.int64)
        assert_same({name: array}, {name: expected})
        if name in numbers and "number" in reported:
            assert numbers[name] == reported["number"]


@pytest.mark.parametrize("fixture", FIXTURES, ids=str)
def test_a_module_loads_what_burn_wrote(fixture, tmp_path):
    model = load(mirror(fixture), fixture)
    numbers = {} if fixture.format == "safetensors" else ids(model)
    assert_reported(fixture.expected, values(model), numbers)
    if fixture.is_record:
        path = tmp_path / fixture.path.name
        save(model, fixture, path)
        with burnstore.open(fixture.path, schema=type(model)) as checkpoint:
            stamp = checkpoint.burn_version.encode()
        with burnstore.open(path, schema=type(model)) as checkpoint:
            ours = checkpoint.burn_version.encode()
        assert ours.startswith(f"{fixture.release}.".encode())
        assert inflated(path) == inflated(fixture.path).replace(stamp, ours, 1)


def test_rust_source_says_what_a_record_holds():
    [fixture] = fixtures("mixed", release="0.21", precision="full", format="bin")
    record = burnstore.BinFileRecorder().load(fixture.path, fixture.schema)
    model = mirror(fixture).load_record(record)
    assert_reported(fixture.expected, values(model), ids(model))


@pytest.mark.parametrize("fixture", LIVE, ids=str)
def test_burn_loads_a_module_made_here(fixture, tmp_path):
    model, path = mirror(fixture), tmp_path / fixture.path.name
    save(model, fixture, path)
    answer = run_burn(
        fixture.release,
        "conformance",
        "load",
        fixture.model,
        fixture.format,
        fixture.precision,
        path,
    )
    expected = values(model)
    if fixture.precision == "half":
        rounded = {name: each for name, each in expected.items() if each.dtype.kind == "f"}
        expected |= {name: each.astype("f2").astype("f4") for name, each in rounded.items()}
    numbers = ids(model) if fixture.is_record else {}
    if (fixture.release, fixture.extension) == ("0.22", "bpk"):
        # Earlier stores adopt no ids, and these none for a running statistic.
        numbers = {name: number for name, number in ids(model).items() if "running_" not in name}
    assert_reported(json.loads(answer.stdout), expected, numbers)


@pytest.mark.parametrize("release", ["0.21", "0.22"])
@pytest.mark.parametrize("extension", STORES)
def test_burn_loads_mixed_precision(release, extension, tmp_path):
    model, path, adapter = (
        MIRRORS["mixed"](),
        tmp_path / f"half.{extension}",
        HalfPrecisionAdapter(),
    )
    model.save_into(STORES[extension].from_file(path, to_adapter=adapter))
    answer = run_burn(release, "conformance", "list", extension, path)
    found = {each["name"]: array_of(each) for each in json.loads(answer.stdout)["tensors"]}
    wide = ("stem.norm.", "scaled.scale", "counts", "mask")
    expected = values(model)
    assert_same(
        found, {k: v if k.startswith(wide) else v.astype("f2") for k, v in expected.items()}
    )


@pytest.mark.parametrize("fixture", fixtures("specials", precision="full", format="mpk"), ids=str)
def test_narrowing_gives_burns_bytes(fixture):
    model = load(struct(finite=floats(24), unbounded=floats(5)), fixture)
    half = fixture._replace(precision="half", format="mpk-bytes")
    with ignoring_notices():
        ours = recorder_of(half, on_overflow="inf", accept="underflow").record(model)
    assert ours.partition(b"\xa4item")[2] == half.path.read_bytes().partition(b"\xa4item")[2]


@pytest.mark.parametrize("fixture", fixtures("quantized", precision="full", format="mpk"), ids=str)
def test_quantized_tensors_pass_untouched(fixture):
    with burnstore.open(fixture.path) as checkpoint:
        stored = {name: each.data.read().tobytes() for name, each in checkpoint.items()}
        shapes = [each.shape for each in checkpoint.values()]
        expected = checkpoint["floats.0"].numpy()
    model = struct(floats=[floats(*shape) for shape in shapes])
    recorder = burnstore.NamedMpkBytesRecorder(
        burnstore.HalfPrecisionSettings, burn=fixture.release
    )
    model.load_record(recorder.load(fixture.path.read_bytes()))
    assert model.floats[0].dtype == "qfloat"
    assert np.array_equal(model.floats[0].value, expected)
    with burnstore.open(recorder.record(model.into_record())) as checkpoint:
        assert {name: each.data.read().tobytes() for name, each in checkpoint.items()} == stored
