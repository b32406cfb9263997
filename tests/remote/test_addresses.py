"""What a path and a URL promise alike: listing, stamps, and small reads and writes."""

import pickle

import pytest

from burnstore.core.errors import ExistingFileError, MissingFileError
from burnstore.locations import locate


@pytest.fixture(params=["path", "memory", "s3"])
def folder(request, tmp_path):
    if request.param == "s3":
        return locate(f"{request.getfixturevalue('bucket')}/top")
    if request.param == "memory":
        pytest.importorskip("fsspec")
        return locate(f"memory://{tmp_path.name}")
    return locate(tmp_path)


def test_a_listing_has_the_sizes_and_stamps_that_each_file_has(folder):
    for name, data in {"b c+%.txt": b"12345", "a": b"", "deep/er/c": b"x"}.items():
        folder.child(name).write_bytes(data)
        assert folder.child(name).read_bytes() == data
    listing = {each.basename: each.status() for each in folder.remembering().children()}
    assert [(name, each.is_folder or each.size) for name, each in listing.items()] == [
        ("a", 0),
        ("b c+%.txt", 5),
        ("deep", True),
    ]
    assert listing == {name: folder.child(name).status() for name in folder.names()}
    assert listing["b c+%.txt"].stamp is not None
    assert folder.is_folder() and folder.child("a").folder().name == folder.name


def test_a_file_is_replaced_only_if_asked(folder):
    file = pickle.loads(pickle.dumps(folder.child("a")))
    file.write_bytes(b"old")
    before = file.status()
    with pytest.raises(ExistingFileError):
        file.write_bytes(b"new")
    assert file.read_bytes() == b"old"
    file.write_bytes(b"newer", overwrite=True)
    assert file.read_bytes() == b"newer" and file.status() != before
    assert folder.names() == ["a"]


def test_what_was_removed_is_missing(folder):
    file = folder.child("a")
    file.write_bytes(b"old")
    file.remove()
    file.remove()
    assert not (file.exists() or file.is_file() or file.is_folder())
    for ask in (file.status, file.read_bytes):
        with pytest.raises(MissingFileError):
            ask()
