"""An interpreter of pickles that can build only plain data.

Python's own unpickler is not used, even restricted: it trusts lengths, and hashes what it is
given. Here nothing is imported, called or hashed. A global is a `Name`, and calling one asks
`construct`, which knows a fixed list.
"""

import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ..._codec import Cursor, ScanError
from ...core.errors import FormatError, damaged
from ...core.limits import Limits
from ..checks import scan_error
from ..unreadable import UnreadableEntry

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


@dataclass(slots=True, eq=False)
class Inert:
    """An object that was not built, and all that it would have been built from."""

    what: str
    arguments: tuple[Any, ...] = ()
    refusal: UnreadableEntry | None = None
    """Set for a tensor that cannot be read, and for a call that might give one."""
    state: Any = None
    entries: Pairs = field(default_factory=lambda: Pairs([]))
    """Those of a dict of some other class."""
    items: list[Any] = field(default_factory=list)
    """Those of a list of some other class."""


def named(given: Any, most: int | None = None) -> dict[str, Any]:
    """The entries of a dict whose keys are text. Anything else has none."""
    flat = given.flat[: most and 2 * most] if type(given) is Pairs else []
    return {k: v for k, v in zip(flat[::2], flat[1::2], strict=True) if type(k) is str}


def _text(data: bytes) -> str:
    return data.decode(errors="surrogatepass")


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
            return Inert(callee.what, (callee, arguments), callee.refusal)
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
                    keywords, arguments = stack.pop(), stack.pop()
                    stack[-1] = self._call(stack[-1], arguments)
                    if type(stack[-1]) is Inert:
                        stack[-1].arguments = (arguments, keywords)
                case 0x62:  # BUILD: the attributes of a dict or a tensor are never weights
                    state = stack.pop()
                    if type(stack[-1]) is Inert:
                        stack[-1].state = state
                case 0x30:  # POP
                    stack.pop()
                case 0x49 | 0x4C:  # INT and LONG, which protocol 1 writes as text
                    line = self._line()
                    stack.append(line == "01" if line in ("00", "01") else int(line.rstrip("L")))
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
                        f"the pickle has the opcode {code:#04x}, so it is damaged or of protocol 0,"
                        " which torch cannot load either",
                        offset=self._cursor.offset - 1,
                        hint="Restore the file, or save it with torch.save's default protocol",
                    )
        raise self._limits.exceeded("values", "the pickle holds too many values")


def _set_items(target: Any, items: list[Any]) -> None:
    target = target.entries if type(target) is Inert else target
    if type(target) is not Pairs or len(items) % 2:
        raise TypeError
    target.flat.extend(items)


def _extend(target: Any, items: list[Any]) -> None:
    target = target.items if type(target) is Inert else target
    if type(target) is not list:
        raise TypeError
    target.extend(items)
