"""What a reader must do with a file. Saved as JSON, it is also what a right reader could print."""

import gzip
import json
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from math import isfinite
from typing import Any, Self

from ..checkpoint.facts import TARGETS, Format
from ..checkpoint.record import optimizer_state
from ..checkpoint.snapshot import TensorSnapshot
from ..checkpoint.tags import encode_tensor
from ..core.dtypes import DType
from ..core.ids import id_text, id_value
from ..formats.envelope import envelope_for
from ._damage import DamagedFile
from ._documents import METADATA, parse_document
from ._files import WRITTEN, File
from ._listings import bytes_of


class Duty(StrEnum):
    READ = "read"
    READ_OR_REFUSE = "read or refuse"
    REFUSE = "refuse"
    SURVIVE = "not crash"


@dataclass(frozen=True)
class ExpectedTensor:
    name: str
    dtype: str
    shape: list[int]
    hex: str
    param_id: str | None
    """In decimal, as text, since many parsers of JSON would round the number."""
    stored_id: str | None = None
    """The text that a record has for the id."""
    tag: Any = None
    """The dtype as the file spells it."""
    floats_hex: str | None = None
    """A quantized tensor's values as f32."""


@dataclass(frozen=True)
class Expected:
    must: Duty
    format: str
    burn: str
    edge: str | None = None
    damage: list[str] = field(default_factory=list)
    tensors: list[ExpectedTensor] = field(default_factory=list)
    metadata: dict[str, str] = field(default_factory=dict)
    scalars: dict[str, Any] = field(default_factory=dict)
    prefixes: dict[str, str] = field(default_factory=dict)
    """For an optimizer's record, each state's path in the tree, and what its names begin with."""

    def to_json(self) -> bytes:
        fields = asdict(self)
        for name, value in self.scalars.items():
            if isinstance(value, float) and not isfinite(value):
                fields["scalars"][name] = str(value)
        if self.must in (Duty.REFUSE, Duty.SURVIVE):
            del fields["tensors"], fields["metadata"], fields["scalars"]
        if not self.prefixes:
            del fields["prefixes"]
        return json.dumps(fields, indent=2).encode() + b"\n"

    @classmethod
    def from_json(cls, text: bytes) -> Self:
        """Raises KeyError, TypeError or ValueError for any other text."""
        saved = cls(**json.loads(text))
        if saved.format not in TARGETS:
            raise ValueError(f"{saved.format!r} is not a format")
        tensors: list[Any] = saved.tensors
        return replace(
            saved,
            must=Duty(saved.must),
            tensors=[ExpectedTensor(**each) for each in tensors],
            scalars={n: float(v) if type(v) is str else v for n, v in dict(saved.scalars).items()},
        )


def _expected_tensor(tensor: TensorSnapshot, file: File) -> ExpectedTensor:
    format, release = TARGETS[file.format].format, WRITTEN[file.burn]
    has_id, has_tag = tensor.stored_id is not None, format.is_burns and release.dtype_names
    return ExpectedTensor(
        tensor.name,
        str(tensor.dtype),
        list(tensor.shape),
        bytes_of(tensor).hex(),
        str(tensor.param_id) if has_id else None,
        id_text(tensor.stored_id) if tensor.stored_id is not None and format.is_record else None,
        encode_tensor(tensor, release)[0] if has_tag else None,
        bytes_of(tensor.dequantize()).hex() if tensor.dtype is DType.QFLOAT else None,
    )


def _metadata_in(file: File) -> dict[str, str]:
    """The writers add to a checkpoint's own metadata."""
    target, release = TARGETS[file.format], WRITTEN[file.burn]
    if not target.format.has_names:
        return envelope_for(file.checkpoint, replace(target, release=release))
    data = gzip.decompress(file.data) if target.gzipped else file.data
    tree = parse_document(data, target.format, release).tree
    metadata = tree.get(METADATA if target.format is Format.SAFETENSORS else "metadata", {})
    return {key: text for key, text in metadata.items() if isinstance(text, str)}


def _prefixes_in(file: File) -> dict[str, str]:
    if file.checkpoint.kind != "optimizer" or not file.checkpoint.record:
        return {}
    return {
        f"{owner}.V1.Rank{state[0]}.": f"{id_value(owner)}."
        for owner, entry in file.checkpoint.record.item.items()
        if (state := optimizer_state(entry))
    }


def expect(case: File | DamagedFile, requires_quantized: bool) -> Expected:
    """What a reader must do with the case. It may refuse quantized tensors, unless required."""
    file = case.original if isinstance(case, DamagedFile) else case
    expected = Expected(Duty.READ, file.format, file.burn, file.edge)
    if isinstance(case, DamagedFile):
        expected = replace(expected, must=Duty.READ_OR_REFUSE, damage=list(case.damage))
        # A cut may take nothing but padding, and other damage may leave another valid file.
        if not case.truncated:
            return replace(expected, must=Duty.REFUSE if case.invalid else Duty.SURVIVE)
    tensors = [_expected_tensor(tensor, file) for tensor in file.checkpoint.values()]
    if not requires_quantized and any(each.dtype == DType.QFLOAT for each in tensors):
        expected = replace(expected, must=Duty.READ_OR_REFUSE)
    return replace(
        expected,
        tensors=tensors,
        metadata=_metadata_in(file),
        scalars=dict(file.checkpoint.scalars),
        prefixes=_prefixes_in(file),
    )
