"""Checks and seeds for the files around a checkpoint: a journal, Cargo's files, and configs."""

import io
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from unittest import mock

import numpy as np
import safetensors.numpy
import support
from pytorch import ports

import burnstore
from burnstore import BurnstoreError
from burnstore.batch.journal import JOURNAL_NAME
from burnstore.pipeline.arguments import parse_options
from burnstore.pipeline.shared_inputs import gather

from .builders import saved, scratch
from .checks import assert_clear, check_undoing
from .seeds import FIXTURES

_STAMP_NS = 1_700_000_000 * 10**9


def _write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def _run_batch(folder):
    """The work stays in this process, whose coverage the fuzzer sees."""
    with ThreadPoolExecutor(1) as executor:
        options = {"to": "bpk", "executor": executor, "copy_others": True, "sync": False}
        return burnstore.convert_many(folder / "runs", folder / "out", **options)


@cache
def _finished_batch():
    """The folder of a batch, its outputs, and its journal. All times are fixed."""
    folder = scratch() / "batch"
    model = support.mpk({"w": support.param(np.ones(2, "f4"))})
    _write(folder / "runs", sources := {"model.mpk": model, "notes.txt": b"notes"})
    for name in sources:
        os.utime(folder / "runs" / name, ns=(_STAMP_NS, _STAMP_NS))
    _run_batch(folder)
    outputs = {path.name: path.read_bytes() for path in (folder / "out").iterdir()}
    header, *entries = map(json.loads, outputs.pop(JOURNAL_NAME).splitlines())
    lines = [header, *(entry | {"mtime_ns": _STAMP_NS} for entry in entries)]
    return folder, outputs, b"".join(json.dumps(line).encode() + b"\n" for line in lines)


def journals():
    own = _finished_batch()[2]
    released = (path.read_bytes() for path in FIXTURES.glob(f"released/*/*/{JOURNAL_NAME}"))
    with_notices = own.replace(b'"report": {', b'"report": {"notices": ["a", ["b", "c"]], ')
    return [own, with_notices, own + own.partition(b"\n")[2] * 2, *released]


def check_journal(data):
    """Whatever its journal says, a batch that is run again leaves the same outputs."""
    folder, outputs, _ = _finished_batch()
    shutil.rmtree(folder / "out")
    _write(folder / "out", outputs | {JOURNAL_NAME: data})
    for name in outputs:
        os.utime(folder / "out" / name, ns=(_STAMP_NS, _STAMP_NS))
    try:
        reports = _run_batch(folder)
    except BurnstoreError as error:
        return assert_clear(error)
    for report in reports:
        assert repr(report).replace("\n", "").isprintable()
    assert outputs == {name: (folder / "out" / name).read_bytes() for name in outputs}
    return [report.status for report in reports]


_CARGOS_FILES = ("app/Cargo.toml", "Cargo.toml", "Cargo.lock", "parts/Cargo.toml")
_NEXT_FILE = b"\n#---\n"
_APP = b"""[package]
name = "app"
[features]
default = ["big"]
big = ["parts/wide", "dep:layers"]
[dependencies]
burn = "0.21"
parts = { workspace = true, features = ["deep"] }
layers = { version = "1.2", optional = true, default-features = false }"""
_WORKSPACE = b"""[workspace]
exclude = ["old"]
[workspace.dependencies]
parts = { path = "parts" }
"""
_LOCK = b"""[[package]]
name = "app"
dependencies = ["layers 1.2.0"]
[[package]]
name = "layers"
version = "1.2.0"
source = "registry+index"
"""
_PARTS = b'[package]\nname = "parts"\n[lib]\npath = "src/lib.rs"\n[features]\nwide = []\ndeep = []'
_PATCH = b'[patch.crates-io]\nlayers = { path = "home/registry/src/index/layers-1.3.0" }'
MANIFESTS = [
    _NEXT_FILE.join(files)
    for files in (
        (_APP, _WORKSPACE, _LOCK, _PARTS),
        (_APP, _WORKSPACE + _PATCH, b"", _PARTS),
        (_APP, _WORKSPACE, _LOCK.replace(b"registry+index", b"git+repository#abcdef012"), _PARTS),
    )
]


@cache
def _workspace():
    folder = scratch() / "workspace"
    declare = b"use burn::nn::*; #[derive(Module)] pub struct %b"
    model = b'Model { a: parts::Part, #[cfg(feature = "big")] b: layers::Layer }'
    part = b'Part { a: Linear, #[cfg(feature = "wide")] b: Linear }'
    _write(folder, {"app/src/lib.rs": declare % model, "parts/src/lib.rs": declare % part})
    layers = {
        "Cargo.toml": b'[package]\nname = "layers"',
        "src/lib.rs": declare % b"Layer { a: Linear }",
    }
    for version in ("1.2.0", "1.3.0"):
        _write(folder / f"home/registry/src/index/layers-{version}", layers)
    _write(folder / "home/git/checkouts/repository/abcdef0", layers)
    return folder


def check_cargo(data):
    """The input is four files: a package's manifest, its workspace's, a lock, a dependency's."""
    folder, texts = _workspace(), data.split(_NEXT_FILE) + [b""] * len(_CARGOS_FILES)
    _write(folder, dict(zip(_CARGOS_FILES, texts, strict=False)))
    try:
        with mock.patch.dict(os.environ, CARGO_HOME=str(folder / "home")):
            return gather(parse_options({"schema": folder / "app"})).schemas
    except BurnstoreError as error:
        return assert_clear(error)


def _texts(*tables):
    return [json.dumps(table).encode() for table in tables]


CONFIGS = _texts(
    ports.LLAMA | {"model_type": "llama", "vocab_size": 11, "head_dim": 4},
    ports.LLAMA | {"model_type": "gemma", "transformers_weights": "model.safetensors"},
    {"model_type": "llava", "text_config": ports.LLAMA, "tie_word_embeddings": True},
    ports.LLAMA | {"layer_types": ["a"], "rope_parameters": {"a": {"partial_rotary_factor": 0.5}}},
    ports.LLAMA | {"model_type": "phi3", "rotary_dim": 2, "multi_query": False},
)


@cache
def _llama(is_fused):
    (folder := scratch() / f"llama-{is_fused}").mkdir()
    shapes = ports.llama(layers=1)
    if is_fused:
        q, *_ = apart = [f"model.layers.0.self_attn.{each}_proj.weight" for each in "qkv"]
        shapes[q.replace("q_", "qkv_")] = (sum(shapes.pop(name)[0] for name in apart), 8)
    arrays = ports.lay_out(folder, shapes, ports.TALKER)
    return folder / "hf", arrays, gather(parse_options({"schema": folder / "net.rs"})).schemas


def check_config(data):
    """Whatever config.json makes of a port, undoing the port gives the source again."""
    folder, arrays, schemas = _llama(b"multi_query" in data)
    (folder / "config.json").write_bytes(data)
    options = {"schema": schemas, "match": True, "accept": "match", "rotary": "reorder"}
    try:
        burnstore.convert(folder, output := io.BytesIO(), to="bpk", **options)
    except BurnstoreError as error:
        return assert_clear(error)
    return check_undoing(output.getvalue(), arrays)


_LORA = {"peft_type": "LORA", "r": 2, "lora_alpha": 4}
ADAPTERS = _texts(
    _LORA | {"init_lora_weights": True, "use_dora": False, "base_model_name_or_path": "base"},
    _LORA | {"r": 8, "rank_pattern": {"f.": 2}, "alpha_pattern": {"^fc": 0.5}, "use_rslora": True},
    _LORA | {"fan_in_fan_out": True, "modules_to_save": ["head"], "ensure_weight_tying": True},
)


@cache
def _base_and_adapter():
    shapes = {"fc.lora_A.weight": (2, 4), "fc.lora_B.weight": (4, 2)}
    factors = {f"base_model.model.{name}": np.ones(shape, "f4") for name, shape in shapes.items()}
    _write(scratch() / "lora", {"adapter_model.safetensors": safetensors.numpy.save(factors)})
    base = saved({"fc.weight": np.ones((4, 4), "f4")}, to="safetensors", metadata={"format": "pt"})
    return base, scratch() / "lora"


def check_adapter(data):
    """The base and the factors are all ones, so any merged weight is one finite number."""
    base, folder = _base_and_adapter()
    (folder / "adapter_config.json").write_bytes(data)
    try:
        with support.ignoring_notices():
            weight = burnstore.load(base, adapter=folder)["fc.weight"]
    except BurnstoreError as error:
        return assert_clear(error)
    assert np.isfinite(weight).all() and (weight == weight[0, 0]).all()
    return weight
