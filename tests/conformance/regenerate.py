"""Has Burn write tests/fixtures and examples again: regenerate.py [RELEASE...]"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from live import RELEASES, build

ROOT = Path(__file__).parents[2]
EXAMPLES = {"model.mpk.gz": "convnet-half.mpk.gz", "model-full.mpk": "convnet-full.mpk"}


def regenerate(release):
    folder = ROOT / "tests" / "fixtures" / release
    with tempfile.TemporaryDirectory() as fresh:
        command = [build(release, "conformance"), "fixtures", fresh]
        # Burn panics aloud at each quantized tensor that its backend does not take.
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode:
            sys.exit(result.stderr)
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(fresh, folder)
    if release == "0.16":
        for name, fixture in EXAMPLES.items():
            shutil.copyfile(folder / fixture, ROOT / "examples" / name)
    print(f"wrote {folder}")


if __name__ == "__main__":
    for release in sys.argv[1:] or RELEASES:
        regenerate(release)
