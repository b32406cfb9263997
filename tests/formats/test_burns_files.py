"""Burn writes, we read; and where Burn wrote the same thing twice, we make one from the other."""

import base64
import io
import json

import cbor2
import numpy as np
import pytest
from conformance.frozen import (
    ALL,
    FILE_RECORDERS,
    FIXTURES,
    FLOATS,
    MODELS,
    NETWORKS,
    TRAINING,
    Fixture,
    array_of,
    fixtures,
    minor,
)
from support import ROOT, asks, bpk_header, inflated

import burnstore

pytestmark = pytest.mark.filterwarnings("ignore::burnstore.BurnstoreWarning")
INTEGERS = {"half": "i16", "full": "i32", "double": "i64"}


def cases(name, values):
    return pytest.mark.parametrize(name, values, ids=str)


def converted(source, to, tmp_path, **options):
    path = tmp_path / f"out.{to}"
    burnstore.convert(source.path, path, overwrite=True, sync=False, **source.options | options)
    return path


def flat_name(name, fixture):
    """Burn reports a tensor under its name in a record."""
    if fixture.is_record:
        return name
    if fixture.release == "0.19":
        name = name.replace("pair.0.", "pair.").replace("pair.1.", "pair.")
    return f"r#{name}" if name.startswith("type.") else name


def test_the_list_of_fixtures_is_whole():
    assert {each.path for each in ALL} == set(FIXTURES.glob("0.*/*-*"))


def test_the_examples_are_burns_own_files():
    half, full = (Fixture("0.16", "convnet", *way) for way in (("half", "mpk.gz"), ("full", "mpk")))
    assert (ROOT / "examples" / "model.mpk.gz").read_bytes() == half.path.read_bytes()
    assert (ROOT / "examples" / "model-full.mpk").read_bytes() == full.path.read_bytes()


@cases("fixture", fixtures(*NETWORKS, "convnet"))
def test_a_model_has_the_values_that_burn_reports(fixture):
    expected = {flat_name(each["name"], fixture): each for each in fixture.expected["tensors"]}
    with burnstore.open(fixture.path, accept="null-is-nan", **fixture.options) as checkpoint:
        assert checkpoint.kind == "model"
        if fixture.format == "safetensors":
            assert sorted(checkpoint) == sorted(expected)
        else:
            assert list(checkpoint) == list(expected)
        for name, reported in expected.items():
            tensor, values = checkpoint[name], array_of(reported)
            if values.dtype.kind == "f":
                assert tensor.dtype == FLOATS[fixture.precision]
            elif values.dtype.kind == "i" and fixture.is_record:
                assert tensor.dtype == INTEGERS[fixture.precision]
            found = tensor.numpy().astype(values.dtype)
            if name == "column.weight":  # stored transposed, which nothing in the file says
                found = found.T
            if name == "unbounded" and fixture.release == "0.13" and "json" in fixture.format:
                assert not np.isfinite(found).any()
            else:
                assert (found.shape, found.tobytes()) == (values.shape, values.tobytes()), name
            if "number" in reported and fixture.format != "safetensors":
                assert tensor.param_id == reported["number"]
            elif fixture.release == "0.14":
                raw = base64.b32hexdecode(reported["id"].upper() + "======")
                assert tensor.param_id == int.from_bytes(raw, "little")


@cases("fixture", fixtures("dtypes", "gpu", "tensorless"))
def test_each_element_type_is_read(fixture):
    expected = {each["name"]: array_of(each) for each in fixture.expected["tensors"]}
    found = burnstore.load(fixture.path, **fixture.options)
    assert list(found) == list(expected)
    for name, array in expected.items():
        assert (found[name].dtype, found[name].tobytes()) == (array.dtype, array.tobytes())


@cases("fixture", [each for each in ALL if "bytes" not in each.format])
def test_a_rewrite_gives_the_same_bytes(fixture, tmp_path):
    has_nulls = (fixture.release, fixture.model) == (
        "0.13",
        "specials",
    ) and "json" in fixture.format
    if has_nulls and fixture.precision != "half":  # which Burn itself cannot load
        with asks("--accept null-is-inf"):
            converted(fixture, fixture.extension, tmp_path)
        return
    ours, burns = inflated(converted(fixture, fixture.extension, tmp_path)), inflated(fixture.path)
    if fixture.format == "safetensors":  # Burn writes its metadata even when there is none
        ours, burns = (data.partition(b"}}")[2].lstrip(b" ") for data in (ours, burns))
    assert ours == burns


def is_within_reach(twin):
    """Whether a named record tells all that the twin holds, and we are willing to write it."""
    if (twin.release, twin.model) == ("0.13", "specials"):
        return "json" not in twin.format or twin.precision == "half"  # Burn drops infinities
    # Only bincode tells Some(0.5) from None.
    return (twin.model, twin.format) != ("awkward", "bin") or twin.release == "0.21"


def pairs(models, **wanted):
    for source in fixtures(*models, **wanted):
        for twin in fixtures(source.model, release=source.release, precision=source.precision):
            if source != twin and twin.format in FILE_RECORDERS and is_within_reach(twin):
                yield pytest.param(source, twin, id=f"{source}-{twin.format}")


@pytest.mark.parametrize(
    ("source", "twin"),
    [
        *pairs([*NETWORKS, "dtypes", "gpu", "quantized", "ragged", "packed"], format="mpk"),
        *pairs(["mixed", "layers", "quantized"], format="bin", precision="full"),
        *pairs(["mixed", "layers", "quantized"], format="json.gz", precision="full"),
        *pairs(TRAINING, format="mpk"),
        *pairs(TRAINING, format="bin"),
    ],
)
def test_another_encoding_is_the_one_that_burn_writes(source, twin, tmp_path):
    options = {"schema": source.schema} if "bin" in twin.format and source.schema else {}
    kind = source.model.removeprefix("scheduler-")
    if kind in ("linear", "cosine", "noam", "step"):
        options["lr_schedule"] = kind
    if (source.model, twin.format) == ("optimizer-muon", "bin"):
        options = {"schema": MODELS / "mlp.rs", "root": "HashMap<ParamId, AdaptorRecord<Muon, B>>"}
    assert inflated(converted(source, twin.format, tmp_path, **options)) == inflated(twin.path)


@cases(
    "twin",
    [
        each
        for each in fixtures("specials", "layers")
        if each.precision != "full" and "bytes" not in each.format and is_within_reach(each)
    ],
)
def test_a_cast_is_the_one_that_burn_makes(twin, tmp_path):
    source = Fixture(twin.release, twin.model, "full", "mpk")
    options = {"dtype": FLOATS[twin.precision], "on_overflow": "inf"}
    result = converted(source, twin.format, tmp_path, schema=source.schema, **options)
    assert inflated(result) == inflated(twin.path)


@pytest.mark.parametrize("precision", ["full", "double"])
def test_json_spells_floats_as_burn_does(precision, tmp_path):
    source = Fixture("0.13", "specials", precision, "mpk")
    result = converted(source, "json", tmp_path, include=["finite"], burn="0.13")
    ours, burns = (
        json.loads(path.read_text(), parse_float=str)["item"]["finite"]["param"]["value"]
        for path in (result, source._replace(format="json").path)
    )
    # Whether an exponent has a plus sign depends on the version of serde_json.
    assert ours == [text.replace("e+", "e") for text in burns]


def retargetings():
    """Ids are the same from 0.16 on, so whole files can be compared."""
    for source in fixtures(*NETWORKS, precision="full", format="mpk"):
        # A store keeps the backend's integer type, which a recorder does not.
        formats = ("mpk", "bin") if source.model == "mixed" else ("mpk", "bin", "bpk")
        for twin in fixtures(source.model, precision="full"):
            comparable = min(minor(source.release), minor(twin.release)) >= 16
            if comparable and twin.format in formats and is_within_reach(twin):
                yield pytest.param(source, twin, id=f"{source}-{twin}")


def without_metadata(data, release):
    header = bpk_header(data)
    header.pop("metadata", None)
    start = 10 + int.from_bytes(data[6:10], "little")
    return cbor2.dumps(header), data[start + (release != "0.19") * (-start % 256) :]


@pytest.mark.parametrize(("source", "twin"), list(retargetings()))
def test_another_release_gets_what_it_would_write(source, twin, tmp_path):
    options = {"burn": twin.release, "schema": source.schema, "accept": "changed-module"}
    result = converted(source, twin.extension, tmp_path, **options)
    if twin.is_record:
        assert result.read_bytes() == twin.path.read_bytes()
    else:
        ours, burns = (without_metadata(p.read_bytes(), twin.release) for p in (result, twin.path))
        assert ours == burns


def leaves(node, path):
    """The tensors and numbers in a JSON record."""
    if isinstance(node, dict) and "shape" in node:
        values = np.frombuffer(bytes(node["bytes"]), "f4") if "bytes" in node else node["value"]
        yield path, np.asarray(values, "f4").reshape(node["shape"])
    elif isinstance(node, dict | list):
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield from leaves(child, f"{path}.{key}")
    elif node is not None:
        yield path, node


@cases("fixture", [each for each in fixtures(*TRAINING) if each.is_record])
def test_training_state_has_the_values_of_burns_json(fixture):
    if (fixture.model, fixture.format) == ("scheduler-step", "bin"):
        # Its count is signed, which bincode does not say. With --lr-schedule it converts, above.
        assert burnstore.inspect(fixture.path).kind == "scheduler"
        return
    text = inflated(fixture._replace(format="json.gz", precision="full").path)
    expected = [value for _, value in leaves(json.loads(text)["item"], "")]
    arrays = [each for each in expected if isinstance(each, np.ndarray)]
    with burnstore.open(fixture.path) as checkpoint:
        assert checkpoint.kind == fixture.model.partition("-")[0]
        numbers = [value for name, value in checkpoint.scalars.items() if "__rank" not in name]
        assert numbers == [each for each in expected if not isinstance(each, np.ndarray)]
        for tensor, array in zip(checkpoint.values(), arrays, strict=True):
            assert np.array_equal(tensor.numpy(), array.astype(tensor.numpy().dtype))


@cases("fixture", fixtures(*TRAINING, release="0.22"))
def test_training_state_of_0_22_has_the_values_that_burn_reports(fixture):
    expected = fixture.expected
    with burnstore.open(io.BytesIO(fixture.path.read_bytes())) as checkpoint:
        assert checkpoint.metadata == expected["metadata"]
        scalars = {
            name: each.popitem()[1]
            for name, each in json.loads(json.dumps(expected["scalars"])).items()
        }
        assert checkpoint.scalars == scalars
        found = {name: tensor.numpy().tobytes().hex() for name, tensor in checkpoint.items()}
        assert found == {each["name"]: each["hex"] for each in expected["tensors"]}
