"""The kernels that nest names into a tree, and that spell one."""

import cbor2
import msgpack
import numpy as np
import pytest
from fuzz.builders import saved

from burnstore import ConversionError, Limits, _codec
from burnstore.checkpoint.record import nest

LENGTHS = [0, 15, 16, 23, 24, 31, 32, 255, 256, 65_535, 65_536]


def nested(*names):
    return nest(((name, name) for name in names), Limits())


@pytest.mark.parametrize(
    ("names", "tree"),
    [
        (
            ["a.x", "a.y", "b.x", "a.z"],
            {"a": {"x": "a.x", "y": "a.y", "z": "a.z"}, "b": {"x": "b.x"}},
        ),
        (["a.x", "a.y.x", "ab.x"], {"a": {"x": "a.x", "y": {"x": "a.y.x"}}, "ab": {"x": "ab.x"}}),
        (["2", "0"], ["0", None, "2"]),
        (["é.0", "é.1"], {"é": ["é.0", "é.1"]}),
        (["0", "01"], {"0": "0", "01": "01"}),
        (["٣"], {"٣": "٣"}),
        (["5000"], {"5000": "5000"}),
        ([], {}),
    ],
)
def test_dots_nest_and_digits_make_lists(names, tree):
    assert nested(*names) == tree


@pytest.mark.parametrize("names", [["a", "a.b"], ["a.b", "a"], ["a.b", "a.b.c.d"]])
def test_a_name_cannot_start_another(names):
    with pytest.raises(ConversionError, match="start of another"):
        nested(*names)


@pytest.mark.parametrize("names", [[""], [".a"], ["a.b", "a."], ["a..b"]])
def test_a_name_has_no_empty_part(names):
    with pytest.raises(ConversionError, match="empty part"):
        nested(*names)


@pytest.mark.parametrize("walk", [_codec.slot_names, _codec.MsgpackWriter({}).spell])
def test_a_tree_without_end_does_not_overflow_the_stack(walk):
    tree = []
    tree.append(tree)
    with pytest.raises(RecursionError):
        walk(tree)


@pytest.mark.parametrize("length", LENGTHS)
def test_counts_are_spelled_as_by_msgpack(length):
    tree = ["x" * length, [None] * length, dict.fromkeys(map(str, range(length)))]
    writer = _codec.MsgpackWriter({})
    writer.spell(tree)
    assert b"".join(writer.finish()) == msgpack.packb(tree)


@pytest.mark.parametrize("length", LENGTHS)
def test_a_header_is_spelled_as_by_cbor2(length):
    data = saved({"w" * (length or 1): np.zeros(length, "u1")}, to="bpk")
    header = data[10 : 10 + int.from_bytes(data[6:10], "little")]
    assert header == cbor2.dumps(cbor2.loads(header))
    assert cbor2.loads(header)["tensors"]["w" * (length or 1)]["data_offsets"] == [0, length]
