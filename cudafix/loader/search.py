"""Where glibc's loader looks for one name, in what order, and what it makes of each file."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Literal, NamedTuple

from msgspec import Struct, field

from cudafix.loader.cache import CACHE, answers, flags_for
from cudafix.loader.elf import MACHINES
from cudafix.loader.files import Files, is_under
from cudafix.model.errors import Unknown
from cudafix.model.files import Elf
from cudafix.model.patterns import regex
from cudafix.model.snapshot import LoaderSettings

Via = Literal["path", "LD_PRELOAD", "RPATH", "LD_LIBRARY_PATH", "RUNPATH", "ld.so.cache", "default folder"]
State = Literal["taken", "absent", "dangling", "loop", "other architecture", "unreadable", "fatal", "later"]

_TOKEN = regex(r"\$(?:(ORIGIN|LIB|PLATFORM)\b|\{(ORIGIN|LIB|PLATFORM)\})")
_FOLDERS_FOR_32_BITS = ("/lib/i386-linux-gnu", "/usr/lib/i386-linux-gnu", "/lib32", "/usr/lib32", "/lib", "/usr/lib")


class Loaded(Struct, eq=False):
    """An object in the process."""

    path: str  # as it was found, which is what $ORIGIN means
    elf: Elf
    parent: "Loaded | None" = None  # the object whose NEEDED entry brought it in; dlopen leaves none
    via: Via = "path"


class Candidate(NamedTuple):
    path: str
    via: Via
    state: State
    detail: str = ""
    whose: str = ""  # the object that holds the RPATH or RUNPATH


class _PathList(NamedTuple):
    via: Via
    paths: list[str]
    whose: str = ""


class Searcher(Struct, dict=True):
    files: Files
    settings: LoaderSettings
    variables: Mapping[str, str]
    working_folder: str = "/"
    _subfolders: dict[str, list[str]] = field(default_factory=dict)

    def candidates(self, name: str, requester: Loaded, program: Loaded) -> Iterator[Candidate]:
        """Yield every path that the loader would try, in order, as though none ended the search."""
        abi = program.elf.abi
        if "/" in name:
            yield self.examine(self.expand(name, requester), "path", abi)
            return
        for path_list in self._path_lists(name, requester, program):
            for path in path_list.paths:
                candidate = self.examine(path, path_list.via, abi)._replace(whose=path_list.whose)
                yield candidate
                # Any error but "not found" makes the loader abandon the rest of that list.
                if candidate.state == "loop" and not self._in_subfolder(path):
                    break

    def examine(self, path: str, via: Via, abi: tuple[int, int]) -> Candidate:
        """Say what the loader would make of the file at one path."""
        try:
            found = self.files.trace(path)
            if found.loops:
                return Candidate(path, via, "loop" if self.files.lstat(path) else "absent")
            if not found.entry:
                return Candidate(path, via, "dangling" if self.files.lstat(path) else "absent")
            elf = self.files.elf(path)
        except Unknown as error:
            if error.denied:
                return Candidate(path, via, "unreadable", error.path)
            raise
        if elf is None:
            return Candidate(path, via, "fatal", "not a file")
        if elf.bits and elf.abi != abi:
            return Candidate(path, via, "other architecture", f"{elf.bits}-bit {MACHINES.get(elf.machine, '')}".strip())
        if elf.defect or elf.is_program:
            return Candidate(path, via, "fatal", elf.defect or "a program, not a library")
        return Candidate(path, via, "taken")

    def expand(self, text: str, owner: Loaded) -> str:
        """Fill in $ORIGIN, $LIB and $PLATFORM, and make the path absolute. An empty one means the working folder."""
        if "$" in text:
            settings = self.settings
            tokens = {
                "ORIGIN": posixpath.dirname(owner.path),
                "LIB": settings.lib_token,
                "PLATFORM": settings.platform_token,
            }
            text = _TOKEN.sub(lambda token: tokens[token[1] or token[2]], text)
        return posixpath.join(self.working_folder, text).rstrip("/") or "/"

    def default_folders(self, abi: tuple[int, int]) -> tuple[str, ...]:
        return _FOLDERS_FOR_32_BITS if abi[0] < self.settings.abi[0] else self.settings.default_folders

    @cached_property
    def cached(self) -> dict[tuple[str, int], str]:
        return answers(self.files.cache(CACHE) or (), self.settings.subfolders)

    def _path_lists(self, name: str, requester: Loaded, program: Loaded) -> Iterator[_PathList]:
        """Yield the lists of paths that the loader tries for a name, in its order."""

        def within(search_path: str, owner: Loaded, separators: str = ":") -> list[str]:
            folders = dict.fromkeys(self.expand(part, owner) for part in re.split(f"[{separators}]", search_path))
            return [posixpath.join(each, name) for folder in folders for each in self._with_subfolders(folder)]

        if requester.elf.runpath is None:
            for owner in dict.fromkeys([*_ancestry(requester), program]):
                if owner.elf.rpath and owner.elf.runpath is None:
                    yield _PathList("RPATH", within(owner.elf.rpath, owner), owner.path)
        library_path = self.variables.get("LD_LIBRARY_PATH")
        if library_path:
            yield _PathList("LD_LIBRARY_PATH", within(library_path, program, ":;"))
        if requester.elf.runpath:
            yield _PathList("RUNPATH", within(requester.elf.runpath, requester), requester.path)
        defaults = self.default_folders(program.elf.abi)
        cached = self.cached.get((name, flags_for(program.elf.abi)))
        if cached and not (requester.elf.no_default_folders and any(is_under(cached, f) for f in defaults)):
            yield _PathList("ld.so.cache", [cached])
        if defaults and not requester.elf.no_default_folders:
            yield _PathList("default folder", within(":".join(defaults), program))

    def _with_subfolders(self, folder: str) -> list[str]:
        """Return the processor's subfolders that exist, such as glibc-hwcaps/x86-64-v3, and then the folder."""
        if folder not in self._subfolders:
            firsts = {sub.partition("/")[0] for sub in self.settings.subfolders}
            there = {first for first in firsts if self.files.is_folder(f"{folder}/{first}")}
            subfolders = (f"{folder}/{sub}" for sub in self.settings.subfolders if sub.partition("/")[0] in there)
            self._subfolders[folder] = [*filter(self.files.is_folder, subfolders), folder]
        return self._subfolders[folder]

    def _in_subfolder(self, path: str) -> bool:
        return posixpath.dirname(path) not in self._subfolders


def _ancestry(loaded: Loaded | None) -> Iterator[Loaded]:
    while loaded:
        yield loaded
        loaded = loaded.parent
