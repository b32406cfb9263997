"""What other libraries make of a file: its raw tensors, as {name: (shape, bytes)}."""

import gzip
import json

import msgpack
import safetensors
from support import bpk_header

_WIDER_THAN_READ = {"Bool": "U32"}


def tensors_in_tree(node, path=()):
    """Each `{bytes, shape, dtype}` or `{value, shape}` of a decoded record, by its dotted name."""
    if isinstance(node, dict):
        if node.keys() == {"id", "param"} and isinstance(node["id"], str):
            inner = dict(tensors_in_tree(node["param"]))
            if list(inner) == [""]:
                yield ".".join(path), inner[""]
                return
        data = node.get("bytes" if "dtype" in node else "value")
        if node.keys() in ({"bytes", "shape", "dtype"}, {"value", "shape"}) and (
            isinstance(data, bytes | list)
            and isinstance(node["shape"], list)
            and not any(isinstance(each, dict | list) for each in (*data, *node["shape"]))
        ):
            yield ".".join(path), node
            return
    if isinstance(node, dict | list):
        for step, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield from tensors_in_tree(child, (*path, str(step)))


def decoded_record(data, format):
    """The first value in the file, since Burn ignores what follows."""
    if format.endswith(".gz"):
        data = gzip.decompress(data)
    if format.startswith("json"):
        return json.JSONDecoder().raw_decode(data.decode("utf-8-sig", "replace").lstrip())[0]
    unpacker = msgpack.Unpacker(max_buffer_size=len(data))
    unpacker.feed(data)
    return unpacker.unpack()


def _meaning_of(entry):
    """To a backend that keeps its bools in bytes, any byte but 0 is true."""
    data = bytes(entry["bytes"])
    return bytes(map(bool, data)) if entry["dtype"] == {"Bool": "U8"} else data


def raw_tensors(data, format, padded=True):
    """Leaves out the tensors that are not stored as plain bytes."""
    if format == "safetensors":
        return {n: (t["shape"], bytes(t["data"])) for n, t in safetensors.deserialize(data)}
    if format == "bpk":
        start = 10 + int.from_bytes(data[6:10], "little")
        body = data[start + -start % (256 if padded else 1) :]
        found = {
            name: entry | {"bytes": body[slice(*entry["data_offsets"])]}
            for name, entry in bpk_header(data)["tensors"].items()
        }
    else:
        found = dict(tensors_in_tree(decoded_record(data, format)["item"]))
    return {
        name: (entry["shape"], _meaning_of(entry))
        for name, entry in found.items()
        if entry.get("dtype", _WIDER_THAN_READ) != _WIDER_THAN_READ
        and "QFloat" not in entry["dtype"]
    }
