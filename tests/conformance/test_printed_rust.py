"""Burn compiles what `burnstore schema --rust` prints, and loads the checkpoint strictly."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from conformance.live import TARGET, require_burn
from schema.checkpoints import MODELS, write_model
from support import ROOT, assert_same, ignoring_notices

import burnstore
from burnstore.cli import main

RECORDS = {"mixed": "0.21/mixed-full.json", "awkward": "0.13/awkward-full.mpk"}
PRELUDES = {
    "0.21": ("burn_store", "::<burn::backend::NdArray>"),
    "0.22": ("burn::store", ""),
}
ROUND_TRIP = """
    let mut model = {name}::init{backend}(&Default::default());
    let result = model.load_from(&mut BurnpackStore::from_file("{name}.bpk")).expect("{name}");
    assert!(result.missing.is_empty() && result.unused.is_empty(), "{name}: {{result:?}}");
    model.save_into(&mut BurnpackStore::from_file("{name}.back.bpk")).unwrap();
"""


def run(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def sources(folder):
    """Each checkpoint, and whether it is PyTorch's."""
    yield from ((name, write_model(name, folder), True) for name in MODELS)
    yield from ((name, ROOT / "tests/fixtures" / path, False) for name, path in RECORDS.items())
    with ignoring_notices():
        imported = burnstore.load(folder / "long.safetensors", from_pytorch=True)
        bare = burnstore.load(folder / "language.safetensors", from_pytorch=True, norm_first=False)
    bare |= {"steps": np.arange(3, dtype=np.int32), "mask": np.eye(2, dtype=bool)}
    for name, arrays in (("long_in_burn", imported), ("without_kinds", bare)):
        with ignoring_notices():
            burnstore.save(arrays, folder / f"{name}.source.bpk")
        yield name, folder / f"{name}.source.bpk", False


@pytest.mark.parametrize("release", PRELUDES)
def test_the_checkpoint_loads_into_the_printed_structs(release, tmp_path):
    require_burn(release)
    (tmp_path / "src").mkdir()
    names = []
    for name, source, is_torch in sources(tmp_path):
        options = ["--burn", release, *["--from-pytorch", "--no-norm-first"] * is_torch]
        (rust := tmp_path / "src" / f"{name}.rs").write_text(
            run("schema", source, "--rust", *options)
        )
        run("convert", source, tmp_path / f"{name}.bpk", "--schema", rust, *options)
        names.append(name)

    # The same dependencies and target folder, so that Burn is not built again.
    suffix = release.replace(".", "_")
    crate, (store, backend) = Path(__file__).parent / f"v{suffix}", PRELUDES[release]
    manifest = re.sub(r"\[\[bin\]\]\n(.+\n)*", "", (crate / "Cargo.toml").read_text())
    program = f'[[bin]]\nname = "printed_{suffix}"\npath = "src/main.rs"\n'
    (tmp_path / "Cargo.toml").write_text(f"{manifest}\n{program}")
    shutil.copy(crate / "Cargo.lock", tmp_path)
    modules = "".join(f"mod {name};\n" for name in names)
    body = "".join(ROUND_TRIP.format(name=name, backend=backend) for name in names)
    imports = "#![deny(warnings)]\n#![allow(non_snake_case)]\n"
    imports += f"use {store}::{{BurnpackStore, ModuleSnapshot}};\n"
    (tmp_path / "src/main.rs").write_text(f"{imports}{modules}fn main() {{{body}}}\n")
    command = ["cargo", "run", "--locked", "--quiet", "--target-dir", TARGET]
    subprocess.run(command, cwd=tmp_path, check=True)

    for name in names:
        assert_same(*(burnstore.load(tmp_path / f"{name}{end}.bpk") for end in (".back", "")))
