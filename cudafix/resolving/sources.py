"""Learn what source packages require without running their code."""

import json
import sysconfig
import venv
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement

from cudafix.host.portable import WINDOWS
from cudafix.model.requirements import normalised


class Declared(NamedTuple):
    """What a source package's own files say of it. Once built, it may require more."""

    name: str
    version: str
    requires: tuple[str, ...]
    extras: tuple[str, ...]


class GuardedPython:
    """The interpreter in which uv may try to build source packages. It refuses every one: see guard_child.py."""

    def __init__(self, prefix: Path) -> None:
        venv.EnvBuilder(symlinks=not WINDOWS).create(prefix)
        self.interpreter = prefix / ("Scripts/python.exe" if WINDOWS else "bin/python")
        site = Path(sysconfig.get_path("purelib", "nt" if WINDOWS else "posix_prefix", {"base": str(prefix)}))
        (site / "cudafix_guard.py").write_bytes(Path(__file__).with_name("guard_child.py").read_bytes())
        (site / "cudafix_guard.pth").write_text("import cudafix_guard; cudafix_guard.guard()\n")
        self._stopped = prefix / "stopped"
        self._stopped.mkdir()

    def stopped(self) -> set[Declared]:
        """Return the packages that uv has tried to build so far."""
        from cudafix.resolving.noted import Noted  # importlib.metadata is slow to import

        found = set()
        for path in self._stopped.iterdir():
            try:
                noted = Noted(**json.loads(path.read_text(encoding="utf-8")))
            except ValueError:  # uv ended while it was being written
                continue
            metadata = noted.metadata if noted.read_text("PKG-INFO") else None
            if metadata and "Name" in metadata and "Version" in metadata:
                requires = tuple(filter(_is_requirement, noted.requires or ()))
                extras = tuple(normalised(extra) for extra in metadata.get_all("Provides-Extra") or () if extra)
                found.add(Declared(normalised(metadata["Name"]), metadata["Version"], requires, extras))
        return found


def _is_requirement(line: str) -> bool:
    try:
        Requirement(line)
    except InvalidRequirement:
        return False
    return True
