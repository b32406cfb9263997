"""Runs tests or coverage-guided fuzzers under AddressSanitizer and UBSan."""

import argparse
import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]
sys.path[0] = str(TESTS)

from fuzz import measure  # noqa: E402
from fuzz.sanitized import CACHE, sanitized_environment  # noqa: E402
from fuzz.targets import TARGETS  # noqa: E402

SANITIZED_TESTS = (
    "kernels/test_casts_and_numbers.py",
    "kernels",
    "properties/test_kernel_twins.py",
    "properties/test_damage.py",
    "formats/test_bincode_runs.py",
    "formats/test_bincode_lookalikes.py",
    "fuzz/test_checks.py",
)
_MOST_CRASHES = 20


def run_tests(arguments):
    # A sanitizer writes to the descriptor and aborts, so pytest must not capture there.
    command = [sys.executable, "-m", "pytest", "-q", "--capture=sys"]
    if not any(os.path.exists(each.partition("::")[0]) for each in arguments):
        command += [TESTS / name for name in SANITIZED_TESTS]
    with sanitized_environment() as environment:
        return subprocess.run(command + arguments, env=environment, check=False).returncode


def _prepare(name):
    """The corpus grows from run to run. Findings are those of this run only."""
    folder = CACHE / name
    shutil.rmtree(folder / "findings", ignore_errors=True)
    (folder / "findings").mkdir(parents=True)
    (folder / "corpus").mkdir(exist_ok=True)
    for seed in TARGETS[name].seeds():
        if len(seed) <= TARGETS[name].longest:
            (folder / "corpus" / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
    words = ("".join(f"\\x{b:02x}" for b in word.encode()) for word in TARGETS[name].words.split())
    (folder / "words").write_text("".join(f'"{word}"\n' for word in words))
    return folder


def _fuzz(name, folder, minutes, environment):
    """An exception is noted and passed over. After a crash or a hang, the fuzzer starts again."""
    harness = [sys.executable, TESTS / "fuzz" / "harness.py"]
    command = [name, folder / "findings", folder / "corpus", f"-max_len={TARGETS[name].longest}"]
    command += [f"-dict={folder}/words"] if TARGETS[name].words else []
    command += [f"-artifact_prefix={folder}/findings/", "-timeout=60", "-report_slow_units=60"]
    command += ["-rss_limit_mb=2048", "-malloc_limit_mb=1024", "-print_final_stats=1"]
    started, cpu_seconds, crashes = time.monotonic(), 0.0, 0
    with (folder / "log").open("w") as log:
        while crashes < _MOST_CRASHES and (left := 60 * minutes - cpu_seconds) > 0:
            fuzzer = subprocess.Popen(
                [*harness, str(left), *command], env=environment, stdout=log, stderr=log
            )
            _, fuzzer.returncode, usage = os.wait4(fuzzer.pid, 0)
            cpu_seconds += usage.ru_utime + usage.ru_stime
            crashes += fuzzer.returncode != 0
            if b"INITED" not in (folder / "log").read_bytes():  # it would fail to start again
                break
    log = (folder / "log").read_text(errors="replace")
    executions = sum(map(int, re.findall(r"number_of_executed_units: (\d+)", log)))
    edges = max(map(int, re.findall(r" cov: (\d+)", log)), default=0)
    findings = [path for path in (folder / "findings").iterdir() if path.suffix != ".txt"]
    print(
        f"{name}: {executions:,} executions in {(time.monotonic() - started) / 60:.1f} min"
        f" ({cpu_seconds / 60:.1f} of CPU), {edges:,} edges, {len(findings)} findings",
        *([f"the fuzzer died {crashes} times: see {folder}/log"] if crashes else []),
        *findings,
        sep="\n  ",
        flush=True,
    )
    return bool(findings or crashes or not executions)


def run_fuzzers(names, minutes, jobs):
    folders = {name: _prepare(name) for name in names}
    with sanitized_environment(coverage=True) as environment, ThreadPoolExecutor(jobs) as pool:
        failed = list(pool.map(lambda n: _fuzz(n, folders[n], minutes, environment), folders))
    return int(any(failed))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("test", help="run the kernel and damaged-input tests, or those named")
    fuzz = commands.add_parser("fuzz", help="fuzz every parser, or those named")
    fuzz.add_argument("targets", nargs="*", help=", ".join(TARGETS))
    fuzz.add_argument("--minutes", type=float, default=10, help="of CPU for each (default: 10)")
    fuzz.add_argument("--jobs", type=int, default=os.cpu_count(), help="targets at a time")
    replay = commands.add_parser("replay", help="run a target on one input, with no sanitizer")
    replay.add_argument("target", choices=TARGETS)
    replay.add_argument("file", type=Path)
    measuring = commands.add_parser("measure", help="time the refusals, or the growth with size")
    measuring.add_argument("what", choices=("refusals", "growth"))
    options, rest = parser.parse_known_args()
    if options.command == "test":
        return run_tests(rest)
    if unknown := rest + [name for name in getattr(options, "targets", ()) if name not in TARGETS]:
        parser.error(f"{unknown[0]} is no option or target")
    if options.command == "fuzz":
        return run_fuzzers(options.targets or TARGETS, options.minutes, options.jobs)
    if options.command == "replay":
        TARGETS[options.target].check(options.file.read_bytes())
        return 0
    with tempfile.TemporaryDirectory() as folder:
        getattr(measure, options.what)(Path(folder))
    return 0


if __name__ == "__main__":
    sys.exit(main())
