"""What holds a PyTorch file's storages: a zip with checksums, or the first layout, a tar."""

import io
import struct
import zipfile

import numpy as np
import pytest
from fuzz.builders import tar_file
from support import ROOT, assert_same

import burnstore

FIXTURES = ROOT / "tests" / "fixtures" / "torch"
VALUES = np.arange(12, dtype="f4")


def last_bytes(data):
    """The offset of the last byte of the pickle, and of each storage."""
    for entry in zipfile.ZipFile(io.BytesIO(data)).filelist:
        if "/data" in entry.filename and entry.file_size:
            lengths = struct.unpack_from("<HH", data, entry.header_offset + 26)
            yield entry.header_offset + 30 + sum(lengths) + entry.file_size - 1


def test_a_flipped_bit_in_any_entry_fails_every_way_of_reading(tmp_path):
    good = (FIXTURES / "views.pt").read_bytes()
    offsets = list(last_bytes(good))
    assert len(offsets) > 5
    for offset in offsets:
        bad = good[:offset] + bytes([good[offset] ^ 1]) + good[offset + 1 :]
        with pytest.raises(burnstore.FormatError, match="CRC-32"):
            burnstore.load(bad)
        with pytest.raises(burnstore.FormatError, match="CRC-32"):
            burnstore.convert(bad, tmp_path / "out.safetensors")
    assert not list(tmp_path.iterdir())


def test_a_view_is_held_to_the_checksum_of_its_whole_storage():
    data = bytearray((FIXTURES / "views.pt").read_bytes())
    data[data.index(np.float32([22, 23]).tobytes())] ^= 1
    with pytest.raises(burnstore.FormatError, match="CRC-32"):
        burnstore.load(bytes(data), include="rows")  # which end before the last row


def test_a_checksum_of_zero_was_skipped_on_purpose():
    data = (FIXTURES / "views.pt").read_bytes()
    expected = burnstore.load(data)
    for entry in zipfile.ZipFile(io.BytesIO(data)).filelist:
        data = data.replace(struct.pack("<I", entry.CRC), bytes(4))
    assert_same(burnstore.load(data), expected)


@pytest.mark.parametrize("pax", [{}, {"mtime": "1.5"}])
def test_the_tar_layout(pax):
    expected = {"a": VALUES.reshape(3, 4), "b": VALUES[5:11].reshape(2, 3).T}
    assert_same(burnstore.load(tar_file(VALUES, **pax)), expected)


def test_a_cut_tar_is_damaged():
    data = tar_file(VALUES)
    for end in range(512, len(data.rstrip(b"\0")), 7):
        with pytest.raises(burnstore.FormatError):
            burnstore.load(data[:end])
