"""A gzipped file is treated as its plain twin, in every role and under every option."""

import gzip
import io

import pytest
from support import ROOT, ignoring_notices

import burnstore

FIXTURES = ROOT / "tests" / "fixtures"
SOURCES = [
    *(f"0.21/mixed-full.{ending}" for ending in ("mpk", "bin", "json", "bpk", "safetensors")),
    "0.21/optimizer-adam-full.bin",
    "0.21/scheduler-step-full.bin",
    "torch/views.pt",
    "released/from-record.bpk",
    "released/from-record.safetensors",
    "released/from-pytorch.bpk",
    "released/to-pytorch.safetensors",
]


def converted(source, to, **options):
    report = burnstore.convert(source, output := io.BytesIO(), to=to, **options)
    return output.getvalue(), report.notices


def as_like(data):
    burnstore.save(burnstore.load(data), output := io.BytesIO(), to="bpk", like=data)
    return output.getvalue()


ROLES = {
    **{f"to {to}": lambda data, to=to: converted(data, to) for to in ("bpk", "mpk", "bin")},
    "from PyTorch": lambda data: converted(data, "bpk", from_pytorch=True),
    "to PyTorch": lambda data: converted(data, "safetensors", to_pytorch=True),
    "half": lambda data: converted(data, "bpk", half=True),
    "schema": lambda data: converted(FIXTURES / "0.20/mixed-full.bin", "bpk", schema=data),
    "like": as_like,
    "PytorchStore": lambda data: burnstore.PytorchStore.from_bytes(data).keys(),
    "BurnpackStore": lambda data: burnstore.BurnpackStore.from_bytes(data).keys(),
    "SafetensorsStore": lambda data: burnstore.SafetensorsStore.from_bytes(data).keys(),
}


def outcome(role, data):
    try:
        with ignoring_notices():
            return ROLES[role](data)
    except burnstore.BurnstoreError as error:
        return type(error), error.cause, error.details


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize("source", SOURCES)
def test_the_same_outcome(source, role):
    plain = (FIXTURES / source).read_bytes()
    assert outcome(role, gzip.compress(plain)) == outcome(role, plain)
