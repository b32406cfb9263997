"""What the tests share. Files are built and judged with msgpack, cbor2 and json, not by us."""

import gzip
import json
import struct
import subprocess
import sys
import warnings
from contextlib import contextmanager
from pathlib import Path

import cbor2
import msgpack
import numpy as np
import pytest

import burnstore
from burnstore.core.messages import for_shell

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
CORPUS = SHARED / "corpus"
needs_shared = pytest.mark.skipif(
    not CORPUS.is_dir(), reason="../shared, with other people's checkpoints, is not here"
)

TAGS = {"float": "F", "bfloat": "BF", "int": "I", "uint": "U"}


def run_cli(*arguments, **keywords):
    command = [sys.executable, "-m", "burnstore", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **keywords)


@contextmanager
def ignoring_notices():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", burnstore.BurnstoreWarning)
        yield


def inflated(path):
    data = Path(path).read_bytes()
    return gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data


def assert_same(actual, expected):
    """The same names, types, shapes and bits."""
    assert sorted(actual) == sorted(expected)
    for name, array in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (array.dtype, array.shape), name
        assert actual[name].tobytes() == array.tobytes(), name


def tag_of(array):
    family = array.dtype.name.rstrip("0123456789")
    return "Bool" if family == "bool" else f"{TAGS[family]}{8 * array.itemsize}"


def tensor(array, tag=None):
    array = np.asarray(array)
    return {"bytes": array.tobytes(), "shape": list(array.shape), "dtype": tag or tag_of(array)}


def param(data, param_id="3ecd49cdicpea"):
    return {"id": param_id, "param": data if isinstance(data, dict) else tensor(data)}


def record(item, version="0.20.1", precision="Full", recorder="NamedMpkFileRecorder"):
    floats, ints = {
        "Half": ("half::binary16::f16", "i16"),
        "Full": ("f32", "i32"),
        "Double": ("f64", "i64"),
    }[precision]
    settings = f"{precision}PrecisionSettings"
    metadata = {
        "float": floats,
        "int": ints,
        "format": f"burn_core::record::file::{recorder}<burn_core::record::settings::{settings}>",
        "version": version,
        "settings": settings,
    }
    return {"metadata": metadata, "item": item, "_b": []}


def mpk(item, **keywords):
    single = keywords.get("precision") != "Double"
    return msgpack.packb(record(item, **keywords), use_single_float=single)


def json_record(item, indent=2, **keywords):
    root = record(item, recorder="PrettyJsonFileRecorder", **keywords) | {"_b": None}
    separators = None if indent else (",", ":")
    return json.dumps(root, default=list, indent=indent, separators=separators).encode()


def bpk(arrays, metadata=None, scalars=None, alignment=256):
    entries, data = {}, b""
    for number, (name, array) in enumerate(arrays.items()):
        data += bytes(-len(data) % alignment)
        entries[name] = {
            "dtype": tag_of(array),
            "shape": list(array.shape),
            "data_offsets": [len(data), len(data) + array.nbytes],
            "param_id": 1000 + number,
        }
        data += array.tobytes()
    header = {"tensors": dict(sorted(entries.items())), "metadata": metadata, "scalars": scalars}
    return raw_bpk({k: v for k, v in header.items() if v is not None}, data, alignment)


def raw_bpk(header, data, alignment=256):
    encoded = cbor2.dumps(header)
    head = b"NRUB" + struct.pack("<HI", 1, len(encoded)) + encoded
    return head + bytes(-len(head) % alignment) + data


def bpk_header(data):
    return cbor2.loads(data[10 : 10 + int.from_bytes(data[6:10], "little")])


@contextmanager
def asks(*answers):
    """Expects an error whose questions offer these answers, in the shell's spelling."""
    with pytest.raises(burnstore.BurnstoreError) as caught:
        yield caught
    offered = [for_shell(answer) for each in caught.value.questions for answer in each.answers]
    assert offered and set(answers) <= set(offered), str(caught.value)
