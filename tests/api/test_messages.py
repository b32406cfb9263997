"""Messages speak in keywords to Python and in flags to a shell, and either can be pasted."""

import pickle
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner
from support import bpk

import burnstore
from burnstore.cli import main
from burnstore.core.messages import Message, Placeholder, Use, for_shell

HALF = {"fc.weight": np.ones((2, 3), "f2")}
AWKWARD = ["it's", 'a "b"', "a b", "$HOME", "`x`", "a\\b", "*", "--keep", "{}", "é", "", "a;b"]


@pytest.mark.parametrize(
    ("message", "flags", "keywords"),
    [
        (Use(dtype="f32"), "--dtype f32", 'dtype="f32"'),
        (Use(norm_first=False), "--no-norm-first", "norm_first=False"),
        (Use(kind=("a.*", "Linear")), "--kind 'a.*' Linear", 'kind={"a.*": "Linear"}'),
        (Use(exclude=["a", "c d"]), "--exclude a --exclude 'c d'", 'exclude=["a", "c d"]'),
        (Use(block=0, half=True), "--block 0 --half", "block=0, half=True"),
        (Use(limits="depth=300"), "--limit depth=300", "limits=Limits(depth=300)"),
        (Use(merge_lora=Placeholder("ALPHA")), "--merge-lora ALPHA", "merge_lora=ALPHA"),
        (Message("pass {kind} or {schema}"), "pass --kind or --schema", "pass kind= or schema="),
        (Message("{}: {}", "--keep", Use(half=True)), "--keep: --half", "--keep: half=True"),
    ],
)
def test_a_message_has_both_spellings(message, flags, keywords):
    for each in (message, pickle.loads(pickle.dumps(message))):
        assert (for_shell(each), each) == (flags, keywords)


@pytest.mark.parametrize("text", AWKWARD)
def test_a_pasted_value_is_the_value(text):
    use = Use(rename=(text, text))
    assert eval(f"dict({use})") == {"rename": {text: text}}
    assert shlex.split(for_shell(use)) == ["--rename", text, text]


@pytest.mark.skipif(sys.platform == "win32" or not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize("text", ["a\x1b[31mb", "a\nb'\\", "\u202eé"])
def test_a_value_that_cannot_be_shown_is_escaped_for_the_shell(text):
    flags = for_shell(Use(exclude=text))
    assert flags.isprintable()
    shown = subprocess.run(["bash", "-c", f"printf '%s|' {flags}"], capture_output=True, check=True)
    assert shown.stdout.decode() == f"--exclude|{text}|"


def test_a_pasted_answer_settles_the_question(tmp_path):
    state = {"it's.weight": np.ones((2, 2), "f4")}
    with pytest.raises(burnstore.BurnstoreError) as caught:
        burnstore.save(state, tmp_path / "a.bpk", from_pytorch=True)
    [question] = pickle.loads(pickle.dumps(caught.value)).questions
    assert question.name == "kind" and "it's.weight" in question.text
    pasted = eval(f"dict({question.answers[0]})")
    burnstore.save(state, tmp_path / "a.bpk", from_pytorch=True, **pasted)
    assert list(burnstore.load(tmp_path / "a.bpk")) == list(state)


def test_no_full_stop_follows_a_value_to_paste():
    hint = Message("Use {rename}", rename=("^a", "a.B."))
    assert for_shell(str(burnstore.BurnstoreError("no", hint=hint))).endswith(" a.B.")
    assert str(burnstore.BurnstoreError("no", hint="Try again")) == "no. Try again."


@pytest.mark.parametrize("name", ["--keep", "x --dtype f32", "x; pass --half", "{dtype}", "{"])
def test_a_tensor_that_is_named_like_an_option_keeps_its_name(name, tmp_path):
    source = bpk({name: np.ones(2, "f4")})
    [notice] = burnstore.convert(source, tmp_path / "a.bpk", half=True).notices
    assert f"holds {name}," in notice and f"holds {name}," in for_shell(notice)
    assert notice.startswith("half=True ") and for_shell(notice).startswith("--half ")


@pytest.mark.parametrize("jobs", [1, 2])
def test_each_front_speaks_to_its_own_reader(tmp_path, jobs):
    (run := tmp_path / "run").mkdir()
    for name in "ab":
        (run / f"{name}.bpk").write_bytes(bpk(HALF))
    command = ["convert", run, "--out-dir", tmp_path / "shell", "--to", "bpk", "-j", jobs]
    output = CliRunner().invoke(main, list(map(str, command))).output
    assert "pass --dtype f32" in output and "dtype=" not in output
    for report in burnstore.convert_many(run, tmp_path / "python", to="bpk", jobs=jobs):
        assert 'pass dtype="f32"' in report.notices[0] and "--" not in report.notices[0]
