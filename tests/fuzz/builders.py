"""Files that no writer would make: a sound envelope round any bytes, and huge sparse ones."""

import io
import json
import os
import struct

import msgpack
import support

import burnstore

_HOLE = "\0hole\0"


def saved(arrays, **options):
    output = io.BytesIO()
    with support.ignoring_notices():
        burnstore.save(arrays, output, **options)
    return output.getvalue()


def mpk_with(item):
    return support.mpk(_HOLE).replace(msgpack.packb(_HOLE), item)


def json_with(item):
    return support.json_record(_HOLE).replace(json.dumps(_HOLE).encode(), item)


def bin_with(item, version="0.20.1", precision="Full"):
    strings = support.record(None, version, precision, "BinFileRecorder")["metadata"].values()
    return b"".join(bytes([len(text)]) + text.encode() for text in strings) + item


def bpk_with(header, data=b""):
    head = b"NRUB" + struct.pack("<HI", 1, len(header)) + header
    return head + bytes(-len(head) % 256) + data


def safetensors_with(header, data=b""):
    header = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(header)) + header + data


def pickle_with(program):
    """The older layout of `torch.save`."""
    magic = b"\x80\x02\x8a\x0a" + (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
    return magic + b".N.N." + program + b".]."


def entry(shape, start, end):
    return {"dtype": "F32", "shape": shape, "data_offsets": [start, end]}


def sparse_bpk(path, size):
    """One f32 tensor of `size` bytes of zeros, which take no room on the disk."""
    path.write_bytes(support.raw_bpk({"tensors": {"w": entry([size // 4], 0, size)}}, b""))
    os.truncate(path, path.stat().st_size + size)
    return path
