"""Packages that cannot be imported: a file of theirs is gone, a requirement is not met, or a namesake comes first."""

from collections.abc import Iterator

from msgspec import Struct

from cudafix.faults import new_finding
from cudafix.model.findings import Finding
from cudafix.model.imports import BrokenImport
from cudafix.model.requirements import name_of
from cudafix.model.snapshot import Package, Workload
from cudafix.model.wording import listing
from cudafix.rules.context import CheckContext
from cudafix.rules.packages.subjects import title_of

_DAMAGE = {
    "lost": ("library.missing", "is gone, and its wheel lists it"),
    "cut short": ("library.corrupt", "is far shorter than its wheel says"),
    "other Python": ("framework.package-conflict", "is built for another Python, so this one does not see it"),
}


class DamagedPackage(Struct, frozen=True):
    package: Package


class UnmetRequirements(Struct, frozen=True):
    requirements: tuple[str, ...]


def import_findings(context: CheckContext) -> Iterator[Finding]:
    """Report the packages whose import fails in their Python code, with or without a GPU."""
    for workload in context.snapshot.workloads:
        broken = [each for each in context.snapshot.broken_imports if each.workload == workload.name]
        damaged = [each for each in broken if each.kind in _DAMAGE]
        unmet = [each for each in broken if each.kind in ("not installed", "too old")]
        yield from (_hidden(workload, each) for each in broken if each.kind in ("hidden", "hidden here"))
        package = context.snapshot.wheel(workload.package)
        if damaged and package:
            yield _damaged(workload, package, damaged[0])
        if unmet:
            yield _unmet(workload, unmet)


def _hidden(workload: Workload, broken: BrokenImport) -> Finding:
    """Only warn: the other copy may be meant, and may work."""
    if broken.kind == "hidden here":
        cause = f"Python that is started in this folder imports {broken.subject}."
        advice = "Unless that is deliberate, rename it, or work in another folder."
    else:
        cause = f"Python imports {broken.subject}, whose folder comes earlier in its search."
        advice = "Unless that is deliberate, rename it, or take its folder off PYTHONPATH."
    return new_finding(
        "framework.package-conflict",
        severity="warning",
        subject=broken.subject,
        summary=f"Another module hides {title_of(workload)}",
        evidence=(cause, "cudafix has judged the installed package, and not that one."),
        advice=advice,
    )


def _damaged(workload: Workload, package: Package, broken: BrokenImport) -> Finding:
    fault, damage = _DAMAGE[broken.kind]
    evidence = [f"{broken.subject} {damage}."]
    if broken.importer:
        evidence.append(f"{broken.importer} imports it.")
    return new_finding(
        fault,
        severity="error",
        subject=broken.subject,
        summary=f"{title_of(workload)} cannot be imported",
        evidence=tuple(evidence),
        advice=f"Reinstall {package.name} {package.version}.",
        workloads=(workload.name,),
        detail=DamagedPackage(package),
    )


def _unmet(workload: Workload, unmet: list[BrokenImport]) -> Finding:
    names = [f"a newer {name_of(each.subject)}" if each.name else name_of(each.subject) for each in unmet]
    return new_finding(
        "framework.package-conflict",
        severity="error",
        subject=name_of(unmet[0].subject),
        summary=f"{title_of(workload)} cannot be imported without {listing(names)}",
        evidence=tuple(map(_evidence_of, unmet)),
        advice=f"Install {listing(each.subject for each in unmet)}.",
        workloads=(workload.name,),
        detail=UnmetRequirements(tuple(each.subject for each in unmet)),
    )


def _evidence_of(unmet: BrokenImport) -> str:
    what = f"{unmet.name}, which the installed release lacks" if unmet.name else "it"
    return f"It requires {unmet.subject}, and {unmet.importer} imports {what}."
