"""Running someone's reader on one file, and telling a refusal from a crash."""

import json
import os
import re
import signal
import subprocess
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import get_ident
from typing import Any, NamedTuple

from ..core.errors import BurnstoreError, FormatError, OptionError
from ..streams.system import kill_group
from ._listings import Listing, listing_of_json, listing_of_result

Reader = Callable[[bytes], Any] | Sequence[str | os.PathLike[str]] | str | os.PathLike[str]
Errors = type[BaseException] | tuple[type[BaseException], ...]
Statuses = int | Collection[int]
_USUAL_REFUSAL = 1
_MOST_QUOTED = 600
# A sanitizer exits with 1, or even with 0, and what it finds is never a way to refuse a file.
_SANITIZED = re.compile(r"(ERROR|WARNING|SUMMARY): \w+Sanitizer|:\d+:\d+: runtime error: ")
_UNCAUGHT = re.compile(
    r"""
      Traceback\ \(most\ recent\ call\ last\):      # Python
    | ^Node\.js\ v\d | ^\s*\^+\s+\w*Error\b         # Node
    | Uncaught\b | ^Bun\ v\d                        # Deno, PHP, Bun
    | ^Exception\ in\ thread\ "                     # Java, Kotlin
    | ^Unhandled\ [Ee]xception                      # .NET, Dart
    | ^thread\ .*\ panic(ked\ at|:)                 # Rust, Zig
    | ^goroutine\ \d+\ .*\[running\]                # Go
    | ^\S+:\d+:in\ .*\(\w[\w:]*\)\s*$               # Ruby
    | ^stack\ traceback: | ^Stacktrace:             # Lua, Julia
    | ^terminate\ called\ | uncaught\ exception     # C++, Haskell
    """,
    re.MULTILINE | re.VERBOSE,
)


class Refusal(NamedTuple):
    reason: str


class Crash(NamedTuple):
    """Any end that is neither a list of tensors nor a refusal."""

    reason: str


Outcome = Listing | Refusal | Crash
Run = Callable[[bytes, str], Outcome]
"""Takes a file's bytes and the name of its format."""


def run_callable(reader: Callable[[bytes], Any], refusal: Errors) -> Run:
    def ended_by(error: BaseException) -> Outcome:
        refused = isinstance(error, refusal) and not isinstance(error, MemoryError)
        return (Refusal if refused else Crash)(f"{type(error).__name__}: {error}")

    def run(data: bytes, _format: str) -> Outcome:
        try:
            result = reader(data)
            pairs = list(result.items() if isinstance(result, Mapping) else result or ())
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # a panic in a Rust extension is no Exception
            return ended_by(error)
        try:
            return listing_of_result(result, pairs)
        except FormatError as error:  # a snapshot is read only now
            return ended_by(error)
        except (BurnstoreError, TypeError, ValueError) as error:
            return Crash(f"it must map each name to an array or to (dtype, shape, bytes): {error}")

    return run


def _quoted(said: str) -> str:
    """Some runtimes put the cause first, and others last."""
    said = " ".join(said.split())
    if len(said) > _MOST_QUOTED:
        said = f"{said[: _MOST_QUOTED // 2]} ... {said[-_MOST_QUOTED // 2 :]}"
    return f": {said}" if said else ""


def _outcome_of(status: int, printed: bytes, said: str, refusal: set[int] | None) -> Outcome:
    if status < 0:
        return Crash(f"signal {-status} ({signal.strsignal(-status)}){_quoted(said)}")
    if _SANITIZED.search(said):
        return Crash(f"a sanitizer's report{_quoted(said)}")
    if status == _USUAL_REFUSAL and refusal is None and _UNCAUGHT.search(said):
        return Crash(f"an uncaught error, which is not a refusal{_quoted(said)}")
    if status:
        refused = status in (refusal or {_USUAL_REFUSAL})
        return (Refusal if refused else Crash)(f"exit status {status}{_quoted(said)}")
    try:
        return listing_of_json(json.loads(printed))
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        cause = f"{type(error).__name__}: {error}"
        return Crash(f"it must print a JSON list of {{name, dtype, shape, hex}} ({cause})")


class _Command:
    """Runs a program, from any number of threads."""

    def __init__(
        self, words: list[str], folder: Path, timeout: float, refusal: set[int] | None
    ) -> None:
        self._words, self._folder, self._timeout, self._refusal = words, folder, timeout, refusal
        self._running: set[subprocess.Popen[bytes]] = set()

    def __call__(self, data: bytes, format: str) -> Outcome:
        (path := self._folder / f"model-{get_ident()}.{format}").write_bytes(data)
        with self._start(path) as process:
            self._running.add(process)
            try:
                printed, said = process.communicate(timeout=self._timeout)
            except subprocess.TimeoutExpired:
                kill_group(process)
                return Crash(f"it was still running after {self._timeout:g} seconds")
            except KeyboardInterrupt:
                kill_group(process)
                raise
            finally:
                self._running.discard(process)
        return _outcome_of(
            process.returncode, printed, said.decode(errors="replace"), self._refusal
        )

    def _start(self, path: Path) -> "subprocess.Popen[bytes]":
        try:
            # In a group of its own, a reader can be ended together with the script that wraps it.
            return subprocess.Popen(
                [*self._words, str(path)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
        except OSError as error:
            raise OptionError(
                f"cannot run {self._words[0]!r}: {error.strerror}",
                hint="Give the program's path, and each of its arguments as a word of its own",
            ) from None

    def stop(self) -> None:
        for process in list(self._running):
            kill_group(process)


def _statuses(refusal: Any) -> set[int] | None:
    if refusal is None or refusal is Exception:
        return None
    statuses = list(refusal) if isinstance(refusal, Collection) else [refusal]
    if not statuses or not all(type(each) is int and each > 0 for each in statuses):
        raise OptionError(
            f"a command cannot refuse a file by {refusal!r}", hint="Name an exit status above 0"
        )
    return set(statuses)


def _errors(refusal: Any) -> Errors:
    classes = refusal if isinstance(refusal, tuple) else (refusal or Exception,)
    if not all(isinstance(each, type) and issubclass(each, BaseException) for each in classes):
        raise OptionError(
            f"a callable cannot refuse a file by {refusal!r}", hint="Name a class of exceptions"
        )
    return classes


class Runner(NamedTuple):
    run: Run
    stop: Callable[[], None]
    """Ends the runs that are under way, where that can be done."""


@contextmanager
def running(reader: Reader, refusal: Errors | Statuses | None, timeout: float) -> Iterator[Runner]:
    if callable(reader):
        yield Runner(run_callable(reader, _errors(refusal)), lambda: None)
        return
    if not (words := [reader] if isinstance(reader, str | os.PathLike) else list(reader)):
        raise OptionError("the reader's command is empty", hint="Name the program to run")
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        command = _Command(
            [os.fspath(each) for each in words], Path(folder), timeout, _statuses(refusal)
        )
        yield Runner(command, command.stop)
