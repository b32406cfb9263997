"""`--verify` and `diff` miss nothing that changes what Burn loads, and pass every good file."""

import io

import numpy as np
import pytest
from click.testing import CliRunner
from support import ROOT, bpk, mpk, param

import burnstore
from burnstore.cli import main
from burnstore.pipeline import doors

FIXTURES = ROOT / "tests" / "fixtures"
ONES = np.ones((2, 2), "f4")
LINEAR = {"weight": param(ONES), "bias": None}
ITEM = {"fc": LINEAR, "act": {"Relu": None}, "label": "cat", "sizes": [None, None], "epoch": 3}


def diff(a, b, tmp_path, *options):
    (tmp_path / "a").write_bytes(a), (tmp_path / "b").write_bytes(b)
    return CliRunner().invoke(main, ["diff", str(tmp_path / "a"), str(tmp_path / "b"), *options])


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        ({"act": {"Gelu": None}}, "variant Relu / variant Gelu"),
        ({"label": "dog"}, "'cat' / 'dog'"),
        ({"sizes": [None]}, "2 items / 1 item"),
        ({"epoch": 3.0}, "int / float"),
    ],
)
def test_diff_sees_what_is_no_tensor(change, shown, tmp_path):
    assert diff(mpk(ITEM), mpk(ITEM), tmp_path).exit_code == 0
    result = diff(mpk(ITEM), mpk(ITEM | change), tmp_path)
    assert (result.exit_code, shown in result.output) == (1, True)


@pytest.mark.parametrize(
    ("change", "shown"),
    [({"act": {"Gelu": None}}, "variant Relu / variant Gelu"), ({"label": "dog"}, "'cat' / 'dog'")],
)
@pytest.mark.parametrize(
    ("nest", "options"),
    [
        (lambda item: item, ["--exclude", "fc.*"]),
        (lambda item: {"net": item}, ["--rename", "^", "net."]),
        (lambda item: {"net": item}, ["--rename", "^", "net.", "--exclude", "epoch"]),
    ],
)
def test_diff_sees_them_under_other_names_too(nest, options, change, shown, tmp_path):
    equal = diff(mpk(ITEM), mpk(nest(ITEM)), tmp_path, *options)
    assert (equal.exit_code, "compared" in equal.output) == (0, False)
    changed = mpk(nest(ITEM | change))
    result = diff(mpk(ITEM), changed, tmp_path, *options)
    assert (result.exit_code, shown in result.output) == (1, True)
    [name] = change
    assert diff(mpk(ITEM), changed, tmp_path, *options, "--exclude", f"{name}*").exit_code == 0


def test_diff_sees_an_optimizers_paths(tmp_path):
    state = {"7.sum": ONES}, {"7.__rank": {"UInt": 2}}
    a, b = (bpk(state[0], {"7": path}, state[1]) for path in ("fc.weight", "head.weight"))
    assert diff(a, b, tmp_path).exit_code == 1


def with_variant(variant, to, tmp_path):
    (source := tmp_path / "net.rs").write_text(
        "#[derive(Module)] enum Act<B> { Relu(Relu), Gelu(Gelu), Slope(PRelu<B>) }"
        " #[derive(Module)] struct Net<B> { act: Act<B>, fc: Linear<B> }"
    )
    record = mpk({"act": {variant: None}, "fc": LINEAR})
    burnstore.convert(record, file := io.BytesIO(), to=to, schema=source)
    return file.getvalue()


def test_diff_sees_another_variant_in_bincode_without_names(tmp_path):
    files = [with_variant(variant, "bin", tmp_path) for variant in ("Relu", "Gelu")]
    for options in ([], ["--schema", str(tmp_path / "net.rs")]):
        assert diff(*files, tmp_path, *options).exit_code == 1


@pytest.mark.parametrize("variant", ["Relu", "Gelu"])
def test_diff_never_calls_equal_what_it_could_not_compare(variant, tmp_path):
    files = with_variant(variant, "bin", tmp_path), with_variant("Relu", "mpk", tmp_path)
    for a, b in (files, files[::-1]):
        with pytest.raises(burnstore.SchemaError, match="tensors agree.*act"):
            burnstore.diff(a, b)
        assert burnstore.diff(a, b, schema=tmp_path / "net.rs").same == (variant == "Relu")
        assert burnstore.diff(a, b, exclude="act.*").same


@pytest.mark.parametrize(
    ("source", "to", "old", "new"),
    [
        (mpk({"fc": LINEAR}), "bpk", b"param_id", b"param_ie"),
        (mpk({"fc": LINEAR}), "safetensors", b"param_ids", b"param_idz"),
        (mpk(ITEM), "mpk", b"Relu", b"Gelu"),
        (mpk(ITEM), "json", b"cat", b"dog"),
        (mpk(ITEM), "json", b'"epoch": 3', b'"epoch": 4'),
        (bpk({"a": ONES}, scalars={"n": {"Int": 3}}), "bpk", b"cInt\x03", b"cInt\x04"),
        (bpk({"7.a": ONES}, {"7": "fc.w"}, {"7.__rank": {"UInt": 2}}), "bpk", b"fc.w", b"fc.b"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_verify_catches_a_writer_that_errs(source, to, old, new, tmp_path, monkeypatch):
    burnstore.convert(source, tmp_path / f"good.{to}", verify=True)
    write = doors.write_format

    def faulty(*arguments):
        pieces = write(*arguments)
        return [p.replace(old, new) if isinstance(p, bytes | bytearray) else p for p in pieces]

    monkeypatch.setattr(doors, "write_format", faulty)
    with pytest.raises(burnstore.BurnstoreError, match="does not read back as it should"):
        burnstore.convert(source, tmp_path / f"bad.{to}", verify=True)
    assert not (tmp_path / f"bad.{to}").exists()


@pytest.mark.parametrize("to", ["bin", "mpk", "json", "bpk", "safetensors"])
@pytest.mark.parametrize("release", ["0.13", "0.16", "0.21"])
def test_verify_passes_whatever_can_be_written(release, to, tmp_path):
    verified = 0
    for source in sorted((FIXTURES / release).glob("*-full.mpk")):
        for burn in (None, "0.20"):
            try:
                burnstore.convert(source, io.BytesIO(), to=to, burn=burn)
            except burnstore.BurnstoreError:
                continue
            options = {"burn": burn, "verify": True, "overwrite": True, "sync": False}
            burnstore.convert(source, tmp_path / f"a.{to}", **options)
            verified += 1
    assert verified > 15


def test_verify_passes_bincode_with_strings_and_bools(tmp_path):
    source = mpk({"fc": LINEAR, "label": "cat", "on": True})
    options = {"burn": "0.20", "verify": True, "accept": "plain-fields"}
    assert burnstore.convert(source, tmp_path / "a.bin", **options).tensors == 1
