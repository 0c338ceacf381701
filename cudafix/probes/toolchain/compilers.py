"""Find host compilers. None is run: a version is read from the file's name, or from its private folder."""

import glob
import posixpath
import re
from collections.abc import Iterator

from cudafix.host.machine import Host
from cudafix.model.patterns import regex
from cudafix.model.toolchain import Compiler, Family

_NAME = regex(r"(?:[\w.]+-)*?(gcc|g\+\+|clang\+\+|clang|c\+\+|cc)(?:-(\d+(?:\.\d+)*))?")
_LAUNCHERS = ("ccache", "sccache", "distcc", "icecc")
_BESIDE_THE_DEFAULT = ("/usr/bin/g++-[0-9]*", "/usr/local/bin/g++-[0-9]*", "/opt/rh/*/root/usr/bin/g++")


def installed_compilers(host: Host) -> list[Compiler]:
    paths = [*host.which("g++"), *(path for pattern in _BESIDE_THE_DEFAULT for path in host.files.glob(pattern))]
    found: dict[str, Compiler] = {}
    for compiler in filter(None, (_compiler_at(host, path) for path in paths)):
        found.setdefault(host.real(compiler.path), compiler)
    return list(found.values())


def compiler_named(host: Host, name: str) -> Compiler | None:
    """Return the compiler for a value of -ccbin: a program on PATH, a path, or the folder that holds gcc."""
    if "/" not in name:
        # A launcher that poses as the compiler passes the work to the next one on PATH.
        paths = (path for path in host.which(name) if posixpath.basename(host.real(path)) not in _LAUNCHERS)
        path = next(paths, "")
        return _compiler_at(host, path) if path else None
    path = host.absolute(name)
    return _compiler_at(host, f"{path}/gcc" if host.files.is_folder(path) else path)


def _compiler_at(host: Host, path: str) -> Compiler | None:
    real = host.real(path)
    named = _NAME.fullmatch(posixpath.basename(real))
    if not named or host.read(real, 4) != b"\x7fELF":  # a script may start any compiler
        return None
    family: Family = "clang" if named[1].startswith("clang") else "gcc"
    versions = {named[2]} if named[2] else set(_private_versions(host, real, family))
    return Compiler(path=path, family=family, version=versions.pop()) if len(versions) == 1 else None


def _private_versions(host: Host, real: str, family: Family) -> Iterator[str]:
    """Yield the versions that name a compiler's private folders, such as lib/gcc/x86_64-linux-gnu/12."""
    prefix = glob.escape(posixpath.dirname(posixpath.dirname(real)))
    for pattern in ("lib*/clang/*",) if family == "clang" else ("lib*/gcc/*/*/cc1plus",):
        for path in host.files.glob(f"{prefix}/{pattern}"):
            version = posixpath.basename(host.real(path.removesuffix("/cc1plus")))
            if re.fullmatch(r"\d+(\.\d+)*", version):
                yield version
