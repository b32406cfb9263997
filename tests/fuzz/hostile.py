"""Small files that ask for far more than they hold, and a way to convert one under a memory cap."""

import gzip
import json
import os
import struct
import subprocess
import sys
from functools import cache

import msgpack
import numpy as np
import support

from .builders import bin_with, bpk_with, entry, json_with, mpk_with, pickle_with, safetensors_with

MEMORY_CAP = 1 << 30
TERA = 1 << 40
_ONE = support.tensor(np.ones(1, "f4"))


def convert_capped(source, destination, *flags):
    """Runs the command with 1 GiB of address space: its status, its errors and what it used."""
    import resource  # Windows has none

    command = [sys.executable, "-m", "burnstore", "convert", source, destination, *flags]

    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))  # a hang becomes a failure

    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, preexec_fn=cap, text=True, **quiet) as process:
        errors = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    return process.returncode, errors, usage


@cache
def _member(unit):
    return gzip.compress(unit * ((1 << 20) // len(unit)))


def bomb(head, unit, megabytes):
    return gzip.compress(head) + _member(unit) * megabytes


def _both_flat(name, tensors, data, cause):
    return {
        f"bpk, {name}": (lambda: support.raw_bpk({"tensors": tensors}, data), cause),
        f"safetensors, {name}": (lambda: safetensors_with(tensors, data), cause),
    }


def _both_named(name, item, cause):
    return {
        f"mpk, {name}": (lambda: support.mpk(item()), cause),
        f"json, {name}": (lambda: support.json_record(item(), indent=None), cause),
    }


_ENTRY = json.dumps(entry([0], 0, 0)).encode()
_FOUR_GIB = b"\xff" * 4
_ID, _TERA_VARINT = b"\x0d3ecd49cdicpea", b"\xfd" + struct.pack("<Q", TERA)
_GROWING = b"N" + b"q\x00h\x00\x86" * 60  # each tuple holds the one before, twice

# Each case is a function that makes the file, and a part of the message that must refuse it.
CASES = {
    **_both_named("a shape of terabytes", lambda: {"w": _ONE | {"shape": [TERA]}}, "needs"),
    **_both_named(
        "a shape that wraps to 1", lambda: {"w": _ONE | {"shape": [2**64 - 1] * 2}}, "no array"
    ),
    **_both_named("rank 10,000", lambda: {"w": _ONE | {"shape": [1] * 10_000}}, "`rank`"),
    **_both_named("one long name for many values", lambda: {"x" * 10**5: [1] * 10**5}, "`header_"),
    **_both_named("two tensors of one name", lambda: {"a.b": _ONE, "a": {"b": _ONE}}, "two"),
    "mpk, a string of 4 GiB": (lambda: mpk_with(b"\xdb" + _FOUR_GIB), "cut short"),
    "mpk, an array of 4 Gi items": (lambda: mpk_with(b"\xdd" + _FOUR_GIB), "cut short"),
    "mpk, a map of 4 Gi fields": (lambda: mpk_with(b"\xdf" + _FOUR_GIB), "cut short"),
    "mpk, 4 GiB of bytes": (lambda: mpk_with(b"\x83\xa5bytes\xc6" + _FOUR_GIB), "cut short"),
    "mpk, a field twice": (lambda: mpk_with(b"\x82\xa1a\x01\xa1a\x02"), "twice"),
    "mpk, nested a million deep": (lambda: mpk_with(b"\x91" * 10**6), "`depth`"),
    "json, a field twice": (lambda: json_with(b'{"a": 1, "\\u0061": 2}'), "twice"),
    "json, nested a million deep": (lambda: json_with(b"[" * 10**6), "`depth`"),
    "json, a million digits": (lambda: json_with(b"9" * 10**6), "JSON value"),
    "bin, a string of terabytes": (lambda: b"\x03f32\x03i32" + _TERA_VARINT, "cut short"),
    "bin, a tensor of terabytes": (lambda: bin_with(_ID + _TERA_VARINT), "cut short"),
    "bin, a megabyte of ids": (lambda: bin_with(_ID * 75_000), "Restore"),
    **_both_flat("terabytes of data", {"w": entry([TERA], 0, 4 * TERA)}, b"", "cut short"),
    **_both_flat("a shape of terabytes", {"w": entry([TERA], 0, 4)}, bytes(4), "needs"),
    **_both_flat("a shape that wraps to 0", {"w": entry([2**32] * 2, 0, 0)}, b"", "no array"),
    **_both_flat(
        "overlapping offsets",
        {f"w{n}": entry([64], 0, 256) for n in range(999)},
        bytes(256),
        "overl",
    ),
    **_both_flat(
        "sparse indices at every level",
        {f"w{n}" + ".999" * 150: entry([0], 0, 0) for n in range(1500)},
        b"",
        "`values`",
    ),
    "bpk, a header of 4 GiB": (lambda: b"NRUB\x01\x00" + _FOUR_GIB + bytes(99), "cut short"),
    "bpk, 2^64 tensors": (lambda: bpk_with(b"\xa1gtensors\xbb" + _FOUR_GIB * 2), "header ends"),
    "bpk, a name twice": (
        lambda: support.bpk({"one": np.ones(1), "two": np.ones(1)}).replace(b"ctwo", b"cone"),
        "twice",
    ),
    "bpk, nested a million deep": (lambda: bpk_with(b"\x81" * 10**6), "`depth`"),
    "safetensors, a header of terabytes": (lambda: struct.pack("<Q", TERA) + b'{"a"', "cut short"),
    "safetensors, a name twice": (
        lambda: safetensors_with(b'{"w":%b,"w":%b}' % (_ENTRY, _ENTRY)),
        "twice",
    ),
    "safetensors, nested in its metadata": (
        lambda: safetensors_with({"__metadata__": {"burnstore.scalars": "[" * 10**6}}),
        "nesting",
    ),
    "gzip, 10 GiB of zeros": (lambda: bomb(b"", b"\0", 10 << 10), "not a known"),
    "gzip, 10 GiB of zeros in a record": (
        lambda: bomb(mpk_with(b"\x83\xa5bytes\xc6" + _FOUR_GIB), b"\0", 10 << 10),
        "`inflated_bytes`",
    ),
    "gzip, 10 GiB of spaces in JSON": (
        lambda: bomb(b'{"metadata":', b" ", 10 << 10),
        "`inflated_bytes`",
    ),
    "gzip, 30 million maps in a record": (
        lambda: bomb(mpk_with(b"\xdd\x01\xe0\x00\x00")[:-4], b"\x80", 30),
        "`values`",
    ),
    "gzip, 30 million maps in a burnpack": (
        lambda: bomb(b"NRUB\x01\x00\x01\x00\xe0\x01\x9f", b"\xa0", 30),
        "limit",
    ),
    "gzip, 100 MiB of constants in bincode": (lambda: bomb(bin_with(b""), b"\0", 100), "limit"),
    "gzip, 2 million tensors": (
        lambda: bomb(mpk_with(b"\xdd\x00\x20\x00\x00")[:-4], msgpack.packb(_ONE), 70),
        "`tensors`",
    ),
    "gzip, a name of 300 MiB": (
        lambda: bomb(mpk_with(b"\xdb\x12\xc0\x00\x00")[:-4], b"x", 300),
        "`header_bytes`",
    ),
    "pt, a string of terabytes": (lambda: pickle_with(b"\x8d" + struct.pack("<Q", TERA)), "cut"),
    "pt, 2^60 items": (lambda: pickle_with(_GROWING), "limit"),
    "pt, a list inside itself": (lambda: pickle_with(b"]q\x00h\x00a"), "`depth`"),
    "index, nested a million deep": (lambda: b'{"weight_map":{"a":' + b"[" * 10**6, "nesting"),
}
