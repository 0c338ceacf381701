"""Upgrade a package past a release that is known to fail."""

from collections.abc import Iterator

from cudafix.actions.plan import Step
from cudafix.model.findings import Finding
from cudafix.model.requirements import normalised
from cudafix.model.wording import listing
from cudafix.planning.environments import conda_step, pip_step, requirements_of
from cudafix.planning.targets import target_for
from cudafix.remedies.steps import advice_step, fixing
from cudafix.rules.context import CheckContext
from cudafix.rules.packages.known_bad import BadRelease
from cudafix.solver.target import Environment, Target


def for_bad_release(context: CheckContext, finding: Finding, fault: BadRelease) -> Iterator[Step]:
    """Install a release with the fix, by the package manager that owns the package."""
    target = target_for(context)
    environment = target.environment
    if not environment:
        return
    holders = _holding_back(fault, environment, target)
    if holders:
        yield advice_step(finding, f"That takes a newer {listing(holders)} too, whose requirements exclude it.")
        return
    make_step = conda_step if environment.package(fault.name, "conda") else pip_step
    requirement = f"{fault.name}>={fault.fixed}"
    yield fixing(
        finding, make_step(f"Upgrade {fault.name}", f"{finding.summary}.", "install", [requirement], environment)
    )


def _holding_back(fault: BadRelease, environment: Environment, target: Target) -> list[str]:
    """Return the installed packages that cap this one below its fix."""
    holders = []
    for package in environment.packages:
        for requirement in requirements_of(package.name, environment, target):
            if normalised(requirement.name) == fault.name and fault.fixed not in requirement.specifier:
                holders.append(package.name)
    return list(dict.fromkeys(holders))
