"""What the fronts add: starting a command, and walking a `Module` of many layers."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from racing import Peer
from support import ROOT, assert_same

import burnstore
from burnstore import nn

COMMAND = Path(sys.executable).with_name("burnstore")
SMALL_FILE = ROOT / "examples" / "model.mpk.gz"
WAYS = {"recorder": "mpk", "store": "bpk"}


def run(*command):
    return subprocess.run(command, capture_output=True, check=True).stdout


@pytest.mark.parametrize("verb", ["convert", "verify", "diff", "inspect"])
def test_a_command_on_one_small_file(race, scratch, verb):
    others = {"convert": [scratch / "out.bpk", "--overwrite"], "diff": [SMALL_FILE]}.get(verb, [])

    def check(output):
        assert b"12 tensors" in output

    race(
        f"`{verb}` of one small file",
        lambda: run(COMMAND, verb, SMALL_FILE, *others),
        [Peer("`import click`", lambda: run(sys.executable, "-c", "import click"), 0.45)],
        check,
        rounds=10,
    )


class Block(burnstore.Module):
    up: nn.Linear
    down: nn.Linear
    before: nn.LayerNorm
    after: nn.LayerNorm


class Model(burnstore.Module):
    layers: list[Block]


def make_model():
    """Returns 8,000 tensors, all in memory, and the module that holds them."""
    blocks = [
        Block(nn.Linear(16, 32), nn.Linear(32, 16), nn.LayerNorm(16), nn.LayerNorm(16))
        for _ in range(1000)
    ]
    model, random = Model(blocks), np.random.default_rng()
    arrays = {each.name: random.random(each.shape, np.float32) for each in model.collect()}
    return arrays, model.load_record(arrays)


def save(model, path):
    if path.suffix == ".mpk":
        model.save_file(path, burnstore.NamedMpkFileRecorder())
    else:
        model.save_into(burnstore.BurnpackStore.from_file(path, overwrite=True))


def load(model, path):
    if path.suffix == ".mpk":
        model.load_file(path, burnstore.NamedMpkFileRecorder())
    else:
        model.load_from(burnstore.BurnpackStore.from_file(path))


@pytest.mark.parametrize("way", WAYS)
def test_saving_a_module(race, scratch, way):
    (arrays, model), path = make_model(), scratch / f"out.{WAYS[way]}"
    theirs = scratch / "out.safetensors"
    race(
        f"Saving a `Module` of 8,000 tensors by a {way}",
        lambda: save(model, path),
        [Peer("safetensors", lambda: safetensors.numpy.save_file(arrays, theirs), 0.6)],
        lambda _: assert_same(burnstore.load(path), arrays),
    )


@pytest.mark.parametrize("way", WAYS)
def test_loading_a_module(race, scratch, way):
    (arrays, saved), (_, model) = make_model(), make_model()
    path, theirs = scratch / f"in.{WAYS[way]}", scratch / "in.safetensors"
    save(saved, path)
    safetensors.numpy.save_file(arrays, theirs)
    race(
        f"Loading a `Module` of 8,000 tensors by a {way}",
        lambda: load(model, path),
        [Peer("safetensors", lambda: safetensors.numpy.load_file(theirs), 0.4)],
        lambda _: assert_same({each.name: each.numpy() for each in model.collect()}, arrays),
    )
