"""Errors, questions, notices and help fit a terminal, and their answers can still be pasted."""

import shlex
from contextlib import redirect_stderr, suppress
from io import BytesIO, TextIOWrapper

import pytest
import tomli
from support import ROOT, run_cli

from burnstore.cli import main
from burnstore.cli.upgrade import _BESIDE_THE_POINT
from burnstore.cli.wrapping import wrap_line
from burnstore.core.messages import Use, for_shell

FIXTURES = ROOT / "tests" / "fixtures"
WIDTHS = range(50, 101, 5)


class Terminal(TextIOWrapper):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    "command",
    [
        "convert 0.16/convnet-full.bin {out}/a.bpk",
        "convert 0.21/mixed-full.mpk {out}/a.mpk --burn 0.16 --dry-run",
        "convert 0.16/convnet-full.bin --out-dir {out} --to bpk --dry-run -j 1",
        "convert 0.21/mixed-full.mpk {out}/a.bpk --on-overflow whatever-you-think-is-best",
    ],
)
def test_a_terminal_gets_the_words_of_a_pipe_in_80_columns(command, tmp_path, monkeypatch):
    monkeypatch.chdir(FIXTURES)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr("burnstore.cli.display._QUIET_SECONDS", 3600)  # no progress bar
    arguments = [word.format(out=tmp_path) for word in command.split()]
    piped = run_cli(*arguments).stderr
    screen = Terminal(BytesIO(), "utf-8", write_through=True)
    with redirect_stderr(screen), suppress(SystemExit):
        main(arguments, prog_name="main")
    shown = screen.buffer.getvalue().decode()
    assert max(map(len, shown.splitlines())) <= 80 < max(map(len, piped.splitlines()))
    assert shown.split()[-12:] == piped.split()[-12:]


@pytest.mark.parametrize("width", WIDTHS)
def test_a_long_answer_is_the_same_command(width):
    answer = for_shell(Use(kind=[(f"it's layer {n}.*", "Linear") for n in range(9)], strict=True))
    wrapped = wrap_line(f"    answer: {answer}", width)
    assert max(map(len, wrapped.splitlines())) <= width
    as_the_shell_reads_it = wrapped.replace("\\\n", "")
    assert "\n" not in as_the_shell_reads_it
    assert shlex.split(as_the_shell_reads_it)[1:] == shlex.split(answer)


@pytest.mark.parametrize("width", WIDTHS)
def test_a_whole_command_continues_after_each_break(width):
    command = "burnstore fuzz mpk --replay failing-06f02b4c8545.mpk -- node 'my reader.js' " * 2
    wrapped = wrap_line(command, width, is_command=True)
    assert max(map(len, wrapped.splitlines())) <= width
    assert wrapped.count("\n") == wrapped.count("\\\n")
    assert shlex.split(wrapped.replace("\\\n", "")) == shlex.split(command)


@pytest.mark.parametrize("width", WIDTHS)
def test_an_option_in_a_sentence_stays_with_its_values(width):
    line = "error: " + "the model's layers differ, " * 3 + "so pass --rename 'a b' c to go on"
    wrapped = wrap_line(line, width)
    assert "--rename 'a b' c" in wrapped and wrapped.split() == line.split()


@pytest.mark.parametrize("width", WIDTHS)
def test_a_line_for_a_plan_is_the_same_plan(width):
    line = (
        '"blocks.{i}.wq" = { from = "h.{i}.attn \\" c_attn", kind = "Linear",'
        ' do = ["deinterleave 64 64 64", "split 0 512", "rotary 16/64"] }  # as in GPT-NeoX'
    )
    wrapped = wrap_line(line, width)
    assert max(map(len, wrapped.splitlines())) <= width
    assert tomli.loads(wrapped) == tomli.loads(line)


@pytest.mark.parametrize("command", main.list_commands(None))
def test_help_fits_and_lists_every_flag(command):
    text = run_cli(command, "--help").stdout
    assert max(map(len, text.splitlines())) <= 80
    unlisted = _BESIDE_THE_POINT if command == "upgrade" else ()
    flags = [
        each.opts[-1]
        for each in main.get_command(None, command).params
        if each.name not in unlisted
    ]
    assert all(flag in text for flag in flags if flag.startswith("--"))
