"""library.not-on-path, library.missing and library.unreadable: failed loads that no symlink or cache explains."""

import posixpath
import stat
from collections.abc import Iterator, Sequence
from dataclasses import replace

from msgspec import Struct

from cudafix.faults import new_finding
from cudafix.loader.process import Lookup
from cudafix.model.findings import Finding
from cudafix.model.libraries import DRIVER_API, component_of, is_driver_library, is_gpu_library, stem, suffix
from cudafix.model.snapshot import EnvironmentModule, Package, Workload
from cudafix.model.versions import numbers, release
from cudafix.model.wording import capitalised, listing
from cudafix.rules.context import CheckContext, ElfDependency
from cudafix.rules.driver.installed import installed_versions, is_stub
from cudafix.rules.libraries.cache import StaleCache, cache_findings
from cudafix.rules.libraries.environment_modules import Offer, choose_modules, module_command
from cudafix.rules.libraries.failures import effect_of, failures, names_of, workloads_of
from cudafix.rules.libraries.library_dirs import (
    NIXOS_FOLDER,
    copies,
    is_in_environment,
    library_paths,
    near_misses,
    toolkit_of,
    version_of,
)
from cudafix.rules.libraries.links import LinkFault, link_findings
from cudafix.rules.libraries.own_binaries import (
    is_misled_by_override,
    is_unshipped_variant,
    older_cudnn_finding,
    override_finding,
    unshipped_variant_finding,
    wants_older_cudnn,
)
from cudafix.rules.libraries.toolkit_link import toolkit_link_findings


class NotOnPath(Struct, frozen=True):
    folders: tuple[str, ...]
    names: tuple[str, ...]
    modules: tuple[EnvironmentModule, ...] = ()  # those that would add the folders


class Missing(Struct, frozen=True):
    workload: Workload
    names: tuple[str, ...]
    owner: Package | None = None  # the installed package that lost them
    needs_search_path: bool = False  # nothing would look for them in NVIDIA's wheels
    searches_environment: bool = False  # the loader looks for them in the Python environment's lib folder


class Unreadable(Struct, frozen=True):
    paths: tuple[str, ...]


def missing_findings(context: CheckContext) -> Iterator[Finding]:
    """Report the libraries that are not found, grouped by workload and by what would supply them."""
    elsewhere: dict[str, list[tuple[ElfDependency, str]]] = {}
    absent: dict[tuple[str, str], list[ElfDependency]] = {}
    failed = _unexplained_failures(context)
    for finding, supplied in _in_modules(context, failed):
        failed = [dependency for dependency in failed if dependency not in supplied]
        yield finding
    for dependency in failed:
        unreadable = _unreadable_candidate(dependency)
        if unreadable:
            yield _unreadable(dependency, unreadable)
            continue
        is_unshipped = is_unshipped_variant(context, dependency)
        copy = "" if is_unshipped else _best_copy(context, dependency)
        if copy:
            elsewhere.setdefault(dependency.workload.name, []).append((dependency, copy))
        elif is_misled_by_override(context, dependency):
            yield override_finding(context, dependency)
        elif is_unshipped:
            yield unshipped_variant_finding(context, dependency)
        elif wants_older_cudnn(context, dependency):
            yield older_cudnn_finding(context, dependency)
        else:
            absent.setdefault((dependency.workload.name, _supplier(context, dependency)), []).append(dependency)
    for found in elsewhere.values():
        yield _not_on_path(context, found)
    for dependencies in absent.values():
        yield _missing(context, dependencies)
    yield from _lost_cudnn_parts(context)
    yield from _root_only(context)


def _in_modules(context: CheckContext, failed: list[ElfDependency]) -> Iterator[tuple[Finding, list[ElfDependency]]]:
    """Yield a finding for each workload whose libraries are one `module load` away, with the loads that it covers."""
    if not context.snapshot.environment_modules:
        return
    by_workload: dict[str, list[ElfDependency]] = {}
    for dependency in failed:
        if _is_for_the_site_to_supply(context, dependency):
            by_workload.setdefault(dependency.workload.name, []).append(dependency)
    for dependencies in by_workload.values():
        offers = choose_modules(context, dependencies)
        paths: Offer = {name: path for offer in offers.values() for name, path in offer.items()}
        found = [(dependency, paths[dependency.name]) for dependency in dependencies if dependency.name in paths]
        if not found:
            continue
        finding = _not_on_path(context, found, tuple(offers))
        commands = listing(f"`{' '.join(module_command(context, module))}`" for module in offers)
        advice = f"Run {commands}, and put that in your job scripts. Nothing needs installing."
        yield replace(finding, advice=advice), [dependency for dependency, _ in found]


def _is_for_the_site_to_supply(context: CheckContext, dependency: ElfDependency) -> bool:
    """Tell whether a library is searched for by name, and neither is nor was in the Python environment."""
    if "/" in dependency.lookup.name or _unreadable_candidate(dependency) or _lost_by(context, dependency):
        return False
    if is_unshipped_variant(context, dependency) or is_misled_by_override(context, dependency):
        return False
    copy = _best_copy(context, dependency)
    return not (copy and is_in_environment(context, copy))


def _lost_cudnn_parts(context: CheckContext) -> Iterator[Finding]:
    """Warn of parts of cuDNN that their package has lost. Some builds come without them, so only that shows a fault."""
    lost: dict[str, list[ElfDependency]] = {}
    for dependency in context.dependencies():
        if dependency.lookup.not_found and not dependency.lookup.required and dependency.name.startswith("libcudnn_"):
            owner = _lost_by(context, dependency)
            if owner:
                lost.setdefault(owner.name, []).append(dependency)
    for dependencies in lost.values():
        finding = _missing(context, dependencies)
        effect = "cuDNN opens its parts at first use, so only the operations that need one of these fail."
        yield replace(finding, severity="warning", evidence=(*finding.evidence, effect))


def _unexplained_failures(context: CheckContext) -> list[ElfDependency]:
    """List the libraries that are not found, except where a symlink or the cache is reported as the cause."""
    explained: set[Lookup] = set()
    for finding in [*link_findings(context), *toolkit_link_findings(context), *cache_findings(context)]:
        if isinstance(finding.detail, LinkFault | StaleCache):
            explained.update(dependency.lookup for dependency in finding.detail.dependencies)
    failed = [dependency for dependency in failures(context) if dependency.lookup.not_found]
    return [
        dependency
        for dependency in failed
        if dependency.lookup not in explained and not _runs_without(context, dependency)
    ]


def _runs_without(context: CheckContext, dependency: ElfDependency) -> bool:
    """Tell whether there is no GPU, and the package loads CUDA only when it finds one, so that it runs on the CPU."""
    workload = dependency.workload
    if not (context.snapshot.gpus.is_absent and workload.package and is_gpu_library(dependency.name)):
        return False
    is_linked = dependency.name in dependency.lookup.requester.elf.needed
    if workload.name == "torch" or (workload.name == "tensorflow" and is_linked):
        return False
    return is_driver_library(dependency.name) or not (is_linked and _is_opened_by_import(dependency))


def _is_opened_by_import(dependency: ElfDependency) -> bool:
    """Tell whether what asks for a library is an extension's essential binary, or ONNX Runtime's Python module."""
    path = dependency.lookup.requester.path
    if posixpath.basename(path).startswith("onnxruntime_pybind11_state"):
        return True
    return any(binary.essential and binary.path == path for binary in dependency.workload.binaries)


def _unreadable_candidate(dependency: ElfDependency) -> str:
    """Return the first GPU library that the search was denied, or "" if there is none."""
    for candidate in dependency.lookup.candidates:
        if candidate.state == "unreadable" and is_gpu_library(posixpath.basename(candidate.detail)):
            return candidate.detail
    return ""


def _supplier(context: CheckContext, dependency: ElfDependency) -> str:
    """Name what would supply a library, so that those with one fix share a finding."""
    owner = _lost_by(context, dependency)
    if owner:
        return owner.name
    if is_driver_library(dependency.name):
        return "driver"
    return "CUDA libraries" if is_gpu_library(dependency.name) else "other libraries"


def _root_only(context: CheckContext) -> Iterator[Finding]:
    """Report the system's libraries that only root may read. It takes their modes to tell, since they load for root."""
    loaded = []
    for dependency in context.dependencies():
        if dependency.lookup.loaded and is_gpu_library(dependency.name):
            loaded.append(context.files.real(dependency.lookup.loaded.path) or "")
    root_only = [path for path in dict.fromkeys(loaded) if _is_root_only_system_file(context, path)]
    if root_only:
        yield new_finding(
            "library.unreadable",
            severity="warning",
            subject=root_only[0],
            summary=f"Only root may read {posixpath.basename(root_only[0])}",
            evidence=(f"For any other user, the loader reports {listing(root_only)} as not found.",),
            advice="Make it readable to all.",
            detail=Unreadable(tuple(root_only)),
        )


def _is_root_only_system_file(context: CheckContext, path: str) -> bool:
    if not path.startswith("/usr/") or "-packages/" in path:
        return False
    entry = context.files.stat(path)
    return bool(entry and entry.uid == entry.gid == 0 and not entry.mode & stat.S_IROTH)


def _best_copy(context: CheckContext, dependency: ElfDependency) -> str:
    """Choose a copy outside the search path, or return "" if none would do.

    The environment's own comes first, then that of the toolkit which the workload was built for, then the newest.
    """
    if "/" in dependency.lookup.name:  # it is loaded by its path, with no search
        return ""
    found = copies(context, dependency.name, dependency.lookup.requester.elf.abi)
    if is_driver_library(dependency.name):
        found = [path for path in found if _fits_installed_driver(context, path)]
    python = context.snapshot.python.value

    def rank(path: str) -> tuple[bool, bool, tuple[int, ...]]:
        toolkit = toolkit_of(context, path)
        built_for = bool(toolkit and release(toolkit.version.value or "") == dependency.workload.cuda.value)
        own = bool(python and python.kind != "system" and path.startswith(f"{context.files.real(python.prefix)}/"))
        return own, built_for, numbers(version_of(context, path))

    return max(found, key=rank, default="")


def _fits_installed_driver(context: CheckContext, path: str) -> bool:
    """Tell whether a driver library is neither a stub nor known to be of another version."""
    if is_stub(context, path):
        return False
    versions = installed_versions(context)
    return not versions or version_of(context, path) in [*versions, ""]


def _lost_by(context: CheckContext, dependency: ElfDependency) -> Package | None:
    """Return the installed package that lists the library, although its file is gone."""
    for package in context.snapshot.packages:
        for path in package.files:
            if path.endswith(f"/{dependency.name}") and "/stubs/" not in path and not context.files.lstat(path):
                return package
    return None


def _not_on_path(
    context: CheckContext, found: list[tuple[ElfDependency, str]], modules: tuple[EnvironmentModule, ...] = ()
) -> Finding:
    dependencies = [dependency for dependency, _ in found]
    folders = tuple(dict.fromkeys(_lasting_name(context, posixpath.dirname(path)) for _, path in found))
    names = names_of(dependencies)
    what = f"{names[0]} is" if len(names) == 1 else f"{len(names)} libraries are"
    verb, those = ("is", "that folder") if len(folders) == 1 else ("are", "those folders")
    evidence = [f"{listing(folders)} {verb} not in an RPATH, LD_LIBRARY_PATH or the loader's cache."]
    miswritten = [entry for folder, entry in near_misses(context).items() if folder in folders]
    for entry in dict.fromkeys(miswritten):
        evidence.append(f"LD_LIBRARY_PATH has {entry!r}, which the loader takes literally, as one folder's name.")
    return new_finding(
        "library.not-on-path",
        severity="error",
        subject=folders[0],
        summary=f"{what} not on the library search path",
        evidence=(*evidence, *effect_of(dependencies)),
        advice=f"Add {those} to LD_LIBRARY_PATH. Nothing needs installing.",
        workloads=workloads_of(dependencies),
        libraries=names,
        detail=NotOnPath(folders, names, modules),
    )


def _lasting_name(context: CheckContext, folder: str) -> str:
    is_nixos_driver = folder.startswith("/nix/store/") and context.files.real(NIXOS_FOLDER) == folder
    return NIXOS_FOLDER if is_nixos_driver else folder


def _advice_to_add(names: Sequence[str]) -> str:
    """Return the advice for GPU libraries that no installed package has."""
    components = dict.fromkeys(component.name for component in map(component_of, names) if component)
    part = listing(components) if components else "CUDA"
    return f"Install the release of {part} that has {'it' if len(names) == 1 else 'them'}. The driver stays as it is."


def _missing(context: CheckContext, dependencies: list[ElfDependency]) -> Finding:
    first, owner = dependencies[0], _lost_by(context, dependencies[0])
    workload, names = first.workload, names_of(dependencies)
    title = f"{workload.title} {workload.version}".strip()
    evidence = [f"{title if workload.name else capitalised(title)} needs {listing(names)}."]
    evidence += _wrong_abi_evidence(dependencies)
    others = _other_versions(context, first.name)
    if owner:
        files = "that file" if len(names) == 1 else "those files"
        evidence.append(f"{owner.name} {owner.version} is installed, but has lost {files}.")
        advice = f"Reinstall {owner.name}."
    elif is_driver_library(first.name):
        advice = "It is part of NVIDIA's driver, not of the CUDA toolkit: install the driver's compute libraries."
    elif is_gpu_library(first.name):
        if others:
            why = "a symlink across versions does not work"
            evidence.append(f"This machine has {listing(others[:2])}, which cannot stand in: {why}.")
        advice = _advice_to_add(names)
    else:
        evidence.append(f"{first.lookup.requester.path} links to {first.name}, and does not load without it.")
        advice = "It is not part of CUDA: install the package that provides it."
    if len(names) == 1:
        summary = f"{names[0]} is not installed"
    else:
        summary = f"{len(names)} libraries that {workload.title} needs are not installed"
    is_certain = owner or is_gpu_library(first.name) or not _may_be_preloaded(context, dependencies)
    needs_search_path = bool(workload.binaries) or any(map(_is_opened_by_import, dependencies))
    searches_environment = all(_searches_environment(context, dependency) for dependency in dependencies)
    return new_finding(
        "library.missing",
        severity="error" if is_certain else "warning",
        subject=DRIVER_API if DRIVER_API in names else names[0],
        summary=summary,
        evidence=tuple(evidence),
        advice=advice,
        workloads=workloads_of(dependencies),
        libraries=names,
        detail=Missing(workload, names, owner, needs_search_path, searches_environment),
    )


def _may_be_preloaded(context: CheckContext, dependencies: list[ElfDependency]) -> bool:
    """Tell whether a framework's Python code could open these libraries by their paths, since wheels have them all."""
    workload = dependencies[0].workload
    if not workload.package or workload.binaries:  # what an extension may preload is among its dlopen calls
        return False
    wheels = [package for package in context.snapshot.packages if package.manager == "pip"]
    in_wheels = {posixpath.basename(path) for package in wheels for path in package.files}
    return all(dependency.name in in_wheels for dependency in dependencies)


def _searches_environment(context: CheckContext, dependency: ElfDependency) -> bool:
    python = context.snapshot.python.value
    if not python:
        return False
    wanted = context.files.resolve_parent(f"{python.prefix}/lib/{dependency.name}")
    return any(context.files.resolve_parent(each.path) == wanted for each in dependency.lookup.candidates)


def _wrong_abi_evidence(dependencies: list[ElfDependency]) -> Iterator[str]:
    for dependency in dependencies:
        for candidate in dependency.lookup.candidates:
            if candidate.state == "other architecture":
                yield f"{candidate.path} is {candidate.detail}, so the loader passes over it."


def _other_versions(context: CheckContext, name: str) -> list[str]:
    """List the other sonames of a library that the machine has, such as libcudnn.so.9 for libcudnn.so.8."""
    found = []
    for path in library_paths(context):
        other = posixpath.basename(path)
        if stem(other) == stem(name) and _is_loadable_soname(context, path) and other != name:
            found.append(path)
    return found


def _is_loadable_soname(context: CheckContext, path: str) -> bool:
    if context.searcher.examine(path, "path", context.snapshot.system.loader.abi).state != "taken":
        return False
    elf = context.files.elf(path)
    return bool(elf and suffix(path) and elf.soname == posixpath.basename(path) and "/stubs/" not in path)


def _unreadable(dependency: ElfDependency, path: str) -> Finding:
    return new_finding(
        "library.unreadable",
        severity="error",
        subject=path,
        evidence=(f"Opening {path} is denied, and the loader reports that as not found.", *effect_of([dependency])),
        values={"library": dependency.name},
        advice="Have its owner make it, and the folders above it, readable.",
        workloads=workloads_of([dependency]),
        libraries=(dependency.name,),
        detail=Unreadable((path,)),
    )
