"""Runs the examples of the README and of each page in docs/.

A page runs from top to bottom in one namespace, in a folder of its own that holds examples/ and
tests/fixtures/. In a `console` block each `$ burnstore ...` line runs in a shell, and must exit
with 0 unless it ends in `# exits N`. Any output shown under it must be what it prints, apart from
line breaks and timings; `...` stands for any text. A block fenced as `python notest` or
`console notest` does not run.
"""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import textwrap
import types
from collections import Counter

import click
import pytest
from support import ROOT, ignoring_notices

from burnstore.cli import main

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
OPTIONAL = {"torch", "dask", "distributed", "hypothesis"}
BLOCK = re.compile(r"^( *)```([^\n]*)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ (burnstore\b(?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)


def run_python(code, place, namespace):
    try:
        with ignoring_notices():
            exec(compile(code, place, "exec"), namespace)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] in OPTIONAL:
            pytest.skip(f"the rest of the page needs {error.name}")
        raise


def comparable(output):
    return re.sub(r"in [\d.]+ s\b", "in no time", " ".join(output.split()))


def run_commands(text, place):
    prelude = f'burnstore() {{ {shlex.quote(sys.executable)} -m burnstore "$@"; }}\nexec 2>&1\n'
    for command, shown in COMMAND.findall(text):
        status = re.search(r"# exits (\d+)$", command)
        shell = ["bash", "-o", "pipefail", "-c", prelude + command]
        result = subprocess.run(shell, capture_output=True, text=True, timeout=120, check=False)
        failure = f"{place}: {command}\n{result.stdout}"
        assert result.returncode == (int(status[1]) if status else 0), failure
        if shown:
            pattern = ".*".join(re.escape(comparable(part)) for part in shown.split("..."))
            assert re.fullmatch(pattern, comparable(result.stdout)), failure


def run_page(page, monkeypatch):
    text = page.read_text()
    module = types.ModuleType("page")
    monkeypatch.setitem(sys.modules, "page", module)  # annotations are looked up there
    for block in BLOCK.finditer(text):
        code, line = textwrap.dedent(block[3]), text.count("\n", 0, block.start(3))
        if block[2].strip() == "python":
            run_python("\n" * line + code, str(page), vars(module))
        elif block[2].strip() == "console":
            run_commands(code, f"{page.name}:{line}")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for part in ("examples", "tests/fixtures"):
        shutil.copytree(ROOT / part, tmp_path / part)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, folder, monkeypatch):
    run_page(page, monkeypatch)


@pytest.mark.parametrize(
    "broken",
    [
        "```python\nassert False\n```",
        "```console\n$ burnstore inspect \\\n absent\n```",
        "```console\n$ burnstore --version\nanother program ...\n```",
    ],
)
def test_a_broken_example_fails_its_page(broken, tmp_path, monkeypatch):
    page = tmp_path / "page.md"
    page.write_text(broken.replace("\n", " notest\n", 1))
    run_page(page, monkeypatch)
    page.write_text(broken)
    with pytest.raises(AssertionError):
        run_page(page, monkeypatch)


def test_half_precision_example(tmp_path, capsys):
    runpy.run_path(os.fspath(ROOT / "examples" / "half_precision.py"))["main"](tmp_path)
    full, half, mixed = (
        (tmp_path / f"{name}.bpk").stat().st_size for name in ("full", "half", "mixed")
    )
    printed = capsys.readouterr().out
    assert half <= mixed < 0.55 * full
    assert f"{full:,} bytes" in printed and f"{1 - half / full:.1%} smaller" in printed
    assert "6 tensors applied" in printed


def test_every_option_has_one_row():
    rows = re.findall(
        r"^\| (`[^|]*(?:\\\|[^|]*)*)", (DOCS / "reference/options.md").read_text(), re.M
    )
    listed = Counter(re.findall(r"`(--[a-z-]+)", " ".join(rows)))
    context = click.Context(main)
    commands = (main.get_command(context, name) for name in main.list_commands(context))
    flags = {
        flag for each in commands for p in each.params for flag in (*p.opts, *p.secondary_opts)
    }
    assert listed == Counter(flag for flag in flags if flag.startswith("--"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles}
