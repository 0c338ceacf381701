"""Read the facts of one file on the index. What was read is cached, and the file itself is not kept."""

import os
import re
import shutil
import subprocess
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from email.parser import HeaderParser
from pathlib import Path
from typing import TypeVar

import msgspec

from cudafix.loader.elf import find_section, random_access, read_elf
from cudafix.loader.fatbin import UnreadableKernels, read_kernels
from cudafix.model.kernels import KernelGroup
from matrix_releases.index import File, Index

T = TypeVar("T")

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cudafix-matrix"
_BINARY = re.compile(r"\.(so(\.\d+)*|pyd|dll)$")
# PyTorch's C++ names and its stable C functions. Those of at::cuda are in a library that is too large to be read.
_OF_TORCH = re.compile(r"_Z[A-Z]*(3c10|2at(?!4cuda)|5torch|6caffe2)|aoti_torch_(?!cuda_|.*_cuda_)|torch_(?!.*cuda)")
_TORCH_LIBRARIES = ("libc10.so", "libc10_cuda.so", "libtorch_cpu.so", "libtorch_python.so")
_OPENED = re.compile(rb"\0(lib(?:cublas|cudnn|cudart)\.so\.\d+)(?=\0)")
_PIECE = 1 << 24


class Listing(msgspec.Struct):
    """What a file tells without being unpacked."""

    requires: list[str] | None  # None: a source archive that does not state them
    binaries: list[str]


class Binary(msgspec.Struct):
    path: str
    needed: list[str]
    opened: list[str]  # NVIDIA's libraries that its strings name
    torch_symbols: list[str]  # those that it must find elsewhere
    kernels: tuple[KernelGroup, ...] | None  # None: they could not be read


def is_cached(kind: str, file: File) -> bool:
    return _cache_path(kind, file).exists()


def _cache_path(kind: str, file: File) -> Path:
    return CACHE / kind / f"{file.name}.json"


def _cached(kind: str, file: File, shape: type[T], read: Callable[[], T]) -> T:
    path = _cache_path(kind, file)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(f".{os.getpid()}")
        unfinished.write_bytes(msgspec.json.encode(read()))
        unfinished.replace(path)
    return msgspec.json.decode(path.read_bytes(), type=shape)


def listing_of(index: Index, file: File) -> Listing:
    """Read a file's requirements, and the names of its binaries."""

    def read() -> Listing:
        if file.platform == "source":
            return Listing(HeaderParser().parsestr(index.source_metadata(file)).get_all("Requires-Dist"), [])
        with index.wheel(file) as archive:
            names = archive.namelist()
            metadata = next(name for name in names if re.fullmatch(r"[^/]+\.dist-info/METADATA", name))
            headers = HeaderParser().parsestr(archive.read(metadata).decode(errors="replace"))
        return Listing(headers.get_all("Requires-Dist", []), [name for name in names if _BINARY.search(name)])

    return _cached("listings", file, Listing, read)


def binaries_of(index: Index, file: File) -> list[Binary]:
    """Read a Linux wheel's own binaries. Others' libraries that auditwheel copied in are known by their names."""
    own_library = "lib" + re.split("[-_]", file.name)[0]

    def is_own(name: str) -> bool:
        is_copied_in = ".libs/" in name and not os.path.basename(name).startswith(own_library)
        return bool(_BINARY.search(name)) and not is_copied_in

    def read() -> list[Binary]:
        return [_read_binary(name, path) for name, path in _unpacked(index, file, is_own)]

    return _cached("binaries", file, list[Binary], read)


def exports_of(index: Index, torch: File) -> set[str]:
    """Read the symbols that a release of PyTorch offers to extensions."""

    def read() -> set[str]:
        libraries = _unpacked(index, torch, lambda name: os.path.basename(name) in _TORCH_LIBRARIES)
        return {symbol for _, path in libraries for _, symbol in _torch_symbols(path, "--defined-only")}

    return _cached("exports", torch, set[str], read)


def _unpacked(index: Index, file: File, is_wanted: Callable[[str], bool]) -> Iterator[tuple[str, str]]:
    """Yield each wanted member's name, and a temporary copy that lasts until the next."""
    with index.wheel(file, chunk=1 << 20) as archive:
        members: list[zipfile.ZipInfo] = [member for member in archive.infolist() if is_wanted(member.filename)]
        for member in members:
            with archive.open(member) as packed, tempfile.NamedTemporaryFile() as copy:
                shutil.copyfileobj(packed, copy, _PIECE)
                copy.flush()
                yield member.filename, copy.name


def _torch_symbols(path: str, which: str) -> Iterator[tuple[str, str]]:
    """Yield nm's letter and the name of each dynamic symbol that is PyTorch's."""
    command = ["nm", "--dynamic", "--no-sort", "--portability", which, path]
    for line in subprocess.run(command, capture_output=True, text=True, check=False).stdout.splitlines():
        name, letter = line.split()[:2]
        if _OF_TORCH.match(name):
            yield letter, name.partition("@")[0]


def _read_binary(name: str, path: str) -> Binary:
    with open(path, "rb") as file:
        read, size = random_access(file)
        needed = read_elf(read, size).needed
        constants = find_section(read, size, ".rodata")
        strings = read(constants[0], min(constants[1], _PIECE)) if constants else b""
        try:
            kernels = read_kernels(read, size)
        except UnreadableKernels:
            kernels = None
    return Binary(
        path=name,
        needed=list(needed),
        opened=sorted({found.decode() for found in _OPENED.findall(strings)}),
        torch_symbols=[symbol for letter, symbol in _torch_symbols(path, "--undefined-only") if letter == "U"],
        kernels=kernels,
    )
