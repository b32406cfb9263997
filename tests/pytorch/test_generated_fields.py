"""`--match` fills the numbered fields that burn-onnx generates, by the order of a file's layers."""

import io
import pickle
import zipfile

import numpy as np
import pytest
from pytorch.ports import batch_norm, lay_out, layer

import burnstore

# In the order in which PyTorch declares and runs them, which is not that of the alphabet.
LAYERS = {
    "stem.conv": layer("stem.conv", 4, 3, 3, 3),
    "stem.bn": batch_norm("stem.bn", 4),
    "body.widen": layer("body.widen", 4, 4, 3, 3),
    "body.blur": layer("body.blur", 4, 4, 3, 3),
    "tail.mix": layer("tail.mix", 4, 4),
    "tail.classify": layer("tail.classify", 4, 4),
}
FIELDS = ("conv2d1", "batchnormalization1", "conv2d2", "conv2d3", "linear1", "linear2")
KINDS = {"conv2d": "Conv2d", "batchnormalization": "BatchNorm", "linear": "Linear"}


def pth(arrays):
    """Returns the f32 arrays, in their order, as `torch.save` writes a state dict."""

    def plain(*values):
        return b"".join(pickle.dumps(each, 2)[2:-1] for each in values)

    entries = b""
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, array in arrays.items():
            storage = plain("storage") + b"ctorch\nFloatStorage\n" + plain(name, "cpu", array.size)
            view = plain(0, array.shape, tuple(each // 4 for each in array.strides), False, {})
            call = b"ctorch._utils\n_rebuild_tensor_v2\n((%btQ%btR" % (storage, view)
            entries += plain(name) + call
            archive.writestr(f"archive/data/{name}", array.tobytes())
        archive.writestr("archive/data.pkl", b"\x80\x02}(%bu." % entries)
    return file.getvalue()


@pytest.fixture
def port(tmp_path):
    def run(layers=LAYERS, fields=FIELDS, calls=FIELDS, source=None, accept="match"):
        declared = ", ".join(f"{name}: {KINDS[name.rstrip('0123456789')]}" for name in fields)
        body = "".join(f"let x = self.{name}.forward(x); " for name in calls)
        rust = f"""struct Model {{ {declared} }}
            impl Model {{ pub fn forward(&self, x: Tensor<4>) -> Tensor<4> {{ {body} x }} }}"""
        shapes = {name: shape for each in layers.values() for name, shape in each.items()}
        state = lay_out(tmp_path, shapes, rust)
        options = {"schema": tmp_path / "net.rs", "match": True, "accept": accept}
        return state, burnstore.load(source or pth(state), from_pytorch=True, **options)

    return run


@pytest.mark.parametrize("fields", [FIELDS, FIELDS[::-1]])
def test_each_number_counts_the_layers_of_its_kind(port, fields):
    state, result = port(fields=fields)
    for field, path in zip(FIELDS, LAYERS, strict=True):
        weight = state[f"{path}.weight"]
        name = f"{field}.gamma" if weight.ndim == 1 else f"{field}.weight"
        assert np.array_equal(result[name], weight.T if weight.ndim == 2 else weight)


def test_numbers_past_nine_are_in_order(port):
    layers = {name: layer(f"net.{name}", 4, 4) for name in "zyxwvutsrqp"}
    fields = [f"linear{number}" for number in range(1, 12)]
    state, result = port(layers, fields, fields)
    for field, name in zip(fields, layers, strict=True):
        assert np.array_equal(result[f"{field}.weight"], state[f"net.{name}.weight"].T)


def test_such_pairs_are_only_proposed(port):
    with pytest.raises(burnstore.BurnstoreError, match="the same place in order") as caught:
        port(accept=None)
    assert [each.name for each in caught.value.questions] == ["match"]


@pytest.mark.parametrize(
    "change",
    [
        pytest.param({"fields": (*FIELDS, "conv2d4")}, id="a field is left over"),
        pytest.param({"layers": LAYERS | {"x": layer("tail.aux", 4, 4)}}, id="a layer is left"),
        pytest.param({"calls": (*FIELDS[4:], *FIELDS[:4])}, id="forward takes another order"),
        pytest.param(
            {"layers": LAYERS | {"stem.conv": layer("stem.conv", 7, 3, 3, 3)}},
            id="the widths do not chain",
        ),
    ],
)
def test_an_order_that_is_in_doubt_pairs_nothing(port, change):
    with pytest.raises(burnstore.BurnstoreError) as caught:
        port(**change)
    assert "pair" in {each.name for each in caught.value.questions}


def test_safetensors_keeps_no_order(port, tmp_path):
    with pytest.raises(burnstore.BurnstoreError) as caught:
        port(source=tmp_path / "hf")
    assert "pair" in {each.name for each in caught.value.questions}
