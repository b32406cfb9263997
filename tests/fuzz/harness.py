"""Runs one target under atheris: `run.py fuzz` starts this in the sanitized environment."""

import pkgutil
import signal
import sys
import time
import traceback
from importlib import import_module
from pathlib import Path

import atheris

# Only what reads and writes files gives coverage worth steering by.
_LAYERS = ("core", "streams", "checkpoint", "quantization", "modules", "schema", "formats")
_LAYERS += ("transforms", "training", "pytorch", "pipeline", "batch")

with atheris.instrument_imports(include=["burnstore"], enable_loader_override=False):
    for layer in map(import_module, (f"burnstore.{name}" for name in _LAYERS)):
        for module in pkgutil.walk_packages(layer.__path__, f"{layer.__name__}."):
            import_module(module.name)

from fuzz.targets import TARGETS  # noqa: E402


def _kind_of(error):
    """One input is kept for each type of exception and each line that raises it."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}-{Path(frame.filename).stem}-{frame.lineno}"


def main(cpu_seconds, name, findings, *flags):
    target = TARGETS[name]

    def run(data):
        # libFuzzer's own limit is by the clock. On this signal it ends as it would at that limit.
        if time.process_time() > float(cpu_seconds):
            signal.raise_signal(signal.SIGUSR1)
        try:
            target.check(data)
        except Exception as error:
            kept = Path(findings) / _kind_of(error)
            if not kept.exists() or len(data) < kept.stat().st_size:
                kept.write_bytes(data)
                kept.with_suffix(".txt").write_text(traceback.format_exc(), errors="replace")

    def mutate(data, most, seed):
        if target.mutate_inside and seed % 4:
            mutated = target.mutate_inside(data, lambda part: atheris.Mutate(part, len(part) + 256))
            if mutated and len(mutated) <= most:
                return mutated
        return atheris.Mutate(data, most)

    atheris.Setup([sys.argv[0], *flags], run, custom_mutator=mutate)
    atheris.Fuzz()


main(*sys.argv[1:])
