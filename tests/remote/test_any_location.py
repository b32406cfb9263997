"""Any file gives the same tensors from every kind of location, and the same bytes to every one."""

import io
import os
import pickle
import threading
from contextlib import contextmanager

import pytest
from fuzz.checks import contents
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ignoring_notices

import burnstore
from burnstore import strategies

fsspec = pytest.importorskip("fsspec")
FEWER = settings(max_examples=max(settings().max_examples // 4, 10))


class Trickle(io.RawIOBase):
    """A stream that cannot seek, and gives a few bytes at a time."""

    def __init__(self, data, most):
        self._data, self._most = io.BytesIO(data), most

    def readable(self):
        return True

    def readinto(self, buffer):
        return self._data.readinto(memoryview(buffer)[: self._most])


@contextmanager
def piped(data):
    reading, writing = os.pipe()

    def feed():
        with open(writing, "wb") as file:
            file.write(data)

    (feeder := threading.Thread(target=feed)).start()
    with open(reading, "rb") as file:
        yield file
    feeder.join()


def assert_holds(source, file, pickles=False):
    with ignoring_notices(), burnstore.open(source, schema=file.schema) as checkpoint:
        assert contents(checkpoint) == contents(file.checkpoint)
        if pickles:
            with pickle.loads(pickle.dumps(checkpoint)) as copy:
                assert contents(copy) == contents(file.checkpoint)


def rewritten(source, destination, file):
    burnstore.convert(source, destination, to=file.format, schema=file.schema, overwrite=True)
    return destination


@given(file=strategies.files(), most=st.integers(50, 5000))
def test_paths_streams_and_memory(tmp_path, file, most):
    (path := tmp_path / "model").write_bytes(file.data)
    fsspec.filesystem("memory").pipe("/any/model", file.data)
    for source in (path, path.as_uri(), "memory://any/model"):
        assert_holds(source, file, pickles=True)
    with path.open("rb") as opened, piped(file.data) as pipe:
        for source in (file.data, io.BytesIO(file.data), opened, pipe, Trickle(file.data, most)):
            assert_holds(source, file)
    expected = rewritten(file.data, io.BytesIO(), file).getvalue()
    assert rewritten("memory://any/model", tmp_path / "out", file).read_bytes() == expected
    assert fsspec.filesystem("memory").cat(rewritten(path, "memory://any/out", file)) == expected


@FEWER
@given(file=strategies.files(), honours_ranges=st.booleans())
def test_a_web_server(web, file, honours_ranges):
    web.files["model"], web.fault = file.data, lambda _: None if honours_ranges else "whole"
    assert_holds(f"{web.url}/model", file, pickles=True)


@FEWER
@given(file=strategies.files())
def test_s3(s3, bucket, file):
    s3.client.pipe(source := f"{bucket}/model", file.data)
    assert_holds(source, file, pickles=True)
    expected = rewritten(file.data, io.BytesIO(), file).getvalue()
    assert s3.client.cat(rewritten(source, f"{bucket}/out", file)) == expected
