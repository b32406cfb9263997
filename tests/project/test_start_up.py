"""A plain command on a small file spends most of its time on imports, so it makes few."""

import subprocess
import sys

import pytest
from support import ROOT

MODEL = str(ROOT / "examples" / "model.mpk.gz")
LISTING_IMPORTS = """
import sys
from burnstore.__main__ import run
try:
    run()
finally:
    print("\\n", *sys.modules)
"""
NEVER = {
    *("numpy", "ml_dtypes", "rich", "tree_sitter", "portalocker", "fsspec"),
    *("hashlib", "multiprocessing", "concurrent.futures", "importlib.metadata", "zipfile"),
    "burnstore.batch.run",
    "burnstore.burn_api",
    "burnstore.cli.fuzz",
    "burnstore.formats.bincode",
    "burnstore.formats.pt",
    "burnstore.pytorch.importing",
    "burnstore.quantization.codes",
    "burnstore.schema.fit",
    "burnstore.schema.rust",
    "burnstore.training.schedulers",
}


@pytest.mark.parametrize(
    "arguments",
    [
        ["convert", MODEL, "model.bpk"],
        ["verify", MODEL],
        ["diff", MODEL, MODEL],
        ["diff", MODEL, str(ROOT / "examples" / "model-full.mpk"), "--atol", "1"],
        ["inspect", MODEL],
    ],
    ids=["convert", "verify", "diff of equals", "diff of a cast", "inspect"],
)
def test_a_plain_command_imports_nothing_heavy(arguments, tmp_path):
    command = [sys.executable, "-c", LISTING_IMPORTS, *arguments]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True)
    imported = set(result.stdout.splitlines()[-1].decode().split())
    assert "burnstore.formats.msgpack" in imported
    assert not imported & NEVER


def test_a_batch_with_nothing_to_do_does_not_import_the_pipeline(tmp_path):
    command = [sys.executable, "-c", LISTING_IMPORTS, "upgrade", str(ROOT / "examples"), "new"]
    runs = [subprocess.run(command, cwd=tmp_path, capture_output=True, check=True) for _ in "12"]
    assert [b"burnstore.pipeline.doors" in each.stdout for each in runs] == [True, False]
