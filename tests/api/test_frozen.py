"""Our quickly defined classes compare, hash and print as frozen dataclasses do."""

import pickle
from dataclasses import dataclass, field, replace

import pytest

from burnstore.checkpoint.types import Const, Struct, Tensor, Unit
from burnstore.core.frozen import frozen, frozen_with_slots


@pytest.mark.parametrize("define", [dataclass(frozen=True), frozen, frozen_with_slots])
def test_only_the_fields_that_count_are_compared_and_shown(define):
    @define
    class Entry:
        name: str
        remark: str = field(default="", compare=False)
        secret: int = field(default=0, repr=False)

    entry = Entry("a", "first")
    assert len({entry, Entry("a", "second")}) == 1
    assert entry != replace(entry, secret=1)
    assert entry != ("a", 0)
    assert repr(entry).endswith("Entry(name='a', remark='first')")


def test_classes_with_the_same_fields_differ():
    assert Const() == Const() != Unit()


def test_a_copy_from_another_process_is_equal():
    layout = Struct("Model", (("weight", Tensor("float", 2)),))
    assert pickle.loads(pickle.dumps(layout)) == layout
