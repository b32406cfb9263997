"""Source that could be compiled in several ways gives the names that Cargo builds, or a question.

In each case the field is `right` in a plain build and `wrong` in another. With BURNSTORE_BURN set,
Cargo itself is the judge of that.
"""

import subprocess

import pytest
from conformance.live import chosen_releases
from formats.bincode_bytes import Burn, weights
from support import run_cli

import burnstore

PRELUDE = "#[allow(unused_imports)] use standins::*;"
# Enough of Burn for rustc, which needs no dependency from a registry for it.
STAND_INS = {
    "standins/Cargo.toml": '[package]\nname = "standins"\nedition = "2021"',
    "standins/src/lib.rs": "pub use std::fmt::Debug as Module; pub trait Backend {}"
    " #[derive(Debug)] pub struct Linear<B>(B);",
}


def head(fields, visibility="pub"):
    return f"#[derive(Module)] {visibility} struct Head<B: Backend> {{ {fields} }}"


def switched(condition):
    fields = (f"#[cfg({condition})] pub right", f"#[cfg(not({condition}))] pub wrong")
    return head(", ".join(f"{each}: Linear<B>" for each in fields))


def package(name, *lines):
    start = f'[package]\nname = "{name}"\nedition = "2021"\n[dependencies]'
    return "\n".join([start, 'standins = { path = "../standins" }', *lines])


def app(code, *lines):
    net = "#[derive(Module)] pub struct Net<B: Backend> { head: Head<B> }"
    check = "pub fn check<B: Backend>(net: Net<B>) { let _ = net.head.right; }"
    return {"app/Cargo.toml": package("app", *lines), "app/src/lib.rs": f"{code}\n{net}\n{check}"}


def heads(*lines):
    return {
        "heads/Cargo.toml": package("heads", "[features]", *lines),
        "heads/src/lib.rs": switched('feature = "a"'),
    }


RIGHT, WRONG = head("pub right: Linear<B>"), head("pub wrong: Linear<B>")
FILES = {"app/src/old.rs": WRONG, "app/src/new.rs": RIGHT}
OLD = "[features]\nold = []"
USE, WITHOUT_DEFAULTS = (
    "use heads::Head;",
    'heads = { path = "../heads", default-features = false }',
)


def inline(name, code):
    return f"pub mod {name} {{ {PRELUDE} {code} }}"


EXACT = {
    "a conditional path": app(
        '#[cfg_attr(feature = "old", path = "old.rs")] mod new; use new::Head;', OLD
    )
    | FILES,
    "a path within a nested condition": app(
        '#[cfg_attr(true, allow(unused), cfg_attr(not(feature = "old"), path = "new.rs"))]'
        " mod old; use old::Head;",
        OLD,
    )
    | FILES,
    "a path within an inline module": app(
        '#[path = "my parts"] mod a { #[path = "new.rs"] pub mod b; } use a::b::Head;'
    )
    | {"app/src/my parts/new.rs": RIGHT, "app/src/new.rs": "struct Other;"},
    "a file's own condition": app(
        '#[path = "old.rs"] mod a; #[path = "new.rs"] mod a; use a::Head;', OLD
    )
    | FILES
    | {"app/src/old.rs": f'#![cfg(feature = "old")]\n{WRONG}'},
    "a conditional include": app(
        '#[cfg(feature = "old")] include!("old.rs"); #[cfg(true)] include!("new.rs");', OLD
    )
    | FILES,
    "a conditional condition": app(f'#[cfg_attr(true, cfg(feature = "old"))] {WRONG} {RIGHT}', OLD),
    "cfg_select": app(
        f'cfg_select! {{ feature = "old" => {{ {WRONG} }} _ => {{ {RIGHT} }} }}', OLD
    ),
    "literals": app(switched("all(true, not(false), not(test))")),
    "a glob of what only the parent sees": app(
        inline("a", inline("b", WRONG.replace("pub struct", "pub(super) struct")))
        + inline("c", RIGHT)
        + "use a::b::*; use c::*;"
    ),
    "a glob of what a path limits": app(
        inline("a", inline("b", WRONG.replace("pub struct", "pub(in crate::a) struct")))
        + inline("c", RIGHT.replace("pub struct", "pub(crate) struct"))
        + "use a::b::*; use c::*;"
    ),
    "a glob of what another crate keeps": app(
        inline("c", RIGHT) + "use heads::*; use c::*;", WITHOUT_DEFAULTS
    )
    | heads()
    | {"heads/src/lib.rs": WRONG.replace("pub struct", "pub(crate) struct")},
    "a glob of what a private name hides": app(
        inline("a", inline("b", WRONG) + "pub use b::*; struct Head;")
        + inline("c", RIGHT)
        + "use a::*; use c::*;"
    ),
    "a glob through a glob": app(
        inline("a", inline("b", RIGHT)) + inline("c", WRONG) + "use a::*; use b::*;"
    ),
    "the feature of an optional dependency": app(
        switched('feature = "heads"'),
        'heads = { path = "../heads", optional = true }\n[features]\ndefault = ["heads/a"]',
    )
    | heads("a = []"),
    "a weak feature": app(
        switched('not(feature = "heads")'),
        'heads = { path = "../heads", optional = true }\n[features]\ndefault = ["heads?/a"]',
    )
    | heads("a = []"),
    "defaults that a member turns on": app(
        USE, "heads = { workspace = true, default-features = true }"
    )
    | heads('default = ["a"]\na = []')
    | {
        "Cargo.toml": '[workspace]\nmembers = ["app"]\n[workspace.dependencies]\n'
        + WITHOUT_DEFAULTS.replace("../", "")
    },
    "a feature that another dependency asks for": app(
        USE, WITHOUT_DEFAULTS, 'other = { path = "../other" }'
    )
    | heads("a = []")
    | {
        "other/Cargo.toml": package("other", 'heads = { path = "../heads", features = ["a"] }'),
        "other/src/lib.rs": "",
    },
}
OPEN = {
    "a platform": app(switched('target_pointer_width = "64"')),
    "a profile": app(switched("debug_assertions")),
    "a platform's features": app(
        USE,
        WITHOUT_DEFAULTS,
        "[target.'cfg(all())'.dependencies]",
        'heads = { path = "../heads", features = ["a"] }',
    )
    | heads("a = []"),
    "a macro of its own": app(
        "macro_rules! last { ($a:item $b:item) => { $b } }" + f"last! {{ {WRONG} {RIGHT} }}"
    ),
}


def write(files, folder):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def names(folder, **options):
    burn = Burn(20)
    return " ".join(burnstore.load(burn.file(burn.linear(weights(3, 2))), schema=folder, **options))


def names_by_answer(folder, **options):
    with pytest.raises(burnstore.SchemaError) as caught:
        names(folder, **options)
    [question] = caught.value.questions
    assert question.name == "root"
    return sorted(names(folder, **answer.keywords) for answer in question.answers)


def without_stand_ins(files):
    return {name: text.replace(PRELUDE, "") for name, text in files.items()}


@pytest.mark.parametrize("case", EXACT)
def test_a_plain_build_needs_no_question(case, tmp_path):
    write(without_stand_ins(EXACT[case]), tmp_path)
    assert names(tmp_path / "app", root="Net") == "head.right.weight"


@pytest.mark.parametrize("case", OPEN)
def test_what_the_machine_or_a_macro_decides_is_asked(case, tmp_path):
    write(without_stand_ins(OPEN[case]), tmp_path)
    found = names_by_answer(tmp_path / "app", root="Net")
    assert found == ["head.right.weight", "head.wrong.weight"]


@pytest.mark.skipif(not chosen_releases(), reason="needs cargo: set BURNSTORE_BURN")
@pytest.mark.parametrize("case", EXACT | OPEN)
def test_cargo_builds_the_right_field(case, tmp_path):
    files = (EXACT | OPEN)[case]
    sources = [name for name in files if name.endswith(".rs") and "#![" not in files[name]]
    if "include!" in files["app/src/lib.rs"]:
        sources = ["app/src/lib.rs"]
    write(files | STAND_INS | {name: PRELUDE + files[name] for name in sources}, tmp_path)
    command = ["cargo", "check", "--offline", "--quiet", "--target-dir", tmp_path / "target"]
    result = subprocess.run(command, cwd=tmp_path / "app", capture_output=True, check=False)
    assert result.returncode == 0, result.stderr.decode()


def test_cfg_if_takes_the_first_arm_that_holds(tmp_path):
    code = """cfg_if::cfg_if! {
        if #[cfg(feature = "old")] { mod old; use old::Head; }
        else if #[cfg(feature = "new")] { mod new; use new::Head; }
        else { mod old; use old::Head; }
    }"""
    write(app(code, OLD, 'new = []\ndefault = ["new"]') | FILES, tmp_path)
    assert names(tmp_path / "app", root="Net") == "head.right.weight"


def test_features_are_asked_where_no_manifest_has_them(tmp_path):
    write({"head.rs": switched('feature = "a"')}, tmp_path)
    assert names_by_answer(tmp_path) == ["right.weight", "wrong.weight"]


def test_each_member_has_features_of_its_own(tmp_path):
    files = app(USE, WITHOUT_DEFAULTS, '[features]\ndefault = ["a"]\na = []') | heads("a = []")
    write(files, tmp_path)
    assert names(tmp_path, root="Net") == "head.wrong.weight"


@pytest.mark.parametrize(
    "files",
    [
        {"lib.rs": inline("a", RIGHT) + inline("b", WRONG)},
        {"lib.rs": f"#[cfg(unix)] {RIGHT} #[cfg(not(unix))] {WRONG}"},
        {"lib.rs": f"either! {{ {RIGHT} {WRONG} }}"},
        {"bin/train-2.rs": RIGHT, "bin/play.rs": WRONG},
        heads() | {"heads/src/lib.rs": RIGHT, "a/Cargo.toml": package("a"), "a/src/lib.rs": WRONG},
    ],
)
def test_an_answer_tells_roots_of_one_name_apart(files, tmp_path):
    write(without_stand_ins(files), tmp_path)
    assert names_by_answer(tmp_path) == ["right.weight", "wrong.weight"]


def test_a_root_that_another_feature_puts_in_place_of_the_default_one(tmp_path):
    code = f'#[cfg(feature = "old")] {WRONG} #[cfg(not(feature = "old"))] {RIGHT}'
    write({"Cargo.toml": package("app", OLD), "src/lib.rs": code}, tmp_path)
    assert names(tmp_path) == "right.weight"
    assert names(tmp_path, root='#[cfg(feature = "old")] Head') == "wrong.weight"


@pytest.mark.parametrize(
    ("root", "cause"),
    [
        ("#[cfg(unxi)] Head", "depends on the cfg option unxi"),
        ("#[cfg(any(unix, windows))] Head", "does not say whether each cfg option is on or off"),
    ],
)
def test_a_root_whose_options_say_nothing_is_refused(root, cause, tmp_path):
    write({"head.rs": switched("unix")}, tmp_path)
    with pytest.raises(burnstore.SchemaError, match=cause):
        names(tmp_path, root=root)


def test_a_record_is_not_written_for_a_build_that_is_not_known(tmp_path):
    write({"head.rs": head("#[cfg(unix)] steps: usize, right: Linear<B>")}, tmp_path)
    arrays, sizes = {"right.weight": weights(3, 2)}, []
    with pytest.raises(burnstore.BurnstoreError) as caught:
        burnstore.save(arrays, tmp_path / "out.bin", schema=tmp_path)
    for answer in caught.value.questions[0].answers:
        path = tmp_path / f"{len(sizes)}.bin"
        burnstore.save(arrays, path, schema=tmp_path, **answer.keywords)
        sizes.append(path.stat().st_size)
    assert len(sizes) == 2 and sizes[0] - sizes[1] == 1  # a constant takes a byte


def test_a_dry_run_shows_the_build(tmp_path):
    write(EXACT["cfg_select"], tmp_path)
    burn = Burn(20)
    (source := tmp_path / "in.bin").write_bytes(burn.file(burn.linear(weights(3, 2))))
    options = "--schema", tmp_path / "app", "--root", "Net", "--dry-run"
    result = run_cli("convert", source, tmp_path / "out.bpk", *options)
    assert 'built under #[cfg(not(feature="old"))]' in result.stdout and not result.stderr


def test_a_submodule_of_burn_comes_through_a_glob(tmp_path):
    write({"head.rs": "use burn::nn::*;" + head("table: modules::Linear<B>")}, tmp_path)
    assert names(tmp_path) == "table.weight"
