"""Bind the symbols of a process's binaries, as the loader does once their libraries are loaded.

Only whether a definition exists matters here, not which one wins, so a scope is searched in the quickest order.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from cudafix.loader.files import Files
from cudafix.loader.scopes import Scope
from cudafix.loader.search import Loaded
from cudafix.loader.symbols import SymbolTable, gnu_hash
from cudafix.model.files import Linking, Symbol
from cudafix.model.libraries import is_driver_library, is_gpu_library
from cudafix.model.patterns import regex
from cudafix.model.snapshot import Package

# glibc and GCC never add a symbol to a version that they have released. The version's presence, which loading checks,
# therefore proves the symbol's.
_CLOSED_VERSIONS = ("GLIBC_2", "GLIBCXX_", "CXXABI_", "GCC_", "GOMP_", "OMP_")
_RUNTIME = regex(r"ld-linux.*|ld64\..*|lib(c|m|dl|rt|util|pthread|stdc\+\+|gcc_s|gomp|z)\.so\.\d+")
_OF_DRIVER = regex(r"cu[A-Z]|cuvid|nvml|NvEnc")
_MOST_MISSING = 20  # for one file; enough to tell the cause
_MOST_OPEN = 200  # each mapped file holds a descriptor


class Unlinked(NamedTuple):
    """A binary that uses symbols which nothing in its scope defines."""

    binary: Loaded
    symbols: tuple[Symbol, ...]
    scope: Scope


class Linker:
    """Answers from the record where it can, and otherwise reads symbol tables and adds to the record."""

    def __init__(self, files: Files, packages: Sequence[Package] = ()) -> None:
        self._files, self._packages = files, packages
        self._tables: dict[str, SymbolTable] = {}
        self._real_paths: dict[Loaded, str] = {}

    def unlinked(self, scopes: Iterable[Scope], done: Iterable[Loaded] = ()) -> Iterator[Unlinked]:
        """Yield the binaries that lack symbols. Each is bound once, in the first scope that brings it in."""
        seen = set(done)
        for scope in scopes:
            fresh = [binary for binary in scope.local if binary not in seen]
            seen.update(fresh)
            if not scope.is_whole:
                continue
            paths = dict.fromkeys(map(self.real_path, (*scope.shared, *scope.local)))
            for binary in reversed(fresh):  # libraries before their users, as the loader goes
                symbols = self._missing(binary, scope, paths)
                if symbols:
                    yield Unlinked(binary, symbols, scope)

    def still_missing(self, unlinked: Unlinked, further: Iterable[str]) -> tuple[Symbol, ...]:
        """Return the symbols that a binary would lack even if these files were in its scope too."""
        scope = unlinked.scope
        paths = [*map(self.real_path, (*scope.shared, *scope.local)), *further]
        return self._missing(unlinked.binary, scope, dict.fromkeys(paths))

    def defines(self, path: str, symbol: Symbol) -> bool:
        """Tell whether a file defines a symbol, in its version if it has one."""
        real = self._files.real(path) or path
        answers = self._files.definitions(real)
        if str(symbol) not in answers:
            answers[str(symbol)] = bool(self._definer(symbol, [real]))
        return answers[str(symbol)]

    def reference(self, binary: Loaded, name: str) -> Symbol | None:
        """Return a binary's reference to an undefined symbol, if it has one. The answer is not recorded."""
        symbols = self._table(self.real_path(binary)).undefined(lambda _library, _version: True)
        return next((symbol for symbol in symbols.values() if symbol.name == name), None)

    def wheel_of(self, path: str) -> Package | None:
        """Return the wheel whose RECORD gives this file's present size."""
        listed = self._wheels.get(path)
        entry = self._files.stat(path) if listed else None
        if not listed or not entry:
            return None
        return next((package for package, size in listed if size == entry.size), None)

    def real_path(self, binary: Loaded) -> str:
        if binary not in self._real_paths:
            self._real_paths[binary] = self._files.real(binary.path) or binary.path
        return self._real_paths[binary]

    def close(self) -> None:
        """Close the files. On NFS, an open file keeps its folder from being removed."""
        self._tables.clear()

    @cached_property
    def _wheels(self) -> dict[str, list[tuple[Package, int]]]:
        wheels: dict[str, list[tuple[Package, int]]] = {}
        for package in self._packages:
            for path, size in zip(package.files, package.sizes, strict=False):  # only wheels have sizes
                wheels.setdefault(path, []).append((package, size))
        return wheels

    def _missing(self, binary: Loaded, scope: Scope, paths: dict[str, None]) -> tuple[Symbol, ...]:
        soname = binary.elf.soname
        if not binary.path or _RUNTIME.fullmatch(soname) or is_driver_library(soname):  # each comes as a whole set
            return ()
        path = self.real_path(binary)
        answers = self._files.linkings(path)
        for earlier in answers:
            if earlier.holds_in(paths.keys()):
                return earlier.missing
        answer = self._link(binary, scope, paths)
        if not answer:
            return ()
        _remember(answers, answer)
        return answer.missing

    def _link(self, binary: Loaded, scope: Scope, paths: dict[str, None]) -> Linking | None:
        """Look a binary's symbols up. Return None if there is no need to.

        The unchanged files of one wheel were linked together, so the symbols between them are taken on trust.
        """
        path = self.real_path(binary)
        needed = {name: self.real_path(scope.by_name[name]) for name in binary.elf.needed if name in scope.by_name}
        wheel = self.wheel_of(path)
        siblings = {name for name in needed if wheel and self.wheel_of(needed[name]) is wheel}
        strangers = [name for name in needed if name not in siblings and not _RUNTIME.fullmatch(name)]
        if wheel and wheel.name.startswith("nvidia-") and not strangers:
            return None
        trusted: tuple[bytes, ...] = ()
        # NVIDIA's libraries are called from C, so beside them alone, a C++ symbol is a sibling's.
        if siblings and all(self._is_nvidias(name, needed[name]) for name in strangers):
            trusted += (b"_Z",)
        if wheel and any(".cpython-" in each for each in wheel.files):  # no other Python would import it
            trusted += (b"Py", b"_Py")

        table = self._table(path)
        symbols = table.undefined(
            lambda library, version: library not in siblings and not version.startswith(_CLOSED_VERSIONS), trusted
        )
        if scope.lacks_driver:
            symbols = {index: symbol for index, symbol in symbols.items() if not _OF_DRIVER.match(symbol.name)}
        definers, missing = self._look_up(symbols, needed, paths)
        definers.update(needed[name] for name in siblings)
        used = _in_use(table, missing)
        return Linking(tuple(sorted(definers)), used[:_MOST_MISSING], tuple(paths) if used else ())

    def _look_up(
        self, symbols: dict[int, Symbol], needed: dict[str, str], paths: Iterable[str]
    ) -> tuple[set[str], dict[int, Symbol]]:
        """Return the files that define the symbols, and the symbols that none defines."""
        order = list(dict.fromkeys([*needed.values(), *paths]))
        pythons = [path for path in paths if "python" in path.rpartition("/")[2]]
        # Names that start alike usually come from one library, so the last one's is tried first.
        likely: dict[str, list[str]] = {library: [path] for library, path in needed.items()}
        definers = set()
        missing = {}
        for index, symbol in symbols.items():
            kind = symbol.library or symbol.name[:6]
            first = likely.get(kind) or (pythons if symbol.is_pythons else ())
            definer = self._definer(symbol, chain(first, order))
            if definer:
                definers.add(definer)
                likely[kind] = [definer]
            else:
                missing[index] = symbol
        return definers, missing

    def _is_nvidias(self, name: str, path: str) -> bool:
        wheel = self.wheel_of(path)
        return is_gpu_library(name) or bool(wheel and wheel.name.startswith("nvidia-"))

    def _definer(self, symbol: Symbol, paths: Iterable[str]) -> str:
        name = symbol.name.encode(errors="surrogateescape")
        name_hash = gnu_hash(name)
        for path in paths:
            if path and self._table(path).defines(name, name_hash, symbol.version):
                return path
        return ""

    def _table(self, path: str) -> SymbolTable:
        if path not in self._tables:
            if len(self._tables) >= _MOST_OPEN:
                self._tables.popitem()  # a search goes round in order, so the oldest are the next to be used
            self._tables[path] = self._files.symbols(path)
        return self._tables[path]


def _remember(answers: list[Linking], answer: Linking) -> None:
    """Add an outcome to a file's record. If it only repeats one for another scope, the two are kept as one."""
    for place, earlier in enumerate(answers):
        if (earlier.definers, earlier.missing) == (answer.definers, answer.missing):
            answers[place] = replace(earlier, searched=tuple(dict.fromkeys(earlier.searched + answer.searched)))
            return
    answers.append(answer)


def _in_use(table: SymbolTable, missing: dict[int, Symbol]) -> tuple[Symbol, ...]:
    """Keep the symbols that some relocation names, with those first that cannot wait for a call."""
    if not missing:
        return ()
    at_once, calls = table.relocated()
    used = [symbol for index, symbol in missing.items() if index in at_once]
    used += [replace(symbol, is_call=True) for index, symbol in missing.items() if index in calls]
    return tuple(used)
