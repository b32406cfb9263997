"""Notices about what Burn will do with an output: its changes, its limits and its float types."""

import json
import re
import sys

import msgpack
import numpy as np
import pytest
from conformance.frozen import array_of
from support import ROOT, asks, bpk, bpk_header, mpk, param

import burnstore
from burnstore.releases.changes import CHANGES
from burnstore.releases.modules import NAMES

FIXTURES = ROOT / "tests" / "fixtures"
GIB = 1 << 30
POOLED = """
#[derive(Module, Debug)]
struct Net<B: Backend> { fc: Linear<B>, pools: Vec<MaxPool2d> }
#[derive(Module, Debug)]
struct Other<B: Backend> { head: Linear<B>, average: AvgPool1d }
"""
LSTM = "#[derive(Module, Debug)]\nstruct Net<B: Backend> { lstm: Lstm<B> }"


@pytest.fixture
def notices(tmp_path):
    def of(source, name="out.bpk", **options):
        return burnstore.convert(source, tmp_path / name, dry_run=True, **options).notices

    return of


@pytest.fixture
def reasons(tmp_path):
    def of(source, name="out.bpk", **options):
        return burnstore.convert(source, tmp_path / name, dry_run=True, **options).plan

    return of


def crossed(notices):
    """The release and the first module of each notice about a change."""
    pattern = r"from Burn 0\.(\d+) on, .* This may affect (\S+?)[,.]? "
    found = (re.search(pattern, each) for each in notices)
    return [(int(each[1]), each[2]) for each in found if each]


def lstm(gates, **metadata):
    names = (f"lstm.{g}_gate.{t}_transform.weight" for g in gates for t in ("input", "hidden"))
    return bpk({name: np.ones((2, 2), "f4") for name in names}, metadata)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("0.13", "0.14", [(14, "layer")]),
        ("0.16", "0.17", [(17, "group")]),
        ("0.19", "0.16", [(17, "group")]),
        ("0.19", "0.20", [(20, "attention")]),
        ("0.14", "0.16", []),
        ("0.16", None, []),
        ("0.20", "0.21", []),
    ],
)
def test_a_record_gets_one_notice_for_each_change_that_it_crosses(notices, old, new, expected):
    source = FIXTURES / old / "layers-full.mpk"
    assert crossed(notices(source, "out.mpk", burn=new, accept="changed-module")) == expected


def test_burns_own_outputs_differ_where_the_table_says():
    """The fixtures of each release hold what its modules made of the same weights and inputs."""
    files = {m: FIXTURES / f"0.{m}/expected/layers-full.json" for m in (13, 14, 16, 19, 20, 21, 22)}
    outputs = {minor: json.loads(path.read_text())["outputs"] for minor, path in files.items()}
    for name, kind in (("layer", "LayerNorm"), ("group", "GroupNorm"), ("gru", "Gru")):
        for old, new in zip(files, list(files)[1:], strict=False):
            apart = np.abs(array_of(outputs[old][name]) - array_of(outputs[new][name])).max()
            listed = any(kind in c.modules.split() and c.lies_between(old, new) for c in CHANGES)
            assert (apart > 2e-6) == listed, (name, old, new, apart)


@pytest.mark.parametrize("options", [{}, {"to_pytorch": True}])
def test_an_old_gru_stops_until_the_change_is_accepted(notices, options):
    source = FIXTURES / "0.16" / "layers-full.mpk"
    with asks("--accept changed-module") as caught:
        notices(source, "out.safetensors", **options)
    [question] = caught.value.questions
    assert crossed([question.text]) == [(17, "gru")]
    notices(source, "out.safetensors", **options, **question.answers[0].keywords)


def test_only_the_modules_that_are_selected_count(notices):
    source = FIXTURES / "0.16" / "layers-full.mpk"
    assert crossed(notices(source, include="group.*")) == [(17, "group")]


def test_bincode_shows_its_modules_by_its_schema(notices):
    with asks("--accept changed-module"):
        notices(FIXTURES / "0.16/layers-full.bin", schema=FIXTURES / "0.16/layers-full.mpk")


def test_the_readmes_command_is_quiet(notices):
    assert notices(ROOT / "examples/model.mpk.gz", dtype="f32") == []


CONV = "Conv2dConfig::new([1, 2], [3, 3])"
SAME = ".with_padding(nn::PaddingConfig2d::Same)"
ATTENTION = "MultiHeadAttentionConfig::new(4, 2)"


@pytest.mark.parametrize(
    ("module", "code", "told"),
    [
        ("conv2d", f"{CONV}{SAME}.with_stride([2, 2]).init(d)", True),
        ("conv2d", f"{CONV}{SAME}.with_stride([1, s]).init::<B>(d)", True),
        ("conv2d", f"{CONV}.with_padding(padding).with_stride([2; 2]).init(d)", True),
        ("conv2d", f"let c = {CONV}{SAME}; c.with_stride(s).init(d)", True),
        ("conv2d", f"let mut c = {CONV}{SAME}; c.stride = [2, 2]; c.init(d)", True),
        ("conv2d", f"{CONV}{SAME}.with_stride([1, 1]).init(d)", False),
        ("conv2d", f"{CONV}{SAME} /* .with_stride([2, 2]) */ .init(d)", False),
        ("conv2d", f"({CONV}{SAME}.init(d), {CONV}.with_stride([2, 2]).init(d))", False),
        ("attention", f"{ATTENTION}.with_quiet_softmax(true).init(d)", True),
        ("attention", f"{ATTENTION}.with_quiet_softmax(self.quiet).init(d)", True),
        ("attention", f"{ATTENTION}.with_quiet_softmax(false).init(d)", False),
        ("attention", f"{ATTENTION}.init(d)", False),
    ],
)
def test_rust_source_shows_whether_a_change_applies(notices, tmp_path, module, code, told):
    kind = {"conv2d": "Conv2d", "attention": "MultiHeadAttention"}[module]
    declaration = f"#[derive(Module)] struct Net<B: Backend> {{ {module}: {kind}<B> }}"
    (schema := tmp_path / "net.rs").write_text(f"{declaration}\nfn init() {{\n{code}\n}}")
    found = notices(FIXTURES / "0.19/layers-full.mpk", include=f"{module}.*", schema=schema)
    assert [each.startswith(f"{schema}:3: from Burn") for each in found] == [True] * told


def test_only_the_root_that_fits_shows_pools(reasons, tmp_path):
    (schema := tmp_path / "net.rs").write_text(POOLED)
    layer = {"weight": param(np.ones((2, 2), "f4")), "bias": None}
    source = mpk({"fc": layer, "pools": [None]}, version="0.17.1")
    assert crossed(reasons(source)) == []
    assert crossed(reasons(source, schema=schema)) == [(18, "pools.*"), (21, "pools.*")]


def test_burns_own_burnpack_shows_modules_by_their_tensors(reasons):
    source = FIXTURES / "0.20" / "layers-full.bpk"
    assert crossed(reasons(source)) == []
    assert crossed(reasons(source, burn="0.22")) == [
        (21, "conv1d"),
        (22, "attention"),
        (22, "lstm"),
    ]


def test_a_schema_lets_the_forget_gate_go_only_for_0_22(notices, tmp_path):
    config = "fn init() { LstmConfig::new(2, 2, false).with_input_forget(true).init(d) }"
    (schema := tmp_path / "net.rs").write_text(LSTM + config)
    source = lstm(["input", "forget", "output", "cell"], producer="burn", version="0.21.0")
    assert crossed(notices(source, schema=schema, burn="0.22")) == [(22, "lstm")]
    assert notices(source, schema=schema, burn="0.22", exclude="*forget_gate.*") == []
    for name, burn in (("out.bpk", "0.21"), ("out.mpk", None)):
        with pytest.raises(burnstore.SchemaError, match="missing: lstm.forget_gate"):
            notices(source, name, schema=schema, burn=burn, exclude="*forget_gate.*")


def test_going_back_only_a_missing_forget_gate_is_noticed(notices):
    assert notices(lstm(["input", "forget", "output", "cell"]), burn="0.21") == []
    [notice] = notices(lstm(["input", "output", "cell"]), burn="0.21")
    assert "allow_partial" in notice


def test_the_reference_lists_every_change():
    page = (ROOT / "docs" / "reference" / "releases.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| 0\.(\d+) \| (`.*?) \|", page, re.MULTILINE)
    listed = [(int(minor), re.findall(r"`(\w+)`", modules)) for minor, modules in rows]
    assert listed == [(change.since, change.modules.split()) for change in CHANGES]
    assert NAMES.issuperset(kind for change in CHANGES for kind in change.modules.split())


@pytest.mark.skipif(sys.platform == "win32", reason="needs sparse files")
@pytest.mark.parametrize(
    ("sizes", "name", "expected"),
    [
        ([2 * GIB + 1], "out.mpk", None),
        ([10 * GIB], "out.bpk", None),
        ([10 * GIB + 1], "out.bpk", "tensor over 10 GiB"),
        ([GIB] * 100, "out.bpk", "burnpack over 100 GiB"),
        ([1] * 100_001, "out.bpk", "over 100,000 tensors"),
        ([11 * GIB] * 10, "out.safetensors", None),
    ],
)
def test_limits_on_size(notices, tmp_path, sizes, name, expected):
    ends = np.cumsum([0, *sizes], dtype="u8").tolist()
    entries = {
        f"w{n}": {"dtype": "U8", "shape": [size], "data_offsets": ends[n : n + 2]}
        for n, size in enumerate(sizes)
    }
    header = json.dumps(entries).encode()
    with (source := tmp_path / "sparse.safetensors").open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.truncate(file.tell() + ends[-1])
    if expected is None:
        assert not any("GiB" in each for each in notices(source, name))
        return
    with pytest.raises(burnstore.ConversionError, match=f"{expected}.*safetensors"):
        notices(source, name)
    if "100 GiB" in expected:  # Burn 0.23 takes five times as much
        notices(source, name, burn="0.23")


@pytest.mark.parametrize(
    ("name", "length"), [("out.bpk", 100 << 20), ("out.safetensors", 100_000_000)]
)
def test_limits_on_the_header(notices, name, length):
    source = bpk({"w": np.ones(1, "f4")})
    assert notices(source, name, metadata={"x": "y" * (length - 200)}) == []
    with pytest.raises(burnstore.ConversionError, match="header over 100"):
        notices(source, name, metadata={"x": "y" * length})


def test_the_limit_on_nesting_in_json(tmp_path):
    """serde_json refuses the 128th level."""

    def depth(node):
        children = node.values() if isinstance(node, dict) else node
        return 1 + max((depth(c) for c in children if isinstance(c, dict | list)), default=0)

    deepest, deeper = (bpk({".".join("a" * steps): np.ones(1, "f4")}) for steps in (123, 124))
    burnstore.convert(deepest, tmp_path / "out.json", sync=False)
    assert depth(json.loads((tmp_path / "out.json").read_text())) == 127
    with pytest.raises(burnstore.ConversionError, match="nests"):
        burnstore.convert(deeper, tmp_path / "deeper.json")


@pytest.mark.parametrize(
    ("types", "name", "options", "expected"),
    [
        ("f2 f2", "out.bpk", {}, 'half precision.*as f16.*dtype="f32"'),
        ("f2 f2", "out.safetensors", {"burn": "0.21"}, "half precision.*HalfPrecisionAdapter"),
        ("f2 f4", "out.bpk", {}, 'mixed precision.*f16 and f32.*dtype="f32"'),
        ("f4 f4", "out.bpk", {"dtype": "bf16", "keep": "0.*"}, "mixed precision[^=]*$"),
        ("f4 f4", "out.bpk", {"half": True}, "half precision[^=]*$"),
        ("f4 f4", "out.bpk", {"dtype": "f16"}, None),
        ("f2 f4", "out.bpk", {"dtype": "f32"}, None),
        ("f2 f4", "out.bpk", {"burn": "0.19"}, None),
        ("f2 f4", "out.safetensors", {"to_pytorch": True, "kind": ("*", "Linear")}, None),
        ("f4 i8", "out.bpk", {}, None),
    ],
)
def test_precision(notices, types, name, options, expected):
    source = bpk({f"{n}.weight": np.ones((2, 2), each) for n, each in enumerate(types.split())})
    found = notices(source, name, **options)
    assert len(found) == bool(expected) and all(re.search(expected, each) for each in found), found


def test_an_import_is_for_burn_in_any_format(notices):
    source = bpk(
        {"fc.weight": np.ones((2, 3), "f2"), "fc.bias": np.ones(2, "f2")}, {"format": "pt"}
    )
    assert "half precision" in notices(source, "out.safetensors", from_pytorch=True)[-1]


def test_saving_arrays_is_noticed_where_an_option_mixes_their_types(tmp_path):
    arrays = {"a": np.ones(2, "f4"), "b": np.ones(2, "f4")}
    with pytest.warns(burnstore.BurnstoreWarning, match="mixed precision"):
        burnstore.save(arrays, tmp_path / "out.bpk", dtype="f16", keep="a")


def parts_of(path):
    return msgpack.unpackb(path.read_bytes())["item"]["schedulers"]


@pytest.mark.parametrize("release", ["0.19", "0.20"])
@pytest.mark.parametrize("ending", ["mpk", "bin"])
def test_a_composed_cosine_saved_as_linear(tmp_path, release, ending):
    """The fixtures compose a linear, a cosine, an exponential and a Noam schedule."""
    source, pack = FIXTURES / release / f"scheduler-composed-full.{ending}", tmp_path / "a.bpk"
    burnstore.convert(source, pack, lr_schedule="cosine", verify=True)
    burns = bpk_header((FIXTURES / "0.22" / "scheduler-composed-full.bpk").read_bytes())
    assert bpk_header(pack.read_bytes())["scalars"].items() >= burns["scalars"].items()
    right, back = parts_of(FIXTURES / "0.21" / "scheduler-composed-full.mpk"), tmp_path / "b.mpk"
    for start in (source, pack):
        options = {"overwrite": True, "verify": True, "sync": False}
        with asks("--lr-schedule linear,cosine"):
            burnstore.convert(start, back, burn="0.21", **options)
        assert not burnstore.convert(start, back, lr_schedule="linear,cosine", **options).notices
        assert parts_of(back) == right
    with pytest.raises(burnstore.BurnstoreError, match="has 2 parts"):
        burnstore.convert(source, tmp_path / "c.mpk", lr_schedule="linear,cosine,cosine")


def test_a_scheduler_is_not_asked_for_a_schema(notices):
    assert notices(mpk(None, version="0.21.0"), "scheduler.mpk", burn="0.19") == []
