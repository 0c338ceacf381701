"""framework.known-bad: a release that is known to fail with this driver or GPU."""

import re
from collections.abc import Iterator

from msgspec import Struct

from compat_matrix.rows import KnownBad
from cudafix.faults import new_finding
from cudafix.model.findings import Finding
from cudafix.model.snapshot import Package
from cudafix.model.versions import between, numbers
from cudafix.rules.context import CheckContext
from cudafix.rules.driver.installed import driver_version
from cudafix.rules.packages.subjects import capabilities, gpus_with
from cudafix.rules.toolchain.jit_packages import jit_users


class BadRelease(Struct, frozen=True):
    name: str
    fixed: str  # the first release without the fault


def known_bad_findings(context: CheckContext) -> Iterator[Finding]:
    """Report each row of the table that holds. It is only a note unless something shows that the GPU code is used."""
    for row in context.matrix.rows(KnownBad):
        package = context.snapshot.wheel(row.package)
        if not package or not _is_affected(context, row, package):
            continue
        partner = _partner(context, row)
        if not partner:
            continue
        is_used = _is_used(context, row)
        advice = f"Upgrade {row.package} to {row.fixed} or later."
        if row.unless:
            advice += f" Installing {row.unless[0]} also ends it."
        yield new_finding(
            "framework.known-bad",
            severity="warning" if is_used else "info",
            subject=row.package,
            summary=f"{row.package} {package.version} is known to fail with {partner}",
            evidence=(f"Before {row.fixed}, {row.note}.",),
            advice=advice if is_used else f"Nothing, unless you run its GPU code. {advice}",
            detail=BadRelease(row.package, row.fixed),
        )


def _is_affected(context: CheckContext, row: KnownBad, package: Package) -> bool:
    if not re.fullmatch(r"[\d.]+", package.version):  # a nightly or somebody's own build may have the fix
        return False
    if any(other.name in row.unless for other in context.snapshot.packages):
        return False
    return between(package.version, row.first, "") and not between(package.version, row.fixed, "")


def _partner(context: CheckContext, row: KnownBad) -> str:
    """Name the driver or the GPUs here with which the release fails, or return "" if there are none."""
    if row.sms:
        sms = [sm for sm in capabilities(context) if sm in row.sms]
        return gpus_with(context, sms) if sms else ""
    driver = driver_version(context).value
    if driver and numbers(driver) >= numbers(row.driver_first):
        return f"driver {driver}"
    return ""


def _is_used(context: CheckContext, row: KnownBad) -> bool:
    snapshot = context.snapshot
    if row.used_with == "triton-kernels":
        return bool(jit_users(context, "triton"))
    if not any(toolkit.kind != "wheels" for toolkit in snapshot.toolkits):
        return False
    if not context.has_files:  # a text does not tell what brought the package
        return not snapshot.workloads
    # Most copies of Numba came with another package, which uses it on the CPU.
    requirement = re.compile(rf"{re.escape(row.package)}(?![\w.-])(?!.*\bextra\b)", re.IGNORECASE)
    return not any(requirement.match(line) for package in snapshot.packages for line in package.requires)
