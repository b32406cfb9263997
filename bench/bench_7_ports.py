"""Porting to a model of other names."""

from functools import partial

import numpy as np
from pytorch.ports import LLAMA, TALKER, lay_out, llama
from racing import OwnClock, Peer

import burnstore


def test_matching(race, scratch):
    source = lay_out(scratch, llama(layers=111), TALKER, LLAMA)
    assert len(source) == 1001
    convert = partial(burnstore.convert, scratch / "hf", scratch / "out.bpk", overwrite=True)

    def check(_):
        got = burnstore.load(scratch / "out.bpk")["blocks.110.ffn.back.weight"]
        np.testing.assert_array_equal(got, source["model.layers.110.mlp.down_proj.weight"].T)

    options = {"schema": scratch / "net.rs", "match": True, "accept": "match"}
    options |= {"rotary": "reorder", "sync": False}
    race(
        "Matching 1,000 tensors",
        partial(convert, from_pytorch=True, **options),
        [Peer("a budget of two seconds", lambda: OwnClock(2), 1)],
        check,
    )
