"""Inflating, held to zlib on every kind of block, and wherever input and output are cut."""

import gzip as standard
import random
import struct
import threading
import zlib
from functools import cache

import pytest
from kernels.deflate_streams import (
    HEADER,
    KINDS,
    STRATEGIES,
    canonical_codes,
    deflated,
    dynamic_header,
    member,
    number,
    packed,
    random_stream,
    sample,
)

from burnstore import FormatError, Limits, _codec
from burnstore.core.notices import Notices
from burnstore.streams import gzip, tokens
from burnstore.streams.sources import MemorySource

MIB = 1 << 20
both_paths = pytest.mark.parametrize("scalar", [False, True], ids=["vector", "scalar"])


@pytest.fixture
def by_kernel(monkeypatch):
    monkeypatch.setattr(gzip, "_kernel_is_faster", lambda *_: True)


@pytest.fixture(params=["kernel", "library"])
def either(request, monkeypatch):
    monkeypatch.setattr(gzip, "_kernel_is_faster", lambda *_: request.param == "kernel")


def chunks_of(data, notices=None, limits=None, **keywords):
    notices = Notices() if notices is None else notices
    return gzip.inflate(MemorySource(data), limits or Limits(), notices, **keywords)


def inflate(data, **keywords):
    return b"".join(list(chunks_of(data, **keywords)))


def by_tokens(stream, piece=MIB, step=MIB, scalar=False):
    """The kernel alone: what a raw stream holds, or None if it is refused."""
    data, out = stream + bytes(8), bytearray()
    batch, expander = _codec.Tokenizer(scalar), _codec.Expander()
    while not batch.ended:
        offset = batch.position // 8
        batch.read(data[offset : offset + piece], offset)
        while batch.size:
            if (chunk := expander.take(batch, step)) is None:
                return None
            out += chunk
        if batch.damage or (batch.needs_input and offset + piece >= len(data)):
            return None
    return bytes(out) if batch.position <= 8 * len(stream) else None


def by_zlib(stream):
    reader = zlib.decompressobj(-15)
    try:
        data = reader.decompress(stream)
    except zlib.error:
        return None
    return data if reader.eof else None


@both_paths
@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("kind", [*KINDS, "mixed"])
def test_every_level_and_strategy(kind, strategy, scalar):
    data = sample(kind, 100_000)
    for level in range(10):
        stream = deflated(data, level, strategy, memory=9 - level % 9)
        assert by_tokens(stream, scalar=scalar) == data, level


@pytest.mark.parametrize("flush", [zlib.Z_PARTIAL_FLUSH, zlib.Z_SYNC_FLUSH, zlib.Z_BLOCK])
@pytest.mark.parametrize("every", [3, 700, 20_000])
def test_flushed_blocks(flush, every):
    data = sample("mixed", 60_000)
    assert by_tokens(deflated(data, flush_every=every, flush=flush)) == data


@pytest.mark.parametrize("kind", [*KINDS, "mixed"])
def test_streams_by_isal(kind):
    isal_zlib, data = pytest.importorskip("isal.isal_zlib"), sample(kind, 600_000)
    for level in range(4):
        assert by_tokens(isal_zlib.compress(data, level, -15)) == data


@both_paths
@pytest.mark.parametrize("seed", range(12))
def test_arbitrary_codes_and_tokens(seed, scalar):
    stream = random_stream(random.Random(seed), blocks=6, tokens=6000)
    assert by_tokens(stream, scalar=scalar) == zlib.decompress(stream, -15)


@pytest.mark.parametrize("level", [0, 6])
def test_the_input_may_be_cut_at_every_byte(level):
    data = sample("mixed", 9000)
    stream = deflated(data, level, memory=4) + bytes(8)
    for cut in range(len(stream)):
        batch, expander = _codec.Tokenizer(), _codec.Expander()
        batch.read(stream[:cut], 0)
        first = expander.take(batch, MIB)
        batch.read(stream, 0)
        assert first + expander.take(batch, MIB) == data, cut
        assert batch.ended


@pytest.mark.parametrize("kind", ["f32", "bf16", "periods", "mixed"])
def test_pieces_and_chunks_of_any_size(kind):
    data = sample(kind, 140_000)
    stream = deflated(data)
    for piece, step in [(400, 5), (777, 33), (4099, 259), (33_000, 32_767), (MIB, 32_769)]:
        assert by_tokens(stream, piece, step) == data
    assert by_tokens(deflated(data[:9000]), step=1) == data[:9000]


@both_paths
@pytest.mark.parametrize(
    "symbols,token,size",
    [
        ({7: 1, 256: 1}, "0", 1),
        ({257: 1, 7: 2, 256: 2}, "00", 3),
        ({285: 1, 7: 2, 256: 2}, "00", 258),
    ],
    ids=["literals", "matches", "long matches"],
)
def test_the_shortest_tokens_fill_lanes_and_batches(symbols, token, size, scalar):
    codes, count = canonical_codes(symbols), 100_000 if size > 3 else 900_000
    bits = "".join(
        dynamic_header(symbols, {0: 1}, last) + codes[7] + token * count + codes[256]
        for last in (False, True)
    )
    assert by_tokens(packed(bits), scalar=scalar) == b"\x07" * (2 + 2 * count * size)


FIXED, THREE = "110", {7: 1, 256: 2, 257: 2}
PRECODE = "101" + number(0, 10) + number(0, 4)
ODDITIES = {
    "a lone end code": (True, dynamic_header({256: 1}, {}) + "0"),
    "the other code beside a lone one": (False, dynamic_header({256: 1}, {}) + "1"),
    "a lone code of two bits": (False, dynamic_header({256: 2}, {}) + "00"),
    "a lone distance": (True, dynamic_header(THREE, {0: 1}) + "0" + "110" + "10"),
    "the other distance beside a lone one": (False, dynamic_header(THREE, {0: 1}) + "0111" + "10"),
    "a match with no distances": (False, dynamic_header(THREE, {}) + "0110" + "10"),
    "a match before the start": (False, dynamic_header(THREE, {1: 1}) + "0110" + "10"),
    "no end code": (False, dynamic_header({7: 1, 8: 1}, {}) + "0"),
    "too few codes": (False, dynamic_header({7: 2, 256: 2}, {}) + "01"),
    "too many codes": (False, dynamic_header({7: 1, 8: 1, 256: 1}, {}) + "1"),
    "too few distances": (False, dynamic_header(THREE, {0: 2, 1: 2}) + "10"),
    "287 symbols": (False, dynamic_header(THREE, {}, counts=(287, 30)) + "10"),
    "31 distances": (False, dynamic_header(THREE, {}, counts=(286, 31)) + "10"),
    "a repeat of no length": (False, PRECODE + "100" + "000" * 2 + "100" + "1" + "00"),
    "a repeat beyond the lengths": (False, PRECODE + "000" * 2 + "100" * 2 + "1" * 16),
    "an empty precode": (False, PRECODE + "000" * 4),
    "the fixed symbol 286": (False, FIXED + "11000110" + "0" * 12),
    "the fixed distance 30": (False, FIXED + "00110000" + "0000001" + "11110" + "0" * 20),
    "258 spelled the long way": (True, FIXED + "00110000" + "11000100" + "11111" + "0" * 12),
    "block type 3": (False, "111"),
    "stored lengths that differ": (False, "1" + "0" * 7 + number(0, 16) + number(0xFFFE, 16)),
}


@pytest.mark.parametrize("name", ODDITIES)
def test_oddities_are_judged_as_by_zlib(name):
    valid, bits = ODDITIES[name]
    stream = packed(bits) + bytes(40)
    assert (by_zlib(stream) is not None) == valid
    assert by_tokens(stream) == by_zlib(stream)


@pytest.mark.parametrize("kind", ["f32", "bf16", "skewed", "text"])
def test_damage_is_judged_as_by_zlib(kind):
    stream, chance = deflated(sample(kind, 30_000), memory=6), random.Random(0)
    for bit in [*range(600), *chance.sample(range(8 * len(stream)), 600)]:
        changed = bytearray(stream)
        changed[bit // 8] ^= 1 << bit % 8
        assert by_tokens(bytes(changed)) == by_zlib(changed), bit


def test_a_piece_must_hold_the_position():
    batch = _codec.Tokenizer()
    batch.restart(800)
    for offset in (101, 89):
        with pytest.raises(ValueError, match="does not hold"):
            batch.read(bytes(10), offset)


def test_every_cut_and_flipped_bit_is_refused_or_harmless(either):
    data = sample("mixed", 900)
    whole = member(deflated(data), data)
    for end in range(2, len(whole)):
        with pytest.raises(FormatError, match="cut short") as caught:
            inflate(whole[:end])
        assert caught.value.offset == end
    refused = 0
    for bit in range(16, 8 * len(whole)):
        changed = bytearray(whole)
        changed[bit // 8] ^= 1 << bit % 8
        try:
            assert inflate(changed) == data
        except FormatError:
            refused += 1
    assert refused > 8 * len(whole) - 100  # the header's time, system and hints are unchecked


def test_errors_give_the_offset(by_kernel):
    data = sample("f32", 700_000)
    compressor = zlib.compressobj(6, zlib.DEFLATED, -15)
    start = HEADER + compressor.compress(data) + compressor.flush(zlib.Z_SYNC_FLUSH)
    checksum = zlib.crc32(data)
    for end, cause, place in [
        (b"\x07" + bytes(20), "no known type", 0),
        (b"\x03\x00" + struct.pack("<II", checksum ^ 1, len(data)), "checksum", 2),
        (b"\x03\x00" + struct.pack("<II", checksum, len(data) + 1), "size", 6),
    ]:
        with pytest.raises(FormatError, match=cause) as caught:
            inflate(start + end)
        assert caught.value.offset == len(start) + place


@pytest.mark.parametrize("length", [0, 4085, 4096, 70_000])
@pytest.mark.parametrize("flags", range(0, 32, 2))
def test_every_field_of_a_header(either, flags, length):
    header, data = HEADER[:3] + bytes([flags]) + HEADER[4:], sample("text", 500)
    if flags & 4:
        header += struct.pack("<H", length % 65_536) + bytes(length % 65_536)
    header += (b"a" * length + b"\0") * (flags & 24).bit_count()
    if flags & 2:
        header += struct.pack("<H", zlib.crc32(header) & 0xFFFF)
    body = member(deflated(data), data)[len(HEADER) :]
    assert inflate(header + body) == zlib.decompress(header + body, 31)
    with pytest.raises(FormatError, match="cut short"):
        inflate(header[:-1])
    if flags & 2:
        with pytest.raises(FormatError, match="header's checksum"):
            inflate(header[:-1] + bytes([header[-1] ^ 1]) + body)


def test_members_and_stray_bytes(either):
    parts = [sample("f32", 300_000), b"", sample("text", 9), sample("zeros", 3 * MIB)] * 2
    notices = Notices()
    chunks = list(
        chunks_of(b"".join(map(standard.compress, parts)) + b"\0" * 3, notices, step=9999)
    )
    assert b"".join(chunks) == b"".join(parts)
    assert max(map(len, chunks)) == 9999
    assert notices.reasons == ["ignored 3 stray bytes after the gzip stream"]


def test_a_member_cannot_reach_into_the_one_before(by_kernel):
    data = sample("text", 2000)
    compressor = zlib.compressobj(6, zlib.DEFLATED, -15, zdict=data)
    leaning = member(compressor.compress(data) + compressor.flush(), data)
    with pytest.raises(FormatError, match="points before the start"):
        inflate(standard.compress(data) + leaning)


@cache
def large(name):
    """Streams long enough for threads."""
    weights = sample("f32", 5 * MIB)
    if name == "members":
        parts = range(0, len(weights), 333_333)
        return b"".join(standard.compress(weights[at : at + 333_333], 1) for at in parts)
    if name == "decoys":  # stored blocks whose bytes are valid blocks, which threads will find
        inner = large("weights")
        return member(deflated(inner, 0), inner)
    data = sample("mixed", 12 * MIB) if name == "mixed" else weights
    strategy = "fixed" if name == "fixed" else "default"
    flushes = {"flush_every": 50_000, "flush": zlib.Z_SYNC_FLUSH} if name == "flushed" else {}
    return member(deflated(data, 1, strategy, **flushes), data)


@pytest.mark.parametrize("threads", [2, 3, 64])
@pytest.mark.parametrize("name", ["weights", "mixed", "flushed", "fixed", "members", "decoys"])
def test_threads_give_the_same_bytes(by_kernel, name, threads):
    assert len(large(name)) > 4 * MIB
    assert inflate(large(name), threads=threads) == standard.decompress(large(name))


@pytest.mark.parametrize("name,used", [("weights", True), ("decoys", False)])
def test_only_true_guesses_are_used(by_kernel, monkeypatch, name, used):
    read_batch, read_here = tokens._Reader.read_batch, []

    def counting(reader, stop):
        read_batch(reader, stop)
        if threading.current_thread() is threading.main_thread():
            read_here.append(reader.batch.size)

    monkeypatch.setattr(tokens._Reader, "read_batch", counting)
    size = len(inflate(large(name), threads=2))
    assert sum(read_here) < size / 3 if used else sum(read_here) == size


def test_threads_find_the_same_damage(by_kernel):
    whole, chance = large("weights"), random.Random(0)
    for place in chance.sample(range(MIB, len(whole)), 6):
        for broken in (whole[:place], whole[:place] + bytes(30_000) + whole[place + 30_000 :]):
            causes = set()
            for threads in (1, 2):
                with pytest.raises(FormatError) as caught:
                    inflate(broken, threads=threads)
                causes.add(str(caught.value))
            assert len(causes) == 1


def test_an_interruption_leaves_no_thread():
    before, during = threading.active_count(), []

    def interrupt(_, done, total):
        if done > total / 2:
            during.append(threading.active_count())
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        inflate(large("weights"), progress=interrupt, threads=2)
    assert during[0] > before == threading.active_count()


def test_a_bomb_behind_weights_is_refused(by_kernel):
    data = sample("f32", 100_000) + bytes(60 * MIB)
    with pytest.raises(FormatError, match="`inflated_bytes`"):
        inflate(standard.compress(data), limits=Limits(inflated_bytes=40 * MIB))
    assert inflate(standard.compress(data), limits=Limits(inflated_bytes=50 * MIB)) == data


@pytest.mark.parametrize(
    "kind,by_kernel", [("f32", True), ("f16", True), ("text", False), ("noise", False)]
)
def test_the_bulk_of_a_stream_chooses_who_inflates_it(kind, by_kernel):
    pytest.importorskip("isal")
    unlike = sample("text" if by_kernel else "f32", 100_000)
    source = MemorySource(standard.compress(unlike + sample(kind, 2 * MIB), 1))
    assert gzip._kernel_is_faster(source, 1) == by_kernel
