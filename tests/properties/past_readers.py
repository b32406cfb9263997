"""A reader of safetensors, with the kinds of bug that the safetensors library once had.

Each bug has the number of the pull request that mended it there. Of Burn's own past, the reader of
burnpacks in `readers.py` has three: it forgets the padding (0.19), trusts the shape (to 0.21), and
checks the file's length without the padding (0.21).
"""

import json
import math

from properties.readers import SIZES, Panic

SAFETENSORS_BUGS = {
    "allows overlaps": 26,
    "trusts the shape": 37,
    "keeps offsets in 32 bits": 99,
    "reads a length from fewer than 8 bytes": 119,
    "trusts the header's length": 119,
    "wraps the header's end": 119,
    "wraps the count": 207,
    "wraps the length": 207,
    "refuses rank 0": 208,
    "refuses empty tensors": 221,
}


class SafetensorsReader:
    def __init__(self, bug=None):
        self.bug = bug

    def require(self, condition, unless=None):
        if not condition and (unless is None or self.bug != unless):
            raise ValueError("malformed")

    def wrapped(self, number, bug, bits=64):
        return number % 2**bits if self.bug == bug else number

    def part(self, data, start, end):
        """A slice as Rust takes it."""
        if not start <= end <= len(data):
            raise Panic
        return data[start:end]

    def __call__(self, data):
        self.require(len(data) >= 8, unless="reads a length from fewer than 8 bytes")
        length = int.from_bytes(self.part(data, 0, 8), "little")
        end = self.wrapped(8 + length, "wraps the header's end")
        self.require(end <= len(data), unless="trusts the header's length")
        header, body = json.loads(self.part(data, 8, end).decode()), data[end:]
        header.pop("__metadata__", None)
        tensors, reached = {}, 0
        for name, entry in sorted(header.items(), key=lambda pair: pair[1]["data_offsets"]):
            dtype, shape, offsets = entry["dtype"], entry["shape"], entry["data_offsets"]
            self.require(all(type(n) is int and 0 <= n < 2**64 for n in (*shape, *offsets)))
            start, end = (self.wrapped(n, "keeps offsets in 32 bits", 32) for n in offsets)
            self.require(start == reached, unless="allows overlaps")
            self.require(start <= end <= len(body))
            self.require(shape or self.bug != "refuses rank 0")
            self.require(start < end or self.bug != "refuses empty tensors")
            count = self.wrapped(math.prod(shape), "wraps the count")
            size = self.wrapped(count * SIZES[dtype.replace("BOOL", "Bool")], "wraps the length")
            self.require(size == end - start, unless="trusts the shape")
            tensors[name], reached = (dtype, shape, body[start:end]), end
        return tensors
