"""Every public name is a promise, so adding or losing one has to be deliberate."""

import ast
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import burnstore

PUBLIC = """
    open load load_into save convert convert_many cast Checkpoint TensorSnapshot DType Limits Report
    BurnstoreError BurnstoreWarning FormatError SchemaError RecorderError StoreError
    inspect diff verify ConversionError OptionError
    upgrade inventory trace
    Module nn
    Comparison Difference Description TensorDescription Verdict
    NoStdTrainingRecorder NoStdInferenceRecorder DebugRecordSettings
    Recorder FileRecorder BytesRecorder BinBytesRecorder NamedMpkBytesRecorder
    BinFileRecorder BinGzFileRecorder JsonGzFileRecorder PrettyJsonFileRecorder
    NamedMpkFileRecorder NamedMpkGzFileRecorder
    DefaultFileRecorder DefaultRecorder CompactRecorder SensitiveCompactRecorder
    PrecisionSettings FullPrecisionSettings HalfPrecisionSettings DoublePrecisionSettings
    ModuleStore BurnpackStore SafetensorsStore PytorchStore
    PathFilter KeyRemapper ApplyResult ApplyError
    ModuleAdapter ChainAdapter IdentityAdapter FloatCastAdapter HalfPrecisionAdapter
    PyTorchToBurnAdapter BurnToPyTorchAdapter
    PackTensor snapshot_to_tensor tensor_to_snapshot
"""


def test_the_public_names():
    assert burnstore.__all__ == dir(burnstore) == sorted(PUBLIC.split())


def test_the_stub_exports_the_same_objects():
    stub = ast.parse(Path(burnstore.__file__).with_suffix(".pyi").read_text())
    imports = [line for line in stub.body if isinstance(line, ast.ImportFrom)]
    exported = {
        alias.name: getattr(import_module(f".{line.module or ''}", "burnstore"), alias.name)
        for line in imports
        for alias in line.names
    }
    assert exported == {name: getattr(burnstore, name) for name in burnstore.__all__}


def test_importing_the_package_imports_nothing_else():
    code = (
        "import sys, burnstore; print(*(m for m in sys.modules if m.startswith(('burn', 'nump'))))"
    )
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert result.stdout.split() == ["burnstore"]
