"""The docs' examples pass mypy and pyright, and every public name completes in an editor.

Each test skips without its tool. `pip install -e .[editors]` installs them all.
"""

import inspect
import json
import os
import re
import subprocess
import sys
import textwrap

import pytest
from project.test_docs import BLOCK, PAGES
from support import ROOT

import burnstore
from burnstore import nn
from burnstore.burn_api.module.fields import has_backend
from burnstore.releases.modules import CONSTANTS, ENUMS, MODULES

NN_NAMES = sorted(name for name, value in vars(nn).items() if isinstance(value, type))
PUBLIC = {name: getattr(burnstore, name) for name in burnstore.__all__}
PUBLIC |= {f"nn.{name}": getattr(nn, name) for name in NN_NAMES}
# What the examples import only to show how it goes with burnstore.
UNTYPED = ("torch", "dask", "distributed", "hypothesis", "matplotlib", "transformers")
USERS_MODULE = """
from typing import assert_type

import numpy as np
import burnstore
from burnstore import Module, nn


class Block(nn.Enum):
    Conv: nn.Conv2d
    Dense: nn.Linear


class Net(Module):
    blocks: list[Block]
    rnn: nn.Lstm
    encoder: nn.TransformerEncoder
    table: nn.Param
    steps: nn.Param[int]
    head: nn.Linear | None = None
    dropout: nn.Dropout = nn.Dropout(0.1)


net = Net(
    [Block.Conv(nn.Conv2d(1, 8, 3)), Block.Dense(nn.Linear(4, 4))],
    nn.Lstm(3, 4),
    nn.TransformerEncoder(8, 16, 2, 2),
    table=nn.Param(np.ones(3)),
    steps=nn.Param([0]),
)
others = nn.ConvTranspose2d([1, 8], [3, 3]), nn.BiGru(3, 4), nn.Activation.Relu(), nn.Relu()
assert_type(net.rnn.cell_gate.input_transform.weight, nn.Param[float])
assert_type(net.encoder.layers[0].mha.query.weight.shape, tuple[int, ...])
net.encoder.layers[0].norm_1.gamma.value[:] = net.rnn.cell_gate.input_transform.bias.value[0]
assert_type(net.load_record(net.into_record()), Net)
assert_type(burnstore.diff(net.into_record(), net.into_record()), burnstore.Comparison)
"""
MISTAKES = [
    "nn.Conv2d(1, 8, 3, bias='no')",
    "nn.Dropuot(0.1)",
    "Net(blocks=[])",
    "Block.Dense(nn.Conv2d(1, 8, 3))",
    "net.rnn.cell_gate.input_transform.weight.values",
    "burnstore.load('a', dtyp='f16')",
]


@pytest.fixture(scope="module")
def scripts(tmp_path_factory):
    """A script for each page, with its code on the page's own lines, and some of a user."""
    folder = tmp_path_factory.mktemp("scripts")
    for page in PAGES:
        text, code = page.read_text(), ""
        for block in (each for each in BLOCK.finditer(text) if each[2].startswith("python")):
            code += "\n" * (text.count("\n", 0, block.start(3)) - code.count("\n"))
            code += textwrap.dedent(block[3])
        if code:
            name = "_".join(page.relative_to(ROOT).with_suffix("").parts).replace("-", "_")
            (folder / f"{name}.py").write_text(code)
    for example in (ROOT / "examples").glob("*.py"):
        (folder / f"example_{example.name}").write_text(example.read_text())
    (folder / "users_module.py").write_text(USERS_MODULE)
    mistakes = ["from users_module import *", "import burnstore; from burnstore import nn"]
    (folder / "mistakes.py").write_text("\n".join([*mistakes, *MISTAKES, ""]))
    names = ["import burnstore", *(f"reveal_type(burnstore.{name})" for name in PUBLIC)]
    (folder / "names.py").write_text("\n".join([*names, ""]))
    return folder


def assert_only_the_mistakes(errors):
    """`errors` are (script, line, message)."""
    is_about_untyped = re.compile("|".join(f'"{name}[."]' for name in UNTYPED)).search
    found = [each for each in errors if each[0] != "mistakes" and not is_about_untyped(each[2])]
    assert not found, "\n".join(map(str, found))
    assert {MISTAKES[line - 3] for name, line, _ in errors if name == "mistakes"} == set(MISTAKES)


def run(*arguments, cwd):
    environment = os.environ | {"MYPYPATH": str(ROOT), "PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}
    command = [sys.executable, "-m", *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True).stdout


def test_mypy(scripts):
    pytest.importorskip("mypy")
    (scripts / "mypy.ini").write_text(
        "[mypy]\nfollow_imports = silent\ncheck_untyped_defs = True\n"
        "[mypy-users_module]\ndisallow_any_generics = True\ndisallow_untyped_calls = True\n"
        f"[mypy-{','.join(f'{name}.*' for name in UNTYPED)}]\nfollow_imports = skip\n"
    )
    found = re.findall(r"^(\w+)\.py:(\d+): error: (.*)", run("mypy", ".", cwd=scripts), re.M)
    assert_only_the_mistakes([(name, int(line), text) for name, line, text in found])


def test_pyright(scripts):
    pytest.importorskip("pyright")
    (scripts / "pyrightconfig.json").write_text(json.dumps({"extraPaths": [str(ROOT)]}))
    printed = run("pyright", "--outputjson", "--pythonpath", sys.executable, cwd=scripts)
    found = {"error": [], "warning": [], "information": []}
    for each in json.loads(printed[printed.index("{\n") :])["generalDiagnostics"]:
        script = os.path.basename(each["file"]).removesuffix(".py")
        found[each["severity"]].append(
            (script, each["range"]["start"]["line"] + 1, each["message"])
        )
    assert_only_the_mistakes(found["error"])
    revealed = [text for script, _, text in found["information"] if script == "names"]
    assert len(revealed) == len(PUBLIC)
    assert [text for text in revealed if re.search(r'is "(Any|Unknown|\(\.\.\.\).*)"$', text)] == []


def test_jedi_completes_every_name_with_its_signature():
    jedi = pytest.importorskip("jedi")
    project = jedi.Project(ROOT)

    def script(code):
        return jedi.Script(f"import burnstore\n{code}", project=project)

    def completions(code):
        return {each.name for each in script(code).complete()}

    assert completions("burnstore.") >= set(burnstore.__all__)
    assert completions("burnstore.nn.") >= set(NN_NAMES)
    assert completions("burnstore.open('a').") >= {"metadata", "close"}
    assert completions("burnstore.diff('a', 'b').tensors[0].") >= {"rms_error", "cosine"}
    assert completions("burnstore.nn.Conv2d(1, 8, 3).weight.") >= {"value", "id"}
    # Jedi reads no TypedDict of keywords, so it has those only from the running function.
    running = jedi.Interpreter("convert('a', 'b', dty", [{"convert": burnstore.convert}])
    assert [each.name for each in running.complete()] == ["dtype="]
    wrong = {}
    for name, value in PUBLIC.items():
        if not callable(value) or issubclass(value if type(value) is type else type, BaseException):
            continue
        shown = [
            [p.name for p in each.params] for each in script(f"burnstore.{name}(").get_signatures()
        ]
        expected = [
            p.name
            for p in inspect.signature(value).parameters.values()
            if p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD
        ]
        if not any(names[: len(expected)] == expected for names in shown):
            wrong[name] = shown
    assert wrong == {}


def test_ipython_completes_the_names_of_tensors():
    completer = pytest.importorskip("IPython.core.completer")
    checkpoint = burnstore.open(ROOT / "examples" / "model-full.mpk")
    with checkpoint, completer.provisionalcompleter():
        shell = pytest.importorskip("IPython").InteractiveShell()
        shell.user_ns["checkpoint"] = checkpoint
        line = 'checkpoint["fc1'
        found = {each.text for each in shell.Completer.completions(line, len(line))}
    assert found >= {"fc1.weight", "fc1.bias"}


def test_nn_has_every_built_in_module():
    names = {row[0] for row in MODULES + ENUMS}.union(*map(str.split, CONSTANTS.values()))
    assert names <= set(NN_NAMES)


@pytest.mark.parametrize("name", NN_NAMES)
def test_the_annotations_of_a_built_in_are_its_fields_that_hold_tensors(name):
    cls = getattr(nn, name)
    if getattr(cls, "_builtin", None) and not cls._is_enum:
        bases = cls.__mro__[: cls.__mro__.index(nn.Module)]
        annotated = {field for each in bases for field in inspect.get_annotations(each)}
        holding = {field for field, spec in cls._specs.items() if holds_tensors(spec)}
        assert {field for field in annotated if not field.startswith("_")} == holding


def holds_tensors(spec):
    is_activation = spec is nn.Activation
    return has_backend(spec) and not is_activation
