"""A snapshot as an array, and tensors that a function computes. NumPy is the judge."""

import runpy
import weakref

import ml_dtypes
import numpy as np
import pytest
from support import ROOT, assert_same, bpk, ignoring_notices

import burnstore
from burnstore import ConversionError, OptionError, TensorSnapshot
from burnstore.streams.sources import MemorySource

CUBE = np.arange(7 * 3 * 4, dtype="f4").reshape(7, 3, 4)
S = np.s_
INDICES = [
    *(0, -1, np.int64(3), np.array(2), S[2:5], S[:], S[5:2], S[-3:], S[3:99], S[::2], S[::-1]),
    *(S[5:1:-3], S[1, 2], S[1, 2, 3], S[1:3, ::2, -1], S[..., 1], S[None], S[2, ...], (), True),
    *([], [4, 0, 4, -1], [[1, 2], [6, 0]], S[[1, 5], :, [0, 3]], S[1, :, [0, 3]], S[1:3, [2, 0]]),
    *(CUBE[:, 0, 0] > 20, CUBE > 50, CUBE[..., 0] > 9, np.array([6, 1], "u1"), range(2)),
]
FORMATS = ["bpk", "safetensors", "mpk", "mpk.gz", "json"]


def assert_equal(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("dtype", [None, "f16"])
@pytest.mark.parametrize("to", ["bpk", "json"])
def test_indexing_gives_what_numpy_gives(to, dtype, tmp_path):
    path, whole = tmp_path / f"a.{to}", CUBE.astype("f2" if dtype else "f4")
    with ignoring_notices():
        burnstore.save({"w": CUBE}, path, burn="0.13" if to == "json" else None)
    with burnstore.open(path, dtype=dtype) as checkpoint:
        tensor = checkpoint["w"]
        for index in INDICES:
            assert_equal(tensor[index], whole[index])
        for index in (7, -8, [0, 7], 1.5, S[0, 0, 0, 0], [True, False], "w", 1 << 70):
            with pytest.raises(IndexError):
                tensor[index]
        assert (tensor.ndim, len(tensor), tensor.numpy_dtype) == (3, 7, whole.dtype)
        assert_equal(np.asarray(tensor), whole)
        assert_equal(np.asarray(tensor, "f8"), whole.astype("f8"))
        assert_equal(np.stack(list(tensor)), whole)


@pytest.mark.parametrize("array", [np.float32(3), np.ones((0, 2), "i8"), np.ones((2, 0), "?")])
def test_tensors_without_rows_or_without_elements(array):
    tensor = TensorSnapshot.from_array("t", array)
    assert tensor
    for index in [(), ...] + [S[:], S[::2], S[1:], []] * bool(array.ndim):
        assert_equal(tensor[index], array[index])


class Counting(MemorySource):
    read_so_far = 0

    def read_into(self, offset, out):
        self.read_so_far += len(out)
        super().read_into(offset, out)


@pytest.mark.parametrize("dtype", [None, "f64"])
@pytest.mark.parametrize("index", [5, S[2:5], S[::100], S[9:4:-1], [400, 3], S[7:9, :5]])
def test_a_slice_reads_only_its_rows(index, dtype):
    table = np.arange(1 << 19, dtype="f4").reshape(512, 1024)
    source = Counting(bpk({"w": table}))
    tensor = burnstore.open(source, dtype=dtype)["w"]
    source.read_so_far = 0
    np.testing.assert_array_equal(tensor[index], table[index])
    assert source.read_so_far == table[index[0] if type(index) is tuple else index].nbytes


@pytest.mark.parametrize("dtype", [None, "f64"])
def test_chunks_can_be_kept(dtype):
    array = np.arange(1 << 19, dtype="f4")
    chunks = list(burnstore.open(bpk({"w": array}), dtype=dtype)["w"].chunks())
    assert len(chunks) > 1
    assert b"".join(chunks) == array.astype("f8" if dtype else "f4").tobytes()


def test_torch_tensors_of_every_type():
    torch = pytest.importorskip("torch")
    types = ["f8", "f4", "f2", ml_dtypes.bfloat16, "i8", "i4", "i2", "i1", "u1", "?"]
    shapes = [(2, 3), (0,), (), (9000,)]
    arrays = {
        f"{np.dtype(t).name}.{n}": (np.arange(np.prod(shape)) % 100).astype(t).reshape(shape)
        for t in types
        for n, shape in enumerate(shapes)
    }
    data = bpk(arrays)
    loaded, opened = burnstore.load(data, framework="torch"), burnstore.open(data)
    assert list(loaded) == list(opened)
    for name, array in arrays.items():
        expected = torch.tensor(array.astype("f8")).to(getattr(torch, array.dtype.name))
        for tensor in (loaded[name], opened[name].torch()):
            torch.testing.assert_close(tensor, expected, rtol=0, atol=0)
            assert not tensor.untyped_storage().resizable()  # so it is NumPy's memory
            tensor.zero_()


def test_an_unknown_framework_is_refused():
    with pytest.raises(OptionError, match="numpy"):
        burnstore.load(b"", framework="jax")


@pytest.mark.parametrize("verify", [False, True])
@pytest.mark.parametrize("to", FORMATS)
def test_save_calls_each_function_once_and_holds_one_result(to, verify, tmp_path):
    generator, drawn, alive = np.random.default_rng(0), {}, []

    def closure(name, shape):
        def draw():
            assert name not in drawn
            assert not [each for each in alive if each() is not None]
            array = generator.random(shape, "f4")
            drawn[name] = array.copy()
            alive.append(weakref.ref(array))
            return array

        return TensorSnapshot.from_closure(name, np.float32, shape, draw)

    shapes = {"a": (3,), "b": (40, 9), "c": (1,), "d": (2, 2)}
    tensors = {name: closure(name, shape) for name, shape in shapes.items()}
    assert not drawn
    with ignoring_notices():
        burnstore.save(tensors, tmp_path / f"a.{to}", verify=verify)
        burnstore.save({name: drawn[name] for name in shapes}, tmp_path / f"b.{to}")
    assert (tmp_path / f"a.{to}").read_bytes() == (tmp_path / f"b.{to}").read_bytes()
    assert len(list(tmp_path.iterdir())) == 2


def fail():
    raise FileNotFoundError("mine")


@pytest.mark.parametrize("to", ["bpk", "mpk.gz"])
@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda: np.ones((3, 2), "f4"), ConversionError, r"b: .*f32 \[2, 3\].*f32 \[3, 2\]"),
        (lambda: np.ones((2, 3), "i4"), ConversionError, r"gave i32"),
        (lambda: None, ConversionError, "b: "),
        (fail, FileNotFoundError, "^mine\n.*'b'"),
    ],
)
def test_a_function_that_fails_leaves_the_old_file(function, error, message, to, tmp_path):
    path = tmp_path / f"a.{to}"
    path.write_bytes(b"old")
    tensors = {"a": CUBE, "b": TensorSnapshot.from_closure("b", "f32", [2, 3], function)}
    with pytest.raises(error, match=message):
        burnstore.save(tensors, path, overwrite=True, dtype="f16")
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize(
    "wrong",
    [
        {"dtype": "qfloat"},
        {"dtype": complex},
        {"shape": (-1,)},
        {"shape": (1.5,)},
        {"shape": 3},
        {"function": CUBE},
        {"param_id": -1},
    ],
)
def test_a_wrong_declaration_is_refused_at_once(wrong):
    with pytest.raises(OptionError):
        TensorSnapshot.from_closure("t", **{"dtype": "f32", "shape": (), "function": fail} | wrong)


def test_the_averaging_example(tmp_path):
    paths = [tmp_path / f"{n}.bpk" for n in range(3)]
    for n, path in enumerate(paths):
        path.write_bytes(bpk({"w": CUBE * n, "steps": np.array([n])}, {"epoch": str(n)}))
    runpy.run_path(str(ROOT / "examples" / "average.py"))["average"](paths, tmp_path / "mean.bpk")
    assert_same(burnstore.load(tmp_path / "mean.bpk"), {"w": CUBE, "steps": np.array([2])})
    found = burnstore.inspect(tmp_path / "mean.bpk")
    assert ([t.param_id for t in found.tensors], found.metadata) == ([1000, 1001], {"epoch": "2"})
