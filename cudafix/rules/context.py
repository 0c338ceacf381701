"""A snapshot ready to be judged: its files, and what each workload would load."""

import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property, wraps
from typing import Generic, NamedTuple, Protocol, TypeVar, cast

import msgspec

from compat_matrix import Matrix
from cudafix.loader.files import Files
from cudafix.loader.linking import Linker
from cudafix.loader.process import Lookup, ProcessModel
from cudafix.loader.search import Searcher
from cudafix.model.findings import Finding
from cudafix.model.libraries import DRIVER_API, NVML
from cudafix.model.snapshot import DlopenCall, Package, Skip, Snapshot, Workload
from cudafix.rules.platforms import PlatformName, platform_of

T = TypeVar("T")
_Import = tuple[str, tuple[DlopenCall, ...]]  # a program, and the calls that it has made

# Stands in where no framework or program is judged, so that the driver's own libraries still are.
ANY_PROGRAM = Workload(name="", title="any CUDA program")


class _Named(Protocol):
    name: str


LookupT = TypeVar("LookupT", bound=_Named)


class Dependency(msgspec.Struct, Generic[LookupT], frozen=True):
    """One library that one workload asks the loader for. `lookup` is that loader's search for it."""

    workload: Workload
    lookup: LookupT

    @property
    def name(self) -> str:
        return posixpath.basename(self.lookup.name)


ElfDependency = Dependency[Lookup]


class CheckContext:
    def __init__(
        self, snapshot: Snapshot, matrix: Matrix, files: Files | None = None, *, has_files: bool = True
    ) -> None:
        """With no `files`, the snapshot's own record is replayed.

        `has_files` is False for a partial snapshot, which states versions and was never read from a machine.
        """
        self.snapshot, self.matrix = snapshot, matrix
        self.platform = platform_of(snapshot)
        self.has_files = has_files
        self.files = files or Files(snapshot.files)
        if snapshot.windows:
            from cudafix.loader.windows.files import WindowsFiles

            self.files = WindowsFiles.over(self.files)
        self.cache: dict[object, object] = {}  # the results of @cached_per_context functions

    def fork(self, variables: Mapping[str, str] | None = None) -> "CheckContext":
        """Return a copy on which changes to files and environment variables can be simulated."""
        snapshot = msgspec.structs.replace(self.snapshot, variables={**self.snapshot.variables, **(variables or {})})
        return CheckContext(snapshot, self.matrix, self.files.fork(), has_files=self.has_files)

    @cached_property
    def searcher(self) -> Searcher:
        snapshot = self.snapshot
        return Searcher(self.files, snapshot.system.loader, snapshot.variables, snapshot.working_folder)

    @cached_property
    def linker(self) -> Linker:
        return Linker(self.files, self.snapshot.packages)

    @cached_property
    def processes(self) -> list[tuple[Workload, ProcessModel]]:
        """List each workload with its process after it has used the GPU. Empty unless the loader is glibc's."""
        if not self.has_files or self.snapshot.windows or not self.snapshot.system.loader.is_glibc:
            return []
        workloads = [workload for workload in self.snapshot.workloads if workload.openings or not workload.package]
        imported: dict[_Import, ProcessModel] = {}
        return [(workload, self._start(workload, imported)) for workload in workloads or [ANY_PROGRAM]]

    def dependencies(self) -> Iterator[ElfDependency]:
        """Yield every library that a workload asks the loader for, whether or not it loads."""
        return (Dependency(workload, lookup) for workload, process in self.processes for lookup in process.lookups)

    def owner(self, path: str) -> Package | None:
        """Return the installed package that lists a file. Of two wheels that do, it is the one that came last."""
        path = self.files.resolve_parent(path)
        owner = self._owners.get(path)
        if owner and owner.sizes:
            return self.linker.wheel_of(path) or owner
        return owner

    @cached_property
    def _owners(self) -> dict[str, Package]:
        # conda lists the wheels that it installed as its own, and is the one to reinstall them.
        packages = sorted(self.snapshot.packages, key=lambda package: package.manager != "pip")
        return {path: package for package in packages for path in package.files}

    def _start(self, workload: Workload, imported: dict[_Import, ProcessModel]) -> ProcessModel:
        """Model a workload. An extension's calls start with its framework's, so it goes on from that process."""
        program, calls = workload.program, workload.openings
        done = next((count for count in range(len(calls), 0, -1) if (program, calls[:count]) in imported), 0)
        process = imported[program, calls[:done]].fork() if done else ProcessModel(self.searcher, program, self.linker)
        for call in calls[done:]:
            process.open(call)
        if not done:
            imported[program, calls] = process.fork()
        process.open(DlopenCall(DRIVER_API, opener=_cuda_runtime(process)))
        process.open_deferred()
        process.open(DlopenCall(NVML, required=False))
        return process


def _cuda_runtime(process: ProcessModel) -> str:
    """Return the path of the libcudart that a process has loaded, which is what opens libcuda; or else ""."""
    for lookup in process.lookups:
        if lookup.loaded and lookup.loaded.elf.soname.startswith("libcudart."):
            return lookup.loaded.path
    return ""


class Rule(NamedTuple):
    """One check, and where it applies."""

    ids: tuple[str, ...]  # the faults that it may report
    judge: Callable[[CheckContext], Iterable[Finding | Skip]]
    platforms: tuple[PlatformName, ...] = ("linux", "windows")
    # True if it takes an inspected machine: its files, or what was read from them, such as its devices and modules.
    # A rule that needs none may still look at files, but only where `context.has_files`.
    needs_files: bool = True

    def applies_to(self, context: CheckContext) -> bool:
        return context.platform.name in self.platforms and (context.has_files or not self.needs_files)


def cached_per_context(compute: Callable[[CheckContext], T]) -> Callable[[CheckContext], T]:
    """Decorate a function that several rules share, so that it runs once for each context."""

    @wraps(compute)
    def cached(context: CheckContext) -> T:
        if compute not in context.cache:
            context.cache[compute] = compute(context)
        return cast(T, context.cache[compute])

    return cached
