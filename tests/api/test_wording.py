"""Messages speak in keywords to Python and in flags to a shell, and ask for nothing given."""

import inspect
import pickle
import re

import numpy as np
import pytest
from click.testing import CliRunner
from support import bpk

import burnstore
from burnstore.cli import main
from burnstore.core.errors import listing
from burnstore.core.notices import Notices
from burnstore.core.wording import ARGUMENTS, speaking
from burnstore.transforms.renames import compile_rename

HALF = {"fc.weight": np.ones((2, 3), "f2")}


def told(text, **given):
    notices = Notices()
    notices.given = given
    notices.add(text)
    return next(iter(notices))


def test_each_flag_of_convert_is_known_with_its_arguments():
    keywords = inspect.signature(burnstore.convert_many).parameters
    for option in main.commands["convert"].params:
        for flag in (name[2:] for name in option.opts + option.secondary_opts if name[:2] == "--"):
            assert len(ARGUMENTS[flag]) == (0 if option.is_flag else option.nargs), flag
            assert told(f"--{flag}").partition("=")[0] in keywords


@pytest.mark.parametrize(
    ("flags", "keywords"),
    [
        ("pass --dtype f32 to widen it", 'pass dtype="f32" to widen it'),
        ("pass --schema with the source", "pass schema= with the source"),
        ("pass --kind or --schema", "pass kind= or schema="),
        ("pass --norm-first, or --no-norm-first", "pass norm_first=True, or norm_first=False"),
        ("--kind 'a.*' Linear or --kind b Param", 'kind={"a.*": "Linear"} or kind={"b": "Param"}'),
        ("use --rename A B", 'use rename={"A": "B"}'),
        (r"use --rename '^a\.' a.Dense.", r'use rename={"^a\\.": "a.Dense."}'),
        ("--rename '^a' '' --rename '^b' c --half", 'rename={"^a": "", "^b": "c"}, half=True'),
        ("--rename 'x' matches no tensor", 'rename="x" matches no tensor'),
        ("--exclude head. Or --exclude it", 'exclude="head". Or exclude= it'),
        ("--exclude a.b --exclude 'c d'", 'exclude=["a.b", "c d"]'),
        ("pass --burn 0.20 or later", 'pass burn="0.20" or later'),
        (
            "--block 0 takes them (--dry-run lists all)",
            "block=0 takes them (dry_run=True lists all)",
        ),
        ("pass --limit depth=300", "pass limits=Limits(depth=300)"),
        ("pass --overwrite (overwrite=True) now", "pass overwrite=True now"),
    ],
)
def test_flags_become_keywords_except_on_the_command_line(flags, keywords):
    assert told(flags) == keywords
    with speaking(flags=True):
        assert told(flags) == flags


@pytest.mark.parametrize(
    "text",
    ["a.--keep", "--keep.weight", "'--keep'", "--keeper", "run `burnstore schema . --root A`"],
)
def test_what_only_resembles_an_option_stays(text):
    assert told(text) == text


@pytest.mark.parametrize(
    ("text", "given", "left"),
    [
        ("a; pass --schema to settle it", {"schema": 1}, "a"),
        ("a. Pass --schema to settle it", {"schema": 1}, "a"),
        ("a; pass --schema or --kind", {"schema": 1}, "a; pass --kind"),
        ("a; pass --schema or --kind", {"kind": 1}, "a; pass --schema"),
        ("a; pass --schema or --kind; b", {"kind": 1, "schema": 1}, "a; b"),
        ("a; pass --dtype f32", {"dtype": "f32"}, "a"),
        ("a; pass --dtype f32", {"dtype": "f16"}, None),
        ("a; pass --kind b Linear", {"kind": (("c", "Linear"),)}, None),
        ("a; pass --no-norm-first", {"norm_first": True}, None),
        ("a; choose a later --burn", {"burn": 1}, None),
        ("a; pass less, or drop --fuse", {"fuse": True}, None),
        ("--keep 'x' matches no tensor", {"keep": ("x",)}, None),
    ],
)
def test_a_way_out_that_was_taken_is_left_out(text, given, left):
    with speaking(flags=True):
        assert told(text, **given) == (left or text)


def test_a_pasted_rename_is_the_rule_that_the_shell_would_give():
    text = told(r"""--rename '^a\.(\d+) "x"' 'b.\1' --half""")
    keywords = eval(f"dict({text})")
    assert [compile_rename(*pair) for pair in keywords["rename"].items()] == [
        compile_rename(r'^a\.(\d+) "x"', r"b.\1")
    ]


def test_a_pasted_hint_settles_the_error(tmp_path):
    state = {"it's.weight": np.ones((2, 2), "f4")}
    with pytest.raises(burnstore.BurnstoreError, match="--kind") as caught:
        burnstore.save(state, tmp_path / "a.bpk", from_pytorch=True)
    pasted = eval(f"dict({re.search('kind={.*?}', str(caught.value))[0]})")
    burnstore.save(state, tmp_path / "a.bpk", from_pytorch=True, **pasted)
    assert list(burnstore.load(tmp_path / "a.bpk")) == list(state)


def test_an_error_keeps_its_flags_and_adds_keywords():
    error = burnstore.BurnstoreError("no", tensor="--keep", hint="Pass --dtype f32, or --half")
    assert str(pickle.loads(pickle.dumps(error))) == (
        '--keep: no. Pass --dtype f32, or --half (in Python: dtype="f32"; half=True).'
    )
    assert str(burnstore.BurnstoreError(f"no {listing(['--half'])}")) == "no --half"
    with speaking(flags=True):
        assert str(error) == "--keep: no. Pass --dtype f32, or --half."
        assert str(burnstore.BurnstoreError("no", hint="Use --rename '^a' a.B.")).endswith(" a.B.")


@pytest.mark.parametrize("name", ["--keep", "--schema", "x --dtype f32", "x; pass --half"])
def test_a_tensor_that_is_named_like_a_flag_keeps_its_name(name, tmp_path):
    source = bpk({name: np.ones(2, "f4")})
    [notice] = burnstore.convert(source, tmp_path / "a.bpk", half=True).notices
    assert notice == (
        f"half=True cannot tell which module holds {name}, and left it unchanged;"
        " pass schema= or kind="
    )


def test_a_name_is_safe_outside_a_listing_too():
    notices = Notices()
    notices.names = ["--keep"]
    notices.add("lost --keep; pass --half")
    assert list(notices) == ["lost --keep; pass half=True"]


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
