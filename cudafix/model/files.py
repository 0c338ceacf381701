"""What can be known about a file, and the record of such answers that a snapshot holds."""

from collections.abc import Set
from typing import Literal

from msgspec import Struct


class Entry(Struct, frozen=True, omit_defaults=True):
    """A directory entry as lstat and readlink see it."""

    kind: Literal["file", "folder", "link", "other"]
    size: int = 0
    mode: int = 0
    uid: int = 0
    gid: int = 0
    modified_ns: int = 0
    target: str = ""

    def same_content(self, other: "Entry | None") -> bool:
        """Whether `other` is this entry, unchanged. A symlink goes by its target; a file, by size and time."""
        if other is None or self.kind != other.kind:
            return False
        if self.kind == "link":
            return self.target == other.target
        return (self.size, self.modified_ns) == (other.size, other.modified_ns)


class Elf(Struct, frozen=True, omit_defaults=True):
    """What the loader reads of a file. With a `defect`, the other fields hold as much as could be read."""

    defect: Literal["", "empty", "not an ELF file", "truncated", "damaged"] = ""
    bits: int = 0
    machine: int = 0
    is_program: bool = False
    interpreter: str = ""
    soname: str = ""
    needed: tuple[str, ...] = ()
    rpath: str | None = None
    runpath: str | None = None
    no_default_folders: bool = False
    symbolic: bool = False
    versions_defined: tuple[str, ...] = ()
    versions_needed: tuple[tuple[str, str], ...] = ()  # (library, version), without the weak ones
    host_branches: tuple[int, ...] = ()  # the driver branches that a forward-compatibility libcuda says it runs on

    @property
    def abi(self) -> tuple[int, int]:
        return self.bits, self.machine


class Symbol(Struct, frozen=True, omit_defaults=True):
    """A symbol that one binary uses and another must define."""

    name: str
    version: str = ""
    library: str = ""  # where that version is expected
    is_call: bool = False  # lazy binding looks it up only at the first call

    def __str__(self) -> str:
        return f"{self.name}@{self.version}" if self.version else self.name

    @property
    def is_pythons(self) -> bool:
        return self.name.startswith(("Py", "_Py"))


class Linking(Struct, frozen=True, omit_defaults=True):
    """The outcome of looking up one binary's symbols."""

    definers: tuple[str, ...] = ()  # the files in which they were found
    missing: tuple[Symbol, ...] = ()
    searched: tuple[str, ...] = ()  # the files in which the missing ones were not

    def holds_in(self, scope: Set[str]) -> bool:
        """Tell whether a look-up in these files would have the same outcome."""
        return scope >= set(self.definers) and (not self.missing or scope <= set(self.searched))


class Pe(Struct, frozen=True, omit_defaults=True):
    """What Windows' loader reads of a program or a DLL."""

    defect: Literal["", "empty", "not a Windows binary", "truncated"] = ""
    processor: str = ""  # "x64", "x86" or "ARM64"
    is_program: bool = False
    imports: tuple[str, ...] = ()
    delayed: tuple[str, ...] = ()  # loaded at the first call into them


class CacheEntry(Struct, frozen=True, array_like=True):
    """One line of `ldconfig -p`."""

    name: str
    path: str
    flags: int
    hwcaps: str = ""


class FileRecord(Struct):
    """Every answer that was given about files, by its path with symlinks resolved. What is not here is unknown."""

    entries: dict[str, Entry | None] = {}
    listings: dict[str, tuple[str, ...]] = {}
    elves: dict[str, Elf] = {}
    pes: dict[str, Pe] = {}
    texts: dict[str, str] = {}
    digests: dict[str, str] = {}
    caches: dict[str, tuple[CacheEntry, ...] | None] = {}  # None: the loader would reject the file
    unreadable: dict[str, str] = {}  # "question path" to the reason
    linkings: dict[str, list[Linking]] = {}
    definitions: dict[str, dict[str, bool]] = {}  # whether a file defines each symbol that was asked about
