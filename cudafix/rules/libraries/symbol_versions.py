"""library.version-too-old: the copy of a library that loads lacks a symbol version, such as GLIBCXX_3.4.30."""

import posixpath
from collections.abc import Iterator

from msgspec import Struct

from cudafix.faults import new_finding
from cudafix.loader.files import is_under
from cudafix.loader.process import ProcessModel
from cudafix.loader.scopes import VersionGap
from cudafix.loader.search import Candidate
from cudafix.model.findings import Finding
from cudafix.model.libraries import is_gpu_library
from cudafix.model.snapshot import Workload
from cudafix.model.versions import numbers
from cudafix.model.wording import listing
from cudafix.rules.context import CheckContext
from cudafix.rules.libraries.linking import package_of
from cudafix.rules.libraries.origins import how_reached

_CONDA_PACKAGES = {"libstdc++.so.6": "libstdcxx-ng", "libgcc_s.so.1": "libgcc-ng", "libgomp.so.1": "libgomp"}
# The first GCC whose libraries have each version, by the version's last number.
_FIRST_GCC = {
    "GLIBCXX": {25: "8", 26: "9", 27: "9.2", 28: "9.3", 29: "11", 30: "12", 31: "13", 32: "13.2", 33: "14", 34: "15"},
    "CXXABI": {11: "7", 12: "9", 13: "11", 14: "13", 15: "14"},
}


class OldCondaLibrary(Struct, frozen=True):
    """One of GCC's libraries in the conda environment. `spec` asks conda for a release that is new enough."""

    spec: str


class OldCopyFirst(Struct, frozen=True):
    """An environment variable puts an old copy before one that would do."""

    taken: Candidate


def version_findings(context: CheckContext) -> Iterator[Finding]:
    """Report each library that is too old once, with the newest version that is asked of it."""
    by_library: dict[str, list[tuple[Workload, ProcessModel, VersionGap]]] = {}
    for workload, process in context.processes:
        for gap in (gap for scope in process.scopes for gap in scope.gaps):
            # A GPU library under another's name is a wrong symlink, which has a rule of its own.
            if not is_gpu_library(gap.name) or gap.library.elf.soname == gap.name:
                by_library.setdefault(context.files.resolve_parent(gap.library.path), []).append(
                    (workload, process, gap)
                )
    for path, found in by_library.items():
        _, process, gap = max(found, key=lambda each: _rank(each[2].version))
        workloads = [workload for workload, _, _ in found]
        yield _finding(context, path, gap, process, workloads, {each.version for _, _, each in found})


def _finding(
    context: CheckContext,
    path: str,
    gap: VersionGap,
    process: ProcessModel,
    workloads: list[Workload],
    versions: set[str],
) -> Finding:
    package = package_of(context, gap.binary)
    who = f"{package.name} {package.version}" if package else posixpath.basename(gap.binary.path)
    kind = gap.version.rpartition("_")[0]
    present = [version for version in gap.library.elf.versions_defined if version.rpartition("_")[0] == kind]
    has = f"stops at {max(present, key=_rank)}" if present else "does not have it"
    evidence = [f"{gap.binary.path} needs {gap.version}, and {path} {has}."]
    lookup = process.find(gap.name)
    taken = lookup.candidates[-1] if lookup and lookup.candidates else None
    later = process.passed_over(lookup) if lookup and taken else ()
    better = next((each.path for each in later if _has_versions(context, each.path, versions)), "")
    if taken:
        evidence += how_reached(context, taken)
    if better:
        evidence.append(f"{better} has it, but comes later in the search.")

    detail: object = None
    spec = _conda_spec(context, path, gap)
    if spec:
        summary = f"conda's {gap.name} is too old for {who}"
        advice, detail = f"Install {spec} from conda-forge into the environment.", OldCondaLibrary(spec)
    elif taken and better and taken.via in ("LD_LIBRARY_PATH", "LD_PRELOAD"):
        summary = f"An old {gap.name} hides the one that {who} needs"
        advice, detail = f"Take {posixpath.dirname(taken.path)} out of {taken.via}.", OldCopyFirst(taken)
    elif kind == "GLIBC":
        summary = f"{who} needs glibc {gap.version.partition('_')[2]}, which is newer than this system's"
        advice = (
            "Use a build for this system: an older release, conda-forge's, or one compiled here. Or run it in a "
            "container of a newer distribution. Never replace the system's glibc."
        )
    else:
        summary = f"{gap.name} is too old for {who}"
        advice = f"Install a newer {gap.name}, or use a build of {who} that was made for this one."
        if _first_gcc(gap.version):
            advice = f"Use the {gap.name} of GCC {_first_gcc(gap.version)} or later, or build {who} on this system."
    return new_finding(
        "library.version-too-old",
        severity="error",
        subject=path,
        summary=summary,
        evidence=(*evidence, f"So {listing(workload.title for workload in workloads)} cannot be loaded."),
        advice=advice,
        workloads=tuple(dict.fromkeys(workload.name for workload in workloads if workload.name)),
        libraries=(gap.name,),
        detail=detail,
    )


def _has_versions(context: CheckContext, path: str, versions: set[str]) -> bool:
    elf = context.files.elf(path)
    return bool(elf and versions <= set(elf.versions_defined))


def _conda_spec(context: CheckContext, path: str, gap: VersionGap) -> str:
    """Return what to ask conda for, if the library is one of GCC's in the environment that is being checked."""
    python = context.snapshot.python.value
    if not python or python.kind != "conda" or gap.name not in _CONDA_PACKAGES:
        return ""
    if not is_under(path, context.files.real(python.prefix) or python.prefix) or "-packages/" in path:
        return ""
    name, first = _CONDA_PACKAGES[gap.name], _first_gcc(gap.version)
    if first:
        return f"{name}>={first}"
    installed = next((package.version for package in context.snapshot.packages if package.name == name), "0")
    return f"{name}>{installed}"


def _first_gcc(version: str) -> str:
    """Return the first GCC that has a symbol version, or "" if that is not known."""
    kind, _, number = version.rpartition("_")
    parts = numbers(number)
    if kind == "GCC" and parts:
        return str(parts[0])
    return _FIRST_GCC.get(kind, {}).get(parts[-1], "") if len(parts) == 3 else ""


def _rank(version: str) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Order versions by age. GLIBCXX's and CXXABI's compare by the GCC that brought them."""
    return numbers(_first_gcc(version)), numbers(version.rpartition("_")[2])
