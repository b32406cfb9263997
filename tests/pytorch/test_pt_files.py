"""PyTorch's files and Hugging Face's folders, read without torch. torch wrote the fixtures."""

import io
import json
import os
import pickle
import subprocess
import sys
import zipfile

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file
from support import ROOT, assert_same, ignoring_notices

import burnstore
from burnstore.core.errors import LimitError, NotACheckpointError

FIXTURES = ROOT / "tests" / "fixtures" / "torch"
BASE = np.arange(24, dtype=np.float32).reshape(4, 6)
TYPES = (np.float64, np.float16, ml_dtypes.bfloat16, np.int64, np.int32, np.int16, np.int8)
VIEWS = {
    "base": BASE,
    "tied": BASE,
    "transposed": BASE.T,
    "rows": BASE[1:3],
    "columns": BASE[:, 1::2],
    "permuted": BASE.reshape(2, 3, 4).transpose(2, 0, 1),
    "expanded": np.broadcast_to(BASE[2, :2], (3, 2)),
    "scalar": np.array(BASE[3, 5]),
    "empty": BASE[:0],
    "parameter": BASE[0],
} | {np.dtype(each).name: np.arange(3).astype(each) for each in (*TYPES, np.uint8, np.bool_)}
MODEL = {"fc.weight": BASE[:2, :3], "fc.bias": BASE[0, :2]}
both_layouts = pytest.mark.parametrize("suffix", [".pt", "-older.pt"])


def rezipped(name, change=lambda entry, data: data, compression=zipfile.ZIP_STORED):
    result = io.BytesIO()
    with zipfile.ZipFile(FIXTURES / name) as old, zipfile.ZipFile(result, "w", compression) as new:
        for entry in old.namelist():
            if (data := change(entry.partition("/")[2], old.read(entry))) is not None:
                new.writestr(entry, data)
    return result.getvalue()


def with_pickle(content):
    return rezipped("training.pt", lambda entry, data: content if entry == "data.pkl" else data)


@both_layouts
def test_strides_offsets_shared_storage_and_types(suffix):
    arrays = burnstore.load(FIXTURES / f"views{suffix}")
    assert list(arrays) == list(VIEWS)
    assert_same(arrays, VIEWS)


@both_layouts
def test_views_survive_streaming_and_a_cast(suffix, tmp_path):
    burnstore.convert(FIXTURES / f"views{suffix}", tmp_path / "a.safetensors", dtype="f64")
    for name, array in burnstore.load(tmp_path / "a.safetensors").items():
        assert np.array_equal(array, VIEWS[name].astype(array.dtype)), name


@both_layouts
def test_nested_entries_get_dotted_names(suffix):
    source = FIXTURES / f"training{suffix}"
    plan = burnstore.convert(source, io.BytesIO(), to="safetensors", dry_run=True).plan
    assert "left out the entries that are not tensors: epoch, args" in plan[0]
    arrays = burnstore.load(source)
    expected = {f"model.{name}": array for name, array in MODEL.items()}
    expected |= {"optimizer.state.0.exp_avg": BASE[1], "history.0": BASE[2], "history.1.0": BASE[3]}
    assert_same(arrays, expected)


@both_layouts
def test_key_picks_an_entry(suffix):
    path = FIXTURES / f"training{suffix}"
    assert_same(burnstore.load(path, key="model"), MODEL)
    assert_same(burnstore.load(path, key="optimizer.state.0"), {"exp_avg": BASE[1]})
    with pytest.raises(burnstore.BurnstoreError, match="no entry `mode`.*model, optimizer"):
        burnstore.load(path, key="mode")
    with pytest.raises(burnstore.BurnstoreError, match="`epoch` holds no tensors"):
        burnstore.load(path, key="epoch")


def test_a_whole_module_gives_its_state_dict():
    with burnstore.open(FIXTURES / "module.pt") as module:
        found = {name: (tensor.shape, tensor.kind) for name, tensor in module.items()}
    assert found == {"weight": ((2, 2), "Linear"), "bias": ((2,), "Linear")}


@pytest.mark.parametrize("protocol", [1, 2, 3, 4, 5])
def test_no_pickled_code_runs(protocol, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(burnstore.FormatError, match="mkdir.*runs no pickled code"):
        burnstore.load(with_pickle(pickle.dumps({"a": MakesFolder()}, protocol)))
    assert not (tmp_path / "ran").exists()


def test_no_tensors_is_an_error():
    with pytest.raises(burnstore.FormatError, match="holds no tensors"):
        burnstore.load(with_pickle(pickle.dumps({"epoch": 1}, 2)))


def test_big_endian():
    def swapped(entry, data):
        if entry.startswith("data/"):
            return np.frombuffer(data, "<f4").astype(">f4").tobytes()
        return b"big" if entry == "byteorder" else data

    assert_same(burnstore.load(rezipped("training.pt", swapped), key="model"), MODEL)


def test_a_zip_that_someone_compressed():
    assert_same(burnstore.load(rezipped("views.pt", compression=zipfile.ZIP_DEFLATED)), VIEWS)


def test_other_zips_and_pickles_are_no_checkpoints():
    without_pickle = rezipped("views.pt", lambda entry, data: None if "pkl" in entry else data)
    for content in (without_pickle, pickle.dumps({"a": 1})):
        with pytest.raises(NotACheckpointError):
            burnstore.load(content)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda entry, data: data[:-4] if entry == "data/0" else data, "needs 96 bytes, found 92"),
        (lambda entry, data: None if entry == "data/0" else data, "lacks its entry"),
        (
            lambda entry, data: data.replace(b"K\x04K\x06\x86", b"K\x05K\x06\x86"),
            "base.*ends at byte",
        ),
    ],
)
def test_storage_that_does_not_suit_its_tensor(change, message):
    with pytest.raises(burnstore.FormatError, match=message):
        burnstore.open(rezipped("views.pt", change))


def test_a_small_file_cannot_expand_without_bound():
    wide = b"J\xff\xff\xff\x7fK\x02\x86"
    data = rezipped("views.pt", lambda _, data: data.replace(b"K\x03K\x02\x86", wide))
    with pytest.raises(LimitError, match="inflated_bytes"):
        burnstore.open(data)
    doubling, cycle = [], []
    for _ in range(60):
        doubling = [doubling, doubling]
    cycle.append(cycle)
    for content in (doubling, cycle):
        with pytest.raises(LimitError):
            burnstore.open(with_pickle(pickle.dumps(content)))


@both_layouts
def test_every_truncation_is_refused(suffix):
    data = (FIXTURES / f"training{suffix}").read_bytes()
    for end in range(len(data)):
        with pytest.raises(burnstore.FormatError):
            burnstore.load(data[:end])


@pytest.mark.parametrize("name", ["training.pt", "training-older.pt", "module.pt"])
def test_a_changed_byte_gives_tensors_or_our_error(name):
    data, refused = (FIXTURES / name).read_bytes(), 0
    for at in range(len(data)):
        try:
            with ignoring_notices():
                burnstore.load(data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :])
        except burnstore.BurnstoreError:
            refused += 1
    assert refused > 400


def test_converting_imports_neither_torch_nor_numpy(tmp_path):
    script = (
        "import burnstore, sys;"
        "burnstore.convert(*sys.argv[1:], key='model', from_pytorch=True);"
        "assert not {'torch', 'numpy'} & set(sys.modules)"
    )
    command = [sys.executable, "-c", script, FIXTURES / "training.pt", tmp_path / "a.bpk"]
    subprocess.run(command, check=True)


def write_index(folder, places, name="model.safetensors.index.json"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(json.dumps({"metadata": {}, "weight_map": places}))
    return folder / name


@pytest.fixture
def sharded(tmp_path):
    places = {name: f"model-0000{at}-of-00002.safetensors" for at, name in enumerate(MODEL, 1)}
    index = write_index(tmp_path / "model", places)
    for name, shard in places.items():
        save_file({name: MODEL[name].copy()}, index.with_name(shard), {"format": "pt"})
    return index


def test_shards_from_their_folder_or_their_index(sharded, tmp_path):
    assert_same(burnstore.load(sharded), MODEL)
    assert_same(burnstore.load(sharded.parent), MODEL)
    report = burnstore.convert(sharded.parent, tmp_path / "a.bpk")
    assert report.bytes_read == sum(path.stat().st_size for path in sharded.parent.iterdir())


def test_pickled_shards_and_a_folder_without_an_index(tmp_path):
    (tmp_path / "pytorch_model.bin").write_bytes((FIXTURES / "views.pt").read_bytes())
    assert_same(burnstore.load(tmp_path), VIEWS)
    (tmp_path / "pytorch_model.bin").rename(tmp_path / "a.bin")
    write_index(tmp_path, dict.fromkeys(VIEWS, "a.bin"), "pytorch_model.bin.index.json")
    assert_same(burnstore.load(tmp_path), VIEWS)


def test_a_folder_resolves_as_in_transformers(sharded):
    save_file({"whole": BASE}, sharded.with_name("model.safetensors"))
    with pytest.warns(burnstore.BurnstoreWarning, match="and not model.safetensors.index.json"):
        assert list(burnstore.load(sharded.parent)) == ["whole"]
    save_file({"chosen": BASE}, sharded.with_name("ema.safetensors"))
    sharded.with_name("config.json").write_text('{"transformers_weights": "ema.safetensors"}')
    assert list(burnstore.load(sharded.parent)) == ["chosen"]
    sharded.with_name("config.json").write_text('{"transformers_weights": "../a.safetensors"}')
    with pytest.raises(burnstore.FormatError, match="outside its folder"):
        burnstore.load(sharded.parent)


def test_a_folder_can_be_a_schema(sharded):
    assert_same(burnstore.load(sharded, schema=sharded.parent), MODEL)
    with pytest.raises(burnstore.SchemaError, match="missing: fc.bias"):
        burnstore.load(sharded, schema=sharded.parent, exclude="*bias")


def test_an_incomplete_model_is_refused(sharded):
    (sharded.parent / "model-00002-of-00002.safetensors").unlink()
    with pytest.raises(FileNotFoundError, match="00002-of"):
        burnstore.load(sharded.parent)
    write_index(sharded.parent, dict.fromkeys(MODEL, "model-00001-of-00002.safetensors"))
    with pytest.raises(burnstore.FormatError, match="fc.bias.*does not have it"):
        burnstore.load(sharded)
    sharded.unlink()
    with pytest.raises(burnstore.FormatError, match="shards but no index"):
        burnstore.load(sharded.parent)


@pytest.mark.parametrize("shard", ["../out", "a/../../out", "..\\out", "{}/out", "link", "up/out"])
def test_an_index_cannot_point_outside_its_folder(shard, tmp_path):
    save_file({"a": BASE}, tmp_path / "out")
    index = write_index(tmp_path / "model", {"a": shard.format(tmp_path)})
    if sys.platform != "win32":
        index.with_name("link").symlink_to(tmp_path / "out")
        index.with_name("up").symlink_to(tmp_path)
    elif shard in ("link", "up/out"):
        pytest.skip("making a link takes a privilege on Windows")
    with pytest.raises(burnstore.FormatError, match="outside its folder"):
        burnstore.load(index)


@pytest.mark.skipif(sys.platform == "win32", reason="making a link takes a privilege there")
def test_the_links_of_the_hubs_cache_are_followed(sharded, tmp_path):
    blobs, snapshot = sharded.parent.rename(tmp_path / "blobs"), tmp_path / "snapshots" / "main"
    snapshot.mkdir(parents=True)
    for blob in blobs.iterdir():
        (snapshot / blob.name).symlink_to(f"../../blobs/{blob.name}")
    assert_same(burnstore.load(snapshot), MODEL)


def test_an_index_may_have_long_metadata(tmp_path):
    shard = "model-00001-of-00001.safetensors"
    burnstore.save({"a": np.ones(2, "f4")}, tmp_path / shard)
    index = {"metadata": {"note": "x" * 5000}, "weight_map": {"a": shard}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    assert list(burnstore.load(tmp_path)) == ["a"]
