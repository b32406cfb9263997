"""`like=` is matched after the layout and the renames, and loses nothing in silence."""

import io

import msgpack
import numpy as np
import pytest
from support import ROOT, asks, assert_same, bpk, ignoring_notices, mpk, param

import burnstore
from burnstore import BurnstoreError, BurnstoreWarning

WEIGHT = np.arange(9, dtype="f4").reshape(3, 3)
ONES = np.ones(3, "f4")
ITEM = {
    "steps": [{"Dense": {"weight": param(WEIGHT, "0000000000002"), "bias": None}}],
    "norm": {"gamma": param(ONES, "0000000000004"), "epsilon": None},
}


def saved(given, to="bpk", **options):
    burnstore.save(given, output := io.BytesIO(), to=to, **options)
    return output.getvalue()


def ids(data):
    with burnstore.open(data) as checkpoint:
        return {name: tensor.param_id for name, tensor in checkpoint.items()}


@pytest.mark.parametrize("to", ["mpk", "bpk"])
def test_weights_come_back_from_pytorch_under_their_old_names_and_ids(to):
    old = mpk(ITEM) if to == "mpk" else saved(burnstore.open(mpk(ITEM)))
    tuned = {"module.steps.0.weight": -WEIGHT.T, "module.norm.weight": 2 * ONES}
    new = saved(tuned, to, like=old, from_pytorch=True, rename={r"^module\.": ""})
    assert ids(new) == ids(old)
    assert_same(burnstore.load(new), {"steps.0.Dense.weight": -WEIGHT, "norm.gamma": 2 * ONES})


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"rename": {"^norm": "scale"}}, ["steps.0.Dense.weight", "scale.gamma"]),
        ({"to_pytorch": True}, ["steps.0.weight", "norm.weight"]),
    ],
)
def test_like_may_also_describe_the_source(options, names):
    old = mpk(ITEM)
    new = saved(burnstore.load(old), "safetensors", like=old, **options)
    assert ids(new) == dict(zip(names, ids(old).values(), strict=True))


def test_what_a_flat_side_loses_is_told_and_what_it_can_keep_is_kept():
    old = bpk({"a": WEIGHT[:2], "b": ONES}, {"old": "1"}, {"epoch": {"UInt": 1}, "n": {"UInt": 5}})
    given = saved({"a": WEIGHT[:2], "c": ONES}, metadata={"new": "2"}, scalars={"epoch": 2})
    with (
        burnstore.open(given) as opened,
        pytest.warns(BurnstoreWarning, match="only in `like`.*: b"),
    ):
        new = saved(opened, like=old)
    with burnstore.open(new) as result:
        assert (result.metadata, result.scalars) == ({"old": "1", "new": "2"}, {"epoch": 2, "n": 5})
    assert ids(new) == {"a": 1000, "c": None}


@pytest.mark.parametrize("like", [True, False], ids=["like", "loaded"])
def test_the_reverse_shape_is_asked_about(like):
    old = bpk({"a.weight": WEIGHT[:2], "a.bias": ONES, "b.weight": WEIGHT, "b.bias": ONES})
    arrays, options = burnstore.load(old), {"like": old} if like else {}
    arrays |= {"a.weight": WEIGHT[:2].T.copy(), "b.weight": WEIGHT.T.copy()}
    arrays = dict(arrays) if like else arrays
    with asks("--from-pytorch", "--accept reversed"):
        saved(arrays, **options)
    imported = saved(arrays, from_pytorch=True, kind={"b": "Linear"}, **options)
    assert burnstore.diff(imported, old).same and ids(imported) == ids(old)
    assert_same(burnstore.load(saved(arrays, accept="reversed", **options)), arrays)


@pytest.mark.parametrize("to", ["bpk", "safetensors", "mpk"])
@pytest.mark.parametrize("source", ["bpk", "safetensors", "mpk", "json"])
def test_a_new_head_leaves_the_other_ids(source, to):
    with ignoring_notices():
        old = saved(burnstore.open(mpk(ITEM)), source)
        arrays = burnstore.load(old)
        arrays["head.weight"] = WEIGHT[:2]
        for new in (saved(arrays, to), saved(dict(arrays), to, like=old)):
            assert ids(new).items() > ids(old).items()
            assert len(set(ids(new).values())) == 3
            assert burnstore.diff(new, arrays).same


def test_a_like_of_another_model_is_refused():
    with pytest.raises(burnstore.SchemaError, match="would all be lost"):
        saved({"other": ONES}, like=mpk(ITEM))


def test_new_scalars_reach_a_records_tree():
    old = mpk({"w": param(ONES), "epoch": 1, "label": "cat"})
    with burnstore.open(saved({"w": ONES}, scalars={"epoch": 7})) as given:
        item = msgpack.unpackb(saved(given, "mpk", like=old))["item"]
    assert (item["epoch"], item["label"]) == (7, "cat")
    with (
        burnstore.open(saved({"w": ONES}, scalars={"other": 7})) as given,
        pytest.raises(burnstore.SchemaError, match="unused: other"),
    ):
        saved(given, "mpk", like=old)


def test_two_known_layouts_are_not_mixed():
    exported = ROOT / "tests" / "fixtures" / "released" / "to-pytorch.safetensors"
    with burnstore.open(mpk(ITEM)) as burn, pytest.raises(BurnstoreError, match="to_pytorch=True"):
        saved(burn, like=exported)
