"""The command as a process of its own, whose collector is therefore ours to tune."""

import atexit
import gc


def run() -> None:
    # Looking for cycles among fresh imports, and again at exit, was a fifth of a small conversion.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    from .cli import main

    main()


if __name__ == "__main__":
    run()
