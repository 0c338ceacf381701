"""Read the files of a Python environment, on Linux and Windows alike."""

import glob
import ntpath
import re
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, BinaryIO, Protocol, cast

from msgspec import Struct

from compat_matrix import Matrix
from cudafix.loader.files import Files
from cudafix.model.errors import Unknown
from cudafix.model.facts import Fact, known, unknown
from cudafix.model.libraries import is_gpu_library
from cudafix.model.snapshot import Package, PythonEnvironment
from cudafix.model.versions import cudnn_in_header

if TYPE_CHECKING:
    from cudafix.loader.windows.files import WindowsFiles


class Reader(Protocol):
    """Read-only access to a machine. `Host` and `WindowsHost` provide it, and describe each method."""

    is_windows: bool
    variables: dict[str, str]
    working_folder: str

    @property
    def files(self) -> Files: ...
    def absolute(self, path: str) -> str: ...
    def open(self, path: str) -> AbstractContextManager[BinaryIO]: ...
    def read(self, path: str, limit: int = ...) -> bytes: ...
    def text(self, path: str, limit: int = ...) -> str: ...
    def names(self, folder: str) -> tuple[str, ...]: ...
    def unrecorded_names(self, folder: str) -> set[str] | None: ...
    def exists(self, path: str) -> bool: ...
    def real(self, path: str) -> str: ...
    def path_list(self, variable: str) -> list[str]: ...
    def which(self, name: str) -> list[str]: ...


class WindowsReader(Reader, Protocol):
    """What a reader offers in addition when `is_windows` is true."""

    @property
    def files(self) -> "WindowsFiles": ...
    def folder(self, variable: str) -> str: ...


class ProbeContext(Struct, frozen=True):
    """One Python environment, with the means to read it. Patterns use forward slashes on both platforms."""

    reader: Reader
    matrix: Matrix
    python: PythonEnvironment
    packages: Sequence[Package]

    def wheels(self, pattern: str) -> list[Package]:
        """Return the installed distributions whose names match a regular expression."""
        return [each for each in self.packages if each.manager == "pip" and re.fullmatch(pattern, each.name)]

    def find(self, folder: str, pattern: str) -> list[str]:
        """Return the paths under a folder that match a glob pattern."""
        return self.reader.files.glob(f"{glob.escape(folder)}/{pattern}")

    def first(self, folder: str, *patterns: str) -> str:
        """Return the first path under a folder that matches any of the patterns, or an empty string."""
        for pattern in patterns:
            for path in self.find(folder, pattern):
                return path
        return ""

    def in_site_packages(self, *patterns: str) -> tuple[str, ...]:
        """Return the matching paths in every site-packages folder, in the order of sys.path."""
        paths = []
        for site in self.python.site_folders:
            for pattern in patterns:
                paths += self.find(site, pattern)
        return tuple(paths)

    def binary(self, package: Package, folder: str, pattern: str) -> str:
        """Return a file of the package. One that its RECORD lists counts even if it is gone, to report the loss."""
        existing = self.first(folder, pattern)
        if existing:
            return existing
        start = f"{folder}/{pattern.partition('*')[0]}"
        for path in package.files:
            if path == start or ("*" in pattern and path.startswith(start)):
                return path
        return ""

    def needed(self, path: str) -> tuple[str, ...]:
        """Return the libraries that a binary links to. NVIDIA's DLLs are given by their Linux sonames."""
        return needed_by(self.reader, path)

    def in_nvidia_wheels(self, sonames: Iterable[str]) -> tuple[str, ...]:
        """Return the first copy of each Linux library among NVIDIA's wheels, in the order given."""
        folders = self.in_site_packages("nvidia/*/lib")
        paths = []
        for name in sonames:
            copies = [f"{folder}/{name}" for folder in folders if name in self.reader.names(folder)]
            paths += copies[:1]
        return tuple(paths)

    def nvidia_dll_folders(self) -> tuple[str, ...]:
        """Return the folders in which NVIDIA's wheels keep their DLLs."""
        return self.in_site_packages("nvidia/*/bin", "nvidia/*/bin/x86_64")


def needed_by(reader: Reader, path: str) -> tuple[str, ...]:
    """Return the libraries that a binary links to; none if it cannot be read. NVIDIA's DLLs become sonames."""
    if not path:
        return ()
    try:
        if not reader.is_windows:
            elf = reader.files.elf(path)
            return elf.needed if elf else ()
        image = cast(WindowsReader, reader).files.pe(path)
    except Unknown:
        return ()
    if not image:
        return ()
    from cudafix.loader.windows.names import soname_of

    return tuple(soname_of(dll) or dll for dll in (*image.imports, *image.delayed))


def cuda_of_sonames(matrix: Matrix, needed: Iterable[str], origin: str) -> Fact[str]:
    """Return the oldest CUDA release that has all of these libraries. From CUDA 11, sonames do not tell the minor."""
    choices = [matrix.releases_with(name) for name in needed if is_gpu_library(name)]
    choices = [releases for releases in choices if releases]
    if choices:
        for release in choices[0]:
            if all(release in others for others in choices):
                return known(release, f"the libraries that {origin} needs")
    return unknown("it names no CUDA library")


def windows_cudnn_header(reader: Reader, *folders: str) -> tuple[str, str]:
    """Return the version and the path of the first cuDNN header in these folders, or two empty strings."""
    for folder in folders:
        for name in ("cudnn_version.h", "cudnn.h"):
            path = ntpath.join(folder, name)
            version = cudnn_in_header(reader.text(path, 1 << 14))
            if version:
                return version, path
    return "", ""


def assigned(source: str, name: str) -> str:
    """Return the string that Python source gives a name, as a variable, a dict key or a pair; or an empty string."""
    variable = rf"^{name}\s*(?::[^=\n]{{1,40}})?="  # cuda: Optional[str] = '12.1'
    key = rf"['\"]{name}['\"]\s*:"  # 'cuda': '12.1'
    pair = rf"\(['\"]{name}['\"]\s*,"  # ('cuda', '12.1')
    found = re.search(rf"""(?:{variable}|{key}|{pair})\s*['"]([^'"\n]*)['"]""", source, re.M)
    return found[1] if found else ""
