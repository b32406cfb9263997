"""`--burn` for releases that the live suite does not build, and what each release refuses."""

import msgpack
import numpy as np
import pytest
from conformance.frozen import MODELS, Fixture
from support import bpk_header, mpk, param, run_cli

import burnstore
from burnstore.core.errors import ConversionError, OptionError

pytestmark = pytest.mark.filterwarnings("ignore::burnstore.BurnstoreWarning")


def fixture(release, model, format="mpk"):
    return Fixture(release, model, "full", format).path


def fields_of(node):
    """The tree with only the keys of its tensors, and no ids."""
    if isinstance(node, dict):
        return {
            key: list(child) if key == "param" else key == "id" or fields_of(child)
            for key, child in node.items()
        }
    return [fields_of(child) for child in node] if isinstance(node, list) else node


def item_of(path):
    return msgpack.unpackb(path.read_bytes())["item"]


@pytest.mark.parametrize("source", ["0.13", "0.14", "0.21"])
@pytest.mark.parametrize("target", ["0.13", "0.14", "0.19", "0.21"])
def test_built_in_modules_get_the_fields_of_the_release(source, target, tmp_path):
    burnstore.convert(
        fixture(source, "layers"), tmp_path / "out.mpk", burn=target, accept="changed-module"
    )
    ours, burns = (item_of(path) for path in (tmp_path / "out.mpk", fixture(target, "layers")))
    assert repr(fields_of(ours)) == repr(fields_of(burns))


@pytest.mark.parametrize("options", [{}, {"exclude": ["rms.*"]}, {"schema": MODELS / "layers.rs"}])
def test_instance_norm_of_0_13_gets_todays_names_in_a_burnpack(options, tmp_path):
    burnstore.convert(
        fixture("0.13", "layers"), tmp_path / "out.bpk", accept="changed-module", **options
    )
    todays = burnstore.load(fixture("0.22", "layers", "bpk"), exclude=options.get("exclude", []))
    with burnstore.open(tmp_path / "out.bpk") as ours:
        assert list(ours) == list(todays)
        assert ours["instance.gamma"].kind == "InstanceNorm"


def test_a_schema_tells_a_struct_of_ones_own_from_an_instance_norm(tmp_path):
    (tmp_path / "net.rs").write_text(
        "#[derive(Module)] struct Net<B: Backend> { block: Block<B> }"
        "#[derive(Module)] struct Block<B: Backend> { group_norm: GroupNorm<B> }"
    )
    source = mpk({"block": item_of(fixture("0.13", "layers"))["instance"]}, version="0.13.2")
    with pytest.raises(burnstore.BurnstoreError, match="InstanceNorm.*schema="):
        burnstore.convert(source, tmp_path / "guessed.bpk")
    burnstore.convert(source, tmp_path / "out.bpk", schema=tmp_path / "net.rs")
    assert "block.group_norm.gamma" in burnstore.load(tmp_path / "out.bpk")


@pytest.mark.parametrize("to", ["bpk", "safetensors"])
@pytest.mark.parametrize("release", ["0.19", "0.21"])
@pytest.mark.parametrize("model", ["mixed", "awkward"])
def test_a_store_gets_its_own_names_without_a_schema(model, release, to, tmp_path):
    burnstore.convert(fixture("0.21", model), tmp_path / f"out.{to}", burn=release)
    ours, burns = (
        burnstore.load(path) for path in (tmp_path / f"out.{to}", fixture(release, model, to))
    )
    assert sorted(ours) == sorted(burns)


def test_a_record_drops_the_prefix_of_a_raw_identifier(tmp_path):
    burnstore.convert(fixture("0.21", "awkward", "bpk"), tmp_path / "out.mpk", accept="defaults")
    assert next(iter(item_of(tmp_path / "out.mpk"))) == "type"


@pytest.mark.parametrize("to", ["bpk", "mpk"])
def test_a_schema_restores_the_tuple_indices_that_0_19_left_out(to, tmp_path):
    path = tmp_path / f"out.{to}"
    burnstore.convert(
        fixture("0.19", "mixed", "bpk"), path, burn="0.21", schema=MODELS / "mixed.rs"
    )
    assert list(burnstore.load(path)) == list(burnstore.load(fixture("0.21", "mixed", to)))


def test_a_tuple_whose_names_would_collide_in_0_19_is_refused(tmp_path):
    source = "#[derive(Module)] struct Net<B: Backend> { pair: (Embedding<B>, Embedding<B>) }"
    (tmp_path / "net.rs").write_text(source)
    halves = [{"weight": param(np.ones((2, 2), "f4"), each)} for each in ("00", "04")]
    with pytest.raises(
        ConversionError, match="pair.1.weight: .*both this tensor and pair.0.weight"
    ):
        burnstore.convert(
            mpk({"pair": halves}), tmp_path / "out.bpk", burn="0.19", schema=tmp_path / "net.rs"
        )


@pytest.mark.parametrize(("release", "tag"), [("0.20", "Bool"), ("0.21", {"Bool": "Native"})])
def test_a_mask_gets_the_tag_of_the_release(release, tag, tmp_path):
    burnstore.save({"mask": np.array([True, False])}, tmp_path / "out.bpk", burn=release)
    assert bpk_header((tmp_path / "out.bpk").read_bytes())["tensors"]["mask"]["dtype"] == tag


def test_the_types_of_gpus_become_plain_ones_for_an_older_release(tmp_path):
    burnstore.convert(fixture("0.21", "gpu"), tmp_path / "out.mpk", burn="0.16")
    item = item_of(tmp_path / "out.mpk")
    found = [
        (each["param"]["dtype"], each["param"]["bytes"]) for each in item["floats"] + item["bools"]
    ]
    assert found == [("F32", np.float32([1, -2]).tobytes()), ("Bool", b"\0\1"), ("Bool", b"\1\0")]


@pytest.mark.parametrize(
    ("release", "twin"), [("0.15", "0.16"), ("0.17", "0.19"), ("0.18", "0.19")]
)
def test_a_release_between_two_built_ones_gets_its_neighbours_layout(release, twin, tmp_path):
    path = tmp_path / "out.bin"
    burnstore.convert(
        fixture("0.21", "specials"), path, burn=release, schema=MODELS / "specials.rs"
    )
    stamp, _, ours = path.read_bytes().partition(b"\x15FullPrecisionSettings")
    assert (
        ours
        == fixture(twin, "specials", "bin").read_bytes().partition(b"\x15FullPrecisionSettings")[2]
    )
    assert stamp[-6:-2] == release.encode()


@pytest.mark.parametrize(
    ("source", "model", "target", "options", "message"),
    [
        ("0.14", "layers14", "0.13", {}, "conv3d: Burn 0.13 has no Conv3d"),
        ("0.16", "layers16", "0.14", {}, "deform: Burn 0.14 has no DeformConv2d"),
        ("0.20", "layers20", "0.19", {}, "cross: Burn 0.19 has no CrossAttention"),
        ("0.21", "layers21", "0.20", {}, "rnn: Burn 0.20 has no Rnn"),
        ("0.21", "dtypes", "0.15", {}, "ints.7: Burn 0.15 has no u16"),
        ("0.21", "mixed", "0.13", {"dtype": "bf16"}, "stem.conv.weight: .* no recorder for bf16"),
        ("0.21", "mixed", "0.13", {"half": True}, "stem.norm.gamma|cannot mix"),
    ],
)
def test_what_a_release_cannot_hold_is_refused_by_name(
    source, model, target, options, message, tmp_path
):
    with pytest.raises(ConversionError, match=message):
        burnstore.convert(fixture(source, model), tmp_path / "out.mpk", burn=target, **options)
    assert not list(tmp_path.iterdir())


def test_a_layer_norm_without_a_bias_is_refused_before_0_20(tmp_path):
    item = {"layer": item_of(fixture("0.20", "layers20"))["layer"]}
    with pytest.raises(ConversionError, match="missing: layer.beta"):
        burnstore.convert(mpk(item), tmp_path / "out.mpk", burn="0.19")


@pytest.mark.parametrize(
    ("to", "burn"),
    [("bpk", "0.18"), ("mpk", "0.22"), ("mpk", "0.12"), ("bpk", "0.24"), ("mpk", 0.2)],
)
def test_a_release_without_the_format_is_wrong_usage(to, burn, tmp_path):
    with pytest.raises(OptionError, match=str(burn)):
        burnstore.convert(fixture("0.21", "mixed"), tmp_path / f"out.{to}", burn=burn)


def test_the_command_line_takes_a_patch_release(tmp_path):
    result = run_cli("convert", fixture("0.21", "mixed"), tmp_path / "out.bpk", "--burn", "0.20.1")
    assert result.returncode == 0, result.stderr
    assert bpk_header((tmp_path / "out.bpk").read_bytes())["tensors"]["mask"]["dtype"] == "Bool"
