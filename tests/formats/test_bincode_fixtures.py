"""Every bincode record that Burn wrote for the conformance program, decoded from its source."""

import io

import numpy as np
import pytest
from conformance.frozen import FLOATS, NETWORKS, array_of, fixtures
from support import assert_same, ignoring_notices, inflated

import burnstore

BINCODE = [each for each in fixtures() if each.extension.startswith("bin")]
MODELS = [each for each in BINCODE if each.model in NETWORKS]
FULL = [each for each in MODELS if (each.precision, each.format) == ("full", "bin")]


def converted(source, to, **options):
    out = io.BytesIO()
    burnstore.convert(source, out, to=to, **options)
    return out.getvalue()


def assert_as_reported(arrays, fixture):
    """Burn reports tensors in its backend's types."""
    reported = fixture.expected["tensors"]
    expected = {each["name"].replace("r#", ""): array_of(each) for each in reported}
    if isinstance(arrays, list):
        arrays = dict(zip(expected, arrays, strict=True))
    if "column.weight" in expected:  # which a record holds as [out, in]
        expected["column.weight"] = expected["column.weight"].T
    floats = {each.dtype.name for each in arrays.values() if each.dtype.kind == "f"}
    assert floats == {FLOATS[fixture.precision].replace("f", "float")}
    with np.errstate(invalid="ignore"):
        arrays = {name: each.astype(expected[name].dtype) for name, each in arrays.items()}
    assert_same(arrays, expected)


@pytest.mark.parametrize("fixture", MODELS, ids=str)
def test_names_and_values(fixture):
    assert_as_reported(burnstore.load(fixture.path, schema=fixture.schema), fixture)


@pytest.mark.parametrize("fixture", [each for each in BINCODE if each.format == "bin"], ids=str)
def test_rewritten_byte_for_byte_with_and_without_types(fixture):
    for schema in {fixture.schema, None}:
        assert converted(fixture.path, "bin", schema=schema) == fixture.path.read_bytes()


@pytest.mark.parametrize("fixture", FULL, ids=str)
def test_the_scan_finds_every_parameter_and_nothing_else(fixture):
    with pytest.warns(burnstore.BurnstoreWarning) as notices:
        arrays = burnstore.load(fixture.path)
    assert not any("account" in str(each.message) for each in notices)
    assert_as_reported(list(arrays.values()), fixture)


@pytest.mark.parametrize("fixture", FULL, ids=str)
def test_bincode_becomes_the_named_record_that_burn_wrote(fixture):
    named = fixture._replace(format="mpk").path
    for schema in (fixture.schema, named):
        assert converted(fixture.path, "mpk", schema=schema) == inflated(named)
    with ignoring_notices():
        back = converted(named, "bin", schema=fixture.schema)
        assert_as_reported(burnstore.load(back, schema=fixture.schema), fixture)
