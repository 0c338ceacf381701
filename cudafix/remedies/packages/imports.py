"""Put back what a package needs in order to be imported."""

from collections.abc import Iterator

from cudafix.actions.plan import Step
from cudafix.model.findings import Finding
from cudafix.model.wording import listing
from cudafix.remedies.steps import pip_steps, reinstall
from cudafix.rules.context import CheckContext
from cudafix.rules.packages.imports import DamagedPackage, UnmetRequirements


def for_damaged_package(context: CheckContext, finding: Finding, fault: DamagedPackage) -> Iterator[Step]:
    yield reinstall(context, finding, fault.package)


def for_unmet_requirements(context: CheckContext, finding: Finding, fault: UnmetRequirements) -> Iterator[Step]:
    title = f"Install {listing(fault.requirements)}"
    yield from pip_steps(context, finding, title, f"{finding.summary}.", "install", list(fault.requirements))
