"""Reading files under a root. Paths come with their folders resolved, so no link can lead outside it."""

import io
import os
import stat
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import BinaryIO, TypeVar

from cudafix.host.mounts import Mounts, NoAnswer
from cudafix.loader.cache import parse_cache
from cudafix.loader.elf import random_access, read_elf
from cudafix.loader.symbols import SymbolTable
from cudafix.model.errors import DENIED, NO_ANSWER, Unknown
from cudafix.model.files import CacheEntry, Elf, Entry

T = TypeVar("T")

_LONGEST_NAME = 255
LONGEST_TEXT = 1 << 20
_LONGEST_CACHE = 1 << 26


def entry_at(path: str, folder: int | None = None) -> Entry | None:
    """Describe what is at `path`, without following a symlink. `folder` is a descriptor that it is relative to."""
    try:
        found = os.lstat(path, dir_fd=folder)
        mode, owner = stat.S_IMODE(found.st_mode), (found.st_uid, found.st_gid)
        if stat.S_ISLNK(found.st_mode):
            return Entry("link", 0, mode, *owner, target=os.readlink(path, dir_fd=folder))
    except (FileNotFoundError, NotADirectoryError, ValueError):  # ValueError: a NUL in the name
        return None
    if stat.S_ISREG(found.st_mode):
        return Entry("file", found.st_size, mode, *owner, found.st_mtime_ns)
    return Entry("folder" if stat.S_ISDIR(found.st_mode) else "other", 0, mode, *owner)


def names_if_any(folder: str) -> list[str]:
    """List a folder, which may be gone."""
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []


def sha256(file: BinaryIO) -> str:
    import hashlib  # loads OpenSSL, which a plain check does not need

    digest = hashlib.sha256()
    while block := file.read(1 << 20):
        digest.update(block)
    return digest.hexdigest()


class Disk:
    """The files under a root. Each method raises Unknown where it may not look, or gets no answer in time."""

    def __init__(self, root: str) -> None:
        self._prefix = root.rstrip("/")
        self._mounts = Mounts()

    def call(self, function: Callable[[str], T], path: str) -> T:
        """Apply a function such as os.statvfs to a path under the root."""
        try:
            return self._mounts.call(function, self._prefix + path)
        except OSError as error:
            raise _as_unknown(path, error) from None

    def entry(self, path: str) -> Entry | None:
        if len(os.fsencode(os.path.basename(path))) > _LONGEST_NAME:
            return None
        return self.call(entry_at, path)

    def names(self, path: str) -> tuple[str, ...]:
        return tuple(sorted(self.call(os.listdir, path)))

    def elf(self, path: str) -> Elf:
        with self.open(path) as file:
            return read_elf(*random_access(file))

    def text(self, path: str) -> str:
        with self.open(path) as file:
            data = file.read(LONGEST_TEXT + 1)
        if len(data) > LONGEST_TEXT:
            raise Unknown(path, f"it is longer than {LONGEST_TEXT >> 20} MiB, the most that is read of a text file")
        return data.decode(errors="surrogateescape")

    def digest(self, path: str) -> str:
        with self.open(path) as file:
            return sha256(file)

    def cache(self, path: str) -> tuple[CacheEntry, ...] | None:
        with self.open(path) as file:
            return parse_cache(file.read(_LONGEST_CACHE))

    def symbols(self, path: str) -> SymbolTable:
        with self.open(path) as file:
            try:
                return SymbolTable(path, _Slices(file.fileno()))
            except io.UnsupportedOperation:  # it is on a network mount
                return SymbolTable(path, _Blocks(self, path, file.seek(0, os.SEEK_END)))

    @contextmanager
    def open(self, path: str) -> Iterator[BinaryIO]:
        with or_unknown(path), self._mounts.open(self._prefix + path) as file:
            yield file


class _Slices:
    """A local file, read a slice at a time. Mapping it would hold whole megabytes around each slice in memory."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = os.dup(descriptor)
        weakref.finalize(self, os.close, self._descriptor)
        self._size = os.fstat(descriptor).st_size

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, part: slice) -> bytes:
        start, stop, _ = part.indices(self._size)
        return os.pread(self._descriptor, max(0, stop - start), start)


class _Blocks:
    """A file on a network mount, where each read goes through a helper process. It is read a block at a time."""

    _SIZE = 1 << 17

    def __init__(self, disk: Disk, path: str, size: int) -> None:
        self._disk, self._path, self._size = disk, path, size
        self._blocks: dict[int, bytes] = {}

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, part: slice) -> bytes:
        start, stop, _ = part.indices(self._size)
        pieces = []
        for offset in range(start - start % self._SIZE, stop, self._SIZE):
            if offset not in self._blocks:
                with self._disk.open(self._path) as file:
                    file.seek(offset)
                    self._blocks[offset] = file.read(self._SIZE).ljust(self._SIZE, b"\0")
            pieces.append(self._blocks[offset][max(0, start - offset) : stop - offset])
        return b"".join(pieces)


@contextmanager
def or_unknown(path: str) -> Iterator[None]:
    """Turn an OSError into Unknown."""
    try:
        yield
    except OSError as error:
        raise _as_unknown(path, error) from None


def _as_unknown(path: str, error: OSError) -> Unknown:
    if isinstance(error, NoAnswer):
        return Unknown(path, NO_ANSWER)
    if isinstance(error, PermissionError):
        return Unknown(path, DENIED)
    return Unknown(path, (error.strerror or str(error)).lower())
