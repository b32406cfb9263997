"""Bincode with no types: by position, or named after another checkpoint."""

import io
import struct
import warnings

import msgpack
import numpy as np
import pytest
import safetensors.numpy
from formats.bincode_bytes import CONSTANT, SOME, Burn, id_of, string, varint, weights
from support import CORPUS, assert_same, bpk, ignoring_notices, mpk, needs_shared, param, tensor

import burnstore
from burnstore import FormatError, SchemaError

A, B, C = weights(3, 2), weights(3, 2, seed=1), weights(2)


def loaded(data, **options):
    """The arrays, and the notices as one text."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        arrays = burnstore.load(data, **options)
    return arrays, "\n".join(str(each.message) for each in caught)


def converted(data, to="bin", **options):
    out = io.BytesIO()
    burnstore.convert(data, out, to=to, **options)
    return out.getvalue()


def model(burn, cast=np.float32):
    a, b, c = (each.astype(cast) for each in (A, B, C))
    return burn.file(varint(2), burn.linear(a), burn.linear(b, c), varint(3), CONSTANT)


def named(first_id=1):
    ids = [id_of(first_id + index) for index in range(3)]
    layers = [
        {"weight": param(A * 0, ids[0]), "bias": None},
        {"weight": param(B * 0, ids[1]), "bias": param(C * 0, ids[2])},
    ]
    return mpk({"layers": layers, "act": {"Tanh": None}}, version="0.21.0")


NAMED = {"layers.0.weight": A, "layers.1.weight": B, "layers.1.bias": C}


def test_positions_come_with_a_notice_and_are_never_written_as_names():
    arrays, notices = loaded(model(Burn(21)))
    assert_same(arrays, {"param_0": A, "param_1": B, "param_2": C})
    assert "schema=" in notices and "account" not in notices
    for to in ("bpk", "mpk", "json"):
        with pytest.raises(SchemaError, match="schema="):
            converted(model(Burn(21)), to)


@pytest.mark.parametrize("has_id", [True, False])
@pytest.mark.parametrize("minor", [13, 21])
def test_weights_that_spell_a_parameter_mislead_nothing(minor, has_id):
    burn = Burn(minor)
    inner = burn.param(C)
    trap = np.frombuffer(b"\1\2\3" + inner + bytes(-(len(inner) + 3) % 4), np.float32)
    data = burn.file((burn.param if has_id else burn.tensor)(trap), burn.param(A))
    arrays, notices = loaded(data)
    assert_same(arrays, {"param_0" if has_id else "tensor_0": trap, "param_1": A})
    assert "account" not in notices


def test_lengths_and_options_are_not_taken_for_a_tensor():
    burn = Burn(20)
    # As a tensor: four bytes, the shape [4], and the dtype Bool, which is also an id's length.
    data = burn.file(varint(4), CONSTANT * 4, SOME, varint(4), *(burn.param(C) for _ in range(4)))
    assert list(loaded(data)[0]) == [f"param_{index}" for index in range(4)]


@pytest.mark.parametrize(
    "stray",
    [struct.pack("<d", 0.001), string("classifier") + string("a name"), b"\xff" * 1_500_000],
    ids=["number", "strings", "much"],
)
@pytest.mark.parametrize("last", [True, False])
def test_other_bytes_are_reported_and_kept(stray, last):
    burn = Burn(21)
    first, second = burn.param(A), burn.param(B)
    data = burn.file(first, *((second, stray) if last else (stray, second)))
    arrays, notices = loaded(data)
    assert_same(arrays, {"param_0": A, "param_1": B})
    assert (
        f"account for {len(stray):,} bytes ({len(stray):,} at byte {data.index(stray):,})"
        in notices
    )
    assert converted(data) == data
    with pytest.raises(SchemaError, match="cannot cast"):
        converted(data, dtype="f16")


@pytest.mark.parametrize("minor", [13, 21])
def test_a_cut_within_a_parameter_is_refused(minor):
    burn = Burn(minor)
    first, second = burn.param(A), burn.param(B)
    for kept in range(3, len(second)):
        with pytest.raises(FormatError, match="param_1"):
            burnstore.load(burn.file(first, SOME, second[:kept]))


def test_a_flood_of_false_ids_ends():
    burn = Burn(13, "Half")
    with pytest.raises(FormatError, match="look like a parameter"):
        burnstore.load(burn.file(b"\xff" * 9, (string(id_of(1)) + varint(90_000)) * 10_000))


def test_floods_meet_a_limit():
    burn = Burn(21)
    with pytest.raises(FormatError, match="the limit `values`"):
        burnstore.load(burn.file(bytes(3_000_000)))
    with pytest.raises(FormatError, match="param_20000 .*the limit `tensors`"):
        burnstore.load(burn.file(burn.param(C) * 50_000), limits=burnstore.Limits(tensors=49_000))


def test_a_cast_needs_no_schema_where_the_types_are_sure():
    assert converted(model(Burn(21)), dtype="f16") == model(Burn(21, "Half"), np.float16)
    assert converted(model(Burn(13)), dtype="f16") == model(Burn(13, "Half"), np.float16)
    with pytest.raises(SchemaError, match="look alike"):
        converted(model(Burn(13, "Half"), np.float16), dtype="f32")


@pytest.mark.parametrize("options", [{"burn": "0.20"}, {"exclude": "param_1"}])
def test_no_other_change_is_made_blindly(options):
    with pytest.raises(SchemaError, match="only with the same tensors"):
        converted(model(Burn(21)), **options)


def test_old_integers_and_bools_are_guessed_or_taken_from_the_other_checkpoint():
    burn, counts, flags = Burn(13), np.array([3, -200], np.int32), np.array([0, -1], np.int32)
    data = burn.file(burn.param(counts), burn.param(flags))
    arrays, notices = loaded(data)
    assert_same(arrays, {"param_0": counts, "param_1": flags.astype(bool)})
    assert "param_1 are guesses" in notices
    other = {"counts": counts, "flags": flags}
    assert_same(loaded(data, schema=bpk(other))[0], other)


@pytest.mark.parametrize("to", ["mpk", "json", "bpk", "safetensors"])
def test_another_checkpoint_is_matched_by_id(to):
    data, schema = model(Burn(21)), converted(named(), to)
    arrays, notices = loaded(data, schema=schema)
    assert_same(arrays, NAMED)
    assert list(arrays) == list(NAMED) and not notices
    assert converted(data, schema=schema) == data


def test_a_named_record_lends_its_constants_and_none_of_its_weights():
    item = msgpack.unpackb(converted(model(Burn(21)), "mpk", schema=named(first_id=50)))["item"]
    assert item["act"] == {"Tanh": None}
    assert item["layers"][0] == {"weight": param(A, id_of(1)), "bias": None}


def test_a_named_record_lends_none_of_its_numbers():
    burn = Burn(21)
    data = burn.file(burn.tensor(A), varint(7))
    schema = mpk({"mean": tensor(B), "epoch": 3}, version="0.21.0")
    assert_same(loaded(data, schema=schema)[0], {"mean": A})
    with pytest.raises(SchemaError, match="epoch: its value"):
        converted(data, "mpk", schema=schema)


def test_order_shows_the_pairing_of_tensors_of_one_shape(tmp_path):
    arrays, notices = loaded(model(Burn(21)), schema=bpk({"z": A, "y": A, "x": C}))
    assert_same(arrays, {"z": A, "y": B, "x": C})
    schema = bpk({"z": A, "y": A, "x": C})
    report = burnstore.convert(model(Burn(21)), tmp_path / "a.bpk", schema=schema, dry_run=True)
    assert not notices and report.plan[:2] == ["param_0 [3, 2] = z", "param_1 [3, 2] = y"]


def test_safetensors_without_ids_has_no_order_to_lend():
    with pytest.raises(SchemaError, match="does not show the order"):
        burnstore.load(model(Burn(21)), schema=safetensors.numpy.save(NAMED))


def test_clones_that_share_an_id_need_an_order_unless_they_are_equal():
    burn = Burn(21)
    schema = converted(mpk({"a": param(A, id_of(1)), "b": param(A, id_of(1))}), "safetensors")
    tied, diverged = (burn.file(burn.param(A, id_of(1)), burn.param(x, id_of(1))) for x in (A, B))
    assert_same(burnstore.load(tied, schema=schema), {"a": A, "b": A})
    with pytest.raises(SchemaError, match="same id but other values"):
        burnstore.load(diverged, schema=schema)


@pytest.mark.parametrize(
    ("other", "fault"),
    [
        ({"a": A, "b": B}, r"unused: param_2, f32 \[2\]"),
        ({"a": A, "b": B, "c": C, "d": C}, "missing: d"),
        ({"a": A.T, "b": B, "c": C}, r"a is f32 \[3, 2\], and the schema has f32 \[2, 3\]"),
    ],
)
def test_every_tensor_is_checked(other, fault):
    with pytest.raises(SchemaError, match=fault):
        burnstore.load(model(Burn(21)), schema=bpk(other))


@needs_shared
def test_a_burnpack_of_another_width_shows_both_shapes():
    with pytest.raises(SchemaError, match=r"fc1\.weight .*\[1600, 256\].*\[1600, 128\]"):
        burnstore.load(CORPUS / "mnist-0.21.bin", schema=CORPUS / "mnist-0.22.bpk")


@pytest.mark.parametrize("schema", [bpk({"w": A}), mpk({"w": param(A), "rate": 0.5})])
def test_numbers_that_a_schema_cannot_read_are_not_dropped_unasked(schema):
    burn = Burn(21)
    data = burn.file(burn.param(A), struct.pack("<f", 0.001), struct.pack("<d", 0.003))
    with pytest.raises(burnstore.BurnstoreError) as caught, ignoring_notices():
        converted(data, to="bpk", schema=schema)
    assert [question.name for question in caught.value.questions] == ["lost-values"]
    with ignoring_notices():
        written = converted(data, to="bpk", schema=schema, accept="lost-values")
    assert_same(burnstore.load(written), {"w": A})


def test_a_small_number_is_not_taken_for_structure():
    burn = Burn(21)
    data, schema = burn.file(burn.param(A), varint(1)), mpk({"w": param(A), "epoch": 7})
    with pytest.raises(burnstore.BurnstoreError, match="how to read the values epoch"):
        converted(data, to="bpk", schema=schema)
