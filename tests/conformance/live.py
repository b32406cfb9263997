"""Builds and runs the Rust programs that put questions to a real Burn."""

import os
import subprocess
from functools import cache
from pathlib import Path

import pytest

RELEASES = ("0.13", "0.14", "0.16", "0.19", "0.20", "0.21", "0.22", "0.23")
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
TARGET = Path(os.environ.get("CARGO_TARGET_DIR") or _CACHE / "burnstore" / "conformance")


def chosen_releases():
    chosen = os.environ.get("BURNSTORE_BURN", "")
    return RELEASES if chosen == "all" else tuple(filter(None, chosen.split(",")))


@cache
def build(release, program, optimised=False):
    """Programs share one target folder, so each carries its release in its name."""
    suffix = release.replace(".", "_")
    name = f"{program}_{suffix}"
    manifest = Path(__file__).parent / f"v{suffix}" / "Cargo.toml"
    command = ["cargo", "build", "--locked", "--quiet", "--bin", name, "--manifest-path", manifest]
    command += ["--target-dir", TARGET, *(["--release"] if optimised else [])]
    # Only the Learner's programs need burn-train, with which all of Burn is built a second time.
    command += ["--features", "learner"] if program in ("learner", "guides") else []
    subprocess.run(command, check=True)
    return TARGET / ("release" if optimised else "debug") / name


def require_burn(release):
    """Skips the test unless BURNSTORE_BURN names the release."""
    if release not in chosen_releases():
        pytest.skip(f"needs cargo: set BURNSTORE_BURN to {release} or to all")


def run_burn(release, program, *arguments, check=True):
    require_burn(release)
    command = [build(release, program), *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert not (check and result.returncode), result.stderr
    return result
