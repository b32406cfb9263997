"""Text from a file stays text: in hints, in plans, in reports and in printed Rust."""

import ast
import json
import random
import re
import shutil
import subprocess
import tomllib

import numpy as np
import pytest
from click.testing import CliRunner
from safetensors.numpy import save_file
from support import assert_same

import burnstore
from burnstore.cli import main
from burnstore.core.messages import for_shell
from burnstore.schema.rust import read_rust

PIECES = [
    *"'\"\\`$;&|<>#*?[]{}%!~=, \t\n\r\x1b\x7f\x85\xa0\u2028\u202eé名",
    *("$(touch ran)", "`touch ran`", "{i}", "{0}", "{tensors}", "[bold]", "*/", "/*", "//", '"""'),
    *("\x1b[2J", "\nversion = 2", "} fn evil() {", "--overwrite", "r#", "self", "a", "B", "7"),
]


def awkward_name(rng):
    return "".join(rng.choices(PIECES, k=rng.randint(1, 5)))


def run(*arguments):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert all(line.isprintable() for line in result.output.split("\n")), result.output
    return result


def pasted(answer):
    """The arguments that a real shell makes of an answer."""
    script = f"printf '%s\\0' {for_shell(answer)}"
    words = subprocess.run(["bash", "-c", script], capture_output=True, check=True).stdout
    return words.decode().split("\0")[:-1]


@pytest.mark.skipif(not shutil.which("bash"), reason="there is no bash to paste into")
@pytest.mark.parametrize("seed", range(40))
def test_names_stay_text(seed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = random.Random(seed)
    matrix, block = f"m{awkward_name(rng)}", f"b{awkward_name(rng)}"
    weight = np.arange(4, dtype="f4").reshape(2, 2)
    expected = {f"{matrix}.{layer}.weight": weight.T for layer in range(2)}
    state = dict.fromkeys(expected, weight) | {f"{block}.position_ids": np.arange(2)}
    save_file(state, "in.safetensors", {"format": "pt"})
    convert = ("convert", "in.safetensors", "out.bpk", "--overwrite", "--from-pytorch")

    assert run(*convert, "--save-plan", "open.toml").exit_code == 1
    assert list(tomllib.loads((tmp_path / "open.toml").read_text("utf-8"))["tensors"]) == [
        "question 1"
    ]
    with pytest.raises(burnstore.BurnstoreError) as caught:
        burnstore.load("in.safetensors", from_pytorch=True)
    answer = caught.value.questions[0].answers[0]
    kind = ast.literal_eval(answer.removeprefix("kind="))
    assert_same(burnstore.load("in.safetensors", from_pytorch=True, kind=kind), expected)
    flags = pasted(answer)
    assert run(*convert, *flags, "--save-plan", "plan.toml").exit_code == 0
    assert_same(burnstore.load("out.bpk"), expected)

    assert_same(burnstore.load("in.safetensors", plan="plan.toml"), expected)

    assert run(*convert, *flags, "--dry-run").exit_code == 0
    assert run("inspect", "out.bpk").exit_code == run("schema", "out.bpk").exit_code == 0
    batch = ("convert", "in.safetensors", "--out-dir", "out", "--to", "bpk")
    assert run(*batch, "--report", "report.json").exit_code == 1
    assert "kind" in json.dumps(json.loads((tmp_path / "report.json").read_bytes()))
    described = json.loads(run("inspect", "out.bpk", "--json").stdout)
    assert {each["name"] for each in described["tensors"]} == expected.keys()

    rust = run("schema", "in.safetensors", "--rust", "--from-pytorch", *flags).stdout
    assert rust.isascii() and re.findall(r"\bfn (\w+)", rust) == ["init"]
    (tmp_path / "model.rs").write_text(rust)
    assert read_rust("model.rs", "Model")
    assert not (tmp_path / "ran").exists()
