"""Every front gives the same result for the same input and options."""

import io

import numpy as np
import pytest
from click.testing import CliRunner
from safetensors.numpy import save_file
from support import ROOT, assert_same, ignoring_notices

import burnstore
from burnstore import nn
from burnstore.cli import main

FIXTURES = ROOT / "tests" / "fixtures"
MODELS = ROOT / "tests" / "conformance" / "program" / "models"
MIXED, ADAM = "0.21/mixed-full.mpk", "0.21/optimizer-adam-full.mpk"
CASES = [
    (MIXED, {}),
    (MIXED, {"dtype": "f16", "keep": ["*bias"]}),
    (MIXED, {"half": True, "exclude": ["*.running_*"]}),
    (MIXED, {"rename": [("^([a-z]+)", "net.$1")]}),
    (MIXED, {"to_pytorch": True}),
    (
        "0.21/layers-full.mpk",
        {"to_pytorch": True, "fuse": True, "dtype": "bf16", "norm_first": True},
    ),
    ("0.21/layers-full.mpk", {"to_pytorch": True, "fuse": True, "norm_first": True}),
    ("0.21/mixed-full.bin", {"schema": MODELS / "mixed.rs", "include": ["*weight"]}),
    ("0.21/quantized-full.mpk", {"dequantize": True}),
    ("torch/training.pt", {"key": "model", "from_pytorch": True}),
    (ADAM, {"optimizer_dtype": "f64"}),
    (ADAM, {"schema": MODELS / "mlp.rs"}),
    ("0.22/optimizer-lbfgs-full.bpk", {"optimizer_dtype": "f64"}),
]


def flags(options):
    for name, value in options.items():
        for each in value if isinstance(value, list) else [value]:
            yield f"--{name.replace('_', '-')}"
            yield from () if each is True else each if isinstance(each, tuple) else [str(each)]


def facts(source, **options):
    with burnstore.open(source, **options) as checkpoint:
        tensors = {
            name: (each.dtype, each.shape, each.param_id, each.kinds, each.numpy().tobytes())
            for name, each in checkpoint.items()
        }
        return tensors, checkpoint.kind


@pytest.mark.parametrize(("source", "options"), CASES)
def test_the_functions_and_the_command_line_agree(source, options, tmp_path):
    source, paths = FIXTURES / source, [tmp_path / f"{n}.safetensors" for n in range(3)]
    reading = {name: options[name] for name in ("key",) if name in options}
    if source.suffix == ".bin":
        reading["schema"] = options["schema"]
    ran = CliRunner().invoke(main, ["convert", str(source), str(paths[0]), *flags(options)])
    assert ran.exit_code == 0, ran.output
    burnstore.convert(source, paths[1], **options)
    with ignoring_notices():
        with burnstore.open(source, **reading) as opened:
            rest = {name: value for name, value in options.items() if name not in reading}
            burnstore.save(opened, paths[2], **rest)
        assert_same(burnstore.load(source, **options), burnstore.load(paths[0]))
        assert facts(source, **options) == facts(paths[0])
    assert paths[0].read_bytes() == paths[1].read_bytes() == paths[2].read_bytes()


class Net(burnstore.Module):
    type: nn.Linear
    pair: tuple[nn.Linear, nn.Linear]
    mixed: tuple[nn.Linear, nn.LayerNorm]


def net():
    pair = nn.Linear(3, 3), nn.Linear(3, 3)
    return Net(nn.Linear(2, 3), pair, (nn.Linear(3, 3), nn.LayerNorm(3)))


def saved(model, to, **options):
    burnstore.save(model, output := io.BytesIO(), to=to, **options)
    return output.getvalue()


@pytest.mark.parametrize("burn", ["0.19", "0.20", "0.22"])
@pytest.mark.parametrize(
    ("store", "to"), [(burnstore.BurnpackStore, "bpk"), (burnstore.SafetensorsStore, "safetensors")]
)
def test_a_store_and_save_agree(store, to, burn):
    model, other = net(), net()
    model.save_into(filled := store.from_bytes(burn=burn))
    data = saved(model, to, burn=burn)
    assert facts(filled.get_bytes()) == facts(data)
    assert other.load_from(store.from_bytes(data, burn=burn)).unused == []
    assert saved(other, to, burn=burn) == data


@pytest.mark.parametrize("burn", ["0.13", "0.16", "0.21"])
@pytest.mark.parametrize(
    ("recorder", "to"),
    [
        (burnstore.NamedMpkFileRecorder, "mpk"),
        (burnstore.BinGzFileRecorder, "bin.gz"),
        (burnstore.PrettyJsonFileRecorder, "json"),
    ],
)
def test_a_recorder_and_save_agree(recorder, to, burn, tmp_path):
    model, half = net(), recorder(burnstore.HalfPrecisionSettings, burn=burn)
    half.record(model, tmp_path / "a")
    data = saved(model, to, burn=burn, dtype="f16")
    assert (tmp_path / f"a.{to}").read_bytes() == data
    loaded = {name: each.numpy() for name, each in half.load(tmp_path / "a", Net).items()}
    assert_same(loaded, burnstore.load(data, schema=Net))


def test_remapping_and_renaming_agree(tmp_path):
    """Scalars, kinds and the way back to PyTorch follow a tensor, whoever renames it."""
    state = {"h.c_fc.weight": np.ones((2, 4), "f4"), "h.c_fc.bias": np.ones(4, "f4")}
    state |= {"h.c_proj.weight": np.arange(4, dtype="f4").reshape(2, 2)}
    state |= {"h.c_proj.bias": np.ones(2, "f4")}
    save_file(state, tmp_path / "a.safetensors")
    arrays = burnstore.open(tmp_path / "a.safetensors", from_pytorch=True)
    data, rule = saved(arrays, "bpk", scalars={"h.steps": 3}), {"^h": "g"}
    with (
        burnstore.BurnpackStore.from_bytes(data, remap=rule) as store,
        burnstore.open(data, rename=rule) as renamed,
    ):
        remapped = store.get_all_snapshots()
        assert remapped.scalars == renamed.scalars == {"g.steps": 3}
        assert saved(remapped, "bpk") == saved(renamed, "bpk")
        back = burnstore.load(saved(remapped, "bpk"), to_pytorch=True, rename={"^g": "h"})
    assert_same(back, state)


def test_an_adapter_and_the_option_agree():
    model = net()
    adapter = burnstore.BurnToPyTorchAdapter()
    model.save_into(store := burnstore.SafetensorsStore.from_bytes(to_adapter=adapter))
    assert facts(store.get_bytes()) == facts(saved(model, "safetensors", to_pytorch=True))
