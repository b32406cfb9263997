"""One fuzz target for each parser: a check on bytes, its seeds, and how to mutate them."""

import io
import json
import re
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, partial
from math import inf, nan
from random import Random
from unittest import mock

import numpy as np
import safetensors.numpy
import support
from formats import test_bincode_runs as long_vecs

import burnstore
from burnstore.checkpoint.facts import HISTORY_KEY
from burnstore.formats.bincode import decoder
from burnstore.pipeline.arguments import parse_options
from burnstore.pipeline.shared_inputs import gather

from . import seeds, side_files
from .builders import saved, scratch
from .checks import assert_clear, check_file, check_gzip, check_parts, check_undoing


@dataclass(frozen=True)
class Target:
    check: Callable[[bytes], object]
    seeds: Callable[[], Iterable[bytes]]
    words: str = ""
    mutate_inside: Callable | None = None
    """Mutates a part of the file, and mends the length or the checksum that guards it."""
    longest: int = 6 << 10


def _pick(data, choices):
    """A choice that the input alone decides, so that a finding repeats."""
    return choices[zlib.crc32(data) % len(choices)]


def _check_and_rewrite(data, **options):
    """Rewriting costs twice as much as reading, so only one input in three is rewritten."""
    formats = ("itself", "bpk", "mpk", "json", "safetensors", "bin", "itself")
    return check_file(data, _pick(data, [[to] for to in formats] + [[]] * 14), **options)


def _check_record(data):
    """A training loop's own record is also taken apart."""
    found = _check_and_rewrite(data)
    if found and b"Rank" in data:
        check_parts(data)
    return found


def _release_of(data):
    """Bincode that fails is tried as every release, so most inputs are held to their stamp's."""
    if not _pick(data, range(17)):
        return None
    stamp = re.search(rb"0\.([7-9]|1\d|2[01])\.", data)
    return f"0.{int(stamp[1]) if stamp else 21}"


def _check_scan(data):
    if release := _release_of(data):
        return check_file(data, source_burn=release)
    return _check_and_rewrite(data)


@cache
def _model_as(format):
    arrays = {
        "first.weight": np.ones((2, 3), "f4"),
        "blocks.0.Norm.gamma": np.ones(3, "f4"),
        "blocks.0.Norm.beta": np.zeros(3, "f4"),
        "pair.0": np.arange(3, dtype="i4"),
    }
    return saved(arrays, to=format, schema=seeds.MODEL, accept="defaults")


@cache
def _bincode_schemas():
    given = (seeds.MODEL, seeds.MODEL, _model_as("mpk"), _model_as("bpk"))
    return [gather(parse_options({"schema": each})).schemas for each in given]


def _check_with_schema(data):
    schema, release = _pick(data, _bincode_schemas()), _release_of(data)
    if release and check_file(data, schema=schema, source_burn=release) is None:
        return None
    return _check_and_rewrite(data, schema=schema)


@cache
def _schema_of_layers():
    (path := scratch() / "layers.rs").write_text(long_vecs.SOURCE)
    return gather(parse_options({"schema": path, "root": "M"})).schemas


def _check_long_vec(data):
    """A kernel reads a long Vec, and must find what the walk in Python finds."""
    options = {"schema": _schema_of_layers(), "source_burn": _release_of(data)}
    found = check_file(data, **options)
    with mock.patch.object(decoder, "SHORTEST_RUN", 1 << 64):
        assert found == check_file(data, **options)
    return found


def _long_vecs():
    """Burn 0.16 gives f32 the same index."""
    for data, _ in map(long_vecs.layers, (16, 22)):
        yield from (data, data.replace(b"0.21.0", b"0.16.1"))


def _check_rust(data):
    path = scratch() / "model.rs"
    path.write_bytes(data)
    try:  # parsed once, for the three passages of the check
        roots = gather(parse_options({"schema": path})).schemas
    except burnstore.BurnstoreError as error:
        return assert_clear(error)
    if b"Config" in data:  # which decides what is said of the changes between releases
        check_file(_model_as("mpk"), ["bpk"], schema=roots)
    return check_file(_model_as(_pick(data, ("bin", "safetensors"))), ["bin"], schema=roots)


@cache
def _sharded_model():
    folder = scratch() / "model"
    (folder / "sub").mkdir(parents=True)
    for shard, names in (seeds.SHARDS | {"../outside.safetensors": ["outside"]}).items():
        safetensors.numpy.save_file(dict.fromkeys(names, np.ones(1, "f4")), folder / shard)
    (folder / "link.safetensors").symlink_to("../outside.safetensors")
    return folder


def _check_shard_index(data):
    index = _sharded_model() / "model.safetensors.index.json"
    index.write_bytes(data)
    found = check_file(index, ["bpk"])
    assert "outside" not in (found or ())
    return found


def _ported(plan):
    """The burnpack that a plan makes of `seeds.torch_arrays`."""
    (path := scratch() / "plan.toml").write_bytes(plan)
    source, output = safetensors.numpy.save(seeds.torch_arrays(), {"format": "pt"}), io.BytesIO()
    burnstore.convert(source, output, to="bpk", plan=path)
    return output.getvalue()


def _check_plan(data):
    try:
        ported = _ported(data)
    except burnstore.BurnstoreError as error:
        assert_clear(error)
        return None
    assert check_file(ported) is not None
    return check_undoing(ported, seeds.torch_arrays())


def _check_burnpack(data):
    """A burnpack may remember a plan, which is read only when it is taken back."""
    found = _check_and_rewrite(data)
    if found and b"burnstore.pytorch" in data:
        check_undoing(data)
    return found


@cache
def _ports():
    """The tensors that all the plans make, and what each output remembers."""
    ports = list(map(_ported, seeds.PLANS[:-1]))
    arrays = {name: array for port in ports for name, array in burnstore.load(port).items()}
    return arrays, [support.bpk_header(port)["metadata"][HISTORY_KEY].encode() for port in ports]


def _check_history(data):
    """Few mutations of a whole burnpack reach the plan that it remembers."""
    text = data.decode(errors="replace")
    named = {name: array for name, array in _ports()[0].items() if f'"{name}"' in text}
    return check_undoing(support.bpk(named, {HISTORY_KEY: text}))


def _mutate_header(start, width, alignment, filler, data, mutate):
    length = int.from_bytes(data[start : start + width], "little")
    end = start + width + length
    header = mutate(data[start + width : end].rstrip(b" "))
    head = data[:start] + len(header).to_bytes(width, "little") + header
    return head + filler * (-len(head) % alignment) + data[end + -end % alignment :]


_ODD_VALUES = (None, True, 0, 1, 2, 3, -1, 0.5, 1e38, 1e308, 1 << 64, 10**400, nan, inf, "", "\0")


def _places_in(node):
    """Yields each list or object within a JSON value, with each of its keys."""
    for key in range(len(node)) if type(node) is list else node if type(node) is dict else ():
        yield node, key
        yield from _places_in(node[key])


def _mutate_json(words, data, mutate):
    """Changes or adds one value in lines of JSON, since few changes to bytes leave any JSON."""
    random = Random(mutate(data))
    try:
        lines = list(map(json.loads, data.splitlines()))
        node, key = random.choice(list(_places_in(lines)))
    except (ValueError, IndexError, RecursionError):
        return None
    word = random.choice(words.split())
    odd = random.choice(_ODD_VALUES)
    mutated = mutate(str(node[key]).encode(errors="replace")).decode(errors="replace")
    value = random.choice((odd, odd, odd, word, mutated, [odd], [word], {word: odd}, {mutated: 2}))
    node[random.choice((key, random.choice(words.split()))) if type(node) is dict else key] = value
    return "\n".join(map(json.dumps, lines)).encode()


def _json_target(check, seeds, words, longest=2048):
    return Target(check, seeds, words + _JSON, partial(_mutate_json, words), longest)


def _mutate_member(repack, data, mutate):
    try:
        return repack(data, mutate)
    except Exception:  # no longer an archive
        return None


_DTYPES = " F64 F32 Flex32 F16 BF16 I64 I32 I16 I8 U64 U32 U16 U8 Bool BOOL Native QFloat"
_DTYPES += " PackedU32 PackedNative Q8F Q4S Q2F E4M3 E5M2 E2M1 UE8M0 UE4M3 Block Tensor"
_STAMPS = " f32 f64 i16 i64 half::binary16::f16 half::bfloat::bf16 0.7.0 0.13.2 0.19.1 0.21.0"
_RECORD = "metadata item _b id param bytes value shape dtype V1 Rank1 weight bias gamma epsilon"
_RECORD += " model optim scheduler schedulers epoch"
_FLAT = "dtype shape data_offsets version producer burn burnstore.kinds .__rank Int UInt Float"
_JSON = r" null true -0 1e+38 1e-46 18446744073709551616 \ud83d \u001b \" [] {}"
_RUST = (
    "struct enum type use as mod pub const crate:: super:: self:: Self #[derive(Module)] <B> <B,"
    " #[derive(Record)] #[module(skip)] #[cfg(test)] Option< Vec< Param< Tensor< Box< ::* {} ()"
    " Ignored< RunningState< Lstm<B> Activation<B> usize 4294967296 ;0] r# where"
    ' #[cfg( #[cfg_attr( #![cfg( all( any( not( feature="a" cfg_if! cfg_select! Config::new('
    " .with_stride( .init("
)
_TORCH = (
    "torch._utils _rebuild_tensor_v2 _rebuild_tensor_v3 _rebuild_parameter OrderedDict storage"
    " module HalfStorage BoolStorage UntypedStorage bfloat16 _rebuild_from_type_v2 big"
)
_PLAN = (
    "version drop [tensors] from kind do for ask Linear Embedding LayerNorm BatchNorm Conv1d {i}"
    " {j-1} {2*i+1} 0..3 split rotary transpose reshape permute add weight_norm -1 1e38 .weight"
    " .bias h.{i}.q embed conv scale empty 4294967296 unrotary deinterleave interleave 2/4 0..2/4"
)
_JOURNAL = (
    "burnstore_journal output size mtime_ns source fingerprint job copy verified migrated checksum"
    r" written_ns report notices reasons tensors seconds inputs options ../ \u0000 true"
)
_CARGO = (
    "[package] [lib] [features] [dependencies] [dev-dependencies] [workspace] [[package]] path"
    " [patch.crates-io] [target.x.dependencies] default-features optional workspace exclude git"
    r" replace registry source dep: parts/wide parts?/wide git+ ../ \u0000 true [] {} 1 burn"
)
_CONFIG = (
    "model_type architectures text_config vision_config head_dim multi_query vocab_size rotary_dim"
    " partial_rotary_factor rope_parameters rope_interleave layer_types quantization_config NaN"
    " transformers_weights norm_first llama gemma phi3 bloom falcon gpt_neox 1e999 0.5"
)
_ADAPTER = (
    "rank_pattern alpha_pattern use_rslora use_dora fan_in_fan_out modules_to_save NaN 1e999"
    " init_lora_weights base_model_name_or_path ensure_weight_tying (?i) {4294967296} .* ["
)

TARGETS = {
    "msgpack": Target(_check_record, seeds.msgpack_records, _RECORD + _DTYPES + _STAMPS),
    "json": Target(_check_record, seeds.json_records, _RECORD + _DTYPES + _STAMPS + _JSON),
    # With no schema, each byte is tried as the start of a tensor, so short inputs go much further.
    "bincode": Target(_check_scan, partial(seeds.files, "bin"), _STAMPS, longest=512),
    "bincode-schema": Target(
        _check_with_schema,
        lambda: [_model_as("bin"), *seeds.files("bin", schema=seeds.MODEL)],
        _STAMPS,
        longest=768,
    ),
    "bincode-vec": Target(_check_long_vec, _long_vecs, _STAMPS),
    "burnpack": Target(
        _check_burnpack,
        lambda: [
            *seeds.files("bpk"),
            *seeds.quantized_burnpacks(),
            *map(_ported, seeds.PLANS[:-1]),
        ],
        f"{_FLAT} tensors metadata scalars param_id 0.19.1{_DTYPES}",
        partial(_mutate_header, 6, 4, 256, b"\0"),
    ),
    "safetensors": Target(
        _check_and_rewrite,
        partial(seeds.files, "safetensors"),
        f"{_FLAT} __metadata__ burnstore.param_ids burnstore.scalars{_DTYPES}{_JSON}",
        partial(_mutate_header, 0, 8, 1, b""),
    ),
    "gzip": Target(lambda data: check_gzip(data, _pick(data, (17, 4096))), seeds.gzip_streams),
    "torch": Target(
        _check_and_rewrite, seeds.torch_files, _TORCH, partial(_mutate_member, seeds.rezipped)
    ),
    "torch-tar": Target(
        _check_and_rewrite, seeds.torch_tars, _TORCH, partial(_mutate_member, seeds.retarred)
    ),
    "shards": _json_target(
        _check_shard_index,
        seeds.shard_indexes,
        r"weight_map outside .safetensors .index.json link sub/ ../ ./ \\ \u0000 C:",
    ),
    "rust": Target(_check_rust, seeds.rust_sources, _RUST, longest=1024),
    "plan": Target(_check_plan, lambda: seeds.PLANS, _PLAN),
    "history": _json_target(_check_history, lambda: _ports()[1], f"{_PLAN} true false", 6 << 10),
    "journal": _json_target(side_files.check_journal, side_files.journals, _JOURNAL),
    "cargo": Target(side_files.check_cargo, lambda: side_files.MANIFESTS, _CARGO, longest=2048),
    "config": _json_target(side_files.check_config, lambda: side_files.CONFIGS, _CONFIG),
    "adapter": _json_target(side_files.check_adapter, lambda: side_files.ADAPTERS, _ADAPTER),
}
