"""Valid inputs for the fuzzers to start from: Burn's and torch's own files, and generated ones."""

import gzip
import io
import json
import tarfile
import zipfile
import zlib
from pathlib import Path

import numpy as np
import support
from hypothesis import HealthCheck, given, settings

import burnstore
from burnstore import strategies

from .builders import tar_file, tarred

FIXTURES = support.ROOT / "tests" / "fixtures"
MODEL = Path(__file__).with_name("model.rs")
SHARDS = {"one.safetensors": ("a", "b"), "sub/two.safetensors": ("c",)}

_BARE = support.tensor(np.ones(2, "f4"))
_STATE = {"3ecd49cdicpea": {"V1": {"Rank1": {"lr_decay": {"time": 3, "sum": _BARE}}}}}
_ITEMS = (
    _STATE,
    {"schedulers": [{"Linear": 3}, {"Exponential": 0.5}]},
    [1.5, 2.5e20, 3],
    {"value": [1, 2], "text": "é\n😀", "mask": support.tensor(np.ones(2, "u4"), {"Bool": "U32"})},
    {
        "model": {"weight": support.param(np.ones(2, "f4"))},
        "optim": _STATE,
        "scheduler": 3,
        "epoch": 2,
    },
)


def generated(strategy, count=100):
    found = []

    @settings(
        max_examples=count,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(strategy)
    def collect(example):
        found.append(example)

    collect()
    return found


def fixtures(pattern):
    return [support.inflated(path) for path in sorted(FIXTURES.glob(f"*/{pattern}"))]


def files(format, **options):
    return [
        *fixtures(f"*.{format}"),
        *(f.data for f in generated(strategies.files(format, **options))),
    ]


def msgpack_records():
    return [*files("mpk"), *map(support.mpk, _ITEMS)]


def json_records():
    texts = [support.json_record(item, indent=None) for item in _ITEMS]
    compact = (gzip.decompress(file.data) for file in generated(strategies.files("json.gz")))
    return [*fixtures("*.json.gz"), *compact, *texts, texts[3].decode().encode("utf-16")]


def quantized_burnpacks():
    """One for each scheme, since Burn's files that hold them all are too long to mutate."""
    for data in fixtures("schemes-full.bpk") + fixtures("packings-full.bpk"):
        with support.ignoring_notices(), burnstore.open(data) as checkpoint:
            names = list(checkpoint)
        for name in names:
            burnstore.convert(data, output := io.BytesIO(), to="bpk", include=name)
            yield output.getvalue()


def gzip_streams():
    named = io.BytesIO()
    with gzip.GzipFile("model.mpk", "wb", fileobj=named, mtime=0) as file:
        file.write(bytes(70_000))
    members = [gzip.compress(support.mpk(_ITEMS[0]), level, mtime=0) for level in (0, 1, 9)]
    ours = (file.data for file in generated(strategies.files("json.gz"), 10))
    return [named.getvalue(), *members, b"".join(members) + b"\n", *ours]


def torch_files():
    for data in fixtures("*.pt"):
        yield data
        if data.startswith(b"PK"):
            yield rezipped(data, lambda pickle: pickle, zipfile.ZIP_DEFLATED)


def torch_tars():
    return [retarred(tar_file(np.arange(12, dtype="f4")), bytes)]


def retarred(data, change_member):
    """Changes one member, and leaves out the padding at the archive's end."""
    with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
        members = {each.name: archive.extractfile(each).read() for each in archive}
    name = ("pickle", "tensors", "storages")[zlib.crc32(data) % 3]
    whole = tarred(members | {name: change_member(members[name])})
    return whole[: len(whole.rstrip(b"\0")) + 512]


def rezipped(data, change_pickle, compression=zipfile.ZIP_STORED):
    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(result, "w") as new:
        for name in old.namelist():
            entry = change_pickle(old.read(name)) if name.endswith(".pkl") else old.read(name)
            new.writestr(zipfile.ZipInfo(name), entry, compression)
    return result.getvalue()


def shard_indexes():
    places = {name: shard for shard, names in SHARDS.items() for name in names}
    for more in ({}, {"outside": "../outside.safetensors"}, {"outside": "link.safetensors"}):
        text = json.dumps({"metadata": {"total_size": 12}, "weight_map": places | more})
        yield from (text.encode(), text.encode("utf-16"))


def torch_arrays():
    """What `PLANS` are for. No two elements are equal, so any that moves wrongly shows."""
    shapes = {"embed.weight": (6, 4), "conv.weight_g": (2, 1, 1), "conv.weight_v": (2, 3, 2)}
    for layer in range(2):
        shapes |= {f"h.{layer}.{name}.weight": (4, 4) for name in ("q", "k")}
        shapes |= {f"h.{layer}.{name}": (4,) for name in ("q.bias", "k.bias", "ln.weight")}
    shapes |= {"scale": (), "empty": (0, 4)}
    return {
        name: np.arange(100 * at, 100 * at + np.prod(shape), dtype="f4").reshape(shape)
        for at, (name, shape) in enumerate(shapes.items())
    }


_RULES = (
    '"b.{i}.wq" = { from = "h.{i}.q", kind = "Linear", do = ["rotary 2"] }',
    '"b.{2*i+1}.qk" = { from = ["h.{i}.q", "h.{i}.k"], kind = "Linear", for = { i = "0..1" } }',
    '"n{i}" = { from = "h.{i}.ln", kind = "LayerNorm", do = ["add 1"] }',
    'top = { from = "embed", do = "split 0 2" }\nrest = { from = "embed", do = "split 2 6" }',
    'head = { from = "embed", kind = "Linear" }\ntable = { from = "embed", kind = "Embedding" }',
    'conv = { from = "conv", kind = "Conv1d", do = ["weight_norm"] }',
    'v = { from = "conv.weight_v", do = ["permute 2 0 1", "reshape 4 -1", "transpose"] }',
    'k = { from = "h.0.k.weight", do = ["transpose", "rotary 2 2"] }\ns = "scale"\ne = "empty"',
    'q = { from = "h.0.q", kind = "Linear", do = ["deinterleave 1 1", "rotary 2/4"] }',
    'k = { from = "h.1.k.weight", do = ["interleave 1 1", "unrotary 2..4/4", "add 0"] }',
    '"b.{1-i}" = { from = "h.{i}.q", kind = "Linear", for = { i = "0,1..1" } }',
    '"question 1" = { ask = "which?" }',
)
PLANS = [f'version = 1\ndrop = ["*"]\n[tensors]\n{rules}\n'.encode() for rules in _RULES]


_CONDITIONS = b"""use burn::nn::*;
#[cfg_attr(not(feature = "old"), derive(Module))] #[cfg_attr(feature = "old", derive(Record))]
struct Model {
    first: Linear,
    #[cfg(all(unix, any(feature = "a", not(test))))] blocks: Vec<Block>,
    #[cfg(target_os = "none")] r#gen: Linear,
    pair: (Param<Tensor<1, Int>>,),
}
#[derive(Module)] enum Block { #[cfg(not(doc))] Conv(conv::Conv2d), Norm(Norm) }
cfg_if::cfg_if! { if #[cfg(windows)] { type Norm = RmsNorm; } else { type Norm = LayerNorm; } }
"""
_BUILDERS = b"""use burn::nn::{*, pool::*};
#[derive(Module)] struct Model {
    first: Linear, blocks: Vec<Block>, pair: (Param<Tensor<1, Int>>,), pool: AvgPool2d,
}
#[derive(Module)] enum Block { Norm(LayerNorm) }
#[derive(Config)] struct ModelConfig { #[config(default = 3)] width: usize }
fn init(config: ModelConfig) {
    let pool = AvgPool2dConfig::new([2, 2]).with_strides([2; 2]).with_padding(Padding::Same);
    pool.with_count_include_pad(false).init::<B>();
    LinearConfig { d_input: 2, bias, ..other }.init(&device);
    model.save_file("model", &CompactRecorder::new());
}
"""


def rust_sources():
    yield from (_CONDITIONS, _BUILDERS)
    written = (*MODEL.parent.parent.rglob("*.rs"), *FIXTURES.rglob("*.rs"))
    yield from (path.read_bytes() for path in written if path.stat().st_size < 6000)
    yield from (file.rust.encode() for file in generated(strategies.files("mpk", edges=()), 30))
