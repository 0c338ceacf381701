"""Stop an interpreter before it can build a source package, and note what that package declares.

uv runs a source package's code to learn its requirements. The interpreter that it is given for that imports this
module at start-up, and so does nothing but answer uv's question about its version.
"""

import glob
import json
import os
import sys


def _text(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read(1 << 20)
    except OSError:
        return ""


def _note_the_package() -> None:
    """Copy the metadata that lies in the working folder, where uv has unpacked the package."""
    listings = [*glob.glob("*.egg-info/requires.txt"), *glob.glob("*/*.egg-info/requires.txt")]
    declared = {"metadata": _text("PKG-INFO"), "requires": _text(listings[0]) if listings else ""}
    with open(os.path.join(sys.prefix, "stopped", f"{os.getpid()}.json"), "w", encoding="utf-8") as file:
        json.dump(declared, file)


def guard() -> None:
    is_uvs_question = sys.flags.isolated and "get_interpreter_info" in sys.orig_argv[-1]
    if is_uvs_question:
        return
    try:
        _note_the_package()
    finally:
        os._exit(1)
