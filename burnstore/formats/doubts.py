"""Tensors from before Burn 0.14 whose bytes leave their values open.

Each asks only when it is read, so that it can still be listed, or be left out.
"""

from collections.abc import Iterator

from ..checkpoint.snapshot import TensorSnapshot
from ..core.dtypes import DType
from ..core.errors import FormatError
from ..core.messages import Message, Use
from ..core.notices import Notices
from ..core.payloads import Payload
from ..core.questions import HALF_FLOATS, NULL_READINGS, Question, ask_to_accept

SMALLEST_NORMAL = {DType.F16: 1 << 10, DType.BF16: 1 << 7}
"""The bits of each half type's smallest value that is not subnormal."""


def is_all_subnormal(tensor: TensorSnapshot) -> bool:
    """Whether half floats are so small that they must be integers. Zeros alone tell nothing."""
    bound, largest = SMALLEST_NORMAL[tensor.dtype], 0
    for chunk in tensor.data.chunks():
        for bits in chunk.cast("H"):
            if bits >= bound:
                return False
            largest |= bits
    return largest > 0


class _Doubtful(Payload):
    __slots__ = ("_notices", "_path", "_tensor")

    def __init__(self, tensor: TensorSnapshot, path: str, notices: Notices) -> None:
        self._tensor, self._path, self._notices = tensor, path, notices
        self.nbytes = tensor.nbytes

    def _refusal(self, cause: str, question: Question) -> FormatError:
        return FormatError(cause, path=self._path, tensor=self._tensor.name, questions=[question])


class WithNulls(_Doubtful):
    """Floats from JSON, in which each NaN was a `null`."""

    __slots__ = ()

    def chunks(self) -> Iterator[memoryview]:
        import numpy as np

        chosen = [text for name, text in NULL_READINGS.items() if name in self._notices.accepted]
        if len(chosen) != 1:
            text = (
                "Which value does null stand for? It is usually -inf in a mask, and NaN in the"
                " weights of a run that diverged"
            )
            answers = tuple(Use(accept=name) for name in NULL_READINGS)
            cause = "it holds null, which Burn wrote for NaN and for either infinity"
            raise self._refusal(cause, Question("null", text, answers))
        from ..core.arrays import numpy_dtype

        for chunk in self._tensor.data.chunks():
            values = np.frombuffer(chunk, numpy_dtype(self._tensor.dtype)).copy()
            values[np.isnan(values)] = float(chosen[0])
            yield values.view("u1").data


class MaybeIntegers(_Doubtful):
    """Half floats, which are spelled as the integers of their bits, and could be integers."""

    __slots__ = ()

    def chunks(self) -> Iterator[memoryview]:
        if HALF_FLOATS not in self._notices.accepted:
            dtype = self._tensor.dtype
            text = Message("Does it hold floats? If not, pass the model's Rust source as {schema}")
            cause = f"before Burn 0.14, {dtype} and integer tensors look alike"
            raise self._refusal(cause, ask_to_accept(HALF_FLOATS, text))
        return self._tensor.data.chunks()
