"""Text for a user that names options.

An option is `--dtype f32` to a shell and `dtype="f32"` to Python. A message is built from data and
has both spellings, so no code ever has to find an option in finished text. This module is the only
one that spells or quotes an option.
"""

from collections.abc import Callable, Iterable
from string import Formatter
from typing import Any, Self

Spell = Callable[[str], str]
"""Gives a text in one of its two spellings."""


class Placeholder(str):
    """A word that the user must replace, such as ALPHA. It is never quoted."""

    __slots__ = ()


class Message(str):
    """A string in Python's spelling, which also has a spelling for the shell.

    In the template, `{}` takes the next of `texts` as it is. `{dtype}` names an option, and a
    keyword of the same name gives the value to show with it:

        Message("Pass {dtype}, or use {exclude} on {}", name, dtype="f32")

    Putting a message into an f-string loses the shell's spelling. Pass it as one of `texts`.
    """

    for_shell: str
    ends_in_value: bool
    """Whether a full stop after the message would be pasted as part of a value."""

    def __new__(cls, template: str, /, *texts: object, **values: object) -> Self:
        python, shell, remaining, ends_in_value = "", "", iter(texts), False
        for literal, option, _, _ in Formatter().parse(template):
            if option is None:
                part = ""
            elif option:
                part = _spell_option(option, values.get(option))
            else:
                text = next(remaining)
                part = text if isinstance(text, str) else str(text)
            python += literal + part
            shell += literal + for_shell(part)
            ends_in_value = isinstance(part, Message) and part.ends_in_value
        return cls.of(python, shell, ends_in_value)

    @classmethod
    def of(cls, python: str, shell: str, ends_in_value: bool = False) -> Self:
        """Makes a message from its two finished spellings."""
        message = str.__new__(cls, python)
        message.for_shell, message.ends_in_value = shell, ends_in_value
        return message

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).of, (_for_python(self), self.for_shell), vars(self)


class Use(Message):
    """Options with their values, ready to paste, such as `Use(kind=(glob, "Linear"))`.

    A tuple is the pair of arguments of one flag, and a list repeats the flag.
    """

    keywords: dict[str, Any]
    """The same options, to pass to a function with `**`."""

    def __new__(cls, **values: object) -> Self:
        options = [_spell_option(name, value) for name, value in values.items()]
        use = cls.of(", ".join(options), " ".join(map(for_shell, options)), ends_in_value=True)
        use.keywords = values
        return use


def for_shell(text: str) -> str:
    """Returns the text as the command line shows it."""
    return text.for_shell if isinstance(text, Message) else text


def _for_python(text: str) -> str:
    return "".join([text, ""])  # which drops the subclass


def in_both_spellings(build: Callable[[Spell], str]) -> Message:
    """Builds a message from others, by calling `build` once for each spelling."""
    return Message.of(build(_for_python), build(for_shell))


def join_messages(separator: str, texts: Iterable[str]) -> Message:
    texts = list(texts)
    return Message(separator.join(["{}"] * len(texts)), *texts)


def printable(text: str) -> str:
    """Escapes what a terminal would obey rather than show, since names come from strangers."""
    if text.isprintable():
        return text
    if isinstance(text, Message):
        return in_both_spellings(lambda spell: printable(spell(text)))
    return "".join(
        char if char.isprintable() else char.encode("unicode_escape").decode() for char in text
    )


def _spell_option(name: str, value: object) -> Message:
    """Spells an option with its value. With None, only the option is named."""
    flag = name.replace("_", "-")
    if name == "limits":  # the one keyword that has another name than its flag
        flag = "limit"
    if value is None:
        return Message.of(f"{name}=", f"--{flag}")
    if name == "from_pytorch" and value is False:
        return Message.of("from_pytorch=False", "--keep-layout")
    if isinstance(value, bool):
        return Message.of(f"{name}={value}", f"--{flag}" if value else f"--no-{flag}")
    if name == "limits":
        return Message.of(f"limits=Limits({value})", f"--limit {value}")
    repeats = value if isinstance(value, list) else [value]
    flags = []
    for each in repeats:
        arguments = each if isinstance(each, tuple) else (each,)
        flags.append(" ".join([f"--{flag}", *map(_shell_word, arguments)]))
    return Message.of(f"{name}={_python_value(repeats)}", " ".join(flags), ends_in_value=True)


def _python_value(repeats: list[Any]) -> str:
    if isinstance(repeats[0], tuple):
        pairs = (f"{_python_literal(key)}: {_python_literal(text)}" for key, text in repeats)
        return f"{{{', '.join(pairs)}}}"
    literals = ", ".join(map(_python_literal, repeats))
    return literals if len(repeats) == 1 else f"[{literals}]"


def _python_literal(value: object) -> str:
    if isinstance(value, Placeholder) or not isinstance(value, str):
        return str(value)
    escaped = value.replace("\\", "\\\\").replace('"', '\\"')
    return f'"{printable(escaped)}"'


def _shell_word(value: object) -> str:
    import shlex

    text = str(value)
    if isinstance(value, Placeholder):
        return text
    if text.isprintable():
        return shlex.quote(text)
    # Within $'...', bash and zsh turn each escape back into the byte that cannot be shown.
    escapes = (
        chr(byte) if 32 <= byte < 127 and byte not in b"\\'" else f"\\x{byte:02x}"
        for byte in text.encode(errors="surrogatepass")
    )
    return f"$'{''.join(escapes)}'"


def respell(data: Any, spell: Spell) -> Any:
    """Returns plain data, such as a report, with each message in one spelling."""
    if isinstance(data, dict):
        return {key: respell(value, spell) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [respell(value, spell) for value in data]
    return spell(data) if isinstance(data, Message) else data
