"""The loads that fail, and the parts of a finding that describe them."""

import posixpath
from collections.abc import Iterable, Sequence

from cudafix.model.findings import Severity
from cudafix.model.hardware import PASSTHROUGH
from cudafix.model.libraries import DRIVER_API, is_driver_library
from cudafix.model.wording import listing
from cudafix.rules.context import CheckContext, Dependency, ElfDependency, LookupT, cached_per_context
from cudafix.rules.libraries.library_dirs import NIXOS_FOLDER, cached_folders

UNUSED = "Nothing that was judged here loads it."


@cached_per_context
def failures(context: CheckContext) -> list[ElfDependency]:
    """List the required libraries that do not load."""
    found = []
    for dependency in context.dependencies():
        if not (dependency.lookup.fails and dependency.lookup.required):
            continue
        lacks_libcuda = dependency.name == DRIVER_API and dependency.lookup.not_found
        if not lacks_libcuda or _is_libcuda_expected(context, dependency):
            found.append(dependency)
    return found


def _is_libcuda_expected(context: CheckContext, dependency: ElfDependency) -> bool:
    """Tell whether libcuda should be here. Without a GPU to drive, only a library that is linked to it misses it."""
    snapshot = context.snapshot
    if snapshot.hardware_is_stated:
        return False
    if not dependency.workload.name and context.files.is_file(f"{NIXOS_FOLDER}/{DRIVER_API}"):
        return False  # Nix's own programs have that folder in their RUNPATH
    if not snapshot.platform.serves and any(gpu.held_by not in PASSTHROUGH for gpu in snapshot.gpus.value or ()):
        return True
    is_linked = dependency.name in dependency.lookup.requester.elf.needed
    return is_linked and not snapshot.gpus.is_unknown


def not_found(context: CheckContext, names: Iterable[str]) -> list[ElfDependency]:
    """List the failed loads of these libraries for which the search found no file."""
    wanted = set(names)
    return [dependency for dependency in failures(context) if dependency.lookup.not_found and dependency.name in wanted]


def is_searched(context: CheckContext, dependency: ElfDependency, path: str) -> bool:
    """Tell whether the loader would find an intact library at `path` for this dependency, given a fresh cache."""
    tried = (context.files.resolve_parent(candidate.path) for candidate in dependency.lookup.candidates)
    return path in tried or posixpath.dirname(path) in cached_folders(context)


def severity_of(dependencies: Sequence[ElfDependency]) -> Severity:
    return "error" if any(dependency.lookup.required for dependency in dependencies) else "warning"


def effect_of(dependencies: Sequence[ElfDependency], otherwise: str = "") -> tuple[str, ...]:
    """Return a sentence of evidence on what these failed loads stop, or `otherwise` if there are none."""
    if not dependencies:
        return (otherwise,) if otherwise else ()
    who = listing(dependency.workload.title for dependency in dependencies if dependency.workload.name)
    names = listing(dependency.name for dependency in dependencies)
    if not who or all(is_driver_library(dependency.name) for dependency in dependencies):
        effect = "no program can use the GPU" if DRIVER_API in names else "nvidia-smi fails"
        return (f"So {names} does not load, and {effect}.",)
    return (f"So {who} cannot load {names}.",)


def workloads_of(dependencies: Iterable[Dependency[LookupT]]) -> tuple[str, ...]:
    """Return the names of the workloads that ask for these libraries, for Finding.workloads."""
    return tuple(dict.fromkeys(dependency.workload.name for dependency in dependencies if dependency.workload.name))


def names_of(dependencies: Iterable[Dependency[LookupT]]) -> tuple[str, ...]:
    """Return the names of the libraries, for Finding.libraries."""
    return tuple(dict.fromkeys(dependency.name for dependency in dependencies))
