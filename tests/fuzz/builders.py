"""Files that no writer would make: a sound envelope round any bytes, and huge sparse ones."""

import io
import json
import os
import pickle
import struct
import tarfile
import tempfile
from functools import cache
from pathlib import Path

import msgpack
import support

import burnstore

_HOLE = "\0hole\0"


@cache
def _temporary_folder():
    return tempfile.TemporaryDirectory(prefix="burnstore-fuzz-")


def scratch():
    """A folder that lasts as long as this process."""
    return Path(_temporary_folder().name)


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


def _described(key, second, name):
    """The pickle of (key, second, torch.<name>)."""
    return pickle.dumps(key, 2)[:-1] + pickle.dumps(second, 2)[2:-1] + b"ctorch\n%s\n\x87." % name


def tar_file(values, **extra):
    """As `legacy_load` in torch/serialization.py reads it: a matrix, and a view's columns."""
    tensors = _described(3, 1, b"FloatTensor") + struct.pack("<2i5q", 2, 0, 3, 4, 4, 1, 0)
    tensors += _described(4, 2, b"FloatTensor") + struct.pack("<2i5q", 2, 0, 3, 2, 1, 3, 1)
    storages = _described(1, "cpu", b"FloatStorage") + struct.pack("<q", 12) + values.tobytes()
    members = {
        "sys_info": pickle.dumps({"protocol_version": 1000, "little_endian": True}, 2),
        "pickle": b"\x80\x02}(X\x01\0\0\0aX\x01\0\0\x003QX\x01\0\0\0bX\x01\0\0\x004Qu.",
        "tensors": pickle.dumps(2, 2) + tensors,
        "storages": pickle.dumps(1, 2) + storages + pickle.dumps([(2, 1, 4, 8)], 2),
    }
    return tarred(members, **extra)


def tarred(members, **extra):
    with tarfile.open(fileobj=(result := io.BytesIO()), mode="w") as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size, member.pax_headers = len(data), extra
            archive.addfile(member, io.BytesIO(data))
    return result.getvalue()


def entry(shape, start, end):
    return {"dtype": "F32", "shape": shape, "data_offsets": [start, end]}


def sparse_bpk(path, size):
    """One f32 tensor of `size` bytes of zeros, which take no room on the disk."""
    path.write_bytes(support.raw_bpk({"tensors": {"w": entry([size // 4], 0, size)}}, b""))
    os.truncate(path, path.stat().st_size + size)
    return path
