"""Fuzzes the gzip kernels against zlib, with libFuzzer under AddressSanitizer and UBSan.

The `gzip` target of run.py goes through Python, on inputs too short to fill the kernel's lanes.
This one calls the C directly. It needs clang with its runtime, and zlib's headers.
"""

import argparse
import hashlib
import os
import random
import subprocess
import sys
from itertools import product
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]
sys.path[0] = str(TESTS)

from fuzz.sanitized import CACHE, PACKAGE  # noqa: E402
from kernels import deflate_streams as streams  # noqa: E402

FOLDER = CACHE / "inflate"
LONGEST_INPUT = 48 << 10


def seeds():
    chance, kinds = random.Random(0), (*streams.KINDS, "mixed")
    made = [streams.random_stream(chance, 3, 1500) for _ in range(8)]
    made.append(streams.deflated(streams.sample("f32", 3000), level=0))
    made.append(streams.deflated(streams.sample("text", 100_000)))
    for kind, strategy, size in product(kinds, streams.STRATEGIES, (300, 2500, 9000)):
        data = streams.sample(kind, size)
        made.append(streams.deflated(data, strategy=strategy, memory=chance.randint(2, 8)))
    return [chance.randbytes(4) + stream for stream in made if len(stream) < LONGEST_INPUT - 4]


def build():
    command = ["clang", "-O2", "-g", "-fsanitize=fuzzer,address,undefined"]
    command += ["-fno-sanitize-recover=all", "-fno-sanitize-coverage=trace-cmp"]
    command += ["-I", PACKAGE / "_kernels", TESTS / "fuzz" / "inflate_driver.c", "-lz"]
    subprocess.run([*command, "-o", FOLDER / "driver"], check=True)
    return FOLDER / "driver"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    minutes = parser.parse_args().minutes
    (FOLDER / "corpus").mkdir(parents=True, exist_ok=True)
    for seed in seeds():
        (FOLDER / "corpus" / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
    command = [build(), FOLDER / "corpus", f"-max_len={LONGEST_INPUT}", "-timeout=60"]
    command += [f"-artifact_prefix={FOLDER}/", f"-max_total_time={int(60 * minutes)}"]
    fuzzer = subprocess.Popen([*command, "-print_final_stats=1"])
    _, fuzzer.returncode, usage = os.wait4(fuzzer.pid, 0)
    print(f"{(usage.ru_utime + usage.ru_stime) / 60:.1f} minutes of CPU")
    return int(fuzzer.returncode != 0)


if __name__ == "__main__":
    sys.exit(main())
