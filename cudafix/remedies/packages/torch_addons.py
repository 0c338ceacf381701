"""Install the add-ons and NVIDIA wheels that go with the installed framework."""

from collections.abc import Iterator

from cudafix.actions.packages import TORCH_INDEX
from cudafix.actions.plan import Step
from cudafix.model.findings import Finding
from cudafix.model.snapshot import Package
from cudafix.planning.environments import is_satisfied
from cudafix.planning.targets import target_for
from cudafix.remedies.steps import pip_steps
from cudafix.rules.context import CheckContext
from cudafix.rules.packages.torch_addons import BrokenPins


def for_broken_pins(context: CheckContext, finding: Finding, fault: BrokenPins) -> Iterator[Step]:
    title = "Install the versions of NVIDIA's wheels that it requires"
    yield from pip_steps(context, finding, title, f"{finding.summary}.", "install", list(fault.requirements))


def companion_steps(context: CheckContext, finding: Finding, package: Package) -> Iterator[Step]:
    """Install the add-on's release for this PyTorch, which is named too so that the installer cannot replace it."""
    target, name = target_for(context), package.name
    environment, torch = target.environment, context.snapshot.wheel("torch")
    version = context.matrix.companion_version(torch.version, name) if torch else None
    if not (environment and torch and version) or environment.package("pytorch", "conda"):
        return
    label = torch.version.partition("+")[2]
    if label and not label.startswith(("cu", "cpu")):  # somebody's own build, which no index has an add-on for
        return
    wanted = _requirement(name, version, label)
    if is_satisfied(wanted, environment, target):
        reason = "pip would take it for the right one."
        yield from pip_steps(context, finding, f"Remove {name}", reason, "remove", [name])
    title = f"Install the {name} for PyTorch {torch.version}"
    reason = f"{finding.summary}. Naming torch keeps the installer from replacing it."
    index = f"{TORCH_INDEX}/{label}" if label else ""
    yield from pip_steps(context, finding, title, reason, "install", [wanted, f"torch=={torch.version}"], index)


def _requirement(name: str, version: str, label: str) -> str:
    """Write a requirement for the matrix's version: a lower bound, a series such as "0.19", or one release."""
    if version.startswith(">"):
        return f"{name}{version}"
    if version.count(".") < 2:
        return f"{name}=={version}.*"
    if label:
        return f"{name}=={version}+{label}"
    return f"{name}=={version}"
