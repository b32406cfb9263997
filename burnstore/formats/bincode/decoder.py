"""Reading a record whose types are known: the layout and the root that fit its bytes."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import product

from ..._codec import CutShort, ScanError, Slot
from ...checkpoint import Checkpoint
from ...checkpoint.record import SOME_CONSTANT, Node, Record, name_contents, optimizer_state
from ...checkpoint.snapshot import TensorSnapshot
from ...checkpoint.tags import PLAIN_TAGS
from ...checkpoint.types import (
    Const,
    EnumType,
    IdMap,
    Items,
    Option,
    Schema,
    Struct,
    Tensor,
    Type,
    Unknown,
    Unseen,
    Value,
    Vec,
)
from ...core.dtypes import holds_elements
from ...core.errors import (
    RESTORE,
    BurnstoreError,
    ConversionError,
    FormatError,
    MismatchError,
    SchemaError,
    counted,
)
from ...core.messages import Message, Use
from ...core.questions import Question
from ...releases import Release
from ...schema.builtins import resolve, unknown_type
from ...schema.fit import best_fit
from ...schema.mismatch import several_roots
from ..checks import scan_error, snapshots_of
from ..envelope import record_checkpoint
from ..request import Request
from .runs import MOST_LEVELS, SHORTEST_RUN, steps_for
from .values import mismatch, read_value
from .wire import VALUES_FOR_A_TENSOR, Stored, Wire


class Reading:
    """One attempt, with one root and one release. It fits if `failure` is None."""

    def __init__(self, wire: Wire, schema: Schema, release: Release) -> None:
        self.wire, self.schema, self.release = wire, schema, release
        self.tensors: list[Stored] = []
        self.variants: list[str] = []
        self.trail: list[str | int] = []
        self.failure: ScanError | BurnstoreError | None = None
        self.left_over = False
        self._cursor, self._room = wire.cursor, wire.limits.values
        wire.rewind(release)
        try:
            self.tree = self._read(schema.root)
            if not wire.only_whitespace_is_left():
                self.left_over = True
                cause = f"the schema ends after {counted(len(self.tensors), 'tensor')}"
                raise mismatch(self._cursor.offset, f"{cause}, with {wire.left:,} bytes left over")
            wire.check_floats(self.tensors)
        except (ScanError, SchemaError) as error:
            self.failure = error.with_traceback(None)
        except ConversionError as error:  # the release has no such module
            self.failure = mismatch(self._cursor.offset, error.cause)
        self.end = self._cursor.offset

    @property
    def ran_out(self) -> bool:
        """Whether all went well up to the last byte, and more should have followed."""
        return isinstance(self.failure, CutShort) and self.end == self.wire.source.size

    def _child(self, layout: Type, step: str | int) -> Node:
        self.trail.append(step)
        node = self._read(layout)
        self.trail.pop()
        return node

    def _read(self, layout: Type) -> Node:
        cursor = self._cursor
        self._room -= 1
        if self._room < 0:
            raise self.wire.over_limit("values", "the record has too many values")
        if type(layout) is Tensor:
            return self._tensor(layout)
        match layout := resolve(layout, self.release):
            case Const():
                if self.release.constants_take_a_byte and (byte := cursor.byte()):
                    if isinstance(layout, Unseen):
                        raise unknown_type(layout)
                    raise mismatch(
                        cursor.offset - 1,
                        f"a field without tensors should be the byte 00, not {byte:02x}",
                    )
                return None
            case Tensor():
                return self._tensor(layout)
            case Option():
                if (byte := cursor.byte()) > 1:
                    raise mismatch(
                        cursor.offset - 1,
                        f"an Option must start with the byte 00 or 01, not {byte:02x}",
                    )
                inner = self._read(layout.inner) if byte else None
                return SOME_CONSTANT if byte and inner is None else inner
            case Value(rust="String"):
                return self.wire.text()
            case Value():
                if layout.rust is None:
                    raise SchemaError("the schema does not show the type of this number")
                return read_value(cursor, layout.rust)
        if len(self.trail) + 4 >= self.wire.limits.depth:
            raise self.wire.over_limit("depth", "the record is nested too deeply")
        return self._container(layout)

    def _container(self, layout: Type) -> Node:
        cursor = self._cursor
        offset = cursor.offset
        match layout:
            case Struct():
                return {name: self._child(kind, name) for name, kind in layout.fields}
            case Items():
                if layout.is_counted(self.release) and cursor.varint() != len(layout.items):
                    raise mismatch(offset, f"expected a list of {len(layout.items)} items here")
                return [self._child(kind, index) for index, kind in enumerate(layout.items)]
            case Vec():
                if layout.array and not self.release.arrays_are_counted:
                    return self._items(layout.item, self._length_in_example(layout.array))
                return self._items(layout.item, self._count())
            case EnumType():
                if (index := cursor.varint()) >= len(layout.variants):
                    raise mismatch(offset, f"{layout.name} has no variant number {index:,}")
                name, payload = layout.variants[index]
                self.variants.append(name)
                return {name: self._child(payload, name)}
            case IdMap():
                entries: dict[str, Node] = {}
                for _ in range(self._count()):
                    if (key := self.wire.param_id()) in entries:
                        raise mismatch(cursor.offset, f"the id {key} appears twice")
                    first = len(self.tensors)
                    entries[key] = self._child(layout.value, key)
                    self._check_rank(entries[key], self.tensors[first:])
                return entries
        return None

    def _check_rank(self, entry: Node, tensors: list[Stored]) -> None:
        """Releases number an optimizer's ranks differently, and only its tensors show which."""
        if (state := optimizer_state(entry)) and tensors:
            rank, shapes = state[0], [each.shape for each in tensors]
            if all(len(shape) != (rank or 1) for shape in shapes):
                cause = (
                    f"an optimizer's state for rank {rank} has a tensor of shape {list(shapes[0])}"
                )
                raise mismatch(tensors[0].start, cause)

    def _items(self, item: Type, count: int) -> list[Node]:
        """The kernel reads what it can, and the walk each item that it stops at."""
        wire, steps = self.wire, None
        if count >= SHORTEST_RUN and len(self.trail) + MOST_LEVELS + 4 < wire.limits.depth:
            steps = steps_for(item, self.release, wire.plain_tags, wire.limits)
        items: list[Node] = []
        while len(items) < count:
            run: list[Node] = []
            if steps:
                run, stored = wire.cursor.read_items(steps, min(count - len(items), 4096), Stored)
                self.tensors += stored
                wire.count_text(sum([len(each[0]) for each in stored]))
                if len(self.tensors) > wire.limits.tensors:
                    wire.count_tensor(len(self.tensors))
            items += run or [self._child(item, len(items))]
        return items

    def _length_in_example(self, array: Unknown) -> int:
        """Neither the source nor the bytes tell it, but a record of the same model does."""
        node = self.schema.example
        for step in self.trail:
            if type(node) is list and type(step) is int:
                node = node[step] if step < len(node) else None
            else:
                node = node.get(step) if type(node) is dict else None
        if type(node) is not list:
            raise unknown_type(array)
        return len(node)

    def _count(self) -> int:
        offset, count = self._cursor.offset, self._cursor.varint()
        # In 0.7 an item may take no byte, and in a cut file the items are to run out by themselves.
        if count > self.wire.left + (1 << 16):
            raise mismatch(
                offset, f"{count:,} items cannot fit in the {self.wire.left:,} bytes that are left"
            )
        return count

    def _tensor(self, layout: Tensor) -> Slot:
        wire = self.wire
        stored = wire.tensor(wire.param_id() if layout.is_param else None, layout.element)
        if layout.rank is not None and (layout.rank or 1) != len(stored.shape):
            expected = f"rank {layout.rank}"
        elif stored.tag is not None and not holds_elements(layout.element, stored.dtype):
            expected = f"{layout.element} elements"
        else:
            self.tensors.append(stored)
            self._room += VALUES_FOR_A_TENSOR
            wire.count_tensor(len(self.tensors))
            return Slot("", layout.is_param)
        found = f"{stored.dtype} {list(stored.shape)}"
        raise mismatch(stored.start, f"the file has {found}, and the schema has {expected}")

    def meaning(self) -> object:
        """All that a reading says, but for its constants."""
        contents = name_contents(self.tree)
        names = [slot.name for slot in contents.slots]
        return names, self.tensors, self.variants, repr(contents.values)

    @property
    def exceeds_limit(self) -> bool:
        return isinstance(self.failure, ScanError) and self.failure.args[2] is not None

    def error(self) -> BurnstoreError:
        """The failure, as the file's fault."""
        assert self.failure
        if isinstance(self.failure, ScanError):
            return scan_error(self.failure, self.wire.limits, ".".join(map(str, self.trail)))
        return self.failure

    def checkpoint(self, request: Request) -> Checkpoint:
        wire, contents = self.wire, name_contents(self.tree)
        walked = {
            slot: stored
            for slot, stored in zip(contents.slots, self.tensors, strict=True)
            if type(slot) is Slot
        }

        def snapshot(slot: Slot) -> TensorSnapshot:
            return wire.snapshot(slot.name, walked[slot], contents.owners.get(slot.name))

        tensors = snapshots_of(contents.slots, wire.source, 0, PLAIN_TAGS, wire.limits, snapshot)
        trailer = bytes(wire.source.read(self.end, wire.source.size))
        record = Record(
            self.tree, trailer=trailer, tells_options=not self.release.collapses_constants
        )
        checkpoint = record_checkpoint(wire.envelope, record, contents, tensors, self.release)
        if self.schema.tensors is not None:
            best_fit([self.schema], self.tree, checkpoint, self.release).require()
        return replace(checkpoint, schema=self.schema).with_kinds(self.schema.kinds)


def attempts(wire: Wire, schemas: Sequence[Schema], request: Request) -> list[Reading]:
    """The readings that fit, or else the failure that says most."""
    nearest: dict[Schema, Reading] = {}
    stamped, others = wire.releases(request.release)
    ran_out: set[Schema] = set()
    for releases, fallback in product((stamped, others), (False, True)):
        fitting = []
        for release in releases:
            for schema in (each for each in schemas if each.fallback == fallback):
                reading = Reading(wire, schema, release)
                if reading.failure is None:
                    if releases is others and schema in ran_out:
                        raise _cut_or_misstamped(wire, stamped[0], release)
                    fitting.append(reading)
                elif reading.exceeds_limit:
                    raise reading.error()
                else:
                    nearest[schema] = max(nearest.get(schema, reading), reading, key=_progress)
                    if releases is stamped and reading.ran_out:
                        ran_out.add(schema)
            if fitting and request.release:
                break
        if fitting:
            return fitting
    furthest = max(nearest.values(), key=_progress)
    # A struct from within the model can get further than the model, if that has an unknown type.
    unknown = (each for each in nearest.values() if isinstance(each.failure, SchemaError))
    return [min([furthest, *unknown], key=lambda each: schemas.index(each.schema))]


def _ask_release(text: str, releases: Iterable[Release]) -> Question:
    return Question("source-burn", text, tuple(Use(source_burn=str(each)) for each in releases))


def _cut_or_misstamped(wire: Wire, stamped: Release, fitting: Release) -> FormatError:
    """The error for a cut file that reads as a release which spends fewer bytes on constants."""
    return FormatError(
        f"the file is cut short, unless Burn {fitting} wrote it rather than {stamped}",
        offset=wire.source.size,
        questions=[
            _ask_release(f"Is the file complete, and did Burn {fitting} write it?", [fitting])
        ],
        hint=f"If not: {RESTORE.lower()}",
    )


def _progress(reading: Reading) -> int:
    return len(reading.tensors)


def settle(readings: list[Reading]) -> Reading:
    """Of several that fit, the first, provided that the choice makes no difference."""
    first = readings[0]
    if len(readings) == 1:
        return first
    meaning = first.meaning()
    others = [reading for reading in readings[1:] if reading.meaning() != meaning]
    if roots := [each.schema for each in others if each.schema.origin != first.schema.origin]:
        raise several_roots([first.schema, *roots])
    if releases := [each.release for each in others if each.schema is first.schema]:
        raise ambiguous(first.wire, first.release, releases[0])
    return first


def ambiguous(wire: Wire, one: Release, other: Release) -> SchemaError:
    return SchemaError(
        f"the file can be read as Burn {one} or as Burn {other}, with different results, and the"
        f" version in it, {wire.envelope['version']!r}, does not show which is right",
        questions=[_ask_release("Which release wrote the file?", [one, other])],
    )


def misfit(reading: Reading) -> BurnstoreError:
    """The failure, as the schema's fault or the file's."""
    error = reading.error()
    if isinstance(reading.failure, SchemaError):
        return error
    subject = Message("that {schema} and {root} describe the model that saved this file")
    cause = f"{error.cause}, when read as {reading.schema.origin} of Burn {reading.release}"
    if isinstance(reading.failure, CutShort):
        error.cause, error.hint = (
            cause,
            Message("{}. If the file is complete, check {}", error.hint, subject),
        )
        return error
    hint = Message("Check {}", subject)
    return MismatchError(cause, tensor=error.tensor, offset=error.offset, hint=hint)
