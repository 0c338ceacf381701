"""The start of the `cudafix` program, and of `python -m cudafix`."""

import atexit
import gc
import os


def start() -> None:
    # Imports make many objects and no garbage, so looking for some is a tenth of a check's time.
    gc.set_threshold(400_000)
    status: list[int] = []
    atexit.register(_leave, status)  # registered first, so that it runs after every other handler
    from cudafix.cli.main import main

    try:
        main()
    except SystemExit as end:
        if isinstance(end.code, int):
            status.append(end.code)
        raise


def _leave(status: list[int]) -> None:
    """End without freeing each module. A command that gave its status has closed its files and flushed its output."""
    if status:
        os._exit(status[0])


if __name__ == "__main__":
    start()
