"""A reader of burnpacks and one of named records, with bugs that can be switched on one at a time.

They use nothing of burnstore. Run as a program, this prints a file's tensors for `check_reader`.
"""

import base64
import json
import math
import struct
import sys

SIZES = {"F64": 8, "F32": 4, "F16": 2, "BF16": 2, "Flex32": 4, "Bool": 1}
SIZES |= {f"{sign}{bits}": bits // 8 for sign in "IU" for bits in (8, 16, 32, 64)}

SHARED_BUGS = [
    "reverses shapes",
    "drops sides of 1",
    "keeps a side in 32 bits",
    "takes bf16 for f16",
    "takes bool for u8",
    "takes i64 for u64",
    "knows only the old tag of bool",
    "swaps the bytes of f16",
    "passes f32 through Python's float",
    "skips empty tensors",
    "decodes names as Latin-1",
    "keeps 255 bytes of a name",
    "reads one chunk of a tensor",
    "sorts by name",
    "takes a tensor's fields by position",
    "refuses unknown fields",
    "trusts the shape",
    "lacks Flex32",
    "lacks bools as U8",
    "takes a U32 bool for one byte",
    "rounds ids to a double",
    "wraps the count at 32 bits",
    "wraps the count at 64 bits",
    "wraps the length at 64 bits",
    "overflows its stack",
    "rounds scalars to an f32",
    "drops a quantized tensor's scales",
]
BURNPACK_BUGS = [
    *SHARED_BUGS,
    "forgets the padding",
    "pads a header that is already aligned",
    "aligns the header's length, not its end",
    "reads the header's length as a u16",
    "assumes that tensors are adjacent",
    "ignores the offsets",
    "takes 24 for an immediate count",
    "lacks indefinite lengths",
    "lacks 8-byte lengths",
    "lacks half floats",
    "lacks negative integers",
    "needs the metadata",
    "needs every id",
    "needs one tensor at least",
    "fills a cut file with zeros",
    "decodes metadata as ASCII",
    "keeps offsets in 32 bits",
    "wraps the end of a tensor at 64 bits",
    "checks the file's length without the padding",
]
RECORD_BUGS = [
    *SHARED_BUGS,
    "reads bin8's length as signed",
    "reads bin16's length as signed",
    "reads 16-bit lengths as little-endian",
    "masks a fixstr's length with 0x0f",
    "lacks bin32",
    "lacks str16",
    "lacks array16",
    "lacks map32",
    "lacks signed integers",
    "lacks bytes as an array",
    "takes any map with `param` for a parameter",
    "counts only the items that hold tensors",
    "drops an enum's variant from names",
    "sees only tensors that have an id",
    "needs a map for the item",
]


class Panic(BaseException):
    """What a reader in a native language would not survive."""


class Tensors(dict):
    """With the attributes `metadata` and `scalars`."""


class Reader:
    def __init__(self, bug=None):
        self.bug = bug

    def __call__(self, data):
        self.data, self.at, self.scalars = data, 0, {}
        try:
            found = [self.tensor(*each) for each in self.entries()]
        except RecursionError:
            if self.bug == "overflows its stack":
                raise Panic from None
            raise
        if self.bug == "sorts by name":
            found.sort()
        tensors = Tensors((n, t) for n, t in found if t[2] or self.bug != "skips empty tensors")
        tensors.metadata, tensors.scalars = self.metadata, self.scalars
        if self.bug == "rounds scalars to an f32":
            for name, value in self.scalars.items():
                if type(value) is float and abs(value) < 1e38:
                    [self.scalars[name]] = struct.unpack("f", struct.pack("f", value))
        return tensors

    def lack(self, what):
        if self.bug == f"lacks {what}":
            raise ValueError(f"unsupported: {what}")

    def take(self, count):
        if not 0 <= count <= len(self.data) - self.at:
            raise ValueError("cut short")
        self.at += count
        return self.data[self.at - count : self.at]

    def text(self, count):
        data = self.take(count)[: 255 if self.bug == "keeps 255 bytes of a name" else None]
        return data.decode("latin-1" if self.bug == "decodes names as Latin-1" else "utf-8")

    def fields(self, node, *names):
        if self.bug == "takes a tensor's fields by position":
            return list(node.values())[: len(names)]
        return [node[name] for name in names]

    def check_root(self, root, *known):
        if self.bug == "refuses unknown fields" and root.keys() - known:
            raise ValueError("unknown field")

    def length(self, shape, size):
        count = math.prod(shape)
        for bits in (32, 64):
            count %= 2**bits if self.bug == f"wraps the count at {bits} bits" else count + 1
        return count * size % 2**64 if self.bug == "wraps the length at 64 bits" else count * size

    def tensor(self, name, tag, shape, data, param_id):
        if self.bug == "rounds ids to a double" and param_id is not None:
            param_id = int(float(param_id))
        if not all(type(side) is int and side >= 0 for side in shape):
            raise ValueError("no shape")
        if isinstance(tag, dict) and "QFloat" in tag:
            data = data[:-4] if self.bug == "drops a quantized tensor's scales" else data
            return name, ("qfloat", shape, data, param_id)
        self.lack("bools as U8" if tag == {"Bool": "U8"} else tag)
        in_words = tag == {"Bool": "U32"} and self.bug != "takes a U32 bool for one byte"
        if isinstance(tag, dict) and self.bug != "knows only the old tag of bool":
            [tag] = tag
        length = self.length(shape, 4 if in_words else SIZES[tag])
        if length != len(data) and self.bug != "trusts the shape":
            raise ValueError("the shape does not fit the bytes")
        match self.bug, tag:
            case "reverses shapes", _:
                shape = shape[::-1]
            case "drops sides of 1", _:
                shape = [side for side in shape if side != 1] or [1]
            case "keeps a side in 32 bits", _:
                shape = [side % 2**32 for side in shape]
            case "takes bf16 for f16", "BF16":
                tag = "F16"
            case "takes bool for u8", "Bool":
                tag = "U8"
            case "takes i64 for u64", "I64":
                tag = "U64"
            case "swaps the bytes of f16", "F16":
                data = bytes(data[at ^ 1] for at in range(len(data)))
            case "passes f32 through Python's float", "F32":  # which quiets a signalling NaN
                words = struct.unpack(f"<{len(data) // 4}I", data)
                quiet = (w | (w & 0x7FFFFFFF > 0x7F800000) << 22 for w in words)
                data = struct.pack(f"<{len(words)}I", *quiet)
            case "reads one chunk of a tensor", _:
                data = data[: 1 << 20].ljust(len(data), b"\0")
        return name, (tag, shape, data, param_id)


class BurnpackReader(Reader):
    def value(self):
        major, count = divmod(self.take(1)[0], 32)
        if major == 7:
            if count in (25, 26, 27):
                if count == 25:
                    self.lack("half floats")
                return struct.unpack(">" + "efd"[count - 25], self.take(1 << count - 24))[0]
            return {20: False, 21: True, 22: None}[count]
        if count == 31:
            self.lack("indefinite lengths")
            items = []
            while self.data[self.at] != 0xFF:
                items.append(self.value())
            self.take(1)
            return items if major == 4 else dict(zip(items[::2], items[1::2], strict=True))
        if count == 27 and major > 1:
            self.lack("8-byte lengths")
        if count >= 24 + (self.bug == "takes 24 for an immediate count"):
            count = int.from_bytes(self.take(1 << count - 24))
        if major == 1:
            self.lack("negative integers")
        if major < 2:
            return ~count if major else count
        if major == 3:
            return self.text(count)
        if major == 4:
            return [self.value() for _ in range(count)]
        return {self.value(): self.value() for _ in range(count)}

    def entries(self):
        magic, version, length = struct.unpack("<4sHI", self.take(10))
        if (magic, version) != (b"NRUB", 1):
            raise ValueError("not a burnpack")
        header = self.value()
        self.check_root(header, "tensors", "metadata", "scalars")
        if self.bug == "needs the metadata" and "metadata" not in header:
            raise KeyError("metadata")
        self.metadata = header.get("metadata", {})
        if self.bug == "decodes metadata as ASCII":
            self.metadata = {
                k: v.encode("ascii", "replace").decode() for k, v in self.metadata.items()
            }
        for name, tagged in header.get("scalars", {}).items():
            [self.scalars[name]] = tagged.values()
        end = 10 + length
        start = {
            "forgets the padding": end,
            "pads a header that is already aligned": end + 256 - end % 256,
            "aligns the header's length, not its end": length + -length % 256,
            "reads the header's length as a u16": (end + -end % 256) % 65536,
        }.get(self.bug, end + -end % 256)
        entries = [
            (name, entry.get("param_id"), *self.fields(entry, "dtype", "shape", "data_offsets"))
            for name, entry in header["tensors"].items()
            if self.bug != "needs every id" or entry["param_id"] is not None
        ]
        if self.bug == "needs one tensor at least":
            max(offsets for *_, offsets in entries)
        reached = 0
        for name, param_id, tag, shape, (first, last) in sorted(entries, key=lambda e: e[-1]):
            if self.bug == "keeps offsets in 32 bits":
                first, last = first % 2**32, last % 2**32
            self.check_end(end, start, last)
            size = last - first
            first = {
                "assumes that tensors are adjacent": reached,
                "ignores the offsets": reached + -reached % 256,
            }.get(self.bug, first)
            self.at, reached = start + first, first + size
            if self.bug == "fills a cut file with zeros" and size < 1 << 21:
                self.data = self.data.ljust(start + reached, b"\0")
            yield name, tag, shape, self.take(size), param_id

    def check_end(self, header_end, data_start, last):
        """Lets a tensor that ends outside the file through, where the bug is in this check."""
        end = {
            "wraps the end of a tensor at 64 bits": (data_start + last) % 2**64,
            "checks the file's length without the padding": header_end + last,
        }.get(self.bug, data_start + last)
        if end <= len(self.data) < data_start + last:
            raise Panic


class RecordReader(Reader):
    def count(self, kind, width):
        self.lack(f"{kind}{8 * width}")
        swapped = width == 2 and self.bug == "reads 16-bit lengths as little-endian"
        signed = self.bug == f"reads {kind}{8 * width}'s length as signed"
        return int.from_bytes(self.take(width), "little" if swapped else "big", signed=signed)

    def value(self):
        marker = self.take(1)[0]
        if marker < 0x80:
            return marker
        if marker < 0x90 or marker in (0xDE, 0xDF):
            count = marker & 15 if marker < 0x90 else self.count("map", 2 << marker - 0xDE)
            return {self.value(): self.value() for _ in range(count)}
        if marker < 0xA0 or marker in (0xDC, 0xDD):
            count = marker & 15 if marker < 0xA0 else self.count("array", 2 << marker - 0xDC)
            return [self.value() for _ in range(count)]
        if marker < 0xC0:
            return self.text(
                marker & (15 if self.bug == "masks a fixstr's length with 0x0f" else 31)
            )
        if 0xD9 <= marker <= 0xDB:
            return self.text(self.count("str", 1 << marker - 0xD9))
        if 0xC4 <= marker <= 0xC6:
            return self.take(self.count("bin", 1 << marker - 0xC4))
        if 0xCC <= marker <= 0xD3:
            if signed := marker >= 0xD0:
                self.lack("signed integers")
            return int.from_bytes(self.take(1 << (marker & 3)), signed=signed)
        if marker in (0xCA, 0xCB):
            return struct.unpack(">" + "fd"[marker & 1], self.take(4 << (marker & 1)))[0]
        if marker >= 0xE0:
            return marker - 256
        return {0xC0: None, 0xC2: False, 0xC3: True}[marker]

    def walk(self, node, path):
        if isinstance(node, list):
            if self.bug == "counts only the items that hold tensors":
                node = [item for item in node if any(self.walk(item, path))]
            for index, item in enumerate(node):
                yield from self.walk(item, [*path, str(index)])
        elif isinstance(node, dict):
            careless = self.bug == "takes any map with `param` for a parameter"
            if "param" in node and (careless or isinstance(node.get("id"), str)):
                bits = base64.b32hexdecode(node["id"] + "===", casefold=True)
                yield self.entry(node["param"], path, int.from_bytes(bits, "little"))
                return
            if type(node.get("bytes")) is bytes:
                if self.bug != "sees only tensors that have an id":
                    yield self.entry(node, path, None)
                return
            for field, child in node.items():
                dropped = self.bug == "drops an enum's variant from names" and field[0].isupper()
                yield from self.walk(child, path if dropped else [*path, field])
        elif isinstance(node, int | float):
            self.scalars[".".join(path) or "value"] = node

    def entry(self, tensor, path, param_id):
        data, shape, tag = self.fields(tensor, "bytes", "shape", "dtype")
        if isinstance(data, list):
            self.lack("bytes as an array")
        elif not isinstance(data, bytes):
            raise ValueError("no bytes")
        return ".".join(path), tag, shape, bytes(data), param_id

    def entries(self):
        root = self.value()
        self.check_root(root, "metadata", "item", "_b")
        self.metadata = root["metadata"]
        if self.bug == "needs a map for the item":
            root["item"].keys()
        return self.walk(root["item"], [])


def main(path, bug=None):
    with open(path, "rb") as file:
        data = file.read()
    try:
        tensors = (BurnpackReader if path.endswith(".bpk") else RecordReader)(bug)(data)
    except Exception as error:
        sys.exit(repr(error))
    listed = (
        {"name": name, "dtype": dtype, "shape": shape, "hex": held.hex(), "param_id": param_id}
        for name, (dtype, shape, held, param_id) in tensors.items()
    )
    whole = {"tensors": list(listed), "metadata": tensors.metadata, "scalars": tensors.scalars}
    try:
        print(json.dumps(whole))
    except TypeError as error:  # damage made bytes of some text
        sys.exit(repr(error))


if __name__ == "__main__":
    main(sys.argv[-1], *sys.argv[1:-1])
