"""Where a build of Caffe puts what it makes, and the stamp by which cudafix knows a build of its own."""

import hashlib
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from cudafix.frameworks.caffe.makefiles import Makefile

STAMP = "cudafix-build"  # in the folder of the objects
CPU_BY_CHOICE = "CPU_ONLY_BY_CHOICE"  # a setting that says: the user asked for caffe[cpu]
PYCAFFE = "python/caffe/_caffe.so"


class MakeFolders(NamedTuple):
    """Names within the tree."""

    link: str = "build"  # a symlink to the next
    objects: str = ".build_release"


def make_folders(config: str) -> MakeFolders:
    """Return the folders that make uses, given the text of Makefile.config."""
    with suppress(ValueError):
        makefile = Makefile(config, {})
        link = (makefile.value("BUILD_DIR") or "").strip()
        if re.fullmatch(r"\w[\w.-]*", link):
            return MakeFolders(link, f".{link}_{'debug' if makefile.is_on('DEBUG') else 'release'}")
    return MakeFolders()


def stamp_text(settings: Sequence[str], *, is_finished: bool) -> str:
    """Return the stamp of a build. `settings` is the text of Makefile.config, or the options that CMake gets."""
    digest = hashlib.sha256("\0".join(settings).encode(errors="surrogateescape")).hexdigest()
    return f"{'finished' if is_finished else 'started'} {digest}\n"
