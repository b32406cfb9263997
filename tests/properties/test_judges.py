"""We agree with msgpack, json, cbor2, zlib and safetensors, in both directions."""

import gzip
import io
import json
import zlib

import cbor2
import msgpack
import numpy as np
import pytest
import safetensors.numpy
import support
from fuzz.checks import check_gzip, contents
from fuzz.judges import decoded_record, raw_tensors, tensors_in_tree
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same, ignoring_notices

import burnstore
from burnstore import DType, Limits, _codec, strategies
from burnstore.streams.gzip import GzipSink
from burnstore.streams.sinks import StreamSink
from burnstore.streams.sources import MemorySource
from burnstore.streams.workers import Workers

PLAIN = [dtype for dtype in DType if dtype.itemsize]
TEXT = st.text(st.characters(codec="utf-8"))
NAMES = st.text(st.characters(codec="utf-8", exclude_characters="."), min_size=1)
ARRAYS = st.dictionaries(NAMES, strategies.arrays(), max_size=4)
LEAVES = st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | TEXT
TREES = st.recursive(
    LEAVES | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner),
    max_leaves=40,
)


def scanned(scanner, data):
    return scanner(MemorySource(data).read_into, len(data)).scan(Limits(), False)


def loaded(data):
    with ignoring_notices():
        return burnstore.load(data)


@given(TREES, st.booleans(), st.sampled_from([None, 0, 3, "\t"]))
def test_scanners_read_any_tree(tree, escaped, indent):
    text = json.dumps(tree, ensure_ascii=escaped, indent=indent).encode() + b"\n"
    assert repr(scanned(_codec.JsonScanner, text)) == repr(tree)
    assert repr(scanned(_codec.MsgpackScanner, msgpack.packb(tree))) == repr(tree)
    assert repr(scanned(_codec.CborScanner, cbor2.dumps(tree))) == repr(tree)


@given(TREES)
def test_any_tree_is_spelled_as_the_judges_spell_it(tree):
    packed, output = support.mpk({"tree": tree}, precision="Double"), io.BytesIO()
    try:
        burnstore.convert(packed, output, to="mpk")
    except burnstore.FormatError as error:  # {"a": {"b": 1}, "a.b": 2}
        assert error.cause == "two values have this name"
        return
    assert output.getvalue() == packed
    burnstore.convert(packed, output := io.BytesIO(), to="json")
    assert repr(json.loads(output.getvalue())["item"]) == repr({"tree": tree})


@pytest.mark.parametrize("format", ["mpk", "mpk.gz", "json", "json.gz", "bpk", "safetensors"])
@given(data=st.data())
def test_judges_read_what_we_write(format, data):
    releases = ["0.14", "0.16", "0.19", "0.20", "0.21", "0.22"]
    edges = ["length", "side", "name", "many", "empty", "padding"]  # those that we spell ourselves
    file = data.draw(strategies.files(format, releases, edges=edges))
    judged = raw_tensors(file.data, format, padded=file.burn != "0.19")
    assert judged == {
        name: (list(shape), held)
        for name, (dtype, shape, held) in contents(file.checkpoint).items()
        if dtype is not DType.QFLOAT
    }
    if format == "mpk":
        assert msgpack.packb(msgpack.unpackb(file.data)) == file.data
    elif format == "json":
        assert json.dumps(json.loads(file.data), indent=2, ensure_ascii=False).encode() == file.data
    elif format == "bpk" and not file.checkpoint.scalars:
        assert file.data[10:].startswith(cbor2.dumps(support.bpk_header(file.data)))


@given(strategies.files(["mpk", "json"], "0.13", edges=["length", "many", "signed", "spaced"]))
def test_judges_read_the_numbers_that_we_spell(file):
    judged = dict(tensors_in_tree(decoded_record(file.data, file.format)["item"]))
    assert list(judged) == list(file.checkpoint)
    for name, tensor in file.checkpoint.items():
        array = tensor.numpy().ravel()
        array = array.view("u2") if tensor.dtype is DType.F16 else array
        np.testing.assert_array_equal(np.array(judged[name]["value"], array.dtype), array)


@given(ARRAYS, st.sampled_from([None, 1, 4]))
def test_we_read_what_the_judges_write(arrays, indent):
    item = {name: support.param(array) for name, array in arrays.items()}
    assert_same(loaded(support.mpk(item)), arrays)
    assert_same(loaded(support.json_record(item, indent)), arrays)
    assert_same(loaded(support.bpk(arrays)), arrays)
    assert_same(loaded(safetensors.numpy.save(arrays)), arrays)


@given(strategies.arrays(["f32", "f64"], st.tuples(st.integers(1, 50)), finite=True))
def test_we_read_the_numbers_that_the_judges_spell(array):
    item = {"w": support.param({"value": array.tolist(), "shape": list(array.shape)})}
    envelope = {"version": "0.13.2", "precision": "Full" if array.itemsize == 4 else "Double"}
    for write in (support.mpk, support.json_record):
        assert_same(loaded(write(item, **envelope)), {"w": array})


@given(st.dictionaries(TEXT, TEXT), st.floats(allow_nan=False), st.booleans(), st.booleans())
def test_we_read_each_of_cbors_spellings(metadata, number, canonical, indefinite):
    header = {"tensors": {}, "metadata": metadata, "scalars": {"x": {"Float": number}}}
    encoded = cbor2.dumps(header, canonical=canonical, indefinite_containers=indefinite)
    head = b"NRUB\x01\x00" + len(encoded).to_bytes(4, "little") + encoded
    with burnstore.open(head + bytes(-len(head) % 256)) as checkpoint:
        assert (checkpoint.metadata, repr(checkpoint.scalars["x"])) == (metadata, repr(number))


@given(st.lists(st.tuples(st.binary(), st.integers(1, 3000))), st.none() | st.integers(0, 9))
def test_gzip(runs, level):
    parts, output = [part * times for part, times in runs], io.BytesIO()
    inner = StreamSink(output, "<stream>")
    sink = GzipSink(inner, Workers(0, 0), level)
    for part in parts:
        sink.write(part)
    sink.finish()
    inner.flush()
    member = zlib.decompressobj(31)
    assert member.decompress(output.getvalue()) == b"".join(parts)
    assert member.eof and not member.unused_data  # Burn reads one member only
    check_gzip(b"".join(gzip.compress(part, level or 0) for part in parts), 1000)
