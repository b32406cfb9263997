"""The command as a process of its own, whose collector and whose end are therefore ours to tune."""

import atexit
import gc
import os
import sys


def run() -> None:
    # Looking for cycles among fresh imports was a tenth of a small conversion.
    gc.set_threshold(200_000)
    statuses: list[object] = []
    # Handlers run last to first, so this one follows those of all that the command imports.
    atexit.register(_leave_at_once, statuses)
    from .cli import main

    try:
        main()
    except SystemExit as ending:
        statuses.append(ending.code)
        raise


def _leave_at_once(statuses: list[object]) -> None:
    """Skips taking every module apart, if the command has ended in order and all is printed."""
    match statuses:
        case [int(status)] if _flush_output():
            os._exit(status)


def _flush_output() -> bool:
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    except (OSError, ValueError, AttributeError):  # Python then reports it, or has no such stream
        return False
    return True


if __name__ == "__main__":
    run()
