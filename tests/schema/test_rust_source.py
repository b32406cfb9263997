"""Rust as people write it. Each case is judged by the names that it gives to hand-spelled bytes."""

import pickle

import pytest
from formats.bincode_bytes import CONSTANT, NONE, SOME, Burn, module, varint, weights
from support import asks

import burnstore
from burnstore import SchemaError
from burnstore.schema.rust import read_rust

W = weights(3, 2)
INNER = module("w: Param<Tensor<B, 2>>", "Inner")


@pytest.fixture
def names(tmp_path):
    """In `spelling`, P is a parameter, L a Linear, c a constant, and a digit itself."""

    def read(files, spelling, minor=20, schema=".", **options):
        for name, code in files.items() if isinstance(files, dict) else [("model.rs", files)]:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(code if isinstance(code, bytes) else code.encode())
        burn = Burn(minor)
        letters = {"P": lambda: burn.param(W), "L": lambda: burn.linear(W), "c": lambda: CONSTANT}
        parts = (letters[each]() if each in letters else varint(int(each)) for each in spelling)
        data = burn.file(*parts)
        arrays = burnstore.load(data, schema=tmp_path / schema, source_burn=f"0.{minor}", **options)
        return " ".join(arrays)

    return read


CASES = {
    "paths": (module("a: burn::nn::Linear<B>, b: ::burn::nn::pool::MaxPool2d"), "Lc", "a.weight"),
    "use as": (
        "use burn::{nn::{self as layers, Linear as Dense}, module::Param as P};"
        + module("a: Dense<B>, b: layers::Embedding<B>, c: P<Tensor<B, 2>>"),
        "LPP",
        "a.weight b.weight c",
    ),
    "aliases": (
        "type Matrix<X> = Param<Tensor<X, 2>>; type Two<T> = (T, T);" + module("a: Two<Matrix<B>>"),
        "PP",
        "a.0 a.1",
    ),
    "generics": (
        module("inner: Vec<M>", "Stack", "B: Backend, M = Embedding<B>")
        + module("a: Stack<B, Linear<B>>, b: Stack<B>"),
        "1L1P",
        "a.inner.0.weight b.inner.0.weight",
    ),
    "const generics": (
        "const ONE: usize = 1_usize; struct Sizes; impl Sizes { const RANK: usize = 0x2; }"
        + module("w: [Param<Tensor<B, D>>; N]", "Row", "B: Backend, const N: usize, const D: usize")
        + module("a: Row<B, { (ONE + 3) / 2 }, { Sizes::RANK }>, b: [usize; ONE as usize]"),
        "PPc",
        "a.w.0 a.w.1",
    ),
    "a generic root, as the source uses it": (
        module("w: [Linear<B>; N]", generics="B: Backend, const N: usize")
        + "fn run<B: Backend>() { let model = Model::<B, 2>::new(); }",
        "LL",
        "w.0.weight w.1.weight",
    ),
    "enums": (
        '#[derive(Module)] enum Block<B: Backend> { /** a */ A(Relu), #[doc = ""] B(Linear<B>) }'
        + module("blocks: Vec<Block<B>>"),
        "20c1L",
        "blocks.1.B.weight",
    ),
    "attributes and comments": (
        "/* #[derive(Module)] struct Old<B> { x: Linear<B> } */\n"
        "#[cfg_attr(all(), derive(Debug))]\n#[derive(\n Clone, // ()\n burn::module::Module,\n)]\n"
        "/// Docs.\npub(crate) struct Model<B> where B: Backend {\n // old: Linear<B>,\n"
        " #[allow(dead_code)] pub(super) r#type: Linear</* it */ B>, }",
        "L",
        "type.weight",
    ),
    "a user's type shadows a built-in": (
        "use burn::nn::*;"
        + module("w: Param<Tensor<B, 2>>", "Linear")
        + module("a: Linear<B>, b: nn::Linear<B>"),
        "PL",
        "a.w b.weight",
    ),
    "constants from elsewhere": (
        "#[derive(Module)] struct Pool { size: [usize; 2], inner: MaxPool2d }"
        + module(
            "a: other::Config, b: Pool, c: Ignored<B::Device>, d: PhantomData<B>, e: Tensor<B, 1>,"
            " f: Option<Settings>, g: Linear<B>"
        ),
        "ccccc1cL",
        "g.weight",
    ),
    "a backend that is not called B makes a constant": (
        module("l: Linear<K>", "Odd", "K: Backend") + module("a: Odd<B>, b: Linear<B>"),
        "cL",
        "b.weight",
    ),
    "a module by hand": (
        "struct Norm<B: Backend>(Linear<B>);"
        "impl<B: Backend> Module<B> for Norm<B> { type Record = <Linear<B> as Module<B>>::Record; }"
        + module("a: Norm<B>"),
        "L",
        "a.weight",
    ),
    "a renamed derive": (
        "use burn::module::Module as Layer;" + module("a: Linear<B>").replace("Module", "Layer"),
        "L",
        "a.weight",
    ),
    "within a function": (f"fn main() {{ {module('a: Linear<B>')} }}", "L", "a.weight"),
    "within a macro": (f"wrap! {{ {module('a: Linear<B>')} }}", "L", "a.weight"),
    "a test's struct comes last": (
        module("a: Linear<B>") + f"#[cfg(test)] mod tests {{ {module('b: Linear<B>', 'T')} }}",
        "L",
        "a.weight",
    ),
    "a fault elsewhere": ("fn broken( { let = ; }\n" + module("a: Linear<B>"), "L", "a.weight"),
    "an unknown type in another struct": (
        module("a: Linear<B>") + module("a: Linear<B>, b: Mystery<B>", "Other"),
        "L",
        "a.weight",
    ),
    "0.22, with no backend": (
        "#[derive(Module)] struct Part { w: Param<Tensor<2>>, on: Param<Flag>, size: [usize; 2] }"
        "#[derive(Module)] struct Model { a: Part, b: Vec<Linear>, c: Dropout }",
        "Pccc1Lc",
        "a.w b.0.weight",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_one_file(case, names):
    code, spelling, expected = CASES[case]
    assert names(code, spelling) == expected


def test_0_21_goes_by_spelling(names):
    code = "type Hidden = Linear<NdArray>;" + module(
        "a: Hidden, b: [usize; 2], c: Option<Tensor<B, 1>>, #[module(skip)] d: Mystery<B>,"
        " e: Vec<Dropout>, f: Linear<B>"
    )
    assert names(code, "cc1cccL", 21) == "f.weight"
    assert names(code, "Lcc1cc2ccL", 20) == "a.weight f.weight"


CRATE = {
    "Cargo.toml": '[package]\nname = "my-net"\n[dependencies]\nparts = { path = "parts" }\n',
    "src/lib.rs": 'pub mod model; mod layers; #[path = "../x/y.rs"] mod far; pub use layers::*;',
    "src/model.rs": "use crate::Inner; use super::layers::b::Inner as Other;"
    + module("a: Inner<B>, b: Other<B>, c: crate::far::Inner<B>, d: parts::Inner<B>"),
    "src/layers/mod.rs": "mod a; pub mod b; pub use self::a::*;",
    "src/layers/a.rs": INNER.replace("w:", "a:"),
    "src/layers/b.rs": 'include!("inner.rs");',
    "src/layers/inner.rs": INNER.replace("w:", "b:"),
    "x/y.rs": INNER.replace("w:", "y:"),
    "parts/Cargo.toml": '[package]\nname = "parts"\n',
    "parts/src/lib.rs": INNER,
    "target/debug/old.rs": module("stale: [Param<Tensor<B, 2>>; 4]"),
}


@pytest.mark.parametrize("schema", [".", "src", "src/model.rs", "Cargo.toml"])
def test_a_crate(schema, names):
    assert names(CRATE, "PPPP", schema=schema) == "a.a b.b c.y d.w"


def test_loose_files(names):
    files = {"inner.rs": INNER, "net.rs": "use crate::inner::Inner;" + module("a: [Inner<B>; 2]")}
    assert names(files, "PP") == "a.0.w a.1.w"


def test_a_private_namesake_is_not_imported_by_a_glob(names):
    private = module("w: Param<Tensor<B, 2>>", "Linear").replace("pub ", "")
    code = f"mod a {{ {private} }} use a::*; use burn::nn::*;" + module("fc: Linear<B>")
    assert names(code, "L") == "fc.weight"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "latin-1"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_encodings(encoding, newline, names):
    code = ("// Größe\n" + module("a: Linear<B>")).replace("\n", newline)
    assert names(code.encode(encoding), "L") == "a.weight"


def test_features_are_tried_after_the_default_ones(names):
    files = {
        "Cargo.toml": '[features]\ndefault = ["full"]\nfull = ["a"]\n',
        "src/lib.rs": module(
            '#[cfg(feature = "a")] a: Linear<B>, #[cfg(not(feature = "a"))] b: Linear<B>,'
            ' #[cfg(feature = "c")] c: Linear<B>'
        ),
    }
    assert names(files, "L") == "a.weight"
    root = '#[cfg(all(feature="a", feature="c"))] Model'
    with asks(f"--root '{root}'"):
        names(files, "LL")
    assert names(files, "LL", root=root) == "a.weight c.weight"


def test_the_root_is_the_one_that_fits_or_the_one_named(names):
    code = INNER + module("a: Inner<B>") + module("a: Inner<B>, b: Inner<B>", "Pair")
    assert names(code, "PP") == "a.w b.w"
    with pytest.raises(SchemaError, match=r"Model \(.*model.rs:6\), Inner .*\n.*\n.*root="):
        names(code, "P")
    assert names(code, "P", root="Inner") == "w"
    assert names(code, "1P", root="Vec<Inner<B>>") == "0.w"
    assert names(code, "L", root="Linear") == "weight"
    with pytest.raises(SchemaError, match="no type is called Modle.*Model"):
        names(code, "P", root="Modle")


def test_a_root_may_be_given_its_module_and_its_arguments(names):
    generic = module("w: [M; N]", generics="B: Backend, M, const N: usize")
    code = f"mod a {{ {generic} }} mod b {{ {module('w: Linear<B>')} }}"
    assert names(code, "L", root="a::Model<B, Linear<B>, 1>") == "w.0.weight"
    with pytest.raises(SchemaError, match=r"model.rs:3: the length of `\[M; N\]`.*root="):
        names(code, "L", root="a::Model")


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (INNER + module("a: Inner<B>,\nb: Mystery<B>"), r"model.rs:8: the type `Mystery<B>` is"),
        (INNER + module("a: Mystery<B>, b: Inner<B>"), r"model.rs:7: the type `Mystery<B>` is"),
        (module("a: Param<Tensor<B, 2>>,\nb: other::Linear<B>"), r"model.rs:4: .*other::Linear"),
        (module("a: Param<Tensor<B, 2>>,\nb Linear<B>"), r"model.rs:4: .*not valid Rust"),
        (module("a: Model<B>"), "contains itself"),
        ("type A<B> = A<Vec<B>>;" + module("a: A<B>"), "nested too deeply"),
        (module(f"a: {'Vec<' * 5000}B{'>' * 5000}"), "nested too deeply"),
        (module("a: [[[[Linear<B>; 0]; 999]; 999]; 999]"), "too many parts"),
        ("fn main() {}", "no struct that derives Module"),
    ],
    ids=[
        "unknown",
        "unknown first",
        "foreign",
        "syntax",
        "recursive",
        "growing",
        "deep",
        "vast",
        "empty",
    ],
)
def test_faults_name_the_file_and_the_line(code, message, names):
    with pytest.raises(SchemaError, match=message):
        names(code, "PL")


def test_a_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError):
        burnstore.load(Burn(21).file(SOME, NONE), schema=tmp_path / "model.rs")


def test_schemas_can_be_sent_to_workers(tmp_path):
    (tmp_path / "model.rs").write_text(module("a: Linear<B>, b: Mystery<B>"))
    schemas = read_rust(str(tmp_path))
    assert repr(pickle.loads(pickle.dumps(schemas))) == repr(schemas)
