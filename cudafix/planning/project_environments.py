"""Plan the environment that a project's files ask for, with their conda packages."""

import re
from typing import TypeVar

from msgspec.structs import replace

from cudafix.actions.packages import CondaPackages
from cudafix.actions.plan import Plan
from cudafix.model.requirements import name_of
from cudafix.planning.environments import conda_step
from cudafix.planning.stacks import new_environment_of
from cudafix.projects.conda import split_match_spec
from cudafix.projects.installed import admits
from cudafix.projects.project import Project
from cudafix.solver.request import USUAL_PYTHON, applies
from cudafix.solver.target import Environment, Target

AnyTarget = TypeVar("AnyTarget", bound=Target)

_TOOLKITS = ("cuda", "cuda-toolkit", "cudatoolkit", "cuda-nvcc", "cuda-compiler", "cuda-version")


def target_for_project(project: Project, target: AnyTarget) -> AnyTarget:
    """Narrow what the solver may choose on a machine to what the files leave open."""
    if project.kind != "requirements" and target.driver:  # such a file is judged for the driver that is there
        target = replace(target, may_change_driver=False)
    if project.conda is None:
        return target
    is_conda = target.environment is not None and target.environment.kind == "conda"
    return replace(target, wants_conda=True, environment=target.environment if is_conda else None)


def with_conda_packages(plan: Plan, project: Project, target: Target) -> Plan:
    """Add the files' conda packages and channels to the step that makes the environment, or in a step of their own."""
    if project.conda is None or plan.conflicts:
        return plan
    python = plan.stack.get("python") or USUAL_PYTHON
    specs = [spec for spec in project.conda.specs if applies(project.conda.markers.get(spec, ""), target, python)]
    specs = [_for_the_stack(spec, plan.stack.get("cuda", "")) for spec in specs]
    channels = project.conda.channels
    steps = list(plan.steps)
    for position, step in enumerate(steps):
        action = step.action
        if isinstance(action, CondaPackages) and action.verb in ("create", "install"):
            names = {split_match_spec(spec)[0] for spec in specs}
            own = [spec for spec in action.specs if split_match_spec(spec)[0] not in names]
            steps[position] = replace(step, action=replace(action, specs=(*own, *specs), channels=channels))
            return replace(plan, steps=tuple(steps))
    environment = target.environment
    if environment is None or new_environment_of(plan) or all(_is_installed(spec, environment) for spec in specs):
        return plan
    step = conda_step("Install the project's conda packages", "Its file lists them.", "install", specs, environment)
    assert isinstance(step.action, CondaPackages)
    return replace(plan, steps=(replace(step, action=replace(step.action, channels=channels)), *steps))


def _for_the_stack(spec: str, cuda: str) -> str:
    """Hold a toolkit that has no version to the stack's CUDA. Left to itself, conda takes the newest."""
    return f"{spec}={cuda}" if cuda and spec in _TOOLKITS else spec


def _is_installed(spec: str, environment: Environment) -> bool:
    name, version, _ = split_match_spec(spec)
    package = environment.package(name, "conda") or environment.package(name_of(name), "conda")
    if package is None:
        return False
    series = re.fullmatch(r"=*([\w.+]*\w)\.?\*?", version)
    if series:
        return f"{package.version}.".startswith(f"{series[1]}.")
    return version.strip("=") in ("", "*") or admits(version, package.version)
