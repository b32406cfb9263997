"""Types are found where Cargo would find them. Each case is judged by the names that result."""

import numpy as np
import pytest
from formats.bincode_bytes import Burn, module, weights

import burnstore
from burnstore import SchemaError
from burnstore.core.errors import OptionError
from burnstore.schema.rust import read_rust
from burnstore.schema.rust.translation import Translator

W = weights(3, 2)
REGISTRY = "home/registry/src/registry.example-0"
APP = "use trunks::Trunk;" + module("base: Trunk<B>")


def package(name, *lines, version="1.0.0"):
    return "\n".join([f'[package]\nname = "{name}"\nversion = "{version}"\n[dependencies]', *lines])


def trunks(folder, field="lift", version="1.0.0"):
    return {
        f"{folder}/Cargo.toml": package("trunks", 'burn = "0.20"', version=version),
        f"{folder}/src/lib.rs": "mod inner; pub use inner::*;",
        f"{folder}/src/inner.rs": module(f"{field}: Linear<B>", "Trunk"),
    }


def app(*dependencies, code=APP):
    return {"app/Cargo.toml": package("app", *dependencies), "app/src/lib.rs": code}


def locked(name, version, source="registry+https://registry.example/index"):
    return f'[[package]]\nname = "{name}"\nversion = "{version}"\nsource = "{source}"\n'


@pytest.fixture
def names(tmp_path, monkeypatch):
    monkeypatch.setenv("CARGO_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)

    def read(files, schema="app", **options):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        burn = Burn(20)
        return " ".join(burnstore.load(burn.file(burn.linear(W)), schema=schema, **options))

    return read


TWO_VERSIONS = trunks(f"{REGISTRY}/trunks-1.0.0", "old") | trunks(f"{REGISTRY}/trunks-1.2.0")
PATCH = '[patch.crates-io]\ntrunks = { path = "../fork" }'
LAYOUTS = {
    "by path, through a facade": app('trunks = { path = "../facade", package = "facade" }')
    | {
        "facade/Cargo.toml": package("facade", 'deep = { path = "../deep", package = "trunks" }'),
        "facade/src/lib.rs": "pub use deep::*;",
    }
    | trunks("deep"),
    "inherited from the workspace": app("trunks.workspace = true")
    | {"Cargo.toml": '[workspace.dependencies]\ntrunks = { path = "libs/t" }'}
    | trunks("libs/t"),
    "the locked version": app('trunks = "1"')
    | {"app/Cargo.lock": locked("trunks", "1.2.0")}
    | TWO_VERSIONS,
    "one of two locked versions": app('trunks = "1"')
    | {
        "app/Cargo.lock": locked("trunks", "1.0.0")
        + locked("trunks", "1.2.0")
        + '[[package]]\nname = "app"\ndependencies = ["trunks 1.2.0"]'
    }
    | TWO_VERSIONS,
    "the only version that suits": app('trunks = "1.1"') | TWO_VERSIONS,
    "a git checkout": app('trunks = { git = "https://git.example/t" }')
    | {"app/Cargo.lock": locked("trunks", "1.0.0", "git+https://git.example/t#abcdef0123")}
    | trunks("home/git/checkouts/t-00/abcdef0/crates/t")
    | trunks("home/git/checkouts/t-00/1234567/crates/t", "old"),
    "patched": app('trunks = "1"', '[patch.crates-io]\ntrunks = { path = "../fork" }')
    | trunks("fork")
    | trunks(f"{REGISTRY}/trunks-1.0.0", "old"),
    "patched by Cargo's configuration, which is stronger": app(
        'trunks = "1"', '[patch.crates-io]\ntrunks = { path = "../t" }'
    )
    | {"app/.cargo/config.toml": '[patch.crates-io]\ntrunks = { path = "../fork" }'}
    | trunks("fork")
    | trunks("t", "old"),
    "not by a patch of another version": app('trunks = "1.1"', PATCH)
    | trunks("fork", "old", "2.0.0")
    | TWO_VERSIONS,
    "not by a patch of another source": app('trunks = "1.1"', PATCH.replace("crates-io", "mine"))
    | trunks("fork", "old", "1.2.0")
    | TWO_VERSIONS,
    "not by the patch of a package above": app('trunks = "1.1"')
    | {"Cargo.toml": package("outer", PATCH.replace("../", ""))}
    | trunks("fork", "old", "1.2.0")
    | TWO_VERSIONS,
    "past manifests that decide nothing": app(
        'trunks = { path = "../t" }', 'tools = { path = "../tools" }'
    )
    | dict.fromkeys(("Cargo.toml", "tools/Cargo.toml", "app/template/Cargo.toml"), "{{name}}")
    | dict.fromkeys(("tools/src/lib.rs", "app/template/src/lib.rs"), "fn run() {}")
    | trunks("t"),
    "vendored": app('trunks = "1"')
    | {"Cargo.lock": locked("trunks", "1.0.0")}
    | trunks("vendor/trunks"),
    "by a glob": app('trunks = "1.1"', code=APP.replace("::Trunk", "::*")) | TWO_VERSIONS,
    "for one platform": app("[target.'cfg(unix)'.dependencies]", 'trunks = { path = "../t" }')
    | trunks("t"),
    "a library with a name and a path of its own": app('other = { path = "../t" }')
    | {
        "t/Cargo.toml": package("other", '[lib]\nname = "trunks"\npath = "root.rs"'),
        "t/root.rs": module("lift: Linear<B>", "Trunk"),
    },
    "with the features that it is asked for": app('trunks = { path = "../t", features = ["a"] }')
    | {
        "t/Cargo.toml": package("trunks", '[features]\na = ["b"]'),
        "t/src/lib.rs": '#[cfg(feature = "b")]'
        + module("lift: Linear<B>", "Trunk")
        + '#[cfg(not(feature = "b"))]'
        + module("old: Linear<B>", "Trunk"),
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layer_from_another_crate(layout, names):
    assert names(LAYOUTS[layout]) == "base.lift.weight"


@pytest.mark.parametrize("lock", ["", locked("trunks", "1.3.0")])
def test_a_version_is_never_guessed(lock, names):
    with pytest.raises(SchemaError, match="`Trunk<B>` is unknown"):
        names(app('trunks = "1"') | {"app/Cargo.lock": lock} | TWO_VERSIONS)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (app('trunks = "3"'), "the dependency `trunks` is not on this machine"),
        (app(r'trunks = { path = "../fork\u0000" }'), "`trunks` is not on this machine"),
        (
            app('trunks = "1"', PATCH) | {"app/Cargo.lock": locked("trunks", "1.2.0")},
            "may be any of fork, trunks-1.2.0",
        ),
        (app('trunks = "1.1"', PATCH.replace("path", "git")), "is not on this machine"),
        (app('trunks = "1.1"') | {"Cargo.toml": "{{name}}"}, "Cargo.toml, which is not valid TOML"),
        (app("trunks.workspace = true") | {"Cargo.toml": "{{name}}"}, "file is not valid TOML"),
        (app("{{name}}"), "file is not valid TOML"),
    ],
)
def test_what_keeps_a_dependency_from_being_read_is_named(files, cause, names):
    with pytest.raises(SchemaError, match=cause):
        names(files | trunks("fork") | TWO_VERSIONS)


def test_a_namesake_does_not_stand_in_for_a_dependency(names):
    own = f"mod layers {{ {module('a: Embedding<B>, b: Embedding<B>', 'Trunk')} }}"
    files = app('trunks = "1"', code=own + module("base: trunks::layers::Trunk<B>"))
    with pytest.raises(SchemaError, match="Trunk<B>` is unknown"):
        names(files, root="Model")


@pytest.mark.parametrize("root", [None, "Trunk", "trunks::Trunk"])
@pytest.mark.parametrize("given", ['{ path = "../t" }', '"1.1"'])
def test_the_model_may_lie_in_a_dependency(given, root, names):
    files = app(f"trunks = {given}", code="use trunks::Trunk;") | trunks("t") | TWO_VERSIONS
    assert names(files, root=root) == "lift.weight"


def test_several_pieces_of_source(names):
    files = app() | trunks("t") | {"loose.rs": module("lift: Linear<B>", "Trunk"), "a.bpk": ""}
    for more in ("t", "t/Cargo.toml", "loose.rs"):
        assert names(files, ["app", more], root="Model") == "base.lift.weight"
    with pytest.raises(OptionError, match="a.bpk: schema= can be repeated only for Rust"):
        names(files, ["app", "a.bpk"])


def test_an_unknown_type_without_a_backend_is_named(tmp_path):
    code = "use trunks::Trunk; #[derive(Module)] struct Net { base: Trunk, top: Linear }"
    (schema := tmp_path / "net.rs").write_text(code)
    with pytest.raises(SchemaError, match="net.rs:1: the type `Trunk` is unknown"):
        burnstore.save({"base.weight": W, "top.weight": W}, tmp_path / "a.bpk", schema=schema)
    burn = Burn(21)
    with pytest.raises(SchemaError, match="net.rs:1: the type `Trunk` is unknown"):
        burnstore.load(burn.file(burn.linear(W), burn.linear(W)), schema=schema)
    burnstore.save({"top.weight": W}, tmp_path / "a.bpk", schema=schema)
    with pytest.raises(SchemaError, match="base: what it stores .*`Trunk` is unknown"):
        burnstore.save({"top.weight": W}, tmp_path / "a.bin", schema=schema)


def test_a_length_that_is_cast_from_a_float(tmp_path):
    (schema := tmp_path / "net.rs").write_text(module("fc: [Linear<B>; 1f32 as usize]"))
    burn = Burn(20)
    assert np.array_equal(
        burnstore.load(burn.file(burn.linear(W)), schema=schema)["fc.0.weight"], W
    )


def test_a_struct_is_translated_once_however_many_hold_it(tmp_path, monkeypatch):
    holders = "".join(module("part: Part<B>", f"Holder{number}") for number in range(20))
    (tmp_path / "net.rs").write_text(module("fc: Linear<B>", "Part") + holders)
    bodies, translate = [], Translator._body
    monkeypatch.setattr(Translator, "_body", lambda *given: bodies.append(1) or translate(*given))
    assert len(read_rust(str(tmp_path))) == 21
    assert len(bodies) <= 22  # the part is a root too
