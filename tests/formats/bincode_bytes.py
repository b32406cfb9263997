"""Bincode records spelled out here, from the format's rules, with no help from burnstore."""

import base64
import struct

import numpy as np
from support import record, tag_of

NONE, SOME, CONSTANT = b"\0", b"\1", b"\0"
DTYPES = {
    14: "F64 F32 F16 BF16 I64 I32 I16 I8 U64 U32 U8 Bool QFloat",
    16: "F64 F32 F16 BF16 I64 I32 I16 I8 U64 U32 U16 U8 Bool QFloat",
    17: "F64 F32 Flex32 F16 BF16 I64 I32 I16 I8 U64 U32 U16 U8 Bool QFloat",
}


def varint(value):
    if value < 251:
        return bytes([value])
    for marker, form in ((0xFB, "<H"), (0xFC, "<I"), (0xFD, "<Q")):
        if value < 1 << 8 * struct.calcsize(form):
            return bytes([marker]) + struct.pack(form, value)


def zigzag(value):
    return varint(2 * value if value >= 0 else -2 * value - 1)


def string(text):
    return varint(len(text.encode())) + text.encode()


def id_of(number):
    spread = number * 0x9E3779B97F4A7C15 % (1 << 64)
    return base64.b32hexencode(spread.to_bytes(8, "little")).decode().lower().rstrip("=")


def weights(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).normal(0, 50, shape).astype(dtype)


class Burn:
    """Spells as one minor release does. Each parameter gets the next id."""

    def __init__(self, minor, precision="Full"):
        self.minor, self.precision, self.ids = minor, precision, 0

    def tensor(self, array):
        shape = b"".join(map(varint, (array.ndim, *array.shape)))
        if self.minor >= 14:
            names = DTYPES[max(first for first in DTYPES if first <= self.minor)].split()
            store = b"\0" if array.dtype == bool and self.minor >= 21 else b""
            tag = varint(names.index(tag_of(array))) + store
            return varint(array.nbytes) + array.tobytes() + shape + tag
        if array.dtype == np.float16:
            data = b"".join(map(varint, array.view(np.uint16).ravel().tolist()))
        elif array.dtype.kind == "i":
            data = b"".join(map(zigzag, array.ravel().tolist()))
        else:
            data = array.tobytes()
        return varint(array.size) + data + shape

    def next_id(self):
        self.ids += 1
        if self.minor < 14:
            return f"{self.ids:08x}-1f0c-4b7e-9a3d-5c2e8f6a1b09"
        return id_of(self.ids)

    def param(self, array, param_id=None):
        return string(param_id or self.next_id()) + self.tensor(array)

    def linear(self, weight, bias=None):
        return self.param(weight) + (NONE if bias is None else SOME + self.param(bias))

    def file(self, *parts, stamp=None):
        head = record(None, stamp or f"0.{self.minor}.0", self.precision, "BinFileRecorder")
        return b"".join([*map(string, head["metadata"].values()), *parts])


def module(fields, name="Model", generics="B: Backend"):
    return f"#[derive(Module, Debug)]\npub struct {name}<{generics}> {{\n{fields}\n}}\n"
