"""framework.package-conflict, where a package is too new for a framework that does not declare the limit."""

from collections.abc import Iterator

from msgspec import Struct

from compat_matrix.rows import Pin
from cudafix.faults import new_finding
from cudafix.model.findings import Finding
from cudafix.model.patterns import regex
from cudafix.model.snapshot import Package, Workload
from cudafix.model.versions import numbers
from cudafix.model.wording import listing
from cudafix.rules.context import CheckContext
from cudafix.rules.packages.conflicts import ID
from cudafix.rules.packages.replacements import to_be_replaced
from cudafix.rules.packages.subjects import frameworks, title_of

_FINAL_RELEASE = regex(r"[\d.]+")


class BrokenCaps(Struct, frozen=True):
    requirements: tuple[str, ...]  # such as "numpy<2.5"


def cap_findings(context: CheckContext) -> Iterator[Finding]:
    """Report installed packages beside which a framework is known to fail, at import or at its first kernel."""
    for workload in frameworks(context):
        broken = _broken_caps(context, workload)
        if broken and workload.name not in to_be_replaced(context):
            yield _finding(workload, broken)


def _broken_caps(context: CheckContext, workload: Workload) -> list[tuple[Pin, Package]]:
    """List the framework's caps that do not hold, each with the package that is installed.

    The caps were found on PyPI's releases. A nightly, somebody's own build or conda's may be patched, and is let be.
    """
    is_from_conda = any(
        package.manager == "conda" and package.name == workload.package for package in context.snapshot.packages
    )
    if is_from_conda or not _FINAL_RELEASE.fullmatch(workload.version):
        return []
    broken = []
    for pin in context.matrix.pins(workload.name, workload.version):
        if not pin.fatal:
            continue
        name, _, limit = pin.requirement.partition("<")
        installed = context.snapshot.wheel(name)
        if installed and _FINAL_RELEASE.fullmatch(installed.version) and numbers(installed.version) >= numbers(limit):
            broken.append((pin, installed))
    return broken


def _finding(workload: Workload, broken: list[tuple[Pin, Package]]) -> Finding:
    requirements = [pin.requirement for pin, _ in broken]
    too_new = [f"{package.name} {package.version}" for _, package in broken]
    return new_finding(
        ID,
        severity="error",
        subject=broken[0][1].name,
        summary=f"{title_of(workload)} cannot run beside {listing(too_new)}",
        evidence=tuple(f"It needs {pin.requirement} without declaring so: {pin.note}." for pin, _ in broken),
        advice=f"Install {listing(requirements)}.",
        workloads=(workload.name,),
        detail=BrokenCaps(tuple(requirements)),
    )
