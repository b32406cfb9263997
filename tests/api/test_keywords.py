"""Every option is typed, listed by `help`, and checked."""

import gc
import inspect
import io
import pydoc
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields

import numpy as np
import pytest
from support import ROOT, bpk, ignoring_notices

import burnstore
from burnstore import TensorSnapshot
from burnstore.cli.convert import convert
from burnstore.pipeline.keywords import BatchKeywords
from burnstore.pipeline.options import Options

DATA = bpk({"fc.weight": np.ones((2, 2), "f4")})
FUNCTIONS = ["open", "load", "save", "convert", "convert_many", "load_into"]


def test_flags_keywords_and_options_are_one_list():
    keywords = set(inspect.signature(burnstore.convert_many).parameters) - {"sources", "executor"}
    flags = {each.name for each in convert.params} - {"paths", "no_sync"}
    assert flags | {"sync", "progress", "storage_options"} == keywords
    assert BatchKeywords.__annotations__.keys() <= {field.name for field in fields(Options)}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_help_lists_the_keywords(name):
    text = pydoc.render_doc(getattr(burnstore, name))
    assert "exclude" in text and "source_burn" in text and "**options" not in text


@pytest.mark.parametrize(
    "options",
    [{"overwrite": "no"}, {"sync": "false"}, {"half": [1]}, {"include": 3}, {"root": 1}, {"to": 3}],
)
def test_a_wrong_value_is_an_error(options, tmp_path):
    with pytest.raises(ValueError, match="not a valid value|not a known format"):
        burnstore.convert(DATA, tmp_path / "a.bpk", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("setting", ["overwrite", "allow_partial", "validate"])
def test_a_stores_settings_are_checked_too(setting):
    with pytest.raises(ValueError, match="not a valid value"):
        burnstore.BurnpackStore.from_bytes(**{setting: "no"})


def test_mypy_rejects_just_the_wrong_calls(tmp_path):
    pytest.importorskip("mypy")
    right = [
        "load('a', dtype='f16', include=['x'], rename={'a': 'b'}, kind=[('a', 'Linear')])",
        "load('a', dtype=np.float16, limits=Limits(depth=3))",
        "convert('a', 'b', to='mpk.gz', burn='0.20', overwrite=True, on_overflow='clamp')",
    ]
    wrong = [
        "load('a', dtyp='f16')",
        "load('a', dtype='f17')",
        "load('a', overwrite=True)",
        "save({}, 'a', overwrite='no')",
        "convert('a', 'b', burn=0.21)",
        "convert_many('a', 'b', to='onnx')",
        "load_into(None, 'a', fuse=True)",
    ]
    lines = ["import numpy as np; from burnstore import *", *right, *wrong]
    (script := tmp_path / "script.py").write_text("\n".join(lines))
    # In this process, mypy would leave the recursion limit raised for later tests.
    command = [sys.executable, "-m", "mypy", script, "--follow-imports=silent"]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.splitlines()
    errors = [line.partition("script.py:")[2] for line in printed if ": error:" in line]
    assert {lines[int(error.partition(":")[0]) - 1] for error in errors} == set(wrong)


@pytest.mark.parametrize("text", [r"net.\1", "net.$1", "net.${1}", "net.${top}"])
def test_a_rename_takes_pythons_groups_and_rusts(text):
    assert list(burnstore.load(DATA, rename={"^(?P<top>fc)": text})) == ["net.fc.weight"]


@pytest.mark.parametrize("given", [-1, 2**64, 1.5])
def test_an_id_that_no_file_can_hold_is_refused(given):
    with pytest.raises(ValueError, match="not a u64"):
        TensorSnapshot.from_array("w", np.ones(2), given)


@pytest.mark.parametrize("to", ["bpk", "mpk", "safetensors"])
def test_numpys_integers_are_ids(to):
    tensor = TensorSnapshot.from_array("w", np.ones(2), np.uint64(2**64 - 1))
    with ignoring_notices():
        burnstore.save({"w": tensor}, output := io.BytesIO(), to=to)
    assert burnstore.open(output.getvalue())["w"].param_id == 2**64 - 1


@pytest.mark.parametrize("place", ["no-such-scheme://bucket/a.bpk"])
def test_a_url_never_becomes_a_folder(place, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(burnstore.BurnstoreError):
        burnstore.convert(DATA, place)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("enabled", [True, False])
def test_threads_leave_the_collector_as_it_was(enabled, monkeypatch):
    isenabled = gc.isenabled
    monkeypatch.setattr(gc, "isenabled", lambda: (isenabled(), time.sleep(1e-4))[0])
    (gc.enable if enabled else gc.disable)()
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda _: burnstore.load(DATA), range(400)))
        assert isenabled() is enabled
    finally:
        gc.enable()


def test_an_adapters_overflow_names_the_adapters_own_keyword():
    linear = burnstore.nn.Linear(1, 1)
    linear.weight = np.full((1, 1), 1e6, "f4")
    adapter = burnstore.HalfPrecisionAdapter(on_overflow="error")
    with pytest.raises(burnstore.BurnstoreError, match='on_overflow="clamp"') as caught:
        linear.save_into(burnstore.BurnpackStore.from_bytes(to_adapter=adapter))
    assert "--keep" not in str(caught.value)
