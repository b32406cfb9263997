"""What must hold for any bytes at all. The fuzzers and the property tests share these checks."""

import io
import zlib
from contextlib import suppress
from dataclasses import replace

import safetensors.numpy
from support import assert_same, ignoring_notices

import burnstore
from burnstore import BurnstoreError, Limits
from burnstore.checkpoint.facts import TARGETS, Orientation
from burnstore.core.notices import Notices
from burnstore.pipeline.arguments import parse_options
from burnstore.pipeline.parts import keys_of
from burnstore.pipeline.shared_inputs import gather
from burnstore.schema.fit import best_fit_for
from burnstore.schema.infer import tree_of
from burnstore.streams import gzip
from burnstore.streams.sources import MemorySource

from .judges import raw_tensors

# A valid PyTorch file can repeat one element to any size.
_LARGEST_READ = 1 << 22


def assert_clear(error):
    lines = str(error).split("\n")
    assert all(line.isprintable() for line in lines), ascii(lines)
    assert error.cause and error.path, f"no cause or no file in {lines}"
    assert "out of memory" not in error.cause, lines


def contents(checkpoint):
    """Reads each tensor in both ways, which must agree with each other and with the index."""
    found = {}
    for name, tensor in checkpoint.items():
        data = b"".join(bytes(chunk) for chunk in tensor.chunks())
        assert len(data) == tensor.nbytes, name
        if tensor.dtype == "qfloat":
            with suppress(BurnstoreError):  # not every scheme can be dequantized
                assert tensor.numpy().shape == tensor.shape, name
        else:
            array = tensor.numpy()
            assert (array.shape, array.tobytes()) == (tensor.shape, data), name
        found[name] = (tensor.dtype, tensor.shape, data)
    return found


def _assert_judge_agrees(data, checkpoint, found):
    if checkpoint.format not in ("mpk", "json", "bpk", "safetensors"):
        return
    padded = checkpoint.format != "bpk" or checkpoint.origin.release.pads_burnpack
    try:
        judged = raw_tensors(data, checkpoint.format, padded)
    except Exception:  # we are the more tolerant, as with stray bytes or UTF-16
        return
    for name in judged.keys() & found.keys():
        assert (list(found[name][1]), found[name][2]) == judged[name], name


def _root_of(checkpoint, options):
    """The struct that the names choose, and the lengths of its arrays. Bincode tells neither."""
    roots = gather(parse_options(options)).schemas
    fit = best_fit_for(roots, tree_of(checkpoint, Limits(), roots), checkpoint, None)
    return replace(fit.schema, example=fit.tree)


def _unnamed(tensors, to):
    """Burn has no rank 0, so its formats give such a tensor the shape [1]."""
    least = () if to == "safetensors" else (1,)
    return sorted(
        # A damaged bool is written as 1.
        (dtype, shape or least, bytes(map(bool, data)) if dtype == "bool" else data)
        for dtype, shape, data in tensors.values()
    )


def _in_any_layout(tensors):
    """An import from PyTorch may transpose a tensor, which keeps its bytes but not their order."""
    return {
        name: (dtype, tuple(sorted(shape)), bytes(sorted(data)))
        for name, (dtype, shape, data) in tensors.items()
    }


def _all_bytes(tensors):
    return sorted(b"".join(data for _, _, data in tensors.values()))


def _assert_rewrites(source, checkpoint, found, to, options):
    """A conversion may be refused. One that succeeds must give a file with the same tensors."""
    output = io.BytesIO()
    try:
        report = burnstore.convert(source, output, to=to, **options)
    except BurnstoreError as error:
        assert_clear(error)
        return
    if checkpoint.kind == "optimizer" and not found:  # beside a schema, it may be a cut model
        options = {}
    elif to.startswith("bin") and not checkpoint.origin.positional and not options.get("schema"):
        options = {"schema": checkpoint}
    elif checkpoint.kind != "model":
        options = {}
    elif to.startswith("bin") and options.get("schema") and checkpoint.origin.format.has_names:
        options = {"schema": (_root_of(checkpoint, options),)}
    try:
        with burnstore.open(output.getvalue(), accept="scheduler", **options) as written:
            again = contents(written)
    except BurnstoreError as error:
        raise AssertionError(f"wrote a .{to} that cannot be read: {error}") from None
    is_import = checkpoint.orientation is Orientation.PYTORCH and to != "safetensors"
    if is_import and len(again) > len(found):  # a fused layer was split
        assert _all_bytes(again) == _all_bytes(found)
        return
    assert len(again) == len(found)
    # Before 0.14 a tensor does not name its type, so another spelling can suggest another.
    release = checkpoint.origin.release
    typed = not release or release.dtype_names or to == checkpoint.format
    typed = typed or options.get("schema") is checkpoint
    if is_import:
        again, found = _in_any_layout(again), _in_any_layout(found)
    if typed and all(notice.startswith("took ") for notice in report.notices):
        assert _unnamed(again, to) == _unnamed(found, to), to


def check_file(source, rewrite_as=(), **options):
    """Returns the file's tensors, or None if it was refused in the proper way."""
    with ignoring_notices():
        try:
            with burnstore.open(source, **options) as checkpoint:
                if sum(tensor.nbytes for tensor in checkpoint.values()) > _LARGEST_READ:
                    return {}
                found = contents(checkpoint)
        except BurnstoreError as error:
            assert_clear(error)
            return None
        if isinstance(source, bytes):
            _assert_judge_agrees(source, checkpoint, found)
        for to in rewrite_as:
            to = checkpoint.format if to == "itself" else to
            if to in TARGETS:
                _assert_rewrites(source, checkpoint, found, to, options)
    return found


def check_parts(data):
    """Each part that a combined record offers is refused clearly, or has the record's tensors."""
    with ignoring_notices(), burnstore.open(data) as whole:
        keys, held = keys_of(whole), list(contents(whole).values())
    for key in filter(None, keys):
        found = check_file(data, key=key) or {}
        assert all(tensor in held for tensor in found.values()), key
        try:
            burnstore.convert(data, io.BytesIO(), to="bpk", key=key)
        except BurnstoreError as error:
            assert_clear(error)


def check_undoing(data, sources=None):
    """Taking a plan back may be refused. If it succeeds with no notice, `sources` come back."""
    output = io.BytesIO()
    try:
        report = burnstore.convert(data, output, to="safetensors", to_pytorch=True, fuse=True)
    except BurnstoreError as error:
        assert_clear(error)
        return None
    back = safetensors.numpy.load(output.getvalue()) if sources else {}
    if not report.notices:
        assert_same(back, {name: sources[name] for name in back})
    return back


def _inflated_by_zlib(data):
    result = b""
    while data.startswith(gzip.MAGIC):
        member = zlib.decompressobj(31)
        result += member.decompress(data)
        if not member.eof:
            raise zlib.error("cut short")
        data = member.unused_data
    return result, len(data)


def check_gzip(data, step):
    """Whatever zlib inflates, we inflate to the same bytes; and we accept no cut or bad sum."""
    notices = Notices()
    try:
        chunks = list(gzip.inflate(MemorySource(data), Limits(), notices, step=step))
    except BurnstoreError:
        chunks = None
    try:
        expected, stray = _inflated_by_zlib(data)
    except zlib.error as error:
        # ISA-L forgives some oddities in a header or a Huffman table. The checksum still holds.
        assert chunks is None or not any(w in str(error) for w in ("cut", "data c", "length c"))
        return
    assert chunks is not None, "refused what zlib inflates"
    assert b"".join(chunks) == expected
    assert max(map(len, chunks), default=0) <= step
    try:
        notices.require_answers()
    except BurnstoreError:
        assert stray
    else:
        assert bool(notices.reasons) == bool(stray)
