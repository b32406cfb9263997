"""There is one way to name an option, to declare one, and to be unsure."""

import ast
import re
import runpy
from collections import Counter
from pathlib import Path
from string import Formatter

from support import ROOT

import burnstore
from burnstore.pipeline import keywords
from burnstore.pipeline.options import DECLARATIONS

PACKAGE = Path(burnstore.__file__).parent
TREES = {
    path.relative_to(PACKAGE).as_posix(): ast.parse(path.read_text(encoding="utf-8"))
    for path in PACKAGE.rglob("*.py")
}
SPEAK_TO_THE_SHELL = (
    "cli/",
    "core/messages.py",
    "pipeline/options.py",
    "pipeline/declarations.py",
    "pytorch/plan_file/writing.py",
)


def nodes(kind):
    found = [(name, n) for name, tree in TREES.items() for n in ast.walk(tree) if type(n) is kind]
    assert found
    return found


def calls_of(function):
    calls = [(name, call) for name, call in nodes(ast.Call) if ast.unparse(call.func) == function]
    assert calls
    return calls


def test_no_text_spells_a_flag():
    docstrings = {id(node.value) for _, node in nodes(ast.Expr)}
    assert [
        (name, node.value)
        for name, node in nodes(ast.Constant)
        if not name.startswith(SPEAK_TO_THE_SHELL) and id(node) not in docstrings
        if re.search(r"(?<![\w-])--[a-z]", str(node.value))
    ] == []


def test_each_template_is_a_literal_that_names_real_options():
    """A template that held a tensor's name could be turned into something else by its braces."""
    for name, call in calls_of("Message"):
        if name == "core/messages.py":
            continue
        template, *texts = call.args
        assert isinstance(template, ast.Constant), (name, call.lineno)
        fields = [field for _, field, _, _ in Formatter().parse(template.value)]
        options = set(filter(None, fields))
        assert fields.count("") == len(texts), (name, call.lineno)
        assert {each.arg for each in call.keywords} <= options <= DECLARATIONS.keys(), (
            template.value
        )


def test_each_answer_is_a_real_option():
    used = {keyword.arg for _, call in calls_of("Use") for keyword in call.keywords}
    assert used - {None} <= DECLARATIONS.keys()


def test_options_are_never_rewritten():
    first_arguments = {ast.unparse(call.args[0]) for _, call in calls_of("replace")}
    assert [each for each in first_arguments if each.endswith("options")] == []


def test_the_typed_keywords_follow_the_declarations():
    generator = runpy.run_path(str(ROOT / "tools" / "generate_keywords.py"))
    assert Path(keywords.__file__).read_text(encoding="utf-8") == generator["source"]()


def test_no_two_classes_have_one_name():
    names = Counter(
        node.name
        for tree in TREES.values()
        for node in tree.body
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_")
    )
    assert [name for name, count in names.items() if count > 1] == []


def test_no_loop_stands_in_for_an_if():
    def is_nothing(node):
        return isinstance(node, ast.Tuple | ast.List) and not node.elts

    assert [
        (name, loop.lineno)
        for name, loop in nodes(ast.For)
        if isinstance(loop.iter, ast.IfExp)
        if is_nothing(loop.iter.body) or is_nothing(loop.iter.orelse)
    ] == []
