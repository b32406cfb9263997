"""A remembered decision gives what a fresh one would: the same bytes, notices and errors."""

import errno
import json
import os
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import safetensors.numpy
from batch.folders import listed, make, reports, statuses, weights
from support import ROOT, bpk, mpk, param

import burnstore
from burnstore.pipeline import doors

FIXTURES = ROOT / "tests" / "fixtures"


def arrays(value):
    return {"w": np.full((2, 3), value, "f4"), "on": np.array([value > 1, True])}


def record(value):
    return mpk({name: param(array) for name, array in arrays(value).items()})


@pytest.fixture
def decided(monkeypatch):
    """The names of the sources for which the steps ran."""
    names, decide = [], doors._decide

    def watch(*arguments):
        names.append(Path(arguments[-2].name).name)
        return decide(*arguments)

    monkeypatch.setattr(doors, "_decide", watch)
    return names


def outcome(found):
    files = {name: Path("out", name).read_bytes() for name in listed("out")}
    shutil.rmtree("out")
    return [vars(report) | {"seconds": 0} for report in found], files


def assert_as_fresh(to="bpk", **options):
    with mock.patch("burnstore.batch.work.preload", lambda file, _size: file):  # so none is kept
        fresh = reports(to=to, **options)
    expected = outcome(fresh)
    assert outcome(reports(to=to, **options)) == expected
    return fresh


@pytest.mark.parametrize("options", [{}, {"dtype": "f16", "verify": True}, {"to": "safetensors"}])
def test_one_decision_serves_a_run(runs, decided, options):
    make(runs, {f"model-{value}.mpk": record(value) for value in (1, 2, 3)})
    found = reports(**options)
    assert decided == ["model-1.mpk"]
    for value, report in enumerate(found, 1):
        assert report.source.endswith(f"model-{value}.mpk")
        loaded = burnstore.load(report.destination)
        assert {k: v.tolist() for k, v in loaded.items()} == {
            k: v.tolist() for k, v in arrays(value).items()
        }


SAMPLES = {
    "mpk": record(2),
    "bpk": bpk(arrays(2)),
    "safetensors": safetensors.numpy.save(arrays(2)),
}


@pytest.mark.parametrize("ending", SAMPLES)
def test_files_that_differ_in_any_one_byte(runs, decided, ending):
    """Each changed file follows the original, whose decision is thus at hand."""
    original, files = SAMPLES[ending], {}
    for offset, byte in enumerate(original):
        if byte or any(original[max(offset - 2, 0) : offset + 3]):  # not deep in the padding
            changed = original[:offset] + bytes([byte ^ 1]) + original[offset + 1 :]
            files |= {f"{offset}-a.{ending}": original, f"{offset}-b.{ending}": changed}
    make(runs, files)
    found = assert_as_fresh(to="safetensors" if ending == "safetensors" else "bpk")
    assert {each.status for each in found} == {"converted", "failed"}
    assert len(files) * 1.25 < len(decided) < len(files) * 1.75


@pytest.mark.parametrize("on_overflow", ["error", "clamp"])
def test_each_files_values_are_checked(runs, on_overflow):
    values = [1, 1e9, 2, 3, 1e-12, 4, 1e9, 1e9, 5]
    make(runs, {f"{number}.mpk": record(value) for number, value in enumerate(values)})
    found = assert_as_fresh(dtype="f16", on_overflow=on_overflow)
    for value, report in zip(values, found, strict=True):
        assert ("overflow" in f"{report.error} {report.notices}") == (value == 1e9)
        assert bool(report.questions) == (value == 1e-12)


def test_a_decision_that_has_read_a_value_is_not_kept(runs, decided, monkeypatch):
    def advise(checkpoint, *_):
        checkpoint.notices.add(f"it begins with {checkpoint['w'].numpy()[0, 0]}")

    monkeypatch.setattr(doors, "advise", advise)
    make(runs, {f"{value}.mpk": record(value) for value in (1, 2)})
    assert [each.notices for each in reports()] == [["it begins with 1.0"], ["it begins with 2.0"]]


def test_names_and_neighbours_still_count(runs):
    optimizer = (FIXTURES / "0.21" / "optimizer-adam-full.mpk").read_bytes()
    owner = "c65ffdrbrg822"
    files = {f"optim-{n}.mpk": optimizer for n in (1, 2)}
    files |= {f"model-{n}.mpk": mpk({f"w{n}": param(np.ones(4, "f4"), owner)}) for n in (1, 2)}
    files |= {f"{name}.mpk": mpk(3) for name in ("count", "scheduler-1", "step")}
    make(runs, files)
    assert_as_fresh(accept="optimizer-model")


def test_a_config_beside_one_file_is_not_taken_for_anothers(runs):
    model = safetensors.numpy.save({"norm.weight": np.ones(2, "f4")}, {"format": "pt"})
    for folder, family in {"a": "llama", "b": "gemma"}.items():
        config = json.dumps({"model_type": family}).encode()
        make(runs / folder, {"1.safetensors": model, "2.safetensors": model, "config.json": config})
    assert_as_fresh()


@pytest.mark.parametrize("release", ["0.13", "0.19", "0.21", "0.22"])
def test_burns_own_files_twice_over(runs, release):
    for file in (FIXTURES / release).glob("[dmq]*.[mb]pk"):
        make(runs, {f"{file.name}-{n}{file.suffix}": file.read_bytes() for n in (1, 2)})
    assert any(each.status == "converted" for each in assert_as_fresh(verify=True))


@pytest.mark.skipif(not hasattr(os, "writev"), reason="needs writev")
@pytest.mark.parametrize("most", [0, 1, 300, None])
def test_a_gathered_write_that_stops_short_is_finished(runs, monkeypatch, most):
    def write_some(descriptor, parts):
        if most is None:
            raise OSError(errno.EINVAL, "too many buffers")
        calls.append(most)
        return os.write(descriptor, b"".join(parts)[:most])

    calls = []
    monkeypatch.setattr(os, "writev", write_some)
    make(runs, {f"{number}.mpk": weights(number, 50_000) for number in range(3)})
    assert set(statuses().values()) == {"converted"} and len(calls) == (0 if most is None else 2)
    for number in range(3):
        burnstore.convert(f"runs/{number}.mpk", "fresh.bpk", overwrite=True)
        assert Path(f"out/{number}.bpk").read_bytes() == Path("fresh.bpk").read_bytes()
