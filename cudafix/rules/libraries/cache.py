"""library.cache-stale: ld.so.cache does not match the folders that ld.so.conf lists."""

import posixpath

from msgspec import Struct

from cudafix.faults import new_finding
from cudafix.loader.cache import CACHE, answers
from cudafix.loader.ldconfig import predict_cache
from cudafix.model.findings import Finding
from cudafix.model.libraries import is_gpu_library, suffix
from cudafix.model.wording import count, listing
from cudafix.rules.context import CheckContext, ElfDependency, cached_per_context
from cudafix.rules.libraries.failures import effect_of, names_of, not_found, severity_of, workloads_of
from cudafix.rules.libraries.library_dirs import ld_library_path

_Entries = dict[tuple[str, int], str]  # a library's name and ldconfig's flags, to its path


class StaleCache(Struct, frozen=True):
    dependencies: tuple[ElfDependency, ...]


@cached_per_context
def cache_findings(context: CheckContext) -> list[Finding]:
    """Compare the cache with the one that ldconfig would write now."""
    files, settings = context.files, context.snapshot.system.loader
    if not settings.is_glibc or context.snapshot.system.distribution == "nixos":  # neither reads a cache
        return []
    cached = _cached_sonames(context)
    fresh = answers(predict_cache(files, settings, admit=is_gpu_library), settings.subfolders)
    usable = {key: path for key, path in fresh.items() if _belongs_in_cache(context, key[0], path)}
    lacking = {key: path for key, path in usable.items() if key not in cached}
    gone = {key: path for key, path in cached.items() if fresh.get(key) != path and _is_gone(context, path)}
    if not lacking and not gone:
        return []
    restored = [name for name, flags in [*lacking, *gone] if (name, flags) in usable]
    dependencies = not_found(context, restored)
    is_harmless = not dependencies and not gone and _is_mounted_on_the_path(context, lacking)
    finding = new_finding(
        "library.cache-stale",
        severity="info" if is_harmless else severity_of(dependencies),
        subject=CACHE,
        evidence=(*_differences(context, lacking, gone), *effect_of(dependencies)),
        advice="Rebuild the cache, leaving every symlink as it is.",
        workloads=workloads_of(dependencies),
        libraries=names_of(dependencies),
        detail=StaleCache(tuple(dependencies)),
    )
    return [finding]


def _is_mounted_on_the_path(context: CheckContext, lacking: _Entries) -> bool:
    """Tell whether LD_LIBRARY_PATH covers what a container's cache lacks.

    GKE and Kaggle mount the driver after the image's cache was written, and rely on that variable.
    """
    if not context.snapshot.platform.container:
        return False
    searched = {context.files.real(folder) for folder in ld_library_path(context)}
    return all(context.files.real(folder) in searched for folder in _by_folder(lacking))


def _cached_sonames(context: CheckContext) -> _Entries:
    """Return the cache's entries for the GPU stack, without the unversioned names."""
    entries = context.searcher.cached.items()
    return {(name, flags): path for (name, flags), path in entries if is_gpu_library(name) and suffix(name)}


def _belongs_in_cache(context: CheckContext, name: str, path: str) -> bool:
    # A stub is better left out, and a symlink that is missing or dangling has a rule of its own.
    return bool(suffix(name)) and context.files.is_file(path) and "/stubs/" not in path


def _differences(context: CheckContext, lacking: _Entries, gone: _Entries) -> list[str]:
    evidence = []
    if context.files.cache(CACHE) is None:
        problem = "damaged" if context.files.is_file(CACHE) else "missing"
        evidence.append(f"{CACHE} is {problem}.")
    for folder, names in _by_folder(lacking).items():
        evidence.append(f"It lacks {_some(names)} in {folder}, which ldconfig scans.")
    for folder, names in _by_folder(gone).items():
        evidence.append(f"It still names {_some(names)} in {folder}, now gone.")
    return evidence


def _is_gone(context: CheckContext, path: str) -> bool:
    """Tell whether the path itself is missing, rather than behind a dangling symlink that will be repaired."""
    trace = context.files.trace(path)
    return not trace.entry and all(context.files.stat(link) for link in trace.links)


def _by_folder(entries: _Entries) -> dict[str, list[str]]:
    folders: dict[str, list[str]] = {}
    for (name, _), path in entries.items():
        folders.setdefault(posixpath.dirname(path), []).append(name)
    return folders


def _some(names: list[str]) -> str:
    return listing(names if len(names) <= 3 else [*names[:2], count(len(names) - 2, "other")])
