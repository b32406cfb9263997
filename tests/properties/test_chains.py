"""Any checkpoint survives any chain of formats that can hold it."""

import io
import math
import re

import pytest
from fuzz.checks import contents
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support import ignoring_notices

import burnstore
from burnstore import strategies
from burnstore.checkpoint.facts import TARGETS
from burnstore.strategies._edges import STATES, TAGGING

MORE = settings(max_examples=settings().max_examples * 3)
RECORDS = [name for name, target in TARGETS.items() if target.format.is_record]
NAMED = [name for name in TARGETS if not name.startswith("bin")]
# Every dtype has a tag from 0.16 on.
STEPS = [
    *((to, burn) for to in RECORDS for burn in (None, "0.16", "0.17", "0.20", "0.21")),
    *(("bpk", burn) for burn in (None, "0.19", "0.20", "0.21", "0.22")),
    *[("safetensors", None)] * 3,
]
TWO_OPTIONAL_ITEMS = re.compile(r"\(.*(Vec<|Option<|Choice\d).*(Vec<|Option<|Choice\d)")
SIZES = ["length", "side", "name", "many", "hole"]
MODELS_ONLY = ["no-optimizer", "no-scheduler"]


def is_respelled(file):
    return bool(file.edge) and file.edge.split()[0] not in (
        *SIZES,
        "huge",
        "empty",
        "padding",
        "scalars",
        *TAGGING,
        *STATES,
    )


def converted(data, to, **options):
    output = io.BytesIO()
    burnstore.convert(data, output, to=to, **options)
    return output.getvalue()


def opened(data, **options):
    with ignoring_notices():
        return burnstore.open(data, **options)


def assert_survived(actual, expected):
    """A store calls a field such as `type` as Rust's source must, `r#type`, and a record not."""
    names = {name.replace("r#", ""): name for name in actual}
    names = {
        name: name if name in actual else names.get(name.replace("r#", "")) for name in expected
    }
    assert contents(actual) == {names[name]: held for name, held in contents(expected).items()}
    for name, tensor in expected.items():
        assert tensor.param_id in (None, actual[names[name]].param_id), name


def comparable(scalars):
    return {
        name: "nan" if math.isnan(value) else (isinstance(value, float), repr(value))
        for name, value in scalars.items()
    }


@pytest.mark.parametrize("format", TARGETS)
@given(data=st.data())
def test_a_file_reads_as_it_was_written_and_is_rewritten_unchanged(format, data):
    file = data.draw(strategies.files(format))
    assert_survived(opened(file.data, schema=file.schema), file.checkpoint)
    if is_respelled(file):
        return
    needs_schema = format.startswith("bin") or file.burn == "0.13"
    schema = file.schema if needs_schema else None
    assert converted(file.data, format, schema=schema) == file.data


@MORE
@given(strategies.files(RECORDS, ["0.16", "0.19", "0.20", "0.21"], edges=MODELS_ONLY), st.data())
def test_a_model_survives_any_chain(file, data):
    current = file.data
    for to, burn in data.draw(st.lists(st.sampled_from(STEPS), min_size=1, max_size=4)):
        # Without a tuple's indices, nothing tells which of two items that may be empty is so.
        assume(
            to != "bpk" or burn not in (None, "0.19") or not TWO_OPTIONAL_ITEMS.search(file.rust)
        )
        try:
            current = converted(current, to, burn=burn, schema=file.schema)
        except burnstore.BurnstoreError as error:
            if "quantized tensor" in error.cause:
                assert "dequantize=True" in error.hint
                continue
            if "tuple's index" in error.cause:  # Burn 0.19's store gives two tensors one name
                assert to == "bpk" and burn in (None, "0.19")
                continue
            # An older release may lack a built-in or a variant of it, or need a length that
            # 0.21 does not store.
            assert any(each in file.rust for each in ("Activation", "LayerNorm", "Vec<usize>"))
            continue
        if to in RECORDS:
            assert_survived(opened(current, schema=file.schema), file.checkpoint)
        else:  # which may lack the indices of tuples, until it is a record again
            again = converted(current, "mpk", burn=file.burn, schema=file.schema)
            assert_survived(opened(again), file.checkpoint)


@MORE
@given(
    strategies.files(RECORDS, edges=SIZES),
    st.lists(st.sampled_from(RECORDS), min_size=1, max_size=3),
)
def test_a_record_comes_back_byte_for_byte(file, chain):
    current = file.data
    for to in (*chain, file.format):
        if to.startswith("json") and file.burn == "0.13" and not file.format.startswith("json"):
            continue  # it has no infinity or NaN
        current = converted(current, to, schema=file.schema)
    assert current == file.data


@MORE
@given(strategies.checkpoints(), st.lists(st.sampled_from(NAMED), min_size=1, max_size=4))
def test_flat_tensors_survive_any_chain(checkpoint, chain):
    output = io.BytesIO()
    with ignoring_notices():
        burnstore.save(checkpoint, output, to="bpk")
    current, has_metadata = output.getvalue(), True
    for to in chain:
        try:
            current = converted(current, to)
        except burnstore.BurnstoreError as error:
            reasons = ("empty part", "the start of another", "JSON cannot hold", "quantized")
            reasons += ("this schedule",)  # scalars alone, under digits, are a scheduler's
            assert to != "bpk" and any(reason in error.cause for reason in reasons), error
            continue
        result = opened(current)
        assert_survived(result, checkpoint)
        assert comparable(result.scalars) == comparable(checkpoint.scalars)
        has_metadata &= to not in RECORDS
        assert not has_metadata or checkpoint.metadata.items() <= result.metadata.items()


@given(strategies.files(["bin", "bin.gz"], edges=MODELS_ONLY))
def test_bincode_is_named_by_its_models_rust_source(tmp_path_factory, file):
    source = tmp_path_factory.getbasetemp() / "generated.rs"
    source.write_text(file.rust, encoding="utf-8")
    assert_survived(opened(file.data, schema=source, root="Model"), file.checkpoint)


@given(strategies.files("bin", ["0.14", "0.16", "0.17", "0.20", "0.21"], edges=MODELS_ONLY))
def test_bincode_gives_up_its_parameters_without_a_schema(file):
    # One empty parameter in a Vec starts as an optimizer's record does.
    assume(all(tensor.nbytes for tensor in list(file.checkpoint.values())[:1]))

    def by_id(checkpoint):
        return [(checkpoint[name].param_id, *held) for name, held in contents(checkpoint).items()]

    assert by_id(opened(file.data, accept=["scheduler", "sgd"])) == by_id(file.checkpoint)
