"""The start of the `cudafix` program, and of `python -m cudafix`."""

import atexit
import gc


def start() -> None:
    # Imports make many objects and no garbage, so looking for some, now or at exit, is a tenth of a check's time.
    gc.set_threshold(400_000)
    atexit.register(gc.freeze)
    from cudafix.cli.main import main

    main()


if __name__ == "__main__":
    start()
