"""Prints what pyproject.toml requires for building, running and testing, one to a line.

With --lowest, each is pinned to its lower bound.
"""

import re
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path

SETTINGS = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
LOWEST = "--lowest" in sys.argv


def requirements_of(extra: str) -> Iterator[str]:
    for requirement in SETTINGS["project"]["optional-dependencies"][extra]:
        if own := re.fullmatch(r"burnstore\[(.*)\]", requirement):
            for name in own[1].split(","):
                # Only the job for lower bounds runs a test of URLs with these.
                yield from requirements_of(name) if name != "remote" or LOWEST else ()
        else:
            yield requirement


def pin_to_lowest(requirement: str) -> str:
    if ">=" not in requirement.partition(";")[0]:
        sys.exit(f"error: {requirement} has no lower bound")
    return requirement.replace(">=", "==", 1)


if __name__ == "__main__":
    needed = [*SETTINGS["build-system"]["requires"], *SETTINGS["project"]["dependencies"]]
    needed += requirements_of("test")
    print(*map(pin_to_lowest, needed) if LOWEST else needed, sep="\n")
