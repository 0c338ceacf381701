"""library.missing: a library that a GPU wheel lists is gone, although no load that cudafix follows fails for it.

Such libraries are opened at first use, as NVRTC opens its builtins.
"""

import posixpath
from collections.abc import Iterator
from contextlib import suppress

from msgspec import Struct

from cudafix.faults import new_finding
from cudafix.model.errors import Unknown
from cudafix.model.findings import Finding, Severity
from cudafix.model.snapshot import Package
from cudafix.model.toolchain import TRITONS
from cudafix.model.wording import count, first_few
from cudafix.rules.context import CheckContext, ElfDependency
from cudafix.rules.libraries.failures import workloads_of
from cudafix.rules.packages.conflicts import contested_files
from cudafix.rules.packages.replacements import to_be_replaced
from cudafix.rules.toolchain.jit_packages import jit_users, severity_for, why_it_matters


class LostFiles(Struct, frozen=True):
    package: Package


def lost_file_findings(context: CheckContext) -> Iterator[Finding]:
    """Report each wheel of NVIDIA's or of Triton that has lost a library."""
    snapshot = context.snapshot
    if snapshot.gpus.is_absent or not any(workload.package for workload in snapshot.workloads):
        return
    for package in snapshot.packages:
        is_gpu_wheel = package.manager == "pip" and (package.name.startswith("nvidia-") or package.name in TRITONS)
        lost = [path for path in package.files if _is_gone(context, path)] if is_gpu_wheel else []
        if not lost or _is_left_to_other_rules(context, package, lost):
            continue
        loads = _loads_from(context, package)
        lost = [path for path in lost if not _has_stand_in(context, posixpath.basename(path), loads)]
        if lost:
            yield _finding(context, package, lost, loads)


def _is_gone(context: CheckContext, path: str) -> bool:
    with suppress(Unknown):
        return context.files.lstat(path) is None
    return False


def _is_left_to_other_rules(context: CheckContext, package: Package, lost: list[str]) -> bool:
    """Tell whether the wheel is hidden by another, is to go anyway, or is reported for a load that fails."""
    if context.snapshot.wheel(package.name) is not package or to_be_replaced(context):
        return True
    if not contested_files(context).keys().isdisjoint(package.files):
        return True
    names = set(map(posixpath.basename, lost))
    failed = (each for each in context.dependencies() if each.lookup.not_found and each.name in names)
    return any(each.lookup.required or each.name.startswith("libcudnn_") for each in failed)


def _loads_from(context: CheckContext, package: Package) -> list[ElfDependency]:
    """List the loads that take one of the wheel's libraries."""
    loads = []
    for dependency in context.dependencies():
        loaded = dependency.lookup.loaded
        if loaded and context.files.resolve_parent(loaded.path) in package.files:
            loads.append(dependency)
    return loads


def _has_stand_in(context: CheckContext, name: str, loads: list[ElfDependency]) -> bool:
    """Tell whether another copy loads, or would for the wheel's other libraries. Images drop a duplicate on purpose."""
    if any(dependency.name == name and dependency.lookup.loaded for dependency in context.dependencies()):
        return True
    programs = {workload.name: process.program for workload, process in context.processes}
    for load in loads:
        opener = load.lookup.loaded
        candidates = context.searcher.candidates(name, opener, programs[load.workload.name]) if opener else ()
        if any(candidate.state == "taken" for candidate in candidates):
            return True
    return False


def _finding(context: CheckContext, package: Package, lost: list[str], loads: list[ElfDependency]) -> Finding:
    names = [posixpath.basename(path) for path in lost]
    severity, effect = _effect(context, names, loads)
    what = names[0] if len(names) == 1 else count(len(names), "library", "libraries")
    return new_finding(
        "library.missing",
        severity=severity,
        subject=lost[0],
        summary=f"{package.name} has lost {what}",
        evidence=(f"Its wheel lists {first_few(names, 4)}, now gone from {posixpath.dirname(lost[0])}.", *effect),
        advice=f"Reinstall {package.name} {package.version}.",
        workloads=workloads_of(loads) if severity == "error" else (),
        libraries=tuple(names),
        detail=LostFiles(package),
    )


def _effect(context: CheckContext, names: list[str], loads: list[ElfDependency]) -> tuple[Severity, tuple[str, ...]]:
    """Return how serious the loss is, and the evidence for that."""
    loads_nvrtc = any(load.name.startswith("libnvrtc.so") for load in loads)
    if loads_nvrtc and any(name.startswith("libnvrtc-builtins.so") for name in names):
        return "error", ("NVRTC opens its builtins to compile any kernel, so operations that compile one fail.",)
    users = jit_users(context, "triton") if "libtriton.so" in names else []
    if users:
        return severity_for(users), why_it_matters(users)
    return "warning", ("No import needs that, but whatever opens it later fails.",)
