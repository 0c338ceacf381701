"""The start of the `cudafix` program, and of `python -m cudafix`."""

import atexit
import gc
import os
import sys


def start() -> None:
    # Imports make many objects and no garbage, so looking for some, now or at exit, is a tenth of a check's time.
    gc.set_threshold(400_000)
    status: list[int] = []
    atexit.register(_leave, status)  # registered first, so that it runs after every other handler
    from cudafix.cli.main import main

    try:
        main()
    except SystemExit as end:
        if isinstance(end.code, int) and _is_check(sys.argv[1:]):
            status.append(end.code)
        raise


def _is_check(arguments: list[str]) -> bool:
    return arguments[:1] in ([], ["check"])


def _leave(status: list[int]) -> None:
    """End a check without freeing its modules one by one. It writes no file, and its output has been flushed."""
    gc.freeze()
    if status:
        os._exit(status[0])


if __name__ == "__main__":
    start()
