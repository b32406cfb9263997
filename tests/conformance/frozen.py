"""The files in tests/fixtures, which Burn wrote, and what Burn reports of them.

The list is spelled out rather than globbed, so that a missing file fails a test.
"""

import json
from functools import cache
from pathlib import Path
from typing import NamedTuple

from conformance.live import RELEASES

FIXTURES = Path(__file__).parent.parent / "fixtures"
MODELS = Path(__file__).parent / "program" / "models"
FILE_RECORDERS = ("mpk", "mpk.gz", "bin", "bin.gz", "json", "json.gz")
FLOATS = {"half": "f16", "full": "f32", "double": "f64"}
_ENCODINGS = ("mpk", "bin", "json.gz")

# Each with the first release that has it.
NETWORKS = {"mixed": 13, "specials": 13, "awkward": 13, "layers": 13} | {
    f"layers{minor}": minor for minor in (14, 16, 19, 20, 21, 23)
}
_RAW = {"dtypes": 14, "tensorless": 14, "ragged": 14, "packed": 19, "gpu": 21, "schemes": 22}
_RAW |= {"packings": 23}
_OPTIMIZERS = {
    **dict.fromkeys(("adam", "adamw", "sgd", "plainsgd", "adagrad", "rmsprop"), 13),
    "muon": 20,
    "amsgrad": 21,
    "adan": 21,
    **dict.fromkeys(("lion", "lamb", "adafactor", "lbfgs"), 22),
}
_SCHEDULERS = {
    **dict.fromkeys(("constant", "linear", "cosine", "exponential", "noam"), 13),
    "step": 16,
    "composed": 19,
    "sequential": 22,
}
TRAINING = {f"optimizer-{name}": first for name, first in _OPTIMIZERS.items()} | {
    f"scheduler-{name}": first for name, first in _SCHEDULERS.items()
}


def minor(release):
    return int(release[2:])


WITH_RECORDS = tuple(each for each in RELEASES if minor(each) <= 21)


class Fixture(NamedTuple):
    release: str
    model: str
    precision: str
    format: str
    """An extension, then "-bytes" for a recorder to memory or "-record" for 0.22's `save_file`."""

    @property
    def extension(self):
        return self.format.partition("-")[0]

    @property
    def is_record(self):
        return self.extension in FILE_RECORDERS

    @property
    def path(self):
        variety = self.format.removeprefix(self.extension)
        name = f"{self.model}-{self.precision}{variety}.{self.extension}"
        return FIXTURES / self.release / name

    @property
    def schema(self):
        """The Rust source of a model. Training state needs none."""
        if self.model in TRAINING:
            return None
        plain = self.model in _RAW or self.model == "quantized"
        return MODELS / f"{'tensors' if plain else self.model}.rs"

    @property
    def options(self):
        """What it takes to read the file."""
        unnamed = self.extension.startswith("bin")
        if self.model == "packings":  # no stamp says that its bytes are not those of 0.22
            return {"source_burn": self.release}
        untyped = (self.release, self.precision) == ("0.13", "half")
        return {"schema": self.schema} if self.schema and (unnamed or untyped) else {}

    @property
    def expected(self):
        return _report(self.release, self.model, self.precision)

    def __str__(self):
        return f"{self.release}/{self.path.name}"


@cache
def _report(release, model, precision):
    return json.loads((FIXTURES / release / "expected" / f"{model}-{precision}.json").read_text())


def ways(release, model):
    """The precisions and formats in which that release writes, and loads, that model."""
    has_records = release in WITH_RECORDS
    if model in _RAW or model in TRAINING:
        found = [("full", each) for each in (_ENCODINGS if has_records else ("bpk",))]
        return found + [("half", "mpk")] * (model == "optimizer-adam" and has_records)
    if not has_records:
        found = [("full", "bpk-record")]
    elif model in ("mixed", "specials"):
        formats = (*FILE_RECORDERS, "mpk-bytes", "bin-bytes")
        found = [(precision, each) for precision in FLOATS for each in formats]
    else:
        found = [*(("full", each) for each in _ENCODINGS), ("half", "mpk.gz")]
    if model == "quantized":
        return found + [("full", "bpk")] * (minor(release) >= 20)
    return found + [("full", "bpk"), ("full", "safetensors")] * (minor(release) >= 19)


_FIRST = NETWORKS | _RAW | TRAINING | {"quantized": 14}
ALL = [
    Fixture(release, model, *way)
    for release in RELEASES
    for model in [*_FIRST, *["convnet"] * (release == "0.16")]
    if _FIRST.get(model, 0) <= minor(release)
    for way in ways(release, model)
]


def fixtures(*models, **wanted):
    """Those of the given models, or of all, whose fields have the given values."""
    return [
        each
        for each in ALL
        if (not models or each.model in models)
        and all(getattr(each, field) == value for field, value in wanted.items())
    ]


def array_of(reported):
    """A tensor of one of Burn's reports, as an array."""
    import ml_dtypes
    import numpy as np

    tag, data = reported["dtype"], bytes.fromhex(reported["hex"])
    if tag == "Bool" or isinstance(tag, dict):
        values = np.frombuffer(data, "u4" if tag == {"Bool": "U32"} else "u1").astype(bool)
    elif tag in ("BF16", "Flex32"):
        values = np.frombuffer(data, ml_dtypes.bfloat16 if tag == "BF16" else "f4")
    else:
        values = np.frombuffer(data, f"{tag[0].lower()}{int(tag[1:]) // 8}")
    return values.reshape(reported["shape"])
