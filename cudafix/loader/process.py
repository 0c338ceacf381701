"""A process as the loader would build it: start a program, then dlopen.

Where the real loader stops at the first failure, this one notes it and goes on, so that one look finds them all.
"""

import copy
import posixpath
import re
from collections import deque
from collections.abc import Iterator, Sequence

from msgspec import Struct, field
from msgspec.structs import replace

from cudafix.loader.linking import Linker
from cudafix.loader.scopes import Scope, VersionGap
from cudafix.loader.search import Candidate, Loaded, Searcher, Via
from cudafix.model.errors import Unknown
from cudafix.model.files import Elf
from cudafix.model.libraries import is_driver_library, opened_later
from cudafix.model.snapshot import DlopenCall
from cudafix.model.versions import numbers

_MOST_PRELOADS = 200


class Lookup(Struct, eq=False):
    """One search for one name."""

    name: str
    requester: Loaded
    required: bool
    candidates: list[Candidate] = field(default_factory=list)  # up to the one that ended the search
    loaded: Loaded | None = None
    missing_version: str = ""  # a symbol version that some object needs, and the file that was taken lacks

    @property
    def fatal(self) -> Candidate | None:
        """The file that made the loader give up."""
        return self.candidates[-1] if self.candidates and self.candidates[-1].state == "fatal" else None

    @property
    def not_found(self) -> bool:
        return not self.loaded and not self.fatal

    @property
    def fails(self) -> bool:
        return not self.loaded or bool(self.missing_version)


class ProcessModel:
    def __init__(self, searcher: Searcher, program: str = "", linker: Linker | None = None) -> None:
        """Start `program`. If there is none to read, the process is a plain one of the machine's own architecture."""
        self._searcher, self._files = searcher, searcher.files
        self.lookups: list[Lookup] = []
        self.scopes: list[Scope] = []  # those of the start, and of each dlopen that must succeed
        self._linker = linker or Linker(self._files)
        self._global: dict[Loaded, None] = {}
        self._global_is_whole = True
        self._versions_met: dict[Loaded, bool] = {}  # for the binaries in `scopes`
        self._by_name: dict[str, Lookup] = {}
        self._by_file: dict[str, Loaded] = {}
        elf = self._files.elf(program) if program else None
        if not elf or elf.defect:
            bits, machine = searcher.settings.abi
            elf = Elf(bits=bits, machine=machine)
        if elf.is_program:  # the kernel tells a program its resolved path, so its $ORIGIN has no symlinks in it
            program = self._files.real(program) or program
        self.program = Loaded(program, elf)
        self._start()

    def find(self, name: str) -> Lookup | None:
        """Return the search that decides which `name` this process has, if anything asks for it."""
        return self._by_name.get(name) or next((lookup for lookup in self.lookups if lookup.name == name), None)

    def open(self, opening: DlopenCall) -> Lookup:
        """Load a library and all that it needs, as dlopen does."""
        opener = self.program
        if opening.opener:
            opener = self._by_file.get(self._files.real(opening.opener) or "", self.program)
        before = self.fork() if opening.preload_paths else None
        lookup = self._dlopen(opening, opener)
        if before and self._has_failed_since(before):
            # A failed dlopen leaves nothing loaded. The framework then loads its own copies, and tries again.
            vars(self).update(vars(before))
            for path in opening.preload_paths:
                self._dlopen(DlopenCall(path, required=False), self.program)
            lookup = self._dlopen(opening, opener)
        return lookup

    def fork(self) -> "ProcessModel":
        """Return a copy that can go on to open other libraries."""
        other = copy.copy(self)
        copies = {lookup: replace(lookup) for lookup in dict.fromkeys([*self.lookups, *self._by_name.values()])}
        other.lookups = [copies[lookup] for lookup in self.lookups]
        other.scopes = list(self.scopes)
        other._by_name = {name: copies[lookup] for name, lookup in self._by_name.items()}
        other._by_file, other._global = dict(self._by_file), dict(self._global)
        other._versions_met = dict(self._versions_met)
        return other

    @property
    def binaries(self) -> list[Loaded]:
        """Everything that is loaded, in the order of loading."""
        return list(self._by_file.values())

    def open_deferred(self) -> None:
        """Open what the loaded libraries themselves open at first use."""
        for lookup in self.lookups:  # grows as it goes
            if lookup.loaded and not lookup.fails:
                for name, required in opened_later(lookup.loaded.elf.soname):
                    self._dlopen(DlopenCall(name, required=required and lookup.required, is_lazy=True), lookup.loaded)

    def passed_over(self, lookup: Lookup) -> Iterator[Candidate]:
        """Yield the usable copies that come after the one which ended the search."""
        seen = {self._files.resolve_parent(candidate.path) for candidate in lookup.candidates}
        for candidate in self._searcher.candidates(posixpath.basename(lookup.name), lookup.requester, self.program):
            if candidate.state == "taken" and self._files.resolve_parent(candidate.path) not in seen:
                seen.add(self._files.resolve_parent(candidate.path))
                yield candidate._replace(state="later")

    def _start(self) -> None:
        self._by_file[self._files.real(self.program.path) or ""] = self.program
        for name, path in ((self.program.elf.soname, self.program.path), self._interpreter()):
            elf = self._files.elf(path) if name else None
            if elf:
                self._by_name[name] = Lookup(name, self.program, True, loaded=Loaded(path, elf))
        listed = re.sub(r"#.*", "", self._files.text("/etc/ld.so.preload") or "")
        preloads = re.split(r"[\s:]+", f"{self._searcher.variables.get('LD_PRELOAD', '')} {listed}")
        if len(preloads) > _MOST_PRELOADS:
            raise Unknown("/etc/ld.so.preload", f"with LD_PRELOAD, it names more than {_MOST_PRELOADS} libraries")
        fresh = [self.program]
        for name in filter(None, preloads):
            self._lookup(name, self.program, False, fresh, parent=self.program, via="LD_PRELOAD")
        roots = list(fresh)
        self._load_dependencies(fresh, required=True)
        self._enter_scope(roots, DlopenCall(self.program.path, is_global=True, is_lazy=True))

    def _interpreter(self) -> tuple[str, str]:
        """Return the SONAME and the path of the loader, which is in the process from the start."""
        path = self.program.elf.interpreter
        elf = self._files.elf(path) if path else None
        return elf.soname if elf else "", path

    def _has_failed_since(self, before: "ProcessModel") -> bool:
        if any(later.fails for later in self.lookups[len(before.lookups) :]):
            return True
        try:
            for unlinked in self._linker.unlinked(self.scopes[len(before.scopes) :], done=before.binaries):
                if any(unlinked.scope.stops_at(symbol.is_call) for symbol in unlinked.symbols):
                    return True
        except Unknown:  # the rule for symbols says so
            pass
        return False

    def _dlopen(self, call: DlopenCall, opener: Loaded) -> Lookup:
        fresh: list[Loaded] = []
        lookup = self._lookup(call.name, opener, call.required, fresh, parent=None)
        self._load_dependencies(fresh, call.required)
        if lookup.loaded and (call.required or call.is_global):
            self._enter_scope([lookup.loaded], call)
        if not call.required:
            self._note_optional_gaps(fresh)
        return lookup

    def _load_dependencies(self, fresh: list[Loaded], required: bool) -> None:
        failed: set[str] = set()
        queue = deque(fresh)
        while queue:  # breadth first
            requester = queue.popleft()
            for name in requester.elf.needed:
                if name in failed:
                    continue
                count = len(fresh)
                if not self._lookup(name, requester, required, fresh, parent=requester).loaded:
                    failed.add(name)
                queue.extend(fresh[count:])

    def _enter_scope(self, roots: list[Loaded], call: DlopenCall) -> None:
        """Gather all that the roots need, check its symbol versions, and make it global if the call says so."""
        local = list(roots)
        by_name: dict[str, Loaded] = {}
        absent: set[str] = set()
        for binary in local:  # grows as it goes
            for name in binary.elf.needed:
                if name in by_name or name in absent:
                    continue
                lookup = self._by_name.get(name)
                if not lookup or not lookup.loaded:
                    absent.add(name)
                    continue
                by_name[name] = lookup.loaded
                if lookup.loaded not in local:
                    local.append(lookup.loaded)
        is_whole = self._global_is_whole and all(map(is_driver_library, absent))
        if call.required:
            gaps = self._note_required_gaps(local)
            is_whole = is_whole and all(self._versions_met[binary] for binary in local)
            shared = tuple(self._global)
            self.scopes.append(Scope(shared, tuple(local), by_name, gaps, is_whole, call.is_lazy, bool(absent)))
        if call.is_global and is_whole:
            self._global.update(dict.fromkeys(local))
        elif call.is_global and call.required:
            self._global_is_whole = False

    def _note_required_gaps(self, binaries: Sequence[Loaded]) -> tuple[VersionGap, ...]:
        gaps = []
        for binary in binaries:
            if binary not in self._versions_met:
                own = self._version_gaps(binary)
                self._versions_met[binary] = not own
                gaps += own
        for gap in sorted(gaps, key=lambda gap: numbers(gap.version.rpartition("_")[2])):
            self._by_name[gap.name].missing_version = gap.version
        return tuple(gaps)

    def _note_optional_gaps(self, binaries: Sequence[Loaded]) -> None:
        """A plugin that needs a newer library fails by itself. The library stays good for all that require it."""
        for binary in binaries:
            for gap in self._version_gaps(binary):
                if not self._by_name[gap.name].required:
                    self._by_name[gap.name].missing_version = gap.version

    def _version_gaps(self, binary: Loaded) -> list[VersionGap]:
        gaps = []
        for name, version in binary.elf.versions_needed:
            lookup = self._by_name.get(name)
            if lookup and lookup.loaded:
                defined = lookup.loaded.elf.versions_defined
                if defined and version not in defined:
                    gaps.append(VersionGap(binary, name, lookup.loaded, version))
        return gaps

    def _lookup(
        self,
        name: str,
        requester: Loaded,
        required: bool,
        fresh: list[Loaded],
        parent: Loaded | None,
        via: Via | None = None,
    ) -> Lookup:
        """Search for one name, unless it is loaded. A file that is new to the process is added to `fresh`."""
        if name in self._by_name:
            known = self._by_name[name]
            if required and not known.required:
                known.required, known.missing_version = True, ""  # what a plugin missed in it no longer counts
            return known
        lookup = Lookup(name, requester, required)
        self.lookups.append(lookup)
        for candidate in self._searcher.candidates(name, requester, self.program):
            lookup.candidates.append(candidate._replace(via=via) if via else candidate)
            if candidate.state == "fatal":
                break
            elf = self._files.elf(candidate.path) if candidate.state == "taken" else None
            if elf:
                real = self._files.real(candidate.path) or candidate.path
                if real not in self._by_file:
                    self._by_file[real] = Loaded(candidate.path, elf, parent, via or candidate.via)
                    fresh.append(self._by_file[real])
                lookup.loaded = self._by_file[real]
                self._by_name[name] = lookup
                self._by_name.setdefault(elf.soname or name, lookup)
                break
        return lookup
