"""We write, Burn reads: it loads strictly, runs the model, and must get what the original got."""

import filecmp
import json

import numpy as np
import pytest
from conformance.frozen import (
    FILE_RECORDERS,
    FIXTURES,
    FLOATS,
    NETWORKS,
    WITH_RECORDS,
    Fixture,
    array_of,
    fixtures,
    minor,
)
from conformance.live import RELEASES, require_burn, run_burn
from support import ROOT

import burnstore

pytestmark = pytest.mark.filterwarnings("ignore::burnstore.BurnstoreWarning")


def load_in_burn(release, model, path, format, precision="full"):
    return json.loads(
        run_burn(release, "conformance", "load", model, format, precision, path).stdout
    )


def through_burn(source, twin, tmp_path, **options):
    """What Burn reports of `source`, converted to the release and the format of `twin`."""
    require_burn(twin.release)
    path = tmp_path / f"out.{twin.extension}"
    options = {"burn": twin.release, "sync": False, "overwrite": True} | source.options | options
    burnstore.convert(source.path, path, accept=["changed-module", "defaults"], **options)
    return load_in_burn(twin.release, twin.model, path, twin.format, twin.precision)


def is_comparable(fixture):
    """Burn 0.14 cannot load an empty tensor, so its twin of this model has none."""
    return (fixture.release, fixture.model) != ("0.14", "awkward")


def values_in(report):
    """Backends differ in their integer type."""
    arrays = map(array_of, report["tensors"])
    return [(a.shape, a.tolist() if a.dtype.kind == "i" else a.tobytes()) for a in arrays]


def assert_same_model(found, expected):
    assert values_in(found) == values_in(expected)
    assert found["outputs"] == expected["outputs"]


@pytest.mark.parametrize("release", RELEASES)
def test_the_fixtures_are_what_burn_writes(release, tmp_path):
    run_burn(release, "conformance", "fixtures", tmp_path)
    names = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*.*")}
    kept = {str(path.relative_to(FIXTURES / release)) for path in (FIXTURES / release).rglob("*.*")}
    assert names == kept
    assert filecmp.cmpfiles(tmp_path, FIXTURES / release, names, shallow=False)[1:] == ([], [])


@pytest.mark.parametrize(
    "source",
    [
        each
        for each in fixtures(*NETWORKS, precision="full")
        if each.format in ("mpk", "bin") and is_comparable(each)
    ],
    ids=str,
)
def test_a_record_of_each_older_release_loads_in_0_22(source, tmp_path):
    """With no option but the schema that bincode needs."""
    twin = Fixture("0.22", source.model, "full", "bpk-record")
    found = through_burn(source, twin, tmp_path, burn=None)
    assert_same_model(found, twin.expected)
    # Some old norms add epsilon outside the root. Backends round differently.
    tolerance = 1e-3 if minor(source.release) <= 16 else 1e-5
    for name, original in source.expected["outputs"].items():
        # Burn changed its GRU's arithmetic in 0.17.
        if name != "gru" or minor(source.release) >= 17:
            ours = array_of(found["outputs"][name])
            np.testing.assert_allclose(ours, array_of(original), 0, tolerance, err_msg=name)
    if minor(source.release) >= 16:
        # No store of Burn's takes over the id of a running state.
        pairs = zip(found["tensors"], source.expected["tensors"], strict=True)
        assert all(a["number"] == b["number"] for a, b in pairs if "running_" not in a["name"])


@pytest.mark.parametrize("precision", ["half", "double"])
@pytest.mark.parametrize("release", WITH_RECORDS)
def test_a_record_of_another_precision_loads_in_0_22_as_f32(release, precision, tmp_path):
    source = Fixture(release, "mixed", precision, "mpk.gz")
    found = through_burn(
        source, Fixture("0.22", "mixed", "full", "bpk-record"), tmp_path, dtype="f32"
    )
    assert values_in(found) == values_in(source.expected)
    ours, burns = (array_of(each["outputs"]["logits"]) for each in (found, source.expected))
    np.testing.assert_allclose(ours, burns, 0, 1e-3)


def crossings():
    for twin in fixtures(*NETWORKS, precision="full"):
        if twin.format.endswith("bytes") or twin.model == "specials" or not is_comparable(twin):
            continue
        if twin.model == "layers23":
            source = Fixture("0.23", twin.model, "full", "safetensors")
            yield pytest.param(source, twin, id=f"{source}-{twin}")
            continue
        sources = [(f"0.{NETWORKS[twin.model]}", "mpk"), ("0.21", "bin")]
        # A burnpack does not tell which of the activations without weights a model has.
        if not (twin.model == "layers19" and twin.is_record):
            sources += [("0.22", "bpk")] + [("0.23", "bpk")] * (twin.release == "0.22")
        for release, format in sources:
            source = Fixture(release, twin.model, "full", format)
            yield pytest.param(source, twin, id=f"{source}-{twin}")


@pytest.mark.parametrize(("source", "twin"), list(crossings()))
def test_each_release_loads_what_is_written_for_it(source, twin, tmp_path):
    is_structured = twin.is_record or twin.release == "0.19"  # whose stores must know the tuples
    needs_schema = is_structured and (not source.is_record or "bin" in twin.format)
    options = {"schema": source.schema} if needs_schema else {}
    found = through_burn(source, twin, tmp_path, **options)
    assert_same_model(found, twin.expected)


@pytest.mark.parametrize("release", WITH_RECORDS)
@pytest.mark.parametrize("precision", ["half", "double"])
@pytest.mark.parametrize("format", FILE_RECORDERS)
def test_a_cast_record_loads_as_burns_own_does(release, precision, format, tmp_path):
    source, twin = (
        Fixture("0.22", "mixed", "full", "bpk"),
        Fixture(release, "mixed", precision, format),
    )
    found = through_burn(source, twin, tmp_path, schema=source.schema, dtype=FLOATS[precision])
    assert_same_model(found, twin.expected)


@pytest.mark.parametrize("release", WITH_RECORDS[1:])
@pytest.mark.parametrize("format", ["mpk", "bin"])
def test_a_record_of_bf16_loads(release, format, tmp_path):
    source, twin = (
        Fixture(release, "mixed", "full", "mpk"),
        Fixture(release, "mixed", "full", format),
    )
    found = through_burn(source, twin, tmp_path, schema=source.schema, dtype="bf16")
    narrow = array_of({"dtype": "BF16", "shape": [0], "hex": ""}).dtype
    for ours, original in zip(found["tensors"], source.expected["tensors"], strict=True):
        expected = array_of(original)
        expected = expected.astype(narrow).astype("f4") if original["dtype"] == "F32" else expected
        assert np.array_equal(array_of(ours), expected)


def test_the_example_loads_in_0_22(tmp_path):
    require_burn("0.22")
    original = Fixture("0.16", "convnet", "half", "mpk.gz").expected
    burnstore.convert(ROOT / "examples" / "model.mpk.gz", tmp_path / "half.bpk")
    burnstore.convert(ROOT / "examples" / "model.mpk.gz", tmp_path / "wide.bpk", dtype="f32")
    kept = load_in_burn("0.22", "convnet", tmp_path / "half.bpk", "bpk-record")
    assert {each["dtype"] for each in kept["tensors"]} == {"F16"}
    for name, format in [("half.bpk", "bpk-cast"), ("wide.bpk", "bpk-record")]:
        found = load_in_burn("0.22", "convnet", tmp_path / name, format)
        assert [t["hex"] for t in found["tensors"]] == [t["hex"] for t in original["tensors"]]
        ours, burns = (array_of(each["outputs"]["logits"]) for each in (found, original))
        np.testing.assert_allclose(ours, burns, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("release", RELEASES[3:])
def test_a_store_refuses_a_file_that_lacks_a_tensor(release, tmp_path):
    """The judge can fail."""
    source, twin = Fixture("0.21", "mixed", "full", "mpk"), Fixture(release, "mixed", "full", "bpk")
    with pytest.raises(AssertionError, match="present.bias"):
        through_burn(source, twin, tmp_path, exclude=["present.bias"])


@pytest.mark.parametrize("twin", fixtures("dtypes", "tensorless", "gpu"), ids=str)
def test_each_element_type_reaches_each_release(twin, tmp_path):
    require_burn(twin.release)
    source, path = Fixture("0.22", twin.model, "full", "bpk"), tmp_path / f"out.{twin.format}"
    options = {"exclude": ["ints.7"]} if (twin.release, twin.model) == ("0.14", "dtypes") else {}
    burnstore.convert(source.path, path, burn=twin.release, schema=source.schema, **options)
    found = json.loads(run_burn(twin.release, "conformance", "list", twin.format, path).stdout)

    def by_name(report):
        return {t["name"]: (t["dtype"], t["shape"], t["hex"]) for t in report["tensors"]}

    assert by_name(found) == by_name(twin.expected)


def float_patterns(dtype):
    """Every half, or wider floats on and around each tie, with NaNs of every kind."""
    if dtype in ("f16", "bf16"):
        return np.arange(1 << 16, dtype="u2")
    generator = np.random.default_rng(0)
    high = np.arange(1 << 16, dtype="u4") << 16
    singles = np.concatenate([high | low for low in (0, 1, 0x0FFF, 0x1000, 0x1001, 0x3000, 0x8000)])
    if dtype == "f32":
        return singles
    with np.errstate(invalid="ignore"):
        doubles = singles[3 << 16 :].view("f4").astype("f8").view("u8")
    noise = generator.integers(0, 1 << 64, 1 << 16, "u8", endpoint=False)
    return np.concatenate([doubles, doubles + 1, doubles - 1, noise, noise | 0x7FF << 52])


@pytest.mark.parametrize("release", ["0.14", "0.21", "0.22"])
@pytest.mark.parametrize("source", ["f64", "f32", "f16", "bf16"])
def test_casts_give_burns_bits(release, source, tmp_path):
    require_burn(release)
    patterns = float_patterns(source)
    patterns.tofile(tmp_path / "in")
    values = array_of({"dtype": source.upper(), "shape": [-1], "hex": patterns.tobytes().hex()})
    for target in sorted({"f64", "f32", "f16", "bf16"} - {source}):
        run_burn(release, "conformance", "cast", source, target, tmp_path / "in", tmp_path / "out")
        ours = burnstore.cast(values, target, on_overflow="inf")
        burns = np.fromfile(tmp_path / "out", f"u{ours.itemsize}")
        differing = np.flatnonzero(ours.view(burns.dtype) != burns)
        shown = [
            (hex(patterns[i]), hex(ours.view(burns.dtype)[i]), hex(burns[i])) for i in differing[:4]
        ]
        assert not shown, (target, len(differing))


@pytest.mark.parametrize("release", RELEASES[3:])
@pytest.mark.parametrize(
    "source",
    fixtures("quantized", format="mpk")[2:]
    + fixtures("quantized", release="0.22")
    + fixtures("quantized", release="0.23"),
    ids=str,
)
def test_a_quantized_model_gives_the_same_floats_in_another_release(source, release, tmp_path):
    formats = ["bpk", "bpk-record"] if minor(release) >= 22 else ["bpk", "mpk", "bin", "json.gz"]
    for format in formats:
        twin = Fixture(release, "quantized", "full", format)
        found = through_burn(source, twin, tmp_path, schema=source.schema)
        assert found["outputs"] == source.expected["outputs"]


@pytest.mark.parametrize("source", fixtures("packed", "ragged", format="mpk")[2:], ids=str)
def test_packed_and_ragged_values_reach_0_22(source, tmp_path):
    require_burn("0.22")
    burnstore.convert(source.path, tmp_path / "out.bpk")
    found = json.loads(run_burn("0.22", "conformance", "list", "bpk", tmp_path / "out.bpk").stdout)
    ours = burnstore.load(source.path)
    assert {each["name"]: each["floats"]["hex"] for each in found["tensors"]} == {
        name: array.tobytes().hex() for name, array in ours.items()
    }


@pytest.mark.parametrize("release", ["0.20", "0.21"])
def test_a_store_reads_the_ragged_values_that_it_cannot_write(release, tmp_path):
    require_burn(release)
    source = Fixture(release, "ragged", "full", "mpk")
    burnstore.convert(source.path, tmp_path / "out.bpk", burn=release)
    found = run_burn(release, "conformance", "list", "bpk", tmp_path / "out.bpk").stdout
    assert json.loads(found) == source.expected
