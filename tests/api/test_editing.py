"""What arrays and snapshots cannot show, their ids and their layout, survives an edit."""

import copy
import gc
import io
import pickle
import shutil
import weakref
from collections import OrderedDict

import numpy as np
import pytest
import safetensors.numpy
from support import ROOT, asks, assert_same, bpk, ignoring_notices

import burnstore
from burnstore import ConversionError, TensorSnapshot

FIXTURES = ROOT / "tests" / "fixtures"
SQUARE, ROW = np.arange(9, dtype="f4").reshape(3, 3), np.arange(3, dtype="f4")
LAYER = {"fc.weight": SQUARE, "fc.bias": ROW}
BURNS = bpk({"body.weight": SQUARE[:2], "body.bias": ROW, **LAYER})
TORCHS = safetensors.numpy.save({name: -each for name, each in LAYER.items()}, {"format": "pt"})


def saved(given, to="bpk", **options):
    burnstore.save(given, output := io.BytesIO(), to=to, **options)
    return output.getvalue()


def ids(source):
    return {each.name: each.param_id for each in burnstore.inspect(source).tensors}


@pytest.mark.parametrize(
    "name",
    ["0.22/mixed-full.bpk", "0.21/mixed-full.mpk", "0.16/mixed-half.mpk", "0.21/mixed-full.bin"],
)
def test_loading_and_saving_gives_burns_bytes_back(name):
    path = FIXTURES / name
    with ignoring_notices():
        arrays = burnstore.load(path)
        for each in (arrays, arrays.copy(), copy.deepcopy(arrays), arrays | {}):
            assert saved(each, path.suffix[1:]) == path.read_bytes()


@pytest.mark.parametrize("name", ["0.22/mixed-full.bpk", "0.21/mixed-full.mpk"])
def test_a_plain_dict_takes_the_ids_of_the_file_that_it_replaces(name, tmp_path):
    path = shutil.copy(FIXTURES / name, tmp_path)
    before, arrays = ids(path), {n: each * each for n, each in burnstore.load(path).items()}
    with ignoring_notices():
        burnstore.save(arrays, path, overwrite=True)
    assert ids(path) == before
    assert_same(burnstore.load(path), arrays)


def test_a_damaged_file_can_still_be_replaced(tmp_path):
    (path := tmp_path / "a.bpk").write_bytes(BURNS[:-9])
    burnstore.save(LAYER, path, overwrite=True)
    assert ids(path) == dict.fromkeys(sorted(LAYER, reverse=True))


def test_pytorchs_layout_is_remembered(tmp_path):
    (path := tmp_path / "a.safetensors").write_bytes(TORCHS)
    arrays = burnstore.load(path)
    assert np.array_equal(burnstore.load(saved(arrays))["fc.weight"], -SQUARE.T)
    burnstore.save(dict(arrays), path, overwrite=True)
    assert burnstore.inspect(path).metadata == {"format": "pt"}


def turn_in_place(matrix):
    matrix[...] = matrix.T
    return matrix


TURNS = {
    "view": np.transpose,
    "copy": lambda matrix: matrix.T.copy(),
    "in place": turn_in_place,
    "scaled and cast": lambda matrix: (matrix.T.copy() / 3).astype("f2"),
}


@pytest.mark.parametrize("size", [2, 3, 100])
@pytest.mark.parametrize("turn", TURNS.values(), ids=TURNS)
def test_what_was_turned_by_hand_is_not_turned_again(turn, size, tmp_path):
    weight = np.random.default_rng(size).normal(size=(size, size)).astype("f4")
    path, layer = tmp_path / "a.safetensors", {"fc.weight": weight, "fc.bias": weight[0]}
    for as_given in (lambda arrays: arrays, dict):
        safetensors.numpy.save_file(layer, path, {"format": "pt"})
        arrays = burnstore.load(path)
        turned = arrays["fc.weight"] = turn(arrays["fc.weight"])
        assert np.array_equal(burnstore.load(saved(as_given(arrays)))["fc.weight"], turned)
        burnstore.save(as_given(arrays), path, overwrite=True)
        assert "format" not in burnstore.inspect(path).metadata


@pytest.mark.parametrize(
    "edit", [np.asfortranarray, np.negative, np.zeros_like, np.exp, lambda each: each + each.T]
)
def test_another_edit_leaves_pytorchs_layout(edit):
    arrays = burnstore.load(TORCHS)
    edited = arrays["fc.weight"] = edit(arrays["fc.weight"])
    assert np.array_equal(burnstore.load(saved(arrays))["fc.weight"], edited.T)


@pytest.mark.parametrize(
    "rest",
    [
        {"out.weight": SQUARE, "out.bias": ROW},
        {"out.weight": SQUARE[:2], "out.bias": ROW[:2]},
        {f"bn.{name}": ROW for name in ("weight", "bias", "running_mean", "running_var")}
        | {"bn.num_batches_tracked": np.array([1])},
    ],
)
def test_a_port_by_hand_that_is_half_done_is_asked_about(rest):
    arrays = burnstore.load(safetensors.numpy.save(LAYER | rest, {"format": "pt"}))
    arrays["fc.weight"] = SQUARE.T.copy()
    with asks("--from-pytorch", "--keep-layout"):
        saved(arrays)
    assert_same(burnstore.load(saved(arrays, from_pytorch=False)), arrays)
    assert np.array_equal(burnstore.load(saved(arrays, from_pytorch=True))["fc.weight"], SQUARE)
    assert "format" not in burnstore.inspect(saved(arrays, "safetensors")).metadata


def test_a_square_of_burns_that_was_turned_is_asked_about():
    arrays = burnstore.load(BURNS)
    arrays["fc.weight"] = SQUARE.T.copy()
    with asks("--accept reversed"):
        saved(arrays, "safetensors")
    assert_same(burnstore.load(saved(arrays, accept="reversed")), arrays)


def test_a_copied_layer_has_no_id_and_a_renamed_one_keeps_its_own():
    with burnstore.open(BURNS) as old:
        copied = {"a.weight": old["fc.weight"], **old}
        for options in ({}, {"like": old}):
            assert ids(saved(copied, **options)) == ids(BURNS) | {"a.weight": None}
        renamed = {f"net.{name}": each for name, each in old.items()}
        assert ids(saved(renamed)) == {f"net.{name}": n for name, n in ids(BURNS).items()}
        with burnstore.open(BURNS) as other:
            mixed = {"fc.weight": old["fc.weight"], "b.bias": other["fc.weight"]}
            assert ids(saved(mixed))["b.bias"] is None


def test_tied_tensors_stay_tied():
    tied = saved({name: TensorSnapshot.from_array(name, ROW, 7) for name in "ab"})
    with burnstore.open(tied) as old:
        assert ids(saved({"x": old["a"], "y": old["b"]})) == {"x": 7, "y": 7}
    assert ids(saved(burnstore.load(tied))) == {"a": 7, "b": 7}


@pytest.mark.parametrize("read", [burnstore.open, burnstore.load])
def test_two_layouts_are_not_spliced(read):
    def spliced(**options):
        sides = read(BURNS), read(TORCHS, **options)
        return sides[0] | sides[1] if read is burnstore.load else {**sides[0], **sides[1]}

    for options in ({}, {"like": BURNS}):
        with pytest.raises(ConversionError, match="not all in one layout"):
            saved(spliced(), **options)
        result = saved(spliced(from_pytorch=True), **options)
        assert np.array_equal(burnstore.load(result)["fc.weight"], -SQUARE.T)


def test_pytorchs_snapshot_among_plain_arrays_is_asked_about():
    with asks("--from-pytorch"):
        saved({**burnstore.load(BURNS), **burnstore.open(TORCHS)}, like=BURNS)


def test_the_dict_pins_nothing_and_pickles_plainly():
    data = np.frombuffer(BURNS, "u1").copy()
    arrays, alive = burnstore.load(data.data), weakref.ref(data)
    del data
    gc.collect()
    assert alive() is None
    pickled = pickle.dumps(arrays)
    assert b"burnstore" not in pickled
    assert type(pickle.loads(pickled)) is OrderedDict
    assert_same(pickle.loads(pickled), arrays)


@pytest.mark.parametrize("read", [burnstore.open, burnstore.load, lambda d: {**burnstore.load(d)}])
def test_every_function_takes_what_is_in_memory(read):
    given, expected = read(BURNS), burnstore.load(BURNS)
    assert burnstore.diff(given, BURNS).same and burnstore.diff(BURNS, given).same
    assert burnstore.inspect(given, stats=True).tensors[0].max == 5
    assert burnstore.verify(given)[0].status == "ok"
    assert burnstore.load(given, dtype="f16", include="fc.*")["fc.bias"].dtype == np.float16
    with burnstore.open(given, rename={"fc": "head"}) as renamed:
        assert np.array_equal(renamed["head.weight"], SQUARE)
    burnstore.convert(given, output := io.BytesIO(), to="safetensors")
    assert_same(safetensors.numpy.load(output.getvalue()), expected)
    assert burnstore.diff(saved(expected, like=given, schema=given), BURNS).same
    assert_same({name: np.asarray(each) for name, each in given.items()}, expected)
