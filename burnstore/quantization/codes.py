"""Quantizing, a chunk at a time: the codes, and then the scales that were chosen for them."""

from array import array
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from math import sqrt
from typing import NamedTuple, TypeVar

from .. import _codec
from ..core.errors import ConversionError
from ..core.messages import Message
from ..core.payloads import CHUNK, InMemory, Payload, in_multiples, scratch
from ..core.rearrange import independent_parts
from ..streams.workers import Workers
from .schemes import VALUE_BITS, Scheme

_MOST_SCALE_BYTES_HELD = 8 << 20
_LONGEST_JOB = 3 << 20
# The shares of its peak that a tensor with one scale may cover. The first is the plain scale.
_REACHES = [2 ** (-step / 4) for step in range(16)]
_Piece = TypeVar("_Piece")


class Run(NamedTuple):
    """Some blocks, coded, with the sums of the squares of their errors and of their values."""

    codes: memoryview
    scales: memoryview
    error: float
    signal: float


class Coded(Payload):
    """f32 values under a scheme that is packed in words and has f32 scales.

    Once it has been read, `error` is the root-mean-square error as a share of the values' own.
    """

    __slots__ = ("_floats", "_name", "error", "scheme", "source_bytes")

    def __init__(self, floats: Payload, scheme: Scheme, name: str, source_bytes: int) -> None:
        self._floats, self._name = floats, name
        self.scheme, self.source_bytes = scheme, source_bytes
        self.error: float | None = None
        self.nbytes = floats.nbytes * self.bits // 32 + self._scale_bytes

    @property
    def bits(self) -> int:
        return VALUE_BITS[self.scheme.value]

    @property
    def _scale_bytes(self) -> int:
        return self._floats.nbytes // self.scheme.block[0] if self.scheme.block else 4

    def chunks(self) -> Iterator[memoryview]:
        if not self.scheme.block:
            yield from self.assemble(self._choose_scale())
        elif self._scale_bytes <= _MOST_SCALE_BYTES_HELD:
            yield from self.assemble(self._code(self._floats))
        else:  # too many to hold until the codes have passed, so they are found a second time
            yield from (run.codes for run in self._measuring(self._code(self._floats)))
            yield from (run.scales for run in self._code(self._floats))

    def jobs(self) -> list[Callable[[], list[Run]]]:
        """Calls that any threads can run, for `assemble`. None where the work cannot be shared."""
        if not self.scheme.block:
            return [self._choose_scale] if independent_parts(self._floats, _LONGEST_JOB) else []
        if self._scale_bytes > _MOST_SCALE_BYTES_HELD:
            return []
        size = 4 * self.scheme.block[0]
        parts = independent_parts(self._floats, _LONGEST_JOB // size * size)
        return [partial(list, self._code(part)) for part in parts]

    def assemble(self, runs: Iterable[Run]) -> Iterator[memoryview]:
        """The chunks, from the runs of all the blocks in order."""
        if not self.scheme.block:
            [run] = self._measuring(runs)
            yield from self._code_with(run.scales.cast("f")[0])
            yield run.scales
            return
        with scratch(self._scale_bytes) as held:
            done = 0
            for run in self._measuring(runs):
                held[done : done + len(run.scales)] = run.scales
                done += len(run.scales)
                yield run.codes
            yield from InMemory(held).chunks()

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except OverflowError:
            raise ConversionError(
                "it holds a NaN, an infinity or a value beyond 8.5e37, which cannot be quantized",
                tensor=self._name,
                hint=Message("Fix the weights, or leave the tensor a float with {keep}"),
            ) from None

    def _measured(self, error: float, signal: float) -> None:
        self.error = sqrt(error / signal) if signal else 0.0

    def _measuring(self, runs: Iterable[Run]) -> Iterator[Run]:
        error = signal = 0.0
        for run in runs:
            error, signal = error + run.error, signal + run.signal
            yield run
        self._measured(error, signal)

    def _code(self, values: Payload) -> Iterator[Run]:
        assert self.scheme.block
        [block], bits, full = self.scheme.block, self.bits, self.scheme.value.endswith("F")
        with self._refusing():
            for floats in in_multiples(values, 4 * block):
                codes = _codec.allocate(len(floats) * bits // 32)
                scales = _codec.allocate(len(floats) // block)
                sums = _codec.quantize_blocks(floats, codes, scales, bits, block, full)
                yield Run(codes, scales, *sums)

    def _choose_scale(self) -> list[Run]:
        """Reads the values for their peak, and again to try the scales. The run has no codes."""
        bits, count = self.bits, self._floats.nbytes // 4
        with self._refusing():
            plain = max(map(_codec.find_peak, self._floats.chunks())) / (2 ** (bits - 1) - 1)
        scales = array("f", [plain * reach for reach in _REACHES])
        errors, signal = dict.fromkeys(scales, 0.0), 0.0
        # The plain scale is off by at most half a step, so one that has lost more cannot win.
        hopeless = count * (plain / 2) ** 2
        with scratch(min(self.nbytes, CHUNK)) as buffer:
            for floats in in_multiples(self._floats, 4 * 32 // bits):
                codes = buffer[: len(floats) * bits // 32]
                for scale in errors:
                    error, squares = _codec.quantize_with(floats, codes, bits, scale)
                    errors[scale] += error
                    signal += squares if scale == scales[0] else 0.0
                errors = {
                    scale: error
                    for scale, error in errors.items()
                    if error <= hopeless or scale == scales[0]
                }
        best = min(errors, key=errors.__getitem__)
        return [
            Run(memoryview(b""), memoryview(array("f", [best])).cast("B"), errors[best], signal)
        ]

    def _code_with(self, scale: float) -> Iterator[memoryview]:
        with scratch(min(self.nbytes, CHUNK)) as buffer:
            for floats in in_multiples(self._floats, 4 * 32 // self.bits):
                codes = buffer[: len(floats) * self.bits // 32]
                _codec.quantize_with(floats, codes, self.bits, scale)
                yield codes


class _Assembled(Payload):
    """A `Coded` whose jobs are running ahead. It can be read only once, and only in its turn."""

    __slots__ = ("_coded", "_results")

    def __init__(self, coded: Coded, results: Iterator[list[Run]]) -> None:
        self._coded, self._results, self.nbytes = coded, results, coded.nbytes

    def chunks(self) -> Iterator[memoryview]:
        return self._coded.assemble(chain.from_iterable(self._results))


def shared_out(pieces: list[_Piece], workers: Workers[list[Run]]) -> list[_Piece | Payload]:
    """The pieces of a file, to be read once in order, with `workers` quantizing ahead of that."""
    jobs = [piece.jobs() if isinstance(piece, Coded) else [] for piece in pieces]
    results = workers.run(chain.from_iterable(jobs))
    return [
        _Assembled(piece, islice(results, len(own))) if isinstance(piece, Coded) and own else piece
        for piece, own in zip(pieces, jobs, strict=True)
    ]
