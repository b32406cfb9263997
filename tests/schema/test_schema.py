"""The built-in layouts, and a schema as a check and as a way from flat tensors to a record."""

import io
import json
import os
import re
from pathlib import Path

import msgpack
import pytest
import safetensors.numpy
from formats.bincode_bytes import module, weights
from support import SHARED, bpk, mpk, needs_shared, param

import burnstore
from burnstore import SchemaError
from burnstore.checkpoint import types
from burnstore.core.errors import ConversionError
from burnstore.releases import RELEASES, minor_of
from burnstore.schema.builtins import builtin_type, resolve
from burnstore.schema.rust import read_rust

W, KERNEL, VECTOR = weights(3, 2), weights(2, 1, 3, 3), weights(2)


def spelled(layout, release):
    """In the notation of the notes, with every named type written out."""
    match layout := resolve(layout, release):
        case types.Struct(fields=parts) | types.EnumType(variants=parts):
            return [(name, spelled(kind, release)) for name, kind in parts]
        case types.Items():
            return f"array<{spelled(layout.items[0], release)},{len(layout.items)}>"
        case types.Option(inner) | types.Vec(inner):
            return f"{type(layout).__name__.lower()}<{spelled(inner, release)}>"
        case types.Tensor():
            return f"{'param' if layout.is_param else 'tensor'}<float,{layout.rank or 'D'}>"
        case types.Value():
            return layout.rust
    return "const"


def noted(kind, notes, minor):
    outer, _, inner = kind.partition("<")
    if outer in ("option", "vec"):
        return f"{outer}<{noted(inner[:-1], notes, minor)}>"
    for entry in notes.get(kind, ()):
        if minor_of(entry["versions"][0]) <= minor <= minor_of(entry["versions"][1]):
            fields = [(name, noted(each, notes, minor)) for name, each in entry["fields"]]
            return "const" if entry["form"] == "const" else fields
    return None if kind in notes else kind


@needs_shared
@pytest.mark.parametrize("file", ["modules.json", "optimizer_states.json"])
@pytest.mark.parametrize("minor", range(13, 22))
def test_built_ins_are_those_of_the_notes(file, minor):
    notes = json.loads((SHARED / "formats" / file).read_text())
    # AdamW's own momentum has Adam's bytes, and the padding settings stay constants.
    for name in notes.keys() - {"AdaptiveMomentumWState", "PaddingConfig1d", "PaddingConfig2d"}:
        ours = builtin_type(name, minor) and spelled(types.Builtin(name), RELEASES[minor])
        assert ours == noted(name, notes, minor), name


@pytest.mark.parametrize("minor", [13, 14, 16, 19, 20, 21])
def test_built_ins_are_those_of_burns_source(minor, tmp_path):
    registry = Path(os.environ.get("CARGO_HOME", "~/.cargo")).expanduser() / "registry/src"
    pattern = f"*/burn-nn-0.{minor}.?/src" if minor >= 19 else f"*/burn-core-0.{minor}.?/src/nn"
    if not (folder := next(registry.glob(pattern), None)):
        pytest.skip("Cargo has not fetched this release of Burn")
    # Seen through a link, the layers are a crate of their own, and `Param` is Burn's.
    (tmp_path / "nn").symlink_to(folder)
    schemas, release = read_rust(str(tmp_path / "nn")), RELEASES[minor]
    assert len(schemas) > 25
    for schema in schemas:
        ours = spelled(types.Builtin(schema.root.name), release)
        assert ours == spelled(schema.root, release), schema.origin


@pytest.fixture
def convert(tmp_path):
    """Gives the `item` of a MessagePack result, and the notices."""

    def run(source, schema, to="mpk", **options):
        if isinstance(schema, str):
            (tmp_path / "model.rs").write_text(schema)
            schema = tmp_path / "model.rs"
        source = safetensors.numpy.save(source) if isinstance(source, dict) else source
        out = io.BytesIO()
        report = burnstore.convert(source, out, to=to, schema=schema, **options)
        item = msgpack.unpackb(out.getvalue())["item"] if to == "mpk" else None
        return item, "\n".join(report.notices)

    return run


@pytest.mark.parametrize(("burn", "pair"), [("0.20", [None, None]), ("0.21", None)])
def test_flat_tensors_get_constants_and_absent_options(burn, pair, convert):
    code = module("size: (usize, usize), conv: Conv2d<B>, head: Option<Linear<B>>, act: Relu")
    item, _ = convert({"conv.weight": KERNEL}, code, burn=burn)
    assert list(item) == ["size", "conv", "head", "act"]
    assert item["conv"].pop("weight")["param"]["bytes"] == KERNEL.tobytes()
    arrays = dict.fromkeys(["stride", "kernel_size", "dilation"], pair)
    conv = {"bias": None, **arrays, "groups": None, "padding": None}
    assert item == {"size": pair, "conv": conv, "head": None, "act": None}


@pytest.mark.parametrize("to", ["mpk", "bin", "bpk", "safetensors"])
def test_any_conversion_is_checked(to, convert):
    code = module("w: Param<Tensor<B, 1>>", "Small") + module("encoder: Linear<B>, head: Linear<B>")
    with pytest.raises(SchemaError) as raised:
        convert({"encodr.weight": W, "head.weight": VECTOR}, code, to)
    assert raised.value.details == (
        "missing: encoder.weight (nearest: encodr.weight)",
        "unused: encodr.weight (nearest: encoder.weight)",
        "misshapen: head.weight is f32 [2], and the schema has rank 2",
    )


def test_a_collapsed_field_passes_a_check_but_fits_no_record_of_0_21(convert):
    code = "type Hidden = Linear<NdArray>;" + module("a: Hidden, b: Linear<B>")
    arrays = {"a.weight": W, "b.weight": W}
    convert(arrays, code, "bpk")
    assert convert(arrays, code, burn="0.20")[0]["a"]["bias"] is None
    with pytest.raises(SchemaError, match="a: Burn 0.21 stores nothing for this field"):
        convert(arrays, code)


def test_what_no_tensor_shows_is_asked_for(convert):
    with pytest.raises(SchemaError, match="sizes: the length of this Vec"):
        convert({"fc.weight": W}, module("fc: Linear<B>, sizes: Vec<usize>"), burn="0.20")
    with pytest.raises(SchemaError, match="act: which of Gelu, Relu"):
        convert({"fc.weight": W}, module("fc: Linear<B>, act: Activation<B>"))
    code = "#[derive(Module)] enum Layer<B: Backend> { Act(Relu), Dense(Linear<B>) }"
    arguments = {"all.1.Dense.weight": W}, code + module("all: Vec<Layer<B>>")
    with pytest.raises(burnstore.ConversionError, match="last one that holds a tensor: all"):
        convert(*arguments)
    assert convert(*arguments, accept="defaults")[0]["all"][0] == {"Act": None}


def test_a_value_with_no_place_is_not_dropped(convert):
    source = bpk({"fc.weight": W}, scalars={"epoch": {"UInt": 3}})
    with pytest.raises(burnstore.ConversionError, match='exclude="epoch"'):
        convert(source, module("fc: Linear<B>"))


def test_a_raw_identifier_loses_its_prefix_in_a_record(convert):
    assert list(convert(bpk({"r#in.weight": W}), module("r#in: Linear<B>"))[0]) == ["in"]


def test_a_tuple_without_indices_as_0_19_names_it(convert):
    arrays = {"pair.weight": W, "pair.gamma": VECTOR}
    item, _ = convert(arrays, module("pair: (Linear<B>, RmsNorm<B>)"))
    assert [next(iter(each)) for each in item["pair"]] == ["weight", "gamma"]
    with pytest.raises(SchemaError, match=r"missing: pair\.\{0\.\.1\}\.weight"):
        convert({"pair.weight": W}, module("pair: (Linear<B>, Linear<B>)"))


def test_a_module_that_the_release_lacks(convert):
    with pytest.raises(ConversionError, match="Burn 0.13 has no Conv3d"):
        convert({"c.weight": KERNEL[None]}, module("c: Conv3d<B>"), burn="0.13")


def test_an_unknown_type_is_not_hidden_by_a_smaller_struct(convert):
    code = module("w: Linear<B>", "Part") + module("a: Part<B>, b: Mystery<B>")
    with pytest.raises(SchemaError, match="model.rs:7: the type `Mystery<B>`"):
        convert({"a.w.weight": W, "b.w": W}, code, "bpk")


def test_roots_that_fit_differently_need_a_name(convert):
    code = module("fc: Linear<B>") + module("fc: Linear<B>, act: Relu", "Other")
    with pytest.raises(SchemaError, match="root="):
        convert({"fc.weight": W}, code)
    assert "act" in convert({"fc.weight": W}, code, root="Other")[0]


def test_a_record_as_schema_serves_another_release(convert):
    norm = {"gamma": param(VECTOR), "beta": None, "num_channels": None, "epsilon": None}
    item = {"norm": norm | {"affine": None}, "sizes": [None, None], "act": {"Relu": None}}
    result, _ = convert({"norm.gamma": VECTOR}, mpk(item), burn="0.13")
    assert result["norm"]["group_norm"]["gamma"]["param"]["value"] == VECTOR.tolist()
    assert (result["sizes"], result["act"]) == ([None, None], {"Relu": None})
    with pytest.raises(SchemaError, match=r"\[3\], and the schema has \[2\]"):
        convert({"norm.gamma": weights(3)}, mpk(item))


def test_roots_that_differ_only_in_constants_give_one_flat_file(convert):
    code = module("fc: Linear<B>") + module("fc: Linear<B>, act: Relu", "Other")
    convert({"fc.weight": W}, code, "bpk")
    record = mpk({"fc": {"weight": param(W), "bias": None}})
    assert list(convert(record, code)[0]) == ["fc"]


def test_a_stray_name_does_not_make_a_part_the_root(convert):
    code = module("norm: RmsNorm<B>, fc: Linear<B>", "Head") + module("a: Linear<B>, head: Head<B>")
    arrays = {"norm.gamma": VECTOR, "x.weight": W, "y.weight": W, "z.weight": W}
    with pytest.raises(SchemaError, match="do not fit Model"):
        convert(arrays, code, "bpk")
    with pytest.raises(SchemaError, match="do not fit Head"):
        convert({"net.norm.gamma": VECTOR, "net.fc.weight": W}, code, "bpk")


def linears(names, shape):
    return {f"m.{name}.weight": shape for name in names.split()}


GATES = "input_gate forget_gate output_gate cell_gate"
LSTM = linears(" ".join(f"{gate}.input_transform" for gate in GATES.split()), (2, 3))
LSTM |= linears(" ".join(f"{gate}.hidden_transform" for gate in GATES.split()), (3, 3))
NORM = dict.fromkeys(("m.gamma", "m.beta", "m.running_mean", "m.running_var"), (3,))


@pytest.mark.parametrize(
    ("kind", "shapes", "wrong"),
    [
        ("Linear", {"m.weight": (2, 3), "m.bias": (3,)}, {"m.bias": (4,)}),
        ("Linear", {"m.weight": (3, 2), "m.bias": (3,)}, {"m.bias": (4,)}),  # the column layout
        ("Conv1d", {"m.weight": (4, 2, 3), "m.bias": (4,)}, {"m.bias": (2,)}),
        ("ConvTranspose1d", {"m.weight": (4, 3, 1), "m.bias": (6,)}, {"m.bias": (9,)}),
        ("BatchNorm", NORM, {"m.gamma": (2,)}),
        ("MultiHeadAttention", linears("query key value output", (4, 4)), linears("key", (4, 2))),
        ("Lstm", LSTM, linears("input_gate.hidden_transform", (2, 3))),
    ],
)
def test_shapes_that_no_config_gives(kind, shapes, wrong, convert):
    def check(shapes):
        convert({name: weights(*shape) for name, shape in shapes.items()}, code, "bpk")

    code = module(f"m: {kind}<B>")
    check(shapes)
    with pytest.raises(SchemaError, match=f"misshapen: {next(iter(wrong))} is f32"):
        check(shapes | wrong)


def test_an_lstm_may_lose_its_forget_gate_for_0_22(convert):
    arrays, code = {name: weights(*shape) for name, shape in LSTM.items()}, module("m: Lstm<B>")
    record = io.BytesIO()
    burnstore.save(arrays, record, to="bpk")
    for source in (arrays, record.getvalue()):
        convert(source, code, "bpk", exclude="*.forget_gate.*", burn="0.22")
    with pytest.raises(SchemaError, match="missing: m.forget_gate"):
        convert(arrays, code, "bpk", exclude="*.forget_gate.*", burn="0.21")


def test_the_modules_of_0_22_are_known():
    registry = Path(os.environ.get("CARGO_HOME", "~/.cargo")).expanduser() / "registry/src"
    if not (folder := next(registry.glob("*/burn-nn-0.22.?/src"), None)):
        pytest.skip("Cargo has not fetched this release of Burn")
    code = "\n".join(path.read_text(encoding="utf-8") for path in folder.rglob("*.rs"))
    derived = r"^#\[derive\([^)]*Module[^)]*\)\]\n(?:#.*\n)*pub "
    names = re.findall(derived + r"(?:struct|enum) (\w+)", code, re.MULTILINE)
    assert len(names) > 80
    assert [name for name in names if builtin_type(name, 22) is None] == []
    enums = re.findall(derived + r"enum (\w+) \{([^}]*)\}", code, re.MULTILINE)
    assert len(enums) == 2
    for name, body in enums:
        variants = re.findall(r"^ +(\w+)\(", body, re.MULTILINE)
        assert list(dict(builtin_type(name, 22).variants)) == variants
