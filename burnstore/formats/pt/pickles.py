"""An interpreter of pickles that can build only plain data.

Python's own unpickler is not used, even restricted: it trusts lengths, and hashes what it is
given. Here nothing is imported, called or hashed. A global is a `Name`, and calling one asks
`construct`, which knows a fixed list.
"""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..._codec import Cursor, ScanError
from ...core.errors import FormatError, damaged
from ...core.limits import Limits
from ..checks import scan_error

_STEPS_PER_STORAGE = 64
_LONGEST_LINE = 1000


@dataclass(frozen=True, slots=True)
class Name:
    """A class or function that the pickle names."""

    text: str


@dataclass(frozen=True, slots=True, eq=False)
class Pairs:
    """A dict, as its keys and values in turn."""

    flat: list[Any]


@dataclass(frozen=True, slots=True, eq=False)
class Inert:
    """An object that was not built. `refusal` is None if it is known to hold no tensor."""

    what: str
    refusal: tuple[str, str] | None = None
    """The cause and the way out."""


def _text(data: bytes) -> str:
    return data.decode()


def _old_text(data: bytes) -> str:
    """Python 2's `str` is text in a key, and arbitrary bytes in a NumPy array."""
    return data.decode(errors="replace")


def _signed(data: bytes) -> int | Inert:
    return int.from_bytes(data, "little", signed=True) if len(data) <= 32 else Inert("a number")


# By opcode: the width of the length that follows, and what the bytes become.
_COUNTED: dict[int, tuple[int, Callable[[bytes], Any]]] = {
    ord("X"): (4, _text),
    0x8C: (1, _text),
    0x8D: (8, _text),
    ord("U"): (1, _old_text),
    ord("T"): (4, _old_text),
    ord("C"): (1, bytes),
    ord("B"): (4, bytes),
    0x8E: (8, bytes),
    0x96: (8, bytes),
    0x8A: (1, _signed),
    0x8B: (4, _signed),
}
_NUMBERS = {
    ord(code): struct.Struct(form) for code, form in (("M", "<H"), ("J", "<i"), ("G", ">d"))
}
_CONSTANTS = {ord("N"): None, 0x88: True, 0x89: False, ord(")"): ()}


class Unpickler:
    def __init__(
        self,
        cursor: Cursor,
        limits: Limits,
        construct: Callable[[str, tuple[Any, ...]], Any],
        storage: Callable[[Any], Any],
    ) -> None:
        self._cursor, self._limits = cursor, limits
        self._construct, self._storage = construct, storage
        self._end = cursor.offset + limits.header_bytes

    def load(self) -> Any:
        """The next pickle."""
        try:
            return self._run()
        except ScanError as error:
            raise scan_error(error, self._limits) from None
        except (IndexError, KeyError, TypeError, ValueError):
            raise damaged("the pickle is malformed", offset=self._cursor.offset) from None

    def _count(self, width: int) -> int:
        return int.from_bytes(self._cursor.take(width), "little")

    def _line(self) -> str:
        line = bytearray()
        while (byte := self._cursor.byte()) != ord("\n"):
            line.append(byte)
            if len(line) > _LONGEST_LINE:
                raise ValueError
        return line.decode()

    def _counted(self, width: int) -> bytes:
        length, cursor = self._count(width), self._cursor
        if length > cursor.size - cursor.offset:
            raise damaged("the file is cut short inside its pickle", offset=cursor.offset)
        if length > self._end - cursor.offset:
            raise self._limits.exceeded("header_bytes", "the pickle is too large")
        return cursor.take(length)

    def _call(self, callee: Any, arguments: Any) -> Any:
        if type(callee) is Inert:
            return callee
        if type(callee) is not Name or type(arguments) is not tuple:
            raise TypeError
        return self._construct(callee.text, arguments)

    def _run(self) -> Any:
        byte, take = self._cursor.byte, self._cursor.take
        stack: list[Any] = []
        outer: list[list[Any]] = []
        memo: dict[int, Any] = {}
        steps, allowed = 0, self._limits.values
        while (steps := steps + 1) <= allowed:
            match code := byte():
                case 0x71:  # BINPUT
                    memo[byte()] = stack[-1]
                case 0x72:  # LONG_BINPUT
                    memo[self._count(4)] = stack[-1]
                case 0x68:  # BINGET
                    stack.append(memo[byte()])
                case 0x4B:  # BININT1
                    stack.append(byte())
                case _ if code in _COUNTED:
                    width, decode = _COUNTED[code]
                    stack.append(decode(self._counted(width)))
                case _ if code in _CONSTANTS:
                    stack.append(_CONSTANTS[code])
                case 0x28:  # MARK
                    outer.append(stack)
                    stack = []
                case 0x74 | 0x91:  # TUPLE, FROZENSET
                    items, stack = stack, outer.pop()
                    stack.append(tuple(items))
                case 0x85 | 0x86 | 0x87:  # TUPLE1 to TUPLE3
                    stack.append(tuple(reversed([stack.pop() for _ in range(code - 0x84)])))
                case 0x52 | 0x81:  # REDUCE, NEWOBJ
                    arguments = stack.pop()
                    stack[-1] = self._call(stack[-1], arguments)
                case 0x51:  # BINPERSID
                    stack[-1] = self._storage(stack[-1])
                    allowed += _STEPS_PER_STORAGE
                case _ if code in _NUMBERS:
                    stack.extend(_NUMBERS[code].unpack(take(_NUMBERS[code].size)))
                case 0x6A:  # LONG_BINGET
                    stack.append(memo[self._count(4)])
                case 0x94:  # MEMOIZE
                    memo[len(memo)] = stack[-1]
                case 0x7D:  # EMPTY_DICT
                    stack.append(Pairs([]))
                case 0x5D | 0x8F:  # EMPTY_LIST, EMPTY_SET
                    stack.append([])
                case 0x73:  # SETITEM
                    value, key = stack.pop(), stack.pop()
                    _set_items(stack[-1], [key, value])
                case 0x75:  # SETITEMS
                    items, stack = stack, outer.pop()
                    _set_items(stack[-1], items)
                case 0x61:  # APPEND
                    value = stack.pop()
                    _extend(stack[-1], [value])
                case 0x65 | 0x90:  # APPENDS, ADDITEMS
                    items, stack = stack, outer.pop()
                    _extend(stack[-1], items)
                case 0x63:  # GLOBAL
                    stack.append(Name(f"{self._line()}.{self._line()}"))
                case 0x93:  # STACK_GLOBAL
                    name, module = stack.pop(), stack.pop()
                    if not (type(name) is type(module) is str):
                        raise TypeError
                    stack.append(Name(f"{module[:_LONGEST_LINE]}.{name[:_LONGEST_LINE]}"))
                case 0x92:  # NEWOBJ_EX
                    _, arguments = stack.pop(), stack.pop()
                    stack[-1] = self._call(stack[-1], arguments)
                case 0x62 | 0x30:  # BUILD and POP: an object's attributes are never weights
                    stack.pop()
                case 0x31:  # POP_MARK
                    stack = outer.pop()
                case 0x80:  # PROTO
                    byte()
                case 0x95:  # FRAME
                    take(8)
                case 0x2E:  # STOP
                    if outer or len(stack) != 1:
                        raise ValueError
                    return stack[0]
                case _:
                    raise FormatError(
                        f"the pickle has the opcode {code:#04x}, which torch.save never writes",
                        offset=self._cursor.offset - 1,
                        hint="Restore the file, or save it with torch.save's default protocol",
                    )
        raise self._limits.exceeded("values", "the pickle holds too many values")


def _set_items(target: Any, items: list[Any]) -> None:
    if type(target) is Pairs and len(items) % 2 == 0:
        target.flat.extend(items)
    elif type(target) is not Inert:
        raise TypeError


def _extend(target: Any, items: list[Any]) -> None:
    if type(target) is list:
        target.extend(items)
    elif type(target) is not Inert:
        raise TypeError
