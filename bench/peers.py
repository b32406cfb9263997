"""The scripts that people would write without burnstore.

As a program, this converts an `.mpk` to an f16 `.bpk`, and imports only what that needs.
"""

import base64
import struct
import sys
from pathlib import Path

import cbor2
import msgpack
import numpy as np


def params(node, path=()):
    if isinstance(node, dict) and node.keys() == {"id", "param"}:
        yield ".".join(path), node["id"], node["param"]
    elif isinstance(node, dict | list):
        for step, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield from params(child, (*path, str(step)))


def mpk_to_half_bpk(source, destination):
    entries, arrays, end = {}, [], 0
    for name, param_id, tensor in params(msgpack.unpackb(source.read_bytes())["item"]):
        array = np.frombuffer(tensor["bytes"], np.float32).astype(np.float16)
        start = end + -end % 256
        arrays.append((start - end, array))
        end = start + array.nbytes
        entries[name] = {
            "dtype": "F16",
            "shape": tensor["shape"],
            "data_offsets": [start, end],
            "param_id": int.from_bytes(base64.b32hexdecode(param_id.upper() + "==="), "little"),
        }
    header = cbor2.dumps({"tensors": dict(sorted(entries.items()))})
    with destination.open("wb") as file:
        file.write(b"NRUB" + struct.pack("<HI", 1, len(header)) + header)
        file.write(bytes(-file.tell() % 256))
        for padding, array in arrays:
            file.write(bytes(padding))
            file.write(array)


def load_old_mpk(path, dtype):
    import msgspec

    spelled_as = np.uint16 if dtype == np.float16 else dtype
    return {
        name: np.array(tensor["value"], spelled_as).view(dtype).reshape(tensor["shape"])
        for name, _, tensor in params(msgspec.msgpack.decode(path.read_bytes())["item"])
    }


def load_json(path):
    import msgspec

    return {
        name: np.frombuffer(bytes(tensor["bytes"]), np.float32).reshape(tensor["shape"])
        for name, _, tensor in params(msgspec.json.decode(path.read_bytes())["item"])
    }


def save_json(matrices, path, pretty):
    import orjson

    tensors = (
        {"bytes": array.reshape(-1).view(np.uint8), "shape": array.shape, "dtype": "F32"}
        for array in matrices.values()
    )
    item = {"matrices": [{"id": "3ecd49cdicpea", "param": tensor} for tensor in tensors]}
    style = orjson.OPT_SERIALIZE_NUMPY | (orjson.OPT_INDENT_2 if pretty else 0)
    path.write_bytes(orjson.dumps({"item": item}, option=style))


def save_old_json(matrices, path):
    """Compact and with f64's digits, since msgspec has no f32. It indents in a second pass."""
    import msgspec

    tensors = (
        {"value": array.ravel().tolist(), "shape": array.shape} for array in matrices.values()
    )
    item = {"matrices": [{"id": "3ecd49cdicpea", "param": tensor} for tensor in tensors]}
    path.write_bytes(msgspec.json.encode({"item": item}))


if __name__ == "__main__":
    mpk_to_half_bpk(*map(Path, sys.argv[1:]))
