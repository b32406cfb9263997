from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, TypeVar, final

from _typeshed import ReadableBuffer, WriteableBuffer
from typing_extensions import disjoint_base

_Snapshot = TypeVar("_Snapshot")

VECTOR_PATH: str | None
SAW_NEGATIVE: int
SAW_REAL: int
SAW_BOOLEAN: int
SAW_MISSING: int
SAW_PLUS_EXPONENT: int
PLAIN_RANK: int
DEFLATE_BLOCK: int
STEP_CONSTANT: int
STEP_OPTION: int
STEP_STRUCT: int
STEP_PARAM: int

class ScanError(Exception): ...
class CutShort(ScanError): ...
class Float32(float): ...

class JsonFloat(float):
    __slots__ = ("text",)
    text: str

def allocate(size: int) -> memoryview: ...
def reserve(descriptor: int, size: int) -> None: ...
def start_writeback(descriptor: int, start: int, size: int) -> None: ...
def sync_file_system(descriptor: int) -> bool: ...
def cast(
    source: ReadableBuffer,
    out: WriteableBuffer,
    source_type: object,
    target_type: object,
    clamp: bool = False,
    scalar: bool = False,
) -> tuple[int, int]: ...
def transpose(
    source: ReadableBuffer,
    out: WriteableBuffer,
    rows: int,
    first_column: int,
    source_type: object,
    target_type: object,
    clamp: bool = False,
    scalar: bool = False,
) -> tuple[int, int]: ...
def copy_strided(
    source: ReadableBuffer,
    out: WriteableBuffer,
    axes: list[tuple[int, int]],
    width: int,
    scalar: bool = False,
) -> None: ...
def add_product(
    values: ReadableBuffer,
    left: ReadableBuffer,
    right: ReadableBuffer,
    out: WriteableBuffer,
    rank: int,
    scale: float,
    dtype: object,
    scalar: bool = False,
) -> None: ...
def faulty_types(data: ReadableBuffer) -> set[str]: ...
def compare_floats(
    a: ReadableBuffer,
    b: ReadableBuffer,
    a_type: object,
    b_type: object,
    atol: float = 0.0,
    rtol: float = 0.0,
    scalar: bool = False,
    sums: Any = None,
) -> tuple[int, float, float]: ...
def dequantize(
    values: ReadableBuffer,
    scales: ReadableBuffer,
    out: WriteableBuffer,
    bits: int,
    shape: Sequence[int],
    tile: Sequence[int],
    start: int = 0,
    first_scale: int = 0,
    zero_point: int = 0,
    scalar: bool = False,
) -> None: ...
def quantize_blocks(
    values: ReadableBuffer,
    codes: WriteableBuffer,
    scales: WriteableBuffer,
    bits: int,
    block: int,
    full: bool,
    scalar: bool = False,
) -> tuple[float, float]: ...
def find_peak(values: ReadableBuffer) -> float: ...
def quantize_with(
    values: ReadableBuffer, codes: WriteableBuffer, bits: int, scale: float, scalar: bool = False
) -> tuple[float, float]: ...
def find_repeats(source: ReadableBuffer) -> bytes: ...
def deflate_literals(source: ReadableBuffer, scalar: bool = False) -> bytes: ...
def decode_numbers(
    spelling: str, dtype: object, source: ReadableBuffer, out: WriteableBuffer, scalar: bool = False
) -> tuple[int, int]: ...
def encoded_bound(spelling: str, dtype: object, nbytes: int, gap: int = 0) -> int: ...
def encode_numbers(
    spelling: str,
    dtype: object,
    source: ReadableBuffer,
    out: WriteableBuffer,
    separator: bytes = b"",
    plus_exponent: bool = False,
    scalar: bool = False,
) -> tuple[int, int, int]: ...
def pack_integer(spelling: str, value: int) -> bytes: ...
def name_slots(tree: Any, prefix: str = "") -> tuple[list[Any], list[tuple[str, Any]]]: ...
def slot_names(tree: Any) -> list[str]: ...
def nest_names(
    leaves: Iterable[tuple[str, Any]], limits: Any, misnamed: Callable[[str, str], Exception]
) -> Any: ...

@final
class Tokenizer:
    def __new__(cls, scalar: bool = False) -> Tokenizer: ...
    def restart(self, position: int) -> None: ...
    def find_block(self, piece: ReadableBuffer, offset: int, within: int) -> bool: ...
    def read(self, piece: ReadableBuffer, offset: int, stop: int = ...) -> None: ...
    @property
    def batch_start(self) -> int: ...
    @property
    def position(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def literals(self) -> int: ...
    @property
    def matches(self) -> int: ...
    @property
    def between_blocks(self) -> bool: ...
    @property
    def ended(self) -> bool: ...
    @property
    def needs_input(self) -> bool: ...
    @property
    def damage(self) -> str | None: ...

@final
class Expander:
    def take(self, batch: Tokenizer, most: int) -> bytes | None: ...

@disjoint_base
class Cursor:
    offset: int
    @property
    def size(self) -> int: ...
    def __init__(
        self, read_into: Callable[[int, memoryview], None], size: int, offset: int = 0
    ) -> None: ...
    def take(self, count: int) -> bytes: ...
    def text(self, length: int) -> str: ...
    def skip(self, count: int) -> None: ...
    def byte(self) -> int: ...
    def varint(self) -> int: ...
    def skip_varints(self, count: int, dtype: object) -> None: ...

@disjoint_base
class Slot:
    name: str
    is_param: bool
    def __init__(self, name: str, is_param: bool) -> None: ...

@final
class Found(Slot):
    id: int | str | None
    tag: Any
    shape: tuple[int, ...]
    spelled: bool
    start: int
    end: int
    count: int
    magnitudes: int
    kinds: int

@disjoint_base
class Scanner(Cursor):
    trail: list[str | int | None]
    tensors: int
    kinds: int
    def scan(self, limits: Any, records: bool = True, descriptor_depth: int = -1) -> Any: ...

@final
class MsgpackScanner(Scanner):
    on_bytes: Callable[[int, int], None] | None

@final
class JsonScanner(Scanner): ...

@final
class CborScanner(Scanner): ...

@final
class BincodeScanner(Scanner):
    def read_items(
        self, plan: tuple[int, Any], count: int, stored_class: type
    ) -> tuple[list[Any], list[Any]]: ...

def make_snapshots(
    slots: list[Found],
    source: Any,
    base: int,
    plain_tags: dict[str, Any],
    most_dimensions: int,
    snapshot_class: type[_Snapshot],
    span_class: type,
    otherwise: Callable[[Found], _Snapshot],
) -> list[_Snapshot]: ...
def order_descriptors(entries: dict[str, Any]) -> tuple[list[Found], str | None, bool, bool]: ...

@final
class ArrayWrapper(Generic[_Snapshot]):
    def __init__(
        self,
        array_class: type,
        dtypes: dict[Any, Any],
        snapshot_class: type[_Snapshot],
        memory_class: type,
    ) -> None: ...
    def wrap(
        self, name: str, array: object, stored_id: int | str | None, kinds: tuple[Any, ...]
    ) -> _Snapshot | None: ...
    def wrap_all(
        self, arrays: Any, otherwise: Callable[[Any, Any], _Snapshot]
    ) -> dict[str, _Snapshot]: ...

def weigh(pieces: list[Any], left_out: tuple[type, ...] = ()) -> int: ...

@disjoint_base
class SmallReader:
    def __init__(self, span_class: type, memory_class: type, largest: int) -> None: ...
    def shows_sound(self, payload: object, dtype: object) -> bool: ...
    def shows_same(self, payload: object, other: SmallReader, other_payload: object) -> bool: ...

@final
class Gatherer(SmallReader):
    def __init__(
        self,
        span_class: type,
        memory_class: type,
        largest: int,
        cast_class: type,
        transposed_class: type,
        plain_size: float,
    ) -> None: ...
    def gather(self, pieces: list[Any], index: int, out: WriteableBuffer) -> tuple[int, int]: ...
    def read_arrays(
        self,
        snapshots: Iterable[tuple[str, _Snapshot]],
        empty: Callable[..., Any],
        dtypes: dict[Any, Any],
    ) -> tuple[dict[str, Any], list[_Snapshot]]: ...

def give_ids(
    snapshots: dict[str, _Snapshot],
    names: Sequence[str],
    ids: Sequence[int],
    snapshot_class: type[_Snapshot],
) -> dict[str, _Snapshot]: ...
def encode_id(number: int) -> str: ...
def decode_id(text: str) -> int | None: ...

@disjoint_base
class Placer:
    @property
    def builtins(self) -> dict[str, Any]: ...
    @property
    def names_in_schema(self) -> dict[str, str]: ...
    def __init__(
        self, fit: Any, snapshots: dict[str, Any], vocabulary: tuple[Any, ...]
    ) -> None: ...
    def place(self, layout: Any, node: Any, example: Any, path: str) -> Any: ...
    def place_fields(
        self, fields: Iterable[tuple[str, Any]], node: Any, example: Any, path: str
    ) -> dict[str, Any]: ...
    def place_items(
        self, layouts: Iterable[Any], node: Any, example: Any, path: str
    ) -> list[Any]: ...

@disjoint_base
class Pieces:
    def literal(self, text: bytes) -> None: ...
    def add(self, piece: Any) -> None: ...
    def finish(self) -> list[Any]: ...

@disjoint_base
class TensorWriter(Pieces):
    def __init__(self, snapshots: dict[str, Any]) -> None: ...

class MsgpackWriter(TensorWriter):
    def spell(self, tree: Any) -> None: ...
    def spell_data(self, payload: Any, count: int, is_array: bool) -> None: ...

class BincodeWriter(TensorWriter):
    def tensor(self, name: str, is_param: bool) -> None: ...
    def param_id(self, stored_id: int | str, place: str) -> None: ...

class BurnpackWriter(TensorWriter):
    def lay_out(self, paddings: list[bytes]) -> tuple[list[bytes], list[Any]]: ...
